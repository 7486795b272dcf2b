import json
import logging

import pytest

from sandplug import EditError, Sessions, create_sandbox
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
            sb.run_code("raise KeyError('s3cret')")
        sessions = Sessions("local", namespace="desk", labels={"team": "search"})
        with sessions.lease("s3cret") as leased:
            leased.execute("true")
        sessions.end("s3cret")
    spans = [json.loads(span.to_json()) for span in exporter.get_finished_spans()]
    print(json.dumps([sb.id, *spans]))
"""


def test_spans_tell_what_happened_and_hold_no_data():
    output = output_of(TRACED)
    assert "s3cret" not in output
    sandbox_id, *spans, turn = json.loads(output)
    names = [span["name"].removeprefix("sandplug.") for span in spans]
    assert names[:6] == ["create", "execute", "write", "run", "run_code", "destroy"]
    assert names[6:] == ["create", "lease", "execute", "destroy"]
    for span in spans[:6]:
        assert span["parent_id"] == turn["context"]["span_id"]
        assert span["attributes"]["sandplug.provider"] == "local"
        assert span["attributes"]["sandplug.sandbox.id"] == sandbox_id
    assert spans[1]["attributes"]["process.exit.code"] == 3
    failed = [span for span in spans if span["status"]["status_code"] == "ERROR"]
    assert [span["attributes"]["error.type"] for span in failed] == ["CommandError", "CodeError"]
    for span in spans[6:]:
        assert span["attributes"]["sandplug.namespace"] == "desk"
        assert span["attributes"]["sandplug.label.team"] == "search"
        assert span["attributes"]["sandplug.sandbox.id"] != sandbox_id


def test_every_log_record_has_the_labels_and_the_namespace(caplog):
    caplog.set_level(logging.DEBUG, "sandplug")
    sessions = Sessions("local", namespace="desk", labels={"team": "100%s"})
    with sessions.lease("k") as sb:
        sb.execute("true")
    sessions.end("k")
    assert len(caplog.records) >= 6
    for record in caplog.records:
        assert vars(record)["sandplug.namespace"] == "desk"
        assert vars(record)["sandplug.label.team"] == "100%s"
        assert "'desk'" in record.getMessage() and "'100%s'" in record.getMessage()


def test_an_audit_trail_has_commands_and_paths_but_no_content(caplog, monkeypatch):
    monkeypatch.setenv("SANDPLUG_AUDIT", "1")
    caplog.set_level(logging.INFO, "sandplug.audit")
    with create_sandbox("local") as sb:
        sb.execute("exit 3", env={"A": "s3cret"}, stdin="s3cret")
        sb.run(["echo", "a b"])
        sb.shell().execute("cd /")
        sb.write("notes.txt", "s3cret")
        sb.edit("notes.txt", "s3cret", "more s3cret")
    assert "s3cret" not in caplog.text
    ends = [vars(record) for record in caplog.records if " took " in record.msg][1:-1]
    told = [each.get("sandplug.command") or each["sandplug.path"] for each in ends]
    assert told == ["exit 3", "echo 'a b'", "cd /", "notes.txt", "notes.txt"]
    assert ends[0]["process.exit.code"] == 3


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
