"""The `:execute` method, for the shell and code kinds. Everything here blocks."""

from __future__ import annotations

import json
import re
import time

from sandplug import Sandbox, SandboxGoneError
from sandplug.testing.emulation import Machine

from ._control import ControlPlane
from ._state import Behaviour, Record
from ._wire import Refusal, Table, decode, encode, precondition

_SHELL_REPLY_BYTES = 2_000_000
_CODE_FILE_BYTES = 100 * 10**6
_UNREACHABLE = "Unable to reach the sandbox environment."
_EXCEPTION_STATUS = 106
_OUR_NOTE = re.compile(r"\n\[\d+ files stay in the sandbox.*\]\n\Z")  # The service has none.


def execute(control: ControlPlane, record: Record, body: Table, behaviour: Behaviour) -> Table:
    machine, state = record.machine, record.state
    if not machine or not machine.alive:
        raise precondition("The sandbox environment is not in a state that can execute.")
    if state == "PAUSED":
        control.change(record, "resume")
    if state in ("PAUSED", "PAUSING", "RESUMING"):
        raise Refusal(503, "The sandbox environment is not running.")
    if time.time() < record.settles + behaviour.unreachable_seconds:
        raise precondition(_UNREACHABLE)
    try:
        if record.variant == "shell":
            return {"outputs": [_run_shell(machine, body["inputs"], behaviour)]}
        if record.variant in ("python", "javascript"):
            with record.turn:
                machine.extend(machine.data["ttl"])
                return {"outputs": _run_code(machine, record.variant, body["inputs"], behaviour)}
    except SandboxGoneError:
        raise Refusal(503, "The connection to the sandbox environment was reset.") from None
    raise precondition("This sandbox environment does not execute requests.")


def _run_shell(machine: Machine, inputs: list[Table], behaviour: Behaviour) -> Table:
    parts = {chunk["mimeType"]: decode(chunk["data"]) for chunk in inputs}
    address = [parts.get(f"application/x.sandbox-request-{part}") for part in ("uri", "port")]
    if address != [b"/exec", b"8080"]:
        raise Refusal(400, "A shell sandbox serves /exec on port 8080.")
    request, began = json.loads(parts["application/json"]), time.monotonic()
    seconds = min(request.get("timeout", 30), behaviour.shell_seconds)
    argv = ["bash", "-c", request["command"]]
    try:
        process = machine.start(str(began), argv, cwd=request.get("cwd"), timeout=seconds)
    except OSError as error:
        raise precondition(f"The command could not be started: {error}") from None
    process.close_stdin()
    # It waits for a background child that holds the output open, and then loses the output.
    if not process.wait(seconds) or process.timed_out:
        raise precondition(f"DEADLINE_EXCEEDED: command exceeded {seconds}s and was killed")
    if process.lost:
        raise SandboxGoneError
    code = process.exit_code or 0
    result = {
        "stdout": process.output("stdout").decode(errors="replace"),
        "stderr": process.output("stderr").decode(errors="replace"),
        "returncode": 128 - code if code > 128 else code,
        "duration_ms": round((time.monotonic() - began) * 1000),
    }
    chunk = _json_chunk(result)
    if len(chunk["data"]) > _SHELL_REPLY_BYTES:
        raise precondition("The response is larger than 2 MB.")
    return chunk


def _run_code(
    machine: Machine, language: str, inputs: list[Table], behaviour: Behaviour
) -> list[Table]:
    code, files = _read_inputs(inputs)
    sandbox = machine.sandbox
    for name, content in files.items():
        sandbox.write(name, content)
    before = _visible_files(sandbox)
    result = sandbox.run_code(code, language=language, timeout=behaviour.code_seconds)
    if result.timed_out or (result.state_lost and result.error):
        raise Refusal(503, "The service is currently unavailable.")
    made = {name: size for name, size in _visible_files(sandbox).items() if name not in before}
    if sum(made.values()) > _CODE_FILE_BYTES:
        raise precondition("The output files are larger than 100 MB.")
    outputs = []
    for name in made:
        try:
            content = result.files[name] if name in result.files else sandbox.read_bytes(name)
        except FileNotFoundError:
            continue
        attributes = {"file_name": encode(name.encode(errors="replace"))}
        chunk = {"data": encode(content), "metadata": {"attributes": attributes}}
        outputs.append(chunk | ({"mimeType": "application/json"} if name[-5:] == ".json" else {}))
    summary = {
        "msg_out": result.stdout,
        "msg_err": _OUR_NOTE.sub("", result.stderr) + (result.error or ""),
        "exit_status_int": _EXCEPTION_STATUS if result.error else 0,
    }
    # Nothing promises that the result comes first or last.
    return [*outputs[:1], _json_chunk(summary), *outputs[1:]]


def _read_inputs(inputs: list[Table]) -> tuple[str, dict[str, bytes]]:
    code, files = None, {}
    for chunk in inputs:
        data = decode(chunk.get("data", ""))
        if name := chunk.get("metadata", {}).get("attributes", {}).get("file_name"):
            files[decode(name).decode()] = data
        elif chunk.get("mimeType") == "application/json":
            code = json.loads(data).get("code")
    if code is None or any("/" in name for name in files):
        raise Refusal(400, "A request needs code, and its files names with no folder.")
    if sum(map(len, files.values())) > _CODE_FILE_BYTES:
        raise Refusal(400, "The input files are larger than 100 MB.")
    return code, files


def _visible_files(sandbox: Sandbox) -> dict[str, int]:
    argv = ["find", ".", "-name", ".?*", "-prune", "-o", "-type", "f", "-printf", r"%s %P\0"]
    listed = sandbox.run(argv).stdout.decode(errors="surrogateescape").split("\0")[:-1]
    return {name: int(size) for size, _, name in (each.partition(" ") for each in listed)}


def _json_chunk(value: Table) -> Table:
    return {"mimeType": "application/json", "data": encode(json.dumps(value).encode())}
