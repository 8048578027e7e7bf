"""A term as an indexed definition: a formula, summed over some axes.

    E = Σ_t measure · Σ_axes energy(v0, v1, ...)      where vk = v[indices of leg k] at t - its lag

One value of all the axes is an **element**. Every structure is this sum with other indices:

    site          Σ_i      f(v[i])
    pairs         Σ_i,j    f(v[i], v[j], w[i,j])
    edges         Σ_e      f(v[a[e]], v[b[e]], w[e])
    delays        Σ_d,i,j  f(v[i], v[j] at t - d - 1, w[d,i,j])
    action        Σ_i      f(v[i], v[i] at t + 1)
    projection    Σ_j      f(v[j], Drive(w[i,j] v[i]))        where Drive sums over i

A term with stated forces has no energy. Its formula is minus their virtual work,

    work = force_0 · shift(v0) + force_1 · shift(v1) + ...

so the same sums, symmetries and products serve, and `derive.slope` takes a leg's slope from either.

A field is such a sum too, with some axes left open:

    linear        out[j]     = Σ_i      w[i,j] v[i] + b[j]
    convolution   out[o,y,x] = Σ_c,p,q  w[o,c,p,q] v[c, y + p, x + q] + b[o]
    pool          out[c,y,x] = max_p,q  v[c, 2y + p, 2x + q]
"""

import math
from collections import Counter
from dataclasses import dataclass
from typing import Literal

import sympy
from sympy import Expr

from clengine.formula.indices import Axis, Lookup
from clengine.plugin.terms import Access
from clengine.system.derive import Drive
from clengine.system.symbols import (
    INTEGRAL,
    POINT_WEIGHT,
    Array,
    Component,
    PhaseName,
    Variable,
    leg,
    shift,
)


@dataclass(frozen=True)
class Mirror:
    """Swapping two axes and reversing a third gives the same element. These are their places."""

    swapped: tuple[int, int]
    reversed: int | None = None


