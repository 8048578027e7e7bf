"""A small network to try one class in, and the plugin that supplies its other parts."""

import math
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from types import ModuleType
from typing import Any

import numpy as np

from clengine import plugin as api
from clengine.errors import RunError, SpecError
from clengine.plugin import hooks
from clengine.plugin.base import Plugin
from clengine.plugin.terms import GroupTerm
from clengine.spec.load import Source
from clengine.system.values import Source as Values

Subject = type[Plugin] | Source
TESTED = "under_test"
STEP, TOLERANCE = 1e-5, 1e-6
"""Of central differences."""
MOST_ENTRIES = 6
NOT_FINITE = (
    "its energy or a derivative is not finite. If it is defined for some states only, give them as "
    "states=(low, high)."
)


class Coupling(api.PairTerm):
    energy = "-w * sin(vi) * sin(vj)"
    w: api.Parameter = api.Parameter(init=api.Normal(std=0.4), learn=True)


class Leak(api.SiteTerm):
    energy = "integral / gain"


class Reader(api.SiteTerm):
    """It puts a field into the energy."""

    energy = "sin(v)"


class Teacher(api.SiteTerm):
    energy = "(target - v)**2 / 2"


class Step(api.FixedStep):
    def step(self, velocity: api.Velocity, x: api.State) -> api.State:
        return x + velocity(x) * self.dt


class Rest(api.FixedStep):
    def step(self, velocity: api.Velocity, x: api.State) -> api.State:
        return x


class Newton(api.Solver):
    finds_saddles = True

    def sweep(self, landscape: api.Landscape) -> None:
        landscape.newton_step()


class Signal(api.Rule):
    """Its gradient is dE/dθ at β = 1, and its contrast the energy there."""

    def phases(self) -> list[api.Phase]:
        return [api.Phase("free"), api.Phase("taught", beta=1, weight=1)]


class Exact(api.Rule):
    """For stated forces, which have no dE/dθ."""

    is_exact = True

    def phases(self) -> list[api.Phase]:
        return [api.Phase("free")]


def plugins_for(subject: Subject, others: Iterable[object]) -> list[object]:
    """The classes above as `bench_leak` and so on, the subject as `TESTED`, and the `others`."""
    parts = (Coupling, Leak, Reader, Teacher, Step, Rest, Newton, Signal, Exact)
    classes: dict[str, type] = {f"bench_{each.__name__.lower()}": each for each in parts}
    if isinstance(subject, type):
        classes[TESTED] = subject
    module = ModuleType(TESTED)
    for hook, base in hooks.bases().items():
        found = {name: each for name, each in classes.items() if issubclass(each, base)}
        setattr(module, hook, api.hookimpl(lambda found=found: found))
    return [module, *others]


