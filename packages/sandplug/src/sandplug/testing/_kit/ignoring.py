"""Rules for `gitignore` and `exclude`."""

from __future__ import annotations

from pathlib import Path

import pytest

from ... import ConfigError, Sandbox
from .rules import Rules, names, plant, sh
from .subject import Subject
from .transfer import contents, fill

_PROJECT = {
    ".gitignore": b"*.log\r\n!keep.log\r\n/build/\r\nnode_modules\r\n",
    ".git/config": b"hit\n",
    "a.log": b"hit\n" * 200,
    "build/out": b"hit\n",
    "keep.log": b"hit\n",
    "src/.gitignore": b"!debug.log\nsecret\n",
    "src/build/main": b"hit\n",
    "src/debug.log": b"hit\n",
    "src/node_modules/x/keep.log": b"hit\n",
    "src/other.log": b"hit\n",
    "src/secret": b"hit\n",
}
_FOUND = ["keep.log", "src/build/main", "src/debug.log"]
_KEPT = sorted([".gitignore", "src/.gitignore", *_FOUND])


class IgnoreRules(Rules, area="ignoring"):
    """These run find, grep and tar in the sandbox. Look at Connection.run and Limits.reply_bytes,
    and check that the image has those from GNU or BusyBox."""

    @pytest.fixture(scope="class")
    @classmethod
    def project(cls, subject: Subject) -> Sandbox:
        """A folder that no rule changes."""
        sb = subject.in_new_folder()
        plant(sb, _PROJECT)
        return sb

    def test_glob_can_leave_out_what_git_ignores(self, project: Sandbox) -> None:
        found = project.glob("**/*", gitignore=True)
        assert names(project, found) == sorted([*_KEPT, "src", "src/build"]) and found.ignored

    def test_grep_can_leave_out_what_git_ignores(self, project: Sandbox) -> None:
        assert names(project, project.grep("hit", gitignore=True, max_count=3)) == _FOUND

    def test_ignore_files_above_the_path_count(self, project: Sandbox) -> None:
        assert names(project, project.grep("hit", "src", gitignore=True)) == _FOUND[1:]

    def test_an_ignored_path_that_is_named_is_searched(self, project: Sandbox) -> None:
        assert names(project, project.grep("hit", "build", gitignore=True)) == ["build/out"]
        assert names(project, project.grep("hit", "src/secret", gitignore=True)) == ["src/secret"]

    def test_an_upload_can_leave_out_what_git_ignores(self, sb: Sandbox, tmp_path: Path) -> None:
        sb.upload(fill(tmp_path, _PROJECT), ".", gitignore=True)
        assert sorted(sh(sb, "find . -type f").split()) == [f"./{name}" for name in _KEPT]

    def test_exclude_means_the_same_in_both_directions(
        self, project: Sandbox, sb: Sandbox, tmp_path: Path
    ) -> None:
        exclude = ["*.log", ".git*", "./build", "node_modules/", "secret/"]
        sb.upload(fill(tmp_path / "up", _PROJECT), ".", exclude=exclude)
        project.download(".", tmp_path / "down", exclude=exclude)
        assert sorted(sh(sb, "find . -type f").split()) == ["./src/build/main", "./src/secret"]
        assert sorted(contents(tmp_path / "down")) == ["src/build/main", "src/secret"]

    def test_a_bad_exclude_pattern_is_refused(self, project: Sandbox, tmp_path: Path) -> None:
        with pytest.raises(ConfigError):
            project.download(".", tmp_path, exclude=[""])
