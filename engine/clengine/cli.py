"""The command line. Each command is a thin call of a public function."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import clengine

app = typer.Typer(
    help="Contrastive learning in energy-based dynamical systems.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)

Spec = Annotated[Path, typer.Argument(help="A YAML file.", metavar="SPEC")]
Result = Annotated[Path, typer.Argument(help="A netCDF file of clengine run.", metavar="RESULT")]
Settings = Annotated[
    list[str] | None,
    typer.Option("--set", help="Change one place of the spec.", metavar="PATH=VALUE"),
]
Plugins = Annotated[
    list[Path] | None, typer.Option("--plugin", help="Load a plugin.", metavar="FILE.py")
]
Backend = Annotated[str, typer.Option(help="numba; numpy, the slow reference; or jax, for a GPU.")]
Member = Annotated[
    list[str] | None,
    typer.Option(help="Choose a member of a sweep, such as seed=3.", metavar="NAME=LABEL"),
]


class _Notes(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        typer.echo(record.getMessage(), err=True)


@contextmanager
def _reporting(quiet: bool = False) -> Iterator[None]:
    """Show the engine's notes, and turn its errors into messages and exit codes."""
    log, notes = logging.getLogger("clengine"), _Notes()
    level = log.level
    log.addHandler(notes)
    log.setLevel(logging.WARNING if quiet else logging.INFO)
    try:
        yield
    except clengine.SpecError as error:
        for fault in error.faults:
            typer.echo(f"error: {fault}", err=True)
        raise typer.Exit(2) from None
    except (clengine.RunError, OSError, MemoryError) as error:
        typer.echo(f"error: {str(error) or 'out of memory.'}", err=True)
        raise typer.Exit(1) from None
    finally:
        log.removeHandler(notes)
        log.setLevel(level)


@app.command()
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
    from clengine.terminal import progress_bar, summary

    with _reporting(quiet):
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


@app.command()
def check(spec: Spec, settings: Settings = None, plugins: Plugins = None) -> None:
    """Find what is wrong with a spec, without running it."""
    with _reporting():
        checked = clengine.check(spec, set=settings or (), plugins=plugins or ())
        typer.echo(f"{spec} is fine: {checked.members:,} member(s), {checked.steps:,} step(s).")


@app.command()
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
    from clengine.analysis.report import describe

    with _reporting():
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
        typer.echo(describe(probed))


@app.command()
def gradcheck(
    spec: Spec,
    settings: Settings = None,
    plugins: Plugins = None,
    patterns: Annotated[int, typer.Option(help="How many of the first patterns to use.")] = 4,
    backend: Backend = "numba",
) -> None:
    """Compare the rule's estimate with the true gradient of the loss."""
    from clengine.analysis.report import describe_gradients

    with _reporting():
        found = clengine.gradcheck(
            spec, set=settings or (), plugins=plugins or (), patterns=patterns, backend=backend
        )
        typer.echo(describe_gradients(found))


@app.command()
def predict(
    result: Result,
    data: Annotated[Path, typer.Argument(help="New rows, as .csv or .npy.", metavar="DATA")],
    at: Member = None,
    plugins: Plugins = None,
) -> None:
    """Apply a result's final weights to new rows, and print the answers as CSV."""
    from clengine.analysis.report import as_csv

    with _reporting():
        typer.echo(
            as_csv(clengine.predict(result, data, at=at or (), plugins=plugins or ())), nl=False
        )


@app.command()
def init() -> None:
    """Write the shipped specs to ./specs. A file that is there already is kept."""
    with _reporting():
        for path, written in clengine.init().items():
            typer.echo(f"{'wrote' if written else 'kept '} {path}")
