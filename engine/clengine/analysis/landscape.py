"""The contrast along a line or over a plane in weight space."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal

import numpy as np
import xarray as xr
from numpy.typing import ArrayLike

from clengine.analysis.stored import Result, network_of, training_row
from clengine.errors import SpecError, unknown, within
from clengine.network.arguments import check_whole
from clengine.restoring.member import Member
from clengine.restoring.opening import Labels, member_of
from clengine.running.observers import sets_at_once
from clengine.system.streams import generator

Direction = Mapping[str, ArrayLike] | int | Literal["random"]
Weights = dict[str, np.ndarray]


def landscape(
    result: Result,
    x: Direction = "random",
    y: Direction | None = None,
    *,
    at: Labels = (),
    step: int | None = None,
    offsets: ArrayLike | None = None,
    pattern: int | None = None,
    seed: int = 0,
    plugins: Iterable[object] = (),
    sources: Any = None,
) -> xr.Dataset:
    """The contrast, loss and accuracy at the weights of `step`, moved by `offsets` along each axis.

    A direction maps learned parameters to their changes; or is another step, whose weights then lie
    at offset 1; or is "random", of length 1. `step` defaults to the last, `offsets` to 41 from -1
    to 1, and `pattern` to the mean over the training set. `sources` has the run's large arrays or
    its files, if the result cannot find them.
    """
    check_whole("seed", seed, 0, 2**63 - 1)
    member = member_of(result, at, plugins, sources)
    if not member.outline.system.learning:
        raise SpecError("this run has no 'learning', and so no contrast.")
    offsets = np.linspace(-1, 1, 41) if offsets is None else np.asarray(offsets, float)
    if offsets.ndim != 1 or not len(offsets) or not np.isfinite(offsets).all():
        raise SpecError("expected a list of numbers.", "offsets")
    rows = {} if pattern is None else vars(training_row(member, pattern))
    step = member.history.last_step if step is None else step
    network, directions = network_of(member, step), {}
    centre = {name: network.parameters[name].copy() for name in network.parameters.learned}
    axes = {"x": x} if y is None else {"x": x, "y": y}
    for axis, given in axes.items():
        with within(axis):
            directions[axis] = _direction(member, given, centre, generator(seed, (axis,)))
    grid = np.stack(np.meshgrid(*[offsets] * len(directions), indexing="ij"), axis=-1)
    places, scores = grid.reshape(-1, len(directions)), []
    at_once = sets_at_once(member.outline.system)
    for first in range(0, len(places), at_once):
        some = places[first : first + at_once]
        weights = {
            name: values + np.tensordot(some, [d[name] for d in directions.values()], 1)
            for name, values in centre.items()
        }
        scores.append(network.score(**rows, parameters=weights))
    variables = {
        name: (
            tuple(directions),
            np.hstack([each[name] for each in scores]).reshape(grid.shape[:-1]),
            {"long_name": f"{name} at the moved weights"},
        )
        for name in scores[0]
    }
    coordinates = {a: (a, offsets, {"long_name": f"offset along {a}"}) for a in directions}
    return xr.Dataset(variables, coordinates, {"step": int(step)})


def _direction(
    member: Member, given: Direction, centre: Weights, random: np.random.Generator
) -> Weights:
    if isinstance(given, Mapping):
        if strays := given.keys() - centre.keys():
            raise SpecError(unknown("learned parameter", strays.pop(), centre))
        return {name: _change(member, name, given.get(name, 0)) for name in centre}
    if not isinstance(given, str):
        return {name: values - centre[name] for name, values in member.weights(given).items()}
    if given != "random":
        raise SpecError(f"expected 'random', a step or a mapping of parameters, not {given!r}.")
    sources = member.outline.setup.bindings.parameters
    drawn = {name: sources[name].tied(random.normal(size=w.shape)) for name, w in centre.items()}
    length = np.sqrt(sum((values**2).sum() for values in drawn.values()))
    return {name: values / length for name, values in drawn.items()}


def _change(member: Member, name: str, given: ArrayLike) -> np.ndarray:
    source = member.outline.setup.bindings.parameters[name]
    change = np.asarray(given, float)
    if not change.ndim:
        return source.tied(np.full(source.shape, change))
    with within(name):
        if change.shape != source.shape:
            raise SpecError(f"expected the shape {source.shape}, not {change.shape}.")
        if source.symmetry:
            source.symmetry.check(change)
    return change
