"""A rule's estimate against the true gradient, which `recurrent_backprop` gives.

A motion from rest is no stationary state, so there it comes from finite differences of the cost.
"""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from clengine.analysis.report import GradientCheck
from clengine.checking import check
from clengine.errors import RunError, SpecError
from clengine.formula.functions import Floor
from clengine.network import Network
from clengine.network.arguments import check_whole
from clengine.network.origin import Labels, Origin, is_result
from clengine.plugin.dynamics import Sampler
from clengine.plugin.learning import ContinuousRule
from clengine.plugin.sources import Patterns
from clengine.running.driver import backend_for
from clengine.running.observers import sets_at_once
from clengine.spec.load import Settings, Source
from clengine.spec.tree import located
from clengine.system.streams import generator
from clengine.system.values import Source as Values

SCALES = np.array([1, 0.1, 0.01])
MOST_ENTRIES = 24
LONGER, TIGHT = 20, 1e-12
STEP = 1e-4  # of the typical size of a parameter
LOOSE = 0.1
VANISHING = 1e-4
Compared = tuple[np.ndarray, np.ndarray]
"""The flat indices of some entries, and their true gradient."""


def gradcheck(
    spec: Source | xr.Dataset,
    *,
    at: Labels = (),
    set: Settings = (),
    plugins: Iterable[object] = (),
    patterns: int = 4,
    backend: str = "numba",
) -> xr.Dataset:
    """The angle and relative error for each parameter, at the rule's own push and two weaker ones.

    It uses the first `patterns`. Of a spec, it takes the first member at its first weights. Of a
    result, `at` names a member and perhaps a `step`.
    """
    check_whole("patterns", patterns, 1, 10_000)
    if isinstance(spec, xr.Dataset) or is_result(spec) or at:
        origin = Origin.of(spec, at, set, plugins, None)
        origin = origin.with_rows() if origin.cohort.setup.data.is_outline else origin
    else:
        origin = Origin.of_first_member(check(spec, set=set, plugins=plugins))
    setup = origin.cohort.setup
    learning, dynamics = setup.spec.learning, setup.spec.dynamics
    if learning is None:
        raise SpecError("this spec has no 'learning', so there is no gradient to check.")
    if isinstance(learning.rule, ContinuousRule):
        with located(setup.variant.tree):
            raise SpecError(
                "this rule learns during one unbroken motion, and gradcheck needs separate phases. "
                "To check the same network, give it a rule such as contrastive.",
                *("learning", "rule"),
            )
    if isinstance(dynamics.integrator, Sampler):
        raise SpecError("discrete units have no stationary state, and so no gradient to check.")
    if not setup.data.train.targets:
        raise SpecError("this spec has no targets, so there is no loss and no gradient to check.")
    own = origin.changed({"learning.reset": "initial", "record.gradient_angle": None})
    longest = max(dynamics.duration, learning.rule.duration or 0)
    settled = {"dtype": "float64", "dynamics.tolerance": TIGHT, "dynamics.temperature": 0}
    settled |= {"dynamics.average": 0}
    settled |= {"dynamics.duration": LONGER * longest, "learning.rule.duration": None}
    exact = own.changed(settled | {"learning.measurement_noise": 0})
    if any(q.effective and q.effective.has(Floor) for q in exact.cohort.system.learned):
        raise SpecError(
            "with a 'quantum' the loss is a staircase, which has no gradient to compare."
        )
    phases = learning.rule.phases()
    is_clamped = any(group.hold for group in setup.system.groups.values())
    push = max(abs(float(phase.nudge or phase.beta)) for phase in phases)
    scales = SCALES[:1] if is_clamped or not push else SCALES
    backend = backend_for(backend, [own.cohort])
    network, settling = Network(own, backend=backend), Network(exact, backend=backend)
    estimates, ideals = (_estimates(each, patterns, scales) for each in (network, settling))
    sources = exact.cohort.setup.bindings.sources
    truth: _Adjoint | _Differences
    if any(phase.backward for phase in phases):
        truth = _Differences(settling, patterns, sets_at_once(exact.cohort.system))
    else:
        by_adjoint = exact.changed({"learning.rule": {"type": "recurrent_backprop"}})
        truth = _Adjoint(Network(by_adjoint, backend=backend), patterns)
    rows: dict[str, dict[str, Any]] = {}
    for name, estimate in estimates.items():
        entries, true = truth.gradient(sources[name], name, ideals[name][0])
        mine, ideal = (
            each.reshape(len(scales), -1)[:, entries] for each in (estimate, ideals[name])
        )
        # What is left of a gradient that vanishes is the error of the relaxations.
        if _size(true) < min(TIGHT / _step(settling, name), VANISHING * _size(ideal[-1])):
            true = np.full_like(true, np.nan)
        with np.errstate(all="ignore"):
            unit, other = mine / _size(mine)[:, None], true / _size(true)
            rows[name] = {
                "angle": np.degrees(2 * np.arctan2(_size(unit - other), _size(unit + other))),
                "error": _size(mine - true) / _size(true),
                "loose": _size(mine - ideal) > LOOSE * _size(ideal),
                "entries": len(entries),
            }
    remarks = {
        "A clamp is no small push, so it need not follow the loss.": is_clamped,
        "Holding the outputs does not tend to the gradient of the loss.": any(
            p.nudge for p in phases
        ),
        "The free phase did not settle, so the true gradient is in doubt.": not truth.settled,
        "nan: a gradient is zero at these weights, or the push has removed the minimum.": any(
            np.isnan(row["angle"]).any() for row in rows.values()
        ),
    }
    variables: dict[str, Any] = {
        key: (("parameter", "push"), [row[key] for row in rows.values()])
        for key in ("angle", "error", "loose")
    }
    variables["entries"] = "parameter", [row["entries"] for row in rows.values()]
    return GradientCheck(
        variables,
        {"parameter": list(rows), "push": push * scales},
        {"remarks": "\n".join(text for text, applies in remarks.items() if applies)},
    )


