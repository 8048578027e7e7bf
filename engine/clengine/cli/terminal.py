"""What a run shows in the terminal."""

import math
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np

from clengine.execution import Progress
from clengine.result.attributes import main_score
from clengine.result.store import Store
from clengine.running.activity import Activity

MOST_READ = 2**22


@contextmanager
def progress_bar(name: str, quiet: bool) -> Iterator[tuple[Progress | None, Activity | None]]:
    if quiet:
        yield None, None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TextColumn("{task.fields[note]}"),
        progress.TextColumn("{task.fields[activity]}"),
    )
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(name, total=1, note="", activity="starting")

        def note(loss: float) -> str:
            return "" if math.isnan(loss) else f"mean loss {loss:.3g}"

        yield (
            lambda done, loss: bar.update(task, completed=done, note=note(loss)),
            lambda words: bar.update(task, activity=words),
        )
        bar.update(task, completed=1, activity="")


def summary(store: Store, path: Path, seconds: float, unsettled: str) -> str:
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
    if unsettled:
        lines["unsettled"] = unsettled
    lines["time"] = f"{seconds:.1f} s on {store.of_run['backend']}"
    lines["result"] = str(path)
    width = max(map(len, lines))
    return "\n".join(f"{label:<{width}}  {text}" for label, text in lines.items())


def _blocks(store: Store, name: str) -> Iterator[np.ndarray]:
    """Along the last axis, so that no long record is in memory at once."""
    *others, length = store.layout.members, *store.layout.shape(name)
    stride = max(1, MOST_READ // max(math.prod(others), 1))
    for first in range(0, length, stride):
        yield store.read(name, [*[slice(None)] * len(others), slice(first, first + stride)])


def _ends(store: Store, members: np.ndarray, name: str, share: float = 0) -> tuple[float, float]:
    """The means of this share of the members' first and last values, padding apart."""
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
    known, count = np.isfinite(rows), max(1, int(share * rows.shape[1]))
    first, last = known.cumsum(axis=1) <= count, known[:, ::-1].cumsum(axis=1)[:, ::-1] <= count
    means = [rows.mean(axis=1, where=known & end) for end in (first, last)]
    return float(np.median(means[0])), float(np.median(means[1]))
