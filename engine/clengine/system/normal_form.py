"""Proving that a formula is zero, by bringing it to a normal form.

The normal form is a polynomial in *atoms*: symbols, and functions whose arguments are in normal
form themselves. Every kink and jump is written with the atom `sign`, as in

    abs(x) = x sign(x)        max(a, b) = (a + b + abs(a - b)) / 2

and `f(-x)` is written with `f(x)` wherever the function has such a rule. Each step is an identity
wherever the parts of the formula have values, so a formula whose normal form is 0 is zero. If signs
are left, the proof goes on case by case: the argument of a sign is positive, negative or zero.

The converse does not hold. A formula may be zero by an identity that is not known here.
"""

import itertools
import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from fractions import Fraction

import sympy
from sympy import Expr

from clengine.formula.cost import LARGEST_EXPONENT
from clengine.system import polynomial as poly
from clengine.system.polynomial import Monomial, Polynomial, add, constant, scale, subtract

MOST_TERMS = 300
"""A product that would have more is not multiplied out."""
MOST_WORK = 100_000
"""Terms that one proof may compute. Unlike a time limit, it gives every machine the same answer."""
DEEPEST_CASE = 40

ODD = frozenset({"tan", "asin", "atan", "sinh", "tanh", "atanh", "erf"})
EVEN = frozenset({"cosh"})
ONE, HALF, PI = constant(1), Fraction(1, 2), Fraction(math.pi)


def is_zero(formula: Expr) -> bool:
    """Whether it is proved to be 0 for all values of its symbols."""
    try:
        return _is_zero_in(Case(Atoms()), formula)
    except OverflowError:
        return False


def symbols_by_term(formula: Expr, replacements: dict[Expr, Expr]) -> list[set[Expr]]:
    """The symbols in each term of the normal form, with some symbols replaced by others."""
    atoms = Atoms()
    case = Case(atoms)
    case.known |= {old: case.normal(new) for old, new in replacements.items()}
    try:
        terms = case.normal(formula)
    except OverflowError:
        return [formula.free_symbols]
    return [
        {atoms.symbols[atom] for atom in atoms.used_in({term: value}) & atoms.symbols.keys()}
        for term, value in terms.items()
    ]


def _is_zero_in(case: "Case", formula: Expr) -> bool:
    rest = case.normal(formula)
    if not rest:
        return True
    signs = case.atoms.used_in(rest) & case.atoms.sign_arguments.keys()
    if not signs or len(case.signs) >= DEEPEST_CASE:
        return False
    # An inner sign was numbered first, and deciding it simplifies the argument of an outer one.
    return all(_is_zero_in(each, formula) for each in case.split(min(signs)))


@dataclass
class Atoms:
    """The atoms of one proof, numbered as they are met."""

    numbers: dict[Hashable, int] = field(default_factory=dict)
    parts: list[set[int]] = field(default_factory=list)
    """Of each atom: itself, and the atoms in its arguments at any depth."""
    symbols: dict[int, Expr] = field(default_factory=dict)
    sign_arguments: dict[int, Polynomial] = field(default_factory=dict)
    work: int = 0

    def number(self, head: Hashable, *arguments: Polynomial) -> int:
        key = (head, *map(poly.key_of, arguments))
        if key not in self.numbers:
            self.numbers[key] = len(self.parts)
            self.parts.append({len(self.parts)}.union(*map(self.used_in, arguments)))
        return self.numbers[key]

    def used_in(self, polynomial: Polynomial) -> set[int]:
        return set().union(*(self.parts[atom] for atom in poly.atoms_of(polynomial)))

    def spend(self, terms: int) -> None:
        self.work += terms
        if self.work > MOST_WORK:
            raise OverflowError("the proof is too long")


