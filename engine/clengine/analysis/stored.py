"""Opening one member of a result for analysis."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from clengine.errors import SpecError, within
from clengine.job.timetable import weights_size
from clengine.plugin.loading.registry import Registry, discover
from clengine.plugin.sources import Patterns
from clengine.restoring.member import Member
from clengine.result.files import read
from clengine.result.provenance import changed_class
from clengine.running.driver import Driver
from clengine.running.observers import AT_ONCE, Observer, Scorer
from clengine.spec import yaml_text
from clengine.spec.load import tree_of

Result = str | Path | xr.Dataset
Labels = Mapping[str, Any] | Iterable[str]

MOST_SIDE_BY_SIDE = 256


def member_of(result: Result, at: Labels, plugins: Iterable[object], sources: Any = None) -> Member:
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
    return at if isinstance(at, Mapping) else dict(map(_label, at))


def _label(text: str) -> tuple[str, Any]:
    name, equals, label = text.partition("=")
    if not equals:
        raise SpecError(f"expected name=label, such as seed=3, not {text!r}.")
    return name.strip(), yaml_text.read(label, lambda _: f"--at {text}", Path.cwd())


def scorer_of(member: Member) -> Scorer:
    """It takes up to `usual_copies` sets of weights at a time."""
    cohort = member.cohort
    size = weights_size(cohort.system)
    copies = int(np.clip(AT_ONCE // size, 1, MOST_SIDE_BY_SIDE))
    return Scorer(
        cohort, member.backend, cohort.family.routine("score", cohort.counts.patterns), copies
    )


def outputs(
    observer: Observer, driver: Driver, count: int, own: np.ndarray | None = None
) -> dict[str, np.ndarray]:
    """By member, step and pattern, for the first `count` training patterns or each step's `own`."""
    driver.bind_data(observer.cohort.setup.data.train)
    return observer.each_pattern(driver, count, own)


def repeated_pattern(member: Member, pattern: int, times: int) -> Patterns:
    train = member.cohort.setup.data.train
    check_whole("pattern", pattern, 0, len(train) - 1)
    return train.taken([pattern] * times)


def check_whole(name: str, value: object, low: int, high: int) -> None:
    if not isinstance(value, int | np.integer) or not low <= value <= high:
        raise SpecError(f"expected a whole number from {low} to {high:,}, not {value!r}.", name)
