"""Follows one pod, to learn at once that it has started, and why it has ended."""

from __future__ import annotations

import contextlib
import json
import logging
import threading
from collections.abc import Callable

from sandplug import AuthError, SandboxError

from . import _status
from ._api import Api, Resource
from ._websocket import WebSocket

logger = logging.getLogger("sandplug.kubernetes")


class PodWatch:
    """Runs until `close`, or until the pod has ended, which it tells `on_end`.

    Attributes:
        pod: As it was last seen. An evicted pod is soon deleted, and its reason with it.
        ended_at: When it was seen to end, on the server's clock.
    """

    def __init__(self, api: Api, name: str, on_end: Callable[[], None] = lambda: None) -> None:
        self.pod: Resource | None = None
        self.ended_at: float | None = None
        self._api = api
        self._name = name
        self._on_end = on_end
        self._refusal: AuthError | None = None
        self._socket: WebSocket | None = None
        self._closed = threading.Event()
        self._changed = threading.Condition()
        threading.Thread(target=self._follow, name="sandplug-watch", daemon=True).start()

    @property
    def has_ended(self) -> bool:
        return self.ended_at is not None

    def next_after(self, seen: Resource | None, timeout: float) -> Resource | None:
        """The pod, once it differs from `seen` or has ended, or else after `timeout`."""
        with self._changed:
            self._changed.wait_for(
                lambda: self.pod is not seen or self.has_ended or self._refusal, timeout
            )
            if self._refusal:
                raise self._refusal
            return self.pod

    def close(self) -> None:
        self._closed.set()
        if self._socket:
            self._socket.close()

    def _follow(self) -> None:
        pause = 0.1
        while not (self.has_ended or self._closed.is_set()):
            try:
                self._watch()
                pause = 0.1
            except (SandboxError, OSError) as error:
                logger.debug("The watch on pod %s broke: %s", self._name, error)
                pause = min(pause * 2, 5)
                with self._changed:
                    self._refusal = error if isinstance(error, AuthError) else None
                    self._changed.notify_all()
            self._closed.wait(pause)

    def _watch(self) -> None:
        # The watch opens first, so that no change can fall between it and the look.
        query = {"watch": True, "fieldSelector": f"metadata.name={self._name}"}
        self._socket = socket = self._api.connect("pods", query)
        with contextlib.closing(socket):
            if not self._closed.is_set() and not self._api.find("pods", self._name):
                self._note(self.pod, is_deleted=True)
            while not (self.has_ended or self._closed.is_set()):
                event = json.loads(socket.receive(None) or "{}")
                if event.get("type") not in ("ADDED", "MODIFIED", "DELETED"):
                    return
                self._note(event["object"], is_deleted=event["type"] == "DELETED")

    def _note(self, pod: Resource | None, *, is_deleted: bool) -> None:
        with self._changed:
            self.pod, self._refusal = pod, None
            if is_deleted or pod is None or _status.has_ended(pod):
                self.ended_at = self._api.now()
            self._changed.notify_all()
        if self.has_ended:
            self._on_end()
