"""Whatever a provider needs to run offline: its emulator, a private engine, or nothing."""

import contextlib
import fcntl
import os
import pkgutil
import tempfile
from importlib.metadata import entry_points
from unittest import mock

from sandplug import list_sandboxes, open_sandbox
from tests.support.podman import podman_engine


def emulator_of(name):
    """The class of a provider's emulator, or `None`."""
    for entry in entry_points(group="sandplug", name=name):
        for provider in entry.load().sandplug_providers():
            if provider.name == name and provider.emulator:
                return pkgutil.resolve_name(provider.emulator)
    return None


@contextlib.contextmanager
def service(name, tune=lambda emulator: None):
    """Gives the provider's spec, and points this process and its children at its service."""
    if emulator_class := emulator_of(name):
        with emulator_class() as emulator, emulator.activated():
            tune(emulator)
            yield emulator.variables()["SANDPLUG_SANDBOX"]
    elif name == "docker":
        with podman_engine() as engine:
            yield engine.spec
    else:
        with sole_use_of_example() if name == "example" else own_state():
            yield name


@contextlib.contextmanager
def sole_use_of_example():
    """That provider lists and reaps across the whole machine, so its tests take turns."""
    with open(f"{tempfile.gettempdir()}/sandplug-example-{os.getuid()}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        with own_state():
            yield


@contextlib.contextmanager
def own_state():
    """The block sees only its own `local` and `host` sandboxes, and leaves none."""
    with (
        tempfile.TemporaryDirectory(prefix="sandplug-tests-", ignore_cleanup_errors=True) as folder,
        mock.patch.dict(os.environ, SANDPLUG_STATE_DIR=folder),
    ):
        os.chmod(folder, 0o1777)
        try:
            yield
        finally:
            for info in [*list_sandboxes("local"), *list_sandboxes("host")]:
                open_sandbox(info.uri).destroy()
