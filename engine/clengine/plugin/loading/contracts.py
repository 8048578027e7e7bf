"""What a plugin's class must declare, and what its methods must return."""

import inspect
import re
from collections.abc import Iterator, Mapping
from dataclasses import is_dataclass
from functools import cache
from numbers import Real
from types import UnionType
from typing import Any, ClassVar, get_args, get_origin, get_type_hints

import numpy as np
import sympy
from sympy import Expr

from clengine.errors import SpecError
from clengine.formula.parse import parse_with_vectors
from clengine.formula.table import function_of
from clengine.plugin.base import Plugin
from clengine.plugin.dynamics import AdaptiveStep, External, FixedStep, Integrator, Sampler, Solver
from clengine.plugin.fields import EdgeField, FieldType, FormulaField, IndexedField
from clengine.plugin.learning import ContinuousRule, Optimizer, Phase, Rule
from clengine.plugin.loading.providers import Breach
from clengine.plugin.sources import Data
from clengine.plugin.tables import Labels
from clengine.plugin.terms import HoldTerm, Term

INSTEAD = "Use Where, Below, absolute and clip from clengine.plugin, or sympy's sqrt, exp, sin, ..."


def engine_bases(declared: type[Plugin]) -> list[type]:
    """The classes of the public API that it derives from, the most general first."""
    bases = reversed(declared.__mro__[: declared.__mro__.index(Plugin)])
    return [base for base in bases if base.__module__.startswith("clengine.plugin.")]


def check_class(declared: type[Plugin]) -> None:
    name = declared.__name__
    if inspect.isabstract(declared):
        raise Breach(f"{name} must define {', '.join(sorted(declared.__abstractmethods__))}.")
    if issubclass(declared, Integrator) and not issubclass(
        declared, FixedStep | AdaptiveStep | External | Solver | Sampler
    ):
        raise Breach(f"{name} must subclass FixedStep, AdaptiveStep, External, Solver or Sampler.")
    if issubclass(declared, FieldType) and not issubclass(
        declared, FormulaField | IndexedField | EdgeField
    ):
        raise Breach(f"{name} must subclass FormulaField, IndexedField or EdgeField.")
    needs_no_energy = issubclass(declared, Term) and (
        issubclass(declared, HoldTerm)
        or bool(getattr(declared, "forces", True))
        or declared.energy_formula is not Term.energy_formula
        or declared.force_formulas is not Term.force_formulas
    )
    for base in engine_bases(declared):
        for key, hint in inspect.get_annotations(base).items():
            if get_origin(hint) is not ClassVar or (key == "energy" and needs_no_energy):
                continue
            (hint,) = get_args(hint)
            if key in declared.model_fields or not hasattr(declared, key):
                raise Breach(f"{name} must set {key} = ..., with no annotation.")
            if not _fits(value := getattr(declared, key), hint):
                wanted = "a formula in quotes" if hint is str else _spelt(hint)
                raise Breach(f"{name}.{key} must be {wanted}, not {value!r:.60}.")
            try:
                if hint is str and key != "kind":
                    parse_with_vectors(value)
                if key == "forces":
                    for force in value:
                        parse_with_vectors(force)
            except SpecError as error:
                raise Breach(f"{name}.{key}, {error}") from None


def check_result(plugin: Plugin, method: str, hint: Any, result: Any) -> None:
    """`hint` is the return type that the base class gives this method."""
    name = f"{type(plugin).__name__}.{method}"
    if not _fits(result, hint):
        raise Breach(f"{name} must return {_spelt(hint)}, not {result!r:.80}.")
    if hint is Data:
        for rows in leaves([result.train, result.validation, result.test]):
            if not isinstance(rows, np.ndarray | Labels | float | None):
                raise Breach(f"{name} must give rows as NumPy arrays, not {rows!r:.60}.")
    if hint == list[Phase]:
        for problem in _phase_problems(result, _needs_weights(plugin)):
            raise Breach(f"{name}: {problem}")
    if isinstance(plugin, Optimizer) and set(result[1]) != set(plugin.memory):
        raise Breach(f"{name} returns the memory {tuple(result[1])}, but declares {plugin.memory}.")


