"""`dynamics.average`: signals and metrics as means over the last steps of a phase.

The views of such a phase have one more axis, with the state after each of those steps. A signal is
then summed over it as over the patterns of a batch, and so is the mean of products, not the product
of means.
"""

from collections.abc import Callable
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.plan.calculus.lowering import Activity, Lowering
from clengine.plan.ir.statements import Ref, axes_of
from clengine.plan.phases.context import PhaseContext, PhaseResult


class Samples:
    """The states of one phase at its last steps."""

    def __init__(self, context: PhaseContext) -> None:
        self.context, self.builder = context, context.lowering.builder
        (self.axis,) = context.lowering.system.sample_axes
        self.own: dict[str, Activity] = {}
        self.time: Expr = sympy.S.Zero
        self.multipliers: dict[str, Expr] = {}

    def take(
        self,
        advance: Callable[[Expr, Expr], None],
        own: Callable[[], dict[str, Activity]],
        steps: Expr,
    ) -> None:
        """Run the phase, and keep them."""
        context, builder = self.context, self.builder
        earlier = steps - self.axis.size
        advance(earlier, sympy.S.Zero)
        with builder.loop("sample", self.axis.size) as sample:
            advance(sympy.S.One, earlier + sample)
            for name, now in own().items():
                axes = context.lowering.system.state_axes(name)
                v = self._kept(now.v, axes, sample)
                self.own[name] = Activity(
                    v, v if now.x == now.v else self._kept(now.x, axes, sample)
                )
            if context.clock.time != 0:
                self.time = self._kept(context.clock.time, (), sample)
            for name, multiplier in context.multipliers.items():
                self.multipliers[name] = self._kept(multiplier, axes_of(multiplier), sample)

    def _kept(self, value: Expr, axes: tuple, sample: Expr) -> Ref:
        kept = self.builder.declare("samples", (self.axis, *axes))
        self.builder.assign(kept.xreplace({self.axis: sample}), value)
        return kept

    def seen_in(self, ending: PhaseResult) -> PhaseResult:
        """The phase still ends in its last state, and a later one starts from there."""
        context = self.context
        context.multipliers = self.multipliers
        view = context.view(self.own, time=self.time)
        for_rule = (
            context.view(self.own, "rule_sees_state", time=self.time) if context.holds else view
        )
        return replace(ending, view=view, signal_view=context.measured(for_rule))


def mean(lowering: Lowering, value: Expr) -> Expr:
    """Over the samples, if it has any."""
    over = tuple(axis for axis in lowering.system.sample_axes if value.has(axis))
    return lowering.builder.reduce("mean", value, over) / over[0].size if over else value
