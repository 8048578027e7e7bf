"""The few lines that tell how a run has gone."""

import math
import warnings
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from clengine.result.attributes import main_score
from clengine.result.best import STEPS_BEST
from clengine.result.store import Store

MOST_READ = 2**22


def summary(store: Store, path: str | Path | None, seconds: float, unsettled: str) -> str:
    """For a sweep, each figure is the median over the members that finished."""
    status, variables, lines = store.read("status").astype(str), store.layout.variables, {}
    if len(status) > 1:
        counts = ", ".join(
            f"{n:,} {word}" for word, n in zip(*np.unique(status, return_counts=True), strict=True)
        )
        lines["members"] = f"{counts} (figures are medians)"
    ends = partial(_ends, store, status == "done")
    if len(store.layout.coordinates.get("step", ())):
        lines["steps"] = f"{store.read('steps_done').max():,}"
        if stopped := _stopped(store, status):
            lines["stopped"] = stopped
        curve = "loss" if "loss" in variables else "energy"
        lines[curve] = "{:.3g} at the start, {:.3g} at the end".format(*ends(curve, 0.01))
    elif "time" in store.layout.coordinates:
        lines["energy"] = "{:.6g} at the start, {:.6g} at the end".format(
            *ends("trajectory_energy")
        )
    for label in ("train", "validation", "test"):
        if name := main_score(label, variables, store.of_run):
            form = ".2%" if name.endswith("accuracy") else ".3g"
            lines[name.replace("_", " ")] = f"{ends(name)[1]:{form}} at the end"
            if (at_best := _at_best(store, status == "done", name)) is not None:
                lines[name.replace("_", " ")] += f", {at_best:{form}} with the best weights"
    if STEPS_BEST in variables:
        steps = store.read(STEPS_BEST)[status == "done"]
        if len(steps := steps[np.isfinite(steps)]):
            lines["best weights"] = f"after step {np.median(steps):,.0f}"
    if unsettled:
        lines["unsettled"] = unsettled
    lines["time"] = f"{seconds:.1f} s on {store.of_run['backend']}"
    if path is not None:
        lines["result"] = str(path)
    width = max(map(len, lines))
    return "\n".join(f"{label:<{width}}  {text}" for label, text in lines.items())


def _stopped(store: Store, status: np.ndarray) -> str:
    """When members met `learning.stop`, if any did before their last step."""
    done, planned = store.read("steps_done"), np.zeros(len(status), np.int64)
    for part in store.layout.parts:
        planned[part.members] = part.marks["snapshot"].last
    early = (status == "done") & (done < planned)
    if not early.any():
        return ""
    if len(status) == 1:
        return f"early, by learning.stop; the limit was {planned[0]:,} steps"
    return f"{early.sum():,} early, after {done[early].min():,} to {done[early].max():,} steps"


def _at_best(store: Store, members: np.ndarray, name: str) -> float | None:
    """The median of a score at the epoch of each member's best weights, if any has those."""
    if STEPS_BEST not in store.layout.variables:
        return None
    epochs = np.where(members, store.read(STEPS_BEST), np.nan)
    for part in store.layout.parts:
        epochs[part.members] /= part.marks["epoch"].every if name in part.variables else np.nan
    found, first = [], 0
    for block in _blocks(store, name):
        (own,) = np.nonzero((first <= epochs) & (epochs < first + block.shape[1]))
        found.append(block[own, epochs[own].astype(int) - first])
        first += block.shape[1]
    values = np.concatenate(found)
    return float(np.median(values)) if len(values) else None


def _blocks(store: Store, name: str) -> Iterator[np.ndarray]:
    """Along the last axis, so that no long record is in memory at once."""
    *others, length = store.layout.members, *store.layout.shape(name)
    stride = max(1, MOST_READ // max(math.prod(others), 1))
    for first in range(0, length, stride):
        yield store.read(name, [*[slice(None)] * len(others), slice(first, first + stride)])


def _ends(store: Store, members: np.ndarray, name: str, fraction: float = 0) -> tuple[float, float]:
    """The means of this fraction of the members' first and last values, padding apart."""
    dims, shape = store.layout.variables[name].dims, store.layout.shape(name)
    stride = store.layout.members * math.prod(shape) // MOST_READ + 1
    # Of a very long record: the first value of each block, the last, and evenly spaced ones.
    samples = [
        block[members][..., np.union1d(np.arange(0, block.shape[-1], stride), block.shape[-1] - 1)]
        for block in _blocks(store, name)
    ]
    values = np.concatenate(samples, axis=-1)
    if "pattern" in dims:
        with warnings.catch_warnings(action="ignore"):  # of padding alone
            values = np.nanmean(values, axis=1 + dims.index("pattern"))
    rows = values.reshape(len(values), -1)
    rows = rows[np.isfinite(rows).any(axis=1)]  # a member may have no steps at all
    if not len(rows):
        return math.nan, math.nan
    known = np.isfinite(rows)
    count = np.maximum(1, fraction * known.sum(axis=1, keepdims=True))
    first, last = known.cumsum(axis=1) <= count, known[:, ::-1].cumsum(axis=1)[:, ::-1] <= count
    means = [rows.mean(axis=1, where=known & end) for end in (first, last)]
    return float(np.median(means[0])), float(np.median(means[1]))
