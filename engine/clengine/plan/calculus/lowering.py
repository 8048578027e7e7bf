"""The buffers through which a plan sees a system, and the views that it takes of its state."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.evaluate import evaluate
from clengine.formula.functions import Where, clip
from clengine.formula.indices import Edges
from clengine.plan.ir.builder import Builder, external
from clengine.plan.ir.statements import Buffer, Ref, Scope, refs_in, symbols_in
from clengine.system.parts import Bounds, Group, Quantity, System
from clengine.system.symbols import Array, Axis, Schedule, V, X, shape_of

Table = Callable[[Edges], np.ndarray]

# Stands for the infinite `x` of a unit that is held at the limit of its activation.
SATURATED = 1e30


@dataclass(frozen=True)
class Activity:
    """`v`, and the `x = gain * u` behind it, over the axes of a group's state."""

    v: Expr
    x: Expr
    changing: bool = False
    """It changes unit by unit, so functions of it are not worth computing for all units."""
    tried_for: Expr | None = None
    """If `v` is only being tried: the present activity, which sums over the group still hold."""


@dataclass(frozen=True)
class View:
    """All that the energy depends on."""

    seen: dict[str, Activity]
    targets: dict[str, Expr]
    beta: Expr = sympy.S.Zero
    arrays: dict[str, Expr] = field(default_factory=dict)
    """Stand-ins for quantities, where they move with the state."""
    pinned: dict[str, Expr] = field(default_factory=dict)
    """For a group with held subsets: which of its units are held."""
    inner: dict[str, Expr] = field(default_factory=dict)
    """What fields keep beside their flat values. See `fields.py`."""
    through_fields: dict[str, Expr] = field(default_factory=dict)
    """For a group that is moving: the slope through fields, if that is to stay as it was."""
    time: Expr = sympy.S.Zero
    """Since the phase began."""

    def multiplier(self, name: str) -> Expr:
        """What holds a field at its value, or 0."""
        return self.inner.get(f"{name}.multiplier", sympy.S.Zero)

    def with_multipliers(self, multipliers: Mapping[str, Expr]) -> "View":
        named = {f"{name}.multiplier": value for name, value in multipliers.items()}
        return replace(self, inner=self.inner | named)


def stored_axes(system: System, quantity: Quantity) -> tuple[Axis, ...]:
    """The axes in memory order. The last is the longest along which forces are wanted."""
    is_of_a_term = any(term.axes == quantity.axes for term in system.terms)
    is_of_a_matrix_product = any(
        len(field.term.axes) == 2 and set(field.term.axes) == set(quantity.axes)
        for field in system.fields.values()
    )
    if len(quantity.axes) < 2 or not (is_of_a_term or is_of_a_matrix_product):
        return quantity.axes
    inputs = [group.axis for group in system.groups.values() if group.is_input or group.is_sparse]
    *rest, a, b = quantity.axes
    swap = (a not in inputs, a.size) > (b not in inputs, b.size)
    return (*rest, b, a) if swap else quantity.axes


