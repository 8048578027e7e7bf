"""A phase that draws discrete units, sweep by sweep, in proportion to `exp(-E / temperature)`.

Given all others, a unit takes its high value with the probability `sigmoid(-gap / temperature)`.
That is the probability of

    gap < temperature · log(r / (1 - r))        for a uniform r

whose right side is drawn for a whole group beforehand. So no sample depends on how many units,
patterns or members are computed side by side. At temperature 0, a unit with no gap stays.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Where, absolute
from clengine.formula.indices import Edges
from clengine.plan.calculus.energy import slope_through_fields
from clengine.plan.calculus.gaps import gap_of_one, local_gap
from clengine.plan.calculus.lowering import Activity, View
from clengine.plan.integration.verdicts import Verdict
from clengine.plan.ir.statements import Buffer, Ref
from clengine.plan.phases import starts
from clengine.plan.phases.context import PhaseContext, PhaseResult
from clengine.plan.phases.kept_fields import KeptFields
from clengine.plugin.dynamics import Sampler
from clengine.system import neighbours
from clengine.system.neighbours import Colouring
from clengine.system.parts import Group, System
from clengine.system.symbols import TIME, Axis

# In a smaller group, listing the units that are on costs more than it saves.
LEAST_SPARSE_UNITS = 16


class Sampling:
    """This is the `MarkovChain` that a sampler is given."""

    def __init__(self, context: PhaseContext) -> None:
        self.context, self.lowering = context, context.lowering
        self.builder, self.system = self.lowering.builder, self.lowering.system
        self.v: dict[str, Ref] = {}
        for group in context.moving:
            assert group.values
            is_often_zero = group.values.low == 0 and group.axis.size >= LEAST_SPARSE_UNITS
            kind = "sparse" if group.is_sparse or is_often_zero else "real"
            v = self.builder.declare("v", (group.axis,), kind=kind)
            self.v[group.name] = self.builder.assign(v, self._first(group))
        self.kept_fields = KeptFields(context)
        self.can_rest = self.system.temperature == 0 and not context.clock.is_driven
        self.change = self.builder.variable("change", 1)
        self.sweep: Expr = sympy.S.Zero
        self._draws = itertools.count()

    def _first(self, group: Group) -> Expr:
        """The nearer of its values. Halfway between them, a coin decides."""
        assert group.values
        low, high = group.values.low, group.values.high
        u, middle = self.builder.keep("u", starts.first_u(self.context, group)), (low + high) / 2
        is_high = Below(middle, u)
        if group.values.starts_halfway and not self.context.start:
            coin = self.context.pattern.noise.uniform(f"coin {group.name}", (group.axis,))
            is_high = Where(u - middle, is_high, Below(coin, 0.5))
        return Where(self.context.pinned(group.name), u, Where(is_high, high, low))

    def variables(self) -> dict[str, Ref]:
        """All that one sweep hands to the next."""
        named = {f"v:{name}": v for name, v in self.v.items()}
        return named | {"change": self.change} | self.context.clock.variables

    def own(self) -> dict[str, Activity]:
        return {name: Activity(v, v) for name, v in self.v.items()}

    def advance(self, steps: Expr, elapsed: Expr) -> None:
        builder, clock, sampler = self.builder, self.context.clock, self.system.integrator
        assert isinstance(sampler, Sampler)
        self.kept_fields.refresh(self.own(), self.groups)
        with builder.loop("sweep", steps) as done:
            self.sweep, self._draws = elapsed + done, itertools.count()
            clock.set(self.sweep + 1)
            if clock.is_driven:
                self.kept_fields.refresh(self.own(), self.groups)
            if not self.can_rest:
                sampler.sweep(self)
            else:
                builder.break_unless(Below(0, self.change))
                before = {v: builder.copy("before", v) for v in self.v.values()}
                sampler.sweep(self)
                changes = ((absolute(v - old), v.index) for v, old in before.items())
                builder.assign(self.change, builder.largest(*changes))
        clock.set(elapsed + steps)

    def finish(self) -> PhaseResult:
        size = self.builder.largest(*((absolute(v), v.index) for v in self.v.values()))
        residual = self.change if self.can_rest else Where(Below(size, sympy.oo), 0, sympy.nan)
        verdict = Verdict(self.builder.keep("residual", residual))
        if self.can_rest and self.system.tolerance != 0:
            verdict = replace(verdict, unsettled=Below(0, self.change))
        return self.context.ending(self.own(), dict(self.v), verdict, known=self.kept_fields.view)

    @property
    def groups(self) -> list[str]:
        return list(self.v)

    def draw(self, group: str) -> None:
        system, drawn = self.system, self.system.groups[group]
        threshold = self._threshold(drawn)
        width = neighbours.drawn_at_once(system, group)
        if width is None:
            view = self._view()
            gap = local_gap(self.lowering, view, drawn, {})
            self.builder.assign(self.v[group], self._chosen(view, drawn, gap, threshold, {}))
        elif width == 1:
            self._one_by_one(drawn, threshold)
        else:
            self._by_colour(drawn, threshold, width)
        self.kept_fields.refresh(self.own(), [group])

    def _threshold(self, group: Group) -> Expr:
        if self.system.temperature == 0:
            return sympy.S.Zero
        purpose = f"draw {next(self._draws)} {self.context.phase.name} {group.name}"
        draw = self.context.pattern.noise.logistic(purpose, (group.axis,), self.sweep)
        temperature = self.system.temperature.xreplace({TIME: self.context.clock.time})
        temperature = self.builder.keep("temperature", temperature)
        return self.builder.copy("threshold", temperature * draw)

    def _chosen(self, view: View, group: Group, gap: Expr, threshold: Expr, at: dict) -> Expr:
        """The new value. It is NaN if the gap is, so that the member is seen to fail."""
        assert group.values
        v, threshold = self.v[group.name].xreplace(at), threshold.xreplace(at)
        gap = self.builder.keep("gap", gap)
        otherwise = Where(AtMost(gap, threshold), v, sympy.nan)
        otherwise = Where(Below(threshold, gap), group.values.low, otherwise)
        new = Where(Below(gap, threshold), group.values.high, otherwise)
        return Where(view.pinned[group.name].xreplace(at), v, new)

    def _one_by_one(self, group: Group, threshold: Expr) -> None:
        view, is_local = self._view(), neighbours.is_local(self.system, group.name)
        through_fields = self._through_fields(view, group) if is_local else {}
        with self.builder.loop("unit", group.axis.size) as unit:
            at = {group.axis: unit}
            if is_local:
                now = replace(self._view(changing=group.name), through_fields=through_fields)
                gap = local_gap(self.lowering, now, group, at)
            else:
                gap = gap_of_one(self.lowering, view, group, unit)
            new = self.builder.copy("v", self._chosen(view, group, gap, threshold, at))
            self.builder.assign(self.v[group.name].xreplace(at), new)

    def _by_colour(self, group: Group, threshold: Expr, width: int) -> None:
        """A colour with fewer units than `width` reads on past its end, and keeps only its own."""
        size, v, place = group.axis.size, self.v[group.name], Axis(f".{group.name} place", width)
        colouring = _Remembered(self.system, group.name)

        def table(name: str, length: int, read: Callable[[Colouring], np.ndarray]) -> Buffer:
            label = f"{group.name}:colouring:{name}"
            return self.lowering.table(label, length, lambda edges: read(colouring.of(edges)))

        count = table("count", 1, lambda each: each.colours.max(keepdims=True) + 1)
        order = table("order", size + width, lambda each: np.resize(each.order, size + width))
        first = table("starts", size + 2, lambda each: each.starts)
        colours = table("colours", size, lambda each: each.colours).at(group.axis)
        through_fields = self._through_fields(self._view(), group)
        with self.builder.loop("colour", count.at(0)) as colour:
            at = {group.axis: order.at(first.at(colour) + place)}
            view = replace(self._view(changing=group.name), through_fields=through_fields)
            gap = local_gap(self.lowering, view, group, at)
            new, old = self._chosen(view, group, gap, threshold, at), v.xreplace(at)
            new = self.builder.copy("v", Where(colours.xreplace(at) - colour, old, new), (place,))
            self.builder.assign(old, new)

    def _through_fields(self, view: View, group: Group) -> dict[str, Expr]:
        """Of a local group, that slope does not depend on its own units."""
        return {group.name: slope_through_fields(self.lowering, view, group.name)}

    def _view(self, changing: str | None = None) -> View:
        own = {name: Activity(v, v, name == changing) for name, v in self.v.items()}
        return self.context.view(own, known=self.kept_fields.view)


class _Remembered:
    """The tables of a colouring are made together."""

    def __init__(self, system: System, root: str) -> None:
        self.system, self.root = system, root
        self._last: tuple[Edges, Colouring] | None = None

    def of(self, edges: Edges) -> Colouring:
        if (last := self._last) is None or last[0] is not edges:
            last = self._last = edges, Colouring.of(self.system, self.root, edges)
        return last[1]
