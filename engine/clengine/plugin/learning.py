"""Rules, which turn phases into a gradient, and optimizers, which apply it."""

import inspect
from abc import abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from pydantic import Field
from sympy import Expr

from clengine.plugin.base import Plugin
from clengine.plugin.options import Count, Formula, Positive


@dataclass(frozen=True)
class Phase:
    """One relaxation. The gradient is the sum over phases of `weight * dE/dθ`."""

    name: str
    beta: Expr | float = 0
    weight: Expr | float = 0
    start: str | None = None
    """The phase whose end it starts from, in place of the initial state."""
    nudge: Expr | float | None = None
    """Hold the targets' groups at `v + nudge * (target - v)`, with `v` from `start`."""
    update: int = 0
    """Phases with a larger number relax after the update from those with a smaller one."""
    backward: bool = False
    """On `ends: initial`: retrace the path from where `start` ended."""
    continual: bool = False
    """Update after each of the integrator's steps, by `weight` times the change of dE/dθ."""
    persistent: bool = False
    """After the first step, start from its own end in the step before, in place of `start`."""


class Rule(Plugin):
    kind = "rule"
    has_gradient: ClassVar[bool] = True
    """Without one, no phase needs a weight, and each learned parameter needs an `update`."""
    is_exact: ClassVar[bool] = False
    """An exact rule has the true gradient at the end of its first phase, stated forces included.
    It ignores stated updates."""
    duration: Positive | None = Field(None, description="The length of the taught phases.")

    @abstractmethod
    def phases(self) -> list[Phase]:
        """The free phase, then the others. Only the free one may start from a later one."""

    def random_phases(self, coin: Expr) -> list[Phase]:
        """The phases of a learning step, given a `coin` that is 1 or -1, drawn once per step."""
        return self.phases()


class ContinuousRule(Rule):
    """One unbroken motion of states and parameters under a periodic teacher.

    `phases` serves only to score frozen weights. Each learned parameter has a `memory`.
    """

    period: Positive = Field(
        description="The length of one cycle of the teacher, which is one step."
    )
    periods_per_pattern: Count = Field(default=1, description="How long a pattern stays.")

    @abstractmethod
    def teaching(self, time: Expr, middle: Expr) -> tuple[Expr, Expr]:
        """β and the factor on dE/dθ, at a `time` within the period.

        `middle` is the middle of the integrator's step. A wave that jumps should use it.
        """

    @abstractmethod
    def readings(self) -> tuple[float, float]:
        """The times in the period at which β is last lowest and last highest."""

    @abstractmethod
    def rates(self, signal: Expr, memory: Expr) -> tuple[Expr, Expr]:
        """The rates of change of the memory and of the parameter."""

    def periods_per_update(self) -> int | None:
        """If set, the optimizer takes the memory as its gradient this often, and clears it."""
        return None


@dataclass(frozen=True)
class Entry:
    """What an optimizer may use, each as the formula for one entry of a parameter."""

    value: Expr
    gradient: Expr
    """With the weight decay in it."""
    rate: Expr
    memory: Mapping[str, Expr]
    count: Expr
    """The number of this update, from 1."""


class Optimizer(Plugin):
    kind = "optimizer"
    memory: ClassVar[tuple[str, ...]] = ()
    """The names of the numbers that it keeps for each parameter. They start at 0."""

    rate: float = Field(
        0.01, ge=0, description="The learning rate of each parameter that has none of its own."
    )
    schedule: Formula | None = Field(
        None,
        description="A formula in `step`, `epoch`, `steps` and `epochs` that multiplies each rate.",
    )
    weight_decay: float = Field(
        0.0, ge=0, description="This times each parameter is added to its gradient, first of all."
    )

    @abstractmethod
    def update(self, entry: Entry) -> tuple[Expr, Mapping[str, Expr]]:
        """The change of the entry, and its new memory."""


def decay_of(optimizer: Optimizer) -> Expr | float:
    """The engine's part. A class that declares a `weight_decay` of its own applies it by itself."""
    classes = (each for each in type(optimizer).__mro__ if each is not Optimizer)
    is_own = any("weight_decay" in inspect.get_annotations(each) for each in classes)
    return 0 if is_own else optimizer.weight_decay
