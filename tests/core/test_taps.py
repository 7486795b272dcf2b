"""The short cut from a stream to a terminal's relay."""

import random

import pytest

from sandplug import create_sandbox
from sandplug._wire import pools, residents, taps
from tests.lifecycle.helpers import eventually

RAW_ECHO = "stty raw -echo; echo ready; exec cat"


def tapped(sandbox, command=RAW_ECHO):
    """A process whose second write has opened a tap."""
    process = sandbox.spawn(command, pty=True)
    process.read(60, until="\n")
    for key in "ab":
        process.write(key)
        assert process.read(60) == key
    return process


def claims(sandbox):
    return int(sandbox.execute("ls /tmp/.sandplug/????????????????/ | wc -l").output)


def test_keystrokes_need_no_script_and_leave_no_pile_of_claims(local, monkeypatch):
    process = tapped(local)
    with monkeypatch.context() as patch:
        patch.setattr(residents.Resident, "exchange", lambda *_, **__: pytest.fail("a script ran"))
        for _ in range(300):
            process.write("é")
            assert process.read(60, until="é") == "é"
    assert claims(local) < 10
    assert local.process(process.id).read(60, until="é" * 300) == "ready\nab" + "é" * 300


def test_lost_requests_and_answers_type_each_key_once(local, monkeypatch):
    chance, ask, faults = random.Random(0), taps.Tap.ask, []

    def lossy(tap, request, data, wait):
        fault = chance.choice([None, None, "request", "half", "answer", "race"])
        if fault == "half":
            tap._stream.write(b"%b %d 6" % (request, len(data)))
        if fault == "race":  # The repeat sets off while this copy is on its way.
            tap._stream.write(b"%b %d %b\n" % (request, len(data), data.hex().encode()))
        answer = ask(tap, request, data, wait) if fault in (None, "answer") else None
        if fault:
            faults.append(fault)
            raise ConnectionResetError
        return answer

    monkeypatch.setattr(pools, "_PAUSE_SECONDS", 0)
    process, text = tapped(local), "".join(f"{number} " for number in range(20)) + "end"
    monkeypatch.setattr(taps.Tap, "ask", lossy)
    for key in text:
        process.write(key)
    assert process.read(60, until="end") == text and len(set(faults)) == 4


def test_a_copy_that_comes_after_its_claim_was_swept_is_refused(local):
    process, state = tapped(local), local._state
    late = state.ledger.open()
    state.ledger.settle(late, claimed=True)
    for _ in range(20):
        local.write("file", "")
    assert not state.taps.type(f"spawned/{process.id}", state.ledger.client, late, b"late")
    process.write(".")
    assert process.read(60) == "."


def test_short_and_long_writes_keep_their_order_and_long_output_is_whole(local):
    process = tapped(local)
    pieces = [piece for number in range(3) for piece in (str(number), "x" * 50_000)]
    for piece in [*pieces, "end"]:
        process.write(piece)
    assert process.read(60, until="end") == "".join(pieces) + "end"


def test_closed_input_refuses_a_keystroke(local):
    process = tapped(local)
    process.close_stdin()
    with pytest.raises(BrokenPipeError):
        process.write("x")


def test_an_idle_tap_closes_and_the_next_key_opens_another(monkeypatch):
    monkeypatch.setattr(pools, "IDLE_SECONDS", 0.2)
    with create_sandbox("local") as sandbox:
        process = tapped(sandbox)
        eventually(lambda: sandbox.execute("pgrep -f SCM_RIGHT[S]").exit_code == 1)
        process.write("c")
        assert process.read(60) == "c"


def test_a_key_that_ends_the_command_is_no_error(local):
    process = tapped(local, "stty raw -echo; echo ready; dd bs=1 count=3 2>/dev/null; exit 4")
    process.write("c")
    assert (process.read(60, until="never"), process.wait(60)) == ("c", 4)
