"""The steps of a continuous rule: periods of one motion of states, memories and parameters."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Larger, Where
from clengine.plan.calculus.energy import (
    energy,
    energy_change,
    loss,
    of_teachers,
    without_teachers,
)
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.calculus.signals import Gradients
from clengine.plan.integration.motion import Motion, Part
from clengine.plan.integration.stepping import stepper_of
from clengine.plan.integration.verdicts import StabilityWatch, Verdict, is_watchable
from clengine.plan.ir.builder import external
from clengine.plan.ir.statements import Ref, Scope, When
from clengine.plan.phases import starts, velocities
from clengine.plan.phases.context import PhaseContext
from clengine.plan.phases.inertia import Inertia
from clengine.plan.phases.pattern import Pattern
from clengine.plan.phases.relaxing import observed, report
from clengine.plan.routines.frozen import record_state
from clengine.plan.routines.update import exists, snapshot, update
from clengine.plugin.dynamics import Follower, State
from clengine.plugin.learning import ContinuousRule, Phase


def train_continuously(lowering: Lowering, rule: ContinuousRule) -> None:
    builder = lowering.builder

    def marked(name: str, index: Expr) -> Expr:
        return lowering.series(name, Scope.SHARED, "index").at(index)

    with builder.loop("step", lowering.count("count:steps")) as step:
        lowering.step = step
        context = PhaseContext(lowering, Pattern.fetch(lowering, step), Phase(""))
        states = [
            external(f"state:{group.name}", Scope.MEMBER, lowering.system.state_axes(group.name))
            for group in context.moving
        ]
        with builder.inside(When(marked("first", step))):
            for group, state in zip(context.moving, states, strict=True):
                builder.assign(state, starts.first_state(context, group))
        motion = _Period(lowering, rule, context, states)
        readings = {
            name: [builder.variable(name, 0) for _ in "lh"]
            for name in ("energy", "teachers", "loss", "residual", "bad_steps")
        }
        read_at = [motion.whole.variable("reading", motion.whole.now) for _ in "lh"]
        with builder.loop("time", lowering.count("steps:period")) as tick:
            motion.tick = tick
            builder.assign(motion.clock, tick * motion.dt)
            builder.assign(motion.middle, (tick + 0.5) * motion.dt)
            watched, moment = marked("watched", step), marked("moment", tick)
            with builder.inside(When(watched)), builder.inside(When(moment)):
                own, view, _ = motion.seen(list(motion.whole.now.parts))
                record_state(lowering, motion.context, "motion", watched + moment, own, view)
                beta = lowering.series("out:motion:beta", Scope.MEMBER)
                builder.assign(beta.at(watched + moment), view.beta)
            motion.advance()
            for k in range(2):
                with builder.inside(When(marked(f"reading{k}", tick))):
                    motion.whole.assign(read_at[k], motion.whole.now)
                    for name, value in motion.read().items():
                        builder.assign(readings[name][k], value)
        low, high = (motion.seen(list(state.parts))[1] for state in read_at)
        contrast = energy_change(lowering, low, high, without_teachers)
        report(
            lowering, step, contrast=contrast + readings["teachers"][1] - readings["teachers"][0]
        )
        report(lowering, step, energy=readings["energy"][0], loss=readings["loss"][0])
        verdict = Verdict(Larger(*readings["residual"]), bad_steps=Larger(*readings["bad_steps"]))
        report(lowering, step, residual=verdict.residual, unconverged=verdict.bad_steps)
        report(lowering, step, **observed(lowering, low))
        report(lowering, step, trouble=verdict.trouble(sympy.S.Zero))
        if rule.periods_per_update():
            with builder.inside(When(marked("due", step))):
                update(lowering, partial(lowering.stored, "trace"))
                for memory in motion.memories:
                    builder.assign(memory, 0)
        snapshot(lowering)


class _Period:
    """The state is the clock, the free groups, a memory for each parameter, and the parameters."""

    def __init__(
        self, lowering: Lowering, rule: ContinuousRule, context: PhaseContext, states: list[Ref]
    ) -> None:
        self.lowering, self.rule, self.context = lowering, rule, context
        system, builder = lowering.system, lowering.builder
        assert isinstance(system.integrator, Follower)
        self.dt = system.integrator.dt
        self.clock, self.middle = builder.variable("clock", 0), builder.declare("middle", ())
        self.tick: Expr = sympy.S.Zero
        """The index of the present interval `dt`."""
        self.inertia = Inertia(
            context,
            [velocities.part(context, *each) for each in zip(context.moving, states, strict=True)],
            lambda g: external(f"state:{g.speed_key}", Scope.MEMBER, system.state_axes(g.name)),
        )
        units = self.inertia.parts
        self.states = [part.state for part in units]
        self.memories = [lowering.stored("trace", quantity) for quantity in system.learned]
        parts = [Part(self.clock), *units, *(Part(memory) for memory in self.memories)]
        self.drifting = [] if rule.periods_per_update() else system.learned
        for quantity in self.drifting:
            is_unused = Where(exists(lowering, quantity), 0, 1)
            low, high = lowering.limits(quantity.bounds)
            parts.append(Part(lowering.stored("array", quantity), low, high, is_unused))
        self.whole = Motion(builder, parts, self.rates)
        self.units = Motion(builder, units, self.rates)
        self.stepper = stepper_of(self.whole, system, is_driven=True)
        self.watch: StabilityWatch | None = None
        if is_watchable(system.integrator):
            self.watch = StabilityWatch(self.units, system, self.dt)

    def advance(self) -> None:
        if self.watch:
            rates = self.whole.velocity(self.whole.now).parts
            self.watch.note(State(rates[1 : 1 + len(self.states)]))
        self.stepper.interval(self.tick)
        self.inertia.meet_walls()

    def seen(self, parts: list[Expr]) -> tuple[dict[str, Activity], View, Expr]:
        """The activities, the view and the rule's factor on dE/dθ, for a value of the state."""
        values = parts[len(parts) - len(self.drifting) :]
        arrays = {
            quantity.name: value for quantity, value in zip(self.drifting, values, strict=True)
        }
        # The state outlives its pattern, and a gain may drift, so held units are set each time.
        states = zip(self.context.moving, self.inertia.positions(parts[1:]), strict=True)
        held = [starts.with_held(self.context, group, state, arrays) for group, state in states]
        own = self.context.activities(held, arrays)
        keep = self.lowering.builder.keep
        beta, sign = (
            keep("wave", sympy.sympify(w)) for w in self.rule.teaching(parts[0], self.middle)
        )
        return own, replace(self.context.view(own, arrays=arrays, time=parts[0]), beta=beta), sign

    def _velocities(
        self, parts: Sequence[Expr], view: View, own: dict[str, Activity]
    ) -> list[Expr]:
        return self.inertia.rates(parts[1:], velocities.velocities(self.context, view, own))

    def rates(self, parts: list[Expr]) -> list[Expr]:
        own, view, sign = self.seen(parts)
        gradient_of = Gradients(self.lowering, [(sign, self.context.measured(view, self.tick))])
        memories = parts[1 + len(self.states) :]
        learning = [
            self.rule.rates(gradient_of(quantity), memory)
            for quantity, memory in zip(self.lowering.system.learned, memories, strict=False)
        ]
        drifts = [drift for _, drift in learning] if self.drifting else []
        return [
            sympy.S.One,
            *self._velocities(parts, view, own),
            *(m for m, _ in learning),
            *drifts,
        ]

    def read(self) -> dict[str, Expr]:
        units, bad_steps = self.units, self.stepper.collapsed
        own, view, _ = self.seen(list(self.whole.now.parts))
        velocity = units.copy(
            "rate", State(tuple(self._velocities(self.whole.now.parts, view, own)))
        )
        if self.watch:
            # The teacher has just been switched or is changing, so no step counts as a late one.
            bad_steps = self.watch.is_unstable(velocity, units.size(units.now), sympy.S.Zero)
            bad_steps *= 1 - self._is_turned_by_the_teacher(self.watch)
        return {
            "energy": energy(self.lowering, view),
            "teachers": energy(self.lowering, view, of_teachers),
            "loss": loss(self.lowering, view),
            "residual": units.size(units.unblocked(velocity, units.now)),
            "bad_steps": bad_steps,
        }

    def _is_turned_by_the_teacher(self, watch: StabilityWatch) -> Expr:
        """Whether the last step has changed the force even at the state that it began from."""
        clock, *rest = self.whole.now.parts
        parts = [clock, *watch.state.parts, *rest[len(self.states) :]]
        own, view, _ = self.seen(parts)
        force = State(tuple(self._velocities(parts, view, own)))
        change = self.units.copy("change", force - watch.velocity)
        return Below(self.units.size(watch.velocity), 2 * self.units.size(change))
