"""Random numbers inside a routine. Each is a pure function of where and when it is drawn."""

import math
import zlib
from dataclasses import dataclass

import sympy
from sympy import Expr

from clengine.formula.functions import Random
from clengine.plan.ir import Scope, flat_index
from clengine.plan.network import Network
from clengine.system.symbols import Axis


@dataclass(frozen=True)
class Noise:
    """The draws of one presentation. The run supplies its two keys, from the member's seed."""

    keys: tuple[Expr, Expr]
    elapsed: Expr = sympy.S.Zero
    """Where a phase is taken up again: the steps that it has done."""

    @classmethod
    def at(cls, network: Network, position: Expr) -> "Noise":
        first, second = (network.series(f"key{k}", Scope.MEMBER).at(position) for k in (0, 1))
        return cls((first, second))

    def uniform(self, purpose: str, axes: tuple[Axis, ...], time: Expr | int = 0) -> Expr:
        """Between 0 and 1, for each entry of an array."""
        entry = flat_index(axes)
        return Random(*self.keys, zlib.crc32(purpose.encode()) >> 8, self.elapsed + time, entry)

    def normal(self, purpose: str, axes: tuple[Axis, ...], time: Expr | int = 0) -> Expr:
        size, angle = (self.uniform(f"{purpose} {part}", axes, time) for part in ("size", "angle"))
        return sympy.sqrt(-2 * sympy.log(size)) * sympy.cos(2 * math.pi * angle)
