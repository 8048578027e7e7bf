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
    """One relaxation of the network within a learning step.

    The rule's gradient is the sum over its phases of `weight * dE/dθ`, read at the end of each.
    """

    name: str
    """Its label in the result, and the name by which a stated update reads it."""
    beta: Expr | float = 0
    """The teaching strength β, which multiplies every teacher. A clamp holds if it is not 0."""
    weight: Expr | float = 0
    """The factor on its dE/dθ in the gradient, and on its energy in the contrast."""
    start: str | None = None
    """The phase whose end it starts from, in place of the initial state."""
    nudge: Expr | float | None = None
    """Hold the targets' groups at `v + nudge * (target - v)`, with `v` from `start`."""
    update: int = 0
    """Phases with a larger number relax after the update from those with a smaller one."""
    backward: bool = False
    """Under `path.ends: initial`, retrace the path from where `start` ended."""
    continual: bool = False
    """Update after each of the integrator's steps, by `weight` times the change of dE/dθ."""
    persistent: bool = False
    """After the first step, start from its own end in the step before, in place of `start`."""


class Rule(Plugin):
    """A learning rule, which lists the phases of a step and the weight of each in the gradient."""

    kind = "rule"
    has_gradient: ClassVar[bool] = True
    """If False, no phase needs a weight, and each learned parameter needs a stated `update`."""
    is_exact: ClassVar[bool] = False
    """If True, the engine takes the exact gradient at the end of the first phase.

    That holds for stated forces too, and stated updates are ignored.
    """
    duration: Positive | None = Field(
        None,
        description="The longest time that a nudged or forced phase may last. By default it is "
        "`dynamics.duration`.",
    )

    @abstractmethod
    def phases(self) -> list[Phase]:
        """List the phases of one step, with the free phase first.

        A phase may start from an earlier one in the list, and only the free phase may start from a
        later one. The weights should add up to 0, so that nothing is learned where teaching changes
        nothing. This method is called both with symbols and with numbers for the `float` options.

        Example:
            One-sided equilibrium propagation:

                def phases(self):
                    nudged = Phase("nudged", beta=self.beta, weight=1 / self.beta, start="free")
                    return [Phase("free", weight=-1 / self.beta), nudged]
        """

    def random_phases(self, coin: Expr) -> list[Phase]:
        """List the phases of a learning step, for a rule with a random sign.

        Scores and replays still use `phases`.

        Args:
            coin: A symbol that is 1 or -1, and is drawn anew for each step.
        """
        return self.phases()


class ContinuousRule(Rule):
    """A rule in which states and parameters move without a break, under a periodic teacher.

    Each entry of a learned parameter has one number of memory, which moves by `rates`. `phases`
    serves only to score frozen weights.
    """

    period: Positive = Field(
        description="The length of one cycle of the teacher. One cycle counts as one step."
    )
    periods_per_pattern: Count = Field(
        default=1, description="The number of cycles for which each pattern is shown."
    )

    @abstractmethod
    def teaching(self, time: Expr, middle: Expr) -> tuple[Expr, Expr]:
        """Return the teaching strength β, and the factor on dE/dθ in the signal.

        Args:
            time: The time within the period, at this stage of the integrator's step.
            middle: The time at the middle of that step. A wave that jumps should use this, so
                that all stages of a step see the same side of the jump.
        """

    @abstractmethod
    def readings(self) -> tuple[float, float]:
        """Return the times in the period at which β is last at its lowest and at its highest.

        The metrics of a step are read there. Both times are plain numbers.
        """

    @abstractmethod
    def rates(self, signal: Expr, memory: Expr) -> tuple[Expr, Expr]:
        """Return the rates of change of one entry's memory, and of the entry itself.

        Args:
            signal: dE/dθ at this moment, times the factor that `teaching` gives.
            memory: The entry's memory.
        """

    def periods_per_update(self) -> int | None:
        """Return None if the parameters drift by `rates`, or else a number of periods.

        After each such number, the optimizer takes the memory as its gradient, and it is cleared.
        """
        return None


@dataclass(frozen=True)
class Entry:
    """What an optimizer may use, each as the formula for one entry of a parameter."""

    value: Expr
    """The entry before this update."""
    gradient: Expr
    """The mean gradient of the batch, with the weight decay added."""
    rate: Expr
    """The learning rate of this parameter, with the schedules applied."""
    memory: Mapping[str, Expr]
    """What the last update returned for each name in `Optimizer.memory`."""
    count: Expr
    """The number of this update, from 1."""


class Optimizer(Plugin):
    """Turns the gradient into a change of a parameter, one entry at a time.

    A subclass that declares a `weight_decay` of its own is given the plain gradient, and applies
    the decay itself.
    """

    kind = "optimizer"
    memory: ClassVar[tuple[str, ...]] = ()
    """The names of the numbers that it keeps for each entry. They start at 0."""

    rate: float = Field(
        0.01, ge=0, description="The learning rate of each parameter that has none of its own."
    )
    schedule: Formula | None = Field(
        None,
        description="A factor on every learning rate, as a formula in `step`, `epoch`, `steps` "
        "and `epochs`.",
    )
    weight_decay: float = Field(
        0.0,
        ge=0,
        description="This number times each learned parameter is added to its gradient, as for an "
        "L2 penalty.",
    )

    @abstractmethod
    def update(self, entry: Entry) -> tuple[Expr, Mapping[str, Expr]]:
        """Return the change of one entry, and its new memory by name.

        The engine adds the change, and then applies the parameter's bounds.

        Args:
            entry: The entry's value, gradient, rate and memory, as sympy expressions.

        Example:
            Descent with momentum, where `memory = ("m",)`:

                def update(self, entry):
                    m = 0.9 * entry.memory["m"] + entry.gradient
                    return -entry.rate * m, {"m": m}
        """


def decay_of(optimizer: Optimizer) -> Expr | float:
    """The weight decay that the engine applies, which is 0 if the class declares its own."""
    classes = (each for each in type(optimizer).__mro__ if each is not Optimizer)
    is_own = any("weight_decay" in inspect.get_annotations(each) for each in classes)
    return 0 if is_own else optimizer.weight_decay
