"""The one table of functions: for formulas, for plugins and for every backend.

The rule for NaN: a function of NaN is NaN. There are two exceptions. A comparison with NaN is
false, and `where` ignores the side that it does not choose.
"""

from collections.abc import Callable
from dataclasses import dataclass
from importlib import import_module
from types import ModuleType
from typing import Any

import sympy
from sympy import Expr

from clengine.formula import functions as fn


@dataclass(frozen=True)
class Function:
    name: str
    """In a kernel, and in a formula if it `is_callable` there."""
    node: Callable[..., Expr]
    arity: int = 1
    on_arrays: Callable[..., Any] | None = None
    """It gets NumPy or its like, then the arguments. By default it is NumPy's of this name."""
    is_callable: bool = True
    jumps: bool = False
    """Whether rounding an argument can change its value by a whole step."""

    def apply(self, xp: ModuleType, *arguments: Any) -> Any:
        if self.on_arrays:
            return self.on_arrays(xp, *arguments)
        return getattr(xp, self.name)(*arguments)


def _erf(xp: ModuleType, x: Any) -> Any:
    return import_module(xp.__name__.replace("numpy", "scipy.special")).erf(x)


def _as_number(xp: ModuleType, condition: Any) -> Any:
    # The narrowest float, so that a condition never widens float32 arithmetic.
    return xp.asarray(condition, dtype=xp.float32)


def _at_most(xp: ModuleType, a: Any, b: Any) -> Any:
    return _as_number(xp, (a < b) | (a == b))  # XLA takes `0 <= abs(x)` to be true even of NaN


def _where(xp: ModuleType, condition: Any, yes: Any, no: Any) -> Any:
    return xp.where(condition != 0, yes * 1.0, no * 1.0)


def _floor_divide(xp: ModuleType, a: Any, b: Any) -> Any:
    return xp.where(b == 0, xp.divide(a, b), xp.floor_divide(a * 1.0, b))  # JAX has NaN for 1 // 0


def _operator(name: str, node: type, on_arrays: Any = None, jumps: bool = True) -> Function:
    return Function(name, node, 2, on_arrays, is_callable=False, jumps=jumps)


TABLE = (
    *(
        Function(name, getattr(sympy, name))
        for name in ("sin", "cos", "tan", "asin", "acos", "atan", "atanh", "log", "sqrt")
    ),
    *(Function(name, getattr(fn, name)) for name in ("sinh", "cosh", "tanh", "exp")),
    Function("erf", sympy.erf, 1, _erf),
    Function("log1p", fn.Log1p),
    Function("sigmoid", fn.Sigmoid, 1, lambda xp, x: 1 / (1 + xp.exp(-x))),
    Function("softplus", fn.Softplus, 1, lambda xp, x: xp.logaddexp(x, 0)),
    Function("abs", fn.absolute),
    Function("sign", fn.sign, jumps=True),
    Function("floor", fn.Floor, jumps=True),
    Function("max", fn.Larger, 2, lambda xp, a, b: xp.maximum(a, b)),
    Function("min", fn.Smaller, 2, lambda xp, a, b: xp.minimum(a, b)),
    Function("where", fn.Where, 3, _where),
    _operator("below", fn.Below, lambda xp, a, b: _as_number(xp, a < b)),
    _operator("at_most", fn.AtMost, _at_most),
    _operator("remainder", fn.Remainder, lambda xp, a, b: xp.remainder(a * 1.0, b)),
    _operator("floor_divide", fn.FloorDivide, _floor_divide),
    _operator("divide", fn.Divide, jumps=False),
)
BY_NAME = {function.name: function for function in TABLE}
BY_NODE = {function.node: function for function in TABLE} | {fn.ShiftedExp: BY_NAME["exp"]}


def function_of(formula: Expr) -> Function | None:
    """That at its root. A plugin may use sympy's own class of the same name."""
    return BY_NODE.get(formula.func) or BY_NAME.get(formula.func.__name__)
