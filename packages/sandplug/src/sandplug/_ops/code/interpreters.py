"""`run_code`: the service's own interpreter where it has one, else one that we keep running."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import re
from collections.abc import Mapping

from ..._errors import ConfigError, ProviderError, UnsupportedError
from ..._provider.abilities import CodeRequest
from ..._results import CodeResult, RunResult
from ..._wire import library, scripts
from ..._wire.frames import malformed
from ..._wire.runtime import Runtime
from .. import arguments
from ..commands import running
from ..files import writing

MAX_FILES, MAX_FILE_BYTES = 100, 32 * 2**20
_STREAM_BYTES = 2**20
_KERNELS = {
    "python": ("python.py", "python3 python"),
    "javascript": ("javascript.js", "node nodejs"),
}
_ALIASES = {"py": "python", "python3": "python", "js": "javascript", "node": "javascript"}
_ENDINGS = {
    "timeout": "The code timed out and was interrupted.",
    "flood": "The code printed over 64 MiB and was interrupted.",
    "lost": "The interpreter ended, and its variables are lost.",
}


async def run_code(
    runtime: Runtime,
    code: str,
    *,
    language: str = "python",
    files: Mapping[str, bytes | str] | None = None,
    timeout: float | None = None,
) -> CodeResult:
    state = runtime.state
    state.check_open()
    language = arguments.text(language, "language").strip().lower()
    request = CodeRequest(
        code=arguments.text(code, "code"),
        language=_ALIASES.get(language, language),
        files=_input_files(files),
        timeout=(state.timeout if timeout is None else arguments.seconds(timeout)) or None,
        cwd=state.workdir,
        env=state.env,
    )
    native = state.abilities.code
    if native and request.language in native.languages:
        return await runtime.driver.offload(functools.partial(native.run_code, request))
    if request.language not in _KERNELS or not state.capabilities.shell:
        offered = native.languages if native else ()
        names = " or ".join(_KERNELS if state.capabilities.shell else offered)
        raise UnsupportedError(f"run_code takes {names} here, not {language!r}.")
    for name, content in request.files.items():
        await writing.write(runtime, name, content)
    return await _run_in_kernel(runtime, request)


def _input_files(files: Mapping[str, bytes | str] | None) -> dict[str, bytes]:
    if not isinstance(files, Mapping | None):
        raise ConfigError(f"files must map names to bytes, not be a {type(files).__name__}.")
    checked = {}
    for key, content in (files or {}).items():
        name = arguments.path(key)
        if name.startswith("/") or ".." in name.split("/"):
            raise ConfigError(f"The file {name!r} must be named from the working directory down.")
        checked[name] = arguments.content(content, f"content of {name}")
    return checked


async def _run_in_kernel(runtime: Runtime, request: CodeRequest) -> CodeResult:
    kernel, programs = _KERNELS[request.language]
    identity = f"{runtime.state.connection.id} {request.language}".encode()
    token = os.urandom(8).hex()
    variables: dict[str, scripts.Word] = {
        "name": hashlib.sha256(identity).hexdigest()[:16],
        "token": token,
        "programs": programs,
        "kernel": library.kernel(kernel),
        "seconds": request.timeout and f"0{request.timeout:.3f}",
        "half": _STREAM_BYTES // 2,
        "room": MAX_FILE_BYTES,
        "count": MAX_FILES,
    }
    # In a variable, so that the user's own pkill -f cannot match it.
    script = scripts.KEEP_ENVIRONMENT + scripts.assignments(variables) + library.load("code.sh")
    env = {"SANDPLUG_SCRIPT": script}
    argv = ["/bin/sh", "-c", 'set -- "$SANDPLUG_SCRIPT"; unset SANDPLUG_SCRIPT; eval "$1"; "$0"']
    result = None
    try:
        backstop = request.timeout + 30 if request.timeout else 0
        result = await running.run(
            runtime, [*argv, "run_code"], timeout=backstop, env=env, stdin=request.code
        )
    finally:
        if not result or result.timed_out:
            with runtime.driver.shield(), contextlib.suppress(Exception):
                await running.run(runtime, [*argv, "cancel"], timeout=15, env=env)
    return _parse(result, token, request.language)


def _parse(result: RunResult, token: str, language: str) -> CodeResult:
    if result.timed_out:
        return CodeResult(error=_ENDINGS["timeout"], timed_out=True)
    happened, *fields = result.stdout.split(f"\n{token}\n".encode(), 100_000)
    events = happened[:100].decode(errors="replace").split()
    if "missing" in events:
        program = _KERNELS[language][1].split()[0]
        raise UnsupportedError(
            f"The image has no {program}. Choose one that has, or use execute()."
        )
    if len(fields) < 3:
        complaint = result.stderr[-500:].decode(errors="replace").strip()
        raise ProviderError(f"The sandbox could not start its interpreter: {complaint}")
    stdout, stderr, error = (field.decode(errors="replace") for field in fields[:3])

    files, left = {}, []
    for label, content in zip(fields[3::2], fields[4::2], strict=False):
        named = re.fullmatch(r"(!?)\./([^/\0][^\0]*)", scripts.to_text(label))
        if not named or ".." in named[2].split("/"):
            raise malformed("a file's name")
        if named[1]:
            left.append(named[2])
        else:
            files[named[2]] = content
    if left:
        stderr += (
            f"\n[{len(left)} files stay in the sandbox, past the limit: {', '.join(left[:10])}]\n"
        )
    notes = [note for event, note in _ENDINGS.items() if event in events]
    return CodeResult(
        stdout,
        stderr,
        "\n".join([*notes, error]).strip() or None,
        files,
        timed_out="timeout" in events,
        state_lost="lost" in events or "restarted" in events,
    )
