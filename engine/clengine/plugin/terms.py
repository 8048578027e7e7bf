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
    """A generator of the `edges` of a term or a field."""

    kind = "graph"

    @abstractmethod
    def edges(self, sizes: list[int], groups: list[str], random: np.random.Generator) -> np.ndarray:
        """Return an array of whole numbers with a row for each edge, and a column for each group.

        Raise `SpecError(message, option)` if the options do not suit the groups.

        Args:
            sizes: The number of units in each of the term's groups.
            groups: Their names. For edges within one group, its name stands twice.
            random: A generator that follows from the spec's seed. Use it for every draw.
        """


class EdgeFile(File):
    """Edges from a file, which has a row of units for each edge, or holds a sparse matrix."""

    first: Whole = Field(
        default=0,
        description="The number by which the file counts the first unit. Write 1 for a list that "
        "counts from 1.",
    )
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
    """The energy of one element (a unit, a pair or an edge), as a formula."""
    forces: ClassVar[tuple[str, ...]] = ()
    """In place of `energy`: the force on each unit of an element, such as on `vi` and on `vj`."""

    def energy_formula(self) -> str:
        """Return the energy of one element. Override this if the formula depends on the options."""
        return self.energy

    def force_formulas(self) -> list[str]:
        """Return the stated forces. Override this if they depend on the options.

        A term that returns any has no energy.
        """
        return list(self.forces)

    def declared_parameters(self) -> dict[str, Parameter]:
        """Return the parameters by the names that the formula uses. By default they are the
        `Parameter` options.
        """
        return {name: value for name, value in self if isinstance(value, Parameter)}


class GroupTerm(Term):
    """A term on one group. A list of groups stands for one term on each."""

    group: GroupNames = Field(
        description="The group or field that it acts on. A list makes one term for each, named "
        "`<term>_<group>`."
    )
    loss: ClassVar[str] = "(target - v)**2 / 2"
    """If the term is a teacher, the loss of one unit that the result reports."""
    score: ClassVar[str] = "v"
    """If the term is a teacher, a formula that is largest for the unit of the predicted class."""


class SiteTerm(GroupTerm):
    """A sum over the units of a group.

    Its formula may use the activity `v`, the group's `gain`, and `integral`, which is the integral
    of the inverse activation up to `v`. A formula that uses `target` makes the term a teacher,
    which is multiplied by β.
    """

    loss_is_energy: ClassVar[bool] = False
    """If the term is a teacher, whether its own formula is reported as the loss."""


class ActionTerm(GroupTerm):
    """A sum over units and the points of a path, of a formula in `v`, `v_dot` and `t`."""


@dataclass(frozen=True)
class Hold:
    """How a group is tied to its target while β is not 0.

    By default the group has no state then, and both the other units and the rule see the target.
    """

    others_see_state: bool = False
    """Whether the other units feel the group's own activity, in place of the target."""
    rule_sees_state: bool = False
    """Whether the learning rule reads the group's own activity, in place of the target."""
    velocity: str | None = None
    """du/dt in place of the flow's, as a formula in `u` and `target_u`, the state at the target."""


class HoldTerm(GroupTerm):
    """A teacher that adds no energy, but holds its group."""

    @abstractmethod
    def hold(self) -> Hold:
        """Return how the group is held. `Hold()` is a hard clamp."""


class PairTerm(Term):
    """A sum over all pairs of units, or those in `edges`, of a formula in `vi` and `vj`."""

    groups: list[str] = Field(
        min_length=2,
        max_length=2,
        description="The groups of `vi` and of `vj`. For pairs within one group, name it twice.",
    )
    edges: Edges | None = Field(
        default=None,
        description="The edges that exist, as rows of unit indices, a file or a generator. By "
        "default, all pairs count.",
    )
    is_directed: ClassVar[bool] = False
    """Whether, within one group, `(i, j)` and `(j, i)` are two pairs, with their own parameters."""

    def has_diagonal(self) -> bool:
        """Whether, within one group, each unit also pairs with itself, at half weight."""
        return False


class TupleTerm(Term):
    """A sum over sets of distinct units, one from each group, of a formula in `v0`, `v1`, ..."""

    groups: list[str] = Field(
        min_length=3,
        max_length=8,
        description="The group of each unit in a set. There are from 3 to 8, and they may repeat.",
    )
    edges: Edges | None = Field(
        default=None,
        description="The edges that exist, as rows of unit indices, a file or a generator. By "
        "default, all sets count.",
    )


class ProjectionTerm(Term):
    """A sum over the units of the second group, of a formula in their `v` and `drive = Σ w vi`.

    Its `Parameter` named `w` has an entry for each pair, and the others one for each driven unit.
    """

    groups: list[str] = Field(
        min_length=2, max_length=2, description="The group that drives, and the driven one."
    )
    w: Parameter = Field(description="The weight of each pair in `drive`.")


class DelayTerm(Term):
    """A sum over pairs of units, points and delays `d`: `vi` at `k` and `vj` at `k - d - 1`."""

    groups: list[str] = Field(
        min_length=2,
        max_length=2,
        description="The groups of `vi` and of the delayed `vj`. For pairs within one group, name "
        "it twice.",
    )


@dataclass(frozen=True)
class Access:
    """The unit that an element of a term reads. `Units.at` makes one."""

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
    """The group's `shape`, or its size alone."""

    @property
    def size(self) -> int:
        return self.axis.size

    def at(self, *indices: Expr | int, lag: Expr | int = 0) -> Access:
        """Pick the unit that an element reads.

        Args:
            indices: One index over all units, or one for each extent of `shape`. Each is an axis, a
                sum of multiples of axes, or what `wrap` or `lookup` returns.
            lag: How many points earlier on the path to read it. This needs a periodic path.
        """
        shape = (self.size,) if len(indices) == 1 else self.shape
        if len(indices) != len(shape):
            raise ValueError(f"{self.name!r} has the shape {list(shape)}, not {len(indices)} axes.")
        return Access(self.name, tuple(map(sympy.sympify, indices)), shape, sympy.sympify(lag))


@dataclass(frozen=True)
class Definition:
    """The structure of a term. Its energy is the sum of its formula over all axes named here.

    An element that would read a unit beyond its group does not count.
    """

    activities: dict[str, Access]
    """The unit behind each variable of the formula."""
    parameters: dict[str, list[Axis]] = field(default_factory=dict)
    """The axes of each `Parameter`. One that is left out has an entry for each element."""
    drive: str | None = None
    """A formula, of which the variable `drive` is the sum over the axes `summed`."""
    summed: list[Axis] = field(default_factory=list)
    """The axes that are summed inside `drive`."""


class IndexedTerm(Term):
    """A structure of your own, given by the indices of the units that each element joins."""

    groups: list[str] = Field(min_length=1, max_length=8, description="The groups that it reads.")

    @abstractmethod
    def definition(self, groups: list[Units]) -> Definition:
        """Say which units and parameter entries each element reads.

        Args:
            groups: One `Units` for each name in the term's `groups`.

        Example:
            Each unit of a ring with the next one:

                def definition(self, groups):
                    (ring,) = groups
                    i = ring.axis
                    return Definition({"vi": ring.at(i), "vj": ring.at(wrap(i + 1, ring.size))})
        """
