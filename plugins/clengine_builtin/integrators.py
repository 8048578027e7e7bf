"""Integrators that follow the flow in time."""

from collections.abc import Callable, Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import Field
from sympy import Expr

from clengine.plugin import AdaptiveStep, External, FixedStep, Positive, State, Velocity


class Euler(FixedStep):
    """Euler's fixed step, of order 1."""

    def step(self, velocity: Velocity, x: State) -> State:
        return x + velocity(x) * self.dt


class Heun(FixedStep):
    """Heun's fixed step, of order 2."""

    def step(self, velocity: Velocity, x: State) -> State:
        start = velocity(x)
        return x + (start + velocity(x + start * self.dt)) * self.dt / 2


class RungeKutta4(FixedStep):
    """The classical Runge-Kutta step, of order 4."""

    def step(self, velocity: Velocity, x: State) -> State:
        a = velocity(x)
        b = velocity(x + a * self.dt / 2)
        c = velocity(x + b * self.dt / 2)
        d = velocity(x + c * self.dt)
        return x + (a + 2 * b + 2 * c + d) * self.dt / 6


# fmt: off
TSITOURAS_STAGES = (
    (0.161,),
    (-0.008480655492356989, 0.335480655492357),
    (2.8971530571054935, -6.359448489975075, 4.3622954328695815),
    (5.325864828439257, -11.748883564062828, 7.4955393428898365, -0.09249506636175525),
    (5.86145544294642, -12.92096931784711, 8.159367898576159, -0.071584973281401,
     -0.028269050394068383),
    (0.09646076681806523, 0.01, 0.4798896504144996, 1.379008574103742, -3.290069515436081,
     2.324710524099774),
)
TSITOURAS_ERROR = (
    -0.00178001105222577714, -0.0008164344596567469, 0.007880878010261995, -0.1447110071732629,
    0.5823571654525552, -0.45808210592918697, 1 / 66,
)
# fmt: on


class Tsitouras5(AdaptiveStep):
    """Tsitouras's adaptive Runge-Kutta pair of orders 5 and 4. It reports every `dt`."""

    order = 5

    def attempt(self, velocity: Velocity, x: State, slope: State, h: Expr) -> tuple[State, State]:
        slopes = [slope]
        for weights in TSITOURAS_STAGES:
            stage = x + _combine(weights, slopes) * h
            slopes.append(velocity(stage))
        return stage, _combine(TSITOURAS_ERROR, slopes) * h


class Auto(Tsitouras5):
    """The default, which chooses its own steps and suits any physical units and stiff motions.

    It takes the steps of `tsit5`, and Chebyshev steps where the motion is stiff. The error of a
    step is measured against the distance that each group has moved.
    """

    stabilised = True
    atol: Positive | None = Field(
        default=None,
        description="The absolute error allowed in a step. If you give one, errors are judged as "
        "under `tsit5`.",
    )


def _combine(weights: Sequence[float], slopes: list[State]) -> State:
    first, *rest = (slope * weight for weight, slope in zip(weights, slopes, strict=True))
    return sum(rest, first)


SHORTEST_STEP, MOST_SHORT_STEPS = 1e-7, 2000


class SciPy(External):
    """A method of `scipy.integrate.solve_ivp`. It runs on the `numpy` backend."""

    method: Literal["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"] = Field(
        default="RK45",
        description="The method's name in SciPy. `Radau`, `BDF` and `LSODA` suit stiff systems.",
    )
    rtol: Positive = Field(default=1e-6, description="The relative error allowed in a step.")
    atol: Positive = Field(default=1e-9, description="The absolute error allowed in a step.")

    def follow(
        self, velocity: Callable[[np.ndarray], np.ndarray], x: np.ndarray
    ) -> Iterator[np.ndarray]:
        import scipy.integrate

        # At rest, a solver's step would grow until it overflows.
        options = {"rtol": self.rtol, "atol": self.atol, "max_step": 1000 * self.dt}
        method = getattr(scipy.integrate, self.method)
        solver = method(lambda _, y: velocity(y), 0.0, x, 1e12 * self.dt, **options)
        reported = short = 0
        while solver.step() is None and np.isfinite(solver.y).all():
            short = short + 1 if solver.step_size < SHORTEST_STEP * max(solver.t, self.dt) else 0
            if short > MOST_SHORT_STEPS:  # at a kink or a singularity, which it will never pass
                return
            between = solver.dense_output()
            while (reported + 1) * self.dt <= solver.t:
                reported += 1
                yield between(reported * self.dt)
