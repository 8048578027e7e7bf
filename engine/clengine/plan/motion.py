"""A state that moves in time, `dx/dt = velocity(x)`, within its bounds."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Floor, Larger, Smaller, Where, absolute, clip
from clengine.plan.builder import Builder
from clengine.plan.ir import Ref
from clengine.plugin.dynamics import State


class Kick(Protocol):
    def __call__(self, span: Expr, time: Expr, substep: Expr | int = 0) -> Expr:
        """The thermal noise of a stretch of time. Each `time` and `substep` has its own draw."""


@dataclass(frozen=True)
class Part:
    """One array of a moving state."""

    state: Ref
    low: Expr | None = None
    high: Expr | None = None
    pinned: Expr = sympy.S.Zero
    """Not 0 for the entries that are held, which may lie outside the bounds."""
    kick: Kick | None = None

    def bounded(self, value: Expr) -> Expr:
        return Where(self.pinned, value, clip(value, self.low, self.high))

    def reflected(self, value: Expr) -> Expr:
        """As walls give it back. Clipping a random motion would pile it up on them."""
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

    def kicked(self, state: State, span: Expr, time: Expr, substep: Expr | int = 0) -> State:
        """Within its bounds, after the thermal noise of `span` if there is any."""
        moved = []
        for part, value in zip(self.parts, state.parts, strict=True):
            if part.kick is None:
                moved.append(part.bounded(value))
            else:
                free = self.builder.keep("kicked", value + part.kick(span, time, substep))
                moved.append(part.reflected(free))
        return State(tuple(moved))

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
        pairs = zip(self.parts, one.parts, other.parts, strict=True)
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
