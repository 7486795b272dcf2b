"""Keeping, attaching, expiry and owners, on real sandboxes."""

import os
import signal
import socket
import stat
import sys
import time
import uuid
from pathlib import Path

import pytest

from sandplug import (
    ConfigError,
    SandboxGoneError,
    Sessions,
    create_sandbox,
    list_sandboxes,
    open_sandbox,
    reap,
)
from sandplug._local.state import connect
from tests.lifecycle.helpers import (
    eventually,
    leftovers,
    ordinary_user,
    output_of,
    processes_with,
    program,
)
from tests.support.backends import tool

# Leaves behind what is hardest to clean up, and prints the uri.
OWNER = """
    sb = open_sandbox(sys.argv[1], keep=sys.argv[3] == "keep")
    sb.run("mkdir -p a/b && touch a/b/c && chmod 0 a/b a", check=True)
    sb.execute(f"setsid sh -c 'trap \\"\\" TERM HUP; sleep 200; : {sys.argv[2]}-job' &")
    print(sb.uri)
    sys.stdin.read()
"""


@pytest.fixture(params=["local?engine=bwrap", "local?engine=unshare", "host"])
def anyspec(request):
    return request.param


@pytest.fixture(params=["as-we-are", "ordinary"])
def user(request):
    return ordinary_user() if request.param == "ordinary" else []


@pytest.fixture
def word():
    return uuid.uuid4().hex


def test_a_kept_sandbox_outlives_its_creator_with_its_files_jobs_and_settings(spec, user, state):
    created = """
        with create_sandbox(sys.argv[1], keep=True, workdir="/app", env={"A": "s3cret"}) as sb:
            sb.write("note", "hi")
            print(sb.uri, sb.spawn("sleep 200").id)
    """
    attached = """
        with create_sandbox(sys.argv[1]) as sb:
            print(sb.is_new, sb.execute("echo $A $PWD $(cat note)").output.strip())
            print(sb.process(sys.argv[2]).poll())
        print(len(list_sandboxes("local")), reap("local"))
        sb.destroy()
    """
    uri, job = output_of(created, spec, prefix=user).split()
    assert "s3cret" not in uri
    assert output_of(attached, uri, job, prefix=user) == "False s3cret /app hi\nNone\n1 []"
    assert not leftovers(state)


def test_a_sandbox_ends_with_its_killed_owner(anyspec, user, word, state):
    with program(OWNER, anyspec, word, "own", prefix=user) as owner:
        assert owner.stdout.readline()
        eventually(lambda: processes_with(f"{word}-job"))
        owner.kill()
        # Not reaped yet: a zombie is as dead as any other.
        eventually(lambda: not leftovers(state) and not processes_with(f"{word}-job"))


def test_a_kept_sandbox_ends_itself_at_its_ttl(anyspec, word, state):
    with program(OWNER, anyspec, word, "keep") as owner:
        uri = owner.stdout.readline().strip()
    with create_sandbox(uri) as sb:
        sb.extend(0.3)
        with pytest.raises(SandboxGoneError):
            sb.execute("sleep 200")
    eventually(lambda: not leftovers(state) and not processes_with(f"{word}-job"))
    with pytest.raises(SandboxGoneError):
        open_sandbox(uri)


def test_the_ttl_option_holds_and_extend_moves_it(state):
    began = time.time()
    with create_sandbox("local?ttl=2s") as extended:
        extended.extend("1h")
        open_sandbox("local?ttl=2s", keep=True).close()
        eventually(lambda: len(leftovers(state)) == 1)
        assert time.time() - began >= 2
        (info,) = list_sandboxes("local")
        assert began + 3600 <= info.expires <= time.time() + 3600
        assert extended.execute("true").exit_code == 0
        for ttl in (0, -1, "soon", float("inf")):
            with pytest.raises(ConfigError):
                extended.extend(ttl)


@pytest.mark.parametrize("ending", ["pass", "raise SystemExit(0)", "os._exit(0)"])
def test_a_forgotten_sandbox_goes_when_the_program_does(ending, state):
    output_of(f"open_sandbox('local'); {ending}")
    eventually(lambda: not leftovers(state), 60 if "_exit" in ending else 0)


def test_neither_a_finished_thread_nor_a_forked_child_takes_the_sandbox_with_it():
    source = """
        from concurrent.futures import ThreadPoolExecutor
        with ThreadPoolExecutor(1) as pool:
            sb = pool.submit(open_sandbox, "local").result()
        with sb:
            if not os.fork():
                sys.exit()
            os.wait()
            print(sb.execute("echo alive").output)
    """
    assert output_of(source) == "alive"


