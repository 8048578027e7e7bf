"""From a file or a dict, with `from`, `--set`, `model` and `sweep`, to validated specs."""

import itertools
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field

from clengine.errors import Fault, SpecError, Worded, unknown, within
from clengine.plugin.base import Catalogue, selected
from clengine.plugin.files import Files
from clengine.plugin.options import LONGEST_NAME, Options, SpecPath, Text, composed
from clengine.plugin.sources import Model
from clengine.spec import yaml_text
from clengine.spec.findings import ALL_VARIANTS, MOST_FAULTY_VARIANTS, Findings, collecting
from clengine.spec.leaves import with_texts
from clengine.spec.partial import validated
from clengine.spec.schema import Spec
from clengine.spec.sweep import Dimension, dimensions
from clengine.spec.tree import Section, assign, from_python, located, merge
from clengine.spec.validation import validate

Source = str | Path | Mapping[str, Any]
Settings = Mapping[str, Any] | Iterable[str]


class ModelChoice(Options):
    model: Annotated[Model, selected("model")] = Field(
        description="A ready-made set of groups and terms. The spec may add to it or override it."
    )


def _or_best(given: Any) -> Any:
    return {"step": "best"} if isinstance(given, str) and given == "best" else given


class StoredStart(Options):
    """One member of a result, with its weights at one step."""

    file: SpecPath = Field(description="The path of a result (`.nc`) or of a spec.")
    at: Annotated[dict[str, Any], BeforeValidator(_or_best, dict[str, Any] | Literal["best"])] = (
        Field(
            {},
            description="The member and the weights to start from. Give a label for each sweep "
            "dimension, and a `step`, which may be `best`.",
        )
    )


@dataclass(frozen=True)
class Variant:
    """One point of a sweep, for all of its seeds."""

    position: dict[str, int]
    spec: Spec
    tree: Section


@dataclass(frozen=True)
class Experiment:
    tree: Section
    dimensions: list[Dimension]
    variants: list[Variant]

    @property
    def name(self) -> str:
        return self.variants[0].spec.name

    def seeds_of(self, variant: Variant) -> np.ndarray:
        for dimension in self.dimensions:
            if not dimension.paths:
                return dimension.labels
        return np.array([variant.spec.seed])


Restore = Callable[[StoredStart, list[Section]], Section]
"""Gives the spec of a stored result. It is told of the specs that will be laid over it."""


def tree_of(given: Any, origin: str = "") -> Any:
    """From Python. A path in it knows the working directory, so a result has it in full."""
    folder = Path.cwd()
    return with_texts(
        from_python(given, origin),
        lambda _, text: text if isinstance(text, Text) else Text.of(text, folder),
    )


def read_tree(source: Source, files: Files, restore: Restore) -> Section:
    """The spec laid over what it starts `from`."""
    if isinstance(source, Mapping):
        tree = source if isinstance(source, Section) else tree_of(source)
        name, chain = "experiment", []
    else:
        tree, name, chain = _read_file(Path(source), files), Path(source).stem, [Path(source)]
    name_origin, name = tree.origins.get("name", tree.origin), tree.get("name", name)
    layers = [tree]
    while (start := layers[-1].get("from")) is not None:
        with located(layers[-1]), within("from"):
            stored = validate(StoredStart, {"file": start} if isinstance(start, str) else start)
            if stored.file.suffix.lower() == ".nc":
                layers.append(restore(stored, layers))
            elif stored.at:
                raise SpecError("'at' applies to a result (.nc), not to a spec.", "at")
            elif stored.file.resolve() in (path.resolve() for path in chain):
                raise SpecError(f"{stored.file.name} starts from itself.")
            else:
                chain.append(stored.file)
                layers.append(_read_file(stored.file, files))
    tree = Section(tree.origin)
    for layer in reversed(layers):
        tree = merge(tree, layer)
    tree.pop("from", None)
    tree.put("name", name if "name" in layers[0] else _name_from(name), name_origin)
    return tree


def _name_from(stem: str) -> str:
    """Whatever a file is called, its stem serves as the name."""
    short = composed(stem)[:64].encode(errors="replace")[:LONGEST_NAME].decode(errors="ignore")
    return re.sub(r"^\W|[^\w ()+,\xa1-\U0010ffff-]|\s$", "_", short)


def _read_file(path: Path, files: Files) -> Section:
    if path.suffix.lower() == ".nc":
        raise SpecError(f"{path} is a result, and this needs a spec. A spec can start 'from' it.")
    tree = yaml_text.read(files.read(path), lambda line: f"{path}:{line}", path.parent.absolute())
    if not isinstance(tree, Section):
        raise SpecError("a spec has keys such as 'groups' and 'energy'.", origin=f"{path}:1")
    return tree


