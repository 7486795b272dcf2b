"""`sandplug shell`, on a real terminal."""

import contextlib
import fcntl
import os
import select
import signal
import subprocess
import sys
import termios

import pytest

from sandplug import list_sandboxes


class Terminal:
    def __init__(self, *arguments):
        self.master, self.slave = os.openpty()
        termios.tcsetwinsize(self.slave, (30, 100))
        self.settings = termios.tcgetattr(self.slave)
        self.child = subprocess.Popen(
            [sys.executable, "-m", "sandplug", "shell", *arguments],
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.slave),
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY, 0),
        )

    def type(self, keys, until=""):
        os.write(self.master, keys.encode())
        seen = b""
        while until.encode() not in seen:
            assert select.select([self.master], [], [], 60)[0], f"no {until!r} in {seen!r}"
            seen += os.read(self.master, 4096)

    def is_restored(self):
        return termios.tcgetattr(self.slave) == self.settings

    def close(self):
        self.child.terminate()
        self.child.wait()
        os.close(self.master)
        os.close(self.slave)


def test_a_session_has_a_size_takes_ctrl_c_and_gives_its_exit_code():
    before = list_sandboxes("local")
    with contextlib.closing(Terminal()) as terminal:
        terminal.type("stty size\n", until="30 100")
        assert not terminal.is_restored()
        termios.tcsetwinsize(terminal.master, (40, 120))
        wait = "until [ \"$(stty size)\" = '40 120' ]; do sleep 0.05; done"
        terminal.type(f"{wait}; echo é$((1 + 1))\r", until="é2")
        terminal.type("sh -c 'echo $((6 * 7)); exec sleep 600'\r", until="42\r")
        terminal.type("\x03", until="^C")
        terminal.type("exit $?\r")
        assert terminal.child.wait(60) == 130 and terminal.is_restored()
    assert list_sandboxes("local") == before


@pytest.mark.parametrize(("ending", "code"), [("signal", 143), ("keys", 130), ("lost", 125)])
def test_the_terminal_is_restored_whatever_happens(local, ending, code):
    with contextlib.closing(Terminal("-s", local.uri, "echo $$ >pid; echo up; sleep 600")) as it:
        it.type("", until="up")
        if ending == "signal":
            it.child.send_signal(signal.SIGTERM)
        elif ending == "keys":
            it.type("\x1d\x1d\x1d")
        else:
            local.destroy()
        assert it.child.wait(90) == code and it.is_restored()
    if ending != "lost":
        assert local.execute("grep -s ') [RS]' /proc/$(cat pid)/stat").output == ""
