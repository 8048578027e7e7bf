"""A formula as plain text or LaTeX, in the order in which one would write it by hand."""

import math
from dataclasses import dataclass
from fractions import Fraction

import sympy
from sympy import Expr

from clengine.analysis.explain.letters import Contrasted, Length, Letter, Over, Rank, conventional
from clengine.formula import functions as fn

PI = Letter("π", r"\pi")
SUPERSCRIPTS = str.maketrans("0123456789", "⁰¹²³⁴⁵⁶⁷⁸⁹")
# The text, then the LaTeX. A `#` stands for the next argument.
FORMS = {
    "group": ("(#)", r"\left(#\right)"),
    "fraction": ("#/#", r"\frac{#}{#}"),
    "root": ("√(#)", r"\sqrt{#}"),
    "absolute": ("|#|", r"\left\lvert #\right\rvert"),
    "<": ("[# < #]", r"\left[# < #\right]"),
    ">": ("[# > #]", r"\left[# > #\right]"),
    "≤": ("[# ≤ #]", r"\left[# \le #\right]"),
    "≥": ("[# ≥ #]", r"\left[# \ge #\right]"),
    Length: ("‖#‖", r"\left\lVert #\right\rVert"),
    Contrasted: ("D[#]", r"D\!\left[#\right]"),
    fn.Floor: ("floor(#)", r"\left\lfloor #\right\rfloor"),
    fn.FloorDivide: ("floor(#/#)", r"\left\lfloor \frac{#}{#}\right\rfloor"),
    fn.Remainder: ("mod(#, #)", r"\operatorname{mod}\left(#, #\right)"),
}
FUNCTIONS = {fn.Larger: "max", fn.Smaller: "min", fn.SignedPower: "sgn"}
FUNCTIONS |= {fn.Sigmoid: "sigmoid", fn.Softplus: "softplus"}


def tidied(formula: Expr) -> Expr:
    """With common factors outside."""
    formula = sympy.sympify(formula).replace(fn.Divide, lambda a, b: a / b)
    formula = formula.xreplace({x: _recognised(float(x)) for x in formula.atoms(sympy.Float)})
    summands = sympy.Add.make_args(conventional(formula))
    return sympy.Add(*map(sympy.factor_terms, summands), evaluate=False)


def _recognised(value: float) -> Expr:
    """Formulas hold π and thirds as floats."""
    for unit, size in ((sympy.S.One, 1), (PI, math.pi)):
        ratio = Fraction(value / size).limit_denominator(12)
        is_plain = unit is PI or ratio.denominator in (1, 3)
        if is_plain and abs(ratio) < 1e4 and math.isclose(ratio * size, value, rel_tol=1e-12):
            return sympy.Rational(ratio) * unit
    return sympy.Float(value)


def _rank(factor: Expr) -> Rank:
    if isinstance(factor, Letter):
        return factor.rank
    if isinstance(factor, Over | Contrasted):
        return Rank.OPERATOR
    return _rank(factor.base) if factor.is_Pow else Rank.COMPOUND


def _in_order(summands: list[Expr]) -> list[Expr]:
    """Positive ones first, and among them a lone state. A number is last, unless it has to lead."""

    def order(summand: Expr) -> tuple:
        number, rest = summand.as_coeff_Mul()
        rank = rest.rank if isinstance(rest, Letter) else Rank.NUMBER
        return bool(number.is_negative), summand.is_Number, -rank, rest.sort_key()

    first, *others = sorted(summands, key=order)
    return [first, *sorted(others, key=lambda summand: summand.is_Number)]


