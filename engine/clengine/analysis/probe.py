"""The attractors of the free phase, found by relaxing from many starts."""

import math
import re
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from clengine.analysis.spikes import Spike, first_spike
from clengine.analysis.stored import Labels, Result, check_whole, member_of, repeated_pattern
from clengine.errors import Fault, RunError, SpecError
from clengine.execution import run
from clengine.job.timetable import StepCounts
from clengine.plugin.sources import Patterns
from clengine.restoring.member import Member
from clengine.spec.tree import Section
from clengine.system.streams import generator

MOST_STARTS = 1_000_000
LONGER = 10
"""Two starts must settle closer together than learning needs, so they get more time."""
TOLERANCE = {"float64": 1e-7, "float32": 1e-5}


def probe(
    result: Result,
    *,
    at: Labels = (),
    step: int | None = None,
    pattern: int | None = None,
    starts: int = 100,
    spread: float = 0.1,
    jump: float = 0.5,
    merge: float = 0.01,
    seed: int = 0,
    plugins: Iterable[object] = (),
    sources: Any = None,
) -> xr.Dataset:
    """The attractors of one pattern at one step, lowest energy first, and their shares.

    Without `step`, this takes the presentation before the first spike, which is a change above
    `jump` in a pattern's free answer, or else the end of the run. Each start is the usual initial
    state plus normal noise of size `spread`. End states within `merge` in every v count as one.
    `sources` has the run's large arrays or its files, if the result cannot find them.
    """
    check_whole("starts", starts, 1, MOST_STARTS)
    check_whole("seed", seed, 0, 2**63 - 1)
    for name, value in {"spread": spread, "jump": jump, "merge": merge}.items():
        if not 0 < value < math.inf:
            raise SpecError(f"expected a number above 0, not {value!r}.", name)
    plugins = list(plugins)
    member = member_of(result, at, plugins, sources)
    system = member.network.system
    if system.path and system.path.ends == "initial":
        raise SpecError("a motion from rest does not settle, so it has no attractors.")
    check_whole("pattern", pattern or 0, 0, member.selection.patterns - 1)
    found: dict[str, Any] = {}
    if step is None and (spike := _spike(member, jump, pattern)):
        step, pattern = spike.before, spike.pattern
        found = {"spike_step": spike.after, "spike_size": spike.size}
    step, pattern = member.history.last_step if step is None else step, pattern or 0
    frozen = member.frozen_spec(member.weights(step))
    frozen = _with_clock_stopped(frozen, step, member.network.counts)
    # The first moment of the free phase shows where it usually starts, whatever decides that.
    row = _row(member, pattern)
    given: dict[str, Any] = {"inputs": row.inputs, "initial": row.initial}
    usual = _free_phase(member, frozen, given, plugins, 1).isel(time=0, pattern=0)
    scattered = _scattered(member, row, usual, starts, spread, seed)
    ends = _free_phase(member, frozen, scattered, plugins, LONGER).isel(time=-1, drop=True)
    angles = {f"{name}_v" for name in system.groups if system.is_of_angles(name)}
    chosen = {"step": int(step), "pattern": int(pattern), "starts": starts, "spread": spread}
    return _attractors(ends, merge, angles).assign_attrs(chosen | found)


def _spike(member: Member, jump: float, pattern: int | None) -> Spike | None:
    """There is none without answers, or in a selection that does not begin with the run."""
    if not (member.spec.learning and member.selection.encodings["targets"]):
        return None
    if member.history.at(0) is None or not member.history.last_step:
        return None
    try:
        return first_spike(member, jump, pattern)
    except SpecError as error:
        error.faults.append(Fault("this stops the search for a spike. Give a step.", ("step",)))
        raise


def _row(member: Member, pattern: int) -> Patterns:
    """From the result if it has all of this pattern, and else from the training data."""
    selection, system, inputs = member.selection, member.network.system, {}
    for name in selection.encodings["inputs"]:
        stored = member.result.get(f"{name}_input")
        if stored is not None and "pattern" in stored.dims and pattern in stored["pattern"]:
            values = selection.values(stored.sel(pattern=pattern), system.state_axes(name))
            if np.isfinite(values).all():
                inputs[name] = values[None]
    if inputs.keys() == selection.encodings["inputs"].keys() and not selection.encodings["initial"]:
        return Patterns(inputs)
    return repeated_pattern(member, pattern, 1)


