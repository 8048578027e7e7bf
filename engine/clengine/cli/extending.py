"""The command that lists the plugins."""

import typer

commands = typer.Typer()
