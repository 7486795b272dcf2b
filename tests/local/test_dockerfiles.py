"""`dockerfile=` on `local`."""

import os
import tarfile
import textwrap

import pytest

from sandplug import ConfigError, UnsupportedError, create_sandbox
from sandplug._local.images.words import expand
from tests.local.callers import USERS
from tests.local.conftest import run_as


@pytest.fixture
def build(tmp_path, image):
    """Builds the text, in which BASE stands for an image, and gives what the line prints."""

    def run(text, line="true", **saving):
        text = textwrap.dedent(text).lstrip("\n").replace("BASE", image)
        (tmp_path / "Dockerfile").write_text(text, **saving)
        with create_sandbox("local", dockerfile=tmp_path / "Dockerfile") as sandbox:
            return sandbox.execute(line).output

    return run


def plant(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def test_variables_users_and_folders_as_saved_on_windows(build):
    text = """
        ARG FROM=BASE GREETING=hello
        from $FROM
        ARG GREETING
        ARG STAGE=hidden
        ENV A="$GREETING world" B='$A' PATH=/opt/bin:$PATH
        ENV C ${MISSING:-the rest}
        LABEL ignored=yes
        USER agent
        WORKDIR /app
        WORKDIR sub
        SHELL ["/bin/sh", "-ec"]
        RUN --mount=type=cache,target=/c echo "$GREETING $STAGE" \\
            # a comment
            >made
        RUN ["cp", "made", "copy of $A"]
        CMD ["false"]
    """
    line = 'echo "$A|$B|$C|$GREETING|${PATH%%:*}"; id -un; pwd; stat -c %U . made; cat copy*A'
    assert build(text, line, encoding="utf-8-sig", newline="\r\n").splitlines() == [
        *("hello world|$A|the rest||/opt/bin", "agent", "/app/sub", "agent", "agent", "hello a b")
    ]


def test_copy_and_add_follow_dockers_rules(build, tmp_path):
    files = ["a.txt", "b.txt", "secret.txt", "src/m.py", "src/in/n.py", "tree/lib/more"]
    plant(tmp_path, {name: name for name in files} | {".dockerignore": "secret.txt\n"})
    (tmp_path / "alias").symlink_to("a.txt")
    with tarfile.open(tmp_path / "pack.tgz", "w:gz") as archive:
        archive.add(tmp_path / "src/in", "./packed")
    text = """
        FROM BASE
        WORKDIR /out
        COPY *.txt texts/
        COPY --chown=agent:staff --chmod=750 src code
        COPY alias renamed
        COPY ["b.txt", "/tmp"]
        COPY tree/ /
        ADD pack.tgz .
    """
    line = """find . -type f | sort | xargs; stat -c '%U %G %a' code/in/n.py; stat -c %a /tmp
        cat renamed /tmp/b.txt /usr/lib/more /lib/real"""
    assert build(text, line).splitlines() == [
        "./code/in/n.py ./code/m.py ./packed/n.py ./renamed ./texts/a.txt ./texts/b.txt",
        "agent staff 750",
        "1777",
        "a.txtb.txttree/lib/moreusr/lib/real",
    ]


def test_stages_and_heredocs(build):
    text = """
        FROM BASE AS Unused
        RUN false
        FROM BASE AS maker
        ENV WORD=made
        RUN <<EOF
        mkdir -p /out/in
        echo $WORD >/out/in/one
        EOF
        RUN <<-'END'
        \t#!/bin/awk -f
        \tBEGIN { print "awk" >"/out/two" }
        \tEND
        RUN cat <<A >/out/three && chown agent /out/three
        $WORD again
        A
        COPY <<four <<"five" /out/
        "$WORD"
        four
        $WORD
        five
        FROM scratch AS files
        COPY --from=MAKER /out /lib/rea? /all/
        FROM BASE
        COPY --from=files /all .
        COPY --from=BASE /old/kept six
    """
    line = "cat in/one two three four five real six; stat -c %U three; echo $WORD"
    expected = 'made\nawk\nmade again\n"made"\n$WORD\nusr/lib/realold/keptagent\n\n'
    assert build(text, line) == expected


def test_only_the_steps_from_a_change_on_run_again(build, tmp_path):
    text = """
        FROM BASE
        RUN cat /proc/sys/kernel/random/uuid >before; rm /old/kept
        COPY input .
        RUN cat /proc/sys/kernel/random/uuid >after
    """
    line = "cat before after input; ls /old"
    plant(tmp_path, {"input": "1\n"})
    first = build(text, line).split()
    plant(tmp_path, {"input": "1\n", "unrelated": ""})
    assert build(text, line).split() == first
    plant(tmp_path, {"input": "2\n"})
    second = build(text, line).split()
    assert (second[0], second[2:]) == (first[0], ["2", "twin"]) and second[1] != first[1]


@pytest.mark.parametrize(
    ("step", "error", "message"),
    [
        ("RUN echo no luck; exit 3", ConfigError, "(?s)line 2, RUN: it exited with 3.*no luck"),
        ("COPY missing /", ConfigError, "line 2, COPY: missing is not in"),
        ("COPY leak /", ConfigError, "leak is not in"),
        ("COPY --from=BASE /none /", ConfigError, "/none is not there"),
        ("COPY --chown=typo Dockerfile /", ConfigError, "no user 'typo'"),
        ("ADD https://example.com/x /", UnsupportedError, "URLs"),
        ("RUN false\nONBUILD RUN true", UnsupportedError, "line 3, ONBUILD"),
        ("RUN --mount=type=secret,id=a true", UnsupportedError, "--mount=type=secret"),
        ("FROM --platform=linux/s390x BASE", UnsupportedError, "cannot run linux/s390x"),
    ],
)
def test_a_step_that_cannot_work_is_named(build, tmp_path, step, error, message):
    (tmp_path / "leak").symlink_to(__file__)
    with pytest.raises(error, match=message):
        build(f"FROM BASE\n{step}\n")


@pytest.mark.parametrize("caller", USERS)
def test_other_callers_build_too(image, public_folder, caller):
    folder = public_folder / f"context-{USERS[caller]}"
    text = f"FROM {image}\nCOPY --chown=agent Dockerfile a\nRUN cp -p a b && chmod 0 b\n"
    plant(folder, {"Dockerfile": text})
    source = """
        from sandplug._local.images import cache, store
        with create_sandbox("local", dockerfile=job["path"]) as sb:
            print(sb.execute("stat -c %U b").output, end="")
        cache.prune([], everything=True)
        root = store.Store().root
        assert not [*root.glob("layers/built*"), *root.glob("scratch/*")]
    """
    assert os.geteuid() == 0
    owner = run_as(USERS[caller], source, path=folder / "Dockerfile")
    assert owner == ("root\n" if caller == "ordinary user" else "agent\n")


@pytest.mark.parametrize(
    ("word", "value"),
    [
        (r"""a\ b'$A'"$A'\$\n" """, r"a b$A1'$\n "),
        ("${A}x$Ax$", "1x$"),
        ("${E:-d}${E-d}${NONE-${A}}${A:+p}${E:+p}${E+q}", "d1pq"),
    ],
)
def test_words_expand_as_in_a_shell(word, value):
    assert expand(word, {"A": "1", "E": ""}) == value


@pytest.mark.parametrize("word", ['"open', "'open", "${A:-open", "${E:?needed}", "${A:-" * 5000])
def test_a_malformed_word_is_refused(word):
    with pytest.raises(ConfigError):
        expand(word, {"E": ""})
