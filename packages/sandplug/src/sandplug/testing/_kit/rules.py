"""The base of each area's rules: fixtures, waiting, and what a failure says."""

from __future__ import annotations

import contextlib
import functools
import inspect
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, TypeVar

import anyio
import pytest

from ..._results import ExecuteResponse, SandboxInfo
from ..._sandbox import Sandbox
from . import in_words
from .subject import SandboxSpec, Subject, examine

T = TypeVar("T")

# Each of these breaks some way of building a shell command or of parsing its output.
ODD_NAMES = ("a:1:b.txt", "-rf", "$(touch x)", "it's", "two\nlines", ' é *[a]\\n"` ', "%s;&|>")

on_each_loop = pytest.mark.parametrize("event_loop_name", ["asyncio", "trio"])


class Rules:
    """A rule is a test method. Its docstring, or else its area's, says what to look at."""

    patience: ClassVar[float] = 90
    short_ttl: ClassVar[float] = 20
    reachable_url: ClassVar[str | None] = None
    listed_at_once: ClassVar[int] = 11
    _examined: ClassVar[Subject | None] = None

    def __init_subclass__(cls, area: str | None = None, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        for name, member in list(vars(cls).items()):
            if area and name.startswith("test_"):
                setattr(cls, name, _explained(member, area, cls.__doc__ or ""))

    @pytest.fixture(scope="class")
    @classmethod
    def subject(cls, sandbox_spec: SandboxSpec) -> Iterator[Subject]:
        with examine(sandbox_spec) as subject:
            cls._examined = subject
            yield subject
            cls._examined = None

    def likely_cause(self) -> str | None:
        """A fault that makes rules of every area fail, and so says more than their own hints."""
        return self._examined.command_cap_advice if self._examined else None

    @pytest.fixture
    def sb(self, subject: Subject) -> Sandbox:
        return subject.in_new_folder()

    @pytest.fixture
    def cleanup(self, subject: Subject) -> Iterator[contextlib.ExitStack]:
        with contextlib.ExitStack() as stack:
            yield stack

    @property
    def long_sleep(self) -> str:
        """Outlasts any wait of a rule's, and still ends by itself if the rule fails."""
        return f"sleep {self.patience * 2:.0f}"

    def until(self, condition: str, nap: float = 0.1) -> str:
        """Shell code that waits for a condition, and exits with 99 if it never holds."""
        give_up = f"[ $((n += 1)) -lt {self.patience / nap:.0f} ] || exit 99"
        return f"n=0; until {condition}; do {give_up}; sleep {nap}; done"

    def eventually(self, holds: Callable[[], T | None], what: str, *, extra: float = 0) -> T:
        deadline, nap = time.monotonic() + self.patience + extra, 0.05
        while not (found := holds()):
            if time.monotonic() > deadline:
                raise AssertionError(f"expected that {what}, and waited in vain")
            time.sleep(nap)
            nap = min(nap * 1.5, 2)
        return found

    @contextlib.contextmanager
    def promptly(self) -> Iterator[None]:
        """The block must not wait for a `long_sleep`."""
        began = time.monotonic()
        yield
        if time.monotonic() - began > self.patience * 1.9:
            raise AssertionError("it waited for the sleep to end")

    def assert_ended(self, sb: Sandbox, *pids: str) -> None:
        assert pids and all(pid.isdigit() for pid in pids), f"expected process ids, not {pids}"
        self.eventually(lambda: not running(sb, *pids), f"the processes {pids} are killed")

    def assert_gone(self, subject: Subject, sandbox_id: str, *, extra: float = 0) -> None:
        what = f"sandbox {sandbox_id} leaves the listing"
        self.eventually(lambda: sandbox_id not in subject.listed(), what, extra=extra)

    def assert_listed(self, subject: Subject, sandbox_id: str) -> SandboxInfo:
        what = f"sandbox {sandbox_id} is listed"
        return self.eventually(lambda: subject.listed().get(sandbox_id), what)

    def time_out(self, sb: Sandbox, command: str) -> ExecuteResponse:
        """Let a command that prints `ready` time out, with more time on a slow machine."""
        timeout = 0.5
        while True:
            with self.promptly():
                result = sb.execute(command, timeout=timeout)
            assert (result.timed_out, result.exit_code) == (True, 124), result
            timeout *= 4
            if "ready" in result.output or timeout > self.patience:
                assert "ready" in result.output, "the output before the timeout was lost"
                return result


def sh(sb: Sandbox, script: str) -> str:
    """The output of a command that has to succeed."""
    result = sb.execute(script)
    assert result.exit_code == 0, f"{script[:200]!r} gave {result}"
    return result.output


def plant(sb: Sandbox, files: Mapping[str, str | bytes], then: str = ":") -> None:
    """Make small files in one call, without the operations that are under test."""
    lines = ["set -e"]
    for name, content in files.items():
        data = content.encode() if isinstance(content, str) else content
        escaped = "".join(chr(b) if bytes([b]).isalnum() else f"\\{b:03o}" for b in data)
        if "/" in name:
            lines.append(f"mkdir -p {quoted('./' + name.rpartition('/')[0])}")
        lines.append(f"printf '{escaped}' >{quoted('./' + name)}")
    sh(sb, "\n".join([*lines, then]))


def quoted(word: str) -> str:
    return "'" + word.replace("'", "'\\''") + "'"


def answers(sb: Sandbox) -> bool:
    """Whether it runs something, be it a sandbox with a shell or with an interpreter alone."""
    if sb.capabilities.shell:
        return sb.execute("echo 42").output == "42\n"
    if "python" in native_languages(sb):
        return sb.run_code("print(42)").stdout == "42\n"
    return sb.run_code("console.log(42)", language="javascript").stdout == "42\n"


def native_languages(sb: Sandbox) -> frozenset[str]:
    native = sb._state.abilities.code
    return native.languages if native else frozenset()


def first_program(sb: Sandbox, *programs: str) -> str:
    """Skips the rule if the image has none of them."""
    probe = f"for p in {' '.join(programs)}; do command -v $p >/dev/null && echo $p; done; :"
    found = sh(sb, probe).split()
    if not found:
        pytest.skip(f"the image has no {' or '.join(programs)}")
    return found[0]


def running(sb: Sandbox, *pids: str) -> list[str]:
    """A zombie has ended: not every image has an init process to collect it."""
    check = "kill -0 $p 2>/dev/null && ! grep -qs ') [ZX]' /proc/$p/stat && echo $p"
    return sh(sb, f"for p in {' '.join(pids)}; do {check}; done; :").split()


def names(sb: Sandbox, listing: Any) -> list[str]:
    """The paths of a complete listing, from the working directory."""
    assert not listing.truncated, listing.warning
    assert all(entry.path.startswith(f"{sb.workdir}/") for entry in listing), listing
    return [entry.path.removeprefix(f"{sb.workdir}/") for entry in listing]


def assert_same(actual: str | bytes, expected: str | bytes) -> None:
    """For large values, whose full comparison by pytest takes minutes."""
    if actual != expected:
        pairs = enumerate(zip(actual, expected, strict=False))
        at = next((index for index, (a, b) in pairs if a != b), min(len(actual), len(expected)))
        raise AssertionError(
            f"expected a length of {len(expected)} and got {len(actual)}; from position {at}, "
            f"expected {expected[at : at + 40]!r} and got {actual[at : at + 40]!r}"
        )


def _explained(rule: Callable[..., Any], area: str, area_hint: str) -> Callable[..., None]:
    """Also runs an async rule, so that the kit needs no pytest plugin."""
    hint = " ".join((rule.__doc__ or area_hint).split())

    @functools.wraps(rule)
    def check(*args: Any, **kwargs: Any) -> None:
        __tracebackhide__ = True
        try:
            if inspect.iscoroutinefunction(rule):
                loop = kwargs.get("event_loop_name", "asyncio")
                anyio.run(functools.partial(rule, *args, **kwargs), backend=loop)
            else:
                rule(*args, **kwargs)
        except (Exception, pytest.fail.Exception) as error:
            advice = args[0].likely_cause() or hint
            error.add_note(f"Expected ({area}): {in_words(rule.__name__)}.\n{advice}")
            raise

    # pytest's -k also matches the names of a function's attributes.
    vars(check).update({area: True, "area": area, "hint": hint})
    return check
