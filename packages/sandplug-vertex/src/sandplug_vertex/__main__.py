"""`python -m sandplug_vertex`: housekeeping from a shell."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator

import click

from sandplug import SandboxError

from ._housekeeping import delete_resource, list_resources


@click.group()
def main() -> None:
    """The templates, snapshots and engine that sandplug made in Vertex AI."""


@main.command()
@click.option("--project", help="Else GOOGLE_CLOUD_PROJECT, else that of the credentials.")
@click.option("--location", help="Else GOOGLE_CLOUD_LOCATION, else us-central1.")
@click.option("--engine", help="An engine of your own that sandplug was given.")
@click.option("--foreign", is_flag=True, help="All sandboxes, snapshots and templates instead.")
def ls(foreign: bool, **options: str | None) -> None:
    """Print their names, in an order in which they can be deleted."""
    with _reporting():
        for resource in list_resources(foreign=foreign, **options):
            click.echo(resource.name)


@main.command()
@click.argument("names", nargs=-1)
@click.option("--foreign", is_flag=True, help="Also sandboxes, and what sandplug did not make.")
def rm(names: tuple[str, ...], foreign: bool) -> None:
    """Delete them by name."""
    with _reporting():
        for name in names:
            delete_resource(name, foreign=foreign)


@contextlib.contextmanager
def _reporting() -> Iterator[None]:
    try:
        yield
    except SandboxError as error:
        raise click.ClickException(str(error)) from error


if __name__ == "__main__":
    main()
