"""When a phase has settled: it is near its end state, in whatever units it is written.

A slow unit need not be a settled one. So at the time `t`, each unit must pass three tests:

    speed <= tolerance
    speed * t <= 8 * tolerance * size       size: the largest state that any unit has had
    speed * t <= sqrt(tolerance) * reach    reach: the farthest this unit has been from its start

`speed * t` is how far it would go if it kept on for as long again. A decay has about an eighth of
that left. The last test fails for a unit that creeps, and for one whose response to a nudge is only
beginning, however small they are. A speed that rounding alone explains passes.
"""

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Smaller, Where, absolute
from clengine.plan.integration.motion import Part, greatest
from clengine.plan.ir.builder import Builder
from clengine.plan.ir.statements import Ref

DECAY_TIMES = 8
# A phase is adrift if it would go this share of its way again, or if a unit has hardly slowed down.
FAR, HARDLY_SLOWED = 0.1, 0.5
# In the last verdict, so many roundings of the state may stand between a unit and its balance.
ROUNDINGS = 256


class Settling:
    def __init__(self, builder: Builder, parts: list[Part], tolerance: Expr) -> None:
        self.builder, self.parts, self.tolerance = builder, parts, tolerance
        self.origins = [builder.variable("origin", p.state, p.state.index) for p in parts]
        self.reaches = [builder.variable("reach", 0, p.state.index) for p in parts]
        self.size = builder.variable("size", self._largest_state())

    @property
    def variables(self) -> dict[str, Ref]:
        origins = {f"first:{k}": origin for k, origin in enumerate(self.origins)}
        reaches = {f"reach:{k}": reach for k, reach in enumerate(self.reaches)}
        return origins | reaches | {"size": self.size}

    def _largest_state(self) -> Expr:
        return self._largest([Where(p.pinned, 0, absolute(p.state)) for p in self.parts])

    def _largest(self, values: list[Expr]) -> Expr:
        arrays = zip(values, self.parts, strict=True)
        return greatest([self.builder.largest((value, p.state.index)) for value, p in arrays])

    def note(self) -> None:
        """Take in the present state."""
        for part, origin, reach in zip(self.parts, self.origins, self.reaches, strict=True):
            self.builder.assign(reach, Larger(absolute(part.state - origin), reach))
        self.builder.assign(self.size, Larger(self._largest_state(), self.size))

    @property
    def reach(self) -> Expr:
        return self._largest(list(self.reaches))

    def excess(self, speeds: list[Expr], time: Expr, noise: list[Expr]) -> Expr:
        """0 if all units pass, or NaN if a speed is. `noise` is the speed that rounding gives a
        state of 1 in each part."""
        builder, tolerance = self.builder, self.tolerance
        slow = builder.keep("slow", tolerance * Smaller(DECAY_TIMES * self.size / time, 1))
        formed = builder.keep("formed", sympy.sqrt(tolerance) / time)
        excesses = []
        for part, speed, reach, rounding in zip(
            self.parts, speeds, self.reaches, noise, strict=True
        ):
            passing = Smaller(formed * reach + rounding * self.size, slow)
            excesses.append(Larger(speed - Larger(passing, rounding * absolute(part.state)), 0))
        return builder.keep("excess", self._largest(excesses))

    def is_adrift(self, speeds: list[Expr], residual: Expr, time: Expr, noise: Expr) -> Expr:
        """Whether a phase that has not settled is far from it."""
        creeping = [
            Below(HARDLY_SLOWED * reach / time + noise * self.size, speed)
            for speed, reach in zip(speeds, self.reaches, strict=True)
        ]
        # Among many units, one is always just starting to move. That counts only if all are slow.
        only_creeps = AtMost(residual, self.tolerance) * self._largest(creeping)
        return Larger(Below(FAR * self.reach, residual * time), only_creeps)
