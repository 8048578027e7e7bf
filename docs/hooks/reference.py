"""A mkdocs hook that adds `reference.md`, written from the JSON Schema of a spec."""

import json
import re
from collections.abc import Iterator
from typing import Any

Json = dict[str, Any]

# A heading, and the definition that it describes. One in lower case is a choice of types.
SECTIONS = {
    "group": "Group",
    "activation": "activation",
    "field": "field",
    "edges of a term": "EdgesOfTerm",
    "term": "term",
    "graph": "graph",
    "model": "model",
    "path": "TimePath",
    "dynamics": "Dynamics",
    "flow": "flow",
    "integrator": "integrator",
    "data source": "data_source",
    "rows from a file": "Selection",
    "test rows": "Split",
    "augment": "Augment",
    "held out": "HeldOut",
    "fitted": "Fitted",
    "learning": "Learning",
    "rule": "rule",
    "optimizer": "optimizer",
    "stop": "Stop",
    "metrics": "Metrics",
    "record": "Record",
    "sweep entry": "SweepEntry",
    "stored start": "StoredStart",
    "parameter": "parameter",
    "normal": "Normal",
    "uniform": "Uniform",
    "file": "File",
}
LINKS = {name: f"[{title}](#{title.replace(' ', '-')})" for title, name in SECTIONS.items()} | {
    "value": "[value](spec.md#values-parameters-formulas)",
    "formula": "[formula](spec.md#values-parameters-formulas)",
}
TYPES = {"integer": "whole number", "string": "text", "boolean": "`true` or `false`"}
TYPES |= {"array": "list", "object": "mapping"}


def on_files(files: Any, config: Any) -> Any:
    from mkdocs.structure.files import File

    from clengine import schema

    files.append(File.generated(config, "reference.md", content=page(schema())))
    return files


def page(schema: Json) -> str:
    return "\n\n".join(block for block in _blocks(schema) if block) + "\n"


def _blocks(schema: Json) -> Iterator[str]:
    defs = schema["definitions"]
    yield "# Spec reference"
    yield "Every key and type, from `clengine schema`. [The spec](spec.md) has the syntax."
    yield _table(schema, defs, lacking="")
    for title, name in SECTIONS.items():
        yield f"## {title}"
        if types := [key for key in defs if key.startswith(f"{name}.")]:
            for key in types:
                yield f"### `{key.partition('.')[2]}`"
                yield from (defs[key]["description"], _table(defs[key], defs))
        else:
            own = next(form for form in defs[name].get("anyOf", [defs[name]]) if "type" in form)
            yield from (own["description"], _table(own, defs))


def _table(options: Json, defs: Json, lacking: str = "required") -> str:
    rows = [
        f"| `{key}` | {_holds(each, defs)} | {_default(each, lacking)} | {each['description']} |"
        for key, each in options["properties"].items()
        if key != "type"
    ]
    head = ["| key | holds | default | meaning |", "|---|---|---|---|"]
    return "\n".join(head + rows) if rows else ""


def _default(option: Json, lacking: str) -> str:
    if "default" not in option:
        return lacking
    if option["default"] in (None, {}, []):
        return ""
    return "`" + re.sub(r'"|\.0\b', "", json.dumps(option["default"])) + "`"


def _holds(schema: Json, defs: Json) -> str:
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        return LINKS.get(name) or _holds(defs[name], defs)
    if forms := schema.get("anyOf", schema.get("allOf")):
        return " or ".join(_holds(form, defs) for form in forms if form.get("type") != "null")
    if "enum" in schema or "const" in schema:
        return ", ".join(f"`{word}`" for word in schema.get("enum") or [schema["const"]])
    if isinstance(inner := schema.get("additionalProperties"), dict):
        return f"by name: {_holds(inner, defs)}"
    kinds = schema.get("type", "anything")
    kinds = kinds if isinstance(kinds, list) else [kinds]
    return " or ".join(TYPES.get(kind, kind) for kind in kinds)
