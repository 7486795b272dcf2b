"""A provider that behaves like a remote service without labels. `local` runs its commands."""

import itertools
import threading
import time
from typing import ClassVar

from pydantic import SecretStr

from sandplug import AuthError, SandboxGoneError, SandboxInfo, open_sandbox
from sandplug.provider import Capabilities, Connection, Limits, Options, Provider, Reply

KEY = "key-that-must-not-show"


class Service:
    def __init__(self):
        self.living = {}
        self.ended = {}
        self.paused = set()
        self.lag = 0.0  # Before a listing shows a creation, or stops showing a destroyed one.
        self.clock = time.time
        self.before = {}  # For a call's name, what to do first on each of its next calls.
        self.after_create = []
        self.calls = []
        self.open_clients = set()
        self._numbers = itertools.count(1)
        self._lock = threading.Lock()
        self._machine = None

    def machine(self):
        with self._lock:
            self._machine = self._machine or open_sandbox("local")
            return self._machine

    def stop(self):
        if self._machine:
            self._machine.close()

    def enter(self, call):
        self.calls.append(call)
        _perform(self.before.get(call))

    def add(self, mark, ttl=3600):
        name = f"box{next(self._numbers)}"
        self.living[name] = {
            "mark": mark,
            "created": self.clock(),
            "expires": time.time() + ttl,
            "shown": time.monotonic() + self.lag,
        }
        return name

    def remove(self, name):
        if entry := self.living.pop(name, None):
            self.ended[name] = entry | {"hidden": time.monotonic() + self.lag}

    def check(self, name):
        if name not in self.living:
            raise SandboxGoneError(f"{name} is gone")


def _perform(steps):
    try:
        step = (steps or []).pop(0)
    except IndexError:
        return
    if isinstance(step, BaseException):
        raise step
    if step:
        step()


class CloudOptions(Options):
    connection_options = frozenset({"api_key", "region"})
    api_key: SecretStr = SecretStr(KEY)
    region: str = "north"


class CloudConnection(Connection):
    limits = Limits(latency_seconds=20)

    def __init__(self, service, name):
        self.id, self._service = name, service
        self.paused = name in service.paused

    def run(self, request):
        self._service.enter("run")
        self._service.check(self.id)
        root = f"/tmp/{self.id}"
        enter = 'mkdir -p "$HOME" "$TMPDIR" "$0" && cd "$0" && exec "$@"'
        done = self._service.machine().run(
            ["sh", "-c", enter, f"{root}/work", *request.argv],
            env={"HOME": f"{root}/home", "TMPDIR": f"{root}/tmp"},
        )
        return Reply(done.stdout)

    def destroy(self):
        self._service.enter("destroy")
        self._service.remove(self.id)

    def extend(self, ttl):
        self._service.enter("extend")
        self._service.check(self.id)
        self._service.living[self.id]["expires"] = time.time() + ttl

    def pause(self):
        self._service.paused.add(self.id)

    def resume(self):
        self._service.enter("resume")
        self._service.paused.discard(self.id)


class CloudProvider(Provider):
    name = "cloud"
    options_model = CloudOptions
    capabilities = Capabilities(
        options=frozenset({"image"}), expiry="lifetime", extend=True, pause=True
    )
    service: ClassVar[Service]

    def _enter(self, call):
        self.service.open_clients.add(self)
        if self.options.api_key.get_secret_value() != KEY:
            raise AuthError("The key was refused.")
        self.service.enter(call)

    def create(self, launch):
        self._enter("create")
        name = self.service.add(launch.mark, self.options.ttl)
        _perform(self.service.after_create)
        return CloudConnection(self.service, name)

    def attach(self, sandbox_id):
        self._enter("attach")
        self.service.check(sandbox_id)
        return CloudConnection(self.service, sandbox_id)

    def list(self, labels):
        self._enter("list")
        now = time.monotonic()
        return [
            SandboxInfo(name, entry["mark"], created=entry["created"], expires=entry["expires"])
            for name, entry in (self.service.living | self.service.ended).items()
            if entry["shown"] <= now < entry.get("hidden", now + 1)
        ]

    def close(self):
        self.service.open_clients.discard(self)
