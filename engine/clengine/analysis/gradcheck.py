"""A rule's estimate against the true gradient, which finite differences of the loss give."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from clengine.analysis.stored import check_whole, outputs
from clengine.backend import base as backends
from clengine.checking import Checked, check
from clengine.errors import SpecError
from clengine.formula.functions import Floor
from clengine.job.cohorts import Cohort
from clengine.job.prepare import prepare
from clengine.plan.training import SCALE
from clengine.plugin.dynamics import External
from clengine.plugin.learning import ContinuousRule
from clengine.running.driver import noise_keys
from clengine.running.observers import AT_ONCE, Observer
from clengine.spec.load import Settings, Source, apply_settings, validate_experiment
from clengine.spec.tree import located
from clengine.system.streams import generator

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
    engine = backends.load("numpy" if isinstance(dynamics.integrator, External) else backend)
    one_step = {
        "learning.batch": patterns,
        "learning.epochs": 0,  # a schedule need not suit the steps that another batch would make
        "learning.reset": "initial",
        "record.trajectories": "none",
    }
    own = _variant(checked, one_step)
    settled = {"dtype": "float64", "dynamics.tolerance": TIGHT, "dynamics.temperature": 0}
    settled |= {"dynamics.duration": LONGER * dynamics.duration, "learning.rule.duration": None}
    exact = _variant(checked, one_step | settled | {"learning.measurement_noise": 0})
    if any(quantity.felt and quantity.felt.has(Floor) for quantity in exact.system.learned):
        raise SpecError(
            "with a 'quantum' the loss is a staircase, which has no gradient to compare."
        )
    phases = learning.rule.phases()
    is_clamped = any(group.hold for group in own.system.groups.values())
    scales = SCALES[:1] if is_clamped else SCALES
    estimates, ideals = (_estimates(cohort, engine, scales) for cohort in (own, exact))
    truth = _Truth(exact, engine)
    rows: dict[str, dict[str, Any]] = {}
    for name, estimate in estimates.items():
        entries = _sample(exact, name, ideals[name][0])
        true = truth.gradient(name, entries)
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
    return xr.Dataset(
        {
            key: (
                ("parameter", "push")[: 1 + (key != "entries")],
                [row[key] for row in rows.values()],
            )
            for key in ("angle", "error", "loose", "entries")
        },
        {"parameter": list(rows), "push": push * scales},
        {"remarks": "\n".join(text for text, applies in remarks.items() if applies)},
    )


def _size(vectors: np.ndarray) -> np.ndarray:
    return np.linalg.norm(vectors, axis=-1)


def _variant(checked: Checked, changes: dict[str, Any]) -> Cohort:
    first = checked.job.cohorts[0]
    tree = apply_settings(first.setup.variant.tree, changes | {"seed": int(first.seeds[0])})
    return prepare(
        validate_experiment(tree, checked.registry.catalogue), checked.job.files
    ).cohorts[0]


def _estimates(
    cohort: Cohort, backend: backends.Backend, scales: np.ndarray
) -> dict[str, np.ndarray]:
    """By parameter: the rule's gradient for each scale of its push."""
    batch, names = cohort.counts.batch, [quantity.name for quantity in cohort.system.learned]
    observer = Observer(cohort, backend, cohort.family.routine("estimate"), 1)
    weights = {name: np.repeat(cohort.drawn(name)[:, None], len(scales), axis=1) for name in names}
    machine = observer.loaded(weights, np.zeros(len(scales), int))
    machine.bind_data(cohort.setup.data.train)
    machine.offer(noise_keys(cohort.seeds, "learning", 0, batch))
    machine.offer({f"number:{SCALE.name}": scales, "rows": np.arange(batch)[None]})
    machine.offer({"share": np.full(batch, 1 / batch)})
    for name in names:
        machine.clear(f"gradient:{name}")
    machine.run()
    return {name: machine.read(f"gradient:{name}").astype(float) for name in names}


def _sample(cohort: Cohort, name: str, estimate: np.ndarray) -> np.ndarray:
    """Flat indices of distinct numbers. Of too many, those with a signal come first."""
    entries = np.arange(estimate.size)
    if symmetry := cohort.setup.ledger.sources[name].symmetry:
        entries = np.unique(symmetry.impose(1 + entries.reshape(estimate.shape))) - 1
    entries = generator(0, ("gradcheck", name)).permutation(entries[entries >= 0])
    return entries[np.argsort(estimate.ravel()[entries] == 0, kind="stable")][:MOST_ENTRIES]


class _Truth:
    def __init__(self, cohort: Cohort, backend: backends.Backend) -> None:
        self.cohort, self.settled = cohort, True
        self.weights = {
            quantity.name: cohort.drawn(quantity.name) for quantity in cohort.system.learned
        }
        pairs = AT_ONCE // sum(2 * values.size for values in self.weights.values())
        self.pairs = int(np.clip(pairs, 1, MOST_ENTRIES))
        self.observer = Observer(
            cohort, backend, cohort.family.routine("cost", cohort.counts.batch), 2 * self.pairs
        )

    def step(self, name: str) -> float:
        return STEP * max(float(np.sqrt(np.mean(self.weights[name] ** 2))), 0.01)

    def gradient(self, name: str, entries: np.ndarray) -> np.ndarray:
        start, source = self.weights[name], self.cohort.setup.ledger.sources[name]
        step, slopes = self.step(name), []
        for first in range(0, len(entries), self.pairs):
            some = entries[first : first + self.pairs]
            moves = (np.arange(start.size) == some[:, None]).reshape(-1, *start.shape[1:]) * step
            moves = source.tied(moves)
            weights = {
                n: np.repeat(w, 2 * len(some), axis=0)[None] for n, w in self.weights.items()
            }
            weights[name] = (start + np.concatenate([moves, -moves]))[None]
            machine = self.observer.loaded(weights, np.zeros(2 * len(some), int))
            found = outputs(self.observer, machine, self.cohort.counts.batch)
            self.settled &= bool((found["residual"] < 1e4 * TIGHT).all())
            up, down = found["cost"][0].mean(axis=1).reshape(2, -1)
            slopes.append((up - down) / (2 * step))
        return np.concatenate(slopes)
