"""The exact probability that a network of discrete units gives to some rows.

    log p(row) = log Σ_{states that agree with the row} exp(-E / T) - log Σ_{all states} exp(-E / T)

Inputs are held in both sums. Units that are independent given the others are summed in closed form:
each adds `softplus(-gap / T)` to the logarithm. The others are enumerated.
"""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from clengine.analysis import stored
from clengine.analysis.rows import read_rows
from clengine.errors import SpecError, unknown, within
from clengine.network import Network
from clengine.plugin.dynamics import Sampler
from clengine.plugin.files import numbers
from clengine.plugin.sources import Patterns
from clengine.restoring import opening
from clengine.restoring.member import Member
from clengine.system.neighbours import is_local
from clengine.system.parts import System

MOST_ENUMERATED = 25
NUMBERS_AT_ONCE = 30_000
"""Up to twice as many are summed at a time, so that they stay in the cache."""
SETS = ("train", "validation", "test")


def log_likelihood(
    result: stored.Result,
    data: Any,
    *,
    at: opening.Labels = (),
    plugins: Iterable[object] = (),
    sources: Any = None,
) -> xr.DataArray:
    """The logarithm of the probability of each row's targets, given its inputs, in nats.

    `data` is "train", "validation" or "test", or rows as for `predict`, with the targets among
    them. For a run without targets, it is a dict of activities by group. The other arguments are
    those of `predict`. At most 25 units may be left that cannot be summed in closed form.
    """
    labels, step = opening.labels_and_step(at)
    member = opening.member_of(result, labels, plugins, sources)
    system, temperature = member.outline.system, member.spec.dynamics.temperature
    if not isinstance(system.integrator, Sampler):
        raise SpecError("a likelihood needs discrete units, and the integrator gibbs.")
    if system.reads_time or not temperature:
        raise SpecError("a likelihood needs one energy, and one temperature above 0.")
    with within("data"):
        rows = _rows(member, data)
    step = stored.last_step(member) if step is None else step
    with within("at"):
        steps = member.step_of(step)
    sums = _Sums(stored.network_of(member, step, {"dtype": "float64"}), system, temperature)
    held = sums.states_with(rows.inputs, len(rows))
    distinct, which = np.unique(held, axis=0, return_inverse=True) if rows.inputs else (held[:1], 0)
    whole = sums.log_sum(distinct)[which]
    found = sums.log_sum(sums.states_with(rows.inputs | rows.targets, len(rows))) - whole
    about = {"long_name": "log-likelihood", "units": "nats", "step": steps}
    return xr.DataArray(found, dims="row", name="log_likelihood", attrs=about)


def _rows(member: Member, data: Any) -> Patterns:
    system = member.outline.system
    if isinstance(data, str) and data in SETS:
        sets = member.cohort.setup.data.sets
        if data not in sets or not sets[data].targets:
            raise SpecError(f"this run has no {data} set with targets.")
        return sets[data]
    if member.selection.encodings["targets"]:
        rows = read_rows(member, data, ("inputs", "targets"))
    else:
        rows = _activities(system, data)
    for name, values in (rows.inputs | rows.targets).items():
        if stranger := system.groups[name].stranger_in(values):
            raise SpecError(stranger)
    return rows


def _activities(system: System, data: Any) -> Patterns:
    groups = {name: group for name, group in system.groups.items() if not group.field}
    if not isinstance(data, Mapping) or not data:
        raise SpecError("this run has no targets, so give a dict of rows by group.")
    found = {}
    for name, given in data.items():
        if name not in groups:
            raise SpecError(unknown("group", name, groups))
        try:
            found[name] = np.atleast_2d(numbers(given))
        except ValueError as error:
            raise SpecError(str(error), name) from None
        wanted = len(next(iter(found.values()))), groups[name].axis.size
        if found[name].shape != wanted:
            raise SpecError(f"expected the shape {wanted}, not {found[name].shape}.", name)
    inputs = [name for name, group in groups.items() if group.is_input]
    if missing := [name for name in inputs if name not in found]:
        raise SpecError(f"the input {missing[0]!r} needs rows too.")
    return Patterns(inputs={name: found.pop(name) for name in inputs}, targets=found)


