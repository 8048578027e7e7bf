"""One step of Newton's method on all free units."""

import itertools
import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.functions import Below, Where, absolute
from clengine.plan.energy import Fixed, Operator, by_alias, local, surroundings
from clengine.plan.ir import Buffer, Solve, SolveSparse, axes_of, flat_index
from clengine.plan.network import Activity, Network, View
from clengine.plan.placing import placed, standing
from clengine.plan.subsets import gathered, unit_of
from clengine.system import derive
from clengine.system.derive import slope
from clengine.system.parts import Group, Structure, System
from clengine.system.symbols import Axis, Component, X, leg

# A matrix worse than this leaves fewer than about three digits of a solution.
WORST_CONDITION = {"float64": 1e12, "float32": 1e5}
# With fewer unknowns, a dense factorisation is done before a sparse one has begun.
LEAST_SPARSE = 150

Entries = tuple[Expr, Expr, Expr]
"""Rows, columns and values, over some axes. Entries at one place add up."""


@dataclass(frozen=True)
class Step:
    changes: dict[str, Expr]
    """Of `u`, by group. They are NaN if the Hessian is `singular`."""
    singular: Expr
    hessian: Buffer | None = None
    """Where it is sparse: its entries, so that later phases can share its factors."""


def step(network: Network, view: View, own: dict[str, Activity], earlier: Buffer | None) -> Step:
    system, script = network.system, network.script
    if not own:
        return Step({}, sympy.S.Zero)
    equations = _Equations(network, view, own)
    size = equations.size
    unknown = Axis(".unknown", size)
    sides = script.declare("sides", (Axis(".side", 2), unknown)).buffer
    rows = {name: equations.position(system.groups[name], {}) for name in own}
    for name, row in rows.items():
        force = -local(network, view, name, slope, own[name])
        script.assign(sides.at(0, row), network.unless_pinned(view, name, force, 0))
    # How much the solve magnifies an arbitrary vector estimates the condition number.
    arbitrary = np.random.default_rng(0).uniform(-1, 1, size)
    probe = network.table(f"probe{size}", size, lambda edges: arbitrary, "real")
    script.assign(sides.at(1, unknown), probe.at(unknown))
    entries = [each for name in own for each in equations.hessian(name) if each[2] != 0]
    on_edges = any(term.structure is Structure.EDGES for term in system.terms)
    if on_edges and size >= LEAST_SPARSE:
        hessian, norm = _listed(network, entries)
        script.emit(SolveSparse(hessian, earlier or hessian, sides))
    else:
        hessian, (band, norm) = None, _banded(network, entries, size, _half_width(system, size))
        script.emit(Solve(band, sides))
    growth = script.largest((absolute(sides.at(1, unknown)), (unknown,)))
    regular = script.copy("regular", Below(norm * growth, WORST_CONDITION[system.dtype]))
    changes = {
        name: Where(regular, sides.at(0, row), sympy.nan)
        / network.resolve(system.groups[name].gain)
        for name, row in rows.items()
    }
    return Step(changes, Below(norm, sympy.oo) * (1 - regular), hessian)


def _half_width(system: System, size: int) -> int:
    structures = {term.structure for term in system.terms}
    if not system.path or Structure.DELAY in structures:
        return size - 1
    neighbours = (Structure.LINK in structures) * (2 if system.path.ends == "periodic" else 1)
    components = max(group.width for group in system.groups.values())
    at_a_point = size // system.path.axis.size
    return min(size - 1, neighbours * at_a_point + components - 1 if neighbours else at_a_point - 1)


def _banded(network: Network, entries: list[Entries], size: int, half: int) -> tuple[Buffer, Expr]:
    """LAPACK's band storage, and the largest entry."""
    band = network.script.variable(
        "band", 0, (Axis(".unknown", size), Axis(".diagonal", 3 * half + 1))
    )
    for row, column, value in entries:
        network.script.assign(band.buffer.at(column, 2 * half + row - column), value, adds=True)
    return band.buffer, network.script.largest((absolute(band), band.index))


