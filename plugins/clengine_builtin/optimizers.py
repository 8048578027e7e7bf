"""Optimizers."""

from collections.abc import Mapping

from pydantic import Field
from sympy import Expr, sqrt

from clengine.plugin import Entry, Optimizer


class Sgd(Optimizer):
    """Stochastic gradient descent, with optional momentum."""

    memory = ("m",)
    momentum: float = Field(
        0.0,
        ge=0,
        lt=1,
        description="The share of the last direction that is kept: `m = momentum m + gradient`. "
        "The change is `-rate m`.",
    )

    def update(self, entry: Entry) -> tuple[Expr, Mapping[str, Expr]]:
        m = self.momentum * entry.memory["m"] + entry.gradient
        return -entry.rate * m, {"m": m}


class Adam(Optimizer):
    """Kingma and Ba's Adam, which divides the mean gradient by the root of its mean square."""

    memory = ("m", "s")
    rate: float = Field(
        0.001, ge=0, description="The learning rate of each parameter that has none of its own."
    )
    beta1: float = Field(
        0.9, ge=0, lt=1, description="The decay rate of the running mean of the gradient."
    )
    beta2: float = Field(
        0.999, ge=0, lt=1, description="The decay rate of the running mean of its square."
    )
    epsilon: float = Field(
        1e-8, gt=0, description="A small number that is added to the root, so that it is never 0."
    )

    def update(self, entry: Entry) -> tuple[Expr, Mapping[str, Expr]]:
        m = self.beta1 * entry.memory["m"] + (1 - self.beta1) * entry.gradient
        s = self.beta2 * entry.memory["s"] + (1 - self.beta2) * entry.gradient**2
        size = sqrt(s / (1 - self.beta2**entry.count)) + self.epsilon
        return -entry.rate * m / (1 - self.beta1**entry.count) / size, {"m": m, "s": s}
