"""A plan as text for a reader.

    for step:0001 < `count:steps`:
        field:0002[hidden] = sum(input) `array:drive_w`[input, hidden]*v:0003[input]

An assignment holds for every value of the axes in its target. The text is never parsed or run. A
name that is not a plain word, such as that of a port or one from a spec, stands in backquotes.
"""

import re
from collections.abc import Iterator
from typing import Any

from sympy import Expr, Symbol
from sympy.printing.str import StrPrinter

from clengine.formula.functions import AbsPower
from clengine.formula.table import function_of
from clengine.plan.ir.statements import (
    Assign,
    BandSolve,
    Block,
    BreakUnless,
    Cholesky,
    Delegate,
    HostSolve,
    If,
    Loop,
    Ref,
    Statement,
    Together,
    When,
)

INDENT = "    "
PLAIN_NAME = re.compile(r"[^\W\d]\w*'*(:\d+)?")


def lines_of(body: list[Statement], depth: int = 0) -> Iterator[str]:
    for statement in body:
        yield INDENT * depth + line_of(statement)
        if isinstance(statement, Block):
            yield from lines_of(statement.body, depth + 1)


def line_of(statement: Statement) -> str:
    """Without its body."""
    match statement:
        case Assign():
            return _assignment(statement)
        case BreakUnless(condition):
            return f"break unless {text_of(condition)}"
        case Loop(counter, count, usual) if statement.independent:
            return f"for {text_of(counter)} < {text_of(count)}, independently (about {usual}):"
        case Loop(counter, count):
            return f"for {text_of(counter)} < {text_of(count)}:"
        case When(index):
            return f"when {text_of(index)} >= 0:"
        case If(condition):
            return f"where {text_of(condition)}:"
        case Together():
            return "together:"
        case Cholesky():
            return f"{text_of(statement.sides)} = cholesky({_listed(*statement.buffers)})"
        case BandSolve(band, sides):
            return f"{text_of(sides)} = gbsv({_listed(band, sides)})"
        case HostSolve(method):
            arrays = _listed(*statement.buffers)
            return f"{text_of(statement.sides)} = {method.name.lower()}({arrays})"
        case Delegate(integrator):
            return (
                f"{quoted(integrator.type)} advances {_listed(*statement.states)}, with the rates "
                f"{_listed(*statement.rates)} at {_listed(*statement.trials)} from:"
            )
    raise TypeError(f"{type(statement).__name__} is not a statement.")


def _assignment(statement: Assign) -> str:
    value = text_of(statement.value)
    if statement.over:
        over = _listed(*statement.over)
        if statement.span:
            over += f" in row {text_of(statement.span.row)} of {text_of(statement.span.offsets)}"
        summand = f"({value})" if statement.value.is_Add else value
        value = f"{statement.how}({over}) {summand}"
    return f"{text_of(statement.target)} {'+=' if statement.adds else '='} {value}"


def _listed(*values: Expr) -> str:
    return ", ".join(map(text_of, values))


def text_of(value: Expr) -> str:
    return _Printer({"full_prec": False}).doprint(value)


def quoted(name: str) -> str:
    """So that no name reads as an operator or a second line, or steers a terminal."""
    if PLAIN_NAME.fullmatch(name):
        return name
    escaped = (each if each.isprintable() else ascii(each)[1:-1] for each in name)
    return "`" + "".join(escaped).replace("`", "\\`") + "`"


class _Printer(StrPrinter):
    printmethod = None  # `Ref` has its own way to print, without the quotes

    def _print(self, value: Any, **settings: Any) -> str:
        if isinstance(value, Symbol):
            return quoted(value.name)
        if isinstance(value, Ref) and value.index:
            return f"{quoted(value.buffer.name)}[{self.stringify(value.index, ', ')}]"
        if isinstance(value, Ref):
            return quoted(value.buffer.name)
        if isinstance(value, AbsPower) and value.args[1] == 1:
            return f"abs({self._print(value.args[0])})"
        if isinstance(value, Expr) and value.is_Function and (function := function_of(value)):
            return f"{function.name}({self.stringify(value.args, ', ')})"
        return super()._print(value, **settings)
