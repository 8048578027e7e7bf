"""Flows."""

from sympy import Expr

from clengine.plugin import Flow, Unit


class Gradient(Flow):
    """Overdamped descent of the energy, as in Cohen and Grossberg: `du/dt = -mobility dE/dv`."""

    def velocity(self, unit: Unit) -> Expr:
        return -unit.mobility * unit.slope


class Rate(Flow):
    """The firing-rate model: `dv/dt = activation(gain tau f) - v`.

    Here `f` is the force without the leak. Every free group needs a leak.
    """

    moves = "v"
    needs_leak = True

    def velocity(self, unit: Unit) -> Expr:
        return unit.activation(unit.gain * unit.tau * unit.force) - unit.v
