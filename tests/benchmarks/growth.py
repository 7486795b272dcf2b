"""Time and memory at ten times the usual size. Neither may grow faster than the work.

Alone: python -m tests.benchmarks.growth [FRACTION_OF_THE_USUAL_SIZE]
"""

import itertools
import os
import subprocess
import sys
import tempfile
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

from sandplug import Sandbox
from tests.benchmarks.measuring import Row, race, table
from tests.benchmarks.samples import make_project, source_text
from tests.support.backends import Shell, reply, tool


class Metered(Shell):
    """While `peaks` is a list, it gets the kilobytes of each command's largest process."""

    peaks = None

    def execute(self, command):
        if self.peaks is None:
            return super().execute(command)
        # A child of this process would start out with its size.
        argv = [tool("busybox"), "time", "-f", "%M", "/bin/sh", "-c", command]
        done = subprocess.run(argv, cwd=self.workdir, env=self.env, capture_output=True, input=b"")
        self.peaks.append(int(done.stderr.split()[-1]))
        return reply(done.stdout.decode(errors="replace"), done.returncode)


def file_jobs(sandbox, root, scale):
    """Each job returns whether its answer is right."""
    lines = int(25_000 * scale)
    text, middle = source_text(lines), f"value_{lines // 2} ="
    file, minified, wide = root / "file.py", root / "minified.json", root / "wide.txt"
    file.write_text(text)
    minified.write_text('{"a":1},' * 15 * lines + '"end"')
    marks = [f"<{number}>" for number in range(max(int(4 * scale), 1))]
    hunks = "".join(f"@@\n-{line}\n+#{line}\n" for line in text.splitlines()[::250])

    def edit_at_once():
        wide.write_text("".join(marks), "utf-16")
        with ThreadPoolExecutor(len(marks)) as pool:
            list(pool.map(lambda mark: sandbox.edit(wide, mark, "x"), marks))
        return wide.read_text("utf-16") == "x" * len(marks)

    def patch():
        (root / "patched").write_text(text)
        return bool(sandbox.apply_patch(f"--- patched\n+++ patched\n{hunks}", cwd=root))

    return {
        "write 1 MB": lambda: sandbox.write(file, text) or file.stat().st_size == len(text),
        "read_bytes 1 MB": lambda: sandbox.read_bytes(file) == text.encode(),
        "read a page of 1 MB": lambda: sandbox.read(file, lines // 2).text.startswith(middle),
        "edit 1 MB": lambda: sandbox.edit(file, middle, middle) == 1,
        "edit one line of 3 MB": lambda: sandbox.edit(minified, "end", "end") == 1,
        "4 edits of UTF-16 at once": edit_at_once,
        "apply_patch, 100 hunks in 1 MB": patch,
        "execute with 10 MB of output": lambda: (
            sandbox.execute(f"head -c {400 * lines} /dev/zero", max_output=1000).truncated
        ),
    }


def tree_jobs(sandbox, busybox, root, scale):
    folders, fresh = max(int(20 * scale), 1), itertools.count()
    project, needles = make_project(root / "project", folders), (25 * folders + 23) // 24
    flat, ignoring = root / "flat", root / "ignoring"
    make_project(ignoring, 1)
    (ignoring / ".gitignore").write_text("node_modules/\n")
    flat.mkdir()
    for number in range(25 * folders):
        (flat / f"{number:05}").write_text("import os\n")
        (module := ignoring / f"node_modules/{number}").mkdir(parents=True)
        for name in range(10):
            os.link(flat / f"{number:05}", module / f"{name}.js")

    def patch_and_remove():
        added = "".join(f"*** Add File: added/{number}\n+a\n" for number in range(folders))
        changes = sandbox.apply_patch(f"*** Begin Patch\n{added}*** End Patch", cwd=root)
        sandbox.remove(root / "added", recursive=True)
        return len(changes) == folders

    return {
        "ls 500 files": lambda: len(sandbox.ls(flat)) == 25 * folders,
        "glob 500 files": lambda: len(sandbox.glob("**/*.py", project)) == 20 * folders,
        "grep 500 files": lambda: len(sandbox.grep("needle", project)) == needles,
        "grep 500 files, regex and context": lambda: (
            len(sandbox.grep(r"\bne+dle\b", project, regex=True, context=2)) == needles
        ),
        "grep beside 5,000 ignored files": lambda: (
            len(sandbox.grep("needle", ignoring, gitignore=True)) == 2
        ),
        "BusyBox grep, 5 of 500 files that match": lambda: (
            len(busybox.grep("import", flat, max_count=5)) == 5
        ),
        "apply_patch and remove, 20 files": patch_and_remove,
        "upload 500 files": lambda: sandbox.upload(project, root / "copy") is None,
        "download 500 files": lambda: sandbox.download(project, root / f"d{next(fresh)}") is None,
    }


def peak_megabytes(job, backends):
    """The caller's, and that of the sandbox's largest process."""
    peaks = []
    for backend in backends:
        backend.peaks = peaks
    tracemalloc.start()
    try:
        assert job()
        return tracemalloc.get_traced_memory()[1] / 10**6, max(peaks) / 1000
    finally:
        tracemalloc.stop()
        for backend in backends:
            backend.peaks = None


def measure(root, size=1.0, rounds=5):
    backend = Metered(root)
    applets = dict.fromkeys(("awk", "find", "grep", "head", "sort", "xargs"), tool("busybox"))
    backends = backend, Metered(backend.workdir).replace_tools(rg=None, **applets)
    sandbox, busybox = map(Sandbox.wrap, backends)

    def jobs(scale):
        (folder := backend.workdir / f"{scale:02}").mkdir()
        scale *= size
        return file_jobs(sandbox, folder, scale) | tree_jobs(sandbox, busybox, folder, scale)

    usual, tenfold = jobs(1), jobs(10)
    times = [race(name, tenfold[name], usual[name], rounds=rounds, most=10) for name in usual]
    memory = []
    for name in usual:
        peaks = zip(
            *(peak_megabytes(each[name], backends) for each in (tenfold, usual)), strict=True
        )
        for where, sides in zip(("caller", "sandbox"), peaks, strict=True):
            memory.append(Row(f"{name}: {where}", *sides, "MB", 10))
    return times, memory


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        results = measure(scratch, *map(float, sys.argv[1:2]), rounds=1 if sys.argv[1:] else 5)
    for title, rows in zip(("Time", "Peak memory"), results, strict=True):
        print(table(f"{title} at ten times the size", ("Tenfold", "Usual"), rows))
