"""How a phase has ended, and the tests that tell a failure from a result.

A flow never raises its energy: `dE/dt = dE/dx . velocity <= 0`. So fixed steps that move far and
gain nothing are at fault, and a state that grows ever faster has no minimum to go to. The tests
only read the motion. What becomes of a member is decided in `running/health.py`.
"""

from dataclasses import dataclass, field
from enum import IntEnum

import sympy
from sympy import Expr

from clengine.formula import functions as fn
from clengine.formula.functions import AtMost, Below, Larger, Where
from clengine.plan.integration.motion import Motion, named
from clengine.plan.ir.statements import Ref
from clengine.plugin.dynamics import FixedStep, Integrator, State
from clengine.system.parts import System


class Trouble(IntEnum):
    """Of several phases, the highest counts."""

    NONE = 0
    ADRIFT = 1
    """It ran out of time, far from its end state."""
    NO_MINIMUM = 2
    """A push away from the target made it run away."""
    BAD_STEPS = 3
    """A fixed step was unstable, or an adaptive one collapsed."""
    DIVERGED = 4
    SINGULAR = 5
    UNMET = 6
    """Held fields were dependent, or could not be met."""


@dataclass(frozen=True)
class Verdict:
    """Each field but the residual and the drift is 1 or 0."""

    residual: Expr = sympy.S.Zero
    unsettled: Expr = sympy.S.Zero
    adrift: Expr = sympy.S.Zero
    bad_steps: Expr = sympy.S.Zero
    runaway: Expr = sympy.S.Zero
    singular: Expr = sympy.S.Zero
    unmet: Expr = sympy.S.Zero
    drift: dict[str, Expr] = field(default_factory=dict)
    """Where it is `singular`: the direction of a force along zero modes, by group."""

    def trouble(self, pushes_away: Expr) -> Expr:
        is_lost = Larger(self.runaway, 1 - Below(self.residual, sympy.oo))
        loss = Where(
            pushes_away * (1 - self.bad_steps), int(Trouble.NO_MINIMUM), int(Trouble.DIVERGED)
        )
        milder = Where(self.bad_steps, int(Trouble.BAD_STEPS), int(Trouble.ADRIFT) * self.adrift)
        worst = Where(self.singular, int(Trouble.SINGULAR), Where(is_lost, loss, milder))
        return Where(self.unmet, int(Trouble.UNMET), worst)


# A state runs away if it has grown so many times past 1 and past its start, and if at its present
# speed it would have come that far so many times over. A steady drift would have come once.
HUGE_GROWTH, ACCELERATION = 1e6, 3


def runs_away(first_size: Expr, size: Expr, residual: Expr, time: Expr) -> Expr:
    is_huge = Below(HUGE_GROWTH * Larger(first_size, 1), size)
    return is_huge * Below(ACCELERATION * size, residual * time)


# A step that is unstable matters once it would move a unit by this share of the largest state. At
# a kink every fixed step chatters, so there it must be far more.
NOTICEABLE, NOTICEABLE_AT_KINKS = 1e-3, 0.5
# A step gains nothing if the energy falls by less than this share of what the force promises.
LEAST_DESCENT = 0.02
# After so many steps, whatever a step cannot follow would have died out if the step were stable.
MANY_STEPS, LARGEST_DEFECT = 50, 0.6
# In chaos, any one step may look sound. So each unit adds up how much its stride changes. That is
# too much at so many times its longest stride, if it is also this share of it for each step.
CHAOTIC_TOTAL, CHAOTIC_SHARE = 10, 0.1
# A true oscillation of angular frequency w has the share 0.64 w dt. This is 8 steps to a period.
CHAOTIC_SHARE_IF_OSCILLATING = 0.5


def is_watchable(integrator: Integrator) -> bool:
    """Whether it takes fixed steps, and at a constant velocity goes as far in one as it should."""
    if not isinstance(integrator, FixedStep):
        return False
    zero, one = State((sympy.S.Zero,)), State((sympy.S.One,))
    share = sympy.expand(integrator.step(lambda x: one, zero).parts[0] / integrator.dt)
    return bool(share.is_Number and abs(share - 1) < 1e-6)