def test_the_callers_handling_of_signals_does_not_reach_the_sandbox(anyspec):
    source = """
        import signal
        signal.signal(signal.SIGCHLD, signal.SIG_IGN)
        signal.pthread_sigmask(signal.SIG_BLOCK, signal.valid_signals())
        with create_sandbox(sys.argv[1]) as sb:
            print(sb.execute("exit 3", timeout=60).exit_code)
    """
    assert output_of(source, anyspec) == "3"


def test_a_kept_sandbox_survives_its_creators_terminal_and_holds_none_of_its_pipes():
    source = """
        import signal
        os.setsid()
        print(open_sandbox("local", keep=True).uri)
        os.killpg(os.getpid(), signal.SIGHUP)
    """
    with program(source) as creator:
        uri = creator.communicate(timeout=60)[0].strip()
    with create_sandbox(uri) as sb:
        assert sb.execute("echo alive").output == "alive\n"


@pytest.mark.parametrize("sweeper", ["listing", "closing"])
def test_what_a_killed_keeper_leaves_is_swept(sweeper, spec, word, state):
    sb = open_sandbox(spec)
    sb.execute(f"sh -c 'sleep 200; : {word}' &")
    with connect(sb._ownership.connection._folder, "control") as keeper:
        pid = keeper.getsockopt(socket.SOL_SOCKET, socket.SO_PEERCRED, 12)[:4]
    os.kill(int.from_bytes(pid, sys.byteorder), signal.SIGKILL)
    eventually(lambda: not processes_with(word))
    if sweeper == "listing":
        eventually(lambda: reap("local") == [] and not leftovers(state))
    sb.close()
    assert not leftovers(state)


def test_a_relative_mount_stays_the_folder_that_was_named(tmp_path, monkeypatch):
    for name in ("named", "other"):
        (tmp_path / name / "data").mkdir(parents=True)
        (tmp_path / name / "data" / name).touch()
    monkeypatch.chdir(tmp_path / "named")
    sessions = Sessions("local?mounts=data:/data")
    monkeypatch.chdir(tmp_path / "other")
    with sessions.lease("first") as sb:
        assert sb.execute("ls /data").output == "named\n"
    (tmp_path / "named").rename(tmp_path / "moved")
    with pytest.raises(ConfigError, match="no longer exists"), sessions.lease("second"):
        pass


def test_a_tilde_in_the_state_folder_is_the_home(state, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", state)
    monkeypatch.setenv("SANDPLUG_STATE_DIR", "~")
    with Sessions("local").lease("key") as sb:
        sb.snapshot()
    assert (len(os.listdir(state)), os.listdir(tmp_path)) == (3, [])


def test_a_full_state_folder_is_named_as_the_cause(state):
    mount = 'mount -t tmpfs -o nr_inodes=4 full "$0" && exec "$@"'
    prefix = [tool("unshare"), "--map-root-user", "--mount", "sh", "-c", mount, state]
    source = "try: open_sandbox('host')\nexcept ProviderError as error: print(error)"
    assert "No space left on device. Make room" in output_of(source, prefix=prefix)


@pytest.mark.parametrize("name", ["0123456789abcdef", "nonsense", "..", "..%2Fhost", "%00"])
def test_attaching_to_what_never_existed(name):
    with pytest.raises(SandboxGoneError):
        open_sandbox(f"local://{name}")


def test_only_the_same_user_can_attach(state):
    source = """
        import socket
        os.setuid(65534)
        try:
            socket.socket(socket.AF_UNIX).connect(sys.argv[1])
        except PermissionError:
            print("refused")
    """
    with create_sandbox("local") as sb:
        (folder,) = leftovers(state)
        for name in ("control", "calls"):
            status = Path(folder, name).stat()
            assert (status.st_uid, stat.S_IMODE(status.st_mode)) == (os.geteuid(), 0o600)
            if not os.geteuid():
                assert output_of(source, folder / name) == "refused"
        if not os.geteuid():
            attach = "try: open_sandbox(sys.argv[1])\nexcept SandboxGoneError: print('gone')"
            assert output_of(attach, sb.uri, prefix=ordinary_user()) == "gone"


def test_a_listing_shows_your_labels_and_narrows_by_them():
    began = time.time()
    with create_sandbox("local?labels.team=a&env.A=s3cret") as a, create_sandbox("local") as b:
        first, second = list_sandboxes("local")
        assert (first.uri, first.labels, second.uri) == (a.uri, {"team": "a"}, b.uri)
        assert began <= first.created <= second.created <= time.time()
        assert "s3cret" not in repr(first)
        assert list_sandboxes("local", labels={"team": "a"}) == [first]
        assert list_sandboxes(b.uri) == [second]
        assert list_sandboxes("local?labels.team=b") == list_sandboxes("host") == []
