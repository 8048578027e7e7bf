"""A phase that follows its flow in time: `dx/dt = velocity(x)`, for the groups that it leaves free.

It stops at the end of its duration, or once it has settled (`integration/settling.py`). Its verdict
is read off the last state and the velocity there (`integration/verdicts.py`). All that lasts from
one `advance` to the next is in `variables`, so a phase may be cut into chunks without any change.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Smaller, Where, absolute
from clengine.plan.calculus.lowering import Activity, View
from clengine.plan.integration.adaptive import AdaptiveSteps, ReportedSteps
from clengine.plan.integration.motion import Motion, Part, chosen
from clengine.plan.integration.settling import DECAY_TIMES, ROUNDINGS, Settling
from clengine.plan.integration.stepping import FixedSteps, stepper_of
from clengine.plan.integration.verdicts import StabilityWatch, Verdict, is_watchable, runs_away
from clengine.plan.ir.statements import Ref
from clengine.plan.phases import starts, velocities
from clengine.plan.phases.context import PhaseContext, PhaseResult
from clengine.plan.phases.inertia import Inertia
from clengine.plugin.dynamics import AdaptiveStep, Follower, State
from clengine.system.parts import Group

# Under a push away from the target, a residual that has grown so many times over will not settle.
RUNAWAY = 100


class FlowRelaxation(ABC):
    def __init__(self, context: PhaseContext) -> None:
        self.context, self.system = context, context.lowering.system
        assert isinstance(self.system.integrator, Follower)
        self.dt = self.system.integrator.dt
        builder = self.builder = context.lowering.builder
        self.clock = context.clock

        def variable(group: Group, value: Expr) -> Ref:
            return builder.variable("state", value, self.system.state_axes(group.name))

        positions = [
            velocities.part(context, group, variable(group, starts.first_state(context, group)))
            for group in context.moving
        ]
        self.inertia = Inertia(
            context, positions, lambda group: variable(group, starts.first_speed(context, group))
        )
        parts, clocks = self.inertia.parts, []
        if self.clock.is_driven:  # as a part of the state, it is right at each stage of any method
            clocks = [Part.clock(builder.variable("time", self.clock.time))]
        motion = self.motion = Motion(builder, [*parts, *clocks], self._rates)
        self.first_size = motion.size(motion.now)
        self.first_residual: Expr | None = None
        if context.start and context.pushes_away != 0:
            self.first_residual = motion.size(motion.velocity(motion.now, motion.now))
        self.settling: Settling | None = None
        if self.system.tolerance != 0:
            self.settling = Settling(builder, parts, self.system.tolerance)

    @abstractmethod
    def advance(self, steps: Expr, elapsed: Expr) -> None:
        """By so many intervals `dt`, after those that have `elapsed`. Both are indices."""

    @abstractmethod
    def finish(self) -> PhaseResult: ...

    def variables(self) -> dict[str, Ref]:
        """All that one call of `advance` hands to the next."""
        names = [*(group.name for group in self.context.moving), *self.inertia.speeds, ".time"]
        states = zip(names, self.motion.now.parts, strict=False)
        named = {f"state:{name}": state for name, state in states} | self.clock.variables
        return named | (self.settling.variables if self.settling else {})

    def own(self) -> dict[str, Activity]:
        return self._activities(self.motion.now.parts)

    def _activities(self, states: Sequence[Expr]) -> dict[str, Activity]:
        return self.context.activities(self.inertia.positions(states), {})

    def _seen(self, states: Sequence[Expr]) -> tuple[View, dict[str, Activity]]:
        own, time = self._activities(states), states[-1] if self.clock.is_driven else None
        return self.context.view(own, "others_see_state", time=time), own

    def _rates(self, states: list[Expr]) -> list[Expr]:
        rates = self.inertia.rates(states, velocities.velocities(self.context, *self._seen(states)))
        return [*rates, sympy.S.One] if self.clock.is_driven else rates

    def _after_step(self, time: Expr) -> None:
        self.inertia.meet_walls()
        if self.clock.is_driven:
            self.builder.assign(self.motion.now.parts[-1], time)

    def _speeds(self, velocity: State) -> list[Expr]:
        return [absolute(rate) for rate in velocity.parts[: len(self.inertia.parts)]]

    def _excess(self, velocity: State, time: Expr, noise: Expr | int) -> Expr:
        """Above 0, or NaN, unless every unit has settled."""
        assert self.settling
        speeds = self._speeds(velocity)
        return self.settling.excess(speeds, time, [noise] * len(speeds))

    def _judge(self, velocity: State, time: Expr, doubtful: Expr, unsettled: Ref) -> None:
        """Where that is `doubtful`, decide whether it is `unsettled`.

        A unit may seem at rest only because its motion is lost in rounding. Its own stiffness tells
        whether it is in balance then, or merely slow.
        """
        assert self.settling
        with self.builder.when(doubtful):
            stiffnesses = velocities.stiffnesses(self.context, *self._seen(self.motion.now.parts))
            noise = [
                self.builder.keep("noise", ROUNDINGS * self.system.epsilon * stiffness)
                for stiffness in self.inertia.for_all_parts(stiffnesses)
            ]
            speeds = self._speeds(velocity)
            self.builder.assign(unsettled, Where(self.settling.excess(speeds, time, noise), 1, 0))

    def _ending(
        self, velocity: State, time: Expr, unsettled: Expr, bad_steps: Expr, chatters: Expr
    ) -> PhaseResult:
        """Where it `chatters` at a kink, the velocity says nothing of how far there is to go."""
        motion, states = self.motion, self.inertia.positions(self.motion.now.parts)
        residual, size = motion.size(velocity), motion.size(motion.now)
        runaway = runs_away(self.first_size, size, residual, time)
        if self.first_residual is not None:
            has_grown = Below(RUNAWAY * (self.first_residual + 0.1), residual)
            runaway = Larger(runaway, self.context.pushes_away * has_grown)
        adrift = sympy.S.Zero
        if self.settling and self.clock.is_driven:  # it need not come to rest at all
            unsettled = self.clock.or_lately(unsettled)
        elif self.settling:
            is_far = self.settling.is_adrift(self._speeds(velocity), residual, time, sympy.S.Zero)
            adrift = unsettled * (1 - chatters) * is_far
        verdict = Verdict(residual, unsettled, adrift, self.builder.keep("bad", bad_steps), runaway)
        own, u = self.context.activities(states, {}), dict[str, Expr](self.inertia.speeds)
        for group, state in zip(self.context.moving, states, strict=True):
            is_of_v = self.context.moves_v(group)
            u[group.name] = own[group.name].x / self.context.gain(group) if is_of_v else state
        return self.context.ending(own, u, verdict)


class GridRelaxation(FlowRelaxation):
    """It goes from one multiple of `dt` to the next."""

    def __init__(self, context: PhaseContext) -> None:
        super().__init__(context)
        self.stepper = stepper_of(self.motion, self.system, is_driven=self.clock.is_driven)
        self.steps = self.builder.variable("steps", 0)
        self.watch: StabilityWatch | None = None
        if is_watchable(self.system.integrator):
            self.watch = StabilityWatch(self.motion, self.system, self.dt)

    def variables(self) -> dict[str, Ref]:
        watched = self.watch.variables if self.watch else {}
        return super().variables() | self.stepper.variables | watched | {"steps": self.steps}

    def advance(self, steps: Expr, elapsed: Expr) -> None:
        motion, builder = self.motion, self.builder
        with builder.loop("time", steps) as done:
            velocity = motion.velocity(motion.now)
            if self.settling:
                unblocked, time = motion.unblocked(velocity, motion.now), (self.steps + 1) * self.dt
                excess = self._excess(unblocked, time, self.system.epsilon / self.dt)
                if self.clock.is_driven:
                    self.clock.note(excess, self.clock.after(elapsed + done))
                    excess = sympy.S.One
                # A force that is NaN gets one step, so that it shows in the state.
                builder.break_unless(Where(excess, AtMost(0, self.settling.size), 0))
            if self.watch:
                assert isinstance(self.stepper, FixedSteps)
                # A small network waits on its chain of stages, so nothing may stand before them.
                moved = motion.copy("moved", self.stepper.next_state(elapsed + done))
                self.watch.note(velocity)
                motion.assign(motion.now, moved)
            else:
                self.stepper.interval(elapsed + done)
            builder.assign(self.steps, elapsed + done + 1)
            self._after_step(self.clock.after(elapsed + done + 1))
            if self.settling:
                self.settling.note()
        self.clock.set(elapsed + steps)

    def finish(self) -> PhaseResult:
        motion, bad_steps, chatters = self.motion, self.stepper.collapsed, sympy.S.Zero
        velocity = motion.velocity(motion.now)
        if self.watch:
            size = Larger(self.first_size, motion.size(motion.now))
            bad_steps = self.watch.is_unstable(velocity, size, self.steps)
            chatters = self.watch.chatters(velocity)
        time = self.builder.keep("time", (self.steps + 1) * self.dt)
        velocity, unsettled = motion.unblocked(velocity, motion.now), sympy.S.Zero
        if self.settling:
            unsettled = self.builder.variable("unsettled", 0)
            self._judge(velocity, time, self._excess(velocity, time, 0), unsettled)
        return self._ending(velocity, time, unsettled, bad_steps, chatters)


class AdaptiveRelaxation(FlowRelaxation):
    """Its steps pay no heed to `dt`. Unless it `reports`, it goes to its end in one `advance`."""

    def __init__(self, context: PhaseContext, length: Expr, reports: bool) -> None:
        super().__init__(context)
        integrator = self.system.integrator
        assert isinstance(integrator, AdaptiveStep)
        if self.clock.is_driven and integrator.max_step is None:  # or it might skip a pulse
            integrator = integrator.model_copy(update={"max_step": self.dt})
        self.end = self.builder.copy("end", length * self.dt)
        kind = ReportedSteps if reports else AdaptiveSteps
        self.steps = kind(self.motion, integrator, self.system)
        self.steps.begin()
        self.unsettled = self.builder.variable("unsettled", 1)

    def variables(self) -> dict[str, Ref]:
        return super().variables() | self.steps.variables

    @property
    def _time(self) -> Expr:
        return Where(self.steps.reached, self.steps.reached, self.dt)

    def _goes_on(self) -> Expr:
        now = self.clock.after(0) + self.steps.reached
        self._after_step(now)
        if not self.settling:
            return sympy.S.One
        self.settling.note()
        slope, time, epsilon = self.steps.slope, self._time, self.system.epsilon
        self.builder.assign(self.unsettled, Where(self._excess(slope, time, 0), 1, 0))
        # A slow motion may hide below the rounding of a stiff force, and longer steps will find it.
        harmless = DECAY_TIMES * Larger(self.system.tolerance, ROUNDINGS * epsilon) / time
        noise = self.builder.keep("noise", Smaller(16 * epsilon * self.steps.stiffness, harmless))
        seems_at_rest = AtMost(self._excess(slope, time, noise), 0)
        is_over = AtMost(self.end, self.steps.reached)
        self._judge(slope, time, self.unsettled * (seems_at_rest + is_over), self.unsettled)
        if not self.clock.is_driven:
            return self.unsettled
        self.clock.note(self.unsettled, now)
        return sympy.S.One

    def advance(self, steps: Expr, elapsed: Expr) -> None:
        if isinstance(self.steps, ReportedSteps):
            until = self.builder.copy("until", (elapsed + steps) * self.dt)
            self.steps.show(until, self.end, self._goes_on)
        else:
            self.steps.run(self.end, self._goes_on)
        self.clock.set(elapsed + steps)

    def own(self) -> dict[str, Activity]:
        """NaN once the steps have collapsed, as the state at this time is then unknown."""
        assert isinstance(self.steps, ReportedSteps)
        unknown = State((sympy.nan,) * len(self.motion.parts))
        shown = self.motion.copy("shown", chosen(self.steps.collapsed, unknown, self.steps.shown))
        return self._activities(shown.parts)

    def finish(self) -> PhaseResult:
        time = self.builder.keep("time", self._time)
        unsettled = self.unsettled if self.settling else sympy.S.Zero
        steps = self.steps
        return self._ending(steps.slope, time, unsettled, steps.collapsed, steps.sliding)
