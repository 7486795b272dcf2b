"""Programs that were written for the release. They must never be changed to suit a later one."""

import sandplug
from sandplug import Sessions, open_sandbox

KEY = ("app", "zoë")
LABELS = {"team": "blue"}
GREETING = 'it\'s $HOME & "çà"'
NOTE = "é\r\n".encode() + bytes(range(256))


def leave_running(spec):
    """Leaves a kept sandbox in mid-work, a snapshot and a session, and says how to find them."""
    store = {}
    with Sessions(spec, namespace="promises", store=store).lease(*KEY) as bound:
        bound.write("turn", "first")
        can, workdir = bound.capabilities, f"{bound.workdir}/my work"
    labels = {"labels": LABELS} if "labels" in can.options else {}
    sb = open_sandbox(spec, keep=True, workdir=workdir, env={"GREETING": GREETING}, **labels)
    sb.write("note", NOTE)
    sb.run("chmod 751 note; ln -s note link; mkdir empty", check=True)
    snapshot = sb.snapshot() if can.snapshot else None
    server = sb.spawn("echo before; until [ -e go ]; do sleep 0.1; done; echo after; exit 7")
    has_python = sb.execute("command -v python3").exit_code == 0
    if has_python:
        assert sb.run_code("kept = 42").error is None
    sb.close()
    return {
        "core": sandplug.__file__,
        "uri": sb.uri,
        "workdir": workdir,
        "labels": labels.get("labels"),
        "snapshot": snapshot,
        "process": server.id,
        "has_python": has_python,
        "store": store,
        "bound": bound.id,
    }
