"""The commands that compute something further from a spec or a result."""

from pathlib import Path
from typing import Annotated

import typer

import clengine
from clengine.cli.shared import Backend, Member, Plugins, Result, Settings, reporting

commands = typer.Typer()
Weights = Annotated[
    list[str] | None,
    typer.Option(
        help="Choose a member of a sweep, such as seed=3, or the weights: step=100, or best.",
        metavar="NAME=LABEL",
    ),
]


@commands.command()
def probe(
    result: Result,
    at: Member = None,
    step: Annotated[
        int | None, typer.Option(help="Default: just before the first spike, or else the last.")
    ] = None,
    pattern: Annotated[
        int | None, typer.Option(help="Default: the one that spikes, or else 0.")
    ] = None,
    starts: Annotated[int, typer.Option(help="How many relaxations.")] = 100,
    spread: Annotated[float, typer.Option(help="The noise on the initial state.")] = 0.1,
    jump: Annotated[float, typer.Option(help="The change of an answer that is a spike.")] = 0.5,
    plugins: Plugins = None,
) -> None:
    """Find the attractors of the free phase at a spike, or at any step."""
    from clengine.analysis.report import attractor_table

    with reporting():
        probed = clengine.probe(
            result,
            at=at or (),
            step=step,
            pattern=pattern,
            starts=starts,
            spread=spread,
            jump=jump,
            plugins=plugins or (),
        )
        typer.echo(attractor_table(probed))


@commands.command()
def gradcheck(
    spec: Annotated[Path, typer.Argument(help="A spec, or a result.", metavar="SPEC")],
    at: Weights = None,
    settings: Settings = None,
    plugins: Plugins = None,
    patterns: Annotated[int, typer.Option(help="How many of the first patterns to use.")] = 4,
    backend: Backend = "numba",
) -> None:
    """Compare the rule's estimate with the true gradient of the loss."""
    from clengine.analysis.report import gradient_table

    with reporting():
        found = clengine.gradcheck(
            spec,
            at=at or (),
            set=settings or (),
            plugins=plugins or (),
            patterns=patterns,
            backend=backend,
        )
        typer.echo(gradient_table(found))


@commands.command()
def predict(
    result: Result,
    data: Annotated[Path, typer.Argument(help="New rows, as .csv or .npy.", metavar="DATA")],
    at: Weights = None,
    also: Annotated[
        list[str] | None,
        typer.Option(
            help="A further group or field to report; as often as needed.", metavar="NAME"
        ),
    ] = None,
    plugins: Plugins = None,
) -> None:
    """Apply a result's final weights to new rows, and print the answers as CSV."""
    from clengine.analysis.report import as_csv

    with reporting():
        found = clengine.predict(result, data, also=also or (), at=at or (), plugins=plugins or ())
        typer.echo(as_csv(found), nl=False)
