"""The command that lists the plugins."""

from itertools import groupby

import typer

import clengine
from clengine.cli.shared import Plugins, reporting

commands = typer.Typer()


@commands.command()
def plugins(extra: Plugins = None) -> None:
    """List every type that a spec can name, and where it comes from."""
    with reporting():
        listed = clengine.plugins(extra or ())
    names, origins = (max(len(getattr(each, key)) for each in listed) for key in ("name", "origin"))
    for kind, entries in groupby(listed, lambda each: each.kind):
        typer.echo(f"{kind}s")
        for _, name, description, origin in entries:
            typer.echo(f"  {name:<{names}}  {origin:<{origins}}  {description}".rstrip())
