"""The command that shows the equations of a spec, or what a run of it executes."""

from typing import Annotated

import typer

from clengine.cli.shared import Plugins, Settings, Spec, reporting
from clengine.errors import SpecError

commands = typer.Typer()


@commands.command()
def explain(
    spec: Spec,
    settings: Settings = None,
    plugins: Plugins = None,
    latex: Annotated[bool, typer.Option("--latex", help="Print a LaTeX document.")] = False,
    plan: Annotated[
        bool, typer.Option("--plan", help="Print the statements that a run executes.")
    ] = False,
    kernel: Annotated[
        bool, typer.Option("--kernel", help="Print the text that the numba backend compiles.")
    ] = False,
) -> None:
    """Print a spec's energy, and the motion and learning rule that follow from it."""
    from clengine.analysis.explain import explain

    with reporting():
        if [latex, plan, kernel].count(True) > 1:
            raise SpecError("give only one of --latex, --plan and --kernel.")
        explanation = explain(spec, set=settings or (), plugins=plugins or ())
        if latex:
            text = explanation.latex
        elif plan:
            text = explanation.plan
        elif kernel:
            text = explanation.kernel
        else:
            text = str(explanation)
        # As UTF-8 whatever the locale, which may have no Greek.
        typer.echo(text.encode())
