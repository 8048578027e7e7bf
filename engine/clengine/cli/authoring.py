"""The commands that help to write specs."""

import json

import typer

import clengine
from clengine.cli.shared import Plugins, reporting

commands = typer.Typer()


@commands.command()
def init(plugins: Plugins = None) -> None:
    """Write the shipped specs to ./specs, with a schema for editors. Existing specs are kept."""
    with reporting():
        for path, written in clengine.init(plugins=plugins or ()).items():
            typer.echo(f"{'wrote' if written else 'kept '} {path}")


@commands.command()
def schema(plugins: Plugins = None) -> None:
    """Print the JSON Schema of a spec, with the options of every plugin."""
    with reporting():
        typer.echo(json.dumps(clengine.schema(plugins or ()), indent=2))
