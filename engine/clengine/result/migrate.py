"""Going on with a run that another version of clengine began."""

import importlib.metadata
from collections.abc import Mapping
from typing import Any

import numpy as np

from clengine.result.attributes import Attributes
from clengine.result.checkpoint import TYING
from clengine.result.collect import Collector
from clengine.result.layout import FORMAT_VERSION
from clengine.result.shards import Record


def is_of_this_version(of_run: Mapping[Any, Any]) -> bool:
    """Whether this version wrote the file, whichever began the run."""
    is_own = of_run["clengine_version"] == importlib.metadata.version("clengine")
    return bool(is_own and of_run["format_version"] == FORMAT_VERSION)


def other_maker(of_run: Mapping[Any, Any]) -> str | None:
    """The version that did some of a result's steps, unless they are all of this one."""
    if is_of_this_version(of_run):
        return of_run.get("begun_by")
    return of_run.get("begun_by", of_run["clengine_version"])


def extended_attributes(earlier: Attributes, now: Attributes) -> Attributes:
    maker = other_maker(earlier)
    return now if maker is None else now | {"begun_by": maker}


def migrated_attributes(earlier: Attributes, now: Attributes) -> Attributes:
    """Of a copy in the present format, to which the checkpoint of the original still belongs."""
    return extended_attributes(earlier, now) | {key: earlier[key] for key in TYING}


def drop_accuracy_of_bits(collector: Collector) -> None:
    """Format 1 scored several bits as if they were one-hot, so those records are no accuracy."""
    for part in collector.layout.parts:
        for name in ("train_accuracy", "test_accuracy"):
            if part.scores_bits and name in part.variables:
                unknown = np.full((1, len(part.marks["epoch"])), np.nan)
                collector.put(part, range(len(part.members)), Record(name, unknown))
