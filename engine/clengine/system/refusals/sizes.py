"""Specs that are too large, too long or too short to run."""

import math
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import psutil

from clengine.errors import Fault, SpecError
from clengine.plugin import terms as declared
from clengine.plugin.learning import ContinuousRule
from clengine.spec.schema import Spec
from clengine.system.setup import Setup
from clengine.system.terms import instances

SURELY_FITS = 1e7
MOST_STEPS = 2**31 - 1
MOST_PRESENTATIONS = 2**53
"""Schedules count in floating point, which is exact up to here."""


def usable_memory() -> int:
    """The machine's, or less in a container or in the job of a scheduler such as Slurm."""
    limits = [psutil.virtual_memory().total]
    with suppress(OSError):
        own = Path(Path("/proc/self/cgroup").read_text().rpartition(":")[2].strip().lstrip("/"))
        files = (Path("/sys/fs/cgroup", group, "memory.max") for group in (own, *own.parents))
        texts = (file.read_text().strip() for file in files if file.exists())
        limits += [int(text) for text in texts if text != "max"]
    return min(limits)


def check_room(size: float, room: float, what: str, where: str, *place: str) -> None:
    if size > room:
        needed, there = min(size, 1e30) / 1e9, room / 1e9
        raise SpecError(f"{what} needs {needed:.3g} GB {where} has {there:.3g}.", *place)


def check_memory(size: float, what: str, *place: str) -> None:
    if size > SURELY_FITS:
        check_room(size, usable_memory(), what, "of memory, and this machine", *place)


def check_sizes(spec: Spec) -> None:
    """Before any array is made."""
    points = spec.path.points if spec.path else 1
    for name, group in spec.groups.items():
        check_memory(64 * points * group.count, "this group", "groups", name)
    for key, term in spec.energy.items():
        if isinstance(term, declared.IndexedTerm):
            continue
        edges = getattr(term, "edges", None)
        if isinstance(edges, declared.Graph):
            check_memory(64 * getattr(edges, "count", 0), "this graph", "energy", key, "edges")
        for _, groups in instances(key, term):
            entries = math.prod(spec.groups[g].count for g in groups if g in spec.groups)
            entries *= points if isinstance(term, declared.DelayTerm) else 1
            for name, parameter in term.declared_parameters().items():
                if edges is None and not parameter.shared:
                    what = "one value for every pair (see 'shared' and 'edges')"
                    check_memory(16 * entries, what, "energy", key, name)


def faults(setup: Setup) -> Iterator[Fault]:
    yield from _durations(setup)
    yield from _epochs(setup)


def _durations(setup: Setup) -> Iterator[Fault]:
    spec = setup.spec
    dt = getattr(spec.dynamics.integrator, "dt", 1)
    rule = spec.learning.rule if spec.learning else None
    for length, place in (
        (spec.dynamics.duration, ("dynamics", "duration")),
        (rule.duration if rule else None, ("learning", "rule", "duration")),
        (getattr(rule, "period", None), ("learning", "rule", "period")),
    ):
        if length is not None and not 0.5 < length / dt <= MOST_STEPS:
            message = f"this is {length / dt:.3g} steps of {dt}. It must be 1 to {MOST_STEPS:,}."
            yield Fault(message, place)
    if isinstance(rule, ContinuousRule):
        for time in (rule.period, *rule.readings()):
            if time < dt * 0.999 or (
                time == rule.period and abs(math.remainder(time, dt)) > dt * 1e-6
            ):
                message = (
                    f"a period must be a whole number of steps of {dt}, with one in each part."
                )
                yield Fault(message, ("learning", "rule", "period"))


def _epochs(setup: Setup) -> Iterator[Fault]:
    if not (learning := setup.spec.learning):
        return
    presentations, rule = learning.epochs * len(setup.data.train), learning.rule
    if isinstance(rule, ContinuousRule):
        presentations *= rule.periods_per_pattern
        if 0 < presentations < (window := rule.periods_per_update() or 0):
            message = f"the run ends after {presentations} periods, before the update at {window}."
            yield Fault(message, ("learning", "epochs"))
    if presentations > MOST_PRESENTATIONS:
        message = f"a run may show {MOST_PRESENTATIONS:.0e} patterns in all."
        yield Fault(message, ("learning", "epochs"))
