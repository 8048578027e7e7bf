"""`t`, the time since a phase began. It is counted in steps, so that no rounding adds up.

A phase is **driven** if its forces depend on `t`. However slow it is now, they may move it again,
so it runs to its end. It has settled only if it was at rest all through the last part of that time.
"""

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Larger, Where
from clengine.plan.calculus.lowering import Lowering
from clengine.plan.ir.statements import Ref

QUIET_SHARE = 0.1


class Clock:
    def __init__(self, lowering: Lowering, beta: Expr, begun: Expr) -> None:
        """`begun` is the number of steps that a phase has done before it is taken up again."""
        system, self.builder = lowering.system, lowering.builder
        self.dt, self.begun = system.dt, begun
        self.is_driven = system.is_driven(beta)
        self.time: Expr = sympy.S.Zero
        """Of the state that the phase shows. One that has settled stays there to its end."""
        self.variables: dict[str, Ref] = {}
        if system.reads_time:
            self.time = self.variables["time"] = self.builder.variable("clock", self.after(0))
        if self.is_driven:
            self.variables["last motion"] = self.builder.variable("last motion", 0)

    def after(self, steps: Expr | int) -> Expr:
        return (self.begun + steps) * self.dt

    def set(self, steps: Expr) -> None:
        if isinstance(self.time, Ref):
            self.builder.assign(self.time, self.after(steps))

    def note(self, is_moving: Expr, time: Expr) -> None:
        """Of a driven phase."""
        last = self.variables["last motion"]
        self.builder.assign(last, Where(is_moving, time, last))

    def or_lately(self, unsettled: Expr) -> Expr:
        """1 if the phase is `unsettled` now, or is driven and has lately been so."""
        if not self.is_driven:
            return unsettled
        lately = Below((1 - QUIET_SHARE) * self.time, self.variables["last motion"])
        return Larger(unsettled, lately)
