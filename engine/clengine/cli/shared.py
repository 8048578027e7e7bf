"""The options that commands have in common, and how all of them report."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

import clengine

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
def reporting(quiet: bool = False) -> Iterator[None]:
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
    except clengine.RunError as error:
        typer.echo(f"error: {error.for_command}", err=True)
        raise typer.Exit(1) from None
    except (OSError, MemoryError) as error:
        typer.echo(f"error: {str(error) or 'out of memory.'}", err=True)
        raise typer.Exit(1) from None
    finally:
        log.removeHandler(notes)
        log.setLevel(level)
