"""What the optimizer gets for a parameter with a stated `update`:

    -Σ_batch share · mean over the elements and points that share the entry of  update

Where the formula splits into functions of single units, that is a few outer products, as a
gradient is. Factors that are the same for every pattern stay outside of them.
"""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.formula.guards import masked
from clengine.plan.calculus.frames import Frame, elements, multiplicity
from clengine.plan.calculus.lowering import Activity, Lowering, View, stored_axes
from clengine.plan.calculus.placing import entry_of, is_of_units, placed
from clengine.plan.calculus.signals import Gradients
from clengine.plan.ir.statements import axes_of
from clengine.plan.routines.update import drawn
from clengine.plugin.learning import Phase
from clengine.system.definition import Term
from clengine.system.derive import products
from clengine.system.parts import Quantity, System
from clengine.system.symbols import GRADIENT, Array, Axis, Draw, InPhase, Variable


def learned_last(system: System, phases: list[Phase]) -> list[Quantity]:
    """Stated updates follow the last phase. If the rule's only update does too, they are one."""
    stated = [quantity for quantity in system.learned if quantity.update]
    is_one = all(phase.update == phases[0].update and not phase.continual for phase in phases)
    return system.learned if stated and is_one else stated


class Directions:
    """Called with a quantity, it gives its gradient, or minus its update if it states one."""

    def __init__(
        self, lowering: Lowering, views: Mapping[Phase, View], share: Expr, batch: tuple[Axis, ...]
    ) -> None:
        self.lowering, self.views, self.share, self.batch = lowering, views, share, batch
        self.builder = lowering.builder
        weighted = [(p.weight * share, view) for p, view in views.items() if p.weight != 0]
        self.gradients = Gradients(lowering, weighted, batch)

    def __call__(self, quantity: Quantity) -> Expr:
        if not quantity.update:
            return self.gradients(quantity)
        if self.batch and not self._is_linear_in_gradient(quantity.update.formula):
            return self._pattern_by_pattern(quantity)
        return -self._mean(quantity, quantity.update.elements, quantity.update.formula)

    @staticmethod
    def _is_linear_in_gradient(formula: Expr) -> bool:
        """Then the batch's gradient serves for that of each pattern."""
        if not formula.has(GRADIENT):
            return True
        is_polynomial = formula.is_polynomial(GRADIENT)
        return bool(is_polynomial) and not formula.diff(GRADIENT).has(GRADIENT, InPhase)

    def _pattern_by_pattern(self, quantity: Quantity) -> Expr:
        total = self.builder.variable("direction", 0, stored_axes(self.lowering.system, quantity))
        with ExitStack() as loops:
            one_of = {a: loops.enter_context(self.builder.loop("slot", a.size)) for a in self.batch}
            views = {phase: _at(view, one_of) for phase, view in self.views.items()}
            one = Directions(self.lowering, views, sympy.S.One, ())(quantity)
            self.builder.assign(total, total + self.share.xreplace(one_of) * one)
        return total

    def _mean(self, quantity: Quantity, term: Term, formula: Expr) -> Expr:
        axes = stored_axes(self.lowering.system, quantity)
        frame = elements(self.lowering, term, is_inner=True)
        entries = self._entries(quantity, term, frame, formula)
        if set(term.summed).isdisjoint(axes_of(sympy.Tuple(*axes, *entries.values()))):
            frame = elements(self.lowering, term)
        is_apart = multiplicity(term)
        mask = frame.mask if axes else frame.mask * is_apart

        def value(part: Expr) -> Expr:
            plain = {each: Variable(f"entry {k}") for k, each in enumerate(entries)}
            guarded = masked(part.xreplace(plain))
            return self.lowering.resolve(guarded.xreplace({plain[e]: entries[e] for e in plain}))

        total, by_factor = sympy.S.Zero, dict[Expr, list[Expr]]()
        # These are the same for all that an entry's mean runs over.
        steady = [e for e in entries if not e.has(InPhase) and {*axes_of(entries[e])} <= {*axes}]
        varying = [each for each in entries if each not in steady]
        for product in _products(formula, term, steady, len(axes) > 1):
            if not product.has(*varying):
                total += value(product)
                continue
            factors = [f for f in sympy.Mul.make_args(product) if f.has(*steady)]
            outside = sympy.Mul(*(f for f in factors if not f.has(*varying)))
            if masked(product) != product:  # a switch must stay with what it guards
                outside = sympy.S.One
            inside = value(product / outside)
            summand = self.share * frame.weight * Where(mask, inside, 0)
            by_factor.setdefault(value(outside), []).append(summand)
        count = self._count(frame.weight * Where(mask, 1, 0), frame, axes)
        for factor, summands in by_factor.items():
            summed = self.gradients.outer_products(summands, axes, frame.over)
            total += factor * Where(count, summed / count, 0)
        return Where(is_apart, total, 0) if axes else total

    def _count(self, counts: Expr, frame: Frame, axes: tuple[Axis, ...]) -> Expr:
        """Of the elements that share an entry. The points of a path count by their time."""
        point = self.lowering.system.point
        over = (*([point] if point else []), *(a for a in frame.over if a not in axes))
        return self.builder.keep("count", self.builder.total(counts, over))

    def _entries(
        self, quantity: Quantity, term: Term, frame: Frame, formula: Expr
    ) -> dict[Expr, Expr]:
        """What stands for each variable, array and draw of the formula, on one element."""
        lowering, found = self.lowering, {}
        views = {phase.name: view for phase, view in self.views.items()}
        plain = replace(frame, weight=sympy.S.One, mask=sympy.S.One)
        for part in sorted(formula.atoms(InPhase), key=sympy.default_sort_key):
            meaning, phase = part.args
            found[part] = sympy.Add(*placed(lowering, views[phase.name], term, plain, meaning))
        outside = formula.xreplace(dict.fromkeys(found, sympy.Dummy()))
        for array in sorted(outside.atoms(Array), key=str):
            own = lowering.system.quantities[array.name]
            # The rule knows what is stored, and not what the hardware makes of it.
            value = lowering.stored("array", own) if own.effective else lowering.resolve(array)
            found[array] = value.xreplace(entry_of(lowering, term, frame))
        for draw in sorted(formula.atoms(Draw), key=str):
            found[draw] = drawn(lowering, quantity, draw.name)
        if formula.has(GRADIENT):
            found[GRADIENT] = self.gradients(quantity)
        return found


def _products(formula: Expr, term: Term, steady: list[Expr], is_matrix: bool) -> Iterator[Expr]:
    """Its summands, multiplied out where that frees an outer product."""
    for summand in sympy.Add.make_args(formula):
        varying = [factor for factor in sympy.Mul.make_args(summand) if factor.has(InPhase)]
        if len(varying) == 1 and varying[0].is_Add and varying[0].has(*steady):
            for part in varying[0].args:
                yield from _products(summand / varying[0] * part, term, steady, is_matrix)
        elif is_matrix and term.legs and is_of_units(term, summand):
            yield from products(summand, sum(a.indices != (0,) for a in term.legs))
        else:
            yield summand


def _at(view: View, place: dict[Expr, Expr]) -> View:
    def each(values: dict[str, Expr]) -> dict[str, Expr]:
        return {name: value.xreplace(place) for name, value in values.items()}

    seen = {n: Activity(a.v.xreplace(place), a.x.xreplace(place)) for n, a in view.seen.items()}
    view = replace(view, seen=seen, targets=each(view.targets), inner=each(view.inner))
    return replace(view, time=view.time.xreplace(place))
