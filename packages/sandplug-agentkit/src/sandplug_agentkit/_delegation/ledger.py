"""What a key's tasks have left behind. It holds no secrets.

A store's entry is a stored format: under `sandplug:agentkit-tasks:<digest>`, JSON text with
`version` 1, `sandbox`, `context` and `tasks`.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import MutableMapping

from sandplug import ConfigError

_REMEMBERED_TASKS = 64


def digest(*parts: str) -> str:
    return hashlib.sha256(json.dumps(parts).encode()).hexdigest()[:40]


def forget(store: MutableMapping[str, str], conversation: str) -> None:
    slot = _slot(conversation)
    if store.get(slot):
        try:
            del store[slot]
        except (TypeError, AttributeError, NotImplementedError):
            store[slot] = ""


class Ledger:
    """One conversation's entry.

    Attributes:
        context: The A2A context, which means something only in `sandbox`.
        tasks: Digests of the latest task ids that may have been submitted.
    """

    def __init__(self, store: MutableMapping[str, str], conversation: str) -> None:
        self._store, self._slot = store, _slot(conversation)
        try:
            entry = json.loads(store.get(self._slot) or '{"version": 1}')
            if entry["version"] != 1:
                raise ValueError
            self.sandbox: str | None = entry.get("sandbox")
            self.context: str | None = entry.get("context")
            self.tasks: list[str] = list(entry.get("tasks", ()))
        except (ValueError, TypeError, KeyError):
            raise ConfigError(
                f"The store's entry {self._slot!r} is damaged, or is from a newer sandplug. "
                "Upgrade, or remove it."
            ) from None

    def save(self) -> None:
        entry = {"version": 1, "sandbox": self.sandbox, "context": self.context}
        self._store[self._slot] = json.dumps({**entry, "tasks": self.tasks[-_REMEMBERED_TASKS:]})


def _slot(conversation: str) -> str:
    return f"sandplug:agentkit-tasks:{conversation}"
