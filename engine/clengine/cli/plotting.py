"""The command that draws a result."""

import typer

commands = typer.Typer()