def check_functions(formula: Expr, owner: str) -> None:
    for part in formula.atoms(sympy.Function, sympy.Max, sympy.Min, sympy.Rel):
        if not (function_of(part) or str(type(part).__module__).startswith("clengine.")):
            raise Breach(f"{owner} uses {type(part).__name__}, which no backend has. {INSTEAD}")


def leaves(result: Any) -> list[Any]:
    if is_dataclass(result) and not isinstance(result, Labels):
        result = vars(result)
    if isinstance(result, Mapping):
        result = list(result.values())
    if isinstance(result, list | tuple):
        return [leaf for part in result for leaf in leaves(part)]
    return [result]


def _fits(value: Any, hint: Any) -> bool:
    outer, inner = get_origin(hint), get_args(hint)
    if hint is Any:
        return True
    if outer is UnionType:
        return any(_fits(value, each) for each in inner)
    if outer is None:
        if not isinstance(value, {float: Real}.get(hint, hint)):
            return False
        for key, each in _fields(hint).items():
            if not _fits(part := getattr(value, key), each):
                raise Breach(f"{hint.__name__}.{key} must be {_spelt(each)}, not {part!r:.60}.")
        return True
    if not isinstance(outer, type):  # a Literal
        return value in inner
    if outer in (list, tuple):
        if not isinstance(value, list | tuple):
            return False
        hints = inner[:1] * len(value) if outer is list or inner[-1] is ... else inner
        return len(value) == len(hints) and all(map(_fits, value, hints))
    if isinstance(value, Mapping) and issubclass(outer, Mapping):
        return all(_fits(item, inner[1]) for item in value.values())
    return isinstance(value, outer)


@cache
def _fields(hint: type) -> dict[str, Any]:
    return get_type_hints(hint) if is_dataclass(hint) else {}


def as_formulas(result: Any, hint: Any) -> Any:
    """With a plain number turned into a formula, wherever a formula is expected."""
    if hint is Expr and isinstance(result, Real):
        return sympy.sympify(result)
    inner = get_args(hint)
    if get_origin(hint) is tuple and isinstance(result, tuple) and len(result) == len(inner):
        return tuple(map(as_formulas, result, inner))
    if get_origin(hint) is Mapping and isinstance(result, Mapping):
        return {key: as_formulas(item, inner[1]) for key, item in result.items()}
    return result


def _spelt(hint: Any) -> str:
    return re.sub(r"\w+\.(?=\w)", "", inspect.formatannotation(hint))


def _needs_weights(rule: Plugin) -> bool:
    return (
        isinstance(rule, Rule)
        and rule.has_gradient
        and not (rule.is_exact or isinstance(rule, ContinuousRule))
    )


def _phase_problems(phases: list[Phase], needs_weights: bool) -> Iterator[str]:
    if not phases or phases[0].beta not in (0, 0.0) or phases[0].nudge is not None:
        yield "the first phase must be the free one, with no beta and no nudge."
    earlier: dict[str, Phase] = {}
    # The free phase is listed first, even if it waits for another.
    starts = [each for each in phases[1:] if each.name == phases[0].start and each.start is None]
    for phase in (*starts, *(each for each in phases if each not in starts)):
        if phase.persistent and (phase.backward or phase.continual):
            yield f"{phase.name!r} cannot be persistent, as it is backward or continual."
        if phase.name in earlier:
            yield f"two phases are called {phase.name!r}."
        if any(isinstance(n, float) and not np.isfinite(n) for n in leaves(phase)):
            yield f"{phase.name!r} has a number that is not finite."
        if phase.start is None:
            if phase.nudge is not None or phase.backward or phase.continual:
                yield f"{phase.name!r} needs a start, as it is nudged, backward or continual."
        elif phase.start not in earlier:
            known = ", ".join(earlier) or "none"
            yield f"{phase.name!r} starts from {phase.start!r}, but it follows only: {known}."
        elif earlier[phase.start].update > phase.update:
            yield f"{phase.name!r} has an earlier update than its start, {phase.start!r}."
        earlier[phase.name] = phase
    if needs_weights and all(phase.weight == 0 for phase in phases):
        yield "no phase has a weight, so nothing would be learned."
