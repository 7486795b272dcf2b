"""`sandplug images`."""

from __future__ import annotations

import time

import click

from .._local.images import cache
from .shared import json_option, print_json, print_table


@click.group(invoke_without_command=True)
@json_option
@click.pass_context
def images(context: click.Context, as_json: bool) -> None:
    """List, pull and prune the images of `local`."""
    if not context.invoked_subcommand:
        context.invoke(ls, as_json=as_json)


@images.command()
@json_option
def ls(as_json: bool) -> None:
    """List the cached images. Their sizes include the layers that they share."""
    found = cache.listed()
    if as_json:
        print_json([each._asdict() for each in found])
        return
    rows = [
        (each.name, _size(each.size), time.strftime("%Y-%m-%d %H:%M", time.localtime(each.created)))
        for each in found
    ]
    print_table(("image", "size", "cached"), rows)


@images.command()
@click.argument("names", nargs=-1, required=True)
def pull(names: tuple[str, ...]) -> None:
    """Fetch images, or what their tags mean by now."""
    for name in names:
        click.echo(cache.pull(name))


@images.command()
@click.argument("names", nargs=-1)
@click.option("--all", "everything", is_flag=True, help="Forget every image.")
def prune(names: tuple[str, ...], everything: bool) -> None:
    """Forget the named images, and remove the layers that are no longer needed.

    The layers of a running sandbox or of a snapshot always stay.
    """
    click.echo(f"Freed {_size(cache.prune(names, everything=everything))}.")


def _size(size: int) -> str:
    return f"{size / 10**6:.1f} MB"
