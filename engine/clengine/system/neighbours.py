"""Which units of a group act on one another, and so may not be drawn at the same time.

Units are **neighbours** if an element of a term reads both. Those of one **colour** are not, so
given all others they are independent, and drawing them at once is drawing them one by one.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from clengine.formula.evaluate import evaluate
from clengine.formula.indices import Edges, Lookup
from clengine.system.definition import Term
from clengine.system.degrees import is_affine_through_fields
from clengine.system.parts import System
from clengine.system.symbols import shape_of

Meeting = tuple[Term, int, int]
"""A term, and two of its legs that stand on one group."""

# With more neighbours than this for each unit, few share a colour.
MOST_NEIGHBOURS = 64
# A greedy colouring needs about one colour for so many neighbours.
NEIGHBOURS_PER_COLOUR = 2.5


def meetings(system: System, root: str) -> Iterator[Meeting]:
    for term in system.terms:
        mine = [k for k, name in enumerate(term.groups) if system.root_of(name).name == root]
        yield from ((term, a, b) for a, b in itertools.combinations(mine, 2))


def is_local(system: System, root: str) -> bool:
    """Whether a unit's part in the energy is a sum over the elements that read it, once each."""
    inner = (term.groups[k] for term in system.terms for k in term.inner_legs)
    if any(system.root_of(name).name == root for name in inner):
        return False
    is_apart = all(_are_apart(system, *each) for each in meetings(system, root))
    return is_apart and is_affine_through_fields(system, root)


def _are_apart(system: System, term: Term, a: int, b: int) -> bool:
    """Whether two legs never stand on one unit, or the term's frames allow for it."""
    one, other = (system.groups[term.groups[k]] for k in (a, b))
    if one.root and other.root and set(one.units).isdisjoint(other.units):
        return True
    if _has_edges(term):
        return one is other  # no edge joins a unit to itself
    if one is other and term.distinct:
        return True
    return _is_sparse(system, term, a) and bool(np.not_equal(*_ends(system, term, a, b, {})).all())


def _lookups(term: Term) -> set[Lookup]:
    return {each for leg in term.legs for index in leg.indices for each in index.atoms(Lookup)}


def _has_edges(term: Term) -> bool:
    return any(lookup.table.entries is None for lookup in _lookups(term))


def _is_sparse(system: System, term: Term, k: int) -> bool:
    size = system.root_of(term.groups[k]).axis.size
    return 2 * math.prod(shape_of(term.axes)) <= MOST_NEIGHBOURS * size


def _ends(system: System, term: Term, a: int, b: int, edges: Edges) -> np.ndarray:
    """The units of the root on two legs, for each element."""
    shape = shape_of(term.axes)
    values = dict(zip(term.axes, np.indices(shape, sparse=True), strict=True))
    for lookup in _lookups(term):
        values[lookup] = lookup.table.read(edges)[values[lookup.axis]]
    ends, exists = [], np.ones(shape, bool)
    for leg in (term.legs[a], term.legs[b]):
        indices = [np.broadcast_to(evaluate(i, values), shape).astype(int) for i in leg.indices]
        for index, size in zip(indices, leg.shape, strict=True):
            exists &= (index >= 0) & (index < size)
        units, group = np.ravel_multi_index(indices, leg.shape, "clip"), system.groups[leg.group]
        ends.append(np.array(group.units)[units] if group.root else units)
    return np.array(ends)[:, exists]


def drawn_at_once(system: System, root: str) -> int | None:
    """The most units that get one colour, or None for all. Where the edges lie does not matter."""
    size, found = system.groups[root].axis.size, list(meetings(system, root))
    if not is_local(system, root):
        return 1
    if not found:
        return None
    if any(term.is_dense or not _is_sparse(system, term, a) for term, a, _ in found):
        return 1
    neighbours = sum(2 * math.prod(shape_of(term.axes)) for term, _, _ in found) / size
    return math.ceil(size / max(2, round(neighbours / NEIGHBOURS_PER_COLOUR)))


@dataclass(frozen=True)
class Colouring:
    colours: np.ndarray
    """Of each unit."""
    order: np.ndarray
    """The units, sorted by colour."""
    starts: np.ndarray
    """Where each colour begins in that order."""

    @classmethod
    def of(cls, system: System, root: str, edges: Edges) -> "Colouring":
        """Each unit in turn gets the first colour that has room, and that no neighbour has."""
        from scipy import sparse  # it is slow to import, and most runs colour nothing

        size, width = system.groups[root].axis.size, drawn_at_once(system, root)
        ends = np.hstack([_ends(system, *each, edges) for each in meetings(system, root)])
        earlier = sparse.csr_array(
            (np.ones(ends.shape[1], bool), (ends.max(axis=0), ends.min(axis=0))), (size, size)
        )
        neighbours, offsets = earlier.indices.tolist(), earlier.indptr.tolist()
        colours, counts = [0] * size, [0] * (size + 1)
        for unit in range(size):
            taken = {colours[each] for each in neighbours[offsets[unit] : offsets[unit + 1]]}
            colour = 0
            while colour in taken or counts[colour] == width:
                colour += 1
            colours[unit] = colour
            counts[colour] += 1
        return cls(np.array(colours), np.argsort(colours, kind="stable"), np.cumsum([0, *counts]))
