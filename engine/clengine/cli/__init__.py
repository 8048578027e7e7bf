"""The command line. Each command is a thin call of a public function."""

from typing import Annotated

import typer

from clengine.cli import analysing, authoring, explaining, extending, plotting, running

app = typer.Typer(
    help="Contrastive learning in energy-based dynamical systems.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
for family in (running, explaining, plotting, analysing, authoring, extending):
    app.add_typer(family.commands)


def _print_version(is_asked: bool) -> None:
    if is_asked:
        from importlib.metadata import version

        typer.echo(version("clengine"))
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, typer.Option("--version", help="Print the version.", callback=_print_version)
    ] = False,
) -> None:
    pass
