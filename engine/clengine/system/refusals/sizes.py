"""Specs that are too large, too long or too short to run."""

import math
import os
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
OWN_CGROUPS = Path("/proc/self/cgroup")
CGROUPS = Path("/sys/fs/cgroup")


def usable_memory() -> int:
    """The machine's, or less in a container or in the job of a scheduler such as Slurm."""
    limits = [psutil.virtual_memory().total]
    for file in _files_of_limits():
        with suppress(OSError, ValueError):  # a group without a limit has no file, or says "max"
            limits.append(int(file.read_bytes()))
    return min(limits)


def _files_of_limits() -> Iterator[Path]:
    """Of the Linux control groups that this process is in, and of all those above them."""
    try:
        lines = os.fsdecode(OWN_CGROUPS.read_bytes()).splitlines()
    except OSError:
        return
    for line in lines:
        _, controllers, path = line.split(":", 2)
        own = Path(path.lstrip("/"))
        for group in (own, *own.parents):
            if not controllers:  # version 2
                yield CGROUPS / group / "memory.max"
            elif "memory" in controllers.split(","):
                yield CGROUPS / "memory" / group / "memory.limit_in_bytes"


def lack_of_room(size: float, room: float, what: str, where: str) -> str:
    return f"{what} needs {min(size, 1e30) / 1e9:.3g} GB {where} has {room / 1e9:.3g}."


def check_memory(size: float, what: str, *place: str) -> None:
    if size > SURELY_FITS and size > (room := usable_memory()):
        raise SpecError(lack_of_room(size, room, what, "of memory, and this machine"), *place)


def check_group(name: str, spec: Spec) -> None:
    """Before any of its arrays is made."""
    points = spec.path.points if spec.path else 1
    check_memory(64 * points * spec.groups[name].count, "this group")


def check_term(key: str, spec: Spec) -> None:
    """Before any of its arrays is made."""
    term, points = spec.energy[key], spec.path.points if spec.path else 1
    if isinstance(term, declared.IndexedTerm):
        return
    edges = getattr(term, "edges", None)
    if isinstance(edges, declared.Graph):
        check_memory(64 * getattr(edges, "count", 0), "this graph", "edges")
    for _, groups in instances(key, term):
        entries = math.prod(spec.groups[g].count for g in groups if g in spec.groups)
        entries *= points if isinstance(term, declared.DelayTerm) else 1
        for name, parameter in term.declared_parameters().items():
            if edges is None and not parameter.shared:
                what = "one value for every pair (see 'shared' and 'edges')"
                check_memory(16 * entries, what, name)


def of_durations(spec: Spec) -> Iterator[Fault]:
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


def of_epochs(setup: Setup) -> Iterator[Fault]:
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
