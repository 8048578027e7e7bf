"""A phase that a solver takes toward a stationary state, sweep by sweep."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Smaller, Where, absolute
from clengine.plan.calculus.energy import slope_through_fields
from clengine.plan.calculus.lowering import Activity, View
from clengine.plan.integration.motion import Part, greatest
from clengine.plan.integration.settling import Settling
from clengine.plan.integration.verdicts import Verdict, runs_away
from clengine.plan.ir.statements import Ref
from clengine.plan.phases import descent, marching, newton, starts
from clengine.plan.phases.context import PhaseContext, PhaseResult
from clengine.plan.phases.held_fields import HeldFields
from clengine.plan.phases.kept_fields import KeptFields
from clengine.plan.phases.linearised import EXACT, Step
from clengine.plugin.dynamics import Solver
from clengine.system.degrees import is_quadratic
from clengine.system.parts import Group
from clengine.system.symbols import Axis, V, X

# A sweep at rest may change a unit by so many roundings of the largest state.
ROUNDINGS = 16
# Changes that shrink by a steady ratio add up to the way that is left, in tolerances.
WAY_LEFT = 100


class SolverRelaxation:
    """This is the `Landscape` that a solver is given."""

    def __init__(self, context: PhaseContext) -> None:
        self.context, self.lowering = context, context.lowering
        builder = self.builder = self.lowering.builder
        system = self.system = self.lowering.system
        assert isinstance(system.integrator, Solver)
        self.solver = system.integrator
        self.u: dict[str, Ref] = {}
        self.v: dict[str, Ref] = {}
        self.first_v: dict[str, Expr] = {}
        for group in context.moving:
            name, axes = group.name, system.state_axes(group.name)
            self.u[name] = builder.variable("u", starts.first_u(context, group), axes)
            self.first_v[name] = starts.first_v(context, group, self.u[name])
            self.v[name] = builder.variable("v", self.first_v[name], axes)
        self.change = builder.variable("change", sympy.oo)
        self.sweeps = builder.variable("sweeps", 0)
        self.singular = builder.variable("singular", 0)
        self.unsettled, self.adrift = (
            builder.variable("unsettled", 1),
            builder.variable("adrift", 0),
        )
        self.first_size = builder.keep("size", self._size())
        self.newton: Step | None = None
        self.kept_fields, self.held_fields = KeptFields(context), HeldFields(context)
        self.unmet = builder.variable("unmet", 0) if context.held_fields else None
        self.damping = builder.variable("damping", 0)
        self.drift = {name: builder.variable("drift", 0, u.index) for name, u in self.u.items()}
        self.settling: Settling | None = None
        if system.tolerance != 0:
            self.settling = Settling(builder, [Part(v) for v in self.v.values()], system.tolerance)

    def variables(self) -> dict[str, Ref]:
        """All that one sweep hands to the next."""
        named = {f"u:{n}": u for n, u in self.u.items()} | {f"v:{n}": v for n, v in self.v.items()}
        named |= {"change": self.change, "sweeps": self.sweeps, "singular": self.singular}
        named |= {"unsettled": self.unsettled, "adrift": self.adrift} | self.context.clock.variables
        if self.system.has_forces:
            named["damping"] = self.damping
        if self.unmet:
            named |= {f"multiplier:{n}": m for n, m in self.held_fields.multipliers.items()}
            named["unmet"] = self.unmet
        return named | (self.settling.variables if self.settling else {})

    def own(self) -> dict[str, Activity]:
        return {
            group.name: Activity(self.v[group.name], self.context.gain(group) * self.u[group.name])
            for group in self.context.moving
        }

    def _size(self) -> Expr:
        return greatest([self.builder.largest((absolute(v), v.index)) for v in self.v.values()])

    def advance(self, steps: Expr, elapsed: Expr) -> None:
        builder, clock = self.builder, self.context.clock
        if elapsed == 0:
            self.kept_fields.begin(self.own(), self.first_v)
        else:
            self.kept_fields.refresh(self.own(), self.groups)
        with builder.loop("sweep", steps) as done:
            if clock.is_driven:  # a sweep seeks the balance at the time at which it ends
                builder.break_unless(AtMost(0, self.change))
                clock.set(elapsed + done + 1)
                self.kept_fields.refresh(self.own(), self.groups)
            elif self.settling:
                builder.break_unless(self.unsettled * AtMost(0, self.change))
            else:  # after a whole sweep that changed nothing, the rest would change nothing either
                was_cut = (
                    self.unsettled * AtMost(0, self.change) if self.solver.finds_saddles else 0
                )
                builder.break_unless(Below(0, self.change) + self._is_unproven() + was_cut)
            before = [builder.copy("before", v, v.index) for v in self.v.values()]
            last_change = builder.copy("last", self.change)
            builder.assign(self.change, 0)
            self.solver.sweep(self)
            builder.assign(self.sweeps, elapsed + done + 1)
            if self.settling:
                self.settling.note()
                self._judge(self.settling, before, last_change)
            elif self.solver.finds_saddles:
                builder.assign(self.unsettled, self.newton.must_go_on if self.newton else 0)
            if self.settling and clock.is_driven:
                clock.note(self.unsettled, clock.time)
                builder.assign(self.adrift, 0)
        clock.set(elapsed + steps)

    def _is_unproven(self) -> Expr:
        """The first step finds the multipliers, and only the next sees their curvature."""
        if not self.unmet or is_quadratic(self.system, self.context.held_fields):
            return sympy.S.Zero
        return AtMost(self.sweeps, 1) * AtMost(0, self.change)

    def _judge(self, settling: Settling, before: list[Ref], last_change: Expr) -> None:
        builder, change, tolerance = self.builder, self.change, self.system.tolerance
        if self.solver.marches:
            builder.assign(self.unsettled, AtMost(tolerance, change))
        elif self.newton:  # its step is the way that was left
            allowed = Larger(
                tolerance * Smaller(settling.reach, 1), self.newton.noise * settling.size
            )
            goes_on = Larger(Below(allowed, change), self.newton.must_go_on)
            builder.assign(self.unsettled, Where(self._is_unproven(), 1, goes_on))
            if self.newton.error is not None and not self.context.clock.is_driven:
                self._end_if_exact(self.newton.error, settling.size)
            is_far = Larger(Below(0.01 * settling.reach, change), self.newton.must_go_on)
            builder.assign(self.adrift, self.unsettled * is_far)
        else:
            speeds = [absolute(v - old) for v, old in zip(self.v.values(), before, strict=True)]
            rounding = ROUNDINGS * self.system.epsilon
            noise = [sympy.Float(rounding)] * len(speeds)
            excess = settling.excess(speeds, self.sweeps, noise)
            # A unit may creep on after a jump, as where two are tied far more tightly to each
            # other than to the rest. Only the ratio of two small changes shows that.
            way_left = builder.keep("left", change**2 / Larger(last_change - change, 0))
            is_at_rest = AtMost(change, rounding * settling.size)
            is_near = AtMost(way_left, WAY_LEFT * tolerance * settling.size)
            is_steady = Below(last_change, WAY_LEFT * tolerance * settling.size)
            is_settled = AtMost(excess, 0) * Larger(is_at_rest, is_steady * is_near)
            builder.assign(self.unsettled, 1 - is_settled)
            creeps = AtMost(change, tolerance) * Below(0.1 * settling.size, way_left)
            is_far = Larger(settling.is_adrift(speeds, change, self.sweeps, rounding), creeps)
            builder.assign(self.adrift, self.unsettled * is_far)

    def _end_if_exact(self, error: Expr, size: Expr) -> None:
        """The residual is then the error of the step, which bounds the change of a further one."""
        is_close = AtMost(error * Larger(size, 1), self.system.tolerance)
        is_exact = self.builder.copy("exact", Below(error, EXACT) * is_close * self.unsettled)
        self.builder.assign(self.change, Where(is_exact, error * size, self.change))
        self.builder.assign(self.unsettled, self.unsettled - is_exact)

    def finish(self) -> PhaseResult:
        runaway = runs_away(self.first_size, self._size(), self.change, self.sweeps)
        verdict = Verdict(self.change, runaway=runaway, singular=self.singular)
        if self.newton and self.newton.drift:
            sizes = ((absolute(each), each.index) for each in self.drift.values())
            singular = Larger(self.singular, runaway * Below(0, self.builder.largest(*sizes)))
            verdict = replace(verdict, singular=singular, drift=dict(self.drift))
        if self.unmet:
            verdict = replace(verdict, unmet=self.unmet)
        if self.settling:
            unsettled = self.context.clock.or_lately(self.unsettled)
            verdict = replace(verdict, unsettled=unsettled, adrift=self.adrift)
        hessian = self.newton.hessian if self.newton else None
        return self.context.ending(
            self.own(), dict(self.u), verdict, hessian, self.kept_fields.view
        )

    @property
    def groups(self) -> list[str]:
        return list(self.u)

    def points(self) -> Iterator[Expr | None]:
        if path := self.system.path:
            with self.builder.loop("point", path.axis.size) as point:
                yield point
        else:
            yield None

    def minimise(self, group: str, point: Expr | None) -> None:
        lowering, system = self.lowering, self.system
        moved = system.groups[group]
        at = {system.path.axis: point} if system.path else {}
        changing = self.groups if system.path else []
        # While a group moves, the fields keep their values, and so does the force through them.
        through_fields = {}
        if system.downstream([group]):
            through_fields[group] = slope_through_fields(lowering, self._view([]), group)
        with ExitStack() as loops:
            if system.is_coupled_within(group):
                at[moved.axis] = loops.enter_context(self.builder.loop("unit", moved.axis.size))
                changing = [*changing, group]
            for place in range(moved.width):
                at |= {moved.component: sympy.Integer(place)} if moved.component else {}
                view = replace(self._view(changing), through_fields=through_fields)
                self._move(
                    view, moved, *descent.minimum(lowering, view, moved, self.own()[group], at), at
                )
        self.kept_fields.refresh(self.own(), [group])

    def newton_step(self) -> None:
        view = self._view([])
        step = self.newton = newton.step(
            self.context, view, self.own(), self.held_fields, self.damping
        )
        if self.unmet:
            self.builder.assign(self.unmet, Larger(self.unmet, step.unmet))
        self.builder.assign(self.singular, Larger(self.singular, step.singular))
        for name, drift in step.drift.items():
            self.builder.assign(self.drift[name], drift)
        for group in self.context.moving:
            self._note_switches(view, group, step.states[group.name][0])
            self._move(view, group, *step.states[group.name], {})
        self.kept_fields.refresh(self.own(), self.groups)

    def _note_switches(self, view: View, group: Group, u: Expr) -> None:
        """A step that takes a unit past a corner of its activation is not the last.

        It relied on a slope that no longer holds, even if it has changed no `v`.
        """
        steepness = group.activation.function.diff(X)
        if group.activation.inverse != V or steepness.is_Number:
            return
        old_u, gain = self.u[group.name], self.context.gain(group)
        before, after = (steepness.xreplace({X: gain * each}) for each in (old_u, u))
        way = Where(after - before, absolute(gain * (u - old_u)), 0)
        way = self.lowering.unless_pinned(view, group.name, way, 0)
        self.builder.assign(
            self.change, Larger(self.builder.largest((way, old_u.index)), self.change)
        )

    def march(self) -> None:
        start = self.context.start
        retraced = start.view if start and self.context.phase.backward else None
        # Only v is marched, and with the identity activation it is also the x that a leak reads.
        view = self.context.view({name: Activity(v, v, True) for name, v in self.v.items()})
        marching.march(self.lowering, view, self.v, retraced, self.change)
        for group in self.context.moving:
            self.builder.assign(self.u[group.name], self.v[group.name] / self.context.gain(group))
        self.kept_fields.refresh(self.own(), self.groups)

    def _view(self, changing: list[str]) -> View:
        own = {n: replace(activity, changing=n in changing) for n, activity in self.own().items()}
        return self.context.view(own, known=self.kept_fields.view)

    def _move(self, view: View, group: Group, u: Expr, v: Expr, at: Mapping[Axis, Expr]) -> None:
        lowering, builder = self.lowering, self.builder
        old_u, old_v = self.u[group.name], self.v[group.name]
        axes = tuple(axis for axis in old_u.index if axis not in at)
        u = builder.copy("u", lowering.unless_pinned(view, group.name, u, old_u).xreplace(at), axes)
        v = builder.copy("v", lowering.unless_pinned(view, group.name, v, old_v).xreplace(at), axes)
        moved = builder.copy("moved", absolute(v - old_v.xreplace(at)), axes)
        builder.assign(old_u.xreplace(at), u)
        builder.assign(old_v.xreplace(at), v)
        builder.assign(self.change, Larger(builder.largest((moved, axes)), self.change))
