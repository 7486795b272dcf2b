"""The control plane: signed, blocking calls about one Tool."""

from __future__ import annotations

import contextlib
import json
import time
from collections.abc import Iterator
from email.utils import parsedate_to_datetime
from typing import Any

import httpx

from sandplug import AuthError, ConfigError, ProviderError, QuotaExceededError
from sandplug.provider import PerProcess, retrying

from ._credentials import KeyChain, Keys
from ._http import Json, as_object, as_objects, excerpt, parse_object, tls_context
from ._options import Service
from ._signing import signed_headers

_VERSION = "2025-10-30"
_TIMEOUT = httpx.Timeout(60, connect=10)
_KEY_CODES = ("invalidaccesskey", "signaturedoesnotmatch", "expiredtoken", "invalidsecuritytoken")
_AUTH_CODES = (*_KEY_CODES, "invalidtoken", "requestexpired", "accessdenied")
_BUSY_CODES = ("throttl", "flowlimit", "toomanyrequests", "instanceterminating")
_FAULT_CODES = ("internalerror", "internalservice", "serviceunavailable")


class ServiceError(ProviderError):
    """The service's own refusal. `busy` means that it did nothing, and may do it later."""

    def __init__(self, message: str, code: str = "", status: int = 0) -> None:
        self.code = code = code.lower()
        self.not_found = code.endswith("notfound")
        self.busy = status == 429 or any(word in code for word in _BUSY_CODES)
        faulty = status == 408 or status >= 500 or any(word in code for word in _FAULT_CODES)
        super().__init__(message, retryable=self.busy or (faulty and not self.not_found))


class ControlPlane:
    def __init__(self, service: Service, keys: KeyChain) -> None:
        if not service.tool_id:
            raise ConfigError(
                "AgentKit needs a Tool to make sandboxes from: set AGENTKIT_TOOL_ID or pass "
                "tool_id. For a Session that already runs, pass endpoint."
            )
        self.service = service
        self._keys = keys
        self._client = PerProcess(lambda: httpx.Client(verify=tls_context(), timeout=_TIMEOUT))
        self._clock_error = 0.0

    def now(self) -> float:
        """The time by the service's clock, which is the one that ends Sessions."""
        return time.time() + self._clock_error

    def call(self, action: str, **fields: Any) -> Json:
        """Sent once, unless the keys were refused and have rotated meanwhile."""
        given = {name: value for name, value in fields.items() if value is not None}
        body = json.dumps({"ToolId": self.service.tool_id, **given}).encode()
        keys = self._keys.find()
        try:
            return self._send(action, body, keys)
        except AuthError:
            if (fresh := self._keys.find()) == keys:
                raise
        return self._send(action, body, fresh)

    def insist(self, action: str, **fields: Any) -> Json:
        """For actions that are safe to repeat."""
        return retrying(lambda: self.call(action, **fields))

    def pages(self, action: str, name: str, **fields: Any) -> Iterator[Json]:
        seen: set[str | None] = set()
        token = None
        while token not in seen:
            seen.add(token)
            page = self.insist(action, MaxResults=100, NextToken=token, **fields)
            yield from as_objects(page.get(name))
            if not (token := page.get("NextToken")):
                return
        raise ProviderError(f"AgentKit's {action} gave the same page twice.")

    def tool_type(self) -> str:
        with self.expecting_tool():
            return str(self.insist("GetTool").get("ToolType"))

    @contextlib.contextmanager
    def expecting_tool(self) -> Iterator[None]:
        """For calls in which only the Tool can be missing. A wrong region looks the same."""
        try:
            yield
        except ServiceError as error:
            if not error.not_found:
                raise
            service = self.service
            raise ConfigError(
                f"AgentKit has no Tool {service.tool_id!r} in {service.region} on {service.cloud}. "
                "Check AGENTKIT_TOOL_ID, AGENTKIT_TOOL_REGION and CLOUD_PROVIDER."
            ) from error

    def close(self) -> None:
        if client := self._client.take():
            client.close()

    def _send(self, action: str, body: bytes, keys: Keys) -> Json:
        service, query = self.service, {"Action": action, "Version": _VERSION}
        headers = signed_headers(service, keys, query, body, time.time())
        try:
            response = self._client.get().post(
                f"{service.scheme}://{service.host}/", params=query, content=body, headers=headers
            )
        except httpx.RequestError as error:
            message = f"AgentKit at {service.host} did not answer {action}: {error!r}"
            raise ProviderError(message, retryable=True) from error
        with contextlib.suppress(KeyError, ValueError):
            served = parsedate_to_datetime(response.headers["date"]).timestamp()
            error_seconds = served - time.time()
            self._clock_error = error_seconds if abs(error_seconds) > 10 else 0.0
        return _result(action, response, keys)


def _result(action: str, response: httpx.Response, keys: Keys) -> Json:
    """An error may come with any HTTP status, 200 included."""
    reply, status = parse_object(response.content), response.status_code
    metadata = as_object(reply.get("ResponseMetadata"))
    error = as_object(metadata.get("Error"))
    code = str(error.get("Code") or "")
    if response.is_success and not (code or error.get("Message")):
        if not reply.keys() & {"ResponseMetadata", "Result"}:
            raise ProviderError(f"The reply to {action} is not AgentKit's.", retryable=True)
        return as_object(reply.get("Result"))
    words = excerpt(str(error.get("Message") or ""), (keys.access_key, keys.secret_key, keys.token))
    message = f"AgentKit refused {action}: {code or f'HTTP {status}'} {words}".rstrip(". ")
    if request_id := metadata.get("RequestId"):
        message += f" (request {request_id})"
    if "quota" in code.lower():
        raise QuotaExceededError(f"{message}.")
    if status in (401, 403) or code.lower().startswith(_AUTH_CODES):
        clock = ", and this machine's clock" if code.lower() == "requestexpired" else ""
        raise AuthError(f"{message}. Check {keys.source}{clock}.")
    raise ServiceError(f"{message}.", code, status)
