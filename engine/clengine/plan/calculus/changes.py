"""The change of a term's formula between two views, without subtracting its two values.

Those may be far larger than their difference, which float32 would then lose. So a polynomial is
taken apart down to the changes of the activities themselves, which are exact:

    Δ(a + b) = Δa + Δb        Δ(a b) = Δa b + a' Δb        where a' = a + Δa

Any other function is subtracted, element by element.
"""

from dataclasses import dataclass

import sympy
from sympy import Expr

from clengine.formula.guards import masked, without_overflow
from clengine.plan.calculus.frames import Frame
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.calculus.placing import (
    contract,
    is_of_units,
    meanings_in,
    of_leg,
    standing,
    weighted,
    with_features,
)
from clengine.system.definition import Term
from clengine.system.derive import products
from clengine.system.symbols import INTEGRAL, TIME, Array, Component, V, Variable, X, leg

HIGHEST_POWER = 4


@dataclass(frozen=True)
class Change:
    before: View
    after: View
    differences: dict[str, Activity]
    """For each group. Those of a group that has not moved are 0."""

    @classmethod
    def between(cls, lowering: Lowering, before: View, after: View) -> "Change":
        keep, differences = lowering.builder.keep, {}
        for name, old in before.seen.items():
            new = after.seen[name]
            differences[name] = Activity(
                keep("change", new.v - old.v), keep("change", new.x - old.x)
            )
        return cls(before, after, differences)


@dataclass(frozen=True)
class _Meanings:
    """What the symbols of a formula stand for. `changes` has only those that change."""

    old: dict[Expr, Expr]
    new: dict[Expr, Expr]
    changes: dict[Expr, Expr]

    def difference(self, formula: Expr) -> list[Expr]:
        """As summands."""
        changing = formula.free_symbols & self.changes.keys()
        if not changing:
            return []
        if formula in self.changes:
            return [self.changes[formula]]
        if formula.is_Add:
            return [part for summand in formula.args for part in self.difference(summand)]
        if formula.is_Mul:
            fixed, moving = formula.as_independent(*changing, as_Add=False)
            if fixed != 1:
                return [fixed.xreplace(self.old) * part for part in self.difference(moving)]
        if not formula.is_polynomial(*changing) or (formula.is_Pow and formula.exp > HIGHEST_POWER):
            return [formula.xreplace(self.new) - formula.xreplace(self.old)]
        factors = [formula.base] * int(formula.exp) if formula.is_Pow else formula.args
        return [
            sympy.Mul(*factors[:k]).xreplace(self.new)
            * sympy.Add(*self.difference(factor))
            * sympy.Mul(*factors[k + 1 :]).xreplace(self.old)
            for k, factor in enumerate(factors)
        ]


def contract_change(
    lowering: Lowering, change: Change, term: Term, frame: Frame, formula: Expr
) -> list[Expr]:
    """The summands of the change of `formula` over a frame."""
    has_moved = any(change.differences[name].v != 0 for name in term.groups)
    has_moved |= formula.has(TIME) and change.before.time != change.after.time
    if not has_moved and change.before.arrays == change.after.arrays:
        return []
    if term.summed:  # its energies are errors, and so are small
        earlier = contract(lowering, change.before, term, frame, formula)
        return [*contract(lowering, change.after, term, frame, formula), *(-s for s in earlier)]
    formula = without_overflow(masked(_with_integrals(lowering, term, formula)))
    old, new, changes = (
        meanings_in(lowering, view, term, frame, formula, [seen[name] for name in term.groups])
        for view, seen in (
            (change.before, change.before.seen),
            (change.after, change.after.seen),
            (change.after, change.differences),
        )
    )
    changes |= {each: new[each] - old[each] for each in (TIME, *formula.atoms(Array))}
    meanings = _Meanings(old, new, {s: changes[s] for s in old if old[s] != new[s]})
    summands = [formula]
    if is_of_units(term, formula):
        summands = [
            _with_changing_features(lowering, change, term, frame, product, meanings)
            for product in products(formula, len(term.groups))
        ]
    parts = [part for summand in summands for part in meanings.difference(summand)]
    return [
        lowering.builder.total(product, frame.over, frame.span)
        for product in weighted(lowering, frame, parts)
    ]


def _with_integrals(lowering: Lowering, term: Term, formula: Expr) -> Expr:
    """With `integral` written out, as it may be a polynomial."""
    integral = lowering.system.groups[term.groups[0]].activation.integral
    written = {INTEGRAL: integral}
    for symbol in formula.atoms(Component):
        if symbol.name == INTEGRAL.name:
            written[symbol] = integral.xreplace(
                {s: Component(s.name, symbol.place) for s in (X, V)}
            )
    return formula.xreplace(written)


def _with_changing_features(
    lowering: Lowering, change: Change, term: Term, frame: Frame, product: Expr, meanings: _Meanings
) -> Expr:
    """Each function of one leg, and its change, is computed once per unit. It gets a new symbol."""
    where = [standing(lowering, term, frame, k) for k in range(len(term.groups))]
    still = {}
    for k, name in enumerate(term.groups):
        if leg(k) not in meanings.changes:
            still[k] = change.before.seen[name]
            continue
        if not (mine := of_leg(product, k)):
            continue
        feature, symbol = sympy.Mul(*mine), Variable(f"feature {len(meanings.old)}")
        old, new, difference = (
            {leg(k): seen[name].v}
            for seen in (change.before.seen, change.after.seen, change.differences)
        )
        for known, value in (
            (meanings.old, feature.xreplace(old)),
            (meanings.new, feature.xreplace(new)),
            (meanings.changes, sympy.Add(*_Meanings(old, new, difference).difference(feature))),
        ):
            known[symbol] = lowering.builder.keep("feature", lowering.resolve(value)).xreplace(
                where[k]
            )
        product = sympy.Mul(symbol, *(f for f in sympy.Mul.make_args(product) if f not in mine))
    return with_features(lowering, product, still, where)
