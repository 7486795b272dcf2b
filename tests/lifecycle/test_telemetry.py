import json
import logging

import pytest

from sandplug import EditError, create_sandbox
from tests.lifecycle.helpers import output_of

# In a process of its own, as a tracer provider can be set only once.
TRACED = """
    import asyncio, contextlib, json
    from opentelemetry import trace
    from opentelemetry.sdk.trace import TracerProvider
    from opentelemetry.sdk.trace.export import SimpleSpanProcessor
    from opentelemetry.sdk.trace.export.in_memory_span_exporter import InMemorySpanExporter

    with create_sandbox("local") as sb:
        sb.execute("true")
    provider, exporter = TracerProvider(), InMemorySpanExporter()
    provider.add_span_processor(SimpleSpanProcessor(exporter))
    trace.set_tracer_provider(provider)
    with trace.get_tracer("app").start_as_current_span("turn"):
        with create_sandbox("local", env={"A": "s3cret"}) as sb:
            sb.execute("echo s3cret $A; exit 3", stdin="s3cret")
            asyncio.run(sb.awrite("s3cret", "s3cret"))
            with contextlib.suppress(CommandError):
                sb.run("echo s3cret; false", check=True)
    spans = [json.loads(span.to_json()) for span in exporter.get_finished_spans()]
    print(json.dumps([sb.id, *spans]))
"""


def test_spans_tell_what_happened_and_hold_no_data():
    output = output_of(TRACED)
    assert "s3cret" not in output
    sandbox_id, *spans, turn = json.loads(output)
    names = [span["name"].removeprefix("sandplug.") for span in spans]
    assert names == ["create", "execute", "write", "run"]
    for span in spans:
        assert span["parent_id"] == turn["context"]["span_id"]
        assert span["attributes"]["sandplug.provider"] == "local"
        assert span["attributes"]["sandplug.sandbox.id"] == sandbox_id
    assert spans[1]["attributes"]["process.exit.code"] == 3
    assert [span["status"]["status_code"] for span in spans] == ["UNSET"] * 3 + ["ERROR"]
    assert spans[3]["attributes"]["error.type"] == "CommandError"


def test_logs_tell_what_happened_and_hold_no_data(caplog):
    caplog.set_level(logging.DEBUG, "sandplug")
    with create_sandbox("local", env={"A": "s3cret"}) as sb:
        sb.execute("echo s3cret > s3cret")
        with pytest.raises(EditError):
            sb.edit("s3cret", "no s3cret", "s3cret")
    assert "s3cret" not in caplog.text
    for words in (f"Created local sandbox {sb.id}", "execute took", "EditError", "Destroyed"):
        assert words in caplog.text


def test_a_program_that_does_not_trace_imports_nothing_for_it():
    source = """
        with create_sandbox("local") as sb:
            sb.execute("true")
        print([name for name in sys.modules if name.startswith(("opentelemetry", "click"))])
    """
    assert output_of(source) == "[]"
