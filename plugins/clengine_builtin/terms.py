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
    w: Parameter = Field(default=WEIGHT, description="The weight.")
    diagonal: bool = Field(False, description="Within a group, add `-w[i, i] v[i]**2 / 2`.")

    def has_diagonal(self) -> bool:
        return self.diagonal


class Bias(SiteTerm):
    """A constant force on each unit."""

    energy = "-b * v"
    b: Parameter = Field(
        default=Parameter(init=0.0, learn=True), description="The force on each unit."
    )


class IntegralLeak(SiteTerm):
    """The term whose slope in `v` is `u / tau`."""

    energy = "integral / (tau * gain)"
    tau: Parameter = Field(default=Parameter(init=1.0), description="The time constant, above 0.")


class HigherOrder(TupleTerm):
    """Sigma-pi units: the energy of a set of units is `-w * v0 * v1 * v2 ...`.

    Each set of distinct units counts once.
    """

    w: Parameter = Field(default=WEIGHT, description="The weight.")

    def energy_formula(self) -> str:
        return " * ".join(["-w", *(f"v{k}" for k in range(len(self.groups)))])


class CosineOscillator(PairTerm):
    """Kuramoto's coupling of phases."""

    energy = "-w * cos(vi - vj)"
    w: Parameter = Field(default=WEIGHT, description="The weight.")


class Resistor(PairTerm):
    """Half the power that a conductance dissipates."""

    energy = "g * (vi - vj)**2 / 2"
    g: Parameter = Field(default=Parameter(init=1.0, learn=True), description="The conductance.")


class Spring(PairTerm):
    """A Hookean spring between two positions."""

    energy = "k * (norm(vi - vj) - length)**2 / 2"
    k: Parameter = Field(default=Parameter(init=1.0), description="The stiffness.")
    length: Parameter = Field(
        default=Parameter(init=1.0, learn=True), description="The length at rest."
    )


class DelayedCyclic(DelayTerm):
    """Couplings with every delay on a periodic path: `w[d, i, j]` joins `vi[k]`, `vj[k-d-1]`.

    Within one group the sum is halved, and includes each unit's delayed coupling to itself. Then
    `w[d, i, j]` and `w[points-2-d, j, i]` are one number.
    """

    energy = "-w * vi * vj"
    w: Parameter = Field(default=WEIGHT, description="The weight.")


class UserParameters(Term):
    parameters: dict[Name, Parameter] = Field(
        default={},
        description="The formula's own names. Each is fixed unless it has `learn: true`.",
    )

    def declared_parameters(self) -> dict[str, Parameter]:
        return self.parameters


class UserFormula(UserParameters):
    formula: Formula = Field(description="The energy of one element.")

    def energy_formula(self) -> str:
        return self.formula


class Site(UserFormula, SiteTerm):
    """A formula in `v`, `gain` and `integral`, the integral of the inverse activation.

    With `target` it is a teacher, and is multiplied by β. The formula is then the loss.
    """

    loss_is_energy = True


class Pair(UserFormula, PairTerm):
    """A formula in `vi` and `vj`."""


class Projection(UserFormula, ProjectionTerm):
    """A formula in the second group's `v` and its `drive` from the first, as in predictive coding.

    Its `parameters` have an entry for each driven unit.
    """

    w: Parameter = Field(
        default=WEIGHT, description="The weight of each pair in `drive`, the sum of `w vi`."
    )

    def declared_parameters(self) -> dict[str, Parameter]:
        return {"w": self.w, **self.parameters}


class Action(UserParameters, ActionTerm):
    """Minus the action of a Lagrangian. It needs a `path`."""

    lagrangian: Formula = Field(
        description="Of one unit, in `v`, `t` and `v_dot`, which is `(v[k+1] - v[k]) / dt`."
    )

    def energy_formula(self) -> str:
        return f"-({self.lagrangian})"
