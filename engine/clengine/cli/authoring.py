"""The commands that help to write specs."""

import typer

import clengine
from clengine.cli.shared import reporting

commands = typer.Typer()


@commands.command()
def init() -> None:
    """Write the shipped specs to ./specs. A file that is there already is kept."""
    with reporting():
        for path, written in clengine.init().items():
            typer.echo(f"{'wrote' if written else 'kept '} {path}")
