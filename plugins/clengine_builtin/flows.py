"""Flows."""

from sympy import Expr

from clengine.plugin import Flow, Unit


class Gradient(Flow):
    """`du/dt = -mobility dE/dv`: Cohen and Grossberg's motion."""

    def velocity(self, unit: Unit) -> Expr:
        return -unit.mobility * unit.slope


class Rate(Flow):
    """`dv/dt = activation(gain tau f) - v`, where `f` is the force without the leak."""

    moves = "v"
    needs_leak = True

    def velocity(self, unit: Unit) -> Expr:
        return unit.activation(unit.gain * unit.tau * unit.force) - unit.v
