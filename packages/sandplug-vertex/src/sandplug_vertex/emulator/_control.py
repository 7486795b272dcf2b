"""The control plane: engines, templates, snapshots, sandboxes and their operations."""

from __future__ import annotations

import importlib.resources
import re
import secrets
import time
from collections.abc import Callable

from sandplug.testing.emulation import Machine, Machines

from ._state import ENGINES, SANDBOXES, SNAPSHOTS, TEMPLATES, Behaviour, Record
from ._wire import Refusal, Table, duration, precondition

_CATEGORIES = {
    "DEFAULT_CONTAINER_CATEGORY_SHELL_SANDBOX": "shell",
    "DEFAULT_CONTAINER_CATEGORY_COMPUTER_USE": "browser",
}
_LANGUAGES = {"LANGUAGE_PYTHON": "python", "LANGUAGE_JAVASCRIPT": "javascript"}
_MACHINES = ("MACHINE_CONFIG_UNSPECIFIED", "MACHINE_CONFIG_VCPU4_RAM4GIB")
_ENGINES_A_MINUTE = 10
_DEFAULT_POOL = 10
_DAY = 86400


class ControlPlane:
    """Its methods block. `records` holds everything by name, also what was deleted."""

    def __init__(self, machines: Machines, behaviour: Behaviour) -> None:
        self.records: dict[str, Record] = {}
        self._machines = machines
        self._behaviour = behaviour
        self._operations: dict[str, tuple[float, Table]] = {}

    def living(self, collection: str, parent: str = "") -> list[Record]:
        return [
            each
            for each in list(self.records.values())
            if each.collection == collection
            and each.state != "DELETED"
            and parent in ("", each.parent)
        ]

    def find(self, name: str, collection: str | None = None) -> Record:
        record = self.records.get(name)
        if record and collection in (None, record.collection):
            has_tombstone = record.collection == TEMPLATES and not collection
            if record.state != "DELETED" or has_tombstone:
                return record
        raise Refusal(404, f"The resource {name} is not found.")

    def listing(self, parent: str, collection: str) -> list[Record]:
        """Newest first, and with what was deleted."""
        if collection != ENGINES:
            self.find(parent, ENGINES)
        return [
            each
            for each in reversed(list(self.records.values()))
            if (each.parent, each.collection) == (parent, collection)
            and (each.state != "DELETED" or collection == TEMPLATES)
        ]

    def operation(self, name: str) -> Table:
        if name not in self._operations:
            raise Refusal(404, f"The operation {name} is not found.")
        finishes, outcome = self._operations[name]
        # A pending one omits `done`.
        return {"name": name} | ({"done": True, **outcome} if time.time() >= finishes else {})

    def create(self, parent: str, collection: str, body: Table) -> Table:
        makers: dict[str, Callable[[Record, Table], None]] = {
            ENGINES: self._make_engine,
            TEMPLATES: self._make_template,
            SANDBOXES: self._make_sandbox,
        }
        if collection not in makers:
            raise Refusal(404, "There is no such method.")
        if collection != ENGINES:
            self.find(parent, ENGINES)
        record = _new_record(parent, collection, body)
        makers[collection](record, body)
        return self._admit(record)

    def snapshot(self, source: Record, body: Table) -> Table:
        if source.state != "RUNNING" or not source.template or not source.machine:
            raise precondition("Only a running sandbox from a template can have a snapshot.")
        record = _new_record(source.parent, SNAPSHOTS, body)
        record.fields["sourceSandboxEnvironment"] = source.name
        record.expires = time.time() + duration(body, 30 * _DAY)
        record.variant, record.template = source.variant, source.template
        record.saved = self._machines.snapshot(source.machine)
        return self._admit(record)

    def change(self, sandbox: Record, verb: str) -> Table:
        start, passing, goal = {
            "pause": ("RUNNING", "PAUSING", "PAUSED"),
            "resume": ("PAUSED", "RESUMING", "RUNNING"),
        }[verb]
        if sandbox.state != start or not sandbox.template:
            raise precondition(f"Cannot {verb} a sandbox of this kind in state {sandbox.state}.")
        fails = verb in self._behaviour.failing
        sandbox.move(passing, start if fails else goal, self._behaviour.operation_seconds)
        return self._start_operation(sandbox, fails=fails)

    def delete(self, record: Record, body: Table) -> Table:
        if record.state == "PROVISIONING":
            raise precondition("A resource cannot be deleted while it is provisioning.")
        children = [each for each in list(self.records.values()) if each.parent == record.name]
        if children and not body.get("force"):
            raise precondition("The engine contains child resources. Set force to delete them.")
        if any(record.name in each.fields.values() for each in self.living(SANDBOXES)) and (
            record.collection == TEMPLATES
        ):
            raise precondition("The template is in use.")
        fails = "delete" in self._behaviour.failing
        for each in () if fails else (record, *children):
            seconds = 0 if each.state == "DELETED" else self._behaviour.operation_seconds
            each.move("DEPROVISIONING", "DELETED", seconds)
            if each.machine:
                each.expires = each.machine.expires
                each.machine.end()
        return self._start_operation(record, fails=fails)

    def _admit(self, record: Record) -> Table:
        fails = record.collection in self._behaviour.failing
        good, bad = {TEMPLATES: ("ACTIVE", "FAILED"), SANDBOXES: ("RUNNING", "TERMINATED")}.get(
            record.collection, ("ACTIVE", "DELETED")
        )
        record.move("PROVISIONING", bad if fails else good, self._behaviour.operation_seconds)
        if fails and record.machine:
            record.machine.end()
        self.records[record.name] = record
        return self._start_operation(record, fails=fails)

    def _start_operation(self, record: Record, *, fails: bool) -> Table:
        # Only an engine's operation is sure to carry its resource's name.
        owner = record.name if record.collection == ENGINES else record.parent
        name = f"{owner}/operations/{secrets.randbelow(10**18)}"
        outcome: Table = {"response": {"name": record.name}}
        if fails:
            outcome = {"error": {"code": 8, "message": "The region has no capacity left."}}
        lags = (record.collection, record.settled) == (TEMPLATES, "ACTIVE")
        lag = self._behaviour.template_lag_seconds if lags else 0
        self._operations[name] = max(record.settles, time.time()) + lag, outcome
        return {"name": name}

    def _make_engine(self, record: Record, body: Table) -> None:
        engines = [each for each in list(self.records.values()) if each.parent == record.parent]
        if sum(each.created > time.time() - 60 for each in engines) >= _ENGINES_A_MINUTE:
            raise Refusal(429, "Quota exceeded for engine write requests per minute.")

    def _make_template(self, record: Record, body: Table) -> None:
        default = body.get("defaultContainerEnvironment", {})
        custom = body.get("customContainerEnvironment", {})
        image = custom.get("customContainerSpec", {}).get("imageUri", "")
        if custom and not re.match(r"[a-z0-9-]+-docker\.pkg\.dev/", image):
            raise Refusal(400, "The image must be in Artifact Registry.")
        if bool(custom) == (default.get("defaultContainerCategory") in _CATEGORIES):
            raise Refusal(400, "A template needs one container environment.")
        for sizes in (custom or default).get("resources", {}).values():
            if not all(re.fullmatch(r"\d+(m|Mi|Gi)?", size) for size in sizes.values()):
                raise Refusal(400, "A resource quantity is malformed.")
        record.variant = "container" if custom else _CATEGORIES[default["defaultContainerCategory"]]
        record.fields.setdefault("warmPoolConfig", {"targetInstanceCount": _DEFAULT_POOL})
        record.template = record.fields

    def _make_sandbox(self, record: Record, body: Table) -> None:
        spec, ttl = body.get("spec", {}), duration(body, 365 * _DAY)
        origin = None
        if len(self._machines.living()) >= self._behaviour.most_sandboxes:
            raise Refusal(429, "Quota exceeded for sandbox environment entities per region.")
        if (code := spec.get("codeExecutionEnvironment")) is not None:
            record.variant = _LANGUAGES.get(code.get("codeLanguage", "LANGUAGE_PYTHON"), "")
            if not record.variant or code.get("machineConfig", _MACHINES[0]) not in _MACHINES:
                raise Refusal(400, "The language or the machine is unknown.")
            ttl = min(ttl, 14 * _DAY)
        else:
            origin = self._origin(record, body)
            record.variant, record.template = origin.variant, origin.template
            # Google's own client sends a shell's spec beside its template. No other is taken.
            if spec and (origin.variant, list(spec)) != ("shell", ["shellEnvironment"]):
                raise Refusal(400, "A spec cannot be given together with a template or snapshot.")
            if not self._behaviour.echoes_spec:
                record.fields.pop("spec", None)
        record.machine = self._machines.create(
            record.name,
            ttl=ttl,
            workdir="/workspace" if origin else "/home/bard",
            snapshot=origin and origin.saved,
            egress=record.template.get("egressControlConfig", {}).get("internetAccess", False),
        )
        record.machine.data["ttl"] = ttl
        self._boot(record, record.machine)

    def _origin(self, record: Record, body: Table) -> Record:
        template = body.get("sandboxEnvironmentTemplate")
        snapshot = body.get("sandboxEnvironmentSnapshot")
        if bool(template) == bool(snapshot):
            raise Refusal(400, "A sandbox needs either a template or a snapshot.")
        origin = self.find(str(template or snapshot), TEMPLATES if template else SNAPSHOTS)
        if origin.state != "ACTIVE" or origin.parent != record.parent:
            raise precondition(f"{origin.name} is not ready, or is in another engine.")
        if snapshot and origin.fields.get("owner") != body.get("owner"):
            raise Refusal(403, "The snapshot has another owner.")
        return origin

    def _boot(self, record: Record, machine: Machine) -> None:
        if record.variant == "browser":
            source = importlib.resources.files(__package__).joinpath("_browser.py").read_text()
            machine.start("browser", ["python3", "-c", source])
        elif record.variant == "container":
            container = record.template["customContainerEnvironment"]
            servers = [f"python3 -m http.server {each['port']} &" for each in container["ports"]]
            image = container["customContainerSpec"]["imageUri"]
            command = self._behaviour.images.get(image, " ".join(servers))
            machine.start("container", ["/bin/sh", "-c", command])
        elif record.variant == "python" and not self._behaviour.subprocesses:
            machine.sandbox.run_code(_FORBID_SUBPROCESSES)


_FORBID_SUBPROCESSES = """
def forbid(event, _):
    if event in ("subprocess.Popen", "os.system", "os.fork"):
        raise PermissionError("Operation not permitted")
__import__("sys").addaudithook(forbid)
del forbid
"""


def _new_record(parent: str, collection: str, body: Table) -> Record:
    if not 0 < len(body.get("displayName", "")) <= 63:
        raise Refusal(400, "The display name must have 1 to 63 characters.")
    fields = {key: value for key, value in body.items() if key not in ("ttl", "description")}
    return Record(name=f"{parent}/{collection}/{secrets.randbelow(10**18)}", fields=fields)
