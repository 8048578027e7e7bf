"""The attributes of a result's variables, and reading those of the run."""

import json
from collections.abc import Container, Mapping
from typing import Any

from clengine.result.layout import Layout

Attributes = dict[str, Any]
HELD_OUT_KEYS = {"test": "held_out", "validation": "held_out_for_validation"}
"""Where the attribute `encodings` lists the rows that a `fraction` chose for each set."""


def of_variables(layout: Layout) -> dict[str, Attributes]:
    """Of the coordinates too."""
    found = {
        dim: {"long_name": layout.long_names[dim]} for dim in layout.swept | layout.coordinates
    }
    for name, shape in layout.pictures.items():
        if name in found:
            found[name]["shape"] = json.dumps(shape)
    for name, names in layout.names.items():
        found[name] = {"long_name": f"node name in {names.dims[-1]}"}
    return found | {name: {"long_name": v.long_name} for name, v in layout.variables.items()}


def main_score(label: str, variables: Container[Any], of_run: Mapping[Any, Any]) -> str | None:
    """The variable that best sums up a set such as `test`: its accuracy, or else its loss."""
    names = [f"{label}_accuracy", f"{label}_loss"]
    # Format 1 stored an accuracy for a regression too.
    if not json.loads(of_run["encodings"])["distinct"][0].get("has_classes", True):
        names = names[1:]
    return next((name for name in names if name in variables), None)
