"""Lets patterns, members or phases share one loop, although each stops at its own time.

    for ...:                          live = 1
        break unless c                for ...:
        x = f(x)             ->           live = live and c;  break unless live, in any of them
                                          x = where(live, f(x), x)

What one of them sees outside the loop is exactly what it would have seen alone.
"""

from collections import Counter as Tally
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.ir.statements import (
    Assign,
    Block,
    BreakUnless,
    Buffer,
    If,
    Loop,
    Scope,
    Statement,
    walk,
)


def assignments(statements: list[Statement]) -> Tally[Buffer]:
    return Tally(s.target.buffer for s in walk(statements) if isinstance(s, Assign))


def masked(
    statements: list[Statement], everywhere: Tally[Buffer], live: Expr = sympy.S.One
) -> list[Statement]:
    """The same computation, in which one that has left a loop may run on in it, unchanged.

    A `BreakUnless` then has to end its loop only once its condition fails for all that share it.
    `everywhere` counts the assignments of the whole routine.
    """
    return _masked(statements, everywhere, live, set())


def _masked(
    statements: list[Statement], everywhere: Tally[Buffer], live: Expr, own: set[Buffer]
) -> list[Statement]:
    result: list[Statement] = []
    for statement in statements:
        match statement:
            case Loop(counter) if any(isinstance(inner, BreakUnless) for inner in statement.body):
                inside = Buffer(f"live {counter.name}", (), Scope.LOCAL, "real").at()
                body = _masked(statement.body, everywhere, inside, _private(statement, everywhere))
                result += [Assign(inside, live), replace(statement, body=body)]
            case If(condition):
                inside = Buffer(f"live {condition}", (), Scope.LOCAL, "real").at()
                body = _masked(statement.body, everywhere, inside, _private(statement, everywhere))
                result += [Assign(inside, Where(condition, live, 0)), If(inside, body=body)]
            case Block():
                result.append(
                    replace(statement, body=_masked(statement.body, everywhere, live, own))
                )
            case BreakUnless(condition):
                result += [Assign(live, Where(condition, live, 0)), BreakUnless(live)]
            case Assign(target, value) if target.buffer not in own:
                unchanged = sympy.S.Zero if statement.adds else target
                result.append(replace(statement, value=Where(live, value, unchanged)))
            case _:
                result.append(statement)
    return result


def _private(block: Block, everywhere: Tally[Buffer]) -> set[Buffer]:
    """What only this block assigns is of no use outside it, and needs no protection."""
    return {
        buffer
        for buffer, count in assignments(block.body).items()
        if count == everywhere[buffer] and buffer.is_local
    }
