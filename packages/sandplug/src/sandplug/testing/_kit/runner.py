"""Runs the contract on a config string, apart from the user's own pytest set-up."""

from __future__ import annotations

import contextlib
import io
import os
import tempfile
import traceback
from collections.abc import Callable, Generator, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

import pytest

from ..._config.spec import parse
from ..._errors import ConfigError
from . import in_words, rewrite_asserts

_FOLDER = os.path.dirname(__file__)


@dataclass
class Verdict:
    """One rule's outcome.

    Attributes:
        detail: Why it was skipped, how it failed, or what a provider's own check noted.
        hint: What to look at after a failure.
    """

    area: str
    rule: str
    outcome: Literal["passed", "failed", "skipped"] = "passed"
    detail: str = ""
    hint: str = ""


def run_rules(
    spec: str,
    *,
    keyword: str = "",
    stop_early: bool = False,
    settings: Mapping[str, object] | None = None,
    on_verdict: Callable[[Verdict], object] | None = None,
) -> list[Verdict]:
    """`settings` are attributes of `ProviderContract`. Raises what stops the first sandbox."""
    recorder = _Recorder(spec, settings or {}, on_verdict)
    with (
        tempfile.TemporaryDirectory(prefix="sandplug-check-") as scratch,
        pytest.MonkeyPatch.context() as patch,
        contextlib.redirect_stdout(io.StringIO()) as said,
        contextlib.redirect_stderr(said),
    ):
        patch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
        for name in ("PYTEST_ADDOPTS", "PYTEST_PLUGINS"):
            patch.delenv(name, raising=False)
        Path(scratch, "pytest.ini").write_text("[pytest]\n")
        arguments = [f"{_FOLDER}/checked.py", "-k", keyword, "-c", f"{scratch}/pytest.ini"]
        arguments += ["--noconftest", "--capture=sys", "--tb=no", "-p", "no:cacheprovider"]
        arguments += ["-p", "no:faulthandler", "--import-mode=importlib"]
        arguments += [f"--basetemp={scratch}/files", f"--maxfail={int(stop_early)}"]
        code = pytest.main(arguments, [recorder])
    if recorder.fatal:
        raise recorder.fatal
    if code == pytest.ExitCode.NO_TESTS_COLLECTED:
        raise ConfigError(f"No rule matches {keyword!r}.")
    if code not in (pytest.ExitCode.OK, pytest.ExitCode.TESTS_FAILED):
        reason = said.getvalue().rpartition("ERROR: ")[2].strip()[-1000:]
        raise ConfigError(f"The rules could not run: {reason}")
    return recorder.verdicts


class _Recorder:
    """A pytest plugin."""

    def __init__(
        self,
        spec: str,
        settings: Mapping[str, object],
        on_verdict: Callable[[Verdict], object] | None,
    ) -> None:
        self.verdicts: list[Verdict] = []
        self.fatal: BaseException | None = None
        self._spec = spec
        self._settings = settings
        self._on_verdict = on_verdict

    def pytest_configure(self) -> None:
        rewrite_asserts()

    def pytest_generate_tests(self, metafunc: pytest.Metafunc) -> None:
        from .service import assumptions_of, checks_class  # Once asserts are being rewritten.

        if "assumptions" in metafunc.fixturenames:
            with contextlib.suppress(ConfigError):  # Opening the first sandbox reports it.
                if names := assumptions_of(checks_class(parse(self._spec)[0])):
                    metafunc.parametrize("assumptions", [[name] for name in names], ids=names)

    @pytest.fixture(scope="class", autouse=True)
    def settings(self, request: pytest.FixtureRequest) -> Iterator[None]:
        with pytest.MonkeyPatch.context() as patch:
            for name, value in self._settings.items():
                patch.setattr(request.cls, name, value)
            yield

    @pytest.fixture(scope="session")
    def sandbox_spec(self) -> str:
        return self._spec

    @pytest.hookimpl(wrapper=True)
    def pytest_fixture_setup(
        self, fixturedef: pytest.FixtureDef[Any], request: pytest.FixtureRequest
    ) -> Generator[None, Any, Any]:
        try:
            return (yield)
        except Exception as error:
            if fixturedef.argname == "subject":  # Such as missing credentials: say it once.
                self.fatal = error
            raise

    def pytest_keyboard_interrupt(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        self.fatal = self.fatal or excinfo.value

    def pytest_internalerror(self, excinfo: pytest.ExceptionInfo[BaseException]) -> None:
        if isinstance(excinfo.value, SystemExit):  # SIGTERM has come between two rules.
            self.fatal = self.fatal or excinfo.value

    def pytest_runtest_makereport(self, item: pytest.Function, call: pytest.CallInfo[None]) -> None:
        about = vars(item.function)
        if call.when == "setup":
            self.verdicts.append(Verdict(about["area"], in_words(item.name)))
        verdict, error = self.verdicts[-1], call.excinfo and call.excinfo.value
        while isinstance(error, BaseExceptionGroup):
            error = error.exceptions[0]
        # The command line turns SIGTERM into SystemExit, which pytest would count as a failure.
        if isinstance(error, SystemExit | KeyboardInterrupt):
            self.fatal = error
        if self.fatal:
            item.session.shouldstop = "nothing more can be checked"
        elif isinstance(error, pytest.skip.Exception):
            verdict.outcome, verdict.detail = "skipped", str(error)
        elif error and verdict.outcome != "failed":
            verdict.outcome, verdict.hint = "failed", item.instance.likely_cause() or about["hint"]
            when = "While cleaning up: " if call.when == "teardown" else ""
            verdict.detail = when + _describe(error)
        elif verdict.outcome == "passed":
            verdict.detail = " ".join(str(note) for _, note in item.user_properties)
        if call.when == "teardown" and self._on_verdict and not self.fatal:
            self._on_verdict(verdict)


def _describe(error: BaseException) -> str:
    """The error, the line of the rule that met it and, for a crash, the line that raised it."""
    frames = traceback.extract_tb(error.__traceback__)
    in_kit = [frame for frame in frames if os.path.dirname(frame.filename) == _FOLDER]
    places = [frame for frame in in_kit if frame.name.startswith("test_")][-1:] or in_kit[-1:]
    if not isinstance(error, AssertionError | pytest.fail.Exception):
        places += [frame for frame in frames[-1:] if frame not in places]
    lines = [f"{type(error).__name__}: {str(error)[:1500]}"]
    lines += [note for note in getattr(error, "__notes__", ()) if note.startswith("In check_")]
    return "\n".join(lines + [f"at {each.filename}:{each.lineno}: {each.line}" for each in places])
