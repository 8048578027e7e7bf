"""The command that draws a result."""

import warnings
from pathlib import Path
from typing import Annotated

import typer

import clengine
from clengine.cli.shared import Member, Result, reporting

commands = typer.Typer()


@commands.command()
def plot(
    result: Result,
    output: Annotated[
        Path | None,
        typer.Option(
            "--output",
            "-o",
            help="A .png, .pdf, .svg or other picture, or a .gif for a movie. Default: a .png "
            "beside the result.",
            metavar="FILE",
        ),
    ] = None,
    at: Member = None,
    movie: Annotated[
        str | None,
        typer.Option(
            help="What a .gif shows: learning or motion. Default: the learning, if its steps are "
            "stored.",
            metavar="WHAT",
        ),
    ] = None,
) -> None:
    """Draw the overview that suits a run, or a movie of it."""
    with reporting(), warnings.catch_warnings(record=True) as warned:
        output = output or result.parent / f"{result.stem}.png"
        clengine.plot(result, output=output, at=at or (), movie=movie)
    # Such as of a script that no installed font has.
    for message in dict.fromkeys(str(warning.message) for warning in warned):
        typer.echo(message, err=True)
    typer.echo(output)
