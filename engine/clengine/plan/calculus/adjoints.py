"""The chain rule through fields.

The **adjoint** of a field is dE/d(field), counting all that is computed from it. A summand of
`out = Σ formula` passes the adjoint of `out` on to what it reads:

    adjoint of v[n]  +=  Σ_{summands whose index is n}  adjoint of out · d formula / dv

That is the backward rule of `system/incidence.py`, and the same solution serves. Under `max`,
only the winner passes it on. Under `logsumexp`, each summand does in proportion to its softmax.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import Where, exp
from clengine.formula.indices import clamped, flat_index
from clengine.plan.calculus.fields import (
    Summands,
    arranged,
    by_component,
    channel_last,
    flattened,
    image_axes,
    in_order,
    shaped_value,
)
from clengine.plan.calculus.frames import sorted_by_unit
from clengine.plan.calculus.lowering import Lowering, View
from clengine.plan.ir.statements import Scope, axes_of
from clengine.system import incidence
from clengine.system.definition import Field
from clengine.system.parts import Group
from clengine.system.symbols import Array, Axis, leg


class Adjoints:
    """Of one view. Each is computed when it is first asked for."""

    def __init__(self, lowering: Lowering, view: View, of_terms: Callable[[str], Expr]) -> None:
        """`of_terms` gives the slope of the terms on a field."""
        self.lowering, self.view, self.of_terms = lowering, view, of_terms
        self.system, self.builder = lowering.system, lowering.builder
        self._known: dict[str, Expr] = {}

    def through_fields(self, name: str) -> Expr:
        """The slope that reaches each unit of a group through the fields that read it."""
        group = self.system.groups[name]
        flat, shaped = self._passed_back(group)
        if shaped != 0:
            axes = image_axes(name, group.shape)
            shaped = self.builder.copy("adjoint", shaped, in_order(shaped, channel_last(axes)))
            flat += flattened(self.lowering, shaped, axes, group.axis)
        return self.builder.keep("adjoint", flat)

    def of_field(self, name: str) -> Expr:
        """Over the field's own axes."""
        if name not in self._known:
            self._known[name] = self._of_field(self.system.groups[name])
        return self._known[name]

    def _of_field(self, group: Group) -> Expr:
        assert group.field
        axes = group.field.axes
        if len(axes) == 1:
            value = self.of_terms(group.name) + self.through_fields(group.name)
            stored = self.system.state_axes(group.name)
            return (
                value
                if value == 0
                else self.builder.copy("adjoint", value, in_order(value, stored))
            )
        flat, shaped = self._passed_back(group)
        flat = self.builder.keep("adjoint", flat + self.of_terms(group.name))
        value = shaped.xreplace(dict(zip(image_axes(group.name, group.shape), axes, strict=True)))
        value += flat.xreplace({group.axis: flat_index(axes)})
        if value == 0:
            return value
        readers = [f for f in self.system.fields.values() if group.name in f.term.groups]
        is_sparse = flat == 0 and all(each.reduce == "max" or each.winner_of for each in readers)
        target = self.builder.declare(
            "adjoint",
            in_order(value, channel_last(axes)),
            Scope.TEMPORARY,
            "sparse" if is_sparse else "real",
        )
        return self.builder.assign(target, value)

    def signals(self, symbol: Array) -> Iterator[tuple[Field, Expr, tuple[Axis, ...]]]:
        """For each use of a parameter in a field: a summand of dE/dθ, and the axes that it has."""
        for name, field in self.system.fields.items():
            if symbol not in field.arrays or self.of_field(name) == 0:
                continue
            summands = Summands(self.lowering, self.view, field)
            if field.offset.has(symbol):
                slope = self.lowering.resolve(field.offset.diff(symbol), self.view)
                yield field, slope * self.of_field(name), field.axes
            if any(formula.has(symbol) for formula in field.formulas):
                summand, mask = self._summand(name, summands, symbol)
                yield field, Where(mask, summand, 0), field.term.axes

    def _passed_back(self, source: Group) -> tuple[Expr, Expr]:
        """From all that read `source`: a part over its units, and one over its `image_axes`."""
        flat, shaped = sympy.S.Zero, sympy.S.Zero
        for name, field in self.system.fields.items():
            if source.name not in field.term.groups or self.of_field(name) == 0:
                continue
            summands = Summands(self.lowering, self.view, field)
            for k, access in enumerate(field.term.legs):
                if access.group != source.name:
                    continue
                if len(access.indices) > 1:
                    axes = image_axes(source.name, access.shape)
                    shaped += self._gathered(name, summands, k, leg(k), axes)
                    continue
                parts = [
                    self._gathered(name, summands, k, variable, (source.axis,))
                    for variable in source.components_of(leg(k))
                ]
                flat += by_component(source, parts)
        return flat, shaped

    def _summand(self, name: str, summands: Summands, variable: Expr) -> tuple[Expr, Expr]:
        """The adjoint times the derivative of one summand, and its mask."""
        group, field = self.system.groups[name], summands.field
        total, mask = sympy.S.Zero, sympy.S.One
        for place, formula in enumerate(field.formulas):
            adjoint = self.of_field(name).xreplace({group.component: sympy.Integer(place)})
            slope, mask = summands.placed(formula.diff(variable))
            total += self.share(name, summands, formula, adjoint * slope)
        return total, mask

    def share(self, name: str, summands: Summands, formula: Expr, value: Expr) -> Expr:
        """`value` times the derivative of a field by one of its summands."""
        field = summands.field
        if field.reduce == "max":
            return summands.if_winner(name, value)
        if field.reduce == "logsumexp":
            whole = shaped_value(self.view, name, field)
            whole -= self.lowering.resolve(field.offset, self.view)
            return value * exp(summands.placed(formula)[0] - whole)
        return value

    def _gathered(
        self, name: str, summands: Summands, k: int, variable: Expr, targets: tuple[Axis, ...]
    ) -> Expr:
        """For each value of `targets`: the sum over the summands whose leg `k` stands there."""
        term = summands.field.term
        access = term.legs[k]
        summand, _ = self._summand(name, summands, variable)
        if summand == 0:
            return summand
        others = [each for j, each in enumerate(term.legs) if j != k]
        exists = (incidence.exists(replace(term, legs=(each,)), None, 0) for each in others)
        summand = Where(sympy.Mul(*exists), summand, 0)
        axes = term.axes
        if len(targets) > 1:
            summand, axes = self._summed_over_channels(summands, k, summand)
        # A field may sum along the very axis of its source, so the unknowns are solved for copies.
        copies = tuple(Axis(f".target{j}", axis.size) for j, axis in enumerate(targets))
        equations = zip(access.indices, copies, strict=True)
        solved, condition, listed = incidence.solution(equations, set(axes))
        over = tuple(axis for axis in axes if axis not in solved)
        meanings = {axis: clamped(value, axis.size) for axis, value in solved.items()}
        span = None
        if listed:
            span, entry, meanings = sorted_by_unit(self.lowering, term, k, copies[0])
            over = (entry, *(axis for axis in over if axis != listed.axis))
        summand = Where(condition, summand.xreplace(meanings), 0)
        if span:
            total = self.builder.reduce("passed", summand, over[1:])
            total = self.builder.reduce("passed", total, over[:1], span=span)
        else:
            factor, rest = summand.as_independent(*over, as_Add=False) if over else (1, summand)
            kept = tuple(a for a in in_order(rest, channel_last(copies)) if a not in over)
            total = factor * self.builder.reduce("passed", rest, over, axes=kept)
        return total.xreplace(dict(zip(copies, targets, strict=True)))

    def _summed_over_channels(
        self, summands: Summands, k: int, summand: Expr
    ) -> tuple[Expr, tuple[Axis, ...]]:
        """The axes that a leg does not see are summed first, so that no work goes to its borders.

        For a convolution that is one matrix product, after which each pixel adds up its windows.
        Returns the new summand, and the axes that are left.
        """
        field = summands.field
        seen = {axis for index in field.term.legs[k].indices for axis in axes_of(index)}
        unseen = tuple(axis for axis in field.term.axes if axis not in seen)
        if all(axis.size == 1 for axis in unseen):
            return summand, field.term.axes
        left = tuple(a for a in (*channel_last(field.axes), *summands.over) if a in seen)
        summand = arranged(self.lowering, summand, left, unseen)
        axes = tuple(axis for axis in in_order(summand, left) if axis not in unseen)
        windows = self.builder.reduce("windows", summand, unseen, axes=axes)
        return windows, left
