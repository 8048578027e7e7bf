"""Opening one member of a result, as a caller names it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

from clengine.errors import SpecError, Worded, within
from clengine.plugin.loading.registry import Registry, discover
from clengine.restoring.member import Member, Step
from clengine.result.best import BEST
from clengine.result.files import read
from clengine.result.provenance import changed_class
from clengine.spec import yaml_text
from clengine.spec.load import tree_of

if TYPE_CHECKING:
    import xarray as xr

Labels = Mapping[str, Any] | Iterable[str]


def member_of(
    result: str | Path | xr.Dataset, at: Labels, plugins: Iterable[object], sources: Any = None
) -> Member:
    """`at` maps each sweep dimension to a label, or lists `name=label` texts."""
    dataset = read(result)
    with within("at"):
        labels = labels_of(at)
    return Member(dataset, labels, registry_of(dataset, plugins), tree_of(sources))


def registry_of(result: xr.Dataset, plugins: Iterable[object]) -> Registry:
    registry = discover(plugins)
    if change := changed_class(result.attrs, registry):
        raise SpecError(change)
    return registry


def labels_of(at: Labels) -> Mapping[str, Any]:
    """The bare word `best` stands for `step=best`."""
    if isinstance(at, Mapping):
        return at
    return dict(map(_label, [at] if isinstance(at, str) else at))


def labels_and_step(at: Labels) -> tuple[dict[str, Any], Step]:
    with within("at"):
        labels = dict(labels_of(at))
    step = labels.pop("step", None)
    return labels, step


def _label(text: str) -> tuple[str, Any]:
    if text == BEST:
        return "step", BEST
    name, equals, label = text.partition("=")
    if not equals:
        raise SpecError(f"expected name=label, such as seed=3, not {text!r}.")
    origin = Worded.of(f"--at {text}", f"at={text!r}")
    return name.strip(), yaml_text.read(label, lambda _: origin, Path.cwd())
