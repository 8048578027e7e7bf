"""Random numbers inside a routine. Each is a pure function of where and when it is drawn."""

import math
import zlib
from dataclasses import dataclass, replace

import sympy
from sympy import Expr

from clengine.formula.indices import flat_index
from clengine.plan.calculus.lowering import Lowering
from clengine.plan.ir.statements import Logistic, Random, Scope
from clengine.system.symbols import Axis


@dataclass(frozen=True)
class Noise:
    """The draws of one presentation. The run supplies its two keys, from the member's seed."""

    keys: tuple[Expr, Expr]
    elapsed: Expr = sympy.S.Zero
    """Where a phase is taken up again: the steps that it has done."""

    @classmethod
    def at(cls, lowering: Lowering, position: Expr) -> "Noise":
        first, second = (
            lowering.series(f"key{k}", Scope.MEMBER, "index").at(position) for k in (0, 1)
        )
        return cls((first, second))

    def for_substep(self, substep: Expr | int) -> "Noise":
        """Other draws, for a part of a step."""
        return replace(self, keys=(self.keys[0] + substep, self.keys[1]))

    def uniform(
        self, purpose: str, axes: tuple[Axis, ...], time: Expr | int = 0, word: int = 0
    ) -> Expr:
        """Between 0 and 1, for each entry of an array."""
        key = self._key(purpose)
        return Random(sympy.Integer(word), *key, self.elapsed + time, flat_index(axes))

    def logistic(self, purpose: str, axes: tuple[Axis, ...], time: Expr | int = 0) -> Expr:
        """Below `x` with the probability `sigmoid(x)`."""
        return Logistic(*self._key(purpose), self.elapsed + time, flat_index(axes))

    def normal(self, purpose: str, axes: tuple[Axis, ...], time: Expr | int = 0) -> Expr:
        """By the transform of Box and Muller."""
        size, angle = (self.uniform(purpose, axes, time, word) for word in (0, 1))
        return sympy.sqrt(-2 * sympy.log(size)) * sympy.cos(2 * math.pi * angle)

    def _key(self, purpose: str) -> tuple[Expr, Expr]:
        """Each purpose has a key of its own."""
        return self.keys[0], self.keys[1] + (zlib.crc32(purpose.encode()) >> 1)
