"""`run_code`: the service's own interpreter where it has one, else one that we keep running."""

from __future__ import annotations

import contextlib
import functools
import hashlib
import os
import posixpath
from collections.abc import Mapping

from ..._errors import ConfigError, ProviderError, UnsupportedError
from ..._provider.abilities import CodeRequest
from ..._results import CodeResult, RunResult
from ..._wire import library, scripts
from ..._wire.runtime import Runtime
from .. import arguments
from ..arguments import StrPath
from ..commands import running
from ..files import writing
from . import replies

MAX_FILES, MAX_FILE_BYTES = 100, 32 * 2**20
_STREAM_BYTES = 2**20
# Each language's kernel, the programs that can run it, and the oldest of those.
_KERNELS = {
    "python": ("python.py", "python3 python", "Python 3.6"),
    "javascript": ("javascript.js", "node nodejs", "Node 12"),
}
_ALIASES = {"py": "python", "python3": "python", "js": "javascript", "node": "javascript"}


async def run_code(
    runtime: Runtime,
    code: str,
    *,
    language: str | None = "python",
    files: Mapping[str, bytes | str] | None = None,
    timeout: float | None = None,
    interpreter: StrPath | None = None,
) -> CodeResult:
    state = runtime.state
    state.check_open()
    request = CodeRequest(
        code=arguments.text(code, "code"),
        language=_language(runtime, language),
        files=_input_files(files),
        timeout=(state.timeout if timeout is None else arguments.seconds(timeout)) or None,
        cwd=state.workdir,
        env=state.env,
    )
    program = None if interpreter is None else arguments.path(interpreter)
    native = state.abilities.code
    if native and request.language in native.languages and not program:
        return await runtime.driver.offload(functools.partial(native.run_code, request))
    if not (state.capabilities.shell and request.language in _KERNELS):
        raise UnsupportedError("This sandbox runs code in its own interpreter only.")
    for name, content in request.files.items():
        await writing.write(runtime, name, content)
    return await _run_in_kernel(runtime, request, program)


async def reset_code(runtime: Runtime, *, language: str | None = None) -> None:
    state = runtime.state
    state.check_open()
    languages = _languages(runtime) if language is None else [_language(runtime, language)]
    if state.abilities.code and state.abilities.code.languages.intersection(languages):
        if not state.abilities.code_reset:
            raise UnsupportedError("This provider cannot restart its interpreter.")
        await runtime.driver.offload(state.abilities.code_reset.reset_code)
    if state.capabilities.shell:
        names = " ".join(_kernel_name(runtime, each, None) for each in languages)
        variables = {"names": names, "token": os.urandom(8).hex()}
        result = await _call(runtime, "reset_code", variables, timeout=60)
        if result.exit_code:
            raise ProviderError(f"The interpreter could not be ended: {replies.complaint(result)}")


def _languages(runtime: Runtime) -> list[str]:
    state = runtime.state
    native = state.abilities.code.languages if state.abilities.code else ()
    return list(dict.fromkeys([*(_KERNELS if state.capabilities.shell else ()), *sorted(native)]))


def _language(runtime: Runtime, given: str | None) -> str:
    offered = _languages(runtime)
    if given is None:
        given = offered[0] if len(offered) == 1 else "python"
    name = arguments.text(given, "language").strip().lower()
    language = _ALIASES.get(name, name)
    if language not in offered:
        raise UnsupportedError(f"run_code takes {' or '.join(offered)} here, not {name!r}.")
    return language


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


def _kernel_name(runtime: Runtime, language: str, program: str | None) -> str:
    """Links are not followed: a virtual environment's Python is a link to another."""
    name = _digest(f"{runtime.state.connection.id} {language}")
    if program and "/" in program and not program.startswith("~/"):
        program = posixpath.normpath(posixpath.join(runtime.state.workdir or ".", program))
    return f"{name}-{_digest(program)}" if program else name


def _digest(text: str) -> str:
    return hashlib.sha256(scripts.to_bytes(text)).hexdigest()[:16]


async def _run_in_kernel(runtime: Runtime, request: CodeRequest, program: str | None) -> CodeResult:
    kernel, programs, oldest = _KERNELS[request.language]
    token = os.urandom(8).hex()
    variables: dict[str, scripts.Word] = {
        "name": _kernel_name(runtime, request.language, program),
        "token": token,
        "program": program,
        "programs": programs,
        "kernel": None,
        "seconds": request.timeout and f"0{request.timeout:.3f}",
        "half": _STREAM_BYTES // 2,
        "room": MAX_FILE_BYTES,
        "count": MAX_FILES,
    }
    call = functools.partial(
        _call, runtime, "run_code", timeout=request.timeout + 30 if request.timeout else 0
    )
    result = None
    try:
        result = await call(variables, stdin=request.code)
        if result.stdout == b"needs-kernel":  # No code has run.
            result = None
            result = await call(variables | {"kernel": library.kernel(kernel)}, stdin=request.code)
    finally:
        if not result or result.timed_out:
            with runtime.driver.shield(), contextlib.suppress(Exception):
                await _call(runtime, "cancel", variables, timeout=15)
    if result.stdout == b"missing":
        raise UnsupportedError(
            f"The sandbox has no program {program!r} to use as the interpreter."
            if program
            else f"The image has no {programs.split()[0]}. Choose one that has, or use execute()."
        )
    return replies.parse(result, token, needed=f"{oldest} or later")


async def _call(
    runtime: Runtime,
    function: str,
    variables: Mapping[str, scripts.Word],
    *,
    timeout: float,
    stdin: str | None = None,
) -> RunResult:
    # In a variable, so that the user's own pkill -f cannot match it.
    script = scripts.KEEP_ENVIRONMENT + scripts.assignments(variables) + library.load("code.sh")
    argv = ["/bin/sh", "-c", 'set -- "$SANDPLUG_SCRIPT"; unset SANDPLUG_SCRIPT; eval "$1"; "$0"']
    return await running.run(
        runtime, [*argv, function], timeout=timeout, env={"SANDPLUG_SCRIPT": script}, stdin=stdin
    )
