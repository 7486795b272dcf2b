"""Time and memory at ten times the usual size. Neither may grow faster than the work."""

import tracemalloc

from sandplug import Sandbox
from tests.benchmarks.measuring import Row, race
from tests.benchmarks.samples import make_project, source_text
from tests.support.backends import Shell


def jobs(sandbox, root, scale):
    """Each returns whether its answer is right."""
    root.mkdir()
    project, text = make_project(root / "project", 20 * scale), source_text(25_000 * scale)
    file = root / "file.py"
    file.write_text(text)
    middle = f"value_{12_500 * scale} ="
    return {
        "write 1 MB": lambda: sandbox.write(file, text) or file.stat().st_size == len(text),
        "read_bytes 1 MB": lambda: sandbox.read_bytes(file) == text.encode(),
        "read a page of 1 MB": lambda: sandbox.read(file, 12_500 * scale).text.startswith(middle),
        "edit 1 MB": lambda: sandbox.edit(file, middle, middle) == 1,
        "glob 500 files": lambda: len(sandbox.glob("**/*.py", project)) == 400 * scale,
        "grep 500 files": lambda: len(sandbox.grep("needle", project)) == 500 * scale // 24 + 1,
        "upload 500 files": lambda: sandbox.upload(project, root / "copy") is None,
        "execute with 10 MB of output": lambda: (
            sandbox.execute(f"head -c {scale}0000000 /dev/zero").truncated
        ),
    }


def peak_megabytes(job):
    tracemalloc.start()
    try:
        assert job()
        return tracemalloc.get_traced_memory()[1] / 10**6
    finally:
        tracemalloc.stop()


def measure(root):
    backend = Shell(root)
    sandbox = Sandbox.wrap(backend)
    usual, tenfold = (jobs(sandbox, backend.workdir / f"{scale:02}", scale) for scale in (1, 10))
    times = [race(name, tenfold[name], usual[name], rounds=5, most=10) for name in usual]
    memory = [
        Row(name, peak_megabytes(tenfold[name]), peak_megabytes(usual[name]), "MB", 10)
        for name in usual
    ]
    return times, memory
