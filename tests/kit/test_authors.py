"""The guide's HTTP provider, as it is printed and with the mistakes that new authors make."""

import re
import sys
from pathlib import Path

import pytest
from click.testing import CliRunner

from sandplug import ConfigError, open_sandbox
from sandplug._cli import sandplug
from sandplug._config.plugins import load_provider
from sandplug.testing import ProviderContract
from sandplug.testing._kit.runner import run_rules
from tests.kit.acme import KEY, AcmeService

GUIDE = (Path(__file__).parents[2] / "docs/writing-a-provider.md").read_text()
SOURCE, CHECKS = re.findall(r"```python\n(.*?)```", GUIDE.partition("## A provider over")[2], re.S)
WITH_CHECKS = ('name = "acme"', 'name = "acme"\n    checks = "sandplug_acme:AcmeChecks"')


@pytest.fixture(scope="module")
def service():
    with AcmeService() as service, service.activated():
        yield service


def install(folder, patch, *changes, more=""):
    source = f"{SOURCE}\n{CHECKS}{more}"
    for old, new in changes:
        assert source.count(old) == 1, old
        source = source.replace(old, new)
    (folder / "sandplug_acme.py").write_text(source)
    (metadata := folder / "sandplug_acme-1.dist-info").mkdir()
    (metadata / "METADATA").write_text("Name: sandplug-acme\nVersion: 1\nRequires-Dist: httpx>0\n")
    (metadata / "entry_points.txt").write_text("[sandplug]\nacme = sandplug_acme\n")
    patch.syspath_prepend(folder)
    patch.setenv("PYTHONPATH", str(folder))
    sys.modules.pop("sandplug_acme", None)
    load_provider.cache_clear()


@pytest.fixture
def acme(service, tmp_path, monkeypatch):
    """Installs the provider with these changes to its source, and gives its spec."""

    def installed(*changes, more=""):
        install(tmp_path, monkeypatch, *changes, more=more)
        return service.variables()["SANDPLUG_SANDBOX"]

    return installed


@pytest.mark.slow
class TestTheGuidesProvider(ProviderContract):
    @pytest.fixture(scope="class")
    @classmethod
    def sandbox_spec(cls, service, tmp_path_factory):
        with pytest.MonkeyPatch.context() as patch:
            install(tmp_path_factory.mktemp("site"), patch, WITH_CHECKS)
            yield service.variables()["SANDPLUG_SANDBOX"]


def test_as_printed_it_passes_the_rules_that_its_mistakes_fail(acme):
    verdicts = run_rules(acme(), keyword="(service or mebibyte_of_random) and not assumptions")
    assert [verdict.outcome for verdict in verdicts] == ["passed"] * 5


@pytest.mark.parametrize(
    ("old", "new", "rule", "advice"),
    [
        (
            'path = page["next"]',
            'path = page["next"] if path == "/sandboxes" else None',
            "the listing goes past the first page",
            "follow the service's pages",
        ),
        (
            "status(reply.status_code,",
            "status({401: 400}.get(reply.status_code, reply.status_code),",
            "refused credentials are an auth error",
            "AuthError for a 401",
        ),
        (", retryable=True", "", "a broken connection is worth another try", "retryable=True"),
        ("httpx.TransportError", "()", "a broken connection is worth another try", "retryable="),
        (
            'self.call("GET", connection.path)',
            "",
            "attach itself finds out that a sandbox has ended",
            "raise SandboxGoneError",
        ),
        (
            "command_bytes=12_000, ",
            "",
            "a mebibyte of random bytes comes back",
            r"Limits\(command_bytes=12\d\d\d\)",
        ),
    ],
    ids=["ten listed", "401", "not retryable", "not translated", "blind attach", "no limit"],
)
def test_a_mistake_fails_a_rule_that_names_the_fix(acme, old, new, rule, advice):
    keyword = f"test_{rule.replace(' ', '_')}"
    [verdict] = run_rules(acme((old, new)), keyword=keyword, settings={"patience": 1})
    assert verdict.outcome == "failed"
    assert re.search(advice, verdict.hint)


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("@api.hookimpl\n", "", "put @sandplug.provider.hookimpl above"),
        ("sandplug_providers", "sandplug_provider", r"rename its hook sandplug_provider\(\)"),
        ('name = "acme"', 'name = "Acme"', "it offers 'Acme'. Provider.name must be 'acme'"),
        ('name = "acme"', "", "AcmeProvider.*Provider.name must be 'acme'"),
        ("return [AcmeProvider]", "return []", "returns no classes"),
        ("@api.hookimpl\ndef sandplug_providers", "def providers", "a module that has the hook"),
    ],
)
def test_each_mistake_in_registering_has_its_own_message(acme, old, new, advice):
    with pytest.raises(ConfigError, match=advice):
        open_sandbox(acme((old, new)))


LEAKY_CHECKS = '''
    def check_the_key_is_echoed(self):
        """Stop echoing it."""
        key = os.environ["ACME_API_KEY"]
        raise ValueError(f"{key} {key[:9]}... {os.environ['DB_PASS']} {self.spec}")

    def check_a_gpu_is_found(self):
        raise __import__("sandplug").UnsupportedError("there is no GPU")
'''


def test_the_report_gives_each_assumption_and_no_secret(acme, tmp_path, monkeypatch):
    monkeypatch.setenv("DB_PASS", "correct horse")
    spec = acme(WITH_CHECKS, more=LEAKY_CHECKS) + "&env.PIN=swordfish"
    arguments = ["check", spec, "-k", "assumptions", "--report", str(tmp_path / "report.md")]
    done = CliRunner().invoke(sandplug, arguments, standalone_mode=False, catch_exceptions=False)
    report = (tmp_path / "report.md").read_text()
    assert done.return_value == 1
    assert "1 passed, 1 failed, 1 skipped" in report and "sandplug-acme 1, httpx 0." in report
    assert re.search(r"passed: .*a new sandbox has bash.*GNU bash", report)
    assert re.search(r"skipped: .*a gpu is found.*there is no GPU", report)
    assert "ValueError" in report and "Stop echoing it." in report
    assert [word for word in (KEY[:9], "horse", "swordfish", "127.0.0.1") if word in report] == []


def test_a_first_sandbox_that_does_not_start_is_reported_too(acme, tmp_path):
    spec = f"{acme()}&api_key=not-the-key"
    CliRunner().invoke(sandplug, ["check", spec, "--report", str(tmp_path / "report.md")])
    report = (tmp_path / "report.md").read_text()
    assert "Stopped early\n\n    AuthError" in report and "not-the" not in report
