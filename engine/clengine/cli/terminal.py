"""What a run shows in the terminal."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import xarray as xr

from clengine.execution import Progress
from clengine.result.attributes import main_score

MOST_READ = 2**22


@contextmanager
def progress_bar(name: str, quiet: bool) -> Iterator[Progress | None]:
    if quiet:
        yield None
        return
    from rich import progress
    from rich.console import Console

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TextColumn("{task.fields[note]}"),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True)) as bar:
        task = bar.add_task(name, total=1, note="compiling")

        def note(loss: float) -> str:
            return "" if math.isnan(loss) else f"mean loss {loss:.3g}"

        yield lambda done, loss: bar.update(task, completed=done, note=note(loss))
        bar.update(task, completed=1)


def summary(result: xr.Dataset, path: Path, seconds: float) -> str:
    """For a sweep, each figure is the median over the members that finished."""
    status = result["status"].values.ravel()
    done = status == "done"

    def ends(values: xr.DataArray, share: float = 0) -> tuple[float, float]:
        """The means of this share of each member's first and last values, padding apart."""
        rows = _sampled(values).mean(["pattern"] * ("pattern" in values.dims)).values
        rows = rows.reshape(len(status), -1)[done]
        count = max(1, int(share * rows.shape[1]))
        rows = rows[np.isfinite(rows).any(axis=1)]  # a member may have no steps at all
        if not len(rows):
            return math.nan, math.nan
        known = np.isfinite(rows)
        first, last = known.cumsum(axis=1) <= count, known[:, ::-1].cumsum(axis=1)[:, ::-1] <= count
        means = [rows.mean(axis=1, where=known & end) for end in (first, last)]
        return float(np.median(means[0])), float(np.median(means[1]))

    lines = {}
    if len(status) > 1:
        counts = ", ".join(
            f"{n:,} {word}" for word, n in zip(*np.unique(status, return_counts=True), strict=True)
        )
        lines["members"] = f"{counts} (figures are medians)"
    if result.sizes.get("step"):
        lines["steps"] = f"{int(result['steps_done'].max()):,}"
        lines["loss"] = "{:.3g} at the start, {:.3g} at the end".format(*ends(result["loss"], 0.01))
    elif "trajectory_energy" in result:
        energy = result["trajectory_energy"]
        lines["energy"] = "{:.6g} at the start, {:.6g} at the end".format(*ends(energy))
    score = main_score(result.attrs)
    for label in (label for label in ("train", "test") if f"{label}_{score}" in result):
        last = ends(result[f"{label}_{score}"])[1]
        lines[f"{label} {score}"] = f"{last:{'.2%' if score == 'accuracy' else '.3g'}} at the end"
    missed = result.get("unconverged", result.get("trajectory_unconverged"))
    if missed is not None:
        axis = "step" if "step" in missed.dims else "pattern"
        stride = max(1, MOST_READ * missed.sizes[axis] // max(missed.size, 1))
        blocks = (
            missed[{axis: slice(k, k + stride)}] for k in range(0, missed.sizes[axis], stride)
        )
        count = sum(int(block.sum()) for block in blocks)
        lines["unconverged"] = f"{count:,} relaxations missed the tolerance"
        lines["unconverged"] += " (they reached dynamics.duration first)" * bool(count)
    lines["time"] = f"{seconds:.1f} s on {result.attrs['backend']}"
    lines["result"] = str(path)
    width = max(map(len, lines))
    return "\n".join(f"{label:<{width}}  {text}" for label, text in lines.items())


def _sampled(values: xr.DataArray) -> xr.DataArray:
    """Of a very long record, evenly spaced values and the last."""
    axis, stride = values.dims[-1], values.size // MOST_READ
    if stride < 2:
        return values.compute()
    return xr.concat([values[{axis: slice(0, -1, stride)}], values[{axis: slice(-1, None)}]], axis)