def _softplus(x: np.ndarray) -> np.ndarray:
    """NumPy vectorises these functions, and not `logaddexp`."""
    return np.maximum(x, 0) + np.log1p(np.exp(-np.abs(x)))


class _Sums:
    """A state is one row, with the units of all groups side by side. An open unit is inf."""

    def __init__(self, network: Network, system: System, temperature: float) -> None:
        self.network, self.system, self.temperature = network, system, temperature
        self.roots = [g for g in system.groups.values() if not (g.root or g.field)]
        sizes = [group.axis.size for group in self.roots]
        parts = np.split(np.arange(sum(sizes)), np.cumsum(sizes)[:-1])
        self.columns = {group.name: part for group, part in zip(self.roots, parts, strict=True)}
        for name, group in system.groups.items():
            if group.root:
                self.columns[name] = self.columns[group.root][list(group.units)]
        values = [(g.values.low, g.values.high) if g.values else (0, 0) for g in self.roots]
        self.low, self.high = np.repeat(np.array(values, float), sizes, axis=0).T

    def states_with(self, given: Mapping[str, np.ndarray], count: int) -> np.ndarray:
        states = np.full((count, len(self.low)), np.inf)
        for name, rows in given.items():
            if name not in self.columns:
                raise SpecError(f"the field {name!r} has no units, and so no probability.")
            states[:, self.columns[name]] = rows
        return states

    def log_sum(self, states: np.ndarray) -> np.ndarray:
        """For each of these: log Σ exp(-E / T) over the values of its open units."""
        is_open = np.isinf(states[0])
        closed = self._independent(is_open)
        counted = np.flatnonzero(is_open & ~closed)
        if len(counted) > MOST_ENUMERATED:
            raise SpecError(
                f"{len(counted)} units cannot be summed in closed form, and at most "
                f"{MOST_ENUMERATED} can be enumerated."
            )
        # One call has all values of the inner units, and one of the outer.
        bits = (NUMBERS_AT_ONCE // len(is_open)).bit_length()
        inner, outer = counted[:bits], counted[bits:]
        table, at_once = np.array(list(self._values_of(inner))), 2 ** (bits - len(inner))
        totals = np.full(len(states), -np.inf)
        for first in range(0, len(states), at_once):
            rows = slice(first, first + at_once)
            some = np.where(is_open, self.low, states[rows])[:, None].repeat(len(table), axis=1)
            some[..., inner] = table
            for values in self._values_of(outer):
                some[..., outer] = values
                weights = self._log_weights(some.reshape(-1, len(is_open)), closed)
                weights = weights.reshape(len(some), -1)
                totals[rows] = np.logaddexp(totals[rows], np.logaddexp.reduce(weights, axis=1))
        return totals

    def _values_of(self, units: np.ndarray) -> Iterator[tuple[float, ...]]:
        return itertools.product(*zip(self.low[units], self.high[units], strict=True))

    def _log_weights(self, states: np.ndarray, closed: np.ndarray) -> np.ndarray:
        by_group = np.split(states, [self.columns[g.name][0] for g in self.roots[1:]], axis=1)
        state = self.network.state({g.name: v for g, v in zip(self.roots, by_group, strict=True)})
        total, steps = -state.energy / self.temperature, (self.high - self.low) / self.temperature
        for group in self.roots:
            columns = self.columns[group.name]
            if (is_closed := closed[columns]).any():
                own = slice(None) if is_closed.all() else is_closed
                total += _softplus(state.force[group.name][:, own] * steps[columns][own]).sum(
                    axis=1
                )
        return total

    def _independent(self, is_open: np.ndarray) -> np.ndarray:
        """Open units, of which none acts on another. The largest groups are tried first."""
        chosen = np.zeros_like(is_open)
        for name in sorted(self.columns, key=lambda name: -is_open[self.columns[name]].sum()):
            tried = chosen.copy()
            tried[self.columns[name]] = is_open[self.columns[name]]
            if is_local(self.system, self.system.root_of(name).name) and self._are_apart(tried):
                chosen = tried
        return chosen

    def _are_apart(self, chosen: np.ndarray) -> bool:
        """Whether each term reads the chosen units through one leg and one group at most."""
        for term in self.system.terms:
            read = (name for leg in term.groups for name in self.system.upstream([leg]))
            if sum(chosen[self.columns[name]].any() for name in read if name in self.columns) > 1:
                return False
        return True
