"""Polynomials with exact coefficients, in atoms that are known by number.

    3 a0**2 a2 - 1/2    is    {((0, 2), (2, 1)): 3, (): -1/2}

Each polynomial has only one such form, so two are equal exactly if their dicts are.
"""

import itertools
from collections import Counter
from collections.abc import Iterable
from fractions import Fraction

Monomial = tuple[tuple[int, int], ...]
"""Atoms in rising order, each with its exponent. The empty monomial is the number 1."""
Polynomial = dict[Monomial, Fraction]
"""It holds no zero coefficient, so 0 is the empty polynomial."""

MOST_INEQUALITIES = 200


def constant(number: Fraction | int) -> Polynomial:
    return {(): Fraction(number)} if number else {}


def variable(atom: int) -> Polynomial:
    return {((atom, 1),): Fraction(1)}


def is_constant(polynomial: Polynomial) -> bool:
    return polynomial.keys() <= {()}


def constant_term(polynomial: Polynomial) -> Fraction:
    return polynomial.get((), Fraction(0))


def atoms_of(polynomial: Polynomial) -> set[int]:
    return {atom for monomial in polynomial for atom, _ in monomial}


def collected(terms: Iterable[tuple[Monomial, Fraction]]) -> Polynomial:
    """The sum of these terms."""
    sums: Polynomial = {}
    for monomial, coefficient in terms:
        sums[monomial] = sums[monomial] + coefficient if monomial in sums else coefficient
    return {monomial: total for monomial, total in sums.items() if total}


def add(*summands: Polynomial) -> Polynomial:
    return collected(term for summand in summands for term in summand.items())


def scale(polynomial: Polynomial, factor: Fraction | int) -> Polynomial:
    return collected((monomial, factor * value) for monomial, value in polynomial.items())


def subtract(first: Polynomial, second: Polynomial) -> Polynomial:
    return add(first, scale(second, -1))


def merged(first: Monomial, second: Monomial) -> Monomial:
    """The product of two monomials."""
    exponents = Counter(dict(first))
    exponents.update(dict(second))
    return tuple(sorted((atom, power) for atom, power in exponents.items() if power))


def leading(polynomial: Polynomial) -> Fraction:
    """The coefficient by which `p` and `-p` are told apart. It is 0 only for 0."""
    return polynomial[max(polynomial)] if polynomial else Fraction(0)


def key_of(polynomial: Polynomial) -> tuple[tuple[Monomial, Fraction], ...]:
    return tuple(sorted(polynomial.items()))


def may_hold(signs: Iterable[tuple[Polynomial, int]]) -> bool:
    """False if the polynomials cannot all have these signs (-1, 0 or 1) at once.

    It is Fourier-Motzkin elimination, with each monomial as an unknown of its own.
    """
    # Each is `p > 0` if strict, and else `p >= 0`.
    inequalities: list[tuple[Polynomial, bool]] = []
    for polynomial, sign in signs:
        if sign:
            inequalities.append((scale(polynomial, sign), True))
        else:
            inequalities += [(polynomial, False), (scale(polynomial, -1), False)]
    for unknown in sorted({monomial for p, _ in inequalities for monomial in p} - {()}):
        lower = [(p, strict) for p, strict in inequalities if p.get(unknown, 0) > 0]
        upper = [(p, strict) for p, strict in inequalities if p.get(unknown, 0) < 0]
        if len(lower) * len(upper) > MOST_INEQUALITIES:
            return True
        inequalities = [(p, strict) for p, strict in inequalities if unknown not in p]
        for (p, p_strict), (q, q_strict) in itertools.product(lower, upper):
            without = add(scale(p, 1 / p[unknown]), scale(q, -1 / q[unknown]))
            inequalities.append((without, p_strict or q_strict))
    return all(
        constant_term(p) > 0 if strict else constant_term(p) >= 0 for p, strict in inequalities
    )