class Lowering:
    """One system, as the statements of one routine refer to it."""

    def __init__(self, system: System, patterns: int, augments: bool = False) -> None:
        self.system = system
        self.augments = augments
        """Whether it sees the images of training, rather than the plain ones."""
        self.patterns = patterns
        """About how many a frozen routine is called for."""
        self.builder = Builder()
        self.tables: dict[str, Table] = {}
        self.transposed: set[str] = set()
        """The buffers whose last two axes are stored in another order than the spec's."""
        self.step: Expr = sympy.S.Zero
        """The index into everything that the run supplies for each step."""
        self._copies: dict[tuple, Ref] | None = None

    def stored(self, role: str, quantity: Quantity, *leading: Expr) -> Ref:
        """A buffer of the run that has the layout of a quantity."""
        name, axes = f"{role}:{quantity.name}", stored_axes(self.system, quantity)
        if axes != quantity.axes:
            self.transposed.add(name)
        return external(name, Scope.MEMBER, axes, *leading)

    def resolve(self, formula: Expr, view: View | None = None) -> Expr:
        """`formula` with its arrays and schedules read from their buffers."""
        meanings = {}
        for symbol in symbols_in(formula):
            if isinstance(symbol, Array):
                meanings[symbol] = self._array(self.system.quantities[symbol.name], view)
            elif isinstance(symbol, Schedule):
                series = self.series(f"schedule:{symbol.name}", Scope.MEMBER)
                meanings[symbol] = series.at(self.step)
        return formula.xreplace(meanings)

    def _array(self, quantity: Quantity, view: View | None) -> Expr:
        if quantity.same_as is not None:
            return self.resolve(quantity.same_as, view).xreplace(dict(quantity.renamed))
        value = (view and view.arrays.get(quantity.name)) or self.stored("array", quantity)
        if quantity.effective:
            return self.resolve(quantity.effective).xreplace({V: value})
        return value

    def once(self, label: str, value: Expr, axes: tuple[Axis, ...]) -> Ref:
        """A copy of `value`. Within `sharing`, equal values get the very same one."""
        if self._copies is None:
            return self.builder.copy(label, value, axes)
        if (value, axes) not in self._copies:
            self._copies[value, axes] = self.builder.copy(label, value, axes)
        return self._copies[value, axes]

    @contextmanager
    def sharing(self) -> Iterator[None]:
        """For statements that follow one another, and change no variable."""
        self._copies = {}
        yield
        self._copies = None

    @staticmethod
    def series(name: str, scope: Scope, kind: str = "real") -> Buffer:
        return Buffer(name, (0,), scope, kind)

    @staticmethod
    def count(name: str) -> Ref:
        return Buffer(name, (), Scope.SHARED, "index").at()

    def table(self, name: str, size: int, make: Table, kind: str = "index") -> Buffer:
        self.tables[f"table:{name}"] = make
        return Buffer(f"table:{name}", (size,), Scope.SHARED, kind)

    def values_of(self, index: Expr, axes: tuple[Axis, ...], edges: Edges) -> np.ndarray:
        """An index that reads only tables, for each entry of an array over `axes`, row by row."""
        grids = dict(zip(axes, np.indices(shape_of(axes), sparse=True), strict=True))

        def whole(part: Expr) -> np.ndarray:
            looked_up = {ref: table(ref) for ref in refs_in(part)}
            return np.asarray(evaluate(part, grids | looked_up)).astype(np.int64)

        def table(ref: Ref) -> np.ndarray:
            return self.tables[ref.buffer.name](edges)[whole(ref.index[0])]

        return np.broadcast_to(whole(index), shape_of(axes)).ravel()

    def by_point(self, name: str, point: Expr, values: Callable[[np.ndarray], np.ndarray]) -> Expr:
        """A function of the point of the path."""
        assert self.system.path
        column = values(np.arange(self.system.path.axis.size))
        kind = "index" if column.dtype.kind == "i" else "real"
        return self.table(name, len(column), lambda edges: column, kind).at(point)

    def point_weight(self, point: Expr | None) -> Expr:
        """What a point counts for in a sum over the path."""
        path = self.system.path
        if not path or path.ends == "periodic":
            return self.path_dt
        weight = self.by_point(
            "trapezoid", point, lambda k: np.where((k == 0) | (k == k[-1]), 0.5, 1.0)
        )
        return self.path_dt * weight

    @property
    def path_dt(self) -> Expr:
        return self.system.path.dt if self.system.path else sympy.S.One

    def unless_pinned(self, view: View, group: str, moved: Expr, pinned: Expr | int) -> Expr:
        """`moved`, but `pinned` in held subsets and at the fixed ends of a path."""
        path, moved = self.system.path, Where(view.pinned.get(group, 0), pinned, moved)
        if not path or path.ends not in ("fixed", "fixed_start"):
            return moved
        last = path.axis.size - 1 if path.ends == "fixed" else 0
        movable = self.by_point(
            "movable", path.axis, lambda k: np.where((k == 0) | (k == last), 0.0, 1.0)
        )
        return Where(movable, moved, pinned)

    def limits(self, bounds: Bounds) -> list[Expr | None]:
        return [None if side is None else self.resolve(side) for side in bounds]

    def bounded(self, group: Group, u: Expr) -> Expr:
        return clip(u, *self.limits(group.bounds))

    def activated(self, group: Group, x: Expr) -> Activity:
        return Activity(self.builder.keep("v", group.activation.function.xreplace({X: x})), x)

    @staticmethod
    def held(group: Group, v: Expr) -> Activity:
        inverse = group.activation.inverse
        x = inverse.xreplace({V: v})
        return Activity(v, x if inverse == V else clip(x, -SATURATED, SATURATED))
