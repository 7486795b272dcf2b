"""The tables that sum up the manual and the code agree with them, and links lead somewhere."""

import re

import pytest

import sandplug
from docs.provider_table import PROVIDERS
from sandplug._config.spec import resolve
from tests.manual.pages import PAGES, ROOT, blocks_of

README = (ROOT / "README.md").read_text()
LINK = re.compile(r"\]\(([^):#]+)[^):]*\)")


def test_the_readme_lists_every_page():
    listed = {ROOT / target for target in LINK.findall(README.partition("## Manual")[2])}
    assert set(ROOT.glob("docs/**/*.md")) - listed == set()


def test_every_link_leads_to_a_file():
    targets = [page.parent / target for page in PAGES for target in LINK.findall(page.read_text())]
    assert [target for target in targets if not target.exists()] == []


def test_the_first_page_lists_every_error():
    section = (ROOT / "docs/index.md").read_text().partition("## Errors")[2]
    errors = {name for name in sandplug.__all__ if name.endswith("Error")}
    assert errors - set(re.findall(r"`(\w+)`", section)) == set()


def is_accepted(spec):
    try:
        resolve(spec, {})
    except sandplug.ConfigError:
        return False
    return True


@pytest.mark.parametrize("name", PROVIDERS)
def test_the_readme_says_who_refuses_which_part_of_its_spec(name):
    query = blocks_of(ROOT / "README.md", "text")[0].code.strip().partition("?")[2]
    row = re.search(rf"^\|[^|]*`{name}`[^|]*\|(.*)\|$", README, re.M)[1]
    said = [cell.strip() == "yes" for cell in row.split("|")]
    # An image on vertex takes kind=container, which runs no commands.
    if name == "vertex":
        assert not resolve("vertex?kind=container&image=a", {}).provider.capabilities.shell
    assert [is_accepted(f"{name}?{part}") for part in query.split("&")] == said
    assert is_accepted(f"{name}?{query}") == all(said)
