"""Destroys a sandbox from a new process, for SDKs that stop working as the interpreter exits."""

from __future__ import annotations

import pickle
import subprocess
import sys
from collections.abc import Mapping
from typing import Any

from .._errors import ProviderError
from .._provider.base import Provider
from .._provider.connection import Connection

_SECONDS = 120
_PROGRAM = """
import pickle, sys
sys.path[:] = pickle.load(sys.stdin.buffer)
from sandplug._lifecycle.ownership import destroy_by_id
kind, values, sandbox_id = pickle.load(sys.stdin.buffer)
destroy_by_id(kind(kind.options_model(**values)), sandbox_id)
"""


def destroy_from_child(
    provider: Provider[Any], connection: Connection, environment: Mapping[str, str]
) -> None:
    if getattr(sys, "frozen", False):  # Its executable would start the program itself again.
        raise ProviderError("A frozen program must close its sandboxes before it exits.")
    options = provider.options
    given = options.connection_options & options.model_fields_set
    values = {**connection.location, **{name: getattr(options, name) for name in given}}
    try:
        done = subprocess.run(
            [sys.executable, "-P", "-c", _PROGRAM],
            # Unlike arguments, this shows no secret to other users.
            input=pickle.dumps(sys.path) + pickle.dumps((type(provider), values, connection.id)),
            env=environment,
            capture_output=True,
            timeout=_SECONDS,
            start_new_session=True,
        )
    except Exception as error:
        raise ProviderError(
            f"Cannot destroy it while the program exits ({type(error).__name__}). Close it sooner."
        ) from error
    if done.returncode:
        raise ProviderError(done.stderr.decode(errors="replace").strip().rpartition("\n")[2])
