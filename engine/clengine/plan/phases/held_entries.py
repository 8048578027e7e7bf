"""The held entries of pointwise fields as one vector, for the solvers that a kernel has."""

from collections.abc import Mapping

import sympy
from sympy import Expr

from clengine.formula.functions import Where, absolute
from clengine.plan.calculus.chain import Chain
from clengine.plan.calculus.expanded import ExpandedFields
from clengine.plan.ir.statements import Ref
from clengine.plan.phases.subproblem import ByGroup
from clengine.system.symbols import Axis


class HeldEntries:
    def __init__(
        self, chain: Chain, fields: ExpandedFields, gaps: ByGroup, is_movable: Ref | None = None
    ) -> None:
        """`is_movable` is needed if the links of `fields` reach units that stand still."""
        self.chain, self.builder = chain, chain.lowering.builder
        builder, entry = self.builder, Axis(".held", chain.held_count)
        self.entry = entry
        self.is_held, self.gaps = self._joined(chain.held), self._joined(gaps)
        self.links = fields.in_units(chain.links_of_held())
        """Their gradients `C`, in the rows that follow those of the units."""
        squares = builder.variable("squares", 0, (entry,))
        for row, unit, slope in self.links:
            counts = is_movable.buffer.at(unit) if is_movable else 1
            builder.assign(self.in_row(squares, row), Where(counts, slope**2, 0), adds=True)
        self.lengths = builder.copy("lengths", sympy.sqrt(squares))
        distances = Where(squares, absolute(self.gaps) / self.lengths, 0)
        self.distance = builder.largest((distances, (entry,)))

    def _joined(self, values: Mapping[str, Expr]) -> Expr:
        joined = self.builder.declare("held", (self.entry,))
        for name, row in self.chain.held_rows.items():
            self.builder.assign(self.in_row(joined, row), values[name])
        return joined

    def in_row(self, vector: Expr, row: Expr) -> Expr:
        return vector.xreplace({self.entry: row - self.chain.size})

    def by_field(self, vector: Expr) -> ByGroup:
        return {name: self.in_row(vector, row) for name, row in self.chain.held_rows.items()}
