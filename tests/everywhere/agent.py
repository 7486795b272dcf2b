"""An agent's tool calls as it mends a small project: `python agent.py SPEC`.

It prints what a model would have seen, as JSON. Nothing in it knows any provider.
"""

import asyncio
import hashlib
import json
import posixpath
import random
import sys
import tempfile
from pathlib import Path

from sandplug import SandboxError, create_sandbox

PROJECT = {
    "src/total.sh": b"total() {\r\n  echo $(($1 - $2))\r\n}\r\n",
    "src/it's $(odd).txt": "TODO: café\n".encode(),
    "test.sh": b"eval \"$(tr -d '\\r' <src/total.sh)\"\necho testing\n"
    b'[ "$(total 2 3)" = 5 ] || { echo "FAIL in $STAGE" >&2; exit 1; }\necho ok\n',
    "data.bin": random.Random(0).randbytes(1_500_000),
}


def outcome(result):
    return [result.output, result.exit_code, result.timed_out]


def failure(call, *arguments):
    try:
        return f"no failure, but {call(*arguments)!r}"
    except (OSError, SandboxError) as error:
        return type(error).__name__


def explore(sb):
    def relative(path):
        return posixpath.relpath(path, sb.workdir)

    yield "ls", [[relative(each.path), each.is_dir] for each in sb.ls("app")]
    yield "glob", [[relative(each.path), each.size] for each in sb.glob("**/*.{txt,bin}", "app")]
    yield "grep", [[relative(each.path), each.line, each.text] for each in sb.grep("TODO", "app")]
    page = sb.read("app/src/total.sh", offset=1, limit=1)
    yield "read", [page.text, page.total_lines, page.next_offset]


def blunder(sb):
    yield "missing file", failure(sb.read, "app/absent")
    yield "missing folder", failure(sb.ls, "app/absent")
    yield "binary file", failure(sb.read, "app/data.bin")
    yield "ambiguous edit", failure(sb.edit, "app/test.sh", "echo", "say")
    yield "unknown program", sb.execute("no-such-program").exit_code
    yield "killed", sb.execute("kill -9 $$").exit_code
    yield "hang", outcome(sb.execute("sleep 600", timeout=0.5))
    flood = sb.execute("seq 100000", max_output=1000)
    yield "flood", [flood.output[:4], flood.output[-7:], flood.truncated]


def mend(sb):
    yield "test before", outcome(sb.execute("sh test.sh", cwd="app"))
    yield "edit", sb.edit("app/src/total.sh", "$1 - $2", "$1 + $2")
    yield "test after", outcome(sb.execute("sh test.sh", cwd="app"))
    piped = sb.run(["sh", "-c", "cat; printf warn >&2"], stdin=b"\xff\0\r\n")
    yield "bytes", [piped.stdout.hex(), piped.stderr.hex()]


async def come_back(uri):
    """A later turn, which has only the uri."""
    async with create_sandbox(uri) as sb:
        results = await asyncio.gather(*(sb.aexecute(f"echo $STAGE {n}") for n in range(3)))
        await sb.awrite("app/go", "done\n")
    return [result.output for result in results]


def work(spec, folder):
    for name, data in PROJECT.items():
        (folder / "in" / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / "in" / name).write_bytes(data)
    with create_sandbox(spec, env={"STAGE": "ci"}) as sb:
        sb.upload(folder / "in", "app")
        for step in (explore, blunder, mend):
            yield from step(sb)
        job = sb.spawn("until [ -e go ]; do sleep 0.1; done; cat go; rm go; exit 7", cwd="app")
        yield "job before", job.poll()
        yield "later turn", asyncio.run(come_back(sb.uri))
        yield "job after", [job.wait(120), "".join(job.stream())]
        sb.download("app", folder / "out")
    files = [path for path in (folder / "out").rglob("*") if path.is_file()]
    yield (
        "files",
        {str(path.relative_to(folder / "out")): digest(path.read_bytes()) for path in files},
    )
    yield "afterwards", failure(create_sandbox(sb.uri).__enter__)


def digest(data):
    return hashlib.sha256(data).hexdigest()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print(json.dumps(dict(work(sys.argv[1], Path(scratch)))))
