"""Formulas as Python reads them, on the axes of `reference.py`."""

import ast
import re
from functools import cache

import numpy as np
from scipy.special import erf, expit

FUNCTIONS = {
    **{name: getattr(np, name) for name in ["sin", "cos", "tan", "asin", "acos", "atan", "sinh"]},
    **{name: getattr(np, name) for name in ["cosh", "tanh", "atanh", "exp", "log", "log1p"]},
    **{name: getattr(np, name) for name in ["sqrt", "abs", "sign", "floor", "clip", "where", "pi"]},
    "max": np.maximum,
    "min": np.minimum,
    "erf": erf,
    "sigmoid": expit,
    "softplus": lambda x: np.logaddexp(0, x),
    "sum": lambda x: x.sum((-1, -2), keepdims=True),
    "mean": lambda x: x.mean(-2, keepdims=True),
    "logsumexp": lambda x: np.log(np.exp(x).sum(-2, keepdims=True)),
    "softmax": lambda x: np.exp(x) / np.exp(x).sum(-2, keepdims=True),
    "norm": lambda x: np.sqrt((x * x).sum(-1, keepdims=True)),
    "dot": lambda x, y: (x * y).sum(-1, keepdims=True),
}


@cache
def _parsed(formula):
    return ast.parse(re.sub(r"\[(\d+)\]", r"[..., [\1]]", formula), mode="eval").body


@cache
def _code(node):
    return compile(ast.Expression(node), "formula", "eval")


def value_of(formula, **names):
    """Python reads the formula. Only the generator's own text ever gets here."""
    with np.errstate(all="ignore"):  # `where` computes both sides
        return eval(str(formula), FUNCTIONS, names)


def entrywise(formula, names):
    """A vector stays one."""
    with np.errstate(all="ignore"):
        return eval(_code(_parsed(formula)), FUNCTIONS, names)


def with_phases_as_names(update, phases):
    """`free(vi * vj)` becomes `free_vi * free_vj`. Also gives each phase with each name in it."""
    tree, read = ast.parse(update, mode="eval"), set()
    for call in ast.walk(tree):
        if isinstance(call, ast.Call) and call.func.id in phases:
            for node in ast.walk(call.args[0]):
                if isinstance(node, ast.Name) and node.id not in FUNCTIONS:
                    read.add((call.func.id, node.id))
                    node.id = f"{call.func.id}_{node.id}"
    return re.sub(rf"\b({'|'.join(phases)})\(", "(", ast.unparse(tree)), read


def summed(formula, names):
    """Each summand that is a vector is summed. A number before a sum multiplies each summand."""

    def value(node):
        return np.atleast_1d(eval(_code(node), FUNCTIONS, names))

    def total(node):
        match node:
            case ast.UnaryOp(ast.USub(), operand):
                return -total(operand)
            case ast.BinOp(left, ast.Add(), right):
                return total(left) + total(right)
            case ast.BinOp(left, ast.Sub(), right):
                return total(left) - total(right)
            case ast.BinOp(left, ast.Div(), right) if value(right).shape[-1] == 1:
                return total(left) / total(right)
            case ast.BinOp(left, ast.Mult(), right):
                if 1 in (value(left).shape[-1], value(right).shape[-1]):
                    return total(left) * total(right)
        return value(node).sum(-1)

    with np.errstate(all="ignore"):
        return total(_parsed(formula))


def by_element(value):
    """From (batch,) or (batch, element) to (batch, point, element, component)."""
    return value.reshape(len(value), 1, -1, 1)
