"""The Hessian of the energy in all free units, as entries of a symmetric matrix.

A unit moves in `x`, and its slope is dE/dv. With `D = dv/dx`, the derivative of the slopes by `x`
is `leak + H D`, where `H` is the Hessian in `v` apart from the leak. The similar matrix is listed:

    S = leak + sqrt(D) H sqrt(D)

So `S y = -sqrt(D) dE/dv` gives Newton's step as `y / sqrt(D)`, and `S` is positive at a minimum.
"""

import itertools
import math
from collections.abc import Iterator

import numpy as np
import sympy
from sympy import Expr

from clengine.errors import SpecError
from clengine.formula.functions import Larger, Where
from clengine.formula.indices import flat_index
from clengine.plan.calculus.energy import Fixed, Operator, by_alias, sum_over_incident, surroundings
from clengine.plan.calculus.frames import frames
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.calculus.placing import placed, standing
from clengine.plan.calculus.subsets import gathered, index_in_root
from clengine.plan.ir.statements import Ref, axes_of
from clengine.system import derive
from clengine.system.definition import Term
from clengine.system.parts import Group
from clengine.system.symbols import Axis, Component, V, X, leg, twin

Entries = tuple[Expr, Expr, Expr]
"""Rows, columns and values, over some axes. Entries at one place add up."""


def counted_over(axes: tuple[Axis, ...], entries: Entries) -> Entries:
    """The sum of `entries` over some axes, of which they may lack a few."""
    row, column, value = entries
    present = axes_of(sympy.Tuple(*entries))
    return row, column, value * math.prod(axis.size for axis in axes if axis not in present)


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
            name: self.lowering.builder.keep("scale", Where(movable[name], scale, 0))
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
            sources = (self.system.root_of(term.groups[k]).name for k in term.inner_legs)
            if term.work == 0 and any(map(self._is_seen, sources)):
                found.append(self._between_sources(term, scales))
        return [entries for entries in found if entries[2] != 0]

    def _between_sources(self, term: Term, scales: dict[str, Expr]) -> Entries:
        """Two units that feed one sum `h` are coupled by `Σ_j w[i,j] w[k,j] d²E/dh_j²`."""
        if not term.is_projection:
            raise SpecError(f"the Hessian of {term.name!r} needs the units in its drive held.")
        lowering, system = self.lowering, self.system
        source, target = (system.groups[name] for name in term.groups)
        (drive,), total = term.energy.atoms(derive.Drive), sympy.Dummy(real=True)
        formula = term.energy.xreplace({drive: total}).diff(total, 2).xreplace({total: drive})
        (frame,) = frames(lowering, term, formula, target.name, target.axis, system.point)
        curvature = sympy.Add(*placed(lowering, self.view, term, frame, formula))
        curvature = lowering.builder.keep("curvature", curvature / lowering.path_dt)
        other = {source.axis: twin(source.axis, 1)}
        weight = lowering.resolve(drive.args[0].diff(V))
        value = lowering.builder.total(weight * weight.xreplace(other) * curvature, (target.axis,))
        scale = gathered(lowering, source, scales[source.root or source.name])
        scale = Where(source.axis - other[source.axis], scale * scale.xreplace(other), 0)
        return (
            self.position(source, {}),
            self.position(source, other),
            Where(scale, scale * value, 0),
        )

    def _is_seen(self, name: str) -> bool:
        """Whether it moves, and others feel that. Under a soft clamp they see its target."""
        return name in self.own and self.view.seen[name] == self.own[name]

    def _couplings(self, group: Group, at: Fixed, scales: dict[str, Expr]) -> Iterator[Entries]:
        lowering, view = self.lowering, self.view

        def scale_of(each: Group) -> Expr:
            return gathered(lowering, each, scales[each.root or each.name])

        mine = None if group.root else self.own.get(group.name)
        for term, frame, formula in surroundings(lowering, view, group.name, at):
            by_entry = {group.axis: frame.span.owners.at(*frame.over)} if frame.span else {}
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

    def banded(self, entries: list[Entries]) -> Ref:
        """In LAPACK's band storage, with room for the factors."""
        builder, half = self.lowering.builder, self.half_width
        band = builder.variable("band", 0, (self.unknown, Axis(".diagonal", 3 * half + 1)))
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
