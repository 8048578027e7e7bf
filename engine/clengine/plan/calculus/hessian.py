"""The Hessian of the energy in all free units, as entries of a symmetric matrix.

A unit moves in `x`, and its slope is dE/dv. With `D = dv/dx`, the derivative of the slopes by `x`
is `leak + H D`, where `H` is the Hessian in `v` apart from the leak. The similar matrix is listed:

    S = leak + sqrt(D) H sqrt(D)

So `S y = -sqrt(D) dE/dv` gives Newton's step as `y / sqrt(D)`, and `S` is positive at a minimum.
"""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.functions import Larger, Where, absolute
from clengine.formula.guards import masked
from clengine.formula.indices import flat_index
from clengine.plan.calculus.energy import Fixed, Operator, by_alias, sum_over_incident, surroundings
from clengine.plan.calculus.frames import elements
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.calculus.placing import meanings_in, placed, standing
from clengine.plan.calculus.subsets import gathered, index_in_root, membership
from clengine.plan.ir.statements import Ref, axes_of
from clengine.system import derive
from clengine.system.definition import Term
from clengine.system.parts import Group
from clengine.system.symbols import Axis, Component, X, leg

Entries = tuple[Expr, Expr, Expr]
"""Rows, columns and values, over some axes. Entries at one place add up."""


def counted_over(axes: tuple[Axis, ...], entries: Entries) -> Entries:
    """The sum of `entries` over some axes, of which they may lack a few."""
    row, column, value = entries
    present = axes_of(sympy.Tuple(*entries))
    return row, column, value * math.prod(axis.size for axis in axes if axis not in present)


@dataclass(frozen=True)
class _Source:
    """One component of one leg in a summand of a drive."""

    drive: Expr
    position: Expr
    scale: Expr
    slope: Expr
    """Of the summand."""