def read_settings(settings: Settings) -> Iterator[tuple[str, Any, str]]:
    """The dotted path, the value and the origin of each."""
    for setting in settings:
        if isinstance(settings, Mapping):
            origin = Worded.of(f"--set {setting}", f"set[{setting!r}]")
            path, value = setting, tree_of(settings[setting], origin)
        else:
            origin = Worded.of(f"--set {setting}", f"set=[{setting!r}]")
            path, equals, text = setting.partition("=")
            if not equals:
                raise SpecError("expected dotted.path=value.", origin=origin)
            value = yaml_text.read(text, lambda _, origin=origin: origin, Path.cwd())  # type: ignore[misc]
        yield composed(path.strip()), value, origin


def apply_settings(tree: Section, settings: Settings) -> Section:
    """`settings` maps dotted paths to values, or lists `dotted.path=value` texts."""
    changed = {}
    with collecting() as findings:
        for path, value, origin in read_settings(settings):
            with findings.noting():
                tree, changed[path] = _with_setting(tree, path, value, origin), origin
        if changed:
            findings.add(_overwritten(tree, changed))
    return tree


def _with_setting(tree: Section, path: str, value: Any, origin: str) -> Section:
    keys = path.split(".")
    if keys[0] == "from":
        raise SpecError("'from' can be given in the spec only.", origin=origin)
    if value is None:
        _check_removal(tree, keys, origin)
    return assign(tree, keys, value, origin)


def _overwritten(tree: Section, changed: dict[str, str]) -> Iterator[Fault]:
    """`changed` has the origin of each path that was set."""
    # The faults of the sweep itself are reported by validation, together with the others.
    for dimension in dimensions(tree, Findings()):
        for path, origin in changed.items():
            if dimension.paths and dimension.overwrites(path):
                name = dimension.name
                start = f"the sweep {name!r} overwrites this. Change its values, or remove it with"
                message = Worded.of(
                    f"{start} --set sweep.{name}=null.", f"{start} set={{'sweep.{name}': None}}."
                )
                yield Fault(message, origin=origin)


def _check_removal(tree: Section, keys: list[str], origin: str) -> None:
    """Removing an entry by a misspelt name would leave it in, unnoticed."""
    kinds = {"sweep": "sweep"} | (
        {} if tree.get("model") else {"groups": "group", "fields": "field", "energy": "term"}
    )
    entries = tree.get(keys[0])
    if len(keys) == 2 and keys[0] in kinds and isinstance(entries, dict) and keys[1] not in entries:
        raise SpecError(unknown(kinds[keys[0]], keys[1], entries), origin=origin)


def expand_model(tree: Section, catalogue: Catalogue) -> Section:
    """The tree with its `model` written out, and without its sweep."""
    own = tree.copy()
    own.pop("sweep", None)
    if (choice := own.pop("model", None)) is None:
        return own
    with located(tree):
        model = validate(ModelChoice, {"model": choice}, catalogue).model
        with within("model"):
            expanded = merge(from_python(model.expand(), tree.origins["model"]), own)
    expanded.origin = tree.origin
    return expanded


def validate_experiment(
    tree: Section, catalogue: Catalogue, findings: Findings | None = None
) -> Experiment:
    """With `findings`, faults go there, and the variants have only what is sound."""
    with collecting(findings) as findings:
        grid = dimensions(tree, findings)
        varied = [dimension for dimension in grid if dimension.paths]
        variants: list[Variant] = []
        for indices in itertools.product(*(range(len(each.labels)) for each in varied)):
            if findings.faults and len(variants) >= MOST_FAULTY_VARIANTS:
                findings.leave_out(*ALL_VARIANTS)
                break
            member, position = tree, {}
            for dimension, index in zip(varied, indices, strict=True):
                member, position[dimension.name] = dimension.apply(member, index), index
            member = _expanded(member, catalogue, findings)
            with findings.located(member):
                variants.append(Variant(position, validated(member, catalogue, findings), member))
    return Experiment(tree, grid, variants)


def _expanded(tree: Section, catalogue: Catalogue, findings: Findings) -> Section:
    try:
        return expand_model(tree, catalogue)
    except SpecError as error:
        findings.add(error.faults)
    # The spec's own groups and terms may only be changes to those of the model.
    findings.leave_out("groups")
    findings.leave_out("fields")
    findings.leave_out("energy")
    return expand_model(assign(tree, ["model"], None, tree.origin), catalogue)
