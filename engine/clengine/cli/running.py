"""The commands that check and run a spec."""

from pathlib import Path
from typing import Annotated

import typer

import clengine
from clengine.cli.shared import Backend, Plugins, Settings, Spec, reporting
from clengine.errors import Interrupted

commands = typer.Typer()


@commands.command()
def run(
    spec: Spec,
    given_output: Annotated[  # a Path would drop the slash that marks a new folder
        str | None,
        typer.Option(
            "--output", "-o", help="A file or a folder. Default: results/NAME.nc.", metavar="PATH"
        ),
    ] = None,
    settings: Settings = None,
    plugins: Plugins = None,
    backend: Backend = "numba",
    jobs: Annotated[
        int | None, typer.Option(help="Spread a sweep over N processes.", metavar="N")
    ] = None,
    scheduler: Annotated[
        str | None, typer.Option(help="Spread it over a dask cluster.", metavar="ADDRESS")
    ] = None,
    threads: Annotated[
        int | None,
        typer.Option(help="Use at most N cores. Default: OMP_NUM_THREADS, or all.", metavar="N"),
    ] = None,
    resume: Annotated[
        bool, typer.Option("--resume", help="Go on with the run at the output, or extend it.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", help="Print only warnings and errors.")] = False,
) -> None:
    """Run a spec and save its result."""
    from clengine.execution import reported
    from clengine.result.files import output_path
    from clengine.running.resources import Resources

    with reporting(quiet):
        resources = Resources(jobs, scheduler, threads)
        checked = clengine.check(spec, set=settings or (), plugins=plugins or ())
        output = _usual_output(checked.name)
        if given_output:
            output = output_path(given_output, output.name)
        try:
            with reported(checked, output, backend, resources, resume, is_shown=not quiet):
                pass  # the result is in its file
        except clengine.RunError as error:
            kept = "" if error.result is None else f" What there is, is in {output}."
            raise clengine.RunError(f"{error.for_command}{kept}") from None
        except Interrupted:
            typer.echo(
                f"Interrupted. What there is, is in {output}. Go on with --resume.", err=True
            )
            raise


@commands.command()
def check(spec: Spec, settings: Settings = None, plugins: Plugins = None) -> None:
    """Find what is wrong with a spec, without running it."""
    with reporting():
        checked = clengine.check(spec, set=settings or (), plugins=plugins or ())
        checked.check_fits(_usual_output(checked.name))
        typer.echo(f"{spec} is fine: {checked.members:,} member(s), {checked.steps:,} step(s).")


def _usual_output(name: str) -> Path:
    return Path("results") / f"{name}.nc"
