"""Runs its arguments in a new terminal, and copies between that and its own pipes.

This runs in the sandbox, in the job's folder, on Python 3.6 or later.

A client may pass two descriptors to the socket `tap`, and then send these lines, each followed by
" LENGTH HEX". The answer is "LENGTH HEX", or "-" for a request that the scripts have to serve.

    type CLIENT SERIAL    add to the input, under that request's claim
    read OFFSET SECONDS   give the output from there on, and wait that long for some
"""

import array
import contextlib
import os
import pty
import select
import signal
import socket
import sys
import threading

RECENT_BYTES = 65536


class Recent:
    """The last of the output. `end` is the offset after it."""

    data, end = b"", 0
    grown = threading.Condition()

    def add(self, data: bytes) -> None:
        with self.grown:
            self.data, self.end = (self.data + data)[-RECENT_BYTES:], self.end + len(data)
            self.grown.notify_all()

    def since(self, offset: int, seconds: float) -> "bytes | None":
        with self.grown:
            if self.end <= offset:
                self.grown.wait(seconds)
            skipped = offset - (self.end - len(self.data))
            return self.data[skipped:] if skipped >= 0 else None


def write(target: int, data: bytes) -> None:
    while data:
        data = data[os.write(target, data) :]


def feed() -> None:
    with contextlib.suppress(OSError):
        for data in iter(lambda: os.read(0, 65536), b""):
            write(master, data)


def type_once(folder: str, serial: int, data: bytes, pipe: int) -> "bytes | None":
    """By the rules of once.sh. Into the pipe, so that it comes after all that is in there."""
    if os.access("closed", os.F_OK) or not select.select([], [pipe], [], 0)[1]:
        return None
    with claiming, open(f"{folder}/{serial}", "xb", 0) as record:
        record.write(b"%d\n" % os.getpid())
        if any(name[:6] == "floor." and serial < int(name[6:]) for name in os.listdir(folder)):
            record.write(b"1 errno:ESTALE\n.\n")
            return None
        write(pipe, data)
        record.write(b"0 \n.\n")
    return b""


def serve(tap: socket.socket) -> None:
    ends, answered = array.array("i"), None
    with contextlib.suppress(OSError, ValueError, IndexError), contextlib.ExitStack() as held:
        held.enter_context(tap)
        ends.frombytes(tap.recvmsg(1, socket.CMSG_LEN(8))[1][0][2])
        held.callback(os.close, ends[1])
        requests = held.enter_context(open(ends[0], "rb"))
        pipe = held.enter_context(open("input", "wb", 0)).fileno()
        for line in iter(lambda: requests.readline(4096).decode(), ""):
            verb, first, second, length, encoded = line[:-1].split(" ")
            data = bytes.fromhex(encoded)
            if len(data) != int(length) or line[-1] != "\n":
                return
            answer = None
            if verb == "read":
                answer = recent.since(int(first), float(second))
            else:
                with contextlib.suppress(FileExistsError, FileNotFoundError):
                    answer = type_once(f"{state}/{first}", int(second), data, pipe)
            reply = "-" if answer is None else f"{len(answer)} {answer.hex()}"
            write(ends[1], reply.encode() + b"\n")
            if answered:  # This request shows that the client had the answer to the last.
                with contextlib.suppress(OSError):
                    os.unlink(answered)
            is_typed = verb == "type" and answer is not None
            answered = f"{state}/{first}/{second}" if is_typed else None


def take_taps() -> None:
    with contextlib.suppress(OSError):
        while True:
            threading.Thread(target=serve, args=[listener.accept()[0]], daemon=True).start()


state, recent = sys.argv[2].rsplit("/", 3)[0], Recent()
claiming = threading.Lock()
listener = socket.socket(socket.AF_UNIX)
with contextlib.suppress(OSError):
    listener.bind("tap")
    listener.listen(8)
pid, master = pty.fork()
if not pid:
    for number in (signal.SIGINT, signal.SIGQUIT, signal.SIGPIPE, signal.SIGXFSZ):
        signal.signal(number, signal.SIG_DFL)
    os.execv(sys.argv[1], sys.argv[1:])
threading.Thread(target=feed, daemon=True).start()
threading.Thread(target=take_taps, daemon=True).start()
with contextlib.suppress(OSError):  # Reading fails once nothing has the terminal open.
    # A background process may hold it for ever. What it can buffer is read in far fewer rounds.
    rounds_left = 64
    while rounds_left:
        ended = rounds_left < 64 or os.waitpid(pid, os.WNOHANG)[0]
        if select.select([master], [], [], 0.1)[0]:
            rounds_left -= bool(ended)
            output = os.read(master, 65536)
            if not output:
                break
            recent.add(output)
            write(1, output)
        elif ended:
            break
claiming.acquire(timeout=5)  # The key that has ended the command must get its result.
os._exit(0)  # The other threads may hold locks.
