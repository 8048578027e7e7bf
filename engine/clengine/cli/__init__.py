"""The command line. Each command is a thin call of a public function."""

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
