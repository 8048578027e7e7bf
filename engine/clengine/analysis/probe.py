"""The attractors of the free phase, found by relaxing from many starts."""

import math
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from clengine.analysis.report import Attractors
from clengine.analysis.spikes import Spike, first_spike
from clengine.analysis.stored import Result, network_of, training_row
from clengine.errors import Fault, SpecError
from clengine.network import State
from clengine.network.arguments import check_whole
from clengine.plugin.sources import Patterns
from clengine.restoring.member import Member
from clengine.restoring.opening import Labels, member_of
from clengine.result.labels import Marks, Ticks
from clengine.result.layout import RESERVED
from clengine.system.parts import System
from clengine.system.streams import generator
from clengine.system.symbols import shape_of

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
    member = member_of(result, at, plugins, sources)
    system = member.outline.system
    if system.path and system.path.ends == "initial":
        raise SpecError("a motion from rest does not settle, so it has no attractors.")
    check_whole("pattern", pattern or 0, 0, member.selection.patterns - 1)
    found: dict[str, Any] = {}
    if step is None and (spike := _spike(member, jump, pattern)):
        step, pattern = spike.before, spike.pattern
        found = {"spike_step": spike.after, "spike_size": spike.size}
    step, pattern = member.history.last_step if step is None else step, pattern or 0
    spec, row = member.spec, _row(member, pattern)
    tolerance = min(spec.tolerance or math.inf, TOLERANCE[spec.dtype])
    cold: dict[str, Any] = {"dynamics.temperature": 0, "dynamics.tolerance": tolerance}
    if spec.learning:  # so that no start is drawn afresh
        cold["learning.reset"] = "initial"
    network = network_of(member, step, cold)
    held = {name: rows[0] for name, rows in row.inputs.items()}
    usual = network.relax(held, start=row.initial, duration=0, check=False)
    scattered = _scattered(system, usual, starts, spread, seed)
    duration = LONGER * spec.dynamics.duration
    ends = network.relax(held, start=scattered, duration=duration, forces=False, check=False)
    chosen = {"step": int(step), "pattern": int(pattern), "starts": starts, "spread": spread}
    attractors = _attractors(system, ends, merge)
    return attractors.assign_coords(_labels(member, attractors.sizes)).assign_attrs(chosen | found)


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
    selection, system, inputs = member.selection, member.outline.system, {}
    for name in selection.encodings["inputs"]:
        stored = member.result.get(f"{name}_input")
        if stored is not None and "pattern" in stored.dims and pattern in stored["pattern"]:
            values = selection.values(stored.sel(pattern=pattern), system.state_axes(name))
            if np.isfinite(values).all():
                inputs[name] = values[None]
    if inputs.keys() == selection.encodings["inputs"].keys() and not selection.encodings["initial"]:
        return Patterns(inputs)
    return training_row(member, pattern)


def _scattered(
    system: System, usual: State, starts: int, spread: float, seed: int
) -> dict[str, np.ndarray]:
    """The first `u` of each start, after that of the usual initial state."""
    initial = {}
    for group in system.free:
        shape = shape_of(system.state_axes(group.name))
        u = np.nan_to_num(usual.u[group.name]).reshape(shape)  # a held unit has none
        noise = generator(seed, ("probe", group.name)).normal(0, spread, (starts + 1, *shape))
        noise[0] = 0
        if system.path:
            noise[:, system.path.fixed_points] = 0
        initial[group.name] = u + noise
    return initial


def _attractors(system: System, ends: State, merge: float) -> xr.Dataset:
    """Row 0 of `ends` comes from the usual initial state, and has no part in the shares."""
    names = [group.name for group in system.replayed if not group.field]
    count, energy = len(ends.energy), ends.energy
    states = np.hstack([ends.v[name].reshape(count, -1) for name in names])
    is_angle = np.hstack([np.full(ends.v[n][0].size, system.is_of_angles(n)) for n in names])
    waiting = ~ends.failed & ~ends.unconverged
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
    found = Attractors(attrs={"unsettled": unsettled})
    for group in system.replayed:
        name, kind = group.name, "value" if group.field else "activity"
        dims = ("attractor", *(axis.name for axis in system.state_axes(name)))
        found[f"{name}_v"] = dims, ends.v[name][leaders], {"long_name": f"{kind} of {name}"}
    columns = {
        "energy": (energy[leaders], "energy of the free phase"),
        "share": (np.array(sizes) / (count - 1), "share of the starts that end here"),
        "usual": (np.array(usual, bool), "whether the usual initial state ends here"),
    }
    for name, (values, long_name) in columns.items():
        found[name] = "attractor", values, {"long_name": long_name}
    return found


def _labels(member: Member, sizes: Mapping[Any, int]) -> dict[str, Any]:
    """Of the dimensions of a state, as a result has them."""
    labels = {}
    for dim in sizes.keys() - {"attractor"}:
        values = np.arange(sizes[dim])
        if dim == "point" and member.spec.path:
            values = Ticks(Marks(sizes[dim] - 1), member.spec.path.dt)[:]
        labels[dim] = dim, values, {"long_name": RESERVED.get(dim, f"unit of {dim}")}
    return labels