def _scattered(
    member: Member, row: Patterns, usual: xr.Dataset, starts: int, spread: float, seed: int
) -> dict[str, Any]:
    """One row for each start, after one for the usual initial state."""
    system, initial = member.network.system, {}
    for group in system.free:
        u = usual[f"{group.name}_u"].fillna(0).values  # a held unit has none
        noise = generator(seed, ("probe", group.name)).normal(0, spread, (starts + 1, *u.shape))
        noise[0] = 0
        if system.path:  # a fixed end stays where it starts
            noise[:, {"fixed": [0, -1], "fixed_start": [0]}.get(system.path.ends, [])] = 0
        initial[group.name] = u + noise
    return {"inputs": row.taken([0] * (starts + 1)).inputs, "initial": initial}


def _free_phase(
    member: Member, tree: Section, data: dict[str, Any], plugins: list[object], longer: int
) -> xr.Dataset:
    """Its first and last moment for each row of `data`, without thermal noise."""
    spec, table = member.spec, member.network.counts
    tolerance = TOLERANCE[spec.dtype]
    frozen = {
        "learning": None,
        "metrics": None,
        "data": data,
        "dynamics.beta": 0,
        "dynamics.temperature": 0,
        "dynamics.duration": longer * spec.dynamics.duration,
        "dynamics.tolerance": min(spec.tolerance or tolerance, tolerance),
        "record": {"patterns": MOST_STARTS + 1, "stride": longer * (table.dynamics_steps + 1)},
    }
    try:
        relaxed = run(tree, set=frozen, plugins=plugins, backend=member.result.attrs["backend"])
    except RunError as error:  # a start that diverges is counted, like one that does not settle
        relaxed = error.result
    return relaxed.isel(trace=0, phase=0, drop=True)


def _with_clock_stopped(tree: Any, step: int, table: StepCounts) -> Any:
    """The spec with each schedule held at its value at `step`."""
    if not isinstance(tree, Section):
        return tree
    clock, stopped = {"step": step, "epoch": step // table.steps_per_epoch}, tree.copy()
    for key, entry in tree.items():
        if key == "schedule" and isinstance(entry, str):
            stopped[key] = re.sub(r"\b(step|epoch)\b", lambda name: f"{clock[name[0]]}.0", entry)
        else:
            stopped[key] = _with_clock_stopped(entry, step, table)
    return stopped


def _attractors(ends: xr.Dataset, merge: float, angles: set[str]) -> xr.Dataset:
    """Row 0 of `ends` comes from the usual initial state, and has no part in the shares."""
    names = [n for n, v in ends.data_vars.items() if str(n).endswith("_v") and "pattern" in v.dims]
    count, energy = ends.sizes["pattern"], ends["trajectory_energy"].values
    states = np.hstack([ends[name].values.reshape(count, -1) for name in names])
    is_angle = np.hstack([np.full(ends[name].size // count, name in angles) for name in names])
    waiting = np.isfinite(energy) & (ends["trajectory_unconverged"].values == 0)
    waiting[0] = False
    unsettled = count - 1 - int(waiting.sum())
    leaders, sizes, usual = [], [], []
    for row in np.argsort(energy):
        if waiting[row]:
            apart = states - states[row]
            apart[:, is_angle] = (apart[:, is_angle] + np.pi) % (2 * np.pi) - np.pi
            near = np.abs(apart).max(axis=1) <= merge
            leaders.append(row)
            sizes.append((near & waiting).sum())
            usual.append(near[0])
            waiting &= ~near
    found = ends[names].isel(pattern=leaders).drop_vars("pattern").rename(pattern="attractor")
    columns = {
        "energy": (energy[leaders], "energy of the free phase"),
        "share": (np.array(sizes) / (count - 1), "share of the starts that end here"),
        "usual": (np.array(usual, bool), "whether the usual initial state ends here"),
    }
    found = found.assign(
        {
            name: ("attractor", values, {"long_name": text})
            for name, (values, text) in columns.items()
        }
    )
    found.attrs = {"unsettled": unsettled}
    return found
