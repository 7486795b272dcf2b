"""Rules for `upload` and `download`."""

from __future__ import annotations

import os
import random
import stat
from pathlib import Path

import pytest

from ... import OutputLimitError, Sandbox
from .rules import ODD_NAMES, Rules, assert_same, plant, sh


def fill(root: Path, files: dict[str, bytes]) -> Path:
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root


def contents(root: Path) -> dict[str, bytes]:
    files = (path for path in root.rglob("*") if path.is_file())
    return {path.relative_to(root).as_posix(): path.read_bytes() for path in files}


class TransferRules(Rules, area="transfer"):
    """Look at SupportsTransfer if you have it: its bytes must be exact, and its files must belong
    to the user that runs commands. Else look at Connection.run, Limits and the image's tar."""

    def test_an_uploaded_file_keeps_its_bytes_and_mode(self, sb: Sandbox, tmp_path: Path) -> None:
        (fill(tmp_path, {"tool": b"a\r\n\0"}) / "tool").chmod(0o750)
        sb.upload(tmp_path / "tool", "new/tool")
        assert sh(sb, "stat -c %a new/tool; cat new/tool") == "750\na\r\n\0"

    def test_a_downloaded_file_keeps_its_bytes_and_mode(self, sb: Sandbox, tmp_path: Path) -> None:
        plant(sb, {"tool": bytes(range(256))}, "chmod 750 tool")
        sb.download("tool", tmp_path / "new/tool")
        assert contents(tmp_path) == {"new/tool": bytes(range(256))}
        assert stat.S_IMODE((tmp_path / "new/tool").stat().st_mode) == 0o750

    def test_a_file_of_many_pieces_goes_both_ways(self, sb: Sandbox, tmp_path: Path) -> None:
        state = sb._state
        large_pieces = state.abilities.transfer or state.limits.stdin_bytes >= 2**20
        data = random.Random(3).randbytes(5_000_001 if large_pieces else 300_001)
        sb.upload(fill(tmp_path, {"up": data}) / "up", "big")
        sb.download("big", tmp_path / "down")
        sb.remove("big")
        assert_same((tmp_path / "down").read_bytes(), data)

    def test_a_tree_with_odd_names_goes_both_ways(self, sb: Sandbox, tmp_path: Path) -> None:
        files = {f"{name}/{name}": name.encode() for name in ODD_NAMES}
        files |= {"empty": b"", ".hidden": b".", f"{'é' * 100}/{'x' * 200}": b"long"}
        sb.upload(fill(tmp_path / "up", files), "-tree")
        sb.download("-tree", tmp_path / "down")
        assert contents(tmp_path / "down") == files

    def test_a_tree_keeps_modes_links_and_empty_folders(self, sb: Sandbox, tmp_path: Path) -> None:
        up, down = fill(tmp_path / "up", {"bin/tool": b""}), tmp_path / "down"
        (up / "bin/tool").chmod(0o751)
        (up / "empty").mkdir()
        (up / "link").symlink_to("bin/tool")
        sb.upload(up, "tree")
        sb.download("tree", down)
        assert stat.S_IMODE((down / "bin/tool").stat().st_mode) == 0o751
        assert os.readlink(down / "link") == "bin/tool" and (down / "empty").is_dir()

    def test_uploaded_files_belong_to_the_user_of_commands(
        self, sb: Sandbox, tmp_path: Path
    ) -> None:
        sb.upload(fill(tmp_path, {"dir/file": b""}), "tree")
        assert len(set(sh(sb, ": >own; stat -c %u own tree/dir tree/dir/file").split())) == 1

    def test_a_tree_is_merged_into_a_folder_that_exists(self, sb: Sandbox, tmp_path: Path) -> None:
        plant(sb, {"tree/both": "theirs", "tree/remote": "2"})
        sb.upload(fill(tmp_path / "up", {"both": b"1"}), "tree")
        sb.download("tree", fill(tmp_path / "down", {"both": b"old", "local": b"3"}))
        assert contents(tmp_path / "down") == {"both": b"1", "remote": b"2", "local": b"3"}

    def test_a_tree_of_many_files_goes_both_ways(self, sb: Sandbox, tmp_path: Path) -> None:
        files = {f"{number % 7}/{number}": b"%d" % number for number in range(300)}
        sb.upload(fill(tmp_path / "up", files), "tree")
        sb.download("tree", tmp_path / "down")
        assert contents(tmp_path / "down") == files

    def test_an_upload_never_follows_a_link(self, sb: Sandbox, tmp_path: Path) -> None:
        fill(tmp_path, {"private": b"secret", "up/file": b""})
        (tmp_path / "up/link").symlink_to("../private")
        sb.upload(tmp_path / "up", "tree")
        assert sh(sb, "readlink tree/link; cat tree/link 2>/dev/null; :") == "../private\n"

    def test_an_upload_of_a_link_sends_what_it_names(self, sb: Sandbox, tmp_path: Path) -> None:
        (tmp_path / "real").mkdir()
        (tmp_path / "real/data.csv").write_text("a,b\n")
        (tmp_path / "file").symlink_to("real/data.csv")
        (tmp_path / "folder").symlink_to("real")
        sb.upload(tmp_path / "file", "file")
        sb.upload(tmp_path / "folder", "folder")
        assert sh(sb, "find . -type l; cat file folder/data.csv") == "a,b\na,b\n"

    def test_a_download_skips_links_that_point_outside(self, sb: Sandbox, tmp_path: Path) -> None:
        plant(sb, {"tree/file": ""}, "ln -s / tree/absolute; ln -s ../.. tree/relative")
        with pytest.warns(UserWarning, match="absolute"):
            sb.download("tree", tmp_path)
        assert os.listdir(tmp_path) == ["file"]

    def test_a_download_drops_setuid_bits_and_pipes(self, sb: Sandbox, tmp_path: Path) -> None:
        plant(sb, {"tree/tool": ""}, "chmod 4755 tree/tool; mkfifo tree/pipe")
        with pytest.warns(UserWarning, match="pipe"):
            sb.download("tree", tmp_path)
        assert os.listdir(tmp_path) == ["tool"]
        assert stat.S_IMODE((tmp_path / "tool").stat().st_mode) == 0o755

    def test_a_download_never_writes_through_a_link(self, sb: Sandbox, tmp_path: Path) -> None:
        plant(sb, {"tree/file": "new"})
        fill(tmp_path, {"outside": b"kept", "down/other": b""})
        (tmp_path / "down/file").symlink_to("../outside")
        sb.download("tree", tmp_path / "down")
        assert contents(tmp_path) == {"outside": b"kept", "down/other": b"", "down/file": b"new"}

    def test_a_download_keeps_both_names_of_a_hard_link(self, sb: Sandbox, tmp_path: Path) -> None:
        plant(sb, {"tree/a": "same"}, "ln tree/a tree/b")
        sb.download("tree", tmp_path)
        assert contents(tmp_path) == {"a": b"same", "b": b"same"}

    def test_a_failed_download_leaves_the_old_file(self, sb: Sandbox, tmp_path: Path) -> None:
        plant(sb, {"file": "too many bytes"})
        with pytest.raises(OutputLimitError):
            sb.download("file", fill(tmp_path, {"file": b"old"}) / "file", max_bytes=5)
        assert contents(tmp_path) == {"file": b"old"}

    def test_a_missing_source_raises_and_makes_nothing(self, sb: Sandbox, tmp_path: Path) -> None:
        with pytest.raises(FileNotFoundError, match="absent"):
            sb.upload(tmp_path / "absent", "target")
        with pytest.raises(FileNotFoundError, match="absent"):
            sb.download("absent", tmp_path / "target")
        assert sb.ls() == [] and os.listdir(tmp_path) == []

    def test_progress_rises_to_the_total(self, sb: Sandbox, tmp_path: Path) -> None:
        up: list[tuple[int, int]] = []
        down: list[tuple[int, int]] = []
        source = fill(tmp_path, {"file": b"x" * 70_000}) / "file"
        sb.upload(source, "file", progress=lambda *step: up.append(step))
        sb.download("file", tmp_path / "back", progress=lambda *step: down.append(step))
        assert up == sorted(up) and down == sorted(down)
        assert up[-1] == down[-1] == (70_000, 70_000)