class Hessian:
    """Numbers the unknowns, point by point. Its dicts are by group, with a value for each unit."""

    def __init__(self, lowering: Lowering, view: View, own: dict[str, Activity]) -> None:
        self.lowering, self.system, self.view, self.own = lowering, lowering.system, view, own
        groups, keep = self.system.groups, lowering.builder.keep
        sizes = (groups[name].axis.size * groups[name].width for name in own)
        *starts, self.at_a_point = itertools.accumulate(sizes, initial=0)
        self.first = dict(zip(own, starts, strict=True))
        self.size = self.at_a_point * (self.system.path.axis.size if self.system.path else 1)
        self.unknown = Axis(".unknown", self.size)
        self.rows = {name: self.position(groups[name], {}) for name in own}
        self.steepness, self.scales, self.slopes, self.leaks, self.diagonal = {}, {}, {}, {}, {}
        for name, activity in own.items():
            steepness = groups[name].activation.function.diff(X).xreplace({X: activity.x})
            self.steepness[name] = steepness = keep("steepness", steepness)
            # A saturated unit has no effect on others, but its own x must still be solved for.
            if not steepness.is_Number:
                steepness = Larger(steepness, self.system.epsilon**2)
            self.scales[name] = keep("scale", sympy.sqrt(steepness))
            self.slopes[name] = keep("slope", self.around(name, derive.slope))
            self.leaks[name] = keep("leak", self.around(name, derive.leak))
            curvature = self.around(name, derive.curvature)
            self.diagonal[name] = keep("diagonal", self.leaks[name] + steepness * curvature)

    def around(self, name: str, operator: Operator) -> Expr:
        return sum_over_incident(self.lowering, self.view, name, operator, self.own.get(name))

    def joined(self, label: str, values: dict[str, Expr]) -> Ref:
        """As one vector over all unknowns."""
        vector = self.lowering.builder.declare(label, (self.unknown,))
        for name, row in self.rows.items():
            self.lowering.builder.assign(vector.buffer.at(row), values[name])
        return vector

    def by_group(self, vector: Ref) -> dict[str, Expr]:
        return {name: vector.buffer.at(row) for name, row in self.rows.items()}

    def position(self, group: Group, at: Fixed) -> Expr:
        path, within = (
            self.system.path,
            index_in_root(self.lowering, group, group.axis) * group.width,
        )
        within += self.first[group.root or group.name] + (group.component or 0)
        point = path.axis if path else 0
        if path and path.ends == "periodic":
            # Folding the ring flat (0, last, 1, ...) keeps neighbours within two places.
            point = self.lowering.by_point(
                "folded", point, lambda k: np.minimum(2 * k, 2 * k[::-1] + 1)
            )
        return (point * self.at_a_point + within).xreplace(at)

    def scales_of(self, movable: dict[str, Expr]) -> dict[str, Expr]:
        return {
            name: self.lowering.builder.keep(
                "scale", Where(self._is_hidden(name), 0, Where(movable[name], scale, 0))
            )
            for name, scale in self.scales.items()
        }

    def couplings(self, movable: dict[str, Expr]) -> list[Entries]:
        """All but the diagonal. A unit that is not `movable` has none."""
        scales = self.scales_of(movable)
        found: list[Entries] = []
        for name in filter(self._is_seen, scales):
            group = self.system.groups[name]
            for place in range(group.width):
                at = {group.component: sympy.Integer(place)} if group.component else {}
                for alias, _ in by_alias(self.lowering, name, at):
                    found += self._couplings(self.system.groups[alias], at, scales)
        for term in self.system.terms:
            if term.work == 0:
                found += self._between_sources(term, scales)
        return [entries for entries in found if entries[2] != 0]

    def _between_sources(self, term: Term, scales: dict[str, Expr]) -> Iterator[Entries]:
        """Two summands of a drive `h[j] = Σ_i s[i,j]` couple their units by `s' s' d²E/dh_j²`."""
        lowering, builder = self.lowering, self.lowering.builder
        sources = list(self._sources(term, scales))
        if not sources:
            return
        totals = {drive: sympy.Dummy(real=True) for drive in derive.drives_in(term.energy)}
        energy, back = term.energy.xreplace(totals), {h: drive for drive, h in totals.items()}
        outer = elements(lowering, term)
        other = {axis: Axis(f"{axis.name}.other", axis.size) for axis in term.summed}
        # What one summand gives by itself is among the couplings of its element.
        is_apart = sympy.Add(*(absolute(axis - second) for axis, second in other.items()))
        for one, two in itertools.product(sources, repeat=2):
            formula = energy.diff(totals[one.drive], totals[two.drive]).xreplace(back)
            curvature = sympy.Add(*placed(lowering, self.view, term, outer, formula))
            curvature = builder.keep("curvature", curvature / lowering.path_dt)
            row, column = one.position, two.position.xreplace(other)
            scale = Where(is_apart, one.scale * two.scale.xreplace(other), 0)
            alike = tuple(a for a in outer.over if not sympy.Tuple(row, column, scale).has(a))
            value = builder.total(one.slope * two.slope.xreplace(other) * curvature, alike)
            yield row, column, Where(scale, scale * value, 0)

    def _sources(self, term: Term, scales: dict[str, Expr]) -> Iterator[_Source]:
        lowering = self.lowering
        for k in term.inner_legs:
            group = self.system.groups[term.groups[k]]
            if not self._is_seen(group.root or group.name):
                continue
            inner = elements(lowering, term, is_inner=True)
            seen = [self.view.seen[name] for name in term.groups]
            scale = gathered(lowering, group, scales[group.root or group.name])
            parts = enumerate(group.components_of(leg(k)))
            for (place, part), drive in itertools.product(parts, derive.drives_in(term.energy)):
                if (slope := masked(drive.args[0].diff(part))) == 0:
                    continue
                there = standing(lowering, term, inner, k)
                there |= {group.component: sympy.Integer(place)} if group.component else {}
                slope = slope.xreplace(meanings_in(lowering, self.view, term, inner, slope, seen))
                slope = Where(inner.mask, lowering.resolve(slope), 0)
                yield _Source(drive, self.position(group, there), scale.xreplace(there), slope)

    def _is_seen(self, name: str) -> bool:
        """Whether it moves, and others feel that. Under a soft clamp they see its target."""
        return name in self.own and (
            self.view.seen[name] == self.own[name] or self.system.groups[name].hold is None
        )

    def _is_hidden(self, name: str) -> Expr:
        """Not 0 for the units of a group that a soft clamp on a subset hides from the others."""
        if self.view.seen[name] == self.own[name]:
            return sympy.S.Zero
        subsets = [each for each in self.system.aliases(name)[1:] if each.name in self.view.targets]
        return sympy.Add(*(membership(self.lowering, each)[0] for each in subsets if each.hold))

    def _couplings(self, group: Group, at: Fixed, scales: dict[str, Expr]) -> Iterator[Entries]:
        lowering, view = self.lowering, self.view

        def scale_of(each: Group) -> Expr:
            return gathered(lowering, each, scales[each.root or each.name])

        mine = None if group.root else self.own.get(group.name)
        for term, frame, formula in surroundings(lowering, view, group.name, at):
            by_entry = {group.axis: frame.span.owners.at(frame.over[0])} if frame.span else {}
            for k, other in enumerate(self.system.groups[name] for name in term.groups):
                if not self._is_seen(other.root or other.name):
                    continue
                for place in range(other.width):
                    variable = Component(leg(k).name, place) if other.component else leg(k)
                    if variable == leg(frame.own):
                        continue
                    mixed = derive.mixed(formula, leg(frame.own), variable)
                    there = standing(lowering, term, frame, k)
                    there |= {other.component: sympy.Integer(place)} if other.component else {}
                    value = sympy.Add(*placed(lowering, view, term, frame, mixed, mine))
                    scale = scale_of(group).xreplace(at) * scale_of(other).xreplace(there)
                    if k in term.inner_legs:  # a summand beyond its group counts as 0
                        exists = elements(lowering, term, is_inner=True).mask.xreplace(frame.values)
                        scale = Where(exists, scale, 0)
                    value = Where(scale, scale * value / lowering.path_dt, 0)
                    found = self.position(group, at), self.position(other, there), value
                    row, column, value = (part.xreplace(by_entry) for part in found)
                    row, column, value = counted_over(frame.over, (row, column, value))
                    yield row, column, self._with_shared_sums(value, other.width)

    def _with_shared_sums(self, value: Expr, width: int) -> Expr:
        """A sum over components, as in a length, recurs in all `width**2` entries of a pair."""
        if width < 3:
            return value

        def shared(part: Expr) -> Expr:
            if part.is_Atom or isinstance(part, Ref):
                return part
            if part.is_Add and len(part.args) >= width:
                return self.lowering.builder.keep("sum", part)
            return part.func(*map(shared, part.args))

        return shared(value)

    @property
    def half_width(self) -> int:
        """Of the band that holds all entries."""
        system, size = self.system, self.size
        lags = {access.lag for term in system.terms for access in term.legs}
        if not system.path or not lags <= {0, -1}:
            return size - 1
        if lags == {0}:
            return self.at_a_point - 1
        neighbours = 2 if system.path.ends == "periodic" else 1
        # An action joins only the components of one unit. Any other term may join all.
        reach = max(group.width for group in system.groups.values())
        if any(access.lag != 0 for t in system.terms if not t.is_action for access in t.legs):
            reach = self.at_a_point
        return min(size - 1, neighbours * self.at_a_point + reach - 1)

    def banded(self, entries: list[Entries], border: int = 0) -> Ref:
        """In LAPACK's band storage, with room for the factors. A `border` has full rows."""
        builder, size = self.lowering.builder, self.size + border
        half = size - 1 if border else self.half_width
        band = builder.variable("band", 0, (Axis(".row", size), Axis(".diagonal", 3 * half + 1)))
        for row, column, value in entries:
            builder.assign(band.buffer.at(column, 2 * half + row - column), value, adds=True)
        return band

    def listed(self, entries: list[Entries]) -> Ref:
        """As a list of rows, one of columns and one of values. Returns the values."""
        builder = self.lowering.builder
        axes = [axes_of(sympy.Tuple(*each)) for each in entries]
        *starts, count = itertools.accumulate(
            (math.prod(a.size for a in own) for own in axes), initial=0
        )
        place = Axis(".entry", count)
        listed = builder.declare("hessian", (Axis(".part", 3), place)).buffer
        for each, own, start in zip(entries, axes, starts, strict=True):
            for part, value in enumerate(each):
                builder.assign(listed.at(part, start + flat_index(own)), value)
        return listed.at(2, place)
