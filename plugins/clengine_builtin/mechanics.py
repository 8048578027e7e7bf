"""Networks of springs in a periodic box."""

from functools import lru_cache
from typing import Annotated, Any

from pydantic import Field

from clengine.plugin import (
    Count,
    EdgeField,
    Formula,
    InitialDistance,
    Model,
    Parameter,
    Sides,
    SiteTerm,
    SpecError,
    Whole,
    by_component,
    one_or_list,
)
from clengine_builtin.fields import nearest_image
from clengine_builtin.jamming import jammed


class Stretch(EdgeField):
    """How much longer each edge is than at rest, in a box that may be periodic and strained.

    The positions stay those in the box at rest, and each bond is strained with the box.
    """

    length: Parameter = Field(Parameter(init=InitialDistance()), description="The length at rest.")
    period: Sides | None = Field(
        default=None,
        description="The sides of the periodic box at rest: one number for all components, or one "
        "for each.",
    )
    strain: Annotated[list[Formula], one_or_list(Formula)] = Field(
        default=["0"],
        description="The strain of the box's sides: one formula for all, or one for each. It may "
        "name groups and fields of size 1.",
    )
    shear: Formula | None = Field(
        default=None,
        description="The shear of the box, as a formula like `strain`. This times a bond's "
        "component 1 is added to its component 0.",
    )

    def declared_parameters(self) -> dict[str, Parameter]:
        if not isinstance(self.length.init, InitialDistance) or self.length.init.period:
            return {"length": self.length}
        in_box = InitialDistance(period=self.period)
        return {"length": self.length.model_copy(update={"init": in_box})}

    def field_formula(self, components: int) -> str:
        apart = ["vi - vj"] * components
        if self.period is not None:
            sides = by_component(self.period, components, "period")
            apart = [nearest_image(repr(side)) for side in sides]
        strains = by_component(self.strain, components, "strain")
        bond = [f"((1 + ({strains[k]})) * ({apart[k]}))[{k}]" for k in range(components)]
        if self.shear is not None:
            if components < 2:
                raise SpecError("a shear needs positions with two components or more.", "shear")
            bond[0] += f" + ({self.shear}) * {bond[1]}"
        return f"sqrt({' + '.join(f'({part})**2' for part in bond)}) - length"


class Harmonic(SiteTerm):
    """Pulls each entry toward 0. On a `stretch`, it is a spring along each edge."""

    energy = "k * v**2 / 2"
    k: Parameter = Field(default=Parameter(init=1.0), description="The stiffness.")


class Packing(Model):
    """Springs along the contacts of a jammed packing of discs, in a periodic box.

    Groups: `nodes`, without the rattlers, and the box's `strain_x` and `strain_y`.
    Field: `stretch`. Term: `springs`.
    """

    size: Annotated[Count, Field(ge=16, le=4096)] = Field(
        description="The number of discs. A few are rattlers, so there are fewer nodes."
    )
    fraction: float = Field(
        default=0.88,
        gt=0,
        le=1.2,
        description="The packing fraction, which is the area of the discs over that of the box.",
    )
    ratio: float = Field(
        default=1.4, ge=1, le=2, description="The diameter of every other disc. The rest have 1."
    )
    seed: Whole = Field(
        default=0, description="The seed of the packing. The spec's own seed does not change it."
    )
    prestress: bool = Field(
        default=False,
        description="Give each spring the rest length at which its discs would just touch, so "
        "that it bears their force. Otherwise it starts at rest.",
    )

    def expand(self) -> dict[str, Any]:
        discs, contacts = _jammed(self.size, self.fraction, self.ratio, self.seed)
        nodes = {"size": len(discs.radii), "components": 2, "initial": discs.positions.copy()}
        stretch = {"type": "stretch", "of": "nodes", "edges": contacts.copy(), "period": discs.side}
        stretch["strain"] = ["strain_x", "strain_y"]
        if self.prestress:
            stretch["length"] = discs.radii[contacts].sum(axis=1)
        return {
            "groups": {"nodes": nodes, "strain_x": {"size": 1}, "strain_y": {"size": 1}},
            "fields": {"stretch": stretch},
            "energy": {"springs": {"type": "harmonic", "group": "stretch"}},
            "dynamics": {"integrator": "newton"},
        }


# A model is expanded for each point of a sweep, and most share their packing.
_jammed = lru_cache(maxsize=64)(jammed)
