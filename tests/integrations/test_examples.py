import runpy
from pathlib import Path

import pytest

FOLDER = Path(__file__).parents[2] / "examples/frameworks"
EXAMPLES = sorted(path.name for path in FOLDER.glob("*.py") if path.name != "scripted.py")
KEYS = [
    "ANTHROPIC_API_KEY",
    "ANTHROPIC_VERTEX_PROJECT_ID",
    "GOOGLE_API_KEY",
    "GOOGLE_GENAI_USE_VERTEXAI",
    "OPENAI_API_KEY",
]


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_fixes_the_bug_and_leaves_no_sandbox(name, monkeypatch, tmp_path, capfd, census):
    for key in KEYS:
        monkeypatch.delenv(key, raising=False)
    monkeypatch.syspath_prepend(FOLDER)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(FOLDER / name), run_name="__main__")
    printed = capfd.readouterr().out
    assert printed.index("AssertionError") < printed.index("test passed") < printed.index("Fixed.")
    assert census() == [] and list(tmp_path.iterdir()) == []


@pytest.mark.long
@pytest.mark.parametrize("preset", ["claude", "codex"])
def test_a_model_does_the_coding_task_through_a_preset(preset, monkeypatch, tmp_path, census):
    """The scripted model checks each result on its way."""
    for key in KEYS:
        monkeypatch.delenv(key, raising=False)
    example = FOLDER.with_name("coding-task")
    monkeypatch.syspath_prepend(example)
    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(example / "main.py"))["main"](preset)
    assert '\n+    return "-".join' in (tmp_path / "fix.patch").read_text()
    assert (tmp_path / "lengths.png").read_bytes().startswith(b"\x89PNG")
    assert census() == []
