"""Forks keepers for a client that creates many sandboxes, which saves each an interpreter's start.

Its input is a socket. Each message there brings a descriptor, for a new keeper's plan and answer.
"""

import os
import select
import signal
import socket

from . import messages

_IDLE_SECONDS = 2


def serve(client: int) -> int:
    """Returns its pid in each new keeper. It ends with its client, or when idle and childless."""
    pid = os.getpid()
    requests = socket.socket(fileno=os.dup(0))
    listened = [requests]
    signal.signal(signal.SIGCHLD, signal.SIG_IGN)  # The kernel reaps the keepers.
    while os.getppid() == client:
        if not select.select(listened, [], [], _IDLE_SECONDS)[0]:
            if not _has_keepers():
                break
            continue
        try:
            [channel] = messages.receive(requests)[1]
        except EOFError:
            listened.clear()
            continue
        if not os.fork():
            requests.close()
            os.setsid()
            for descriptor in (0, 1, 2):
                os.dup2(channel, descriptor)
            os.close(channel)
            return pid
        os.close(channel)
    os._exit(0)


def _has_keepers() -> bool:
    try:
        os.waitpid(-1, os.WNOHANG)
    except ChildProcessError:
        return False
    return True