class StabilityWatch:
    """Judges the last fixed step of a phase, from `x` to `x + d`, by the velocities at its ends.

    Along it the energy falls by about `d . (before + after) / 2`. For a mode that a step multiplies
    by `R`, that is in proportion to `1 - R**2`. So it is 0 in a cycle or at a false fixed point.
    """

    def __init__(self, motion: Motion, system: System, dt: Expr) -> None:
        self.motion, self.system, self.dt = motion, system, dt
        self.state = motion.variable("previous", motion.now)
        self.velocity = motion.variable("previous", motion.now * 0)
        self.jitter = motion.variable("jitter", motion.now * 0)
        self.longest = motion.variable("longest", motion.now * 0)

    @property
    def variables(self) -> dict[str, Ref]:
        previous = named("previous state", self.state) | named("previous velocity", self.velocity)
        return previous | named("jitter", self.jitter) | named("longest stride", self.longest)

    def note(self, velocity: State) -> None:
        """For each step, before the state moves. `velocity` is that at its start."""
        strides = map(fn.absolute, (self.motion.now - self.state).parts)
        changes = map(fn.absolute, ((velocity - self.velocity) * self.dt).parts)
        for stride, change, jitter, longest in zip(
            strides, changes, self.jitter.parts, self.longest.parts, strict=True
        ):
            # At a bound the velocity may change while the unit stays.
            self.motion.builder.assign(jitter, jitter + fn.Smaller(change, stride))
            self.motion.builder.assign(longest, Larger(stride, longest))
        self.motion.assign(self.state, self.motion.now)
        self.motion.assign(self.velocity, velocity)

    def is_unstable(self, velocity: State, size: Expr, steps: Expr) -> Expr:
        motion = self.motion
        before, after = self._stride(self.state, self.velocity), self._stride(motion.now, velocity)
        step, mean = motion.copy("step", motion.now - self.state), (before + after) / 2
        # At a kink or in an oscillation, a sound step may gain nothing too.
        may_turn = self.system.has_kinks or not self.system.descends
        if self.system.temperature != 0:
            # Noise hides the descent. It also excites every mode, so the step sees the fastest.
            overshoots = Below(2 * motion.dot(step, step), motion.dot(step, before - after))
            return sympy.S.Zero if may_turn else overshoots
        promised = motion.dot(before, before)
        descent, length = motion.dot(step, mean), motion.dot(step, step)
        # A method with many stages may be stable at a large rate times step, and keeps that much
        # less of the promise. Along the step, rate times step is `stiffness / length`.
        stiffness = Larger(motion.dot(step, before - after), 0)
        gains_nothing = Below(descent, LEAST_DESCENT * promised) * AtMost(
            descent * stiffness, 2 * LEAST_DESCENT * promised * length
        )
        defect = motion.copy("defect", step - mean)
        is_erratic = Below(LARGEST_DEFECT**2 * promised, motion.dot(defect, defect))
        is_long, share = AtMost(MANY_STEPS, steps), NOTICEABLE_AT_KINKS if may_turn else NOTICEABLE
        ends_badly = Below(share * size, motion.size(after)) * Larger(
            gains_nothing, is_erratic * is_long
        )
        return Larger(ends_badly, Below(share * size, self._chaotic_stride(steps)))

    def chatters(self, velocity: State) -> Expr:
        """Whether the last step went far less of the way than `velocity` promises, as at a kink."""
        if not self.system.has_kinks:
            return sympy.S.Zero
        motion, promised = self.motion, self._stride(self.motion.now, velocity)
        gone = motion.dot(motion.now - self.state, promised)
        return Below(2 * gone, motion.dot(promised, promised))

    def _chaotic_stride(self, steps: Expr) -> Expr:
        """The longest stride among the units that have moved chaotically, or 0."""
        share = CHAOTIC_SHARE if self.system.descends else CHAOTIC_SHARE_IF_OSCILLATING
        most = self.motion.builder.keep("most", Larger(CHAOTIC_TOTAL, share * steps))
        pairs = zip(self.jitter.parts, self.longest.parts, strict=True)
        strides = (Where(Below(most * longest, jitter), longest, 0) for jitter, longest in pairs)
        return self.motion.size(State(tuple(strides)))

    def _stride(self, state: State, velocity: State) -> State:
        """What Euler's step would do from there."""
        return self.motion.copy("stride", self.motion.bounded(state + velocity * self.dt) - state)
