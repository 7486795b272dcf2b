"""The project's secrets and volumes. Neither goes with a sandbox."""

from __future__ import annotations

import re
import secrets
import time
from collections.abc import Callable, Iterable
from typing import Any

from starlette.requests import Request

from ._service import Service
from ._wire import Json, Refusal, page, timestamp

_DOMAIN = re.compile(r"\*|(\*\.)?([a-z0-9-]{1,63}\.)+[a-z][a-z0-9-]*")
_RESERVED = re.compile(
    r"/(bin|boot|dev|etc|lib(32|64)?|mnt/scratch|overlay|proc|sbin|sys|usr)(/|$)"
)


class Stores:
    def __init__(self, emulator: Service) -> None:
        self._emulator = emulator
        self._volumes: dict[str, Json] = {}

    def routes(self) -> dict[str, Callable[..., Any]]:
        return {
            "GET /secrets/search": self._search_secrets,
            "GET /secrets/{name}": self._get_secret,
            "PUT /secrets/{name}": self._set_secret,
            "DELETE /secrets/{name}": self._delete_secret,
            "GET /volumes/{name}": self._get_volume,
            "POST /volumes": self._create_volume,
        }

    def attach_secrets(self, bindings: Iterable[Json]) -> tuple[dict[str, str], dict[str, str]]:
        """The secret of each stand-in, and the variables that hold the stand-ins."""
        stand_ins, variables = {}, {}
        for binding in bindings:
            stand_in = f"dtn_secret_{secrets.token_hex(8)}"
            stand_ins[stand_in] = self._secret(binding["name"])["name"]
            variables[binding.get("env") or binding["name"]] = stand_in
        return stand_ins, variables

    def mount_volumes(self, mounts: Iterable[Json]) -> dict[str, str]:
        by_path = {each["mount_path"]: self._volume(each["volume"])["name"] for each in mounts}
        if wrong := next(filter(_RESERVED.match, by_path), None):
            raise Refusal(400, "BAD_REQUEST", f"A volume cannot be mounted at {wrong}")
        return by_path

    async def _search_secrets(self, request: Request) -> Json:
        found = [self._secret(name) for name in self._emulator.secrets]
        return page(request, "secrets", found, self._emulator.page_size)

    async def _get_secret(self, request: Request) -> Json:
        return self._secret(request.path_params["name"])

    async def _set_secret(self, request: Request) -> Json:
        name, body = request.path_params["name"], await request.json()
        if not all(map(_DOMAIN.fullmatch, body["allowed_domains"])):
            raise Refusal(400, "BAD_REQUEST", "allowed_domains takes host names of two labels")
        self._emulator.secrets[name] = {**body, **_new(name)}
        return self._secret(name)

    async def _delete_secret(self, request: Request) -> None:
        del self._emulator.secrets[self._secret(request.path_params["name"])["name"]]

    async def _get_volume(self, request: Request) -> Json:
        return self._volume(request.path_params["name"])

    async def _create_volume(self, request: Request) -> Json:
        if (name := (await request.json())["name"]) in self._volumes:
            raise Refusal(409, "CONFLICT", f"The name {name} is taken")
        self._volumes[name] = {**_new(name), "id": f"vol_{name}", "type": "disk", "status": "ready"}
        return self._volumes[name]

    def _secret(self, name: str) -> Json:
        if name not in self._emulator.secrets:
            raise Refusal(404, "NOT_FOUND", f"Secret {name} not found")
        return {key: value for key, value in self._emulator.secrets[name].items() if key != "value"}

    def _volume(self, name_or_id: str) -> Json:
        if (name := name_or_id.removeprefix("vol_")) not in self._volumes:
            raise Refusal(404, "NOT_FOUND", f"Volume {name} not found")
        return self._volumes[name]


def _new(name: str) -> Json:
    now = timestamp(time.time())
    return {"name": name, "created_at": now, "updated_at": now}
