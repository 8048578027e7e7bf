"""A `Chain` multiplied out in the plan, where each entry of a field reads few unknowns.

A **pointwise** field has no sum, and reads a fixed few, as a bond reads its two ends. So an entry
of the Hessian in its row gives way to one in the row of each of those, times their link. The
pattern of the result is then known from the graph alone, and a kernel can factor it. A short sum
is expanded in the same way, along an axis of its own.
"""

import itertools
import math
from collections.abc import Iterable, Iterator

import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.calculus.chain import Chain, FieldEntry
from clengine.plan.calculus.hessian import Entries, counted_over
from clengine.plan.ir.statements import axes_of
from clengine.system.definition import Term
from clengine.system.symbols import Axis

# An entry that reads n unknowns couples all n² pairs. Past these, the host is faster.
MOST_READ, MOST_PRODUCTS = 150, 5_000_000


def can_expand(chain: Chain) -> bool:
    """A term that joins entries of fields would multiply the length of the plan, so it cannot."""
    system = chain.system
    if system.path or any(_joins_entries(term, chain.fields) for term in system.terms):
        return False
    fields = [system.fields[name] for name in chain.fields]
    if any(len(field.axes) > 1 for field in fields):
        return False
    return not any(field.over for field in fields) or (not chain.held and _has_short_sums(chain))


def _joins_entries(term: Term, fields: list[str]) -> bool:
    """Of fields, or one of them with many units."""
    count = sum(name in fields for name in term.groups)
    is_by_unit = len(term.legs) == 1 or (len(term.axes) == 1 and not term.inner_legs)
    return count > 1 or (count == 1 and not is_by_unit)


def _has_short_sums(chain: Chain) -> bool:
    system, products = chain.system, 0
    read = {alias.name: alias.width for name in chain.own for alias in system.aliases(name)}
    for name in chain.fields:
        field, group = system.fields[name], system.groups[name]
        summands = math.prod(axis.size for axis in field.over)
        read[name] = summands * sum(read.get(source, 0) for source in field.term.groups)
        products += group.axis.size * group.width * read[name] ** 2
    return max(read.values()) <= MOST_READ and products <= MOST_PRODUCTS


class ExpandedFields:
    def __init__(self, chain: Chain, movable: dict[str, Expr]) -> None:
        self.system, self.builder = chain.system, chain.lowering.builder
        self.has_sums = any(self.system.fields[name].over for name in chain.fields)
        self.links: dict[tuple[str, int], list[tuple[Expr, Expr]]] = {}
        """For each component of a field: what it reads, and the slope in that."""
        for row, column, slope in chain.links_of_fields(movable):
            link = column, self.builder.keep("link", slope)
            self.links.setdefault((row.field, int(row.component)), []).append(link)

    def in_units(self, entries: Iterable[Entries]) -> list[Entries]:
        """The same matrix, with no row or column of a field. Entries at one place are joined."""
        joined: dict[tuple, Expr] = {}
        for each in itertools.chain.from_iterable(map(_by_component, entries)):
            for row, column, value in self._substituted(each):
                place = row, column, frozenset(axes_of(sympy.Tuple(row, column, value)))
                joined[place] = joined.get(place, 0) + value
        found = [(row, column, value) for (row, column, _), value in joined.items()]
        return [part for each in found for part in self._summed(each)] if self.has_sums else found

    def _summed(self, entries: Entries) -> list[Entries]:
        """One value for each place. Those on the diagonal come apart, as solvers scale by them."""
        row, column, value = entries
        places = axes_of(sympy.Tuple(row, column))
        others = tuple(axis for axis in axes_of(value) if axis not in places)
        total = self.builder.keep("summed", self.builder.reduce("summed", value, others))
        is_apart = row - column
        if is_apart.is_Number:
            return [(row, column, total)]
        parts = (row, row, Where(is_apart, 0, total)), (row, column, Where(is_apart, total, 0))
        return [each for each in parts if each[2] != 0]

    def _substituted(self, entries: Entries) -> Iterator[Entries]:
        row, column, value = entries
        axes = axes_of(sympy.Tuple(*entries))
        for new_row, left, of_row in self._slopes(row, "row"):
            for new_column, right, of_column in self._slopes(column, "column"):
                # The curvature need not be finite where nothing moves.
                product = Where(left * right, left * right * value, 0)
                yield counted_over(axes + of_row + of_column, (new_row, new_column, product))

    def _slopes(self, position: Expr, side: str) -> Iterator[tuple[Expr, Expr, tuple[Axis, ...]]]:
        """The units that something depends on, each with its slope and the axes of its sums."""
        if not isinstance(position, FieldEntry):
            yield position, sympy.S.One, ()
            return
        field = self.system.fields[position.field]
        own = {a: Axis(f".{side} {position.field} {a.name}", a.size) for a in field.over}
        here = dict.fromkeys(field.axes, position.unit) | own
        for read, link in self.links.get((position.field, int(position.component)), ()):
            summed = tuple(new for old, new in own.items() if sympy.Tuple(read, link).has(old))
            for unit, slope, inner in self._slopes(read.xreplace(here), side):
                yield unit, link.xreplace(here) * slope, summed + inner


def diagonal_of(chain: Chain, movable: dict[str, Expr]) -> dict[str, Expr]:
    """By group, with what comes through the fields."""
    diagonal = chain.joined("diagonal", chain.diagonal)
    for row, column, value in ExpandedFields(chain, movable).in_units(chain.couplings(movable)):
        if row == column:
            chain.lowering.builder.assign(diagonal.buffer.at(row), value, adds=True)
    return chain.by_group(diagonal)


def _by_component(entries: Entries) -> list[Entries]:
    """Each component of a field has links of its own, so none may be left as an axis."""
    for place in entries[:2]:
        if isinstance(place, FieldEntry) and isinstance(axis := place.component, Axis):
            whole = sympy.Tuple(*entries)
            return [tuple(whole.xreplace({axis: sympy.Integer(k)})) for k in range(axis.size)]
    return [entries]
