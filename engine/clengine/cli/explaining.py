"""The command that shows the equations of a spec."""

import typer

commands = typer.Typer()