@dataclass
class Case:
    """Normal forms under some assumptions."""

    atoms: Atoms
    signs: dict[int, int] = field(default_factory=dict)
    """The value that is assumed for a sign atom."""
    solved: dict[int, Polynomial] = field(default_factory=dict)
    """Atoms that equal something else, as the argument of some sign is assumed to be 0."""
    known: dict[Expr, Polynomial] = field(default_factory=dict)

    def split(self, sign: int) -> list["Case"]:
        """A case for each value that this sign atom may have."""
        arguments, cases = self.atoms.sign_arguments, []
        for value in (1, -1, 0):
            signs = self.signs | {sign: value}
            self.atoms.spend(len(signs) ** 2)
            if poly.may_hold((arguments[atom], each) for atom, each in signs.items()):
                solved = self.solved | _solved(arguments[sign]) if value == 0 else self.solved
                cases.append(Case(self.atoms, signs, solved))
        return cases

    def normal(self, formula: Expr) -> Polynomial:
        if formula not in self.known:
            self.known[formula] = self._normal(formula)
            self.atoms.spend(1 + len(self.known[formula]))
        return self.known[formula]

    def _normal(self, formula: Expr) -> Polynomial:
        if formula.is_Rational:
            return constant(Fraction(formula.p, formula.q))
        if formula.is_Float:
            return constant(_meant(float(formula)))
        if formula.is_Symbol:
            self.atoms.symbols[self.atoms.number(formula)] = formula
        if not isinstance(formula, sympy.Add | sympy.Mul | sympy.Pow | sympy.Function):
            return self._atom(formula)
        arguments = [self.normal(argument) for argument in formula.args]
        match type(formula).__name__, arguments:
            case "Add", _:
                return add(*arguments)
            case "Mul", _:
                return self._product(*arguments)
            case "Pow", [base, exponent]:
                return self._power(base, exponent)
            case "Divide", [a, b]:
                return self._quotient(a, b)
            case "AbsPower", [x, exponent]:
                return self._power(self._absolute(x), exponent)
            case "SignedPower", [x, exponent]:
                return self._product(self._sign(x), self._power(self._absolute(x), exponent))
            case "Larger", [a, b]:
                return scale(add(a, b, self._absolute(subtract(a, b))), HALF)
            case "Smaller", [a, b]:
                return scale(subtract(add(a, b), self._absolute(subtract(a, b))), HALF)
            case "Below", [a, b]:
                return self._is_positive(subtract(b, a))
            case "AtMost", [a, b]:
                return subtract(ONE, self._is_positive(subtract(a, b)))
            case "Where", [condition, yes, no]:
                is_comparison = type(formula.args[0]).__name__ in ("Below", "AtMost")
                holds = condition if is_comparison else self._is_nonzero(condition)
                return add(self._product(holds, yes), self._product(subtract(ONE, holds), no))
            case "Floor", [x]:
                return self._floor(x)
            case "FloorDivide", [a, b]:
                return self._floor(self._quotient(a, b))
            case "Remainder", [a, b]:
                return subtract(a, self._product(b, self._floor(self._quotient(a, b))))
            case "sin", [x]:
                return self._sine(x)
            case "cos", [x]:
                return self._sine(add(x, constant(PI / 2)))
            case name, [x]:
                return self._reflected(name, x)
        return self._atom(type(formula).__name__, *arguments)

    def _atom(self, head: Hashable, *arguments: Polynomial) -> Polynomial:
        found = poly.variable(self.atoms.number(head, *arguments))
        for atom, value in self.solved.items():
            (monomial,) = poly.variable(atom)
            if monomial in found:
                others = {each: found[each] for each in found if each != monomial}
                found = add(others, scale(value, found[monomial]))
        return found

    def _as_one_term(self, polynomial: Polynomial) -> Polynomial:
        """A sum as a multiple of one atom, which its own multiples share."""
        if len(polynomial) < 2:
            return polynomial
        factor = poly.leading(polynomial)
        return scale(poly.variable(self.atoms.number("sum", scale(polynomial, 1 / factor))), factor)

    def _product(self, *factors: Polynomial) -> Polynomial:
        if math.prod(map(len, factors)) > MOST_TERMS:
            factors = tuple(map(self._as_one_term, factors))
        product = ONE
        for factor in sorted(factors, key=len):
            self.atoms.spend(len(product) * len(factor))
            pairs = itertools.product(product.items(), factor.items())
            product = poly.collected(
                (self._with_signs_reduced(poly.merged(m, n)), a * b) for (m, a), (n, b) in pairs
            )
        return product

    def _with_signs_reduced(self, monomial: Monomial) -> Monomial:
        """An odd power of a sign is the sign, and an even one is its square."""
        return tuple(
            (atom, 2 - power % 2 if atom in self.atoms.sign_arguments else power)
            for atom, power in monomial
        )

    def _power(self, base: Polynomial, exponent: Polynomial) -> Polynomial:
        power = poly.constant_term(exponent)
        is_whole = poly.is_constant(exponent) and power.denominator == 1
        if not is_whole or abs(power) > LARGEST_EXPONENT or (power < 0 and not base):
            return self._atom("Pow", base, exponent)
        count = int(power)
        if 0 <= count <= 8 and len(base) ** count <= MOST_TERMS:
            return self._product(*[base] * count)
        return poly.collected(
            (self._with_signs_reduced(_raised(monomial, count)), coefficient**count)
            for monomial, coefficient in self._as_one_term(base).items()
        )

    def _quotient(self, a: Polynomial, b: Polynomial) -> Polynomial:
        return self._product(a, self._power(b, constant(-1)))

    def _sign(self, x: Polynomial) -> Polynomial:
        if not x:
            return {}
        factor = poly.leading(x)
        outside = 1 if factor > 0 else -1
        if poly.is_constant(x):
            return constant(outside)
        argument = scale(x, 1 / factor)
        atom = self.atoms.number("sign", argument)
        self.atoms.sign_arguments[atom] = argument
        if atom in self.signs:
            return constant(outside * self.signs[atom])
        return scale(poly.variable(atom), outside)

    def _absolute(self, x: Polynomial) -> Polynomial:
        return self._product(x, self._sign(x))

    def _is_nonzero(self, x: Polynomial) -> Polynomial:
        sign = self._sign(x)
        return self._product(sign, sign)

    def _is_positive(self, x: Polynomial) -> Polynomial:
        return scale(add(self._is_nonzero(x), self._sign(x)), HALF)

    def _floor(self, x: Polynomial) -> Polynomial:
        if poly.is_constant(x):
            return constant(math.floor(poly.constant_term(x)))
        if poly.leading(x) < 0:
            # floor(-y) is -floor(y) at a whole y, and 1 less elsewhere.
            y = scale(x, -1)
            floor = self._floor(y)
            return scale(add(floor, self._is_nonzero(subtract(y, floor))), -1)
        whole = constant(math.floor(poly.constant_term(x)))
        return add(whole, self._atom("Floor", subtract(x, whole)))

    def _sine(self, x: Polynomial) -> Polynomial:
        """Its angle is brought to a leading coefficient above 0, and a shift below pi."""
        if poly.leading(x) < 0:
            return scale(self._sine(scale(x, -1)), -1)
        half_turns = poly.constant_term(x) // PI
        angle = subtract(x, constant(half_turns * PI))
        return scale(self._atom("sin", angle), (-1) ** (half_turns % 2)) if angle else {}

    def _reflected(self, name: str, x: Polynomial) -> Polynomial:
        """A function of one argument, which has one form for `x` and for its mirror image."""
        if name in ODD and not x:
            return {}
        if name == "log" and len(x) == 1:
            inverse = self._quotient(ONE, x)
            if poly.key_of(inverse) > poly.key_of(x):
                return scale(self._atom(name, inverse), -1)
        if poly.leading(x) < 0:
            if name in ODD:
                return scale(self._atom(name, scale(x, -1)), -1)
            if name in EVEN:
                return self._atom(name, scale(x, -1))
            if name == "Sigmoid":
                return subtract(ONE, self._atom(name, scale(x, -1)))
        return self._atom(name, x)


def _meant(number: float) -> Fraction:
    """The simple fraction that rounds to this float, perhaps times or over pi, if there is one.

    So `0.1 * 3` is `0.3`, and `2 * pi * (x / (2 * pi))` is `x`.
    """
    exact = Fraction(number)
    for unit in (Fraction(1), PI, 1 / PI):
        simple = unit * (exact / unit).limit_denominator(1000)
        if abs(simple - exact) <= 2 * math.ulp(number):
            return simple
    return exact


def _raised(monomial: Monomial, exponent: int) -> Monomial:
    return tuple((atom, power * exponent) for atom, power in monomial)


def _solved(zero: Polynomial) -> dict[int, Polynomial]:
    """`zero = 0`, solved for the outermost atom that is a term by itself, if there is one."""
    alone = [monomial for monomial in zero if len(monomial) == 1 and monomial[0][1] == 1]
    if not alone:
        return {}
    chosen = max(alone)
    others = {monomial: value for monomial, value in zero.items() if monomial != chosen}
    return {chosen[0][0]: scale(others, -1 / zero[chosen])}
