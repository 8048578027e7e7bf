"""The fields of a solver's phase, kept in variables from one move to the next.

They always have the values that the present activities give. A field is computed anew only when a
group that it reads has moved, so a sweep through a deep network computes each once.
"""

from sympy import Expr

from clengine.plan.calculus.fields import shaped_key, winner_key
from clengine.plan.calculus.lowering import Activity, View
from clengine.plan.ir.statements import Ref, axes_of
from clengine.plan.phases.context import PhaseContext
from clengine.system.symbols import BETA


class KeptFields:
    def __init__(self, context: PhaseContext) -> None:
        self.context, self.system = context, context.lowering.system
        terms = (t for t in self.system.terms if t.formula.xreplace({BETA: context.beta}) != 0)
        self.in_energy = self.system.upstream(name for term in terms for name in term.groups)
        self.view = View({}, {})
        """It has only the fields that are kept: those that move, and that the energy reads."""

    def begin(self, own: dict[str, Activity], first: dict[str, Expr]) -> None:
        """For the `first` activities. The phase before has their fields, if it ended on them."""
        context, start = self.context, self.context.start
        if (
            start
            and context.has_weights_of_start
            and not (context.holds or context.clock.is_driven)
        ):
            values = first | {name: activity.v for name, activity in context.held.items()}
            if all(start.view.seen[name].v == v for name, v in values.items()):
                self._take(start.view, self._reading(list(own)))
                return
        self.refresh(own, list(own))

    def refresh(self, own: dict[str, Activity], moved: list[str]) -> None:
        if stale := self._reading(moved):
            seen = {name: each for name, each in self.view.seen.items() if name not in stale}
            self._take(self.context.view(own, known=View(seen, {}, inner=self.view.inner)), stale)

    def _reading(self, groups: list[str]) -> list[str]:
        return [name for name in self.system.downstream(groups) if name in self.in_energy]

    def _take(self, now: View, names: list[str]) -> None:
        seen, inner = self.view.seen, self.view.inner
        for name in names:
            variable = self._assigned(seen[name].v if name in seen else None, now.seen[name].v)
            seen[name] = Activity(variable, variable)
            for key in (shaped_key(name), winner_key(name)):
                if key in now.inner:
                    inner[key] = self._assigned(inner.get(key), now.inner[key])

    def _assigned(self, variable: Ref | None, value: Expr) -> Ref:
        builder = self.context.lowering.builder
        return builder.assign(variable or builder.declare("kept", axes_of(value)), value)
