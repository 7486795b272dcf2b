"""Runs in the service's interpreter, once for each request, in a namespace of its own.

`order` says what to do, and `shared` is the user's globals. Files travel through the service's
folder under flat names, since it takes no paths and returns only files that are new there.
"""

import sys

_path, sys.path = sys.path, [each for each in sys.path if each not in ("", ".")]
try:  # A user's json.py must not stand in for ours.
    import contextlib
    import faulthandler
    import json
    import os
    import re
    import shutil
    import signal
    import stat
    import tempfile
    from collections.abc import Iterator
    from importlib.machinery import FrozenImporter
    from typing import IO, Any

    with contextlib.suppress(ImportError):
        import subprocess
finally:
    sys.path = _path

Table = dict[str, Any]
GRACE_SECONDS = 3
CLUTTER = ("__pycache__", "node_modules")


def serve(order: Table, shared: Table) -> None:
    state = shared.setdefault("__sandplug__", {"epoch": order["token"], "env": dict(os.environ)})
    state.setdefault("given", dict(shared))
    home = os.getcwd()
    for name in os.listdir(home):
        if re.fullmatch(r"sandplug-out-[0-9a-f]{16}\.(\d+|json)", name):
            with contextlib.suppress(OSError):
                os.remove(name)
    if order["task"] == "shell":
        sys.stdout.write(shell(order["command"], order["seconds"], state))
        return
    if order["task"] == "probe":
        print(json.dumps({"epoch": state["epoch"], "refusal": probe(state)}))
        return
    outbox = os.path.join(home, "sandplug-out-" + order["token"])
    record = {"epoch": state["epoch"]}
    try:
        for name, path in order.get("arrivals", {}).items():
            receive(name, os.path.join(order.get("cwd") or home, path))
        if order["task"] == "get":
            with open(order["path"], "rb") as source, open(outbox + ".0", "wb") as target:
                target.write(source.read(order["limit"]))
        elif order["task"] == "reset":
            reset(shared, state)
        elif order["task"] == "code":
            record.update(run_code(order, shared, state, outbox))
    except OSError as error:
        record["failure"] = [error.errno, error.strerror, error.filename]
    finally:
        os.chdir(home)
        for name in order.get("arrivals", {}):
            with contextlib.suppress(OSError):
                os.remove(name)
    with open(outbox + ".json", "w") as file:
        json.dump(record, file)


def shell(command: str, seconds: float, state: Table) -> str:
    with scratch_file() as output:  # With a pipe, we would wait for background processes too.
        with contextlib.suppress(subprocess.TimeoutExpired):
            subprocess.run(
                ["/bin/sh", "-c", command],
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                env=state["env"],
                timeout=seconds,
            )
        output.seek(0)
        return output.read(2**21).decode(errors="replace")


def scratch_file() -> IO[bytes]:
    """In memory where possible, so that a full disk can still be cleared."""
    try:
        return open(os.memfd_create("output"), "w+b")
    except (AttributeError, OSError):
        return tempfile.TemporaryFile()


def probe(state: Table) -> str:
    try:
        output = shell("echo $((6 * 7))", 20, state)
    except Exception as error:
        return repr(error)
    return "" if "42" in output else output or "the shell printed nothing"


def receive(name: str, path: str) -> None:
    os.makedirs(os.path.dirname(path), exist_ok=True)
    path = os.path.realpath(path)
    if os.path.isdir(path):
        raise IsADirectoryError(21, "Is a directory", path)
    if os.path.exists(path):
        shutil.copymode(path, name)
    shutil.move(name, path)


