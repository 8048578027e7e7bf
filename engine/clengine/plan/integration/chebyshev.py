"""A step for stiff motions that needs only forces: extrapolated Runge-Kutta-Chebyshev.

An energy gives modes that decay without turning. `s` stages, weighted like the Chebyshev polynomial
T_s, multiply a mode of rate `r` by T_s(w0 - w1 r h) / T_s(w0). That is 1 - r h for a slow mode, and
at most 0.1 in size up to r h = 2 s**2 / 3. So a step costs the square root of what Euler's would.

Such a step has order 1. The results of 1, 2, 3 and 4 substeps are extrapolated to order 4, as in
Martín-Vaquero and Kleefeld, "Extrapolated stabilized explicit Runge-Kutta methods" (2016).
"""

import math

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Floor, Larger, Where
from clengine.formula.indices import flat_index
from clengine.plan.integration.motion import Motion
from clengine.plugin.dynamics import State

ORDER = 4
# The weight of the result of n substeps in the new state, and in the estimate of its error.
WEIGHTS = (-1 / 6, 4, -27 / 2, 32 / 3)
ERROR_WEIGHTS = (-1 / 6, 2, -9 / 2, 8 / 3)
DAMPING = 3.0
"""T_s(w0) is the hyperbolic cosine of this."""
LEAST_WORTH = 60
"""Below this rate times step, an ordinary Runge-Kutta method needs fewer forces."""
POWER_ITERATIONS, MARGIN = 20, 1.25
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def most_stages(epsilon: float) -> float:
    """With more, the weights of the stages would keep too few digits."""
    return 4 * epsilon**-0.25


def longest_reach(epsilon: float) -> float:
    """The largest rate times step."""
    return most_stages(epsilon) ** 2 * 2 / DAMPING


def fastest_rate(motion: Motion, x: State, slope: State, epsilon: float) -> Expr:
    """A little above the largest eigenvalue of the motion at `x`, by power iteration."""
    builder = motion.builder
    uneven = [
        sympy.sin(GOLDEN_RATIO * (flat_index(part.state.index) + k + 1) ** 2)
        for k, part in enumerate(motion.parts)
    ]
    free = (Where(part.pinned, 0, entry) for part, entry in zip(motion.parts, uneven, strict=True))
    direction = motion.variable("direction", State(tuple(free)))
    size = motion.size(x)
    distance = builder.keep("distance", epsilon**0.5 * Where(size, size, 1))
    rate = builder.variable("rate", 0)
    with builder.loop("power", POWER_ITERATIONS):
        length = motion.dot(direction, direction)
        builder.break_unless(Below(0, length))
        scale = builder.keep("scale", distance / sympy.sqrt(length))
        change = motion.velocity(x + direction * scale, x) - slope
        motion.assign(direction, change / distance)
        builder.assign(rate, Larger(sympy.sqrt(motion.dot(direction, direction)), rate))
    return MARGIN * rate


def extrapolated_step(motion: Motion, x: State, h: Expr, rate: Expr) -> tuple[State, State]:
    """The state `h` later and an estimate of its error, if no mode is faster than `rate`."""
    builder = motion.builder
    stages = builder.copy("stages", Floor(sympy.sqrt(h * rate * DAMPING / 2)) + 2)
    angle = builder.copy("angle", DAMPING / stages)
    w0 = builder.copy("w0", sympy.cosh(angle))
    w1 = builder.copy("w1", sympy.sinh(angle) / (stages * math.tanh(DAMPING)))
    # All sums are of displacements from x, which keeps their rounding small.
    total, error = motion.variable("total", x * 0), motion.variable("error", x * 0)
    with builder.loop("division", len(WEIGHTS)) as division:
        moved = motion.variable("moved", x * 0)
        with builder.loop("substep", len(WEIGHTS)) as substep:
            builder.break_unless(Below(substep, division + 1))
            stride = motion.variable("stride", x * 0)
            ratio = builder.variable("ratio", w0)  # T[j - 1] / T[j], where T[-1] = T[1]
            with builder.loop("stage", 2**24) as stage:
                builder.break_unless(Below(stage, stages))
                velocity = motion.velocity(x + moved, x)
                next_ratio = builder.copy("ratio", 1 / (2 * w0 - ratio))
                pull = Where(stage, 2, 1) * w1 * next_ratio * h / (division + 1)
                motion.assign(stride, stride * (ratio * next_ratio) + velocity * pull)
                motion.assign(moved, moved + stride)
                builder.assign(ratio, next_ratio)
        motion.assign(total, total + moved * builder.keep("weight", _entry(WEIGHTS, division)))
        motion.assign(
            error, error + moved * builder.keep("weight", _entry(ERROR_WEIGHTS, division))
        )
    return motion.copy("new", x + total), error


def _entry(table: tuple[float, ...], place: Expr) -> Expr:
    entry = sympy.Float(table[0])
    for k, number in enumerate(table[1:], 1):
        entry = Where(place - k, entry, number)
    return entry
