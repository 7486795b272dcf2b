"""`gitignore=True` against real git, and `exclude` against itself in the other direction."""

import os
import random

import pytest

from sandplug import Sandbox
from sandplug.testing._kit.transfer import contents, fill
from tests.support.backends import open_transport

ROUNDS = int(os.environ.get("SANDPLUG_TEST_EXAMPLES", 60)) // 4
NAMES = ["a", "b", "ab", "a.log", "b.o", ".h", "é", "x y", "[a]", "#c", "!d", "e ", "a\nb", "1"]
PARTS = [
    *("a", "a", "b", "ab", "*", "*", "**", "*.log", "a*", "*b", "?", "??", "[ab]", "[!a]", ".*"),
    *("é", "x y", r"\[a]", "[a]", r"\#c", "#c", r"\!d", r"e\ ", "e ", "[[:digit:]]", "a**", "["),
]


def random_rule(rng):
    body = "/".join(rng.choices(PARTS, k=rng.choice([1, 1, 1, 2, 2, 3])))
    return "".join(
        [rng.choice(["", "", "!"]), rng.choice(["", "", "/"]), body, rng.choice(["", "", "/", " "])]
    )


def random_tree(rng, root, depth=3):
    root.mkdir(exist_ok=True)
    if depth == 3 or rng.random() < 0.4:
        rules = [random_rule(rng) for _ in range(rng.randint(1, 5))]
        text = rng.choice(["", "\ufeff"]) + rng.choice(["\n", "\r\n"]).join([*rules, ""])
        (root / ".gitignore").write_bytes(text.encode())
    for name in rng.sample(NAMES, 5):
        if depth > 1 and rng.random() < 0.5:
            random_tree(rng, root / name, depth - 1)
        else:
            (root / name).write_text("hit\n")


def relative(root, listing):
    assert not listing.truncated, listing.warning
    return {os.path.relpath(entry.path, root) for entry in listing}


@pytest.mark.parametrize("seed", range(ROUNDS))
def test_the_same_files_are_ignored_as_by_git(backend, sandbox, git, seed):
    root, rng = backend.workdir / "tree", random.Random(seed)
    random_tree(rng, root)
    everything = {str(path.relative_to(root)) for path in root.rglob("*")}
    git(root, "init", "--template=")
    fill(root, {".git/info/exclude": random_rule(rng).encode()})
    asked = "".join(f"./{path}\0" for path in everything).encode()
    ignored = git(root, "check-ignore", "-z", "--stdin", stdin=asked).decode().split("\0")
    kept = everything - {path[2:] for path in ignored}
    files = {path for path in kept if (root / path).is_file()}

    assert relative(root, sandbox.glob("**", root, gitignore=True)) == kept
    found = sandbox.grep("hit", root, gitignore=True)
    assert relative(root, found) == {path for path in files if not path.endswith(".gitignore")}
    sandbox.upload(root, "copy", gitignore=True)
    assert set(contents(backend.workdir / "copy")) == files
    for folder in sorted(kept - files)[:1]:
        below = {path for path in kept if path.startswith(f"{folder}/")}
        assert relative(root, sandbox.glob("**", root / folder, gitignore=True)) == below


def test_a_nested_repository_has_only_its_own_rules(backend, sandbox):
    files = {".gitignore": b"*.log", "a.log": b"", "lib/.git": b"gitdir: x", "lib/b.log": b""}
    found = sandbox.glob("**/*.log", fill(backend.workdir, files), gitignore=True)
    assert relative(backend.workdir, found) == {"lib/b.log"}


def test_rules_in_utf16_count_too(backend, sandbox):
    files = {".gitignore": "é\r\n.env\r\n".encode("utf-16"), ".env": b"", "é": b"", "kept": b""}
    root = fill(backend.workdir / "tree", files)
    sandbox.upload(root, "copy", gitignore=True)
    found = relative(root, sandbox.glob("*", root, gitignore=True))
    assert found == set(contents(backend.workdir / "copy")) == {".gitignore", "kept"}


def test_a_listing_says_whether_anything_was_ignored(backend, sandbox):
    fill(backend.workdir, {".gitignore": b"*.log", ".git/HEAD": b"", "a.py": b"", "b.log": b""})
    assert not sandbox.glob("**/*.py", gitignore=True).ignored
    assert sandbox.glob("**/*.log", gitignore=True).ignored


@pytest.mark.parametrize(
    ("folder", "rule"),
    [
        *(("", rule) for rule in ("node_modules/", "**/node_modules", "/web/node_*", "*/n*/**")),
        ("web/", "\ufeffnode_modules \r\n"),
        ("web/", "/*\n!/src\n"),
        ("web/node_modules/", "*"),
    ],
)
@pytest.mark.parametrize("transport", ["shell", "busybox"], indirect=True)
def test_an_ignored_folder_is_never_entered(transport, folder, rule):
    """Entering a closed folder would be flagged."""
    top = os.urandom(4).hex()
    transport.write(f"{top}/{folder}.gitignore", rule)
    transport.write(f"{top}/web/src/lib/a", "hit")
    closed = f"{top}/web/node_modules/lib"
    assert transport.execute(f"mkdir -p {closed}; chmod 0 {closed}; ls {closed}").exit_code
    for found in (
        transport.grep("hit", top, gitignore=True),
        transport.glob("**/a", top, gitignore=True),
    ):
        assert relative(f"{transport.workdir}/{top}", found) == {"web/src/lib/a"}


@pytest.fixture(scope="module")
def transport(request):
    with open_transport(request.param) as opened:
        yield opened


def test_a_wrong_guess_at_an_ignored_folder_is_put_right(backend, sandbox):
    """To the shell a star matches slashes too."""
    root = fill(backend.workdir, {".gitignore": b"*/x\n", "a/x/f": b"", "a/b/x/f": b""})
    assert relative(root, sandbox.glob("**/f", gitignore=True)) == {"a/b/x/f"}
    assert backend.calls == 3


def test_ignored_matches_never_use_up_max_count(backend):
    files = {f"a/{number}.js": b"hit\n" for number in range(700)} | {"b.log": b"hit\n" * 10**6}
    fill(backend.workdir, files | {".gitignore": b"*.js\n*.log", "c.ts": b"hit\n"})
    found = Sandbox.wrap(backend).grep("hit", gitignore=True, max_count=1)
    assert relative(backend.workdir, found) == {"c.ts"}


@pytest.mark.parametrize("seed", range(ROUNDS // 2))
def test_upload_and_download_exclude_what_glob_finds(backend, sandbox, tmp_path, seed):
    root, rng = backend.workdir / "tree", random.Random(seed)
    random_tree(rng, root)
    parts = ["a", "b", "*", "**", "?", "*.{log,o}", "[!a]b", "é", r"\[a]"]
    exclude = ["/".join(rng.choices(parts, k=rng.randint(1, 3))) + end for end in ("", "/")]
    found = [sandbox.glob(each if "/" in each[:-1] else f"**/{each}", root) for each in exclude]
    excluded = tuple(f"{path}/" for listing in found for path in relative(root, listing))
    sandbox.upload(root, "copy", exclude=exclude)
    sandbox.download(root, tmp_path / "down", exclude=exclude)
    expected = {path for path in contents(root) if not f"{path}/".startswith(excluded)}
    assert set(contents(backend.workdir / "copy")) == set(contents(tmp_path / "down")) == expected
