"""`sandplug emulate`."""

from __future__ import annotations

import pkgutil
import signal
import subprocess

import click

from .._config.plugins import load_provider
from .._errors import ConfigError, UnsupportedError


@click.command()
@click.argument("provider")
@click.argument("command", nargs=-1, required=True)
def emulate(provider: str, command: tuple[str, ...]) -> int:
    """Run COMMAND on this machine with PROVIDER emulated on loopback, and exit with its code.

    The provider's real SDK talks to the emulator, which runs commands in `local` sandboxes.
    No account is needed: sandplug emulate modal -- pytest
    """
    name = provider.strip().lower()
    location = load_provider(name).emulator
    if not location:
        raise UnsupportedError(f"The {name} provider has no emulator.")
    try:
        emulator_class = pkgutil.resolve_name(location)
    except ImportError as error:
        raise ConfigError(
            f"The emulator needs {error.name}. In a checkout of sandplug, run: "
            f"pip install . './packages/sandplug-{name}[emulator]'"
        ) from error
    with emulator_class() as emulator:
        shell = len(command) == 1
        try:
            child = subprocess.Popen(
                command[0] if shell else command, shell=shell, env=emulator.environment()
            )
        except OSError as error:
            click.echo(f"sandplug: {command[0]}: {error.strerror}", err=True)
            return 127 if isinstance(error, FileNotFoundError) else 126
        try:
            code = child.wait()
        except BaseException:
            _let_finish(child)
            raise
    return code if code >= 0 else 128 - code


def _let_finish(child: subprocess.Popen[bytes]) -> None:
    """Ctrl-C reaches the command too, and it needs the emulator in order to clean up."""
    for patience, ending in ((2, signal.SIGTERM), (20, signal.SIGKILL)):
        try:
            child.wait(patience)
        except subprocess.TimeoutExpired:
            child.send_signal(ending)
    child.wait()
