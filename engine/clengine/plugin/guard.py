"""A user's class, wrapped so that its mistakes are reported as its own, and before the run."""

import inspect
from collections.abc import Callable, Iterator
from functools import wraps
from typing import Any

import numpy as np
import sympy
from pydantic import ValidationError
from sympy import Expr

from clengine.formula.evaluate import evaluate
from clengine.plugin.base import Plugin
from clengine.plugin.contracts import (
    INSTEAD,
    as_formulas,
    check_class,
    check_result,
    engine_bases,
    leaves,
)
from clengine.plugin.dynamics import State, Unit
from clengine.plugin.providers import Breach, Provider

SYMBOLIC = f".\nIts arguments and float options are sympy symbols here. {INSTEAD}"


def guarded(declared: type[Plugin], provider: Provider) -> type[Plugin]:
    """A subclass of the same name, which behaves alike unless the class is at fault."""

    def model_validate(cls: type[Plugin], *given: Any, **how: Any) -> Plugin:
        with provider.blaming(declared, unless=ValidationError):
            plugin = declared.model_validate.__func__(cls, *given, **how)  # type: ignore[attr-defined]
        _rehearse(plugin, provider)
        return plugin

    members = {key: getattr(declared, key) for key in ("__module__", "__qualname__", "__doc__")}
    # Otherwise the default in `a: float = 1` would stay an int, and get no symbol.
    members["model_config"] = {"validate_default": True}
    members["model_validate"] = classmethod(model_validate)
    for base in engine_bases(declared):
        for name, method in vars(base).items():
            is_public = inspect.isfunction(method) and not name.startswith("_")
            if is_public and (own := getattr(declared, name)) is not method:
                members[name] = _watched(name, own, method.__annotations__["return"], provider)
    with provider.blaming(declared):
        check_class(declared)
        return type(declared.__name__, (declared,), members)


def _watched(name: str, method: Callable[..., Any], hint: Any, provider: Provider) -> Any:
    @wraps(method)
    def call(plugin: Plugin, *arguments: Any, **named: Any) -> Any:
        given = [*arguments, *named.values(), *vars(plugin).values()]
        is_symbolic = any(isinstance(each, Expr | State | Unit) for each in given)
        with provider.blaming(method, SYMBOLIC if is_symbolic else ""):
            result = as_formulas(method(plugin, *arguments, **named), hint)
            if hint is not None:
                check_result(plugin, name, hint, result)
        return resumed(result) if isinstance(result, Iterator) else result

    def resumed(states: Iterator[Any]) -> Iterator[Any]:
        with provider.blaming(method):
            yield from states

    return call


def _rehearse(plugin: Plugin, provider: Provider) -> None:
    """Call the methods that get symbols, once with the options as numbers and once as symbols.

    A difference shows a branch such as `if self.rate == 0`, which fails without an exception.
    """
    options = {key: value for key, value in plugin if isinstance(value, float)}
    symbols = {key: sympy.Dummy(key) for key in options}
    x, y, z = (sympy.Dummy(name) for name in "xyz")
    values = {x: 0.3, y: 0.7, z: 2.0} | {symbol: options[key] for key, symbol in symbols.items()}

    def velocity(state: State) -> State:
        return State(tuple(map(sympy.cos, state.parts)))

    memory = dict.fromkeys(getattr(plugin, "memory", ()), y)
    calls: dict[str, dict[str, tuple]] = {
        "flow": {"velocity": (Unit(x, y, z, z, x * y, x - y, z, sympy.tanh),)},
        "integrator": {
            "step": (velocity, State((x,))),
            "attempt": (velocity, State((x,)), State((y,)), z),
        },
        "rule": {"phases": (), "random_phases": (x,), "teaching": (x, y), "rates": (x, y)},
        "optimizer": {"update": (x, y, memory, z)},
    }
    for name, arguments in calls.get(plugin.kind, {}).items():
        if not any(name in vars(base) for base in engine_bases(type(plugin))):
            continue
        method = getattr(type(plugin), name)
        plain, symbolic = (
            leaves(method(each, *arguments)) for each in (plugin, plugin.model_copy(update=symbols))
        )
        with provider.blaming(inspect.unwrap(method)):
            label = f"{type(plugin).__name__}.{name}"
            if len(plain) != len(symbolic) or not all(
                _alike(_value(a, values, label), _value(b, values, label))
                for a, b in zip(plain, symbolic, strict=True)
            ):
                raise Breach(
                    f"{label} branches on a float option ({', '.join(symbols)}), which is a symbol "
                    "while equations are derived. Use Where, or an option of another type."
                )


def _value(leaf: Any, values: dict[Expr, float], label: str) -> Any:
    if not isinstance(leaf, Expr):
        return leaf
    for stray in leaf.free_symbols - values.keys():
        raise Breach(f"{label} uses the symbol {stray}, which has no value.")
    with np.errstate(all="ignore"):
        return float(evaluate(leaf, values))


def _alike(a: Any, b: Any) -> bool:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return bool(np.isclose(a, b, rtol=1e-9, atol=1e-12, equal_nan=True))
    return bool(a == b)
