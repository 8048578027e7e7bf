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
    """How one entry of `fields` is computed.

    Subclass `FormulaField`, `IndexedField` or `EdgeField`, and not this class. The formulas of a
    subclass may name each of its `Parameter` and `float` options.
    """

    kind = "field"

    def declared_parameters(self) -> dict[str, Parameter]:
        """Return the parameters by the names that the formula uses. By default they are the
        `Parameter` options.
        """
        return {name: value for name, value in self if isinstance(value, Parameter)}


class FormulaField(FieldType):
    """A field that is computed entry by entry from groups, earlier fields and parameters."""

    @abstractmethod
    def field_formula(self) -> str:
        """Return the formula of one entry, such as `"x - mean(x)"` for a group that is called
        `x`."""


@dataclass(frozen=True)
class FieldDefinition:
    """`field[axes] = reduce over summed of formula, + offset`.

    A summand that would read a unit beyond its group does not count.
    """

    axes: list[Axis]
    """Their sizes are the field's shape."""
    formula: str
    """One summand, in the names of `activities` and the options of the class."""
    activities: dict[str, Access]
    """The unit behind each variable of the formula."""
    summed: list[Axis] = field(default_factory=list)
    """The axes to reduce over."""
    reduce: Literal["sum", "max", "logsumexp"] = "sum"
    """How the summands are combined. Of equal maxima, the first takes all of the force."""
    offset: str = "0"
    """A formula in parameters, which is added once."""
    parameters: dict[str, list[Axis]] = field(default_factory=dict)
    """The axes of each `Parameter`. One that is left out has an entry for each of the field's."""
    shape: list[int] | None = None
    """How the entries of a field with one axis are laid out, as in an image."""


class IndexedField(FieldType):
    """A field whose entries are each a sum or a maximum over the units that indices pick."""

    of: str = Field(description="The group or earlier field that it reads.")

    @abstractmethod
    def definition(self, source: Units) -> FieldDefinition:
        """Say which units each entry reads, and how they are combined.

        Raise `SpecError(message, option)` if the source does not suit the options.

        Args:
            source: The group or field that `of` names, with its size, shape and axis.

        Example:
            The sum of each two neighbours:

                def definition(self, source):
                    j, k = Axis("pair", source.size // 2), Axis("place", 2)
                    return FieldDefinition([j], "x", {"x": source.at(2 * j + k)}, summed=[k])
        """


class EdgesOfTerm(Options):
    """Gives a field the same edges as a term, in the same order."""

    same_as: str = Field(description="The name of a term with `edges`.")


def _edges(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, dict) and "same_as" in given:
        return EdgesOfTerm.model_validate(given)
    return as_edges(given, info)


class EdgeField(FieldType):
    """A field with an entry for each edge, computed from the units `vi` and `vj` at its ends."""

    of: str = Field(description="The group or earlier field that it reads.")
    edges: Annotated[Any, PlainValidator(_edges), written_as("field_edges")] = Field(
        description="The edges, as rows of unit indices, a file, a generator, or `{same_as: term}`."
    )

    @abstractmethod
    def field_formula(self, components: int) -> str:
        """Return the formula of one entry, such as `"vi - vj"`.

        It may also name groups and fields of size 1. A parameter has an entry for each edge.

        Args:
            components: The number of components that `vi` and `vj` each have.
        """


def _from_bare_formula(given: Any) -> Any:
    return {"type": "formula", "formula": given} if isinstance(given, str) else given


FieldEntry = Annotated[FieldType, selected("field"), BeforeValidator(_from_bare_formula)]
