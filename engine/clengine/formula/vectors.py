"""Formulas on states with several components, written out as formulas on numbers.

    norm(v)**2 + v[0] - sin(v)    ->    v_0**2 + v_1**2 + v_0 - sin(v_0) - sin(v_1)

The result is always one number, so no later stage needs to know of vectors.
"""

from collections.abc import Callable, Collection

import sympy
from sympy import Expr

from clengine.errors import SpecError
from clengine.formula.cost import check_cost
from clengine.formula.functions import absolute


class Norm(sympy.Function):
    pass


class Dot(sympy.Function):
    pass


class Entry(sympy.Function):
    """`x[k]`."""


def written_out(
    formula: Expr,
    vectors: Collection[Expr] = (),
    count: int = 1,
    component: Callable[[Expr, int], Expr] = lambda symbol, k: symbol,
) -> Expr:
    """`formula` in the components of its `vectors`.

    Arithmetic is component by component, and a summand that is still a vector in the end is summed.
    A number that multiplies a sum multiplies each of its summands, so `k * (v + 1)` has `k` once.
    """

    def components(value: Expr) -> list[Expr]:
        present = [vector for vector in vectors if value.has(vector)]
        if not present:
            return [value]
        return [
            value.xreplace({vector: component(vector, k) for vector in present})
            for k in range(count)
        ]

    def norm(value: Expr) -> Expr:
        parts = components(value)
        return sympy.sqrt(sum(p**2 for p in parts)) if len(parts) > 1 else absolute(value)

    def entry(value: Expr, k: Expr) -> Expr:
        if k >= len(parts := components(value)):
            raise SpecError(f"there is no component {k} of {len(parts)}. Indices start at 0.")
        return parts[int(k)]

    def visit(part: Expr) -> Expr:
        if not part.has(Norm, Dot, Entry):
            return part
        known: dict[type, Callable[..., Expr]] = {Norm: norm, Entry: entry}
        known[Dot] = lambda a, b: sum(components(a * b))
        return check_cost(known.get(part.func, part.func)(*map(visit, part.args)))

    def total(value: Expr) -> Expr:
        if value.is_Add:
            return sympy.Add(*map(total, value.args))
        if value.is_Mul:
            of_vectors = [factor for factor in value.args if factor.has(*vectors)]
            if len(of_vectors) == 1 and of_vectors[0].is_Add:
                others = (factor for factor in value.args if factor not in of_vectors)
                return sympy.Mul(*others, total(of_vectors[0]))
        return sympy.Add(*components(value))

    return total(visit(formula))
