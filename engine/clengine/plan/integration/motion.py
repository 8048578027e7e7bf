"""A state that moves in time, `dx/dt = velocity(x)`, within its bounds.

`Motion` is all that an integrator knows of a network. The velocity is only ever read at a state
within the bounds, and each `State` that a method here returns is recorded as statements.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Floor, Larger, Smaller, Where, absolute, clip
from clengine.plan.ir.builder import Builder
from clengine.plan.ir.statements import Ref
from clengine.plugin.dynamics import State


@dataclass(frozen=True)
class Heat:
    """The thermal noise on one array. Each `time` and `substep` has draws of its own."""

    variance: Expr
    """For each unit of time."""
    draw: Callable[[Literal["normal", "uniform"], Expr, Expr | int], Expr]
    """`draw(distribution, time, substep)`, for each entry."""


@dataclass(frozen=True)
class Part:
    """One array of a moving state."""

    state: Ref
    low: Expr | None = None
    high: Expr | None = None
    pinned: Expr = sympy.S.Zero
    """Not 0 for the entries that are held, which may lie outside the bounds."""
    heat: Heat | None = None

    @classmethod
    def clock(cls, time: Ref) -> "Part":
        """Like a held unit, it counts in no size, error or verdict."""
        return cls(time, pinned=sympy.S.One)

    @property
    def is_clock(self) -> bool:
        return self.pinned == 1

    def bounded(self, value: Expr) -> Expr:
        return Where(self.pinned, value, clip(value, self.low, self.high))

    def reflected(self, start: Expr, step: Expr, stretch: Expr) -> Expr:
        """Where a random step ends between walls. Clipping it would pile the units up on them.

        On its way it went as far as `(step - stretch) / 2` down, or `(step + stretch) / 2` up, and
        a wall gives back what lay beyond it. For one wall and a constant force that is exact at any
        temperature. The method is Lépingle's (1995).
        """
        up = down = sympy.S.Zero
        if self.low is not None:
            up = Larger(self.low - start - (step - stretch) / 2, 0)
        if self.high is not None:
            down = Larger(start + (step + stretch) / 2 - self.high, 0)
        return Where(self.pinned, start + step, start + step + Where(Below(down, up), up, -down))

    def folded(self, value: Expr) -> Expr:
        """Mirrored at the walls until it lies between them."""
        low, high, folded = self.low, self.high, value
        if low is not None and high is not None:  # there and back any number of times
            period = 2 * (high - low)
            is_a_box = Below(0, period) * Below(period, sympy.oo)
            folded = Where(is_a_box, value - period * Floor((value - low) / period), value)
        if high is not None:
            folded = Smaller(folded, 2 * high - folded)
        if low is not None:
            folded = Larger(folded, 2 * low - folded)
        return Where(self.pinned, value, clip(folded, low, high))

    def unblocked(self, rate: Expr, position: Expr) -> Expr:
        """The rate, less what only presses an entry at this position against its bound."""
        if self.low is not None:
            rate = Where(AtMost(position, self.low), Larger(rate, 0), rate)
        if self.high is not None:
            rate = Where(AtMost(self.high, position), Smaller(rate, 0), rate)
        return rate


class Motion:
    def __init__(
        self, builder: Builder, parts: list[Part], rates: Callable[[list[Expr]], list[Expr]]
    ) -> None:
        self.builder, self.parts, self._rates = builder, parts, rates
        self.now = State(tuple(part.state for part in parts))

    def velocity(self, state: State, start: State | None = None) -> State:
        """With `start`, what is at a bound there does not press on beyond it."""
        # Stages are kept within bounds too, or the neighbours of a clipped unit would feel a
        # position that it never has, and settle in the wrong place.
        stage = []
        for part, value in zip(self.parts, state.parts, strict=True):
            if value != part.state:
                value = self.builder.copy("stage", part.bounded(value), part.state.index)
            stage.append(value)
        rates = self.copy("rate", State(tuple(self._rates(stage))))
        return rates if start is None else self.unblocked(rates, start)

    def unblocked(self, rates: State, position: State) -> State:
        entries = zip(self.parts, rates.parts, position.parts, strict=True)
        return State(tuple(self.builder.keep("rate", p.unblocked(r, x)) for p, r, x in entries))

    def bounded(self, state: State) -> State:
        return State(tuple(p.bounded(x) for p, x in zip(self.parts, state.parts, strict=True)))

    def noise(self, span: Expr, time: Expr, substep: Expr | int = 0) -> State:
        """The thermal displacement in a stretch of time."""
        kicks = []
        for part in self.parts:
            kick = sympy.S.Zero
            if part.heat:
                spread = sympy.sqrt(part.heat.variance * span)
                kick = self.builder.keep("kick", spread * part.heat.draw("normal", time, substep))
            kicks.append(kick)
        return State(tuple(kicks))

    def confined(self, moved: State, span: Expr, time: Expr, substep: Expr | int = 0) -> State:
        """Where the state ends within its bounds, if without them it would have `moved` there."""
        ends = []
        for part, value in zip(self.parts, moved.parts, strict=True):
            if part.heat is None or (part.low is None and part.high is None):
                ends.append(part.bounded(value))
                continue
            step = self.builder.copy("step", value - part.state, part.state.index)
            excursion = -2 * span * sympy.log(part.heat.draw("uniform", time, substep))
            stretch = sympy.sqrt(step**2 + part.heat.variance * excursion)
            end = part.reflected(part.state, step, self.builder.keep("stretch", stretch))
            ends.append(part.folded(self.builder.keep("reflected", end)))
        return State(tuple(ends))

    def copy(self, label: str, state: State) -> State:
        values = zip(self.parts, state.parts, strict=True)
        return State(tuple(self.builder.copy(label, x, part.state.index) for part, x in values))

    def variable(self, label: str, state: State) -> State:
        values = zip(self.parts, state.parts, strict=True)
        return State(tuple(self.builder.variable(label, x, part.state.index) for part, x in values))

    def assign(self, variable: State, state: State) -> None:
        for target, value in zip(variable.parts, state.parts, strict=True):
            if value != target:
                self.builder.assign(target, value)

    def sizes(self, state: State) -> list[Expr]:
        """The largest absolute value in each part, among the entries that are not held."""
        return [
            self.builder.largest((Where(part.pinned, 0, absolute(value)), part.state.index))
            for part, value in zip(self.parts, state.parts, strict=True)
        ]

    def size(self, state: State) -> Expr:
        return self.builder.keep("size", greatest(self.sizes(state)))

    def dot(self, one: State, other: State) -> Expr:
        triples = zip(self.parts, one.parts, other.parts, strict=True)
        pairs = [(part, a, b) for part, a, b in triples if not part.is_clock]
        sums = (self.builder.reduce("dot", a * b, part.state.index) for part, a, b in pairs)
        return self.builder.keep("dot", sympy.Add(*sums))


def greatest(values: Sequence[Expr]) -> Expr:
    """Of numbers from 0 up."""
    if len(values) < 2:
        return values[0] if values else sympy.S.Zero
    return Larger(greatest(values[: len(values) // 2]), greatest(values[len(values) // 2 :]))


def chosen(condition: Expr, yes: State, no: State) -> State:
    return State(tuple(Where(condition, a, b) for a, b in zip(yes.parts, no.parts, strict=True)))


def named(label: str, state: State) -> dict[str, Ref]:
    return {f"{label}:{k}": part for k, part in enumerate(state.parts)}
