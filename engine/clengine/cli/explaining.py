"""The command that shows the equations of a spec."""

from typing import Annotated

import typer

from clengine.cli.shared import Plugins, Settings, Spec, reporting

commands = typer.Typer()


@commands.command()
def explain(
    spec: Spec,
    settings: Settings = None,
    plugins: Plugins = None,
    latex: Annotated[bool, typer.Option("--latex", help="Print a LaTeX document.")] = False,
) -> None:
    """Print a spec's energy, and the motion and learning rule that follow from it."""
    from clengine.analysis.explain import explain

    with reporting():
        explanation = explain(spec, set=settings or (), plugins=plugins or ())
        # As UTF-8 whatever the locale, which may have no Greek.
        typer.echo((explanation.latex if latex else str(explanation)).encode())