def _listed(network: Network, entries: list[Entries]) -> tuple[Buffer, Expr]:
    """A list of rows, one of columns and one of values, and the largest value."""
    axes = [axes_of(sympy.Tuple(*each)) for each in entries]
    *starts, count = itertools.accumulate(
        (math.prod(a.size for a in own) for own in axes), initial=0
    )
    place = Axis(".entry", count)
    listed = network.script.declare("hessian", (Axis(".part", 3), place)).buffer
    for each, own, start in zip(entries, axes, starts, strict=True):
        offset = flat_index(own)
        for part, value in enumerate(each):
            network.script.assign(listed.at(part, start + offset), value)
    return listed, network.script.largest((absolute(listed.at(2, place)), (place,)))


class _Equations:
    """Numbers the unknowns, point by point, and lists the derivatives of their slopes in `x`."""

    def __init__(self, network: Network, view: View, own: dict[str, Activity]) -> None:
        self.network, self.system, self.view, self.own = network, network.system, view, own
        sizes = (
            self.system.groups[name].axis.size * self.system.groups[name].width for name in own
        )
        *starts, self.at_a_point = itertools.accumulate(sizes, initial=0)
        self.first = dict(zip(own, starts, strict=True))
        self.size = self.at_a_point * (self.system.path.axis.size if self.system.path else 1)

    def position(self, group: Group, at: Fixed) -> Expr:
        path, within = self.system.path, unit_of(self.network, group, group.axis) * group.width
        within += self.first[group.root or group.name] + (group.component or 0)
        point = path.axis if path else 0
        if path and path.ends == "periodic":
            # Folding the ring flat (0, last, 1, ...) keeps neighbours within two places.
            point = self.network.by_point(
                "folded", point, lambda k: np.minimum(2 * k, 2 * k[::-1] + 1)
            )
        return (point * self.at_a_point + within).xreplace(at)

    def steepness(self, group: Group) -> Expr:
        """dv/dx, or 0 where a unit is held."""
        root = self.system.root_of(group.name)
        steepness = root.activation.function.diff(X).xreplace({X: self.own[root.name].x})
        steepness = self.network.unless_pinned(self.view, root.name, steepness, 0)
        return gathered(self.network, group, self.network.script.keep("steepness", steepness))

    def hessian(self, name: str) -> Iterator[Entries]:
        network, group = self.network, self.system.groups[name]

        def around(operator: Operator) -> Expr:
            return local(network, self.view, name, operator, self.own[name])

        bend = around(derive.bend) * self.steepness(group)
        diagonal = around(derive.leak) + bend
        row = self.position(group, {})
        yield row, row, network.unless_pinned(self.view, name, diagonal, 1)
        each = (
            [{group.component: sympy.Integer(k)} for k in range(group.width)]
            if group.component
            else [{}]
        )
        for at in each:
            for alias, _ in by_alias(network, name, at):
                yield from self._couplings(self.system.groups[alias], at)

    def _couplings(self, group: Group, at: Fixed) -> Iterator[Entries]:
        network, view, root = self.network, self.view, self.system.root_of(group.name)
        movable = gathered(network, group, network.unless_pinned(view, root.name, sympy.S.One, 0))
        mine = self.own[root.name] if group is root else None
        for term, frame, formula in surroundings(network, view, group.name, at):
            by_entry = {group.axis: frame.span.owners.at(*frame.over)} if frame.span else {}
            for k, other in enumerate(self.system.groups[name] for name in term.groups):
                whole = other.root or other.name
                if whole not in self.own or view.seen[whole] != self.own[whole]:
                    continue
                for place in range(other.width):
                    variable = Component(leg(k).name, place) if other.component else leg(k)
                    if (
                        variable == leg(frame.own)
                        or (mixed := formula.diff(leg(frame.own), variable)) == 0
                    ):
                        continue
                    there = standing(network, term, frame, k)
                    there |= {other.component: sympy.Integer(place)} if other.component else {}
                    value = sympy.Add(*placed(network, view, term, frame, mixed, mine))
                    value *= self.steepness(other).xreplace(there) / network.path_dt
                    found = (
                        self.position(group, at),
                        self.position(other, there),
                        Where(movable, value, 0),
                    )
                    row, column, value = (part.xreplace(by_entry) for part in found)
                    yield row, column, value
