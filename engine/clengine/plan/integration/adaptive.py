"""Steps whose length follows from their error.

The steps of a phase depend on nothing but the motion: not on `dt`, and not on when the state is
reported. A report between two steps is a side step from the earlier one, which is not kept.

A step is also kept short enough to damp the fastest mode. At the edge of stability that mode would
hover at the size of the allowed error, and the phase would never settle.

Where a force jumps and points at the jump from both sides, as at the kink of a ReLU, the state
slides along it. No step is accurate there. Steps that cross back and forth still follow the sliding
motion on average, so a stabilised integrator goes on with those, and allows them a larger error.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Below, Larger, Smaller, Where, absolute, clip
from clengine.plan.integration import chebyshev
from clengine.plan.integration.motion import Motion, chosen, greatest, named
from clengine.plan.ir.statements import Ref
from clengine.plugin.dynamics import AdaptiveStep, State
from clengine.system.parts import System

MOST_ATTEMPTS = 2**31 - 1
SAFETY, LEAST_GROWTH, MOST_GROWTH = 0.9, 0.2, 5
# The estimate of the fastest rate fades by this factor in a step that does not confirm it.
FADING = 0.9
# Steps have collapsed after so many that are futile, with none of use between them. A futile step
# is held back by its error, and is below the first share of the time that is left; or its error is
# small, and for its cost it is below the second.
MOST_FUTILE, SHORT_IF_INACCURATE, SHORT_IF_ACCURATE = 200, 1e-5, 1e-9
# A step of use moves the state by at least so many times the error that it may have.
OF_USE = 1000
# After so many steps in a row that only stability limits, a stabilised integrator changes method,
# unless fewer than the second number of them would finish the phase.
LIMITED_IN_A_ROW, FEW_STEPS = 30, 1000
# An estimate of the fastest rate that is within this share of the last serves so many more steps.
STEADY, REUSES = 0.01, 7
# A step that moves the state by less than so many times its error moves only the fastest mode.
# The step is then the one that damps that mode most, or the last digits would come far too late.
ONLY_FAST = 200
# Where modes may turn, a step turns one by this angle at most, which amplifies it by 1e-4.
# A Chebyshev step amplifies it far more, so those are taken only to save very many steps.
TURN_OF_A_STEP, FEW_STEPS_IF_TURNING = 1.0, 1e6
# Along a jump, the error allowed as a share of the largest state. The chatter is 15 times that.
SLIDING_ERROR = 1e-4
# Where the energy has kinks, these take the place of SHORT_IF_INACCURATE.
SHORT_BEFORE_SLIDING, SHORT_IF_SLIDING = 1e-2, 1e-7
# Thermal noise gives a mode of rate r the variance T / r * (1 + (r h)**2 / 3): 2% too much at most.
THERMAL_RATE_TIMES_STEP = 0.25


@dataclass(frozen=True)
class Attempt:
    state: State
    error: State
    slope: State
    """The velocity at the new state."""
    stiffness: Expr
    """An estimate of the fastest rate of decay, or 0 if there is none."""


class AdaptiveSteps:
    def __init__(self, motion: Motion, integrator: AdaptiveStep, system: System) -> None:
        self.motion, self.integrator, self.epsilon = motion, integrator, system.epsilon
        builder = self.builder = motion.builder
        self.may_oscillate = system.may_oscillate
        self.slope = motion.variable("slope", motion.now * 0)
        self.origin = motion.variable("origin", motion.now)
        self.travelled = [builder.variable("travelled", 0) for _ in motion.parts]
        self.reached = builder.variable("reached", 0)
        self.proposal = builder.variable("step", integrator.dt)
        self.stiffness = builder.variable("stiffness", 0)
        self.futile = builder.variable("futile", 0)
        self.limited = builder.variable("limited", 0)
        """From `LIMITED_IN_A_ROW` up it is stiff, and what is above that counts `_reuses`."""
        self.variables: dict[str, Ref] = {
            **named("slope", self.slope),
            **named("origin", self.origin),
            **named("travelled", State(tuple(self.travelled))),
            "reached": self.reached,
            "step": self.proposal,
            "stiffness": self.stiffness,
            "futile": self.futile,
            "limited": self.limited,
        }
        self.sliding: Expr = sympy.S.Zero
        """1 from where the steps have first collapsed, if a jump can be the cause."""
        if integrator.stabilised and integrator.atol is None and system.has_kinks:
            self.sliding = self.variables["sliding"] = builder.variable("sliding", 0)

    @property
    def collapsed(self) -> Expr:
        return AtMost(MOST_FUTILE, self.futile)

    def begin(self) -> None:
        """Set the clock to 0, where the velocity is not yet known."""
        self.builder.assign(self.reached, 0)
        self.motion.assign(self.slope, self.motion.velocity(self.motion.now, self.motion.now))

    def interval(self, time: Expr) -> None:
        self.begin()
        self.run(self.integrator.dt, lambda: sympy.S.One)

    def run(self, end: Expr, is_moving: Callable[[], Expr]) -> None:
        """Step until the time is `end`, or the state is no longer moving."""
        with self.builder.loop("attempt", MOST_ATTEMPTS):
            self.builder.break_unless(self._goes_on(end, is_moving))
            h = self._next_length(end)
            self._judge(self._attempt(self.motion.now, self.slope, h, self._is_stiff), h, end)

    def _goes_on(self, until: Expr, is_moving: Callable[[], Expr]) -> Expr:
        return Below(self.reached, until) * (1 - self.collapsed) * is_moving()

    @property
    def _is_stiff(self) -> Expr:
        return (
            AtMost(LIMITED_IN_A_ROW, self.limited) if self.integrator.stabilised else sympy.S.Zero
        )

    def _next_length(self, end: Expr) -> Expr:
        """As the clock will count it, so that no rounding adds up."""
        builder = self.builder
        longest = clip(end - self.reached, None, self.integrator.max_step)
        wanted = builder.copy("h", Smaller(self.proposal, longest))
        counted = builder.copy("later", self.reached + wanted) - self.reached
        return builder.copy("h", Where(Below(0, counted), counted, wanted))

    def _attempt(self, x: State, slope: State, h: Expr, is_stiff: Expr) -> Attempt:
        motion, builder = self.motion, self.builder
        if is_stiff == 0:
            return embedded_attempt(motion, self.integrator, x, slope, h, self.epsilon)
        state, error, ahead = (motion.variable(label, x * 0) for label in ("new", "error", "ahead"))
        stiffness = builder.variable("estimate", 0)

        def take(attempt: Attempt) -> None:
            motion.assign(state, attempt.state)
            motion.assign(error, attempt.error)
            motion.assign(ahead, attempt.slope)
            builder.assign(stiffness, attempt.stiffness)

        with builder.when(1 - is_stiff):
            take(embedded_attempt(motion, self.integrator, x, slope, h, self.epsilon))
        with builder.when(is_stiff):
            rate = builder.variable("rate", self.stiffness)
            with builder.when(AtMost(self.limited, LIMITED_IN_A_ROW)):
                found = chebyshev.fastest_rate(motion, x, slope, self.epsilon)
                # A rejection may mean that the estimate was too low, and it raises the earlier one.
                builder.assign(rate, Larger(found, self.stiffness * FADING))
            new, estimate = chebyshev.extrapolated_step(motion, x, h, rate)
            take(Attempt(new, estimate, motion.velocity(new, x), rate))
        return Attempt(state, error, ahead, stiffness)

    def _judge(self, attempt: Attempt, h: Expr, end: Expr, counts: Expr = sympy.S.One) -> Expr:
        """Accept or reject a step, and choose the next. Returns whether it was accepted."""
        motion, builder = self.motion, self.builder
        new = motion.copy("new", motion.bounded(attempt.state))
        # What has run into a bound has no error, however far it would have gone.
        error = motion.bounded(attempt.state) - motion.bounded(attempt.state - attempt.error)
        travelled = [
            builder.keep("travelled", Larger(distance, before))
            for distance, before in zip(
                motion.sizes(new - self.origin), self.travelled, strict=True
            )
        ]
        allowed = self._allowed_error(new, travelled)
        if motion.parts[-1].is_clock:  # a force that sets in from rest is timed only to a rounding
            blur = 4 * self.epsilon * (motion.now.parts[-1] + self.integrator.dt)
            blurs = (builder.keep("blur", blur * size) for size in motion.sizes(attempt.slope))
            allowed += State(tuple(blurs))
        ratio = self._in_units_of(error, allowed)
        accepted = builder.copy("accepted", AtMost(ratio, 1) * counts)
        moved = self._in_units_of(new - motion.now, allowed)
        is_of_use = accepted * Below(OF_USE, moved)
        share = builder.copy("share", h / (end - self.reached))
        short = SHORT_IF_INACCURATE
        if isinstance(self.sliding, Ref):
            short = Where(self.sliding, SHORT_IF_SLIDING, SHORT_BEFORE_SLIDING)
        cost = 1 + sympy.sqrt(h * self.stiffness)  # a Chebyshev step has that many more stages
        is_futile = Below(share, Where(AtMost(ratio, 0.1), cost * SHORT_IF_ACCURATE, short))
        is_sound = Larger(is_of_use, AtMost(short, share))
        futile = Where(is_sound, 0, self.futile + is_futile)
        builder.assign(self.futile, Where(counts, futile, self.futile))
        usual, best = damping_limits(self.integrator)
        if self.may_oscillate:
            usual = best = min(best, TURN_OF_A_STEP)
        damping = builder.keep("damping", Where(Below(moved, ONLY_FAST * ratio), best, usual))
        self._choose_next(attempt, h, ratio, damping, end, counts)
        if isinstance(self.sliding, Ref):
            begins_to_slide = builder.copy("slides", self.collapsed * (1 - self.sliding))
            builder.assign(self.sliding, self.sliding + begins_to_slide)
            builder.assign(self.futile, Where(begins_to_slide, 0, self.futile))
            builder.assign(self.limited, Where(self.sliding, 0, self.limited))
        motion.assign(motion.now, chosen(accepted, new, motion.now))
        motion.assign(
            self.slope, chosen(accepted, motion.unblocked(attempt.slope, new), self.slope)
        )
        for variable, distance in zip(self.travelled, travelled, strict=True):
            builder.assign(variable, Where(accepted, distance, variable))
        later = Where(Below(h, end - self.reached), self.reached + h, end)
        builder.assign(self.reached, Where(accepted, later, self.reached))
        return accepted

    def _allowed_error(self, new: State, travelled: list[Expr]) -> State:
        """Without an `atol`, each group is measured by how far it has moved, so no unit matters."""
        integrator, motion = self.integrator, self.motion
        if integrator.atol is not None:
            relative = Larger(integrator.rtol, 4 * self.epsilon)
            return State(tuple(integrator.atol + relative * absolute(x) for x in motion.now.parts))
        size = motion.size(new)
        floor = Where(
            self.sliding, SLIDING_ERROR * Larger(size, greatest(travelled)), 2 * self.epsilon * size
        )
        # A group that a signal is only just reaching has moved too little to be a measure.
        least = self.builder.keep("least", self.epsilon**0.5 * greatest(travelled))
        scales = (integrator.rtol * Larger(distance, least) + floor for distance in travelled)
        return State(tuple(self.builder.keep("allowed", scale) for scale in scales))

    def _in_units_of(self, change: State, allowed: State) -> Expr:
        ratios = (Where(a, a / b, 0) for a, b in zip(change.parts, allowed.parts, strict=True))
        return self.motion.size(State(tuple(ratios)))

    def _choose_next(
        self, attempt: Attempt, h: Expr, ratio: Expr, damping: Expr, end: Expr, counts: Expr
    ) -> None:
        """`ratio` is the error over the one allowed. `damping` limits the rate times the step."""
        builder, is_stiff = self.builder, self.builder.keep("stiff", self._is_stiff)
        accepted = AtMost(ratio, 1)
        order = Where(is_stiff, chebyshev.ORDER, self.integrator.order)
        growth = clip(SAFETY * sympy.exp(-sympy.log(ratio) / order), LEAST_GROWTH, MOST_GROWTH)
        wanted = h * Where(AtMost(0, ratio), growth, LEAST_GROWTH)
        # A step that the end cut short says nothing against the longer one.
        is_cut = accepted * AtMost(end - self.reached, self.proposal)
        wanted = builder.copy("wanted", Where(is_cut, self.proposal, wanted))
        # Across a jump in the force, the estimate has no bound.
        seen = Larger(Smaller(attempt.stiffness, 2 * damping / h), FADING * self.stiffness)
        stiffness = Where(
            is_stiff,
            Where(accepted, 1, 1.5) * attempt.stiffness,
            Where(accepted, seen, self.stiffness),
        )
        # A jump looks infinitely stiff, so along one only the error limits the steps.
        stiffness = builder.copy("stiffness", Where(self.sliding, 0, stiffness))
        longest = builder.copy("longest", damping / stiffness)
        proposal, limited = Smaller(wanted, longest), self.limited
        if self.integrator.stabilised:
            few = FEW_STEPS_IF_TURNING if self.may_oscillate else FEW_STEPS
            is_limited = Below(longest, wanted) * Below(few * longest, end - self.reached)
            stays_stiff = Below(chebyshev.LEAST_WORTH, wanted * stiffness)
            in_a_row = Where(is_limited, self.limited + 1, Larger(self.limited - 1, 0))
            stiff_count = stays_stiff * (LIMITED_IN_A_ROW + self._reuses(attempt, accepted))
            limited = builder.copy("limited", Where(is_stiff, stiff_count, in_a_row))
            reach = clip(
                wanted * stiffness, 2 * chebyshev.LEAST_WORTH, chebyshev.longest_reach(self.epsilon)
            )
            stiff_step = Where(is_stiff, Smaller(wanted, reach / stiffness), reach / stiffness)
            proposal = Where(AtMost(LIMITED_IN_A_ROW, limited), stiff_step, proposal)
        for variable, value in (
            (self.proposal, proposal),
            (self.limited, limited),
            (self.stiffness, stiffness),
        ):
            builder.assign(variable, Where(counts, value, variable))

    def _reuses(self, attempt: Attempt, accepted: Expr) -> Expr:
        """After a Chebyshev step: how many more may go without a new estimate of the rate."""
        left = self.limited - LIMITED_IN_A_ROW
        is_steady = AtMost(absolute(attempt.stiffness - self.stiffness), STEADY * self.stiffness)
        return accepted * Where(left, left - 1, REUSES * is_steady)


class ReportedSteps(AdaptiveSteps):
    """The same steps, and the state at any time on the way."""

    def __init__(self, motion: Motion, integrator: AdaptiveStep, system: System) -> None:
        super().__init__(motion, integrator, system)
        self.shown = motion.variable("shown", motion.now)
        self.behind = motion.variable("behind", motion.now)
        self.slope_behind = motion.variable("slope", motion.now * 0)
        self.time_behind = self.builder.variable("time", 0)
        self.was_stiff = self.builder.variable("stiff", 0)
        self.variables |= named("behind", self.behind) | named("slope behind", self.slope_behind)
        self.variables |= {"time behind": self.time_behind, "was stiff": self.was_stiff}
        self.variables |= named("shown", self.shown)

    def show(self, until: Expr, end: Expr, is_moving: Callable[[], Expr]) -> None:
        """Step to the time `until` or past it, and leave the state at that time in `shown`."""
        motion, builder = self.motion, self.builder
        motion.assign(self.shown, motion.now)
        is_shown = builder.variable("shown", 0)
        with builder.loop("attempt", MOST_ATTEMPTS):
            is_aside = builder.copy("aside", Below(until, self.reached) * (1 - is_shown))
            builder.break_unless(is_aside + self._goes_on(until, is_moving))
            x = motion.copy("from", chosen(is_aside, self.behind, motion.now))
            slope = motion.copy("slope", chosen(is_aside, self.slope_behind, self.slope))
            time = builder.copy("time", Where(is_aside, self.time_behind, self.reached))
            h = builder.copy("h", Where(is_aside, until - time, self._next_length(end)))
            is_stiff = self._is_stiff
            if self.integrator.stabilised:
                is_stiff = builder.copy("stiff", Where(is_aside, self.was_stiff, is_stiff))
            attempt = self._attempt(x, slope, h, is_stiff)
            accepted = self._judge(attempt, h, end, counts=1 - is_aside)
            motion.assign(self.shown, chosen(is_aside, motion.bounded(attempt.state), motion.now))
            motion.assign(self.behind, chosen(accepted, x, self.behind))
            motion.assign(self.slope_behind, chosen(accepted, slope, self.slope_behind))
            builder.assign(self.time_behind, Where(accepted, time, self.time_behind))
            builder.assign(self.was_stiff, Where(accepted, is_stiff, self.was_stiff))
            builder.assign(is_shown, is_aside)


class ThermalSteps:
    """Half the noise, the drift, and the other half, in substeps that resolve the fastest mode.

    No substep is rejected, as that would favour some draws over others.
    """

    def __init__(self, motion: Motion, integrator: AdaptiveStep, epsilon: float) -> None:
        self.motion, self.integrator, self.epsilon = motion, integrator, epsilon
        self.proposal = motion.builder.variable("step", 1e-6 * integrator.dt)
        self.stiffness = motion.builder.variable("stiffness", 0)
        self.variables: dict[str, Ref] = {"step": self.proposal, "stiffness": self.stiffness}

    @property
    def collapsed(self) -> Expr:
        return Below(self.proposal, max(SHORT_IF_ACCURATE, self.epsilon) * self.integrator.dt)

    def interval(self, time: Expr) -> None:
        motion, builder = self.motion, self.motion.builder
        left = builder.variable("left", self.integrator.dt)
        with builder.loop("substep", MOST_ATTEMPTS // 2) as substep:
            builder.break_unless(Below(0, left) * (1 - self.collapsed))
            h = builder.copy("h", Smaller(self.proposal, left))
            first, second = (motion.noise(h / 2, time, 2 * substep + k) for k in (0, 1))
            x = motion.copy("kicked", motion.now + first)
            attempt = embedded_attempt(
                motion, self.integrator, x, motion.velocity(x), h, self.epsilon, walls=False
            )
            motion.assign(motion.now, motion.confined(attempt.state + second, h, time, 2 * substep))
            seen = Smaller(attempt.stiffness, 2 * MOST_GROWTH * THERMAL_RATE_TIMES_STEP / h)
            builder.assign(self.stiffness, Larger(seen, FADING * self.stiffness))
            longest = Smaller(THERMAL_RATE_TIMES_STEP / self.stiffness, self.integrator.dt)
            builder.assign(self.proposal, Smaller(MOST_GROWTH * self.proposal, longest))
            builder.assign(left, left - h)


def embedded_attempt(
    motion: Motion,
    integrator: AdaptiveStep,
    x: State,
    slope: State,
    h: Expr,
    epsilon: float,
    walls: bool = True,
) -> Attempt:
    """A step of the plugin. With `walls`, what starts at a bound does not press on beyond it.

    The last two stages of a Runge-Kutta step lie close together, apart along the fastest mode, so
    their slopes give its rate (Hairer and Wanner, Solving Ordinary Differential Equations II).
    """
    stages = {x: slope}

    def velocity(state: State) -> State:
        if state not in stages:
            stages[state] = motion.velocity(state, x if walls else None)
        return stages[state]

    new, error = integrator.attempt(velocity, x, slope, h)
    ahead = velocity(new)
    near = next((state for state in reversed(stages) if state != new), x)
    apart = motion.size(motion.bounded(new) - motion.bounded(near))
    is_measurable = Below(16 * epsilon * motion.size(new), apart)
    stiffness = Where(is_measurable, motion.size(ahead - stages[near]) / apart, 0)
    return Attempt(new, error, ahead, motion.builder.keep("stiffness", stiffness))


def damping_limits(integrator: AdaptiveStep) -> tuple[float, float]:
    """Two values of rate times step: the largest at which a step takes a good part off a decaying
    mode, and the one at which it takes most."""
    z, one = sympy.Dummy("z"), State((sympy.S.One,))
    (factor,) = integrator.attempt(lambda x: -x, one, -one, z)[0].parts
    factor = sympy.expand(factor)
    if factor.free_symbols != {z} or not factor.is_polynomial(z):
        return 1.0, 1.0
    grid = np.arange(1, 20, 0.05)
    left = abs(np.polyval(np.array(sympy.Poly(factor, z).all_coeffs(), float), grid))
    damped = max(int((left < 0.6).argmin()), 1)
    return float(grid[damped - 1]), float(grid[left[:damped].argmin()])
