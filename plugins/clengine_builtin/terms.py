"""Terms of the free energy, and stated forces."""

from typing import Annotated, Any, Self

from pydantic import BeforeValidator, Field, model_validator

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


def _without_nulls(given: Any) -> Any:
    """`null` removes a parameter that the spec has inherited."""
    if not isinstance(given, dict):
        return given
    return {name: value for name, value in given.items() if value is not None}


NamedParameters = Annotated[dict[Name, Parameter], BeforeValidator(_without_nulls)]


class QuadraticCoupling(PairTerm):
    """Symmetric weights between two groups, or within one, as in a Hopfield network."""

    energy = "-w * vi * vj"
    w: Parameter = Field(default=WEIGHT, description="The weight of each pair.")
    diagonal: bool = Field(
        False,
        description="Within one group, also couple each unit to itself, with the energy `-w[i, i] "
        "v[i]**2 / 2`.",
    )

    def has_diagonal(self) -> bool:
        return self.diagonal


class DirectedCoupling(PairTerm):
    """The force `Σ_i w[i, j] vi` on each unit `j` of the second group, and none on the first.

    Within a group, `w[i, j]` and `w[j, i]` are two numbers, and the diagonal is 0.
    """

    forces = ("0", "w * vi")
    is_directed = True
    w: Parameter = Field(default=WEIGHT, description="The weight from each `i` to each `j`.")


class Bias(SiteTerm):
    """A constant force on each unit."""

    energy = "-b * v"
    b: Parameter = Field(
        default=Parameter(init=0.0, learn=True), description="The force on each unit."
    )


class IntegralLeak(SiteTerm):
    """A leak, which pulls each state toward 0 with the force `-u / tau`.

    In its energy, `integral` is the integral of the inverse activation up to `v`.
    """

    energy = "integral / (tau * gain)"
    tau: Parameter = Field(default=Parameter(init=1.0), description="The time constant, above 0.")


class HigherOrder(TupleTerm):
    """Sigma-pi units: the energy of a set of units is `-w * v0 * v1 * v2 ...`.

    Each set of distinct units counts once.
    """

    w: Parameter = Field(default=WEIGHT, description="The weight of each set of units.")

    def energy_formula(self) -> str:
        return " * ".join(["-w", *(f"v{k}" for k in range(len(self.groups)))])


class CosineOscillator(PairTerm):
    """Kuramoto's coupling of phases."""

    energy = "-w * cos(vi - vj)"
    w: Parameter = Field(default=WEIGHT, description="The coupling strength of each pair.")
    lag: Parameter | None = Field(
        default=None,
        description="Sakaguchi's phase lag. The force on `i` is then `-w sin(vi - vj + lag)`, and "
        "there is no energy.",
    )

    def force_formulas(self) -> list[str]:
        return ["-w * sin(vi - vj + lag)", "-w * sin(vj - vi + lag)"] if self.lag else []


class Resistor(PairTerm):
    """A linear resistor or pipe on each edge. Its energy is half the power that it dissipates."""

    energy = "g * (vi - vj)**2 / 2"
    g: Parameter = Field(default=Parameter(init=1.0, learn=True), description="The conductance.")


# From i to j. An end whose voltage is above `gate - threshold` is pinched off.
CURRENT = "strength / 2 * (max(gate - threshold - vj, 0)**2 - max(gate - threshold - vi, 0)**2)"


class Transistor(PairTerm):
    """A channel whose gate is held at a learned voltage. Its current has no energy.

    Below saturation the current is `strength (gate - threshold - (vi + vj) / 2) (vi - vj)`.
    """

    forces = (f"-{CURRENT}", CURRENT)
    gate: Parameter = Field(
        default=Parameter(init=2.0, learn=True), description="The voltage of the gate."
    )
    threshold: Parameter = Field(
        default=Parameter(init=0.62),
        description="The threshold voltage: how far the gate must be above an end for it to "
        "conduct.",
    )
    strength: Parameter = Field(
        default=Parameter(init=1.0), description="The conductance per volt on the gate."
    )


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
    w: Parameter = Field(default=WEIGHT, description="The weight for each delay and pair.")


class UserParameters(Term):
    parameters: NamedParameters = Field(
        default={},
        description="The parameters that the formula names. Each is fixed unless it has `learn: "
        "true`.",
    )

    def declared_parameters(self) -> dict[str, Parameter]:
        return self.parameters


class UserFormula(UserParameters):
    formula: Formula = Field(description="The energy of one driven unit.")

    def energy_formula(self) -> str:
        return self.formula


class UserFormulaOrForce(UserParameters):
    formula: Formula | None = Field(
        default=None, description="The energy of one unit or pair. Give this, or else `force`."
    )

    @model_validator(mode="after")
    def _has_one(self) -> Self:
        if self.formula is None and not self.force_formulas():
            raise ValueError("this needs a 'formula', or else a 'force'.")
        if self.formula is not None and self.force_formulas():
            raise ValueError("give a 'formula' or a 'force'. For both, write two terms.")
        return self

    def energy_formula(self) -> str:
        return self.formula or "0"


class Site(UserFormulaOrForce, SiteTerm):
    """An energy of your own for each unit, as a formula in its activity `v`.

    It may also use `gain`, and `integral`, the integral of the inverse activation. With `target` it
    is a teacher, and is multiplied by β. The formula is then the loss.
    """

    loss_is_energy = True
    force: Formula | None = Field(
        default=None, description="The force on one unit, for a term that has no energy."
    )

    def force_formulas(self) -> list[str]:
        return [] if self.force is None else [self.force]


class Pair(UserFormulaOrForce, PairTerm):
    """An energy of your own for each pair or edge, as a formula in `vi` and `vj`."""

    force: list[Formula] | None = Field(
        default=None,
        min_length=2,
        max_length=2,
        description="The force on `i` and the force on `j`, as two formulas, for a term that has "
        "no energy.",
    )

    def force_formulas(self) -> list[str]:
        return self.force or []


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
        description="The Lagrangian of one unit, as a formula in `v`, `t` and `v_dot`, which is "
        "`(v[k+1] - v[k]) / dt`."
    )

    def energy_formula(self) -> str:
        return f"-({self.lagrangian})"
