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
from clengine.plugin.dynamics import AdaptiveStep, FixedStep, Flow, State, Unit
from clengine.plugin.learning import ContinuousRule, Entry, Optimizer, Rule
from clengine.plugin.loading.contracts import (
    INSTEAD,
    as_formulas,
    check_class,
    check_functions,
    check_result,
    engine_bases,
    leaves,
)
from clengine.plugin.loading.providers import Breach, Provider
from clengine.plugin.options import float_options

SYMBOLIC = f"Its arguments and float options are sympy symbols here. {INSTEAD}"


def guarded(declared: type[Plugin], provider: Provider) -> type[Plugin]:
    """A subclass of the same name, which behaves alike unless the class is at fault."""

    def model_validate(cls: type[Plugin], *given: Any, **how: Any) -> Plugin:
        with provider.blaming(declared, unless=ValidationError):
            plugin = declared.model_validate.__func__(cls, *given, **how)  # type: ignore[attr-defined]
        _rehearse(plugin, provider)
        return plugin

    members = {key: getattr(declared, key) for key in ("__module__", "__qualname__", "__doc__")}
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
        is_symbolic = any(isinstance(each, Expr | State | Unit | Entry) for each in given)
        with provider.blaming(method, SYMBOLIC if is_symbolic else ""):
            result = as_formulas(method(plugin, *arguments, **named), hint)
            if hint is not None:
                check_result(plugin, name, hint, result)
            states = [*given, *(result if isinstance(result, tuple) else [result])]
            if len({len(each.parts) for each in states if isinstance(each, State)}) > 1:
                raise Breach(f"{name} must return a State with as many parts as it is given.")
        return followed(result, given[1].shape) if name == "follow" else result

    def followed(states: Iterator[Any], shape: tuple[int, ...]) -> Iterator[Any]:
        with provider.blaming(method):
            for state in states:
                if np.shape(state) != shape:
                    raise Breach(f"{name} must yield arrays of shape {shape}, not {state!r:.60}.")
                yield state

    return call


def _rehearse(plugin: Plugin, provider: Provider) -> None:
    """Call the methods that get symbols, once with the options as numbers and once as symbols.

    A difference shows a branch such as `if self.rate == 0`, which fails without an exception.
    """
    options = float_options(plugin)
    symbols = {key: sympy.Dummy(key) for key in options}
    values = {symbol: options[key] for key, symbol in symbols.items()}

    def dummies(*names: str) -> tuple[Expr, ...]:
        made = tuple(map(sympy.Dummy, names))
        values.update({symbol: 1.1 + 0.2 * (len(values) + k) for k, symbol in enumerate(made)})
        return made

    for name, arguments in _calls(plugin, dummies).items():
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
                    "while equations are derived, or it draws random numbers. Use Where, or an "
                    "option of another type."
                )


def _calls(plugin: Plugin, dummies: Callable[..., tuple[Expr, ...]]) -> dict[str, tuple]:
    """The methods that get symbols, with arguments for each."""
    match plugin:
        case Flow():
            parts = dummies("u", "v", "gain", "mobility", "slope", "force", "tau")
            return {"velocity": (Unit(*parts, activation=sympy.tanh),)}  # type: ignore[misc]
        case FixedStep():
            return {"step": (_velocity, State(dummies("x0", "x1")))}
        case AdaptiveStep():
            x, slope = State(dummies("x0", "x1")), State(dummies("slope0", "slope1"))
            return {"attempt": (_velocity, x, slope, *dummies("h"))}
        case ContinuousRule():
            teaching, rates = dummies("time", "middle"), dummies("signal", "memory")
            return {"phases": (), "teaching": teaching, "rates": rates}
        case Rule():
            return {"phases": (), "random_phases": dummies("coin")}
        case Optimizer():
            memory = dict(zip(plugin.memory, dummies(*plugin.memory), strict=True))
            value, gradient, rate, count = dummies("value", "gradient", "rate", "count")
            return {"update": (Entry(value, gradient, rate, memory, count),)}
    return {}


def _velocity(state: State) -> State:
    return State(tuple(map(sympy.cos, state.parts)))


def _value(leaf: Any, values: dict[Expr, float], label: str) -> Any:
    if not isinstance(leaf, Expr):
        return leaf
    check_functions(leaf, label)
    for stray in leaf.free_symbols - values.keys():
        raise Breach(f"{label} uses the symbol {stray}, which has no value.")
    with np.errstate(all="ignore"):
        return float(evaluate(leaf, values))


def _alike(a: Any, b: Any) -> bool:
    if isinstance(a, int | float) and isinstance(b, int | float):
        return bool(np.isclose(a, b, rtol=1e-9, atol=1e-12, equal_nan=True))
    return bool(a == b)
