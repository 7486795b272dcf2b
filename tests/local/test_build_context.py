import io
import os
import tarfile

import pytest

from sandplug import ConfigError
from sandplug._provider.dockerfile import BuildContext

FILES = ["a.md", "README.md", "docs/b.md", "docs/keep/c.txt", "src/x.py", "src/x.pyc", "t1", "t22"]


def context(folder, ignore="", text="FROM a\n"):
    for name in FILES:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(name)
    (folder / ".dockerignore").write_bytes(ignore.encode())
    (folder / "Dockerfile").write_bytes(text.encode())
    return BuildContext(folder / "Dockerfile")


@pytest.mark.parametrize(
    ("ignore", "left_out"),
    [
        ("*.md", ["a.md", "README.md"]),
        ("**/*.md\n!README.md", ["a.md", "docs/b.md"]),
        ("!README.md\n*.md", ["a.md", "README.md"]),
        ("/docs/\n!docs/keep", ["docs/b.md"]),
        ("docs\n!**/c.txt", ["docs/b.md"]),
        ("\ufeff./t?\r\n\r\n# t22\r\n  */*.py[co]  \r\n", ["src/x.pyc", "t1"]),
        ("*\n!src\n!d*/b.md", ["a.md", "README.md", "docs/keep/c.txt", "t1", "t22"]),
    ],
)
def test_ignore_rules(tmp_path, ignore, left_out):
    entries = context(tmp_path, ignore).entries()
    assert [name for name in FILES if name not in entries] == left_out


def test_the_digest_follows_content_and_modes_but_not_times_or_ignored_files(tmp_path):
    build = context(tmp_path, "t1")
    first = build.digest()
    os.utime(tmp_path / "a.md", (1, 1))
    (tmp_path / "t1").write_text("other")
    assert build.digest() == first
    (tmp_path / "a.md").chmod(0o755)
    second = build.digest()
    (tmp_path / "a.md").write_text("b.md")
    assert len({first, second, build.digest()}) == 3


def test_the_tar_has_an_ignored_dockerfile_and_follows_no_link(tmp_path):
    (tmp_path / "link").symlink_to("/etc")
    file = io.BytesIO()
    context(tmp_path, "*\n!link").write_tar(file)
    file.seek(0)
    with tarfile.open(fileobj=file) as archive:
        assert [(m.name, m.linkname) for m in archive] == [("Dockerfile", ""), ("link", "/etc")]


def test_a_file_saved_on_windows_parses_as_a_clean_one(tmp_path):
    text = "from a\n\nRUN <<END\necho hi\nEND\nCOPY --from=b x \\\n y\n"
    clean = context(tmp_path, text=text).instructions()
    assert context(tmp_path, text="\ufeff" + text.replace("\n", "\r\n")).instructions() == clean
    assert [(each.name, each.line) for each in clean] == [("FROM", 1), ("RUN", 3), ("COPY", 6)]
    assert (clean[1].heredocs, clean[2].arguments) == ((("END", "echo hi\n"),), ("x", "y"))


def test_bad_files_are_named(tmp_path):
    with pytest.raises(ConfigError, match="unterminated heredoc"):
        context(tmp_path, text="FROM a\nRUN <<END\n").instructions()
    with pytest.raises(ConfigError, match="line 2"):
        context(tmp_path, "a\n[z-a]")
    (tmp_path / "Dockerfile").write_text("FROM a", encoding="utf-16")
    with pytest.raises(ConfigError, match="UTF-8"):
        BuildContext(tmp_path / "Dockerfile")
