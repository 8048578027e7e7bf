"""The pieces of a displayed formula that sympy lacks: letters, indexed sums and brackets."""

from dataclasses import dataclass
from enum import IntEnum

import sympy
from sympy import Expr

from clengine.formula import functions as fn
from clengine.system.symbols import Tagged


class Rank(IntEnum):
    """The order of factors in a product. From `ARRAY` on, they depend on an index."""

    NUMBER = 0
    SCHEDULE = 1
    ARRAY = 2
    STATE = 3
    COMPOUND = 4
    OPERATOR = 5


class Letter(Tagged):
    """`Letter(text, latex, rank)`: whatever is printed as it stands, such as `w_ij` or `i∈H`."""

    @property
    def latex(self) -> str:
        return self.tag[0]

    @property
    def rank(self) -> Rank:
        return self.tag[1] if self.tag[1:] else Rank.NUMBER


def phrase(text: str, latex: str, *parts: Letter, rank: Rank = Rank.ARRAY) -> Letter:
    """Letters joined into one, by a template for each dialect. A `#` stands for the next part."""
    for part in parts:
        text, latex = text.replace("#", part.name, 1), latex.replace("#", part.latex, 1)
    return Letter(text, latex, rank)


def listed(parts: list[Letter]) -> Letter:
    return Letter(", ".join(p.name for p in parts), r",\,".join(p.latex for p in parts))


@dataclass(frozen=True)
class Stem:
    """A letter that has no indices yet. Its `mark` tells it from others with the same base."""

    base: str
    latex: str
    mark: str = ""

    @property
    def text(self) -> str:
        return self.base + ("_" if self.mark and not self.mark.isdigit() else "") + self.mark

    def __call__(
        self,
        indices: str | Letter = "",
        argument: Letter | None = None,
        component: int | str | None = None,
        rank: Rank | None = None,
    ) -> Letter:
        text, latex, mark = self.text, self.latex, self.mark
        if indices != "":
            is_plain = isinstance(indices, str)
            text += f"_{indices}" if is_plain else f"_{{{indices}}}"
            below = indices if isinstance(indices, str) else indices.latex
            below += "" if component is None else f",{component}"
            latex += f"_{{{below}}}" + (rf"^{{(\mathrm{{{mark}}})}}" if mark else "")
        elif mark:
            latex += rf"_{{\mathrm{{{mark}}}}}"
        if component is not None:
            text += f"[{component}]"
        if argument is not None:
            text, latex = f"{text}({argument.name})", f"{latex}({argument.latex})"
        usual = Rank.ARRAY if indices != "" else Rank.NUMBER
        return Letter(text, latex, usual if rank is None else rank)


class Over(sympy.Function):
    """`Over(operator, body)`: a sum or an integral. The operator is a `Letter`, with its range."""


class Contrasted(sympy.Function):
    """The weighted sum of its argument over phases."""


class Length(sympy.Function):
    is_nonnegative = True


def conventional(formula: Expr) -> Expr:
    """With functions that a reader knows, in place of those that suit a computation."""
    formula = formula.replace(fn.Where, _by_cases).replace(fn.Log1p, lambda x: sympy.log(1 + x))
    return formula.replace(fn.SignedPower, lambda x, p: fn.sign(x) * fn.absolute(x) ** p)


def _by_cases(condition: Expr, yes: Expr, no: Expr) -> Expr:
    if not isinstance(condition, fn.Below | fn.AtMost):
        condition = fn.Below(0, fn.absolute(condition))
    opposite = fn.AtMost if isinstance(condition, fn.Below) else fn.Below
    return condition * yes + opposite(*condition.args[::-1]) * no


def pulled_apart(formula: Expr) -> tuple[Expr, Expr]:
    """The factor that depends on no index, and the rest."""
    indexed = [letter for letter in formula.atoms(Letter) if letter.rank >= Rank.ARRAY]
    return sympy.factor_terms(conventional(formula)).as_independent(*indexed, as_Add=False)


def over(operator: Letter, body: Expr) -> Expr:
    factor, rest = pulled_apart(body)
    return factor * Over(operator, rest)


def summed(ranges: list[Letter], body: Expr) -> Expr:
    return over(phrase("Σ_{#}", r"\sum_{#}", listed(ranges)), body) if ranges else body
