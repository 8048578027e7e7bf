"""A step for stiff motions that needs only forces: extrapolated Runge-Kutta-Chebyshev.

An energy gives modes that decay without turning. `s` stages, weighted like the Chebyshev polynomial
T_s, multiply a mode of rate `r` by a + b T_s(w0 - w1 r h). That is exp(-r h) to order 2 for a slow
mode, and 0.4 at most up to r h = 0.45 s**2. So a step costs the square root of what Euler's would.
This is the method RKC of Sommeijer, Shampine and Verwer, with far more damping.

The results of 1, 2 and 3 substeps are extrapolated to order 4. A shorter substep needs fewer
stages, but extrapolation needs the same leading error in all. `damping` sees to that.
"""

import math

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Floor, Larger, Where
from clengine.formula.indices import flat_index
from clengine.plan.integration.motion import Motion, chosen
from clengine.plugin.dynamics import State

ORDER = 4
# The weight of the result of n substeps in the new state, and in the estimate of its error.
WEIGHTS = (1 / 12, -4 / 3, 9 / 4)
ERROR_WEIGHTS = (1 / 12, -8 / 15, 9 / 20)
FEWEST_STAGES = 8
# `s` stages are stable up to a rate times step of REACH * s**2 - SHORTFALL.
REACH, SHORTFALL = 0.4477, 4.1
LEAST_WORTH = 50
"""Below this rate times step, an ordinary Runge-Kutta method needs fewer forces."""
POWER_ITERATIONS, MARGIN = 20, 1.25
GOLDEN_RATIO = (1 + math.sqrt(5)) / 2


def longest_reach(epsilon: float) -> float:
    """The largest rate times step. With more stages, their sum would keep too few digits."""
    return 11 / math.sqrt(epsilon)


def damping(stages: Expr) -> Expr:
    """T_s(w0) is the hyperbolic cosine of this.

    It is fitted so that the error in h**3 is the same for any number of stages.
    """
    return 3 + 43.5 / (stages**2 - 10.7)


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
    # All sums are of displacements from x, which keeps their rounding small.
    total, error = motion.variable("total", x * 0), motion.variable("error", x * 0)
    with builder.loop("division", len(WEIGHTS)) as division:
        moved = motion.variable("moved", x * 0)
        length = builder.copy("length", h / (division + 1))
        needed = Floor(sympy.sqrt((length * rate + SHORTFALL) / REACH)) + 1
        stages = builder.copy("stages", Larger(needed, FEWEST_STAGES))
        with builder.loop("substep", len(WEIGHTS)) as substep:
            builder.break_unless(Below(substep, division + 1))
            start = motion.copy("start", x + moved)
            motion.assign(moved, moved + _displacement(motion, start, x, length, stages))
        motion.assign(total, total + moved * builder.keep("weight", _entry(WEIGHTS, division)))
        motion.assign(
            error, error + moved * builder.keep("weight", _entry(ERROR_WEIGHTS, division))
        )
    return motion.copy("new", x + total), error


def _displacement(motion: Motion, start: State, walls: State, h: Expr, stages: Expr) -> State:
    """One step of order 2. What is at a bound in `walls` does not press on beyond it.

    Stage j is at `start + b * way`, with b = T_j'' / T_j'**2 at w0. The recurrences of the way and
    of T_j are written for their strides, as w0 is so near 1 that it would lose its digits.
    """
    builder = motion.builder
    depth = builder.copy("depth", damping(stages))
    excess = builder.copy("excess", 2 * sympy.sinh(depth / (2 * stages)) ** 2)  # w0 - 1
    sinh = builder.copy("sinh", sympy.sqrt(excess * (2 + excess)))
    w1 = builder.copy("w1", sinh**2 / (stages * sinh / sympy.tanh(depth) - 1 - excess))
    way, stride, first = (motion.variable(name, start * 0) for name in ("way", "stride", "first"))
    t = [builder.variable("chebyshev", value) for value in (1, 0, 0)]  # T_j, T_j' and T_j''
    t_strides = [builder.variable("stride", 0) for _ in t]
    b = builder.variable("b", 1 / 4)  # stages 0 and 1 have none, and take that of stage 2
    with builder.loop("stage", 2**24) as stage:
        builder.break_unless(Below(stage, stages))
        factor = builder.copy("factor", Where(stage, 2, 1))
        new, old = (builder.copy("pull", factor * w1 * h * each) for each in (1 / b, t[0]))
        velocity = motion.velocity(start + way * b, walls)
        motion.assign(first, chosen(stage, first, velocity))
        motion.assign(stride, stride + way * (2 * excess) + (velocity - first) * new + first * old)
        motion.assign(way, way + stride)
        for own, its_stride, lower in zip(t, t_strides, (0, t[0], 2 * t[1]), strict=True):
            builder.assign(its_stride, its_stride + factor * (excess * own + lower))
        for own, its_stride in zip(t, t_strides, strict=True):
            builder.assign(own, own + its_stride)
        builder.assign(b, Where(stage, t[2] / t[1] ** 2, b))
    return way * b


def _entry(table: tuple[float, ...], place: Expr) -> Expr:
    entry = sympy.Float(table[0])
    for k, number in enumerate(table[1:], 1):
        entry = Where(place - k, entry, number)
    return entry
