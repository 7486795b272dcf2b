"""Rules for leases between machines."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
from pathlib import Path

import pytest

from ... import SandboxBusyError, Sessions, open_sandbox
from ..._sessions.leases import has_record
from .rules import Rules, running, sh
from .subject import Subject

# With a folder of locks to itself, it is as good as on another machine.
_WORKER = """
import json, sys, sandplug, sandplug._sessions.locks as locks
spec, options, command = json.loads(input())
locks._folder = lambda: sys.argv[1]
with sandplug.Sessions(spec, **options).lease("contested") as sandbox:
    print(sandbox.uri, flush=True)
    sandbox.execute(command)
"""


class LeaseRules(Rules, area="sessions"):
    """A lease is a file in the sandbox's temporary and home folders. All connections to one
    sandbox must see the same files and processes, and run commands as the same user."""

    def test_a_lease_excludes_other_machines_until_its_holder_dies(
        self, subject: Subject, cleanup: contextlib.ExitStack, tmp_path: Path
    ) -> None:
        subject.needs("attach", "shell")
        if not has_record(subject.shared._state):
            pytest.skip("no other machine can reach this provider's sandboxes")
        seconds = max(self.short_ttl / 2, 2)
        options = subject.options(namespace=subject.run_id, lease_timeout=seconds)
        sessions = Sessions(subject.spec, **options)
        cleanup.callback(sessions.end, "contested")
        command = f"echo $$ >pid; {self.long_sleep}"
        pipe, argv = subprocess.PIPE, [sys.executable, "-c", _WORKER, str(tmp_path)]
        with subprocess.Popen(argv, stdin=pipe, stdout=pipe, text=True) as worker:
            assert worker.stdin and worker.stdout
            try:
                print(json.dumps([subject.spec, options, command]), file=worker.stdin, flush=True)
                uri = worker.stdout.readline().strip()
                assert uri, "another process could not take a lease: see its standard error"
                with open_sandbox(uri) as onlooker:
                    pid = sh(onlooker, f"{self.until('[ -s pid ]')}; cat pid").strip()
                with contextlib.suppress(SandboxBusyError), sessions.lease("contested"):
                    raise AssertionError("two machines held one sandbox at once")
            finally:
                worker.kill()
        with sessions.lease("contested", wait=seconds + self.patience) as sandbox:
            assert not sandbox.is_new
            assert not running(sandbox, pid), "the dead holder's command runs on"
