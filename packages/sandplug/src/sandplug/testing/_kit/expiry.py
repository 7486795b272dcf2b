"""Rules for `ttl` and dead owners. Their sandboxes start first and are looked at last."""

from __future__ import annotations

import contextlib
import json
import subprocess
import sys
import time
from collections.abc import Iterator
from dataclasses import dataclass

import pytest

from ... import ConfigError, Sandbox, SandboxGoneError, create_sandbox, reap
from .lifecycle import is_gone
from .rules import Rules, answers
from .subject import EXTRA_TTL, Subject

_OWNER = """
import json, sys, sandplug
spec, options = json.loads(input())
sandbox = sandplug.open_sandbox(spec, **options)
print(json.dumps([sandbox.id, sandbox.uri]), flush=True)
sys.stdin.read()
"""


@dataclass(frozen=True)
class Mortal:
    """A sandbox with a short ttl, which nothing touches, since that may keep it alive."""

    id: str
    ttl: float
    due: float

    @property
    def left(self) -> float:
        return max(self.due - time.monotonic(), 0)


class _Mortals(Rules):
    @classmethod
    def open_briefly(cls, subject: Subject, stack: contextlib.ExitStack) -> tuple[Sandbox, Mortal]:
        """With the shortest ttl that the provider accepts."""
        subject.needs("ttl")
        for ttl in (cls.short_ttl, 60, EXTRA_TTL):
            try:
                sandbox = subject.open(stack, ttl=ttl, keep=subject.declares("attach"))
                break
            except ConfigError:
                if ttl == EXTRA_TTL:
                    raise
        return sandbox, Mortal(sandbox.id, ttl, time.monotonic() + ttl)

    @pytest.fixture(scope="class")
    @classmethod
    def forgotten(cls, subject: Subject) -> Iterator[tuple[Sandbox, Mortal]]:
        with contextlib.ExitStack() as stack:
            sandbox, mortal = cls.open_briefly(subject, stack)
            if subject.declares("attach"):
                sandbox.close()
            yield sandbox, mortal

    @pytest.fixture(scope="class")
    @classmethod
    def extended(cls, subject: Subject) -> Iterator[tuple[Sandbox, Mortal]]:
        subject.needs("extend")
        with contextlib.ExitStack() as stack:
            sandbox, mortal = cls.open_briefly(subject, stack)
            sandbox.extend(1500)
            yield sandbox, mortal

    @pytest.fixture(scope="class")
    @classmethod
    def orphan(cls, subject: Subject, forgotten: tuple[Sandbox, Mortal]) -> Iterator[Mortal]:
        """A sandbox whose owner was killed with SIGKILL."""
        subject.needs("attach")
        ttl, pipe = forgotten[1].ttl, subprocess.PIPE
        with subprocess.Popen([sys.executable, "-c", _OWNER], stdin=pipe, stdout=pipe) as owner:
            assert owner.stdin and owner.stdout
            try:
                owner.stdin.write(json.dumps([subject.spec, {"ttl": ttl}]).encode() + b"\n")
                owner.stdin.flush()
                said = owner.stdout.readline()
            finally:
                owner.kill()
        assert said, "another process could not create a sandbox: see its standard error"
        sandbox_id, uri = json.loads(said)
        yield Mortal(sandbox_id, ttl, time.monotonic() + ttl)
        with contextlib.suppress(SandboxGoneError), create_sandbox(uri) as sandbox:
            sandbox.destroy()


class EarlyExpiryRules(_Mortals, area="expiry"):
    """Look at how Provider.create sends options.ttl and Launch.mark, and Provider.list returns
    them. Refuse a ttl that the service cannot keep with a ConfigError."""

    def test_a_short_ttl_is_never_stretched_far(
        self, subject: Subject, forgotten: tuple[Sandbox, Mortal]
    ) -> None:
        subject.needs("attach")
        info = self.assert_listed(subject, forgotten[1].id)
        assert info.expires is None or info.expires < time.time() + forgotten[1].ttl + 120

    def test_extend_moves_the_listed_expiry(
        self, subject: Subject, extended: tuple[Sandbox, Mortal]
    ) -> None:
        """SupportsExtend.extend counts from now, in seconds."""
        subject.needs("attach")

        def has_moved() -> bool:
            expires = self.assert_listed(subject, extended[1].id).expires
            return expires is None or abs(expires - time.time() - 1500) < 300

        self.eventually(has_moved, "the listing shows an expiry 1500 s from now")

    def test_reap_picks_the_sandbox_of_a_dead_owner_and_no_other(
        self, subject: Subject, forgotten: tuple[Sandbox, Mortal], orphan: Mortal
    ) -> None:
        """Provider.list must return Launch.mark unchanged."""

        def picked() -> set[str]:
            return {info.id for info in reap(subject.spec, dry_run=True)}

        self.eventually(
            lambda: orphan.id in picked() or orphan.id not in subject.listed(),
            "reap picks the dead owner's sandbox, unless it went with its owner",
        )
        assert not picked() & {subject.shared.id, forgotten[1].id}


class LateExpiryRules(_Mortals, area="expiry"):
    """The service must end the sandbox without this process's help. Send options.ttl as its
    lifetime or idle limit, in the unit that it expects, and have it delete rather than stop."""

    def test_a_forgotten_sandbox_ends_at_its_ttl(
        self, subject: Subject, forgotten: tuple[Sandbox, Mortal]
    ) -> None:
        sandbox, mortal = forgotten
        if subject.declares("attach"):
            self.assert_gone(subject, mortal.id, extra=mortal.left)
        else:
            slack = self.patience if sandbox.capabilities.expiry == "idle" else 0
            time.sleep(mortal.left + slack)
            self.eventually(lambda: is_gone(sandbox), "calls raise SandboxGoneError")

    def test_the_sandbox_of_a_killed_owner_ends_by_its_ttl(
        self, subject: Subject, orphan: Mortal
    ) -> None:
        self.assert_gone(subject, orphan.id, extra=orphan.left)

    def test_an_extended_sandbox_outlives_its_first_ttl(
        self, extended: tuple[Sandbox, Mortal]
    ) -> None:
        """Look at SupportsExtend.extend: the sandbox must end `ttl` seconds after the call."""
        sandbox, mortal = extended
        time.sleep(max(mortal.due + 1 - time.monotonic(), 0))
        assert answers(sandbox)
