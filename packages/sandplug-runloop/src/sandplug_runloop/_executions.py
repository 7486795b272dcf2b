"""Commands. Runloop gives their output as text, cuts it, and sets them no deadline."""

from __future__ import annotations

import time
from collections.abc import Iterator
from typing import TYPE_CHECKING

from sandplug.provider import read_up_to

from ._errors import id_of, translated

if TYPE_CHECKING:
    from runloop_api_client.resources import DevboxesResource
    from runloop_api_client.types import DevboxAsyncExecutionDetailView as View

_LONGEST_HOLD = 25  # Seconds that Runloop holds a request for a command's end.
_LATENCY = 30
# Runloop returns the last 100 lines, and no ceiling is documented for asking for more. So line
# ends travel as a control character. The core's replies are printable text and never hold one.
_IN_ONE_LINE = "(\n{}\n) 2>&1 | tr '\\n' '\\036'"


class Execution:
    """One command in a devbox."""

    def __init__(self, api: DevboxesResource, devbox_id: str, view: View) -> None:
        self._api = api
        self._devbox_id = devbox_id
        self._id = id_of(view, "execution_id")
        self._view = view

    @classmethod
    def start(
        cls, api: DevboxesResource, devbox_id: str, command: str, deadline: float
    ) -> Execution:
        """Most commands end within this one request."""
        hold, line = _hold(deadline), _IN_ONE_LINE.format(command)
        view = api.execute(
            devbox_id, command=line, optimistic_timeout=hold, timeout=hold + _LATENCY
        )
        return cls(api, devbox_id, view)

    @translated()
    def output(self, deadline: float, limit: int) -> str:
        """Wait for the end of a command from `start`, and kill it at the deadline."""
        self._finish(deadline)
        text = self._view.stdout or ""
        if self._view.stdout_truncated:
            pieces = (piece.encode(errors="replace") for piece in self.updates(_LATENCY))
            text = read_up_to(pieces, limit).decode(errors="replace")
        return text.replace("\x1e", "\n")

    def updates(self, silence: float | None) -> Iterator[str]:
        """The output as it comes. The SDK's usual form reconnects for ever, and may repeat some."""
        stream = self._api.executions.with_raw_response.stream_stdout_updates
        with (
            translated(),
            stream(self._id, devbox_id=self._devbox_id, timeout=silence).parse() as chunks,
        ):
            for chunk in chunks:
                yield id_of(chunk, "output")

    @translated()
    def send(self, text: str) -> None:
        sent = self._api.executions.send_std_in(self._id, devbox_id=self._devbox_id, text=text)
        if not getattr(sent, "success", None):
            raise BrokenPipeError("The process takes no more input.")

    def _finish(self, deadline: float) -> None:
        """The SDK's own wait ends at 120 s, with no kill."""
        from runloop_api_client import APIStatusError

        while id_of(self._view, "status") != "completed":
            if time.monotonic() >= deadline:
                kill = self._api.executions.kill
                kill(self._id, devbox_id=self._devbox_id, kill_process_group=True)
                raise TimeoutError("it was stopped at its deadline")
            try:
                self._view = self._api.wait_for_command(
                    self._id,
                    devbox_id=self._devbox_id,
                    statuses=["completed"],
                    timeout_seconds=_hold(deadline),
                    timeout=_hold(deadline) + _LATENCY,
                )
            except APIStatusError as error:
                if error.status_code != 408:  # Which means "not yet".
                    raise


def _hold(deadline: float) -> int:
    return max(min(int(deadline - time.monotonic()), _LONGEST_HOLD), 1)
