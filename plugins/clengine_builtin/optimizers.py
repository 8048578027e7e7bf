"""Optimizers."""

from collections.abc import Mapping

from pydantic import Field
from sympy import Expr

from clengine.plugin import Optimizer


class Sgd(Optimizer):
    """Gradient descent, with optional momentum."""

    memory = ("m",)
    momentum: float = Field(0.0, ge=0, lt=1)

    def update(
        self, gradient: Expr, rate: Expr, memory: Mapping[str, Expr], count: Expr
    ) -> tuple[Expr, Mapping[str, Expr]]:
        m = self.momentum * memory["m"] + gradient
        return -rate * m, {"m": m}
