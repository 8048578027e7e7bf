"""The sweeps over a periodic path, laid end to end as the motion of a delayed network."""

from collections.abc import Iterable

import numpy as np
import xarray as xr

from clengine.analysis.stored import Result
from clengine.errors import SpecError
from clengine.plugin.dynamics import Solver
from clengine.restoring.opening import Labels, member_of


def unroll(result: Result, *, at: Labels = (), plugins: Iterable[object] = ()) -> xr.Dataset:
    """The stored states, inputs and targets, with one `time` in place of `time` and `point`.

    Each sweep renews the points in order from the latest values of the others, which is one period
    of the motion. The period before time 0 is the history that it starts from.
    """
    member = member_of(result, at, plugins)
    cohort, path = member.outline, member.spec.path
    solver = cohort.system.integrator
    if not path or path.ends != "periodic":
        raise SpecError("only a run on a periodic path can be unrolled.")
    if not isinstance(solver, Solver) or solver.finds_saddles:
        raise SpecError(f"{solver.type} moves all points at once, so it gives no motion in time.")
    sweeps = np.arange(cohort.counts.longest_phase + 1)
    has_all = "time" in member.result.coords and np.isin(sweeps, member.result["time"]).all()
    if not has_all or member.spec.record.stride not in (None, 1):
        raise SpecError("this needs every sweep. Run with record.trajectories and 'stride: 1'.")
    times = np.arange(-path.points, cohort.counts.longest_phase * path.points)
    periods, points = (xr.DataArray(part, dims="unrolled") for part in divmod(times, path.points))
    stored = member.result
    names = [n for n, v in stored.data_vars.items() if {"pattern", "point"} <= set(v.dims)]
    return (
        stored[names]
        .load()
        .sel(time=periods + 1)
        .sel(point=points * path.dt, method="nearest")
        .drop_vars(["time", "point"])
        .rename(unrolled="time")
        .assign_coords(time=("time", times * path.dt, {"long_name": "time of the motion"}))
    )
