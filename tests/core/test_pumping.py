"""The stream that cloud providers build from their services' calls."""

import concurrent.futures
import itertools
import threading
import time

import pytest

from sandplug.provider import PumpedStream


def silence(ended):
    ended.wait()
    yield from ()


def test_closing_wakes_a_read_and_a_stuck_write():
    ended, sending = threading.Event(), threading.Event()
    stream = PumpedStream(silence(ended), lambda data: (sending.set(), time.sleep(60)), ended.set)
    with concurrent.futures.ThreadPoolExecutor() as pool:
        reading, writing = pool.submit(stream.read, None), pool.submit(stream.write, b"x")
        assert sending.wait(30)
        stream.close()
        assert reading.result(30) == b""
        with pytest.raises(BrokenPipeError):
            writing.result(30)
    assert ended.wait(30)


def test_nothing_is_written_after_a_write_that_may_be_lost():
    ended, sent = threading.Event(), []

    def send(data):
        sent.append(data)
        raise ConnectionResetError

    stream = PumpedStream(silence(ended), send, ended.set)
    for data in (b"first", b"second"):
        with pytest.raises(ConnectionError):
            stream.write(data)
    stream.close()
    assert sent == [b"first"]


def test_output_comes_before_the_error_that_cut_it():
    def output():
        yield from (b"", b"some")
        raise TimeoutError

    stream = PumpedStream(output(), print, print)
    assert stream.read(30) == b"some"
    with pytest.raises(ConnectionError):
        stream.read(30)


def test_endless_output_is_taken_only_as_it_is_read():
    taken = itertools.count()
    stream = PumpedStream((bytes(2**20) for _ in taken), print, lambda: None)
    size = len(stream.read(30))
    time.sleep(0.1)
    assert next(taken) <= size // 2**20 + 5
    stream.close()
