"""The backward rule: from a unit to the elements of a term that read it.

The slope of the energy in the unit `n` is a sum over the elements whose leg `k` stands on it:

    dE/dv[n] = Σ_k  Σ_{elements with index_k = n}  d energy / d vk

Written as it stands, that would scatter. So the equation `index_k = n` is solved for one axis, and
the sum runs over the others. Each kind of index has one rule:

    i = n                  i := n
    s * y + k = n          y := (n - k) // s     where that is exact and within the axis
                           and where k < s, also k := n % s
    wrap(i + d, N) = n     i := wrap(n - d, N)
    table[e] = n           the sum runs over the entries of the table that hold n

The point on a path is one more index. Forces, curvatures, Hessians, energies and the printed
equations all start from these solutions.
"""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from functools import lru_cache

import sympy
from sympy import Expr, Rational

from clengine.formula.functions import AtMost, FloorDivide, Remainder
from clengine.formula.indices import Axis, Lookup, extent, in_range
from clengine.system.definition import Term
from clengine.system.parts import TimePath


@dataclass(frozen=True)
class Incidence:
    """Some elements of a term: those around one unit, or all of them."""

    own: int | None
    """The leg that stands on the unit `UNIT` at the point `POINT`."""
    values: dict[Axis, Expr]
    """Of each axis, that of the path included."""
    over: tuple[Axis, ...]
    """The axes that are left to sum over."""
    indices: tuple[tuple[Expr, ...], ...]
    points: tuple[Expr | None, ...]
    """With `indices`, where each leg stands."""
    condition: Expr
    """0 for the values of `over` that are no element."""
    listed: Lookup | None = None
    """Only the entries of this table that hold the unit count."""


@dataclass(frozen=True)
class Side:
    """A leg by which a unit takes part in a term."""

    own: int
    weight: Expr
    """A side may stand for its mirror images too."""
    share: Expr
    """Its part in the energy, when the sides of all units of its group are added."""


def unit_axis(term: Term, own: int) -> Axis:
    """`UNIT`: it stands for the unit that the elements are around."""
    return Axis(".unit", math.prod(term.legs[own].shape))


def point_axis(path: TimePath) -> Axis:
    """`POINT`."""
    return Axis(".point", path.axis.size)


def sides(term: Term, group: str, prefers_first: bool = True) -> list[Side]:
    """Their slopes add up to that of a unit of `group`. Of legs that are alike, one serves."""
    mine = [k for k, name in enumerate(term.groups) if name == group]
    if not mine:
        return []
    if term.mirrors:
        own = mine[0] if prefers_first else mine[-1]
        return [Side(own, Rational(len(mine), term.repeats), Rational(1, len(mine)))]
    if term.is_undirected:  # each edge is listed both ways
        return [Side(0, sympy.S.One, sympy.S.Half)]
    counted = [k for k in mine if k in term.outer_legs][:1]
    return [Side(k, sympy.S.One, sympy.S.One if k in counted else sympy.S.Zero) for k in mine]


def elements(term: Term, path: TimePath | None, is_inner: bool = False) -> Incidence:
    """All of them. With `is_inner`, also each summand of the `Drive`."""
    return _finished(term, path, None, {}, sympy.S.One, None, is_inner)


@lru_cache(maxsize=4096)
def around(term: Term, path: TimePath | None, own: int) -> Incidence:
    """The elements whose leg `own` stands on `UNIT` at `POINT`."""
    access, unit = term.legs[own], unit_axis(term, own)
    equations = zip(access.indices, _unravelled(unit, access.shape), strict=True)
    solved, condition, listed = solution(equations, set(term.axes))
    if path:
        at_point = _point(term, path, own).xreplace(solved), point_axis(path)
        on_path, holds, _ = solution([at_point], {path.axis})
        solved, condition = solved | on_path, condition * holds
    return _finished(term, path, own, solved, condition, listed, own in term.inner_legs)


def solution(
    equations: Iterable[tuple[Expr, Expr]], unknown: set[Axis]
) -> tuple[dict[Axis, Expr], Expr, Lookup | None]:
    """Of `index = target` for each pair: some of the `unknown` axes, the condition under which
    those values are a solution, and the table that is left to search, if there is one."""
    solved: dict[Axis, Expr] = {}
    condition, listed = sympy.S.One, None
    for index, target in equations:
        if isinstance(index, Lookup):
            listed = index
            continue
        found, holds = _solve(index.xreplace(solved), target, unknown - solved.keys())
        solved = {axis: value.xreplace(found) for axis, value in solved.items()} | found
        condition = condition.xreplace(found) * holds
    for axis, value in solved.items():
        condition *= in_range(value, axis.size)
    return solved, condition, listed


