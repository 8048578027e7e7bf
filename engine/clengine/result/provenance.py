"""The plugin classes that a result rests on, so that it is never read through other equations."""

from __future__ import annotations

import ast
import hashlib
import json
import re
from typing import TYPE_CHECKING

from clengine.errors import SpecError
from clengine.plugin.loading.registry import Registry
from clengine.result.attributes import Attributes
from clengine.running.job import Job
from clengine.spec import yaml_text

if TYPE_CHECKING:
    import xarray as xr

IRRELEVANT = (ast.Import, ast.ImportFrom, ast.Expr)


def of_plugins(registry: Registry, job: Job) -> Attributes:
    """It notes the files of those that the spec names, too. clengine's own are left out."""
    foreign = {key: each for key, each in registry.providers.items() if not each.is_builtin}
    # The tree of a variant has what its model brings in.
    trees = [job.experiment.tree, job.experiment.variants[0].tree]
    text = yaml_text.write(trees) if foreign else ""
    classes = []
    for (kind, name), provider in foreign.items():
        if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text):
            code = _digest(registry, kind, name)
            classes.append({"kind": kind, "type": name, "from": provider.origin, "code": code})
            if source := registry.sources.get((kind, name)):
                job.files.note(source)
    return {"plugin_versions": json.dumps(registry.versions), "plugin_classes": json.dumps(classes)}


def changed_class(result: xr.Dataset, registry: Registry) -> str:
    """What to say if one has been edited since. One that is missing is refused."""
    for used in json.loads(result.attrs["plugin_classes"]):
        kind, name = used["kind"], used["type"]
        what = f"the {kind} {name!r} of {used['from']}"
        if name not in registry.catalogue[kind]:
            raise SpecError(f"this result was made with {what}. Install it, or give --plugin.")
        if used["code"] and _digest(registry, kind, name) not in (None, used["code"]):
            return f"{what} has changed since this result was made. Give the plugin as it was."
    return ""


def _digest(registry: Registry, kind: str, name: str) -> str | None:
    """Of its file's code without imports, hooks and unrelated classes, which may well be added."""
    if not (source := registry.sources.get((kind, name))) or source.suffix != ".py":
        return None
    own = {base.__name__ for base in registry.catalogue[kind][name].__mro__}
    code = source.read_bytes()
    lines, kept = code.splitlines(), []
    for node in ast.parse(code).body:
        label = getattr(node, "name", "")
        is_other = isinstance(node, ast.ClassDef) and label not in own
        if not (is_other or label.startswith("clengine_") or isinstance(node, IRRELEVANT)):
            kept += [line.rstrip() for line in lines[node.lineno - 1 : node.end_lineno]]
    return hashlib.sha256(b"\n".join(filter(None, kept))).hexdigest()