def _size(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)


def _first_rows(network: Network, count: int) -> Patterns:
    return network.data.train.taken(slice(count))


def _estimates(network: Network, patterns: int, scales: np.ndarray) -> dict[str, np.ndarray]:
    """By parameter: the rule's gradient for each scale of its push."""
    found = []
    for scale in scales:
        try:
            found.append(network.gradient(**vars(_first_rows(network, patterns)), scale=scale))
        except RunError as error:  # a weaker push may still have something to tell
            found.append({name: values * np.nan for name, values in error.result.items()})
    return {name: np.array([each[name] for each in found], float) for name in found[0]}


def _distinct(source: Values) -> np.ndarray:
    """The flat index of each number of a parameter, where several entries may be one."""
    entries = np.arange(math.prod(source.shape))
    if source.symmetry:
        entries = np.unique(source.tied(1 + entries.reshape(source.shape))) - 1
    return entries[entries >= 0]


def _step(network: Network, name: str) -> float:
    return STEP * max(float(np.sqrt(np.mean(network.parameters[name] ** 2))), 0.01)


class _Adjoint:
    """The exact gradient, of all entries."""

    def __init__(self, network: Network, patterns: int) -> None:
        rows = vars(_first_rows(network, patterns))
        self.settled = bool(network.cost(**rows)["residual"] < 1e4 * TIGHT)
        try:
            self.gradients = network.gradient(**rows)
        except RunError as error:
            self.gradients = {name: values * np.nan for name, values in error.result.items()}

    def gradient(self, source: Values, name: str, estimate: np.ndarray) -> Compared:
        entries = _distinct(source)
        return entries, self.gradients[name].ravel()[entries]


class _Differences:
    """Central differences of the cost, on a sample of entries. Those with a signal come first."""

    def __init__(self, network: Network, patterns: int, sets: int) -> None:
        self.network, self.rows = network, _first_rows(network, patterns)
        self.pairs, self.settled = max(1, sets // 2), True

    def gradient(self, source: Values, name: str, estimate: np.ndarray) -> Compared:
        entries = generator(0, ("gradcheck", name)).permutation(_distinct(source))
        entries = entries[np.argsort(estimate.ravel()[entries] == 0, kind="stable")][:MOST_ENTRIES]
        start, step, slopes = self.network.parameters[name], _step(self.network, name), []
        for first in range(0, len(entries), self.pairs):
            some = entries[first : first + self.pairs]
            moves = (np.arange(start.size) == some[:, None]).reshape(-1, *start.shape) * step
            moves = source.tied(moves)
            moved = {name: start + np.concatenate([moves, -moves])}
            found = self.network.cost(**vars(self.rows), parameters=moved)
            self.settled &= bool((found["residual"] < 1e4 * TIGHT).all())
            up, down = found["cost"].reshape(2, -1)
            slopes.append((up - down) / (2 * step))
        return entries, np.concatenate(slopes)
