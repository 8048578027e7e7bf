"""How long everything in a run lasts, and when it is recorded."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

import numpy as np

from clengine.plugin.dynamics import Solver
from clengine.plugin.learning import ContinuousRule
from clengine.result.labels import Marks
from clengine.spec.schema import Record
from clengine.system.parts import System
from clengine.system.setup import Setup

BUDGET = 100e6
"""Bytes, for whatever `record` leaves open."""
SHARES = {"metrics": 0.2, "weights": 0.4, "trajectories": 0.4}
METRICS = 7
FEW_PATTERNS = 16
Steps = TypeVar("Steps", int, np.ndarray)


@dataclass(frozen=True)
class StepCounts:
    patterns: int
    batch: int
    steps_per_epoch: int
    epochs: int
    dt: float
    dynamics_steps: int
    rule_steps: int
    period_steps: int
    """0 unless the rule is continuous."""

    @classmethod
    def of(cls, setup: Setup) -> "StepCounts":
        integrator, learning = setup.spec.dynamics.integrator, setup.spec.learning
        dt, patterns = getattr(integrator, "dt", 1), len(setup.data.train)
        rule, duration = learning and learning.rule, setup.spec.dynamics.duration
        lengths = [round(time / dt) for time in (duration, (rule and rule.duration) or duration)]
        if isinstance(integrator, Solver) and integrator.marches:
            lengths = [1, 1]
        batch = min(learning.batch, patterns) if learning else 1
        per_epoch, period = -(-patterns // batch), 0
        if isinstance(rule, ContinuousRule):
            per_epoch, period = patterns * rule.periods_per_pattern, round(rule.period / dt)
        epochs = learning.epochs if learning else 0
        return cls(patterns, batch, per_epoch, epochs, dt, lengths[0], lengths[1], period)

    @property
    def steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    def shown(self, steps: Steps) -> Steps:
        """The patterns, or periods, in the first so many steps."""
        if self.period_steps:
            return steps
        epochs, within = divmod(steps, self.steps_per_epoch)
        return epochs * self.patterns + within * self.batch

    @property
    def longest_phase(self) -> int:
        return self.period_steps or max(self.dynamics_steps, self.rule_steps)


@dataclass(frozen=True)
class Recording:
    """`record` with nothing left open. An interval of `None` means the two ends."""

    metrics: int
    weights: int | None
    trajectories: int | None
    patterns: int
    """0 for no trajectories."""
    stride: int
    evaluate: tuple[str, ...]
    gradient_angle: int | None = None


def recording(record: Record, setups: Sequence[Setup], members: int) -> tuple[Recording, list[str]]:
    """What to keep of a sweep, and the keys that were thinned to fit the budget.

    All variants get the same intervals, so that their axes line up in the result.
    """
    tables = [StepCounts.of(setup) for setup in setups]
    steps, longest = max(t.steps for t in tables), max(t.longest_phase for t in tables)
    itemsize = max(np.dtype(setup.system.dtype).itemsize for setup in setups)
    room = {part: BUDGET * share / members / itemsize for part, share in SHARES.items()}
    if not steps:
        room["trajectories"] /= SHARES["trajectories"]
    weights = max(weights_size(setup.system) for setup in setups)
    state = max(moment_size(setup) for setup in setups)
    available = 1 if any(t.period_steps for t in tables) else max(t.patterns for t in tables)
    chosen = Recording(
        record.metrics or _interval(steps, room["metrics"] / METRICS) or max(steps, 1),
        _given(record.weights) if record.weights else _interval(steps, room["weights"] / weights),
        _given(record.trajectories or 1),
        0 if record.trajectories == "none" else min(record.patterns or available, available),
        record.stride or 1,
        tuple(dict.fromkeys(record.evaluate)),
        record.gradient_angle,
    )

    def excess() -> float:
        count = len(Marks.of(steps, chosen.trajectories)) * len(Marks.of(longest, chosen.stride))
        return count * chosen.patterns * state / room["trajectories"]

    if excess() > 1 and steps and not record.patterns:
        chosen = replace(chosen, patterns=min(chosen.patterns, FEW_PATTERNS))
    if excess() > 1 and not record.trajectories:
        chosen = replace(chosen, trajectories=_interval(steps, (steps + 1) / excess()))
    if excess() > 1 and not record.stride:
        chosen = replace(chosen, stride=_interval(longest, (longest + 1) / excess()) or longest)
    if excess() > 1 and not record.patterns:
        chosen = replace(chosen, patterns=max(1, int(chosen.patterns / excess())))
    everything = Recording(1, 1, 1, available, 1, ())
    keys = ["patterns", "stride"]
    if steps:
        keys = ["metrics", "weights", "trajectories", *keys]
    thinned = [
        f"{key}: {getattr(chosen, key) or 'ends'}"
        for key in keys
        if getattr(record, key) is None
        and getattr(chosen, key) != getattr(everything, key)
        and (chosen.patterns or key in ("metrics", "weights"))
    ]
    return chosen, thinned


def _given(interval: int | str) -> int | None:
    return interval if isinstance(interval, int) else None


def _interval(total: int, room: float) -> int | None:
    """The least of 1, 2, 10, 20, 100, ... that leaves at most `room` marks, if there is one.

    Each divides the next, so a run that is extended has already recorded all that it will keep.
    """
    rounds = (digit * 10**power for power in range(len(str(total))) for digit in (1, 2))
    return next((every for every in rounds if len(Marks(total, every)) <= room), None)


def weights_size(system: System) -> int:
    return 1 + sum(math.prod(axis.size for axis in q.axes) for q in system.learned)


def moment_size(setup: Setup) -> int:
    """The numbers in one moment of one pattern."""
    system, learning = setup.system, setup.spec.learning
    free = (group.name for group in system.replayed)
    units = sum(math.prod(axis.size for axis in system.state_axes(name)) for name in free)
    return (1 + 2 * units) * (len(learning.rule.phases()) if learning else 1)
