"""The task that every scripted model performs: write, fail a test, edit, pass it."""

import io

QUIET = {
    "LANGSMITH_TRACING": "false",
    "LANGCHAIN_TRACING_V2": "false",
    "OPENAI_AGENTS_DISABLE_TRACING": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "INSPECT_TELEMETRY": "",
}

SOURCE = 'def add(a, b):\n    return a - b\n\nassert add(2, 3) == 5\nprint("test", "passed")\n'
OLD, NEW = "a - b", "a + b"
TEST = "python3 calc.py"
CALLS = [
    ("write", {"path": "calc.py", "content": SOURCE}),
    ("bash", {"command": TEST}),
    ("edit", {"path": "calc.py", "old": OLD, "new": NEW}),
    ("bash", {"command": TEST}),
]
SKILL = "---\nname: tidy\ndescription: Tidies tables.\n---\nSort the rows first.\n"


def assert_fixed(results):
    """`results` is what the model was shown for each of its four calls."""
    _, failing, _, passing = map(str, results)
    assert "AssertionError" in failing and "test passed" not in failing
    assert "test passed" in passing and "AssertionError" not in passing


def picture(kind="png", size=(3, 2), **settings):
    from PIL import Image

    file = io.BytesIO()
    Image.new("RGB", size, "red").save(file, kind, **settings)
    return file.getvalue()


def showing(image):
    """Code whose value is this PNG."""
    return f"type('Picture', (), {{'_repr_png_': lambda _: {image!r}}})()"
