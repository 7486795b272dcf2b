"""The example provider, and the page that builds it."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PACKAGE = ROOT / "examples/sandplug-example"


def test_the_whole_package_is_under_100_lines():
    files = [path for path in PACKAGE.iterdir() if path.is_file()]
    assert sum(len(path.read_text().splitlines()) for path in files) < 100


def test_the_page_shows_all_of_its_code_as_it_is():
    page = (ROOT / "docs/writing-a-provider.md").read_text().partition("## A provider over")[0]
    source = (PACKAGE / "sandplug_example.py").read_text()
    for block in re.findall(r"<!-- not run -->\n```python\n(.*?)```", page, re.S):
        assert block in source
        source = source.replace(block, "")
    assert len(source.strip().splitlines()) == 1  # The module's docstring.
