"""Fields: named arrays that are computed from groups, earlier fields and parameters.

A field has no state. Forces and learning signals pass back through it by the chain rule.
"""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any, Literal

from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo

from clengine.formula.indices import Axis
from clengine.plugin.base import Plugin, selected
from clengine.plugin.options import Options, written_as
from clengine.plugin.terms import Access, Units, as_edges
from clengine.plugin.values import Parameter


class FieldType(Plugin):
    """How one entry of `fields` is computed. Subclass one of the kinds below, not this class.

    Its formulas may name every `Parameter` field and every `float` field.
    """

    kind = "field"

    def declared_parameters(self) -> dict[str, Parameter]:
        return {name: value for name, value in self if isinstance(value, Parameter)}


class FormulaField(FieldType):
    """Entry by entry, from any groups, earlier fields and parameters that it names."""

    @abstractmethod
    def field_formula(self) -> str:
        """For example `"x - mean(x)"`, where `x` is the name of a group."""


@dataclass(frozen=True)
class FieldDefinition:
    """`field[axes] = reduce over summed of formula, + offset`.

    A summand that would read a unit beyond its group does not count.
    """

    axes: list[Axis]
    """Their sizes are the field's shape."""
    formula: str
    activities: dict[str, Access]
    """The unit behind each variable of the formula."""
    summed: list[Axis] = field(default_factory=list)
    reduce: Literal["sum", "max", "logsumexp"] = "sum"
    """Of equal maxima, the first takes all."""
    offset: str = "0"
    """A formula in parameters, which is added once."""
    parameters: dict[str, list[Axis]] = field(default_factory=dict)
    """The axes of each `Parameter`. One that is left out has an entry for each of the field's."""
    shape: list[int] | None = None
    """Of a field with one axis: how its entries are laid out, as in an image."""


class IndexedField(FieldType):
    """Each entry is a sum or a maximum over the units that its indices pick."""

    of: str = Field(description="The group or earlier field that it reads.")

    @abstractmethod
    def definition(self, source: Units) -> FieldDefinition:
        """Raise `SpecError` if the shape of the `source` does not suit it."""


class EdgesOfTerm(Options):
    """The edges of a term, in their order."""

    same_as: str = Field(description="The name of a term with `edges`.")


def _edges(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, dict) and "same_as" in given:
        return EdgesOfTerm.model_validate(given)
    return as_edges(given, info)


class EdgeField(FieldType):
    """An entry for each edge, from the units `vi` and `vj` at its ends."""

    of: str = Field(description="The group or earlier field that it reads.")
    edges: Annotated[Any, PlainValidator(_edges), written_as("field_edges")] = Field(
        description="Index rows, a file, a generator, or `{same_as: term}`."
    )

    @abstractmethod
    def field_formula(self) -> str:
        """For example `"vi - vj"`. A parameter has an entry for each edge."""


def _from_bare_formula(given: Any) -> Any:
    return {"type": "formula", "formula": given} if isinstance(given, str) else given


FieldEntry = Annotated[FieldType, selected("field"), BeforeValidator(_from_bare_formula)]
