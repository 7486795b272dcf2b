"""The persistent Python interpreter behind `run_code`. It runs in the sandbox, on Python 3.6+.

Each line on the `requests` pipe makes it run the file `code`. It answers by making the file
`result`, which is empty or holds the error.
"""

import contextlib
import linecache
import os
import signal
import sys
import traceback
import types


def run(source: str, name: str, module: types.ModuleType) -> str:
    linecache.cache[name] = (len(source), None, source.splitlines(True), name)
    try:
        try:
            signal.signal(signal.SIGINT, signal.default_int_handler)
            exec(compile(source, name, "exec"), vars(module))
        finally:
            signal.signal(signal.SIGINT, lambda *_: None)
    except SystemExit as ending:
        return "" if ending.code in (None, 0) else f"SystemExit: {ending.code}"
    except BaseException as error:
        users = error.__traceback__.tb_next if error.__traceback__ else None
        return "".join(traceback.format_exception(type(error), error, users))
    return ""


def serve(folder: str) -> None:
    signal.signal(signal.SIGINT, lambda *_: None)
    kernel = os.getpid()
    # Our own module must stay alive, while pickle and the like find the user's as __main__.
    sys.modules["_sandplug_kernel"] = sys.modules["__main__"]
    module = sys.modules["__main__"] = types.ModuleType("__main__")
    sys.path[0], sys.argv = "", [""]
    with open(os.open(folder + "/requests", os.O_RDWR), "rb") as requests:
        for count, _ in enumerate(requests, start=1):
            with open(folder + "/code", encoding="utf-8", errors="surrogateescape") as file:
                error = run(file.read(), f"<code {count}>", module)
            for stream in (sys.stdout, sys.stderr):
                with contextlib.suppress(Exception):
                    stream.flush()
            if os.getpid() != kernel:  # The code forked, and the child came this far.
                os._exit(0)
            with open(folder + "/result.new", "w", encoding="utf-8", errors="replace") as file:
                file.write(error)
            os.rename(folder + "/result.new", folder + "/result")


if __name__ == "__main__":
    serve(sys.argv[1])
