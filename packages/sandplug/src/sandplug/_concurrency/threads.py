"""Worker threads for blocking calls that need a deadline. Idle ones end by themselves."""

from __future__ import annotations

import contextvars
import os
import queue
import threading
from collections.abc import Callable
from typing import Generic, TypeVar

T = TypeVar("T")

_IDLE_SECONDS = 1.0
_idle: list[queue.SimpleQueue[Task[object]]] = []
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_idle.clear)


class Task(Generic[T]):
    """A call that runs in another thread, in the caller's context."""

    _value: T

    def __init__(self, function: Callable[[], T]) -> None:
        self._function = function
        self._context = contextvars.copy_context()
        self._error: BaseException | None = None
        self.done = threading.Event()

    def run(self) -> None:
        try:
            self._value = self._context.run(self._function)
        except BaseException as error:
            self._error = error
        self.done.set()

    def result(self) -> T:
        if self._error:
            raise self._error
        return self._value


def submit(function: Callable[[], T]) -> Task[T]:
    """Start the call at once. It may be abandoned: its thread never delays the program's exit."""
    task = Task(function)
    try:
        inbox = _idle.pop()
    except IndexError:
        inbox = queue.SimpleQueue()
        threading.Thread(target=_work, args=(inbox,), name="sandplug", daemon=True).start()
    inbox.put(task)  # type: ignore[arg-type]
    return task


def _work(inbox: queue.SimpleQueue[Task[object]]) -> None:
    while True:
        try:
            inbox.get(timeout=_IDLE_SECONDS).run()
        except queue.Empty:
            try:
                _idle.remove(inbox)
            except ValueError:
                # Just taken. If no task follows, the taker was interrupted.
                try:
                    inbox.get(timeout=60).run()
                except queue.Empty:
                    return
            else:
                return
        _idle.append(inbox)


class ShieldedCall(Generic[T]):
    """A call that runs to its end even if the caller leaves. `undo` then gets its result."""

    def __init__(self, function: Callable[[], T], undo: Callable[[T], object] | None) -> None:
        self._undo = undo
        self._wanted = False
        self._decided = threading.Event()
        self.task = Task(function)
        self.ended = threading.Event()

    def start(self) -> None:
        try:
            threading.Thread(target=self._run, name="sandplug-shielded-call", daemon=False).start()
        except RuntimeError:  # No threads are left, or the interpreter is shutting down.
            self._undo = None
            self._run()

    def decide(self, *, wanted: bool) -> None:
        self._wanted = wanted
        self._decided.set()

    def _run(self) -> None:
        try:
            self.task.run()
            # An event loop that was stopped in mid-await never decides.
            while self._undo and not self._decided.wait(1) and threading.main_thread().is_alive():
                pass
            if self._undo and not self._wanted and not self.task._error:
                self._undo(self.task.result())
        finally:
            self.ended.set()
