"""A system: everything about an experiment that shapes its equations, and none of its numbers.

Members of a sweep whose systems are equal share one compilation.
"""

import math
from collections import Counter
from dataclasses import dataclass
from enum import Enum

from sympy import Expr

from clengine.plugin.dynamics import Flow, Integrator
from clengine.plugin.learning import Optimizer, Rule
from clengine.system.symbols import Axis

Bounds = tuple[Expr | None, Expr | None]


class Structure(Enum):
    """Which units each element of a term joins."""

    SITE = "one unit"
    DENSE = "every set of distinct units, one from each group"
    EDGES = "the listed sets of units"
    DELAY = "every pair of units, at every two points of a periodic path"
    LINK = "one unit at two neighbouring points of a path"


@dataclass(frozen=True)
class Quantity:
    """An array of the system: a parameter, an initial state or a bound."""

    name: str
    axes: tuple[Axis, ...]
    learn: bool = False
    rate: Expr | None = None
    bounds: Bounds = (None, None)


@dataclass(frozen=True)
class Activation:
    function: Expr
    inverse: Expr
    integral: Expr
    limits: tuple[float | None, float | None]


@dataclass(frozen=True)
class Hold:
    others_see_state: bool
    rule_sees_state: bool
    velocity: Expr | None


@dataclass(frozen=True)
class Group:
    name: str
    axis: Axis
    activation: Activation
    gain: Expr
    initial: Expr
    mobility: Expr
    bounds: Bounds
    is_input: bool = False
    is_sparse: bool = False
    """An input that is mostly zeros."""
    starts_from_data: bool = False
    has_target: bool = False
    hold: Hold | None = None
    loss: Expr | None = None
    score: Expr | None = None


@dataclass(frozen=True)
class Term:
    name: str
    structure: Structure
    groups: tuple[str, ...]
    """One for each leg of `energy`."""
    axes: tuple[Axis, ...]
    """The axes of its parameters."""
    energy: Expr
    diagonal: bool = False
    symmetric: bool = False
    """Whether legs on one group can be swapped."""
    momentum_at_rest: Expr | None = None
    """Of an action: the slope of its Lagrangian in `v_dot`, where that is 0."""

    @property
    def repeats(self) -> int:
        """How many times a sum over all the axes meets each element."""
        if self.structure not in (Structure.DENSE, Structure.DELAY):
            return 1
        return math.prod(math.factorial(count) for count in Counter(self.groups).values())


@dataclass(frozen=True)
class TimePath:
    axis: Axis
    dt: Expr
    ends: str


@dataclass(frozen=True)
class Learning:
    rule: Rule
    optimizer: Optimizer
    batch: int
    has_own_duration: bool


@dataclass(frozen=True)
class System:
    """The `float` options of its plugins are `Number` symbols."""

    dtype: str
    groups: dict[str, Group]
    terms: tuple[Term, ...]
    quantities: dict[str, Quantity]
    path: TimePath | None
    flow: Flow
    integrator: Integrator
    tolerance: Expr
    simulated_beta: Expr
    learning: Learning | None

    def state_axes(self, group: str) -> tuple[Axis, ...]:
        unit = self.groups[group].axis
        return (self.path.axis, unit) if self.path else (unit,)

    @property
    def learned(self) -> list[Quantity]:
        return [quantity for quantity in self.quantities.values() if quantity.learn]
