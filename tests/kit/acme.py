"""A small HTTP service for the provider that docs/writing-a-provider.md shows."""

import asyncio
import os
from datetime import UTC, datetime

from starlette.applications import Starlette
from starlette.responses import JSONResponse
from starlette.routing import Route

from sandplug import SandboxGoneError
from sandplug.testing.emulation.http import HttpEmulator

KEY = "acme-3f9c0b7d51e24a68"
PAGE = 5
REQUEST_BYTES = 16 * 1024


class AcmeService(HttpEmulator):
    def variables(self):
        return {"SANDPLUG_SANDBOX": f"acme?url={self.url}", "ACME_API_KEY": KEY}

    def application(self):
        def route(method, path, handler):
            async def serve(request):
                if request.headers.get("x-key") != KEY:
                    return JSONResponse("Unknown key", 401)
                if len(await request.body()) > REQUEST_BYTES:
                    return JSONResponse("Request too large", 413)
                body = await request.json() if method == "POST" else dict(request.query_params)
                try:
                    return JSONResponse(
                        await asyncio.to_thread(handler, **request.path_params, **body)
                    )
                except SandboxGoneError:
                    return JSONResponse("No such sandbox", 404)

            return Route(path, serve, methods=[method])

        return Starlette(
            routes=[
                route("POST", "/sandboxes", self.create),
                route("GET", "/sandboxes", self.list),
                route("GET", "/sandboxes/{id}", self.describe),
                route("DELETE", "/sandboxes/{id}", lambda id: self.living(id).end()),
                route("POST", "/sandboxes/{id}/exec", self.execute),
            ]
        )

    def living(self, id):
        machine = self.machines.get(id)
        if not (machine and machine.alive):
            raise SandboxGoneError(id)
        return machine

    def create(self, ttl, labels):
        machine = self.machines.create(os.urandom(6).hex(), ttl=ttl)
        machine.data["labels"] = labels
        return self.describe(machine.id)

    def describe(self, id):
        return shown(self.living(id))

    def list(self, after="0"):
        rest = [each for each in self.machines.living() if each.created > float(after)]
        following = f"/sandboxes?after={rest[PAGE - 1].created}" if rest[PAGE:] else None
        return {"items": [shown(machine) for machine in rest[:PAGE]], "next": following}

    def execute(self, id, argv):
        process = self.living(id).start(os.urandom(6).hex(), argv, timeout=60)
        process.close_stdin()
        process.wait()
        return {"output": process.output("stdout").decode(errors="replace")}


def shown(machine):
    created = datetime.fromtimestamp(machine.created, UTC).isoformat()
    return {"id": machine.id, "labels": machine.data.get("labels", {}), "created": created}