@dataclass(frozen=True)
class FormulaPrinter:
    is_latex: bool

    def __call__(self, formula: Expr) -> str:
        return " ".join(self.summands(formula))

    def summands(self, formula: Expr, is_first: bool = True) -> list[str]:
        """Each with its sign. Only the first of an equation goes without a plus."""
        return self._summands(tidied(formula), is_first)

    def _summands(self, formula: Expr, is_first: bool = True) -> list[str]:
        found: list[str] = []
        for summand in _in_order(_flat(formula)):
            sign = "+" if not summand.as_coeff_Mul()[0].is_negative else "−-"[self.is_latex]
            lead = sign.strip("+") if is_first and not found else f"{sign} "
            found.append(lead + self._product(summand))
        return found

    def _sum(self, formula: Expr) -> str:
        return " ".join(self._summands(formula))

    def _form(self, key: object, *parts: str) -> str:
        first, *rest = FORMS[key][self.is_latex].split("#")
        return first + "".join(part + after for part, after in zip(parts, rest, strict=True))

    def _product(self, formula: Expr) -> str:
        """Without its sign."""
        number, rest = formula.as_coeff_Mul()
        factors = sorted(
            (factor for factor in sympy.Mul.make_args(rest) if factor != 1),
            key=lambda factor: (_rank(factor), factor.sort_key()),
        )
        last = [factors.pop()] if factors and _rank(factors[-1]) is Rank.OPERATOR else []
        above, below = ([] if n == 1 else [n] for n in abs(number).as_numer_denom())
        for factor in factors:
            divides = factor.is_Pow and factor.exp.could_extract_minus_sign()
            (below if divides else above).append(factor.base**-factor.exp if divides else factor)
        top, bottom = (self._juxtaposed(side) for side in (above, below))
        if below and self.is_latex:  # a fraction bar encloses by itself
            top, bottom = (
                self._sum(side[0]) if len(side) == 1 else text
                for side, text in ((above, top), (below, bottom))
            )
        if below:
            bottom = bottom if self.is_latex or len(below) == 1 else f"({bottom})"
            top = self._form("fraction", top or "1", bottom)
            top = f"({top})" if last and not self.is_latex else top
        return self._space.join(filter(None, [top, *map(self._operation, last)])) or "1"

    @property
    def _space(self) -> str:
        return r"\," if self.is_latex else " "

    def _juxtaposed(self, factors: list[Expr]) -> str:
        first, *rest = [self._factor(factor) for factor in factors] or [""]
        dot = r"\cdot " if self.is_latex else " · "
        return first + "".join((dot if each[0].isdigit() else self._space) + each for each in rest)

    def _operation(self, formula: Expr) -> str:
        if not isinstance(formula, Over):
            return self._factor(formula)
        operator, body = formula.args
        is_plain = not (body.is_Add or body.as_coeff_Mul()[0].is_negative)
        return f"{self._factor(operator)} {self._sum(body) if is_plain else self._factor(body)}"

    def _factor(self, formula: Expr) -> str:
        if isinstance(formula, Letter):
            return formula.latex if self.is_latex else formula.name
        if formula.is_Integer or formula.is_Float:
            return self._number(formula) if formula >= 0 else self._grouped(formula)
        if formula.is_Atom and not formula.is_Rational:
            return sympy.latex(formula) if self.is_latex else sympy.pretty(formula)
        if formula.is_Pow:
            if formula.exp == sympy.S.Half:
                return self._form("root", self._sum(formula.base))
            base = self._grouped if formula.base.is_Pow else self._factor
            return self._power(base(formula.base), formula.exp)
        if isinstance(formula, fn.AbsPower):
            inside, exponent = formula.args
            unsigned = self._sum(inside) if inside.is_Add else self._product(inside)
            return self._power(self._form("absolute", unsigned), exponent)
        if isinstance(formula, Over) or not formula.is_Function:
            return self._grouped(formula)
        return self._function(formula)

    def _grouped(self, formula: Expr) -> str:
        return self._form("group", self._sum(formula))

    def _number(self, number: Expr) -> str:
        digits, _, exponent = f"{float(number):.8g}".partition("e")
        if not exponent:
            return digits
        if not self.is_latex:
            return f"{digits}e{int(exponent)}"
        return (rf"{digits}\times " if digits != "1" else "") + f"10^{{{int(exponent)}}}"

    def _power(self, base: str, exponent: Expr) -> str:
        if exponent == 1:
            return base
        if self.is_latex:
            return (f"{{{base}}}" if "^" in base else base) + f"^{{{self._sum(exponent)}}}"
        if exponent.is_Integer and exponent > 0:
            return base + str(exponent).translate(SUPERSCRIPTS)
        return f"{base}^{self._factor(exponent)}"

    def _function(self, formula: Expr) -> str:
        kind, arguments = formula.func, formula.args
        name = FUNCTIONS.get(kind, kind.__name__)
        if kind in (fn.Below, fn.AtMost):
            is_turned = arguments[0].is_Number
            kind = ("<>" if kind is fn.Below else "≤≥")[is_turned]
            arguments = arguments[:: -1 if is_turned else 1]
        elif kind is fn.SignedPower:
            arguments = arguments[:1]
        elif kind is fn.Smaller and isinstance(arguments[0], fn.Larger):
            name, arguments = "clip", (*arguments[0].args, arguments[1])
        written = self._factor if kind is fn.FloorDivide and not self.is_latex else self._sum
        parts = [written(argument) for argument in arguments]
        if kind in FORMS:
            return self._form(kind, *parts)
        name = rf"\operatorname{{{name}}}" if self.is_latex else name
        return name + self._form("group", ", ".join(parts))


def _flat(formula: Expr) -> list[Expr]:
    return [s for part in formula.args for s in _flat(part)] if formula.is_Add else [formula]


TEXT, LATEX = FormulaPrinter(is_latex=False), FormulaPrinter(is_latex=True)


def as_letter(formula: Expr) -> Letter:
    """To stand inside another, as the limit of an integral does."""
    return Letter(TEXT(formula), LATEX(formula), Rank.ARRAY)
