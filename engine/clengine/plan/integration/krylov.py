"""Solving `A y = b`, where only products with `A` can be had.

A symmetric `A` gets conjugate gradients, and any other BiCGStab (van der Vorst, 1992). Both take a
step for each distinct eigenvalue at most, were it not for rounding.
"""

from collections.abc import Callable

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Where
from clengine.plan.integration.motion import Motion
from clengine.plugin.dynamics import State

Product = Callable[[State], State]
BREAKDOWN = 1e-10
"""The square of the cosine between the residual and its shadow."""


class Krylov:
    """`space` holds `y`, which starts at 0. `residual` is `b - A y`."""

    def __init__(self, space: Motion, product: Product, b: State, tolerance: Expr) -> None:
        self.space, self.product, self.builder = space, product, space.builder
        self.residual = space.variable("residual", b)
        self.first_size = self.builder.keep("size", space.size(self.residual))
        self.allowed = self.builder.keep("allowed", tolerance * self.first_size)

    def start_from(self, guess: State) -> None:
        self.space.assign(self.space.now, guess)
        self.space.assign(self.residual, self.residual - self.product(self.space.now))

    def is_above(self, size: Expr) -> Expr:
        return Below(size, self.space.size(self.residual))

    def conjugate_gradients(self, steps: Expr) -> None:
        space, builder, residual = self.space, self.builder, self.residual
        direction = space.variable("direction", residual)
        last = builder.variable("last", self._dot(residual, residual))
        with builder.loop("iteration", steps):
            builder.break_unless(self.is_above(self.allowed))
            image = self.product(direction)
            length = self._ratio(last, self._dot(direction, image))
            space.assign(space.now, space.now + length * direction)
            space.assign(residual, residual - length * image)
            now = self._dot(residual, residual)
            space.assign(direction, residual + self._ratio(now, last) * direction)
            builder.assign(last, now)

    def bicgstab(self, steps: Expr) -> None:
        space, builder, residual = self.space, self.builder, self.residual
        direction, shadow = (space.variable(name, residual) for name in ("direction", "shadow"))
        last = builder.variable("last", self._dot(residual, residual))
        with builder.loop("iteration", steps):
            builder.break_unless(self.is_above(self.allowed))
            image = self.product(direction)
            length = self._ratio(last, self._dot(shadow, image))
            half = space.copy("half", residual - length * image)
            half_image = self.product(half)
            damping = self._ratio(self._dot(half_image, half), self._dot(half_image, half_image))
            space.assign(space.now, space.now + length * direction + damping * half)
            space.assign(residual, half - damping * half_image)
            now, square = self._dot(shadow, residual), self._dot(residual, residual)
            # It breaks down where the residual is at right angles to its shadow, as in a network
            # without feedback. Then it starts again from there.
            is_sound = Below(BREAKDOWN * square * self._dot(shadow, shadow), now**2)
            is_sound = builder.copy("sound", Where(length * damping, is_sound, 0))
            kept = Where(is_sound, self._ratio(now * length, last * damping), 0)
            space.assign(direction, residual + kept * (direction - damping * image))
            space.assign(shadow, is_sound * shadow + (1 - is_sound) * residual)
            builder.assign(last, Where(is_sound, now, square))

    def _dot(self, a: State, b: State) -> Expr:
        parts = zip(a.parts, b.parts, self.space.now.parts, strict=True)
        sums = (self.builder.reduce("dot", x * y, like.index) for x, y, like in parts)
        return self.builder.copy("dot", sympy.Add(*sums))

    def _ratio(self, above: Expr, below: Expr) -> Expr:
        return self.builder.copy("ratio", Where(below, above / below, 0))
