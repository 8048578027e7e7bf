"""The values of fields, from the activities of a view.

    out[axes] = reduce_over formula(v0[indices], v1[indices], ...) + offset

Terms read a field flat, as they read a group. A field with several axes also has a **shaped**
value, in which an image is stored with its channel last. A convolution then runs along whole
vectors of channels, whatever its stride and padding.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace

import sympy
from sympy import Expr

from clengine.formula.functions import AtMost, Where, exp
from clengine.formula.guards import masked
from clengine.formula.indices import Lookup, clamped, extent, flat_index, in_range
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.ir.statements import Ref, Scope, axes_of, refs_in
from clengine.plugin.terms import Access
from clengine.system.definition import Field
from clengine.system.parts import Group
from clengine.system.symbols import TIME, Array, Axis, Component, leg


def with_fields(lowering: Lowering, view: View, names: Iterable[str] | None = None) -> View:
    """With these fields computed anew, or with all. What nothing reads is dropped later."""
    fields = lowering.system.fields
    if not fields:
        return view
    view = replace(view, seen=dict(view.seen), inner=dict(view.inner))
    if names is None:
        names = list(fields)
    for name in names:
        _compute(lowering, view, lowering.system.groups[name], fields[name])
    return view


def shaped_key(name: str) -> str:
    return f"{name}.shaped"


def winner_key(name: str) -> str:
    return f"{name}.winner"


def channel_last(axes: tuple[Axis, ...]) -> tuple[Axis, ...]:
    return (*axes[1:], axes[0]) if len(axes) == 3 else axes


def in_order(value: Expr, last: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """Axes for a buffer that holds `value`. Any others, such as a path's or a batch's, lead."""
    return (*(axis for axis in axes_of(value) if axis not in last), *last)


def shaped_value(view: View, name: str, field: Field) -> Expr:
    """Over the field's own axes."""
    return view.inner[shaped_key(name)] if len(field.axes) > 1 else view.seen[name].v


def rank_in_window(field: Field) -> Expr:
    """It falls from the first summand to 1 at the last, so the first of equal maxima ranks top."""
    return math.prod(axis.size for axis in field.over) - flat_index(field.over)


def by_component(group: Group, values: list[Expr]) -> Expr:
    *others, whole = values
    for place, value in enumerate(others):
        assert group.component is not None
        whole = Where(group.component - place, whole, value)
    return whole


def flattened(lowering: Lowering, value: Expr, axes: tuple[Axis, ...], flat: Axis) -> Ref:
    """A value over `axes`, row by row along one axis."""
    leading = in_order(value, axes)[: -len(axes)]
    result = lowering.builder.declare("flat", (*leading, flat), Scope.TEMPORARY)
    lowering.builder.assign(result.xreplace({flat: flat_index(axes)}), value)
    return result


def _compute(lowering: Lowering, view: View, group: Group, field: Field) -> None:
    builder, name, stored = lowering.builder, group.name, channel_last(field.axes)
    if field.target_of:
        axis = lowering.system.groups[field.target_of].axis
        value = view.targets.get(field.target_of, sympy.S.Zero).xreplace({axis: group.axis})
    else:
        summands = Summands(lowering, view, field)
        parts = [_reduced(lowering, view, name, summands, formula) for formula in field.formulas]
        value = by_component(group, parts) + lowering.resolve(field.offset, view)
    if len(field.axes) > 1:
        shaped = view.inner[shaped_key(name)] = builder.copy(
            "shaped", value, in_order(value, stored)
        )
        value = flattened(lowering, shaped, field.axes, group.axis)
    else:
        value = builder.copy("field", value, in_order(value, lowering.system.state_axes(name)))
    view.seen[name] = Activity(value, value)


def _reduced(
    lowering: Lowering, view: View, name: str, summands: "Summands", formula: Expr
) -> Expr:
    builder, field = lowering.builder, summands.field
    stored, over = channel_last(field.axes), summands.over
    summand, mask = summands.placed(formula)
    summand = arranged(lowering, summand, stored, over)
    if not over:
        return Where(mask, summand, 0)
    axes = in_order(summand, (*over, *stored))
    axes = tuple(axis for axis in axes if axis not in over)
    if field.reduce == "sum":
        factor, rest = summand.as_independent(*over, as_Add=False)
        return factor * builder.reduce("sum", Where(mask, rest, 0), over, axes=axes)
    summand = Where(mask, summand, -sympy.oo)
    if field.reduce == "logsumexp" or not isinstance(summand, Ref):
        summand = builder.copy("summand", summand, in_order(summand, _stored(field, over)))
    top = builder.reduce("top", summand, over, "signed_max", axes=axes)
    if field.reduce == "logsumexp":
        return top + sympy.log(builder.reduce("sum", exp(summand - top), over, axes=axes))
    rank = Where(AtMost(top, summand), rank_in_window(field), 0)
    view.inner[winner_key(name)] = builder.reduce("winner", rank, over, "max", axes=axes)
    return top


def _stored(field: Field, over: tuple[Axis, ...]) -> tuple[Axis, ...]:
    """Of an array with an entry for each summand: the longer kind of axis goes last."""
    stored = channel_last(field.axes)
    return (*over, *stored) if stored[-1].size > 1 else (*stored, *over)


