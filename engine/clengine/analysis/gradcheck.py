"""A rule's estimate against the true gradient, which finite differences of the loss give."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from clengine.checking import check
from clengine.errors import RunError, SpecError
from clengine.formula.functions import Floor
from clengine.network import Network
from clengine.network.arguments import check_whole
from clengine.network.origin import Origin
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


def gradcheck(
    spec: Source,
    *,
    set: Settings = (),
    plugins: Iterable[object] = (),
    patterns: int = 4,
    backend: str = "numba",
) -> xr.Dataset:
    """The angle and relative error for each parameter, at the rule's own push and two weaker ones.

    It uses the first member of a sweep, at its first weights, on the first `patterns`. Of a large
    parameter it compares a sample of entries.
    """
    check_whole("patterns", patterns, 1, 10_000)
    checked = check(spec, set=set, plugins=plugins)
    setup = checked.job.cohorts[0].setup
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
    own = Origin.of_first_member(checked).changed({"learning.reset": "initial"})
    settled = {"dtype": "float64", "dynamics.tolerance": TIGHT, "dynamics.temperature": 0}
    settled |= {"dynamics.duration": LONGER * dynamics.duration, "learning.rule.duration": None}
    exact = own.changed(settled | {"learning.measurement_noise": 0})
    if any(q.effective and q.effective.has(Floor) for q in exact.cohort.system.learned):
        raise SpecError(
            "with a 'quantum' the loss is a staircase, which has no gradient to compare."
        )
    phases = learning.rule.phases()
    is_clamped = any(group.hold for group in setup.system.groups.values())
    scales = SCALES[:1] if is_clamped else SCALES
    backend = backend_for(backend, [own.cohort])
    network, settling = Network(own, backend=backend), Network(exact, backend=backend)
    estimates, ideals = (_estimates(each, patterns, scales) for each in (network, settling))
    sources = exact.cohort.setup.bindings.sources
    truth = _Truth(settling, patterns, sets_at_once(exact.cohort.system))
    rows: dict[str, dict[str, Any]] = {}
    for name, estimate in estimates.items():
        entries = _sample(sources[name], name, ideals[name][0])
        true = truth.gradient(sources[name], name, entries)
        mine, ideal = (
            each.reshape(len(scales), -1)[:, entries] for each in (estimate, ideals[name])
        )
        # What is left of a gradient that vanishes is the error of the relaxations.
        if _size(true) < min(TIGHT / truth.step(name), VANISHING * _size(ideal[-1])):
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
    push = max(abs(float(phase.nudge or phase.beta)) for phase in phases)
    variables: dict[str, Any] = {
        key: (("parameter", "push"), [row[key] for row in rows.values()])
        for key in ("angle", "error", "loose")
    }
    variables["entries"] = "parameter", [row["entries"] for row in rows.values()]
    return xr.Dataset(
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


def _sample(source: Values, name: str, estimate: np.ndarray) -> np.ndarray:
    """Flat indices of distinct numbers. Of too many, those with a signal come first."""
    entries = np.arange(estimate.size)
    if source.symmetry:
        entries = np.unique(source.tied(1 + entries.reshape(estimate.shape))) - 1
    entries = generator(0, ("gradcheck", name)).permutation(entries[entries >= 0])
    return entries[np.argsort(estimate.ravel()[entries] == 0, kind="stable")][:MOST_ENTRIES]


class _Truth:
    """Central differences of the cost."""

    def __init__(self, network: Network, patterns: int, sets: int) -> None:
        self.network, self.rows = network, _first_rows(network, patterns)
        self.pairs, self.settled = max(1, sets // 2), True

    def step(self, name: str) -> float:
        return STEP * max(float(np.sqrt(np.mean(self.network.parameters[name] ** 2))), 0.01)

    def gradient(self, source: Values, name: str, entries: np.ndarray) -> np.ndarray:
        start, step, slopes = self.network.parameters[name], self.step(name), []
        for first in range(0, len(entries), self.pairs):
            some = entries[first : first + self.pairs]
            moves = (np.arange(start.size) == some[:, None]).reshape(-1, *start.shape) * step
            moves = source.tied(moves)
            moved = {name: start + np.concatenate([moves, -moves])}
            found = self.network.cost(**vars(self.rows), parameters=moved)
            self.settled &= bool((found["residual"] < 1e4 * TIGHT).all())
            up, down = found["cost"].reshape(2, -1)
            slopes.append((up - down) / (2 * step))
        return np.concatenate(slopes)
