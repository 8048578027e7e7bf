"""From the `update` of a parameter to a formula on the elements of its term.

    direction[entry] = mean over the batch, and over the elements that share the entry, of  update

Each variable in it is `InPhase(meaning, phase)`. A group or field that it names becomes a leg.
"""

from dataclasses import dataclass, replace

import sympy
from sympy import Expr

from clengine.errors import Place, SpecError, nearest, unknown
from clengine.formula.parse import FUNCTIONS, parse_update
from clengine.formula.phases import RANDOM, phase_and_name
from clengine.plugin.learning import ContinuousRule, Rule
from clengine.system import symmetry
from clengine.system.arrays import Arrays, names_in
from clengine.system.definition import Term, Update
from clengine.system.meanings import bind, in_components
from clengine.system.setup import EPOCH, STEP
from clengine.system.symbols import (
    GRADIENT,
    TARGET,
    Axis,
    Component,
    Draw,
    InPhase,
    PhaseName,
    Variable,
    leg,
)


@dataclass(frozen=True)
class Owner:
    """The term, field or group that a parameter belongs to."""

    elements: Term
    names: dict[str, Expr]
    """Its variables, parameters and `float` options."""


def update_of(text: str, place: Place, owner: Owner, arrays: Arrays, rule: Rule) -> Update:
    formula, term = parse_update(text), owner.elements
    if isinstance(rule, ContinuousRule):
        raise SpecError("this rule learns during one unbroken motion, so no phase of it ends.")
    names = {GRADIENT.name: GRADIENT} | owner.names
    meanings: dict[str, Expr] = {}
    for written in names_in(formula):
        phase, name = phase_and_name(written)
        if phase == RANDOM:
            meanings[written] = Draw(f"draw {name}")
            continue
        _check_phase(phase, rule)
        if name in (STEP.name, EPOCH.name) and name not in names:
            names[name] = sympy.sympify(arrays.bindings.schedule((*place, name), name))
        if name not in names:
            term = _with_leg(term, name, names, arrays)
            names[name] = leg(len(term.legs) - 1)
        if names[name] == TARGET and not arrays.groups[term.groups[0]].has_target:
            raise SpecError(f"{term.groups[0]!r} has no targets.")
        meanings[written] = _in_phase(name, names[name], phase, rule)
    formula = bind(formula, meanings)
    if term.legs:
        formula = in_components(formula, [arrays.groups[name] for name in term.groups])
    if formula.has(GRADIENT) and not rule.has_gradient:
        raise SpecError(f"the rule {rule.type} estimates no 'gradient'.")
    return Update(term, formula)


def check_symmetric(update: Update, groups: tuple[str, ...]) -> None:
    """For a parameter whose mirrored entries are one number."""
    # To the proof, the value of a leg in each phase is one more component of that leg.
    parts = sorted(update.formula.atoms(InPhase), key=sympy.default_sort_key)
    kinds = list(dict.fromkeys(map(_kind, parts)))
    plain = {part: Component(part.args[0].name, kinds.index(_kind(part))) for part in parts}
    if not symmetry.has_symmetric_values(update.formula.xreplace(plain), groups):
        raise SpecError(
            "within one group this parameter is symmetric, and no proof was found that the update "
            "stays the same when its units are swapped. Write it as the mean of itself and its "
            "mirror image, or use directed_coupling."
        )


def _kind(part: Expr) -> tuple[Expr, int | None]:
    variable, phase = part.args
    return phase, getattr(variable, "place", None)


def _phases_of(rule: Rule) -> list[str]:
    """Those that every step has."""
    drawn = {phase.name for phase in rule.random_phases(sympy.S.One)}
    return [phase.name for phase in rule.phases() if phase.name in drawn]


def _check_phase(phase: str | None, rule: Rule) -> None:
    if phase is None or phase in (phases := _phases_of(rule)):
        return
    close = nearest(phase, [*phases, *FUNCTIONS])
    hint = f" Did you mean {close!r}?" if close else ""
    raise SpecError(
        f"{phase!r} is no function, and no phase of the rule {rule.type}, which has "
        f"{', '.join(phases)}.{hint}"
    )


def _in_phase(name: str, meaning: Expr, phase: str | None, rule: Rule) -> Expr:
    if meaning == GRADIENT and phase:
        raise SpecError(f"'gradient' is made of all phases, so it cannot stand in {phase}(...).")
    if meaning == GRADIENT or not meaning.has(Variable):
        return meaning
    if phase is None:
        example = f"{_phases_of(rule)[0]}({name})"
        raise SpecError(f"{name!r} differs from phase to phase. Name one, as in {example}.")
    return InPhase(meaning, PhaseName(phase))


def _with_leg(term: Term, name: str, names: dict[str, Expr], arrays: Arrays) -> Term:
    """A term with an element for each unit may read arrays of its own size too."""
    known = [each for each, group in arrays.groups.items() if not group.is_hidden]
    if name not in known:
        raise SpecError(unknown("symbol", name, [*names, STEP.name, EPOCH.name, *known]))
    size, axis = arrays.groups[name].axis.size, Axis(".none", 0)
    if term.legs and term.is_per_unit:
        axis = term.axes[0]
    if size not in (1, axis.size):
        sizes = f"1 or {axis.size}" if axis.size > 1 else "1"
        raise SpecError(f"{name!r} has {size} entries, and this update can read {sizes}.")
    return replace(term, legs=arrays.with_legs(sympy.S.Zero, [name], axis, term.legs)[0])
