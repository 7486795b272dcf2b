"""Runs its arguments in a new terminal, and copies between that and its own pipes.

This runs in the sandbox, on Python 3.6 or later.
"""

import contextlib
import os
import pty
import select
import signal
import sys
import threading


def copy(source: int, target: int) -> bool:
    data = os.read(source, 65536)
    rest = data
    while rest:
        rest = rest[os.write(target, rest) :]
    return bool(data)


def feed() -> None:
    with contextlib.suppress(OSError):
        while copy(0, master):
            pass


pid, master = pty.fork()
if not pid:
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(sys.argv[1], sys.argv[1:])
threading.Thread(target=feed, daemon=True).start()
with contextlib.suppress(OSError):  # Reading fails once nothing has the terminal open.
    # A background process may hold it for ever. What it can buffer is read in far fewer rounds.
    rounds_left = 64
    while rounds_left:
        ended = rounds_left < 64 or os.waitpid(pid, os.WNOHANG)[0]
        if select.select([master], [], [], 0.1)[0]:
            rounds_left -= bool(ended)
            if not copy(master, 1):
                break
        elif ended:
            break