def arranged(
    lowering: Lowering, summand: Expr, axes: tuple[Axis, ...], over: tuple[Axis, ...]
) -> Expr:
    """A kernel serves every place of an image, so it is worth a copy that runs along `axes[-1]`."""
    changes = {}
    for ref in sorted(refs_in(summand), key=str):
        is_reused = any(axis not in ref.index for axis in axes if axis.size > 1)
        is_plain = all(index in (*axes, *over) for index in ref.index)
        if is_plain and is_reused and axes[-1] in ref.index[:-1]:
            order = tuple(axis for axis in (*over, *axes) if axis in ref.index)
            changes[ref] = lowering.builder.copy("arranged", ref, order)
    return summand.xreplace(changes)


@dataclass(frozen=True)
class _Read:
    """What one leg of a summand reads."""

    entry: Expr
    exists: Expr
    is_padded: bool = False
    """Whether the entry is 0 where it does not exist."""


class Summands:
    """The formulas of a field for one value of all its axes, in entries of buffers."""

    def __init__(self, lowering: Lowering, view: View, field: Field) -> None:
        self.lowering, self.view, self.field = lowering, view, field
        self._reads: dict[int, _Read] = {}

    @property
    def over(self) -> tuple[Axis, ...]:
        """The summed axes, with an image's channel last."""
        images = [access for access in self.field.term.legs if len(access.shape) == 3]
        return tuple(
            sorted(self.field.over, key=lambda a: any(i.indices[0].has(a) for i in images))
        )

    def placed(self, formula: Expr) -> tuple[Expr, Expr]:
        """The formula, and a mask that is 0 for the summands that do not count."""
        path, formula, mask = self.lowering.system.path, masked(formula), sympy.S.One
        meanings = {TIME: path.axis * path.dt if path else self.view.time}
        for k, access in enumerate(self.field.term.legs):
            read = self._read(k)
            meanings[leg(k)] = read.entry
            for part in formula.atoms(Component):
                if part.name == leg(k).name:
                    component = self.lowering.system.groups[access.group].component
                    meanings[part] = read.entry.xreplace({component: sympy.Integer(part.place)})
            vanishes = self.field.reduce == "sum" and formula.xreplace({leg(k): sympy.S.Zero}) == 0
            if not (read.is_padded and vanishes):
                mask *= read.exists
        arrays = {array: self.lowering.resolve(array, self.view) for array in formula.atoms(Array)}
        summand = self.lowering.resolve(formula.xreplace(meanings | arrays))
        if self.field.winner_of:
            summand = self.if_winner(self.field.winner_of, summand)
        return summand, mask

    def if_winner(self, name: str, value: Expr) -> Expr:
        """0 for all summands but the one that is the maximum of the field `name`."""
        return Where(self.view.inner[winner_key(name)] - rank_in_window(self.field), 0, value)

    def _read(self, k: int) -> _Read:
        if k not in self._reads:
            access = self.field.term.legs[k]
            exists = sympy.Mul(*map(in_range, access.indices, access.shape))
            if len(access.indices) > 1:
                self._reads[k] = _Read(self._from_image(access), exists, is_padded=True)
            else:
                self._reads[k] = _Read(self._from_flat(k, access), exists)
        return self._reads[k]

    def _from_flat(self, k: int, access: Access) -> Expr:
        (index,), (size,) = access.indices, access.shape
        if isinstance(index, Lookup):
            name, entries = f"{self.field.term.name}:end{k}", index.table.read
            index = self.lowering.table(name, index.axis.size, entries).at(index.axis)
        else:
            index = clamped(index, size)
        axis = self.lowering.system.groups[access.group].axis
        return self.view.seen[access.group].v.xreplace({axis: index})

    def _from_image(self, access: Access) -> Expr:
        """It is read from a shaped array, with zeros around it as far as the indices reach."""
        source = self.lowering.system.groups[access.group]
        reaches = [extent(index) for index in access.indices]
        firsts = [min(low, 0) for low, _ in reaches]
        lasts = [max(high, size - 1) for (_, high), size in zip(reaches, access.shape, strict=True)]
        axes = image_axes(source.name, [b - a + 1 for a, b in zip(firsts, lasts, strict=True)])
        places = [axis + first for axis, first in zip(axes, firsts, strict=True)]
        inside = list(map(clamped, places, access.shape))
        if source.field and len(source.field.axes) > 1:
            value = shaped_value(self.view, source.name, source.field)
            value = value.xreplace(dict(zip(source.field.axes, inside, strict=True)))
        else:
            unit = flat_index(inside, access.shape)
            value = self.view.seen[source.name].v.xreplace({source.axis: unit})
        value = Where(sympy.Mul(*map(in_range, places, access.shape)), value, 0)
        if not (isinstance(value, Ref) and value.index[-len(axes) :] == channel_last(axes)):
            value = self.lowering.once("image", value, in_order(value, channel_last(axes)))
        shifted = (index - first for index, first in zip(access.indices, firsts, strict=True))
        return value.xreplace(dict(zip(axes, shifted, strict=True)))


def image_axes(name: str, shape: Iterable[int]) -> tuple[Axis, ...]:
    return tuple(Axis(f"{name}.axis{k}", size) for k, size in enumerate(shape))
