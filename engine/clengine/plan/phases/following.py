"""A phase that follows its flow in time: `dx/dt = velocity(x)`, for the groups that it leaves free.

It stops at the end of its duration, or once it has settled (`integration/settling.py`). Its verdict
is read off the last state and the velocity there (`integration/verdicts.py`). All that lasts from
one `advance` to the next is in `variables`, so a phase may be cut into chunks without any change.
"""

from abc import ABC, abstractmethod

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Smaller, Where, absolute
from clengine.plan.calculus.lowering import Activity
from clengine.plan.integration.adaptive import AdaptiveSteps, ReportedSteps
from clengine.plan.integration.motion import Motion, chosen
from clengine.plan.integration.settling import DECAY_TIMES, ROUNDINGS, Settling
from clengine.plan.integration.stepping import FixedSteps, stepper_of
from clengine.plan.integration.verdicts import StabilityWatch, Verdict, is_watchable, runs_away
from clengine.plan.ir.statements import Ref
from clengine.plan.phases import starts, velocities
from clengine.plan.phases.context import PhaseContext, PhaseResult
from clengine.plugin.dynamics import AdaptiveStep, Follower, State

# Under a push away from the target, a residual that has grown so many times over will not settle.
RUNAWAY = 100


class FlowRelaxation(ABC):
    def __init__(self, context: PhaseContext) -> None:
        self.context, self.system = context, context.lowering.system
        assert isinstance(self.system.integrator, Follower)
        self.dt = self.system.integrator.dt
        builder = self.builder = context.lowering.builder
        parts = []
        for group in context.moving:
            axes = self.system.state_axes(group.name)
            state = builder.variable("state", starts.first_state(context, group), axes)
            parts.append(velocities.part(context, group, state))
        motion = self.motion = Motion(builder, parts, self._rates)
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
        states = zip(self.context.moving, self.motion.now.parts, strict=True)
        named = {f"state:{group.name}": state for group, state in states}
        return named | (self.settling.variables if self.settling else {})

    def own(self) -> dict[str, Activity]:
        return self.context.activities(list(self.motion.now.parts), {})

    def _rates(self, states: list[Expr]) -> list[Expr]:
        own = self.context.activities(states, {})
        return velocities.velocities(self.context, self.context.view(own, "others_see_state"), own)

    def _excess(self, velocity: State, time: Expr, noise: Expr | int) -> Expr:
        """Above 0, or NaN, unless every unit has settled."""
        assert self.settling
        speeds = [absolute(rate) for rate in velocity.parts]
        return self.settling.excess(speeds, time, [noise] * len(speeds))

    def _judge(self, velocity: State, time: Expr, doubtful: Expr, unsettled: Ref) -> None:
        """Where that is `doubtful`, decide whether it is `unsettled`.

        A unit may seem at rest only because its motion is lost in rounding. Its own stiffness tells
        whether it is in balance then, or merely slow.
        """
        assert self.settling
        with self.builder.when(doubtful):
            own = self.context.activities(list(self.motion.now.parts), {})
            view = self.context.view(own, "others_see_state")
            noise = [
                self.builder.keep("noise", ROUNDINGS * self.system.epsilon * stiffness)
                for stiffness in velocities.stiffnesses(self.context, view, own)
            ]
            speeds = [absolute(rate) for rate in velocity.parts]
            self.builder.assign(unsettled, Where(self.settling.excess(speeds, time, noise), 1, 0))

    def _ending(
        self, velocity: State, time: Expr, unsettled: Expr, bad_steps: Expr, chatters: Expr
    ) -> PhaseResult:
        """Where it `chatters` at a kink, the velocity says nothing of how far there is to go."""
        motion, states = self.motion, list(self.motion.now.parts)
        residual, size = motion.size(velocity), motion.size(motion.now)
        runaway = runs_away(self.first_size, size, residual, time)
        if self.first_residual is not None:
            has_grown = Below(RUNAWAY * (self.first_residual + 0.1), residual)
            runaway = Larger(runaway, self.context.pushes_away * has_grown)
        adrift = sympy.S.Zero
        if self.settling:
            speeds = [absolute(rate) for rate in velocity.parts]
            is_far = self.settling.is_adrift(speeds, residual, time, sympy.S.Zero)
            adrift = unsettled * (1 - chatters) * is_far
        verdict = Verdict(residual, unsettled, adrift, self.builder.keep("bad", bad_steps), runaway)
        own, u = self.context.activities(states, {}), {}
        for group, state in zip(self.context.moving, states, strict=True):
            is_of_v = self.context.moves_v(group)
            u[group.name] = own[group.name].x / self.context.gain(group) if is_of_v else state
        return self.context.ending(own, u, verdict)


class GridRelaxation(FlowRelaxation):
    """It goes from one multiple of `dt` to the next."""

    def __init__(self, context: PhaseContext) -> None:
        super().__init__(context)
        self.stepper = stepper_of(self.motion, self.system)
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
            if self.settling:
                self.settling.note()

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
        return self.unsettled

    def advance(self, steps: Expr, elapsed: Expr) -> None:
        if isinstance(self.steps, ReportedSteps):
            until = self.builder.copy("until", (elapsed + steps) * self.dt)
            self.steps.show(until, self.end, self._goes_on)
        else:
            self.steps.run(self.end, self._goes_on)

    def own(self) -> dict[str, Activity]:
        """NaN once the steps have collapsed, as the state at this time is then unknown."""
        assert isinstance(self.steps, ReportedSteps)
        unknown = State((sympy.nan,) * len(self.motion.parts))
        shown = self.motion.copy("shown", chosen(self.steps.collapsed, unknown, self.steps.shown))
        return self.context.activities(list(shown.parts), {})

    def finish(self) -> PhaseResult:
        time = self.builder.keep("time", self._time)
        unsettled = self.unsettled if self.settling else sympy.S.Zero
        steps = self.steps
        return self._ending(steps.slope, time, unsettled, steps.collapsed, steps.sliding)
