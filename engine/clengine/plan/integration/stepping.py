"""One interval `dt` of a motion, by any integrator that follows time.

    x(t) -> x(t + dt)      under dx/dt = velocity(x) + noise

Whatever steps it takes on the way, a `Stepper` ends at exactly `t + dt`, within the bounds.
"""

from typing import Protocol

import sympy
from sympy import Expr

from clengine.plan.integration.adaptive import AdaptiveSteps, ThermalSteps
from clengine.plan.integration.motion import Motion
from clengine.plan.ir.builder import with_arguments
from clengine.plan.ir.statements import Delegate, Ref
from clengine.plugin.dynamics import AdaptiveStep, External, FixedStep, State
from clengine.system.parts import System


class Stepper(Protocol):
    variables: dict[str, Ref]
    """What one interval hands to the next, apart from the state."""

    @property
    def collapsed(self) -> Expr:
        """Whether it has given up, as its steps had become hopelessly short."""

    def interval(self, time: Expr) -> None:
        """Advance by `dt`. `time` is an index: the number of intervals before this one."""


def stepper_of(motion: Motion, system: System, is_driven: bool = False) -> Stepper:
    """The velocity of a motion that `is_driven` may jump between two intervals."""
    match system.integrator:
        case FixedStep() as integrator:
            return FixedSteps(motion, integrator)
        case AdaptiveStep() as integrator if system.temperature != 0:
            return ThermalSteps(motion, integrator, system.epsilon)
        case AdaptiveStep() as integrator:
            return AdaptiveSteps(motion, integrator, system)
        case integrator:
            assert isinstance(integrator, External)
            return ExternalSteps(motion, integrator, is_driven)


class FixedSteps:
    collapsed = sympy.S.Zero

    def __init__(self, motion: Motion, integrator: FixedStep) -> None:
        self.motion, self.integrator = motion, integrator
        self.variables: dict[str, Ref] = {}

    def interval(self, time: Expr) -> None:
        self.motion.assign(self.motion.now, self.next_state(time))

    def next_state(self, time: Expr) -> State:
        motion = self.motion
        moved = self.integrator.step(motion.velocity, motion.now)
        moved += motion.noise(self.integrator.dt, time)
        return motion.confined(moved, self.integrator.dt, time)


class ExternalSteps:
    """A Python integrator that gives up leaves NaN."""

    collapsed = sympy.S.Zero

    def __init__(self, motion: Motion, integrator: External, is_driven: bool) -> None:
        self.motion, self.integrator, self.is_driven = motion, integrator, is_driven
        self.variables: dict[str, Ref] = {}
        self.resumes = motion.builder.variable("resumes", 0)

    def interval(self, time: Expr) -> None:
        motion, builder = self.motion, self.motion.builder
        trials = State(tuple(builder.declare("trial", state.index) for state in motion.now.parts))
        rates = State(tuple(builder.declare("rate", state.index) for state in motion.now.parts))
        options = {k: with_arguments(v) for k, v in self.integrator if isinstance(v, Expr)}
        with builder.inside(
            Delegate(
                self.integrator, options, motion.now.parts, trials.parts, rates.parts, self.resumes
            )
        ):
            # Its steps are its own, so the bounds must act through the velocity.
            motion.assign(rates, motion.velocity(trials, start=trials))
        if not self.is_driven:  # or it would have looked ahead, past a jump that it cannot see
            builder.assign(self.resumes, 1)
        motion.assign(motion.now, motion.bounded(motion.now))