def run_code(order: Table, shared: Table, state: Table, outbox: str) -> Table:
    workdir = order["cwd"] or os.getcwd()
    if state.get("settings") != [workdir, order["env"]]:
        state.update(settings=[workdir, order["env"]], cwd=workdir)
        os.environ.update(order["env"])
    os.chdir(state["cwd"] if os.path.isdir(state["cwd"]) else workdir)
    if "notebook" not in state:
        kernel: Table = {"__name__": "sandplug_kernel"}
        with safe_imports():
            exec(compile(order["kernel"], "<sandplug>", "exec"), kernel)
        notebook = state["notebook"] = kernel["Notebook"](shared)
        # Ahead of any finder of the service's own, or it would not see which modules are loaded.
        sys.meta_path.remove(notebook.imports)
        sys.meta_path.insert(sys.meta_path.index(FrozenImporter) + 1, notebook.imports)
    before = survey(workdir)
    record = interpret(order["code"], state["notebook"], order["seconds"])
    with contextlib.suppress(OSError):
        state["cwd"] = os.getcwd()

    record.update(files={}, left=[])
    room = order["room"]
    for number, (name, facts) in enumerate(sorted(survey(workdir).items())):
        if before.get(name) == facts:
            continue
        if facts[0] > room or len(record["files"]) >= order["count"]:
            record["left"].append(name)
            continue
        room -= facts[0]
        carrier = name
        comes_by_itself = workdir == os.path.dirname(outbox) and name not in before
        if not (comes_by_itself and facts[0] and re.fullmatch(r"[\w.-]+", name, re.ASCII)):
            carrier = f"{os.path.basename(outbox)}.{number}"
            copy_whole(os.path.join(workdir, name), f"{outbox}.{number}")
        record["files"][name] = carrier if facts[0] else None
    return record


@contextlib.contextmanager
def safe_imports() -> Iterator[None]:
    path, sys.path = sys.path, [each for each in sys.path if each not in ("", ".")]
    try:
        yield
    finally:
        sys.path = path


def reset(shared: Table, state: Table) -> None:
    """The interpreter is the service's and cannot be restarted, so undo what code did to it."""
    shared.clear()
    shared.update(state["given"])
    os.environ.clear()
    os.environ.update(state["env"])
    state.pop("settings", None)
    sources = state["notebook"].imports.sources if "notebook" in state else {}
    # Installed libraries stay: one with compiled parts may not survive a second import.
    installed = (sys.prefix, sys.base_prefix)
    for name, (path, _) in list(sources.items()):
        if not path.startswith(installed) and "site-packages" not in path:
            sys.modules.pop(name, None)


def copy_whole(source: str, target: str) -> None:
    """After a failure there is no copy: a part would pass for the file, and fill the disk."""
    try:
        shutil.copyfile(source, target)
    except OSError:
        with contextlib.suppress(OSError):
            os.remove(target)


def interpret(source: str, notebook: Any, seconds: float) -> Table:
    record: Table = {"error": "KeyboardInterrupt", "timed_out": False}
    streams = sys.stdout, sys.stderr
    # The interruption may also come just before or after the user's code.
    with contextlib.suppress(KeyboardInterrupt), time_limit(seconds, record):
        record.update(notebook.run(source))
    sys.stdout, sys.stderr = streams  # Commands answer through them.
    return record


@contextlib.contextmanager
def time_limit(seconds: float, record: Table) -> Iterator[None]:
    """Interrupt the code, and end the interpreter if it does not give way."""

    def interrupt(*_: object) -> None:
        record["timed_out"] = True
        raise KeyboardInterrupt

    process = os.getpid()
    with contextlib.ExitStack() as undo:
        # Unlike a thread of ours, this one needs no GIL.
        silence = undo.enter_context(open(os.devnull, "w"))
        faulthandler.dump_traceback_later(seconds + GRACE_SECONDS, file=silence, exit=True)
        undo.callback(faulthandler.cancel_dump_traceback_later)
        with contextlib.suppress(ValueError):  # Only the main thread gets signals.
            undo.callback(signal.signal, signal.SIGALRM, signal.signal(signal.SIGALRM, interrupt))
            signal.setitimer(signal.ITIMER_REAL, seconds)
            undo.callback(signal.setitimer, signal.ITIMER_REAL, 0)
        try:
            yield
        finally:
            if os.getpid() != process:  # The code forked, and the child came this far.
                os._exit(0)


def survey(top: str) -> dict[str, tuple[int, int, int]]:
    """The size, inode and time of each visible file, by its path from `top`."""
    found = {}
    for folder, folders, names in os.walk(top):
        folders[:] = [each for each in folders if each[0] != "." and each not in CLUTTER]
        for path in (os.path.join(folder, name) for name in names if name[0] != "."):
            with contextlib.suppress(OSError):
                facts = os.lstat(path)
                if stat.S_ISREG(facts.st_mode):
                    name = os.path.relpath(path, top)
                    found[name] = facts.st_size, facts.st_ino, facts.st_mtime_ns
    return found