def spec_for(subject: Subject, options: dict[str, Any]) -> Source:
    """A spec as it is. For a class, two steps of learning that use it with these options."""
    if not isinstance(subject, type):
        if options:
            raise TypeError(f"put {', '.join(options)} in the spec. Options go with a class.")
        return subject
    entry, random = {"type": TESTED, **options}, np.random.default_rng(0)
    start = {"type": "uniform", "low": 0.1, "high": 0.9}
    spec: dict[str, Any] = {
        "groups": {
            "a": {"size": 2},
            "b": {"size": 4, "initial": start},
            "c": {"size": 3, "initial": start},
        },
        "energy": {
            "ab": {"type": "bench_coupling", "groups": ["a", "b"]},
            "bc": {"type": "bench_coupling", "groups": ["b", "c"]},
            "leak": {"type": "bench_leak", "group": ["b", "c"]},
            "teacher": {"type": "bench_teacher", "group": "c"},
        },
        "dynamics": {"integrator": "bench_step", "duration": 0.5},
        "learning": {"rule": "bench_signal"},
        "record": {"trajectories": "none"},
    }
    points: tuple[int, ...] = ()
    if issubclass(subject, api.ActionTerm | api.DelayTerm):
        spec["path"], points = {"points": 4, "dt": 0.5}, (4,)
    if issubclass(subject, api.ActionTerm):
        spec["dynamics"] = {"integrator": "bench_newton", "duration": 3}
    spec["data"] = {
        "inputs": {"a": random.uniform(0.1, 0.9, (2, *points, 2))},
        "targets": {"c": random.uniform(0.1, 0.9, (2, *points, 3))},
    }
    if issubclass(subject, api.Term):
        groups = ["a", "b", "c"] if issubclass(subject, api.TupleTerm) else ["b", "c"]
        place = {"group": "c"} if issubclass(subject, GroupTerm) else {"groups": groups}
        spec["energy"][TESTED] = place | entry
        if subject.model_construct(**options).force_formulas():
            spec["learning"]["rule"] = "bench_exact"
    elif issubclass(subject, api.FieldType):
        _add_field(spec, subject, entry)
    elif issubclass(subject, api.Activation):
        spec["groups"]["b"]["activation"] = entry
    elif issubclass(subject, api.Flow | api.Integrator):
        spec["dynamics"][subject.kind] = entry
        spec["dynamics"]["duration"] = 3 if issubclass(subject, api.Solver) else 0.5
    elif issubclass(subject, api.Rule | api.Optimizer):
        spec["learning"][subject.kind] = entry
    else:
        raise TypeError(f"give a small spec that uses {subject.__name__}, in place of the class.")
    return spec


def _add_field(spec: dict[str, Any], subject: type[Plugin], entry: dict[str, Any]) -> None:
    """An indexed one reads an image, and one on edges a ring in `b`, unless its options differ."""
    if issubclass(subject, api.IndexedField):
        entry = {"of": "image"} | entry
    elif issubclass(subject, api.EdgeField):
        entry = {"of": "b", "edges": [[0, 1], [1, 2], [2, 3], [3, 0]]} | entry
    if entry.get("of") == "image":
        spec["groups"]["image"] = {"shape": [2, 5, 6], "initial": spec["groups"]["b"]["initial"]}
        spec["energy"]["leak"]["group"].append("image")
    spec["fields"] = {TESTED: entry}
    spec["energy"]["reader"] = {"type": "bench_reader", "group": TESTED}


def generic(source: Values, random: np.random.Generator) -> np.ndarray:
    """Near a parameter's first value, but off 0 and 1, where a wrong factor would not show."""
    first, shift = source.draw(np.array([0]))[0], random.uniform(0.05, 0.2, source.shape)
    return source.tied(np.where(first == 0, shift, first * (1 - shift)))


def learning_from(values: np.ndarray) -> dict[str, Any]:
    """A parameter that is open to learning, with none of the spec's other settings."""
    return dict(api.Parameter(learn=True, shared=not values.ndim)) | {"init": values}


def sample(size: int, random: np.random.Generator) -> np.ndarray:
    return np.sort(random.permutation(size)[:MOST_ENTRIES])


def entries(source: Values, random: np.random.Generator) -> Iterator[tuple[tuple, np.ndarray]]:
    """Some distinct numbers of a parameter: the place of each, and a step in all that share it."""
    numbered = source.tied(1 + np.arange(math.prod(source.shape)).reshape(source.shape))
    distinct = np.unique(numbered[numbered > 0])
    for number in distinct[sample(len(distinct), random)]:
        yield np.unravel_index(number - 1, source.shape), STEP * (numbered == number)


@contextmanager
def failing() -> Iterator[None]:
    """What the engine refuses or cannot finish has failed the check."""
    try:
        yield
    except (SpecError, RunError) as error:
        raise AssertionError(str(error)) from error


def worst(found: np.ndarray, expected: np.ndarray, tolerance: float) -> tuple[int, ...] | None:
    """The entry that is furthest off, if by more than this share of the largest, or not finite."""
    with np.errstate(invalid="ignore"):
        gaps = np.nan_to_num(np.abs(found - expected), nan=np.inf)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=1e-3)
    if gaps.max(initial=0) <= tolerance * scale:
        return None
    return tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
