import codecs
import logging

import pytest

from sandplug import ConfigError, SetupError, create_sandbox, list_sandboxes
from sandplug._ops.commands import setup


@pytest.fixture
def script(tmp_path):
    def save(content):
        path = tmp_path / "setup é.sh"
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return path

    return save


def result_of(path, **options):
    with create_sandbox("local", setup_script_path=path, **options) as sandbox:
        return sandbox.read_bytes("out").decode()


TEXT = "#!/bin/bash\nif true; then\n  printf 'é\\n' >out\nfi\n"


@pytest.mark.parametrize(
    "saved",
    [
        TEXT.encode(),
        TEXT.rstrip().encode(),
        codecs.BOM_UTF8 + TEXT.replace("\n", "\r\n").encode(),
        TEXT.replace("\n", "\r\n", 2).encode(),
        TEXT.replace("\n", "\r").encode(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        codecs.BOM_UTF16_BE + TEXT.encode("utf-16-be"),
        b"# caf\xe9\n" + TEXT.encode(),
    ],
)
def test_a_script_runs_however_it_was_saved(script, saved):
    assert result_of(script(saved)) == "é\n"


def test_host_values_arrive_as_data_and_only_their_names_are_logged(script, monkeypatch, caplog):
    value = "'; touch hacked; $(touch hacked) \"\n"
    monkeypatch.setenv("TOKEN", value)
    monkeypatch.setenv("UNNAMED", "x")
    path = script('# ${UNNAMED}\nprintf %s "${TOKEN}|$UNNAMED|${ABSENT:-none}" >out')
    with caplog.at_level(logging.DEBUG), create_sandbox("local", setup_script_path=path) as sandbox:
        assert sandbox.read("out").text == f"{value}||none"
        assert [entry.path for entry in sandbox.ls()] == ["/workspace/out"]
        assert sandbox.execute("echo $TOKEN").output == "\n"
    assert "TOKEN" in caplog.text
    assert "hacked" not in caplog.text


def test_the_sandboxes_own_variables_win(script, monkeypatch):
    monkeypatch.setenv("MODE", "host")
    path = script("echo ${HOME} ${MODE} '${X}' >out")
    assert result_of(path, env={"MODE": "own"}) == "/home/sandbox own ${X}\n"


def test_another_interpreter_or_a_flag_in_the_first_line_is_honoured(script):
    assert result_of(script("#!/usr/bin/env python3\nopen('out', 'w').write('py')")) == "py"
    with pytest.raises(SetupError):
        result_of(script("#!/bin/sh -e\nfalse\necho late >out\n"))


@pytest.mark.parametrize("keep", [False, True])
def test_a_failure_shows_the_output_without_secrets_and_leaves_nothing(script, monkeypatch, keep):
    monkeypatch.setenv("TOKEN", "s3cret-value")
    before = list_sandboxes("local")
    with pytest.raises(SetupError, match="code 3") as failure:
        result_of(script("echo refused ${TOKEN}; exit 3"), keep=keep)
    assert (failure.value.output, failure.value.exit_code) == ("refused ${TOKEN}\n", 3)
    assert list_sandboxes("local") == before


def test_a_script_that_does_not_end_is_stopped(script, monkeypatch):
    monkeypatch.setattr(setup, "SETUP_SECONDS", 1)
    with pytest.raises(SetupError, match="did not finish"):
        result_of(script("sleep 600"))


def test_a_script_that_cannot_be_read_is_refused_by_name(script, tmp_path):
    for path in (tmp_path / "missing.sh", tmp_path, script(b"\x7fELF\0\0")):
        with pytest.raises(ConfigError, match=path.name):
            result_of(path)


def test_a_script_runs_as_a_file(script):
    text = '#!/bin/bash\nset -u\n[[ "${BASH_SOURCE[0]}" == "$0" ]] && echo main >out\n'
    assert result_of(script(text)) == "main\n"


def test_every_form_of_a_reference_is_sent_but_none_in_a_comment(script, monkeypatch):
    for name in "ABCDE":
        monkeypatch.setenv(name, name.lower())
    text = 'cat >out <<END\n# ${A}\nEND\necho "${B^^} # ${#C}" \\\\${D} "[$E]" >>out # not ${E}\n'
    assert result_of(script(text)) == "# a\nB # 1 \\d []\n"
