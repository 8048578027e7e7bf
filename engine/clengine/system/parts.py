"""A system: everything about an experiment that shapes its equations, and none of its numbers.

Members of a sweep whose systems are equal share one compilation.
"""

import itertools
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr

from clengine.formula import functions as fn
from clengine.formula.indices import extent
from clengine.plugin.dynamics import Flow, Follower, Integrator
from clengine.plugin.learning import Optimizer, Phase, Rule
from clengine.system.definition import Field, Term, Update
from clengine.system.symbols import BETA, INTEGRAL, TIME, Array, Axis, Component, V, Variable, leg

Bounds = tuple[Expr | None, Expr | None]
SPEED = ".speed"


def _activities(formula: Expr, activity: Variable) -> list[Expr]:
    return [s for s in formula.atoms(Variable, Component) if s.name == activity.name]


def is_periodic(formula: Expr, activity: Variable) -> bool:
    """Whether it depends on this activity, and is unchanged by adding 2π to any component of it."""
    present = _activities(formula, activity)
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
    update: Update | None = None
    same_as: Expr | None = None
    """Of one that is not stored: what stands for the parameter that it is."""
    renamed: tuple[tuple[Axis, Axis], ...] = ()
    """Each axis of that parameter, and which of its own that is."""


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
class TwoValues:
    low: Expr
    high: Expr
    starts_halfway: bool
    """Whether any unit's `initial` is as near to one as to the other."""


