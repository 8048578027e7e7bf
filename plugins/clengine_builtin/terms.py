"""Terms of the free energy."""

from pydantic import Field

from clengine.plugin import (
    ActionTerm,
    DelayTerm,
    Formula,
    Name,
    Normal,
    PairTerm,
    Parameter,
    ProjectionTerm,
    SiteTerm,
    Term,
    TupleTerm,
)

WEIGHT = Parameter(init=Normal(std=0.1), learn=True)


class QuadraticCoupling(PairTerm):
    """The coupling of the additive model, whose rule is Hebbian."""

    energy = "-w * vi * vj"
    w: Parameter = WEIGHT
    diagonal: bool = Field(False, description="Within a group, add -w[i, i] v[i]**2 / 2.")

    def has_diagonal(self) -> bool:
        return self.diagonal


class Bias(SiteTerm):
    energy = "-b * v"
    b: Parameter = Parameter(init=0.0, learn=True)


class IntegralLeak(SiteTerm):
    """The term whose slope is u / tau."""

    energy = "integral / (tau * gain)"
    tau: Parameter = Parameter(init=1.0)


class HigherOrder(TupleTerm):
    """Sigma-pi units."""

    w: Parameter = WEIGHT

    def energy_formula(self) -> str:
        return " * ".join(["-w", *(f"v{k}" for k in range(len(self.groups)))])


class CosineOscillator(PairTerm):
    """Kuramoto's coupling of phases."""

    energy = "-w * cos(vi - vj)"
    w: Parameter = WEIGHT


class Resistor(PairTerm):
    """Half the power that a conductance dissipates."""

    energy = "g * (vi - vj)**2 / 2"
    g: Parameter = Parameter(init=1.0, learn=True)


class Spring(PairTerm):
    """A Hookean spring between two positions."""

    energy = "k * (norm(vi - vj) - length)**2 / 2"
    k: Parameter = Parameter(init=1.0)
    length: Parameter = Parameter(init=1.0, learn=True)


class DelayedCyclic(DelayTerm):
    """Couplings with every delay on a periodic path."""

    energy = "-w * vi * vj"
    w: Parameter = WEIGHT


class UserParameters(Term):
    parameters: dict[Name, Parameter] = {}

    def declared_parameters(self) -> dict[str, Parameter]:
        return self.parameters


class UserFormula(UserParameters):
    formula: Formula

    def energy_formula(self) -> str:
        return self.formula


class Site(UserFormula, SiteTerm):
    """A formula in v, and in target if it is a teacher."""


class Pair(UserFormula, PairTerm):
    """A formula in vi and vj."""


class Projection(UserFormula, ProjectionTerm):
    """A formula in the second group's v and its drive from the first, as in predictive coding."""

    w: Parameter = WEIGHT

    def declared_parameters(self) -> dict[str, Parameter]:
        return {"w": self.w, **self.parameters}


class Action(UserParameters, ActionTerm):
    """Minus the action of a Lagrangian in v, v_dot and t."""

    lagrangian: Formula

    def energy_formula(self) -> str:
        return f"-({self.lagrangian})"
