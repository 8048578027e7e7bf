"""An example plugin: a term, a structure, a field, a model, an integrator and a learning rule."""

from itertools import combinations
from typing import Any

from pydantic import Field

from clengine.plugin import (
    Axis,
    Count,
    Definition,
    FieldDefinition,
    FixedStep,
    IndexedField,
    IndexedTerm,
    Model,
    Normal,
    PairTerm,
    Parameter,
    Phase,
    Positive,
    Rule,
    SpecError,
    State,
    Units,
    Velocity,
    hookimpl,
    wrap,
)


class SaturatingCoupling(PairTerm):
    """A synapse whose strength levels off at ±limit.

    The derived rule is Hebbian, and fades as the synapse saturates: a soft bound on the weight.
    """

    energy = "-limit * tanh(w / limit) * vi * vj"
    w: Parameter = Parameter(init=Normal(std=0.5), learn=True)
    limit: Positive = Field(1.0, description="The greatest strength.")


class RingCoupling(IndexedTerm):
    """Couples each unit to the next `reach` units of a ring, by one weight for each distance."""

    energy = "-w * vi * vj"
    reach: Count = Field(2, description="How many neighbours lie ahead of each unit.")
    w: Parameter = Parameter(init=Normal(std=0.1), learn=True)

    def definition(self, groups: list[Units]) -> Definition:
        first, second = groups
        i, distance = first.axis, Axis("distance", self.reach)
        return Definition(
            activities={"vi": first.at(i), "vj": second.at(wrap(i + distance + 1, second.size))},
            parameters={"w": [distance]},
        )


class Patches(IndexedField):
    """A locally connected layer: each entry has weights of its own on one patch of the units."""

    width: Count = Field(3, description="The units in a patch.")
    stride: Count = Field(1, description="The step from one patch to the next.")
    w: Parameter = Parameter(init=Normal(std=1.0, scale="fan_in"), learn=True)
    b: Parameter = Parameter(init=0.0, learn=True)

    def definition(self, source: Units) -> FieldDefinition:
        if self.width > source.size:
            raise SpecError(f"{source.name!r} has only {source.size} units.", "width")
        patch = Axis("patch", (source.size - self.width) // self.stride + 1)
        place = Axis("place", self.width)
        return FieldDefinition(
            axes=[patch],
            formula="w * x",
            activities={"x": source.at(self.stride * patch + place)},
            summed=[place],
            offset="b",
            parameters={"w": [place, patch]},
        )


class Shortcuts(Model):
    """Layers of tanh units, each coupled to all later ones by saturating synapses.

    Groups: input, hidden1, ..., output. Terms: input_hidden1, ..., bias, leak, teacher.
    """

    sizes: list[Count] = Field(min_length=2, description="The number of units in each layer.")
    limit: Positive = Field(1.0, description="The greatest strength of a synapse.")

    def expand(self) -> dict[str, Any]:
        free = [*(f"hidden{k}" for k in range(1, len(self.sizes) - 1)), "output"]
        groups: dict[str, Any] = {"input": {"size": self.sizes[0]}}
        for name, size in zip(free, self.sizes[1:], strict=True):
            groups[name] = {"size": size, "activation": "tanh"}
        energy: dict[str, Any] = {
            f"{a}_{b}": {"type": "saturating_coupling", "groups": [a, b], "limit": self.limit}
            for a, b in combinations(groups, 2)
        }
        energy["bias"] = {"type": "bias", "group": free}
        energy["leak"] = {"type": "integral_leak", "group": free}
        energy["teacher"] = {"type": "teacher_forcing", "group": "output"}
        return {"groups": groups, "energy": energy}


class Legendre(FixedStep):
    """The first-order Runge-Kutta-Legendre method, for stiff relaxations.

    With s stages, a mode that decays at the rate r is stable up to dt = (s² + s) / r. As many
    Euler steps reach only 2 s / r.
    """

    stages: Count = Field(3, description="Evaluations of the force in one step.")

    def step(self, velocity: Velocity, x: State) -> State:
        # `stages` is an int, so this loop unrolls. `dt` is a symbol, and needs no recompiling.
        h = 2 * self.dt / (self.stages**2 + self.stages)
        before = x
        for j in range(1, self.stages + 1):  # the recurrence of the Legendre polynomials
            before, x = x, ((x + velocity(x) * h) * (2 * j - 1) - before * (j - 1)) / j
        return x


class ThreePoint(Rule):
    """Equilibrium propagation of second order, with pushes toward the target only.

    The centred form is as accurate, but its push away from the target can remove the minimum.
    """

    beta: Positive = Field(0.1, description="The weaker push. The other is twice as strong.")

    def phases(self) -> list[Phase]:
        return [
            Phase("free", weight=-3 / (2 * self.beta)),
            Phase("near", beta=self.beta, weight=2 / self.beta, start="free"),
            Phase("far", beta=2 * self.beta, weight=-1 / (2 * self.beta), start="near"),
        ]


@hookimpl
def clengine_terms() -> dict[str, type]:
    return {"saturating_coupling": SaturatingCoupling, "ring_coupling": RingCoupling}


@hookimpl
def clengine_fields() -> dict[str, type]:
    return {"patches": Patches}


@hookimpl
def clengine_models() -> dict[str, type]:
    return {"shortcuts": Shortcuts}


@hookimpl
def clengine_integrators() -> dict[str, type]:
    return {"legendre": Legendre}


@hookimpl
def clengine_rules() -> dict[str, type]:
    return {"three_point": ThreePoint}
