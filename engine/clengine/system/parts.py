"""A system: everything about an experiment that shapes its equations, and none of its numbers.

Members of a sweep whose systems are equal share one compilation.
"""

import itertools
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr

from clengine.formula import functions as fn
from clengine.formula.indices import extent
from clengine.plugin.dynamics import Flow, Follower, Integrator
from clengine.plugin.learning import Optimizer, Rule
from clengine.system.definition import Term
from clengine.system.symbols import BETA, Axis, Component, V, Variable, leg

Bounds = tuple[Expr | None, Expr | None]


def is_periodic(formula: Expr, activity: Variable) -> bool:
    """Whether it depends on this activity, and is unchanged by adding 2π to any component of it."""
    present = [s for s in formula.atoms(Variable, Component) if s.name == activity.name]
    turned = (formula.xreplace({symbol: symbol + 2 * sympy.pi}) for symbol in present)
    return bool(present) and all(each == formula for each in turned)


@dataclass(frozen=True)
class Quantity:
    """An array of the system: a parameter, an initial state or a bound."""

    name: str
    axes: tuple[Axis, ...]
    learn: bool = False
    rate: Expr | None = None
    bounds: Bounds = (None, None)
    effective: Expr | None = None
    """What the energy sees of it, in `V` for its own value, if the hardware is not exact."""
    update_quantum: Expr | None = None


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
    """Of one unit, in `V` and `TARGET`. It also tells which of several labels is nearest."""
    loss_terms: tuple[str, ...] = ()
    """Teachers whose energy at β = 1 is reported in place of `loss`."""
    score: Expr | None = None
    component: Axis | None = None
    root: str | None = None
    """Of a subset: the group that has its state."""
    units: tuple[int, ...] = ()
    fresh: Expr | None = None
    """A new draw of `initial`."""
    starts_forward: bool = False

    @property
    def width(self) -> int:
        return self.component.size if self.component else 1

    def components_of(self, variable: Variable) -> list[Expr]:
        """The symbols that stand for it in a formula on these units."""
        if not self.component:
            return [variable]
        return [Component(variable.name, k) for k in range(self.width)]

    @property
    def is_angle(self) -> bool:
        """Whether its loss takes no notice of a whole turn."""
        return self.loss is not None and is_periodic(self.loss, V)


@dataclass(frozen=True)
class TimePath:
    axis: Axis
    dt: Expr
    ends: str

    @property
    def fixed_points(self) -> list[int]:
        """Those that stay where they start."""
        return {"fixed": [0, -1], "fixed_start": [0]}.get(self.ends, [])


@dataclass(frozen=True)
class Learning:
    rule: Rule
    optimizer: Optimizer
    batch: int
    has_own_duration: bool
    reset: str
    measurement_noise: Expr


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
    temperature: Expr
    learning: Learning | None

    @property
    def epsilon(self) -> float:
        """The relative size of a rounding."""
        return float(np.finfo(self.dtype).eps)

    @property
    def has_action(self) -> bool:
        return any(term.is_action for term in self.terms)

    @property
    def point(self) -> Axis | None:
        """The axis along the path, if there is one."""
        return self.path.axis if self.path else None

    def unit_axes(self, group: str) -> tuple[Axis, ...]:
        unit = self.groups[group].axis
        return (self.path.axis, unit) if self.path else (unit,)

    def state_axes(self, group: str) -> tuple[Axis, ...]:
        component = self.groups[group].component
        return self.unit_axes(group) + ((component,) if component else ())

    def root_of(self, group: str) -> Group:
        return self.groups[self.groups[group].root or group]

    def aliases(self, root: str) -> list[Group]:
        """A group, and then its subsets."""
        return [self.groups[root], *(group for group in self.groups.values() if group.root == root)]

    @property
    def free(self) -> list[Group]:
        """The groups that have a state."""
        return [group for group in self.groups.values() if not (group.root or group.is_input)]

    def projections_into(self, group: str) -> list[Term]:
        return [t for t in self.terms if t.is_projection and t.groups[1] == group]

    def moves(self, group: str) -> bool:
        return not (self.groups[group].is_input or self.root_of(group).is_input)

    @property
    def has_kinks(self) -> bool:
        """Whether a force may jump, or have an infinite slope."""
        kinds = [fn.Below, fn.AtMost, fn.Larger, fn.Smaller, fn.AbsPower, fn.SignedPower]
        kinds += [fn.Floor, fn.FloorDivide, fn.Remainder]
        parts = (part for term in self.terms for part in term.energy.atoms(*kinds))
        return any(part.has(Variable, Component) for part in parts)

    def is_of_angles(self, group: str) -> bool:
        """Whether the free energy takes no notice of a whole turn of any of its units."""
        root = self.root_of(group)
        legs = [
            (term, leg(k))
            for term in self.terms
            for k, name in enumerate(term.groups)
            if self.root_of(name) is root and not term.energy.has(BETA)
        ]
        return all(not term.is_leak and is_periodic(term.energy, v) for term, v in legs)

    def keeps_state(self, hold: Hold) -> bool:
        """Whether a held group still moves. A solver goes straight to where a velocity leads."""
        follows = isinstance(self.integrator, Follower)
        return hold.rule_sees_state or (hold.velocity is not None and follows)

    def is_coupled_within(self, group: str) -> bool:
        """Whether its units act on one another at one time, and so must descend one by one."""
        for term in self.terms:
            mine = [k for k, name in enumerate(term.groups) if self.root_of(name).name == group]
            if any(k in term.inner_legs and self.moves(term.groups[k]) for k in mine):
                return True  # they meet in the drive
            lags = [term.legs[k].lag for k in mine if k in term.outer_legs]
            # Two lags are never equal if they differ by an index that is never 0.
            gaps = (extent(one - other) for one, other in itertools.combinations(lags, 2))
            if any(low <= 0 <= high for low, high in gaps):
                return True
        return False

    @property
    def learned(self) -> list[Quantity]:
        return [quantity for quantity in self.quantities.values() if quantity.learn]
