"""Learning signals: the derivative of the energy by each entry of a parameter.

    gradient[entry] = Σ_views weight · Σ_batch dE/dθ[entry]

In a term that is the derivative of one element, and needs no solving. In a field it is that times
the adjoint. An array that several parameters share gets the sum of theirs.
"""

from collections.abc import Sequence
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.calculus.energy import adjoints_of, energy
from clengine.plan.calculus.fields import channel_last
from clengine.plan.calculus.frames import elements, multiplicity
from clengine.plan.calculus.lowering import Lowering, View, stored_axes
from clengine.plan.calculus.placing import placed
from clengine.plan.calculus.subsets import spread
from clengine.system.definition import Term
from clengine.system.parts import Quantity
from clengine.system.symbols import BETA, Array, Axis


class Gradients:
    """Called with a quantity, it gives the sum of `weight * dE/dθ` for each entry."""

    def __init__(
        self,
        lowering: Lowering,
        weighted: Sequence[tuple[Expr, View]],
        batch: tuple[Axis, ...] = (),
    ) -> None:
        self.lowering, self.weighted, self.batch = lowering, weighted, batch
        self.system, self.builder = lowering.system, lowering.builder
        self.adjoints = [adjoints_of(lowering, view) for _, view in weighted]
        # They read parameters, so all are computed before any of those changes.
        for adjoints in self.adjoints:
            for name, field in self.system.fields.items():
                if field.arrays:
                    adjoints.of_field(name)

    def __call__(self, quantity: Quantity) -> Expr:
        mirrored, plain = sympy.S.Zero, sympy.S.Zero
        for use in self.system.uses_of(quantity):
            back = {own: axis for axis, own in use.renamed}
            # A schedule may stand between a parameter and one that is the same as it.
            factor = use.same_as.diff(Array(quantity.name)) if use.same_as else sympy.S.One
            factor = self.lowering.resolve(factor)
            plain += factor * self._in_fields(use).xreplace(back)
            for term, signal in self._in_terms(use):
                if term.mirrors:
                    mirrored += factor * signal.xreplace(back)
                else:
                    plain += factor * signal.xreplace(back)
        return mirrored + self._with_mirror_images(quantity, plain)

    def _with_mirror_images(self, quantity: Quantity, signal: Expr) -> Expr:
        """Entries that are one number get the sum of their signals."""
        owners = [t for t in self.system.terms if t.mirrors and t.energy.has(Array(quantity.name))]
        if signal == 0 or not (owners and quantity.axes):
            return signal
        term = owners[0]
        signal = self.builder.copy("signal", signal, term.axes)
        images = (signal.buffer.at(*image) for image in term.mirror_images)
        return _counted(term, sympy.Add(*images))

    def _in_terms(self, quantity: Quantity) -> list[tuple[Term, Expr]]:
        symbol = Array(quantity.name)
        terms = [term for term in self.system.terms if term.energy.has(symbol)]
        if quantity.axes:
            return [(term, self._in_term(term, quantity)) for term in terms]
        if not terms:
            return []
        signals = (
            weight * energy(self.lowering, view, lambda term: term.energy.diff(symbol))
            for weight, view in self.weighted
        )
        return [(terms[0], self.builder.reduce("gradient", sympy.Add(*signals), self.batch))]

    def _in_term(self, term: Term, quantity: Quantity) -> Expr:
        lowering, symbol = self.lowering, Array(quantity.name)
        axes = stored_axes(self.system, quantity)
        frame = elements(lowering, term, is_inner=term.is_summed(symbol))
        group = self.system.groups[term.groups[0]]
        is_gain_of_root = group.root is not None and quantity.name == f"{group.root}_gain"
        summands = []
        for weight, view in self.weighted:
            signal = term.energy.xreplace({BETA: view.beta}).diff(symbol)
            if len(axes) == 2 and not term.summed:
                # Left as formulas, functions of a held input are seen to be alike in all phases.
                view = replace(
                    view, seen={n: replace(a, changing=True) for n, a in view.seen.items()}
                )
            summands += [
                weight * product for product in placed(lowering, view, term, frame, signal)
            ]
        if is_gain_of_root:
            on_subset = self.outer_products(summands, (group.axis,), frame.over)
            return spread(lowering, group, on_subset, 0)
        return _counted(term, self.outer_products(summands, axes, frame.over))

    def _in_fields(self, quantity: Quantity) -> Expr:
        axes = stored_axes(self.system, quantity)
        by_axes: dict[tuple[tuple[Axis, ...], tuple[Axis, ...]], list[Expr]] = {}
        point_weight = self.lowering.path_dt  # an adjoint is per unit of path time
        with self.lowering.sharing():
            for (weight, _), adjoints in zip(self.weighted, self.adjoints, strict=True):
                for field, signal, over in adjoints.signals(Array(quantity.name)):
                    order = axes
                    if len(field.axes) > 1:  # the channels of the image run along the vectors
                        order = tuple(sorted(axes, key=lambda a: a == channel_last(field.axes)[-1]))
                    by_axes.setdefault((order, over), []).append(weight * point_weight * signal)
        parts = (self.outer_products(summands, *key) for key, summands in by_axes.items())
        return sympy.Add(*parts)

    def outer_products(
        self, summands: list[Expr], axes: tuple[Axis, ...], among: tuple[Axis, ...]
    ) -> Expr:
        """Phases that share a factor, as they share a held input, make one outer product."""
        builder = self.builder
        # An entry serves all points of a path, and all values of the axes that it lacks.
        points = (self.system.path.axis,) if self.system.path else ()
        over = (*self.batch, *points, *(axis for axis in among if axis not in axes))
        if len(axes) <= 1:
            return builder.reduce("gradient", sympy.Add(*summands), over, axes=axes)
        rows: dict[Expr, Expr] = {}
        for summand in summands:
            row, column = summand.as_independent(*axes[:-1], as_Add=False)[::-1]
            rows[row] = rows.get(row, 0) + column
        along_rows = builder.reduce("gradient", rows.pop(sympy.S.One, sympy.S.Zero), over)
        crossed = sympy.S.Zero
        for row, column in rows.items():
            if column != 0:
                is_small = len(axes) == 2 and not row.has(axes[-1])
                crossed += (builder.keep("signal", row) if is_small else row) * builder.keep(
                    "signal", column
                )
        return along_rows + builder.reduce("gradient", crossed, over, axes=axes)


def _counted(term: Term, signal: Expr) -> Expr:
    return Where(multiplicity(term), multiplicity(term) * signal, 0)
