"""Terms: a structure, which the base class chooses, and the energy of one of its elements."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Annotated, Any, ClassVar

import numpy as np
import sympy
from pydantic import BeforeValidator, Field, PlainValidator, ValidationInfo
from sympy import Expr

from clengine.formula.indices import Axis
from clengine.plugin.base import Plugin, select
from clengine.plugin.numeric import numbers
from clengine.plugin.options import Whole, written_as
from clengine.plugin.sparse import SparseMatrix, is_sparse
from clengine.plugin.values import File, Parameter


class Graph(Plugin):
    """Generates the `edges` of a term."""

    kind = "graph"

    @abstractmethod
    def edges(self, sizes: list[int], groups: list[str], random: np.random.Generator) -> np.ndarray:
        """One row per edge, with one unit index for each of the term's `groups`."""


class EdgeFile(File):
    """Edges in a file: a row of units for each, or the nonzero entries of a sparse matrix."""

    first: Whole = Field(default=0, description="The number that a list gives to the first unit.")
    names: bool | None = Field(
        default=None,
        description="Whether the nodes are names, each exactly as it is written. By default "
        "they are if most of them are not numbers.",
    )


def as_edges(given: Any, info: ValidationInfo) -> Any:
    if isinstance(given, list | np.ndarray):
        cells = np.array(given, object) if isinstance(given, list) else given
        if cells.size and all(isinstance(cell, str) for cell in cells.flat):
            return cells.astype(str)
        return numbers(given)
    if is_sparse(given):
        return SparseMatrix.model_validate(given)
    if isinstance(given, dict) and "file" in given:
        return EdgeFile.model_validate(given)
    return select(Graph.kind, given, info)


def _one_or_more(given: Any) -> Any:
    names = given if isinstance(given, list) and given else [given]
    if not all(isinstance(name, str) for name in names):
        raise ValueError(f"expected the name of a group or a list of names, not {given!r:.60}.")
    return given


Edges = Annotated[
    np.ndarray | SparseMatrix | EdgeFile | Graph, PlainValidator(as_edges), written_as("edges")
]
GroupNames = Annotated[str | list[str], BeforeValidator(_one_or_more)]


class Term(Plugin):
    """One summand of the energy. Forces and learning signals are derived from its formula.

    The formula may name the variables of its structure, every `Parameter` field and every `float`
    field. Subclass one of the structures below, not this class.
    """

    kind = "term"
    energy: ClassVar[str]
    forces: ClassVar[tuple[str, ...]] = ()
    """In place of `energy`: the force on each unit of an element, such as on `vi` and on `vj`."""

    def energy_formula(self) -> str:
        """Override this where the formula depends on the options."""
        return self.energy

    def force_formulas(self) -> list[str]:
        """Override this where the forces depend on the options. With any, there is no energy."""
        return list(self.forces)

    def declared_parameters(self) -> dict[str, Parameter]:
        return {name: value for name, value in self if isinstance(value, Parameter)}


class GroupTerm(Term):
    """A term on one group. A list of groups stands for one term on each."""

    group: GroupNames = Field(
        description="A list makes one term per group, named `<term>_<group>`."
    )
    loss: ClassVar[str] = "(target - v)**2 / 2"
    score: ClassVar[str] = "v"
    """As a teacher: the loss of one unit, and a score that is largest for the predicted class."""


class SiteTerm(GroupTerm):
    """A sum over units.

    Variables: the activity `v`; `target`, which makes the term a teacher and multiplies it by β;
    the group's `gain`; and `integral`, the integral of the inverse activation up to `v`.
    """

    loss_is_energy: ClassVar[bool] = False
    """As a teacher: whether its own formula is the loss, in place of `loss`."""


class ActionTerm(GroupTerm):
    """A sum over units and the points of a path. Variables: `v`, `v_dot`, `t`."""


