"""The plugin classes that a result rests on, so that it is never read through other equations."""

import ast
import hashlib
import json
import re
import sys
from collections.abc import Mapping
from typing import Any

from clengine.errors import PLUGIN_OPTION, SpecError
from clengine.plugin.files import Files
from clengine.plugin.loading.registry import Registry
from clengine.result.attributes import Attributes
from clengine.result.fingerprint import fingerprint
from clengine.spec import yaml_text
from clengine.spec.load import Experiment

PYTHON = f"{sys.version_info.major}.{sys.version_info.minor}"
IRRELEVANT = (ast.Import, ast.ImportFrom, ast.Expr)


def of_plugins(registry: Registry, experiment: Experiment, files: Files) -> Attributes:
    """It notes the files of those that the spec names, too. clengine's own are left out."""
    foreign = {key: each for key, each in registry.providers.items() if not each.is_builtin}
    # The tree of a variant has what its model brings in.
    trees = [experiment.tree, experiment.variants[0].tree]
    text = yaml_text.write(trees) if foreign else ""
    classes = []
    for (kind, name), provider in foreign.items():
        if re.search(rf"(?<!\w){re.escape(name)}(?!\w)", text):
            is_in_file = _is_all_in_file(registry, kind, name)
            classes.append(
                {
                    "kind": kind,
                    "type": name,
                    "from": provider.origin,
                    "code": _digest(registry, kind, name) if is_in_file else None,
                    "definition": fingerprint(_declared(registry, kind, name)),
                    "python": PYTHON,
                }
            )
            if source := registry.sources.get((kind, name)):
                files.note(source)
    return {"plugin_versions": json.dumps(registry.versions), "plugin_classes": json.dumps(classes)}


def changed_class(of_run: Mapping[Any, Any], registry: Registry) -> str:
    """What to say if one has been edited since. One that is missing is refused."""
    for used in json.loads(of_run["plugin_classes"]):
        kind, name = used["kind"], used["type"]
        what = f"the {kind} {name!r} of {used['from']}"
        if name not in registry.catalogue[kind]:
            problem = f"this result was made with {what}. Install it, or give "
            raise SpecError(PLUGIN_OPTION.between(problem, "."))
        advice = "Give the plugin as it was."
        has_file = used["code"] and _is_all_in_file(registry, kind, name)
        if has_file or "definition" not in used:  # format 1 has none
            is_same = not used["code"] or _digest(registry, kind, name) in (None, used["code"])
        else:
            is_same = used["definition"] == fingerprint(_declared(registry, kind, name))
            if used["python"] != PYTHON:
                advice = f"It is known by its bytecode, so give it under Python {used['python']}."
        if not is_same:
            return f"{what} has changed since this result was made. {advice}"
    return ""


def _declared(registry: Registry, kind: str, name: str) -> type:
    """As its author wrote it. The catalogue has a subclass that guards it."""
    return registry.catalogue[kind][name].__bases__[0]


def _is_all_in_file(registry: Registry, kind: str, name: str) -> bool:
    """Not so for a class that `exec` or a function made, although its module has a file."""
    provider, source = registry.providers[kind, name], registry.sources.get((kind, name))
    if not source or source.suffix != ".py":
        return False
    if provider.file or provider.distribution:
        return True
    own = _declared(registry, kind, name).__qualname__
    nodes = ast.parse(source.read_bytes()).body
    return any(isinstance(node, ast.ClassDef) and node.name == own for node in nodes)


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
