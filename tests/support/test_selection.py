import subprocess
import sys

from sandplug.testing import ProviderContract
from tests.support.selection import CORE_RULES, PROVIDER_AREAS, PROVIDER_RULES

AREAS = {
    name: getattr(ProviderContract, name).area
    for name in dir(ProviderContract)
    if name.startswith("test_")
}


def collected(rootpath, *arguments):
    command = [sys.executable, "-m", "pytest", "--co", "-q", "tests/kit/test_contract.py"]
    lines = subprocess.check_output([*command, *arguments], cwd=rootpath, text=True).splitlines()
    rules = {}
    for _, target, rule in (line.split("::") for line in lines if "::" in line):
        rules.setdefault(target, set()).add(rule.partition("[")[0])
    return rules


def test_the_rules_and_areas_that_always_run_exist():
    assert AREAS.keys() >= PROVIDER_RULES | CORE_RULES
    assert set(AREAS.values()) >= PROVIDER_AREAS


def test_a_sample_has_the_providers_rules_and_some_of_every_area(pytestconfig):
    rules = collected(pytestconfig.rootpath)
    assert rules["TestLocal"] == rules["TestWrappedBusyBox"] == AREAS.keys()
    sample = rules["TestHost"]
    in_their_areas = {rule for rule in AREAS if AREAS[rule] in PROVIDER_AREAS}
    assert sample >= PROVIDER_RULES | (in_their_areas - CORE_RULES)
    assert {AREAS[rule] for rule in sample} == set(AREAS.values())
    assert sample < AREAS.keys() and sample != rules["TestWrappedShell"]
