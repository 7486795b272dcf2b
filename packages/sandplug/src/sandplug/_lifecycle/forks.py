"""What a fork takes over from its parent, and the snapshot that it may start from."""

from __future__ import annotations

import contextlib
import logging
from typing import Any

from .._provider.base import MARK_LABEL, Provider
from .._provider.waiting import retrying
from .._wire.state import SandboxState
from . import marks, ownership

logger = logging.getLogger("sandplug")


def inherited_options(
    template: Provider[Any], state: SandboxState, is_creator: bool
) -> dict[str, Any]:
    """The parent's options. A handle that has attached learns them from the provider."""
    options = template.options
    values: dict[str, Any] = {}
    if not is_creator:
        if "network" in state.capabilities.options:
            values["network"] = False  # Unless it is known: a fork must not escape its parent's.
        if state.abilities.recorded:
            values |= retrying(state.abilities.recorded.recorded_options)
    values |= {name: getattr(options, name) for name in options.model_fields_set}
    if state.capabilities.shell:
        values |= {"workdir": state.workdir, "env": state.env}
    if state.user:
        values["user"] = state.user
    replaced = options.replaced_by_snapshot | {"snapshot"}
    return {name: value for name, value in values.items() if name not in replaced}


def configure(template: Provider[Any], values: dict[str, Any]) -> Provider[Any]:
    return type(template)(template.options_model(**values))


def take_snapshot(state: SandboxState) -> str:
    """Where it can, it carries this process's mark, so that `reap` finds it if we are killed."""
    if labeller := state.abilities.snapshot_labels:
        return labeller.labelled_snapshot({MARK_LABEL: marks.new_launch({}, keep=False).mark})
    snapshot_id: str = state.abilities.controls.snapshot()
    return snapshot_id


def discard_snapshot(template: Provider[Any], snapshot_id: str) -> None:
    try:
        with contextlib.closing(ownership.sibling(template)) as provider:
            retrying(lambda: provider.delete_snapshot(snapshot_id))
    except Exception as error:
        logger.warning("The snapshot %s of a fork is left: %s", snapshot_id, error)