@dataclass(frozen=True)
class Term:
    name: str
    legs: tuple[Access, ...]
    """The unit behind each of `v0`, `v1`, ..."""
    axes: tuple[Axis, ...]
    owners: tuple[str | None, ...]
    """For each axis: the group whose units it runs over, if there is one."""
    energy: Expr = sympy.S.Zero
    work: Expr = sympy.S.Zero
    """Of its stated forces."""
    measure: Expr = POINT_WEIGHT
    """What each point of a path counts for."""
    summed: tuple[Axis, ...] = ()
    """Those of the axes that `Drive` sums over, inside the formula."""
    mirrors: tuple[Mirror, ...] = ()
    """An element and its mirror images count once together, and share their parameters."""
    is_ordered: bool = False
    """Whether it has an element for each ordered pair of distinct units of one group."""
    diagonal: bool = False
    """Whether an element that joins a unit to itself counts too, at half weight."""
    symmetric: bool = False
    """Whether legs on one group can be swapped."""
    is_action: bool = False
    momenta_at_rest: tuple[Expr, ...] = ()
    """Of an action: the slope of its Lagrangian in each component of `v_dot`, where that is 0."""

    @classmethod
    def on_units(cls, name: str, group: str, axis: Axis, energy: Expr = sympy.S.Zero) -> "Term":
        """A site term."""
        return cls(name, (Access(group, (axis,), (axis.size,)),), (axis,), (group,), energy)

    @property
    def groups(self) -> tuple[str, ...]:
        return tuple(access.group for access in self.legs)

    @property
    def formula(self) -> Expr:
        """All that moves units: its energy, or else minus the work of its stated forces."""
        return self.energy - self.work

    @property
    def forces(self) -> tuple[Expr, ...]:
        """If they are stated: that on each leg. A vector keeps the `shift` of each component."""
        if self.work == 0:
            return ()
        shifts = [shift(leg(k)) for k in range(len(self.legs))]
        present = self.work.atoms(Variable, Component)
        return tuple(
            sympy.Add(
                self.work.diff(own),
                *(s * self.work.diff(s) for s in present - {own} if s.name == own.name),
            )
            for own in shifts
        )

    def acts_on(self, k: int) -> bool:
        """A stated force may read a leg that it does not move."""
        present = (symbol.name for symbol in self.work.atoms(Variable, Component))
        return self.work == 0 or shift(leg(k)).name in present

    @property
    def moved(self) -> list[str]:
        """The groups and fields that it acts on."""
        return [name for k, name in enumerate(self.groups) if self.acts_on(k)]

    @property
    def is_leak(self) -> bool:
        return any(s.name == INTEGRAL.name for s in self.energy.atoms(Variable, Component))

    @property
    def repeats(self) -> int:
        """How many times a sum over all the axes meets each element."""
        if not self.mirrors:
            return 1
        return math.prod(math.factorial(count) for count in Counter(self.groups).values())

    @property
    def mirror_images(self) -> list[tuple[Expr, ...]]:
        """The values of the axes that give the same element. The axes themselves come first."""
        images: list[tuple[Expr, ...]] = [self.axes]
        for image in images:  # which grows, until no mirror gives a new one
            for mirror in self.mirrors:
                (a, b), new = mirror.swapped, list(image)
                new[a], new[b] = new[b], new[a]
                if (k := mirror.reversed) is not None:
                    new[k] = self.axes[k].size - 1 - new[k]
                if tuple(new) not in images:
                    images.append(tuple(new))
        return images

    @property
    def distinct(self) -> list[tuple[int, int]]:
        """The places of the axes that would join a unit to itself where they are equal."""
        if self.is_ordered:
            return [(0, 1)]
        return [mirror.swapped for mirror in self.mirrors if mirror.reversed is None]

    @property
    def skips_self_pairs(self) -> bool:
        """Whether its elements are sets of distinct units, some of them from one group."""
        return bool(self.distinct) and not self.diagonal

    def owner_of(self, axis: Axis) -> str | None:
        return self.owners[self.axes.index(axis)]

    def is_summed(self, symbol: Expr) -> bool:
        """Whether a leg's variable or a parameter stands inside `Drive`."""
        drives = self.formula.atoms(Drive)
        vectors = {Variable(part.name) for drive in drives for part in drive.atoms(Component)}
        return symbol in vectors or any(drive.has(symbol) for drive in drives)

    @property
    def inner_legs(self) -> list[int]:
        return [k for k in range(len(self.legs)) if self.summed and self.is_summed(leg(k))]

    @property
    def outer_legs(self) -> list[int]:
        return [k for k in range(len(self.legs)) if k not in self.inner_legs]

    @property
    def is_per_unit(self) -> bool:
        """Whether it has one element for each unit, which reads no other unit of any group."""
        is_alike = (a.indices == self.axes or a.shape == (1,) for a in self.legs[1:])
        return len(self.axes) == 1 and self.legs[0].indices == self.axes and all(is_alike)

    @property
    def is_dense(self) -> bool:
        """Whether each leg has an axis for its index, so that all their units meet."""
        return all(len(a.indices) == 1 and isinstance(a.indices[0], Axis) for a in self.legs)

    @property
    def is_listed(self) -> bool:
        return any(isinstance(access.indices[0], Lookup) for access in self.legs)

    @property
    def is_undirected(self) -> bool:
        """Whether it is a list of pairs within one group, whose order does not matter."""
        is_pair = len(self.groups) == 2 and self.groups[0] == self.groups[1]
        return is_pair and self.is_listed and self.symmetric

    @property
    def is_projection(self) -> bool:
        """Whether each unit of its second group is driven by all units of its first."""
        return self.is_dense and self.owners == self.groups and self.summed == self.axes[:-1] != ()


@dataclass(frozen=True)
class Update:
    """The direction in which a parameter moves. See `updates.py`."""

    elements: Term
    """Those of its owner, with a leg for each group or field that the formula names."""
    formula: Expr

    @property
    def phases(self) -> set[str]:
        return {phase.name for phase in self.formula.atoms(PhaseName)}


@dataclass(frozen=True)
class Field:
    """`out[axes] = reduce over the term's other axes of the formula, + offset`."""

    term: Term
    """Its legs and axes. It has no energy."""
    axes: tuple[Axis, ...]
    formulas: tuple[Expr, ...]
    """One for each component."""
    reduce: Literal["sum", "max", "logsumexp"] = "sum"
    offset: Expr = sympy.S.Zero
    target_of: str | None = None
    """In place of a formula: the group whose target this is."""
    winner_of: str | None = None
    """A field with the same summands, and only the one that is its maximum counts here."""
    is_mean: bool = False
    """Whether the spec wrote `mean`. The formula has been divided by the count."""

    @property
    def over(self) -> tuple[Axis, ...]:
        return tuple(axis for axis in self.term.axes if axis not in self.axes)

    @property
    def arrays(self) -> set[Array]:
        return sympy.Tuple(self.offset, *self.formulas).atoms(Array)
