"""The dual of a system, whose derivatives give the exact gradient of a cost `C`.

At a stationary state every slope is 0, so for any shifts `δ` of the free units

    G = C - Σ δ · slope

has the value of `C`. Where `δ` is such that dG/dv = 0 too, the motion of the state drops out, and
dC/dθ is the plain derivative of `G` (Pineda, 1987). `G` is a sum of terms on the same elements, so
forces and signals are derived from it as from any energy. `C` counts times β.

The shift of a field is a field too: its change to first order, for these shifts of the units.
"""

from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import exp
from clengine.plugin.terms import Access
from clengine.system.definition import Field, Term
from clengine.system.derive import Drive, by_activity
from clengine.system.parts import Group, System
from clengine.system.symbols import BETA, Component, Variable, leg, shift, shift_name


def cost_terms(system: System) -> list[Term]:
    """What a weak push descends: the teachers' energy, or else the loss. Each is times β."""
    assert system.learning
    rule = system.learning.rule
    teachers = [term for term in system.terms if term.energy.has(BETA)]
    if teachers and (rule.is_exact or any(phase.beta != 0 for phase in rule.phases())):
        return teachers
    terms = []
    for name, group in system.groups.items():
        if group.has_target and group.loss_terms:
            terms += [term for term in teachers if term.name in group.loss_terms]
        elif group.has_target:
            terms.append(Term.on_units(f"{name}.loss", name, group.axis, BETA * group.loss))
    return terms


def dual_of(system: System) -> System:
    groups = dict(system.groups)
    for name, group in system.groups.items():
        if system.moves(name):
            groups[shift_name(name)] = replace(
                group,
                name=shift_name(name),
                root=group.root and shift_name(group.root),
                field=group.field and _shift_of_field(system, group, group.field),
                has_target=False,
                is_observed=False,
                shift_of=name,
            )
    terms = [
        replace(term, energy=-_shifts_times_slopes(system, term), work=sympy.S.Zero)
        for term in system.terms
    ]
    return replace(system, groups=groups, terms=(*terms, *cost_terms(system)))


def _shifts_times_slopes(system: System, term: Term) -> Expr:
    moving = {k: system.groups[name] for k, name in enumerate(term.groups) if system.moves(name)}
    formula = term.formula.xreplace({BETA: sympy.S.Zero})
    if term.work != 0:  # it is that already
        held = {shift(leg(k)).name for k in range(len(term.legs)) if k not in moving}
        symbols = formula.atoms(Variable, Component)
        return formula.xreplace({s: sympy.S.Zero for s in symbols if s.name in held})

    def change(part: Expr) -> Expr:
        """To first order."""
        return sympy.Add(
            *(
                moved * by_activity(part, own)
                for k, group in moving.items()
                for own, moved in zip(
                    group.components_of(leg(k)), group.components_of(shift(leg(k))), strict=True
                )
            )
        )

    sums = {drive: sympy.Dummy() for drive in formula.atoms(Drive)}
    outer = formula.xreplace(sums)
    total = change(outer)
    for drive, symbol in sums.items():
        if (summand := change(drive.args[0])) != 0:
            total += outer.diff(symbol) * Drive(summand)
    return total.xreplace({symbol: drive for drive, symbol in sums.items()})


def _shift_of_field(system: System, group: Group, field: Field) -> Field:
    legs, changes = list(field.term.legs), [sympy.S.Zero] * len(field.formulas)
    for k, access in enumerate(field.term.legs):
        if not system.moves(access.group):
            continue
        source = system.groups[access.group]
        pairs = zip(source.components_of(leg(k)), source.components_of(leg(len(legs))), strict=True)
        for own, moved in pairs:
            changes = [
                c + moved * f.diff(own) for c, f in zip(changes, field.formulas, strict=True)
            ]
        legs.append(replace(access, group=shift_name(access.group)))
    if field.reduce == "logsumexp":
        whole = leg(len(legs)) - field.offset
        changes = [changes[0] * exp(field.formulas[0] - whole)]
        legs.append(Access(group.name, field.axes, tuple(axis.size for axis in field.axes)))
    term = replace(field.term, name=shift_name(field.term.name), legs=tuple(legs))
    winner_of = group.name if field.reduce == "max" else None
    return Field(term, field.axes, tuple(changes), winner_of=winner_of)