@dataclass(frozen=True)
class Hold:
    """How a group is tied to its target while β is not 0. By default it has no state at all."""

    others_see_state: bool = False
    rule_sees_state: bool = False
    velocity: str | None = None
    """du/dt in `u` and `target_u`, in place of the flow's."""


class HoldTerm(GroupTerm):
    """A teacher that adds no energy, but holds its group."""

    @abstractmethod
    def hold(self) -> Hold: ...


class PairTerm(Term):
    """A sum over pairs of units, all of them or those in `edges`. Variables: `vi`, `vj`."""

    groups: list[str] = Field(min_length=2, max_length=2, description="Two groups, or one twice.")
    edges: Edges | None = Field(
        default=None,
        description="Only these sets of units count: index rows, a file or a generator.",
    )
    is_directed: ClassVar[bool] = False
    """Whether, within one group, `(i, j)` and `(j, i)` are two pairs, with their own parameters."""

    def has_diagonal(self) -> bool:
        """Whether, within one group, each unit also pairs with itself, at half weight."""
        return False


class TupleTerm(Term):
    """A sum over sets of distinct units, one from each group. Variables: `v0`, `v1`, ..."""

    groups: list[str] = Field(
        min_length=3, max_length=8, description="From 3 to 8 groups, which may repeat."
    )
    edges: Edges | None = Field(
        default=None,
        description="Only these sets of units count: index rows, a file or a generator.",
    )


class ProjectionTerm(Term):
    """A sum over the units of the second group. Variables: their `v`, and `drive = Σ w vi`.

    Its `Parameter` named `w` has an entry for each pair, and the others one for each driven unit.
    """

    groups: list[str] = Field(
        min_length=2, max_length=2, description="The group that drives, and the driven one."
    )
    w: Parameter = Field(description="The weight of each pair in `drive`.")


class DelayTerm(Term):
    """A sum over pairs of units, points and delays `d`: `vi` at `k` and `vj` at `k - d - 1`."""

    groups: list[str] = Field(min_length=2, max_length=2, description="Two groups, or one twice.")


@dataclass(frozen=True)
class Access:
    """The unit that an element of a term reads."""

    group: str
    indices: tuple[Expr, ...]
    shape: tuple[int, ...]
    """What each index runs over. The units are numbered row by row."""
    lag: Expr = sympy.S.Zero
    """On a path: how many points before the element's own."""


@dataclass(frozen=True)
class Units:
    """One of a term's groups, as its definition sees it."""

    name: str
    axis: Axis
    """It runs over the units. A group that is named twice has two axes."""
    shape: tuple[int, ...]

    @property
    def size(self) -> int:
        return self.axis.size

    def at(self, *indices: Expr | int, lag: Expr | int = 0) -> Access:
        """By one index, or by one for each extent of `shape`. A `lag` needs a periodic path."""
        shape = (self.size,) if len(indices) == 1 else self.shape
        if len(indices) != len(shape):
            raise ValueError(f"{self.name!r} has the shape {list(shape)}, not {len(indices)} axes.")
        return Access(self.name, tuple(map(sympy.sympify, indices)), shape, sympy.sympify(lag))


@dataclass(frozen=True)
class Definition:
    """The energy is the sum of the formula over all axes that are named here.

    An element that would read a unit beyond its group does not count.
    """

    activities: dict[str, Access]
    """The unit behind each variable of the formula."""
    parameters: dict[str, list[Axis]] = field(default_factory=dict)
    """The axes of each `Parameter`. One that is left out has an entry for each element."""
    drive: str | None = None
    """A formula, of which the variable `drive` is the sum over the axes `summed`."""
    summed: list[Axis] = field(default_factory=list)


class IndexedTerm(Term):
    """A structure of your own, given by the indices of the units that each element joins."""

    groups: list[str] = Field(min_length=1, max_length=8, description="The groups that it reads.")

    @abstractmethod
    def definition(self, groups: list[Units]) -> Definition: ...
