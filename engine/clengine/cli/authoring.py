"""The commands that help to write specs."""

import json
from typing import Annotated

import typer

import clengine
from clengine.cli.shared import Plugins, reporting
from clengine.errors import SpecError

commands = typer.Typer()


@commands.command()
def init(plugins: Plugins = None) -> None:
    """Write the shipped specs to ./specs, with a schema for editors. Existing specs are kept."""
    with reporting():
        for path, written in clengine.init(plugins=plugins or ()).items():
            typer.echo(f"{'wrote' if written else 'kept '} {path}")


@commands.command("help")
def show_reference(
    topic: Annotated[
        str,
        typer.Argument(
            help="A key, a type or a path, such as learning, resistor or learning.reset.",
            metavar="[TOPIC]",
            show_default=False,
        ),
    ] = "",
    plugins: Plugins = None,
    markdown: Annotated[
        bool, typer.Option("--markdown", help="Print the whole reference as Markdown.")
    ] = False,
) -> None:
    """Explain a key or a type of a spec, with its options and their defaults."""
    from clengine.authoring import reference, reference_page

    with reporting():
        if markdown and topic:
            raise SpecError("--markdown prints the whole reference, so it takes no topic.")
        text = reference_page(plugins or ()) if markdown else reference(topic, plugins or ())
        # As UTF-8 whatever the locale, which may have no Greek.
        typer.echo(text.encode())


@commands.command()
def schema(plugins: Plugins = None) -> None:
    """Print the JSON Schema of a spec, with the options of every plugin."""
    with reporting():
        typer.echo(json.dumps(clengine.schema(plugins or ()), indent=2))
