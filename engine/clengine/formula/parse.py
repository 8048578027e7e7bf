"""Formula text to sympy, by a walk of Python's syntax tree. Nothing is executed."""

import ast
import math
import operator
import re
from collections.abc import Callable, Collection
from functools import lru_cache
from typing import Any

import numpy as np
import sympy
from sympy import Expr

from clengine.errors import Fault, SpecError, unknown
from clengine.formula import functions as fn
from clengine.formula.cost import LARGEST_EXPONENT, check_cost, degree
from clengine.formula.evaluate import evaluate
from clengine.formula.guards import masked
from clengine.formula.phases import PhasesAsNames
from clengine.formula.reductions import LogSumExp, Mean, Sum, entry_by_entry, softmax
from clengine.formula.table import BY_NODE, TABLE
from clengine.formula.vectors import Dot, Entry, Norm, written_out

LONGEST = 2000
DEEPEST = 100

FUNCTIONS: dict[str, tuple[Callable[..., Expr], int]] = {
    **{each.name: (each.node, each.arity) for each in TABLE if each.is_callable},
    "clip": (fn.clip, 3),
    "norm": (Norm, 1),
    "dot": (Dot, 2),
    "sum": (Sum, 1),
    "mean": (Mean, 1),
    "logsumexp": (LogSumExp, 1),
    "softmax": (softmax, 1),
}
OPERATORS: dict[type, Callable[[Expr, Expr], Expr]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: operator.pow,
    ast.Mod: fn.Remainder,
    ast.FloorDiv: fn.FloorDivide,
    ast.Lt: fn.Below,
    ast.LtE: fn.AtMost,
}
MIRRORED = {ast.Gt: fn.Below, ast.GtE: fn.AtMost}


def parse(text: str, variables: Collection[str] | None = None) -> Expr:
    """The formula, with a plain symbol for each name. `variables` lists the names allowed."""
    return masked(written_out(entry_by_entry(parse_with_vectors(text, variables))))


def parse_with_vectors(text: str, variables: Collection[str] | None = None) -> Expr:
    """The same, with norms, dot products and components still to be written out."""
    formula = _parse(" ".join(text.split()))
    names = {symbol.name for symbol in formula.free_symbols}
    if variables is not None and (strays := sorted(names - set(variables))):
        raise SpecError.of(Fault(f"in {text!r}: {unknown('symbol', n, variables)}") for n in strays)
    return formula


def parse_update(text: str) -> Expr:
    """With a name for each variable in each phase, and for each draw. See `phases.py`."""
    return entry_by_entry(_parse(" ".join(text.split()), has_phases=True))


@lru_cache(maxsize=1024)
def _parse(text: str, has_phases: bool = False) -> Expr:
    if len(text) > LONGEST:
        raise SpecError(f"a formula may have {LONGEST} characters, and this one has {len(text)}.")
    if re.search(r"\blambda\b", text):
        raise SpecError(f"in {text!r}: 'lambda' is a reserved word. Write 'lam'.")
    if "#" in text:  # lines are joined, so a comment would swallow those below it
        raise SpecError(f"in {text!r}: a formula cannot hold a comment. Remove the '#'.")
    # Python's parser warns of these, and silencing it would silence other threads too.
    if odd := re.search(r"\\|\b\d[\w.]*?(and|else|for|if|in|is|not|or)", text):
        raise SpecError(f"in {text!r}: {odd[0]!r} is not arithmetic.")
    try:
        tree = ast.parse(text, mode="eval")
        for node in ast.walk(tree):
            if isinstance(node, ast.Name):  # Python turns ϕ into φ, but the spec's keys keep it
                node.id = text.encode()[node.col_offset : node.end_col_offset].decode()
        return _convert(PhasesAsNames(FUNCTIONS).visit(tree.body) if has_phases else tree.body, 0)
    except SyntaxError as error:
        hint = "Write as in Python (2*v), and in quotes if there is a comma."
        raise SpecError(f"in {text!r}: {error.msg.rstrip('.')}. {hint}") from None
    except ValueError as error:
        end = "" if str(error).endswith((".", "?")) else "."
        raise SpecError(f"in {text!r}: {error}{end}") from None
    except (RecursionError, MemoryError, OverflowError):
        raise SpecError(f"in {text!r}: the formula is too large.") from None


