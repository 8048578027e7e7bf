"""The commands that check and run a spec."""

from pathlib import Path
from typing import Annotated

import typer

import clengine
from clengine.cli.shared import Backend, Plugins, Settings, Spec, reporting

commands = typer.Typer()


@commands.command()
def run(
    spec: Spec,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="Default: results/NAME.nc.")
    ] = None,
    settings: Settings = None,
    plugins: Plugins = None,
    backend: Backend = "numba",
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")] = False,
) -> None:
    """Run a spec and save its result."""
    from clengine.cli.terminal import progress_bar, summary

    with reporting(quiet):
        checked = clengine.check(spec, set=settings or (), plugins=plugins or ())
        output = output or Path("results") / f"{checked.name}.nc"
        try:
            with progress_bar(checked.name, quiet) as progress:
                result = clengine.run(checked, output=output, backend=backend, progress=progress)
        except clengine.RunError as error:
            kept = "" if error.result is None else f" What there is, is in {output}."
            raise clengine.RunError(f"{error}{kept}") from None
        if not quiet:
            typer.echo(summary(result, output))


@commands.command()
def check(spec: Spec, settings: Settings = None, plugins: Plugins = None) -> None:
    """Find what is wrong with a spec, without running it."""
    with reporting():
        checked = clengine.check(spec, set=settings or (), plugins=plugins or ())
        typer.echo(f"{spec} is fine: {checked.members:,} member(s), {checked.steps:,} step(s).")
