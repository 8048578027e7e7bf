"""What a user starts from when writing specs."""

import importlib.resources
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from clengine.plugin.loading.registry import discover
from clengine.spec.json_schema import json_schema
from clengine.spec.reference.contents import contents
from clengine.spec.reference.lookup import lookup
from clengine.spec.reference.page import page
from clengine.spec.reference.text import overview, text

SCHEMA_FILE = "clengine.schema.json"


def schema(plugins: Iterable[object] = ()) -> dict[str, Any]:
    """The JSON Schema of a spec, with the options of the installed plugins and of `plugins`."""
    return json_schema(discover(plugins).catalogue)


def reference(topic: str = "", plugins: Iterable[object] = ()) -> str:
    """The part of the reference that `topic` names, as plain text, or else the top-level keys.

    A topic is a key, a type or a dotted path, such as `learning`, `resistor` or `learning.reset`.
    """
    whole = contents(schema(plugins))
    return text(whole, lookup(whole, topic)) if topic else overview(whole)


def reference_page(plugins: Iterable[object] = ()) -> str:
    """The whole reference in Markdown, as docs/reference.md has it."""
    return page(contents(schema(plugins)))


def init(folder: str | Path = "specs", plugins: Iterable[object] = ()) -> dict[Path, bool]:
    """Write the shipped specs, and a fresh schema to which their first line points an editor.

    Returns each path, and False if it was there already and is kept.
    """
    checkout = Path(__file__).parents[2]
    is_editable = (checkout / "engine" / "clengine").is_dir() and (checkout / "specs").is_dir()
    shipped = checkout / "specs" if is_editable else importlib.resources.files("clengine_specs")
    as_json, target = json.dumps(schema(plugins), indent=2), Path(folder) / SCHEMA_FILE
    Path(folder).mkdir(parents=True, exist_ok=True)
    target.write_text(as_json + "\n", "utf-8")
    written = {target: True}
    for source in sorted(shipped.iterdir(), key=str):
        if not source.name.endswith((".yaml", ".csv")):
            continue
        path = Path(folder) / source.name
        written[path] = not path.exists()
        if written[path]:
            content = source.read_bytes()
            if path.suffix == ".yaml":
                content = f"# yaml-language-server: $schema={SCHEMA_FILE}\n".encode() + content
            path.write_bytes(content)
    return written
