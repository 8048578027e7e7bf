"""One step of Newton's method on all free units, with the Hessian stored as a band."""

import itertools

import numpy as np
import sympy
from sympy import Expr

from clengine.formula.functions import Below, Where, absolute
from clengine.plan.energy import local, placed, surroundings
from clengine.plan.ir import Solve
from clengine.plan.network import Activity, Network, View
from clengine.plan.stepping import largest
from clengine.system.derive import slope
from clengine.system.parts import Structure, System
from clengine.system.symbols import Axis, X, leg

# A matrix worse than this leaves fewer than about three digits of a solution.
WORST_CONDITION = {"float64": 1e12, "float32": 1e5}


def band_shape(system: System, units: int) -> tuple[int, int]:
    """The number of unknowns and the half-width of the band, for so many free units."""
    size = units * (system.path.axis.size if system.path else 1)
    structures = {term.structure for term in system.terms}
    if Structure.DELAY in structures:
        return size, size - 1
    if system.path and Structure.LINK in structures:
        return size, min(size - 1, units * (2 if system.path.ends == "periodic" else 1))
    return size, units - 1


def step(network: Network, view: View, own: dict[str, Activity]) -> tuple[dict[str, Expr], Expr]:
    """The change of `u` by group, and whether the Hessian is singular. If so the change is NaN."""
    system, script = network.system, network.script
    if not own:
        return {}, sympy.S.Zero
    *starts, units = itertools.accumulate((system.groups[n].axis.size for n in own), initial=0)
    first = dict(zip(own, starts, strict=True))
    size, half = band_shape(system, units)
    unknown, diagonal = Axis(".unknown", size), Axis(".diagonal", 3 * half + 1)
    band = script.variable("band", 0, (unknown, diagonal)).buffer
    sides = script.declare("sides", (Axis(".side", 2), unknown)).buffer

    def position(name: str, unit: Expr, point: Expr | None) -> Expr:
        if system.path and system.path.ends == "periodic":
            # Folding the ring flat (0, last, 1, ...) keeps neighbours within two places.
            point = network.by_point("folded", point, lambda k: np.minimum(2 * k, 2 * k[::-1] + 1))
        # Counted from the end, as an axis that is a whole index must span the whole buffer.
        return size - 1 - ((0 if point is None else point * units) + first[name] + unit)

    def add(row: Expr, column: Expr, value: Expr, changes: dict[Expr, Expr]) -> None:
        if value != 0:
            entry = band.at(column, 2 * half + row - column)
            script.assign(entry.xreplace(changes), value.xreplace(changes), adds=True)

    def steepness(name: str) -> Expr:
        function = system.groups[name].activation.function
        return script.keep("steepness", function.diff(X).xreplace({X: own[name].x}))

    rows = {}
    for name in own:
        *point, unit = system.state_axes(name)
        row = rows[name] = position(name, unit, point[0] if point else None)
        force = -local(network, view, name, slope, own[name])
        script.assign(sides.at(0, row), network.unless_pinned(force, 0))
        bend = local(network, view, name, lambda formula, v: slope(formula, v).diff(v), own[name])
        leak = local(network, view, name, lambda formula, v: slope(formula, v).diff(X), own[name])
        add(row, row, network.unless_pinned(leak + bend * steepness(name), 1), {})
        for term, frame, formula in surroundings(network, view, name, {}):
            for k, other in enumerate(term.groups):
                if k == frame.own or other not in own or view.seen[other] != own[other]:
                    continue
                mixed = formula.diff(leg(frame.own), leg(k))
                there = dict(
                    zip(
                        system.state_axes(other)[::-1],
                        (frame.units[k], frame.points[k]),
                        strict=False,
                    )
                )
                value = sympy.Add(*placed(network, view, term, frame, mixed, own[name]))
                value *= steepness(other).xreplace(there) / network.path_dt
                by_entry = {unit: frame.span.owners.at(*frame.over)} if frame.span else {}
                column = position(other, frame.units[k], frame.points[k])
                add(row, column, network.unless_pinned(value, 0), by_entry)

    # How much the solve magnifies an arbitrary vector estimates the condition number.
    probe = network.table(
        f"probe{size}", size, lambda _: np.random.default_rng(0).uniform(-1, 1, size), "real"
    )
    script.assign(sides.at(1, unknown), probe.at(unknown))
    norm = largest(script, [(absolute(band.at(unknown, diagonal)), (unknown, diagonal))])
    script.emit(Solve(band, sides))
    growth = largest(script, [(absolute(sides.at(1, unknown)), (unknown,))])
    regular = script.copy("regular", Below(norm * growth, WORST_CONDITION[system.dtype]))
    changes = {
        name: Where(regular, sides.at(0, row), sympy.nan)
        / network.resolve(system.groups[name].gain)
        for name, row in rows.items()
    }
    return changes, Below(norm, sympy.oo) * (1 - regular)
