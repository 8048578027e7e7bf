"""The oscillating teacher."""

import math
from typing import Literal, Self

import sympy
from pydantic import Field, model_validator
from sympy import Expr

from clengine.plugin import Below, ContinuousRule, Count, Phase, Positive


class Oscillating(ContinuousRule):
    """One unbroken motion under a periodic teacher. Each synapse averages its signed signal.

    With `tau_s` and `tau_w` (the leaky form), parameters drift all the time and there is no
    optimizer. With `window`, the optimizer gets the mean signal of so many periods. A duration
    only sets how long frozen weights are scored.

    The square wave is off first, and on for the last `duty` of a period. The sign `σ` is `2β - 1`,
    levelled to a mean of 0. In the leaky form, `ds/dt = -s/tau_s - σ dE/dθ` and
    `tau_w dθ/dt = s/tau_s`. A step is one period, and its metrics are read where β was last lowest
    and highest. `record.trajectories: n` keeps the motion of every n-th period.
    """

    duration: Positive | None = Field(
        None, description="The length of the forced phase when frozen weights are scored."
    )
    wave: Literal["square", "sine"] = Field(
        default="square", description="The course of β within a period."
    )
    duty: float = Field(0.5, gt=0, lt=1, description="The share of a period with the teacher on.")
    tau_s: Positive | None = Field(
        None, description="The time over which each synapse averages its signal, in the leaky form."
    )
    tau_w: Positive | None = Field(
        None, description="The time constant of the parameters, in the leaky form."
    )
    window: Count | None = Field(
        None,
        description="The number of periods between two updates by the optimizer. Give this, or "
        "else `tau_s` and `tau_w`.",
    )

    @model_validator(mode="after")
    def _one_form(self) -> Self:
        leaky = [self.tau_s is not None, self.tau_w is not None]
        if any(leaky) if self.window else not all(leaky):
            raise ValueError("give either 'tau_s' and 'tau_w', or 'window'.")
        if self.wave == "sine" and self.duty != 0.5:
            raise ValueError("'duty' applies to the square wave only.")
        return self

    def phases(self) -> list[Phase]:
        return [Phase("free", weight=-1), Phase("forced", beta=1, weight=1)]

    def teaching(self, time: Expr, middle: Expr) -> tuple[Expr, Expr]:
        if self.wave == "sine":
            sign = -sympy.sin(2 * math.pi * time / self.period)
            return (1 + sign) / 2, sign
        beta = Below((1 - self.duty) * self.period, middle)
        return beta, (beta - self.duty) / (2 * self.duty * (1 - self.duty))

    def readings(self) -> tuple[float, float]:
        if self.wave == "sine":
            return self.period / 4, 3 * self.period / 4
        return (1 - self.duty) * self.period, self.period

    def rates(self, signal: Expr, memory: Expr) -> tuple[Expr, Expr]:
        if self.window:
            return signal / (self.window * self.period), sympy.S.Zero
        return -memory / self.tau_s - signal, memory / self.tau_s / self.tau_w

    def periods_per_update(self) -> int | None:
        return self.window