def _solve(index: Expr, target: Expr, unknown: set[Axis]) -> tuple[dict[Axis, Expr], Expr]:
    """`index = target` for one axis, and the condition under which that is a solution."""
    ring = int(index.args[1]) if isinstance(index, Remainder) else None
    linear = index.args[0] if ring else index
    factors = {axis: linear.coeff(axis) for axis in sorted(linear.atoms(Axis) & unknown, key=str)}
    usable = [
        axis
        for axis, factor in factors.items()
        if factor != 0 and not (linear - factor * axis).has(axis)
        # Around a ring, a stride or a longer axis would give several solutions.
        if not ring or (abs(factor) == 1 and axis.size <= ring)
    ]
    if not usable and extent(index - target) == (0, 0):
        return {}, sympy.S.One
    if not usable:  # then every element is tested
        return {}, AtMost(index, target) * AtMost(target, index)
    if len(usable) == 2 and not ring:
        inner, outer = sorted(usable, key=factors.__getitem__)
        if factors[inner] == 1 and inner.size <= factors[outer] > 1:  # windows that do not overlap
            rest, stride = target - (linear - inner - factors[outer] * outer), factors[outer]
            return {outer: FloorDivide(rest, stride), inner: Remainder(rest, stride)}, sympy.S.One
    # Solving for the longest axis leaves the shortest sum.
    axis = max(usable, key=lambda each: each.size)
    factor = factors[axis]
    rest = sympy.expand(sympy.sign(factor) * (target - (linear - factor * axis)))
    if ring:
        return {axis: Remainder(rest, ring)}, sympy.S.One
    if abs(factor) == 1:
        return {axis: rest}, sympy.S.One
    return {axis: FloorDivide(rest, abs(factor))}, AtMost(Remainder(rest, abs(factor)), 0)


def _finished(
    term: Term,
    path: TimePath | None,
    own: int | None,
    solved: dict[Axis, Expr],
    condition: Expr,
    listed: Lookup | None,
    is_inner: bool,
) -> Incidence:
    indices = [tuple(index.xreplace(solved) for index in access.indices) for access in term.legs]
    points = [_point(term, path, k).xreplace(solved) if path else None for k in range(len(indices))]
    legs = range(len(term.legs)) if is_inner else term.outer_legs
    for k in legs:
        if k != own:
            condition *= exists(term, path, k).xreplace(solved)
    if own is not None:
        indices[own] = _unravelled(unit_axis(term, own), term.legs[own].shape)
        points[own] = point_axis(path) if path else None
    over = tuple(a for a in term.axes if a not in solved and (is_inner or a not in term.summed))
    axes = (*term.axes, path.axis) if path else term.axes
    values = {axis: solved.get(axis, axis) for axis in axes}
    # A condition is 0 or 1, so one that has come twice counts once.
    condition = sympy.Mul(*(factor.as_base_exp()[0] for factor in sympy.Mul.make_args(condition)))
    return Incidence(own, values, over, tuple(indices), tuple(points), condition, listed)


def exists(term: Term, path: TimePath | None, k: int) -> Expr:
    """Whether leg `k` of an element lies within its group and the path."""
    access = term.legs[k]
    condition = sympy.Mul(*map(in_range, access.indices, access.shape))
    return condition * in_range(_point(term, path, k), path.axis.size) if path else condition


def _point(term: Term, path: TimePath, k: int) -> Expr:
    lag = term.legs[k].lag
    if lag != 0 and path.ends == "periodic":
        return Remainder(path.axis - lag, path.axis.size)
    return path.axis - lag


def _unravelled(unit: Expr, shape: tuple[int, ...]) -> tuple[Expr, ...]:
    """The row, the column and so on of a unit."""
    indices = []
    for k, size in enumerate(shape):
        stride = math.prod(shape[k + 1 :])
        index = FloorDivide(unit, stride) if stride > 1 else unit
        indices.append(Remainder(index, size) if k else index)
    return tuple(indices)
