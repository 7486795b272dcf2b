"""The kit's own test: each flaw fails the rule that is meant for it, for the right reason."""

import pytest

from sandplug.testing._kit.runner import run_rules
from tests.kit.broken import FLAWED, Remote

pytestmark = pytest.mark.usefixtures("broken_providers")


@pytest.mark.parametrize("name", FLAWED)
def test_a_flaw_fails_its_rule(name):
    provider = FLAWED[name]
    [verdict] = run_rules(name, keyword=f"test_{provider.rule}", settings=provider.settings)
    assert verdict.outcome == "failed"
    assert provider.saying in verdict.detail
    assert len(verdict.hint) > 20


def test_the_provider_under_the_flaws_of_the_line_passes_their_rules():
    """The other flaws sit on `local`, which passes the whole contract."""
    rules = [
        f"test_{provider.rule}"
        for provider in FLAWED.values()
        if issubclass(getattr(provider, "connection_class", object), Remote)
    ]
    verdicts = run_rules("sound-remote", keyword=" or ".join(rules))
    assert [verdict for verdict in verdicts if verdict.outcome != "passed"] == []
    assert len(verdicts) == len(rules)
