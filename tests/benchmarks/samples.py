"""The files that are worked on."""

import random


def source_text(lines, seed=0):
    rng = random.Random(seed)
    return "".join(f"value_{n} = compute({rng.getrandbits(48)}, scale=2)\n" for n in range(lines))


def make_project(root, folders=20):
    """25 files of 100 lines in each folder; one file in 24 holds the word that is searched for."""
    for index in range(folders * 25):
        # Names of one width, so that ten times the files are ten times the bytes.
        path = root / f"pkg{index // 25:03}" / f"m{index:04}.{'md' if index % 5 == 0 else 'py'}"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text(source_text(100, index) + "# needle\n" * (index % 24 == 0))
    return str(root)


def add_binaries(root):
    """Two files of random bytes for each file, as compiled code and git objects come."""
    rng = random.Random(0)
    for path in sorted(root.glob("*/*")):
        for suffix in (".pyc", ".o"):
            path.with_suffix(suffix).write_bytes(b"\0" + rng.randbytes(8000))