def _convert(node: ast.expr, depth: int, before_a_jump: bool = False) -> Expr:
    """Where a jump such as `floor` will magnify any rounding, a division stays as written."""
    if depth > DEEPEST:
        raise ValueError(f"a formula may be nested {DEEPEST} deep")

    def apply(function: Callable[..., Expr], *operands: ast.expr) -> Expr:
        jumps = before_a_jump or (function in BY_NODE and BY_NODE[function].jumps)
        arguments = [_convert(operand, depth + 1, jumps) for operand in operands]
        if function in (Sum, Mean, LogSumExp, softmax) and arguments[0].is_Number:
            raise ValueError(f"{ast.unparse(node)} needs a group, a field or a parameter")
        if all(argument.is_Number for argument in arguments):
            return _constant(node, function, arguments)
        if (
            function is operator.pow
            and degree(fn.AbsPower(*arguments, evaluate=False)) > LARGEST_EXPONENT
        ):
            raise ValueError(f"an exponent may be at most {LARGEST_EXPONENT}")
        result = check_cost(function(*arguments))
        if not fn.is_finite(result):
            raise ValueError(f"{ast.unparse(node)} has no finite value")
        return result

    match node:
        case ast.Constant(value=int() | float() as value) if not isinstance(value, bool):
            return _finite(node, float(value))
        case ast.Name(id="pi"):
            return sympy.Float(math.pi)
        case ast.Name(id=name):
            return sympy.Symbol(name)
        case ast.UnaryOp(op=ast.USub() | ast.UAdd() as op, operand=operand):
            return apply(operator.neg if isinstance(op, ast.USub) else operator.pos, operand)
        case ast.BinOp(op=ast.BitXor()):
            raise ValueError("'^' is not a power. Write '**'")
        case ast.BinOp(left, ast.Div(), right) if before_a_jump:
            return apply(fn.Divide, left, right)
        case ast.Compare(left, [op], [right]) if type(op) in MIRRORED:
            return apply(MIRRORED[type(op)], right, left)
        case ast.BinOp(left, op, right) | ast.Compare(left, [op], [right]) if type(op) in OPERATORS:
            return apply(OPERATORS[type(op)], left, right)
        case ast.Subscript(vector, ast.Constant(value=int() as place)) if type(place) is int:
            return Entry(_convert(vector, depth + 1), place)
        case ast.Call(func=ast.Name(id=name), args=operands, keywords=[]):
            if name not in FUNCTIONS:
                raise ValueError(unknown("function", name, FUNCTIONS))
            function, count = FUNCTIONS[name]
            if len(operands) != count:
                raise ValueError(f"{name} takes {count} argument(s), not {len(operands)}")
            return apply(function, *operands)
        case ast.Call(func=ast.Attribute(attr=name)) if name in FUNCTIONS:
            raise ValueError(f"write {name}, with nothing before it")
    raise ValueError(f"{ast.unparse(node)!r} is not arithmetic")


def _constant(node: ast.expr, function: Callable[..., Expr], arguments: list[Expr]) -> Expr:
    """Fold in floating point: exact arithmetic would try to write out 9**9**9."""
    holders = sympy.symbols(f"a:{len(arguments)}")
    values: dict[Expr, Any] = {h: np.float64(a) for h, a in zip(holders, arguments, strict=True)}
    with np.errstate(all="ignore"):
        return _finite(node, float(evaluate(written_out(function(*holders)), values)))


def _finite(node: ast.expr, value: float) -> Expr:
    if not math.isfinite(value):
        raise ValueError(f"{ast.unparse(node)} has no finite value")
    return fn.exact(value)
