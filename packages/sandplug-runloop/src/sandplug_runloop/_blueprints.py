"""The blueprint that `image` or `dockerfile` stands for, which is built on first use."""

from __future__ import annotations

import contextlib
import gzip
import hashlib
import os
import tempfile
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from sandplug import ProviderError, SandboxError
from sandplug.provider import BuildContext, wait_until

from ._errors import every, id_of, translated
from ._options import RunloopOptions

if TYPE_CHECKING:
    from runloop_api_client import Runloop

_BUILD_SECONDS = 1800


def blueprint_for(client: Runloop, options: RunloopOptions) -> str | None:
    """A blueprint's id or name, or `None` for the stock image."""
    context = BuildContext(options.dockerfile) if options.dockerfile else None
    if not (context or options.image):
        return options.blueprint
    architecture = options.architecture or "x86_64"
    identity = (context.digest() if context else options.image, architecture)
    name = "sandplug-" + hashlib.sha256(repr(identity).encode()).hexdigest()[:24]
    source = str(options.dockerfile or options.image)
    for view in every(client.blueprints.list(name=name), "blueprints"):
        if view.name == name and view.status != "failed" and view.state != "deleted":
            return _when_built(client, view.id, source)
    fields: dict[str, Any] = {"name": name, "launch_parameters": {"architecture": architecture}}
    with contextlib.ExitStack() as stack:
        if context:
            uploaded = stack.enter_context(_uploaded(client, context, name))
            fields["build_context"] = {"type": "object", "object_id": uploaded}
        text = context.text if context else f"FROM {options.image}"
        made = client.blueprints.create(dockerfile=text, **fields)
        return _when_built(client, id_of(made), source)


@contextlib.contextmanager
def _uploaded(client: Runloop, context: BuildContext, name: str) -> Iterator[str]:
    """The id of an object that holds the context. If this process dies, it expires."""
    import httpx

    with tempfile.TemporaryFile() as archive:
        with gzip.open(archive, "wb", compresslevel=1) as compressed:
            context.write_tar(compressed)  # type: ignore[arg-type]
        lifetime = 4 * _BUILD_SECONDS * 1000
        view = client.objects.create(name=name, content_type="tgz", ttl_ms=lifetime)
        object_id, url = id_of(view), id_of(view, "upload_url")
        try:
            archive.seek(0, os.SEEK_SET)
            # Not through the SDK's client, which would send the API key along.
            sent = httpx.put(url, content=archive, headers=view.upload_headers, timeout=600)
            if not sent.is_success:
                message = f"Runloop's storage answered {sent.status_code} to the build context."
                raise ProviderError(message, retryable=sent.is_server_error)
            client.objects.complete(object_id)
            yield object_id
        finally:
            with contextlib.suppress(SandboxError), translated():
                client.objects.delete(object_id)


def _when_built(client: Runloop, blueprint_id: str, source: str) -> str:
    @translated()
    def built() -> bool:
        status = client.blueprints.retrieve(blueprint_id).status
        if status == "failed":
            log = "\n".join(line.message for line in client.blueprints.logs(blueprint_id).logs)
            with contextlib.suppress(SandboxError), translated():  # Or each try would leave one.
                client.blueprints.delete(blueprint_id)
            raise ProviderError(f"Runloop cannot build {source}:\n{log[-2000:]}")
        return status == "build_complete"

    wait_until(built, seconds=_BUILD_SECONDS, what=f"Runloop to build {source}")
    return blueprint_id
