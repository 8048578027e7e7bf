"""A `Chain` multiplied out in the plan, where each entry of a field has a single summand.

Such an entry reads a fixed number of unknowns, as a bond reads its two ends. So an entry of the
Hessian in its row gives way to one in the row of each of those, times their link. The pattern of
the result is then known from the graph alone, and a kernel can factor it.
"""

import itertools
from collections.abc import Iterable, Iterator

import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.calculus.chain import Chain, FieldEntry
from clengine.plan.calculus.hessian import Entries, counted_over
from clengine.plan.ir.statements import axes_of
from clengine.system.symbols import Axis


def is_pointwise(chain: Chain) -> bool:
    """A term that joins entries of fields would multiply the length of the plan, so it is not."""
    system = chain.system
    fields = [system.groups[name] for name in chain.fields]
    are_simple = all(g.field and g.field.term.axes == g.field.axes == (g.axis,) for g in fields)
    readers = (term for term in system.terms if not set(term.groups).isdisjoint(chain.fields))
    return are_simple and not system.path and all(len(term.legs) == 1 for term in readers)


class PointwiseFields:
    def __init__(self, chain: Chain, movable: dict[str, Expr]) -> None:
        self.system = chain.system
        self.links: dict[tuple[str, int], list[tuple[Expr, Expr]]] = {}
        """For each component of a field: what it reads, and the slope in that."""
        for row, column, slope in chain.links_of_fields(movable):
            link = column, chain.lowering.builder.keep("link", slope)
            self.links.setdefault((row.field, int(row.component)), []).append(link)

    def in_units(self, entries: Iterable[Entries]) -> list[Entries]:
        """The same matrix, with no row or column of a field. Entries at one place are joined."""
        joined: dict[tuple, Expr] = {}
        for each in itertools.chain.from_iterable(map(_by_component, entries)):
            for row, column, value in self._substituted(each):
                place = row, column, frozenset(axes_of(sympy.Tuple(row, column, value)))
                joined[place] = joined.get(place, 0) + value
        return [(row, column, value) for (row, column, _), value in joined.items()]

    def _substituted(self, entries: Entries) -> Iterator[Entries]:
        row, column, value = entries
        axes = axes_of(sympy.Tuple(*entries))
        for new_row, left in self._slopes(row):
            for new_column, right in self._slopes(column):
                # The curvature need not be finite where nothing moves.
                product = Where(left * right, left * right * value, 0)
                yield counted_over(axes, (new_row, new_column, product))

    def _slopes(self, position: Expr) -> Iterator[tuple[Expr, Expr]]:
        """The units that something depends on, each with its slope in that unit."""
        if not isinstance(position, FieldEntry):
            yield position, sympy.S.One
            return
        here = {self.system.groups[position.field].axis: position.unit}
        for read, link in self.links.get((position.field, int(position.component)), ()):
            for unit, slope in self._slopes(read.xreplace(here)):
                yield unit, link.xreplace(here) * slope


def _by_component(entries: Entries) -> list[Entries]:
    """Each component of a field has links of its own, so none may be left as an axis."""
    for place in entries[:2]:
        if isinstance(place, FieldEntry) and isinstance(axis := place.component, Axis):
            whole = sympy.Tuple(*entries)
            return [tuple(whole.xreplace({axis: sympy.Integer(k)})) for k in range(axis.size)]
    return [entries]
