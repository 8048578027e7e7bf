"""Flows."""

from sympy import Expr

from clengine.plugin import Flow, Unit


class Gradient(Flow):
    """Cohen and Grossberg's motion, which is the additive model at mobility 1."""

    def velocity(self, unit: Unit) -> Expr:
        return -unit.mobility * unit.slope


class Rate(Flow):
    """The activity relaxes toward the activation of its input."""

    moves = "v"
    needs_leak = True

    def velocity(self, unit: Unit) -> Expr:
        return unit.activation(unit.gain * unit.tau * unit.force) - unit.v
