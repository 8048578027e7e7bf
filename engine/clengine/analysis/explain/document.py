"""An explanation before it has a format: headings, sentences, equations and tables."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import sympy
from sympy import Expr


@dataclass(frozen=True)
class Name:
    """Text from a spec or a plugin. Every format escapes it, and no formula contains it."""

    text: str


Line = tuple[str | Name | Expr, ...]


def say(template: str, *values: Any) -> Line:
    """A sentence with a value for each `{}`: words, a name, a formula, a number or a line."""
    first, *rest = template.split("{}")
    parts: list[Any] = [first]
    for value, words in zip(values, rest, strict=True):
        if isinstance(value, int):
            value = f"{value:,}"
        parts += value if isinstance(value, tuple) else [value]
        parts.append(words)
    return tuple(sympy.Float(p) if isinstance(p, float) else p for p in parts if p != "")


def joined(values: Iterable[Any], between: str = ", ") -> Line:
    values = list(values)
    return say(between.join(["{}"] * len(values)), *values)


def enumerated(values: Iterable[Any]) -> Line:
    *others, last = values
    return say("{} and {}", joined(others), last) if others else say("{}", last)


def counted(count: int, noun: str) -> str:
    return f"1 {noun}" if count == 1 else f"{count:,} {noun}s"


@dataclass(frozen=True)
class Heading:
    text: str


Row = tuple[Expr, Name | Expr | None]
"""A summand, and beside it the term that it comes from or the indices that it holds for."""


@dataclass(frozen=True)
class Equation:
    left: Expr
    rows: Sequence[Row]
    assigns: bool = False

    @classmethod
    def of(
        cls, left: Expr, right: Expr, note: Name | Expr | None = None, assigns: bool = False
    ) -> "Equation":
        return cls(left, [(sympy.sympify(right), note)], assigns)


@dataclass(frozen=True)
class Table:
    header: Sequence[Any]
    rows: Sequence[Sequence[Any]]
    """Of whatever `say` takes. The last column may be long."""


Block = Heading | Line | Equation | Table
