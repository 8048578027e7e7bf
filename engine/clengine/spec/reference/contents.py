"""The sections of the reference, read from the JSON Schema. All their text is Markdown."""

import json
import re
from dataclasses import dataclass

from clengine.spec.json_schema import Json

# In the order of the page: a definition of the schema, and the title of its section.
TITLES = {
    "Group": "group",
    "activation": "activation",
    "field": "field",
    "term": "term",
    "parameter": "parameter",
    "Normal": "normal",
    "Uniform": "uniform",
    "File": "file",
    "InitialDistance": "initial distance",
    "graph": "graph",
    "EdgeFile": "edges from a file",
    "EdgesOfTerm": "edges of a term",
    "model": "model",
    "TimePath": "path",
    "data_source": "data source",
    "Selection": "rows from a file",
    "Split": "test rows",
    "HeldOut": "held out",
    "Augment": "augment",
    "Fitted": "fitted",
    "Dynamics": "dynamics",
    "flow": "flow",
    "integrator": "integrator",
    "Learning": "learning",
    "rule": "rule",
    "optimizer": "optimizer",
    "Stop": "stop",
    "Metrics": "metrics",
    "Record": "record",
    "SweepEntry": "sweep entry",
    "StoredStart": "stored start",
}
ONLY_IN_PYTHON = "SparseMatrix"
# Definitions that are said in words, as their schema is recursive or too long to spell out.
WORDINGS = {
    "value": "number, list, [normal](#normal), [uniform](#uniform) or [file](#file)",
    "formula": "[formula](spec.md#formulas)",
    "numbers": "number or list",
    "bounds": "`[low, high]`",
    "edges": "list of rows, [edges from a file](#edges-from-a-file) or [graph](#graph)",
    ONLY_IN_PYTHON: "sparse matrix",
}
JSON_TYPES = {
    "integer": "whole number",
    "string": "text",
    "boolean": "`true` or `false`",
    "array": "list",
    "object": "mapping",
}
BY_NAME = "by name: "


@dataclass(frozen=True)
class Key:
    name: str
    holds: str
    """What may be written for it, with a link to each section that describes such a thing."""
    default: str
    """Empty if leaving the key out means that there is none."""
    is_required: bool
    meaning: str

    @property
    def linked_titles(self) -> list[str]:
        return re.findall(r"\[([^][]+)\]\(#", self.holds)

    @property
    def has_named_entries(self) -> bool:
        """Whether the user's own names come next in a path, as they do after `groups`."""
        return self.holds.startswith(BY_NAME)


@dataclass(frozen=True)
class Section:
    """A set of keys, such as `learning` or `resistor`, or a choice of types, such as `term`."""

    title: str
    description: str = ""
    keys: tuple[Key, ...] = ()
    types: tuple["Section", ...] = ()


@dataclass(frozen=True)
class Contents:
    top: Section
    """The keys at the top level of a spec."""
    sections: dict[str, Section]
    """By title."""


def contents(schema: Json) -> Contents:
    definitions = schema["definitions"]
    # The options of a plugin may have nested sets of their own.
    nested = {
        name: name.lower()
        for name, definition in definitions.items()
        if "properties" in definition and "." not in name and name not in {*TITLES, ONLY_IN_PYTHON}
    }
    reader = _Reader(definitions, TITLES | nested)
    sections = {title: reader.section(name) for name, title in reader.titles.items()}
    return Contents(reader.options("spec", schema, may_require=False), sections)


@dataclass(frozen=True)
class _Reader:
    definitions: Json
    titles: dict[str, str]

    def section(self, name: str) -> Section:
        types = tuple(
            self.options(key.partition(".")[2], definition)
            for key, definition in self.definitions.items()
            if key.startswith(f"{name}.")
        )
        if types:
            return Section(self.titles[name], types=types)
        # A parameter has shorthands too. Its full form is the first that has keys.
        forms = self.definitions[name].get("anyOf", [self.definitions[name]])
        return self.options(self.titles[name], next(f for f in forms if "properties" in f))

    def options(self, title: str, schema: Json, may_require: bool = True) -> Section:
        keys = tuple(
            Key(
                name,
                self.holds(option),
                _as_yaml(option.get("default")),
                is_required=may_require and "default" not in option,
                meaning=" ".join(option.get("description", "").split()),
            )
            for name, option in schema["properties"].items()
            if name != "type"
        )
        return Section(title, schema.get("description", ""), keys)

    def holds(self, schema: Json) -> str:
        if "$ref" in schema:
            name = schema["$ref"].rpartition("/")[2]
            if title := self.titles.get(name):
                return f"[{title}](#{title.replace(' ', '-')})"
            return WORDINGS.get(name) or self.holds(self.definitions[name])
        if forms := schema.get("anyOf", schema.get("allOf")):
            return " or ".join(self.holds(form) for form in forms if form.get("type") != "null")
        if "enum" in schema or "const" in schema:
            return ", ".join(f"`{word}`" for word in schema.get("enum") or [schema["const"]])
        if isinstance(entry := schema.get("additionalProperties"), dict):
            return BY_NAME + self.holds(entry)
        declared = schema.get("type", "anything")
        kinds: list[str] = declared if isinstance(declared, list) else [declared]
        return " or ".join(JSON_TYPES.get(kind, kind) for kind in kinds)


def _as_yaml(default: object) -> str:
    if default in (None, {}, []):
        return ""
    return re.sub(r'"|\.0\b', "", json.dumps(default, ensure_ascii=False))