@dataclass(frozen=True)
class Group:
    """Units with a state, a subset of such units, or the entries of a field."""

    name: str
    axis: Axis
    activation: Activation
    gain: Expr
    initial: Expr
    mobility: Expr
    bounds: Bounds
    mass: Expr | None = None
    values: TwoValues | None = None
    """Of discrete units."""
    is_input: bool = False
    is_sparse: bool = False
    """An input, or a discrete group with targets, that is mostly zeros."""
    is_augmented: bool = False
    """An input whose images are shifted or mirrored in training."""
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
    layout: tuple[int, ...] = ()
    """The `shape` of the spec, if it gives one."""
    field: Field | None = None
    is_observed: bool = False
    shift_of: str | None = None
    """In the dual of a system: the group or field whose shifts these are."""

    @property
    def shape(self) -> tuple[int, ...]:
        return self.layout or (self.axis.size,)

    @property
    def speed_key(self) -> str:
        """Of a group with a mass: the name of `du/dt`, wherever it is kept beside `u`."""
        return self.name + SPEED

    @property
    def is_hidden(self) -> bool:
        """Whether it is a part of a formula, such as a sum. No name of a spec has a dot."""
        return "." in self.name

    @property
    def is_metric(self) -> bool:
        return self.is_observed and self.axis.size == self.width == 1

    @property
    def width(self) -> int:
        return self.component.size if self.component else 1

    def components_of(self, variable: Variable) -> list[Expr]:
        """The symbols that stand for it in a formula on these units."""
        if not self.component:
            return [variable]
        return [Component(variable.name, k) for k in range(self.width)]

    def stranger_in(self, rows: np.ndarray) -> str | None:
        """If its units are discrete, and cannot have one of these numbers: a sentence on that."""
        if not self.values:
            return None
        low, high = np.array([self.values.low, self.values.high], rows.dtype)
        strangers = rows[(rows != low) & (rows != high) & ~np.isnan(rows)]
        if not strangers.size:
            return None
        return f"{self.name!r} has the values {low:g} and {high:g}, but is given {strangers[0]:g}."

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
    records_angles: bool = False
    samples: int = 1
    """The number of last steps of a phase that signals and metrics are the mean of."""

    def goes_on(self, phase: Phase) -> bool:
        """Whether it starts from its own end in the step before."""
        return phase.persistent or self.reset == "each_phase"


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
    """Under a sampler it may depend on `TIME`."""
    learning: Learning | None

    @property
    def epsilon(self) -> float:
        """The relative size of a rounding."""
        return float(np.finfo(self.dtype).eps)

    @property
    def has_action(self) -> bool:
        return any(term.is_action for term in self.terms)

    @property
    def has_forces(self) -> bool:
        """Whether any force is stated, so that the motion descends no energy."""
        return any(term.work != 0 for term in self.terms)

    @property
    def dt(self) -> Expr:
        """The time of one step. A solver makes one sweep in a unit of time."""
        return self.integrator.dt if isinstance(self.integrator, Follower) else sympy.S.One

    @property
    def reads_time(self) -> bool:
        """Whether any formula has the time since a phase began. A path has a time of its own."""
        formulas = [term.formula for term in self.terms]
        formulas += [formula for field in self.fields.values() for formula in field.formulas]
        formulas += [each.update.formula for each in self.learned if each.update]
        return not self.path and any(each.has(TIME) for each in (*formulas, self.temperature))

    def is_driven(self, beta: Expr = BETA) -> bool:
        """Whether the forces at this β depend on that time."""
        if not self.reads_time:
            return False
        acting = [term for term in self.terms if term.formula.xreplace({BETA: beta}) != 0]
        read = self.upstream(name for term in acting for name in term.groups)
        formulas = [
            f for name, field in self.fields.items() if name in read for f in field.formulas
        ]
        return any(formula.has(TIME) for formula in (*formulas, *(t.formula for t in acting)))

    @property
    def may_oscillate(self) -> bool:
        """Whether a mode may turn as it decays. In the descent of an energy, none does."""
        return self.has_forces or any(group.mass is not None for group in self.free)

    @property
    def descends(self) -> bool:
        """Whether a true motion never raises the energy."""
        return not (self.may_oscillate or self.is_driven())

    @property
    def point(self) -> Axis | None:
        """The axis along the path, if there is one."""
        return self.path.axis if self.path else None

    @property
    def sample_axes(self) -> tuple[Axis, ...]:
        """The axis along the steps that are averaged, if there is one."""
        count = self.learning.samples if self.learning else 1
        return (Axis(".sample", count),) if count > 1 else ()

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
        return [g for g in self.groups.values() if not (g.root or g.is_input or g.field)]

    @property
    def fields(self) -> dict[str, Field]:
        """Each comes after those that it reads."""
        return {name: group.field for name, group in self.groups.items() if group.field}

    def upstream(self, names: Iterable[str]) -> set[str]:
        """These groups and fields, and all that they are computed from."""
        found = set(names)
        for name, field in reversed(self.fields.items()):
            if name in found:
                found.update(field.term.groups)
        return found

    def downstream(self, roots: Iterable[str]) -> list[str]:
        """The fields that are computed from these groups, in order."""
        found = {alias.name for root in roots for alias in self.aliases(root)}
        for name, field in self.fields.items():
            if not found.isdisjoint(field.term.groups):
                found.add(name)
        return [name for name in self.fields if name in found]

    def roots_under(self, names: Iterable[str]) -> set[str]:
        """The groups whose units these groups, subsets and fields are, or are computed from."""
        reached = (self.root_of(name) for name in self.upstream(names))
        return {group.name for group in reached if not group.field}

    @property
    def replayed(self) -> list[Group]:
        """The groups that move, and the fields that have a target or are observed."""
        return [
            group
            for name, group in self.groups.items()
            if (group.has_target or group.is_observed if group.field else self.moves(name))
        ]

    @property
    def metrics(self) -> list[str]:
        """The observed fields of size 1."""
        return [name for name, group in self.groups.items() if group.is_metric]

    def uses_of(self, quantity: Quantity) -> list[Quantity]:
        """It, and those that are the same array."""
        symbol = Array(quantity.name)
        tied = (q for q in self.quantities.values() if q.same_as and q.same_as.has(symbol))
        return [quantity, *tied]

    def owner_of(self, quantity: Quantity) -> Term | None:
        """The term whose elements the entries of a parameter belong to."""
        if quantity.update:
            return quantity.update.elements
        return next((t for t in self.terms if t.formula.has(Array(quantity.name))), None)

    def projections_into(self, group: str) -> list[Term]:
        return [t for t in self.terms if t.is_projection and t.groups[1] == group]

    def predictions_of(self, group: str) -> list[tuple[Term, int]]:
        """The terms by which earlier groups predict this one, each with the group's leg.

        They are the projections into it, and its site terms that read only earlier groups.
        """
        order = list(self.groups)
        found = [(term, 1) for term in self.projections_into(group)]
        for term in self.terms:
            if not term.is_per_unit or term.groups[0] != group or term.energy.has(BETA, INTEGRAL):
                continue
            roots = self.roots_under(term.groups[1:])
            later = [name for name in roots if order.index(name) >= order.index(group)]
            if roots and all(self.groups[name].is_input for name in later):
                found.append((term, 0))
        return [(term, own) for term, own in found if term.work == 0]

    def moves(self, group: str) -> bool:
        if self.groups[group].field:
            sources = (name for name in self.upstream([group]) if not self.groups[name].field)
            return any(map(self.moves, sources))
        return not (self.groups[group].is_input or self.root_of(group).is_input)

    @property
    def has_kinks(self) -> bool:
        """Whether a force may jump, or have an infinite slope."""
        kinds = [fn.Below, fn.AtMost, fn.Larger, fn.Smaller, fn.AbsPower, fn.SignedPower]
        kinds += [fn.Floor, fn.FloorDivide, fn.Remainder]
        formulas = [term.formula for term in self.terms]
        for name in self.upstream(group for term in self.terms for group in term.groups):
            if (field := self.groups[name].field) and (self.moves(name) or self.reads_time):
                if field.reduce == "max":
                    return True
                formulas += field.formulas
        parts = (part for formula in formulas for part in formula.atoms(*kinds))
        return any(part.has(Variable, Component) for part in parts)

    def is_of_angles(self, group: str) -> bool:
        """Whether the free energy takes no notice of a whole turn of any of its units."""
        root = self.root_of(group)
        read = self.upstream(name for term in self.terms for name in term.groups)
        if root.field or not read.isdisjoint(self.downstream([root.name])):
            return False
        legs = [
            (term, leg(k))
            for term in self.terms
            for k, name in enumerate(term.groups)
            if self.root_of(name) is root and not term.formula.has(BETA)
        ]
        # A constant force is the same after a turn, though its energy would not be.
        legs = [(term, v) for term, v in legs if term.work == 0 or _activities(term.work, v)]
        return bool(legs) and all(not t.is_leak and is_periodic(t.formula, v) for t, v in legs)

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
