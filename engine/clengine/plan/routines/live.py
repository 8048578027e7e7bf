"""The routines of a live network, whose caller holds the states and decides what is held.

A state crosses the ports as one array for each field, and each group that is no subset:

    state[row, V_PART]       the activity
    state[row, U_PART]       the state behind it, or NaN where the unit is held or was only measured
    state[row, FORCE_PART]   -dE/dv, or after a singular problem the direction of any drift

A group with a mass has a second array, under its `speed_key`.

A group that is held whole is an input of the routine. One that is held in part has a row of
values with NaN in its free units, so every mask shares one kernel.
"""

from dataclasses import dataclass, replace

import sympy
from sympy import Expr

from clengine.formula.functions import Below, Where, absolute
from clengine.plan.calculus.chain import NO_LINKS, Chain, hessian_of
from clengine.plan.calculus.energy import energy, sum_over_incident
from clengine.plan.calculus.fields import with_fields
from clengine.plan.calculus.gaps import mean_slope
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.calculus.signals import Gradients
from clengine.plan.calculus.subsets import with_subsets
from clengine.plan.integration.motion import Part, greatest
from clengine.plan.integration.verdicts import Verdict
from clengine.plan.ir.builder import external
from clengine.plan.ir.statements import Ref, Scope
from clengine.plan.phases import starts
from clengine.plan.phases.context import PhaseContext, PhaseResult, where_held
from clengine.plan.phases.pattern import Pattern
from clengine.plan.phases.relaxing import convergence, phases_by_update, relax, steps_of
from clengine.plan.routines.batch import Batch
from clengine.plan.routines.directions import Directions, learned_last
from clengine.plan.routines.frozen import each_pattern
from clengine.plan.routines.update import update
from clengine.plugin.dynamics import Sampler
from clengine.plugin.learning import Phase
from clengine.system import derive
from clengine.system.parts import Group, System
from clengine.system.symbols import BETA, Axis, V, X

PARTS = 3
V_PART, U_PART, FORCE_PART = range(PARTS)
SUMMARY = ("energy", "residual", "unconverged", "trouble")
"""What `out:summary` has for each row."""


@dataclass(frozen=True)
class Request:
    """All about a relaxation that shapes its kernel."""

    held: frozenset[str]
    """The groups and fields that are held whole. None of them, nor of the next, is a subset."""
    partly_held: frozenset[str] = frozenset()
    rows_share_masks: bool = False
    """Whether all rows hold the same units of those, so that Newton's method has one matrix."""
    targets: frozenset[str] = frozenset()
    """The groups whose teachers act. There are none at β = 0."""
    initial: frozenset[str] = frozenset()
    """The groups whose first `u` is given."""
    continues: bool = False
    """Whether it starts from a given state."""
    moves: bool = True
    with_forces: bool = True

    def applied_to(self, system: System) -> System:
        """The system with these roles in place of those that the spec's data gives its groups."""
        groups = {
            name: replace(
                group,
                is_input=name in self.held,
                is_sparse=group.is_sparse and name in self.held,
                has_target=name in self.targets,
                starts_from_data=name in self.initial,
            )
            for name, group in system.groups.items()
        }
        terms = (t for t in system.terms if not t.formula.has(BETA) or t.groups[0] in self.targets)
        return replace(system, groups=groups, terms=tuple(terms), learning=None)

    @property
    def beta(self) -> Expr:
        return external("beta", Scope.MEMBER) if self.targets else sympy.S.Zero


def relaxation(lowering: Lowering, request: Request) -> None:
    """One phase for each row, from the spec's start or from a given state."""
    phase = Phase("forced" if request.targets else "free", beta=request.beta)
    with each_pattern(lowering) as (position, pattern):
        pattern = replace(pattern, masks=_masks(lowering, request, position))
        earlier = {}
        if request.continues:
            earlier["start"] = _as_start(lowering, pattern, position, request.moves)
            phase = replace(phase, start="start")
        context = PhaseContext(lowering, pattern, phase, earlier.get("start"))
        if request.moves:
            result = relax(lowering, pattern, [phase], earlier)[phase.name]
        else:
            result = _unmoved(context)
        own = {group.name: result.own[group.name] for group in context.moving}
        context.multipliers = {name: result.view.multiplier(name) for name in context.held_fields}
        view = context.view(own, "others_see_state")
        forces = {
            group.name: -_slope(lowering, view, group, own.get(group.name))
            for group in _roots(lowering.system)
            if request.with_forces or not request.moves
        }
        summary = {"energy": energy(lowering, view)} | convergence([result])
        if not request.moves:
            summary["residual"] = _imbalance(context, result, forces)
        if request.with_forces:
            forces |= _forces_on_fields(context, view)
        for name in (group.name for group in _roots(lowering.system)):
            drift = result.verdict.drift.get(name, 0)
            forces[name] = Where(result.verdict.singular, drift, forces.get(name, sympy.nan))
        _store_state(context, result, view, forces, position)
        port = external("out:summary", Scope.MEMBER, (Axis(".part", len(SUMMARY)),), position)
        for place, name in enumerate(SUMMARY):
            lowering.builder.assign(port.buffer.at(position, place), summary[name])


def update_from_states(lowering: Lowering) -> None:
    """The updates of one step, from given states in place of the ends of the rule's phases."""
    system, batch = lowering.system, Batch(lowering)
    assert system.learning
    row = lowering.series("rows", Scope.MEMBER, "index").at(batch.slot)
    phases = system.learning.rule.phases()
    by_update = [
        {phase: weight for phase, weight in weights.items() if weight != 0}
        for weights in phases_by_update(phases)
    ]
    last = learned_last(system, phases)
    at_every_update = [quantity for quantity in system.learned if quantity not in last]
    by_update = [weights for weights in by_update if weights]
    # All are read before any update, as a gain that learns has a part in them.
    views = {phase: _as_the_rule_sees(lowering, phase, row) for phase in phases}
    for number, weights in enumerate(by_update):
        weighted = [(weight * batch.share, views[phase]) for phase, weight in weights.items()]
        signal = Gradients(lowering, weighted, batch.axes)
        update(lowering, signal, number, len(by_update), at_every_update)
    if last:
        update(lowering, Directions(lowering, views, batch.share, batch.axes), quantities=last)


def second_derivatives(lowering: Lowering, request: Request) -> None:
    """d²E/dv² at one state, as a list of entries, in all units of the groups that are not inputs.

    With `out:links` they are the two lists of `plan/calculus/chain.py`.
    `out:unknowns:<group>` has the number of each unit among the rows and columns.
    """
    system, builder, row = lowering.system, lowering.builder, sympy.S.Zero
    given = {group.name: _given(lowering, "state", group, row) for group in _roots(system)}
    view = View(with_subsets(lowering, given), _targets(lowering, "targets", row), request.beta)
    view = with_fields(lowering, view)
    own = {group.name: given[group.name] for group in system.free}
    hessian = hessian_of(lowering, view, own, {})
    hessian.scales = dict.fromkeys(own, sympy.S.One)  # in v, and not in Newton's variables
    every = dict.fromkeys(own, sympy.S.One)
    entries = hessian.couplings(every)
    for name, activity in own.items():
        inverse = system.groups[name].activation.inverse
        leak = hessian.leaks[name]
        diagonal = sum_over_incident(lowering, view, name, derive.curvature, activity)
        diagonal += Where(leak, leak * inverse.diff(V).xreplace({V: activity.v}), 0)
        entries.append((hessian.rows[name], hessian.rows[name], diagonal))
        unknowns = external(f"out:unknowns:{name}", Scope.MEMBER, system.state_axes(name))
        builder.assign(unknowns, hessian.rows[name])
    links = hessian.links(every) if isinstance(hessian, Chain) else NO_LINKS
    for port, each in (("entries", entries), ("links", links)):
        listed = hessian.listed(each).buffer
        axes = tuple(map(Axis, (".part", ".entry"), listed.shape))
        builder.assign(external(f"out:{port}", Scope.MEMBER, axes), listed.at(*axes))


def _slope(lowering: Lowering, view: View, group: Group, own: Activity | None) -> Expr:
    if group.values and isinstance(lowering.system.integrator, Sampler):
        return mean_slope(lowering, view, group)
    return sum_over_incident(lowering, view, group.name, derive.slope, own)


def _roots(system: System) -> list[Group]:
    return [group for group in system.groups.values() if not (group.root or group.field)]


def _shown(system: System) -> list[Group]:
    """The groups and fields that a state has an array for."""
    return [group for group in system.groups.values() if not (group.root or group.is_hidden)]


def _forces_on_fields(context: PhaseContext, view: View) -> dict[str, Expr]:
    """On a held entry, the network pushes back with its multiplier."""
    lowering = context.lowering
    fields = (group.name for group in _shown(lowering.system) if group.field)
    forces = {name: -sum_over_incident(lowering, view, name, derive.slope) for name in fields}
    for name, (is_held, _) in context.held_fields.items():
        forces[name] = Where(is_held, view.multiplier(name), forces[name])
    return forces


def _is_number(value: Expr) -> Expr:
    """0 for NaN and for an infinity."""
    return Below(absolute(value), sympy.oo)


def _part(lowering: Lowering, port: str, scope: Scope, group: str, row: Expr, part: int) -> Ref:
    axes = lowering.system.state_axes(group)
    whole = external(f"{port}:{group}", scope, (Axis(".part", PARTS), *axes), row)
    return whole.buffer.at(row, part, *axes)


def _speed(lowering: Lowering, port: str, scope: Scope, group: Group, row: Expr) -> Ref:
    return external(f"{port}:{group.speed_key}", scope, lowering.system.state_axes(group.name), row)


def _given_u(lowering: Lowering, port: str, group: Group, row: Expr) -> Expr:
    return lowering.builder.copy("u", _part(lowering, port, Scope.SHARED, group.name, row, U_PART))


def _given(lowering: Lowering, port: str, group: Group, row: Expr) -> Activity:
    """Where a unit has a `u`, that tells more than its `v`, which may be saturated."""
    v = lowering.builder.copy("v", _part(lowering, port, Scope.SHARED, group.name, row, V_PART))
    u = _given_u(lowering, port, group, row)
    x = Where(_is_number(u), lowering.resolve(group.gain) * u, lowering.held(group, v).x)
    return Activity(v, lowering.builder.copy("x", x))


def _targets(lowering: Lowering, port: str, row: Expr) -> dict[str, Expr]:
    system = lowering.system
    return {
        name: lowering.builder.copy(
            "targets", external(f"{port}:{name}", Scope.SHARED, system.state_axes(name), row)
        )
        for name, group in system.groups.items()
        if group.has_target
    }


def _masks(lowering: Lowering, request: Request, row: Expr) -> dict[str, tuple[Expr, Activity]]:
    builder, masks = lowering.builder, {}
    for name in sorted(request.partly_held):
        given = external(f"held:{name}", Scope.SHARED, lowering.system.state_axes(name), row)
        like = given.buffer.at(0, *given.index[1:]) if request.rows_share_masks else given
        is_held = builder.copy("mask", _is_number(like))
        v = builder.copy("held", Where(is_held, given, 0))
        masks[name] = is_held, lowering.held(lowering.system.groups[name], v)
    return masks


def _as_start(lowering: Lowering, pattern: Pattern, row: Expr, keeps_bounds: bool) -> PhaseResult:
    """A given state, as if a phase had ended in it."""
    context = PhaseContext(lowering, pattern, Phase("start"))
    own, first_u = {}, {}
    for group in context.moving:
        activity, gain = _given(lowering, "start", group, row), context.gain(group)
        u = _given_u(lowering, "start", group, row)
        u = Where(_is_number(u), u, activity.x / gain)
        if keeps_bounds and group.bounds != (None, None):  # it may have been held outside them
            u = lowering.builder.copy("u", lowering.bounded(group, u))
            activity = lowering.activated(group, gain * u)
        own[group.name], first_u[group.name] = activity, u
        if group.mass is not None:
            first_u[group.speed_key] = _speed(lowering, "start", Scope.SHARED, group, row)
    return context.ending(own, first_u, Verdict())


def _unmoved(context: PhaseContext) -> PhaseResult:
    """The end of a phase of no length."""
    builder, own, first_u = context.lowering.builder, {}, {}
    for group in context.moving:
        axes = context.lowering.system.state_axes(group.name)
        u = first_u[group.name] = builder.copy("u", starts.first_u(context, group), axes)
        v = builder.copy("v", starts.first_v(context, group, u), axes)
        own[group.name] = Activity(v, context.gain(group) * u)
        if group.mass is not None:
            first_u[group.speed_key] = starts.first_speed(context, group)
    return context.ending(own, first_u, Verdict())


def _imbalance(context: PhaseContext, result: PhaseResult, forces: dict[str, Expr]) -> Expr:
    """The largest force on a free unit, apart from what presses it against a bound or a limit."""
    lowering, sizes = context.lowering, []
    for group in context.moving:
        u, v = result.u[group.name], result.own[group.name].v
        low, high = (None if end is None else sympy.Float(end) for end in group.activation.limits)
        force = Part(u, *lowering.limits(group.bounds)).unblocked(forces[group.name], u)
        force = Part(v, low, high).unblocked(force, v)
        size = lowering.unless_pinned(result.view, group.name, absolute(force), 0)
        sizes.append(lowering.builder.largest((size, lowering.system.state_axes(group.name))))
    return greatest(sizes)


def _store_state(
    context: PhaseContext, result: PhaseResult, view: View, forces: dict[str, Expr], row: Expr
) -> None:
    lowering = context.lowering
    for group in _shown(lowering.system):
        name = group.name
        v, u = view.seen[name].v, sympy.nan
        if group in context.moving:
            u = Where(view.pinned[name], sympy.nan, result.u[name])
        if name in context.pattern.masks and not group.field:  # as given, not by way of its u
            is_held, held = context.pattern.masks[name]
            v = Where(is_held, held.v, v)
        for part, value in ((V_PART, v), (U_PART, u), (FORCE_PART, forces.get(name, sympy.nan))):
            target = _part(lowering, "out:state", Scope.MEMBER, name, row, part)
            lowering.builder.assign(target, value)
        if group.mass is not None:
            speed = _speed(lowering, "out:state", Scope.MEMBER, group, row)
            lowering.builder.assign(speed, result.u.get(group.speed_key, 0))


def _as_the_rule_sees(lowering: Lowering, phase: Phase, row: Expr) -> View:
    """A state has what other units see. Of a clamp that keeps a state, the rule sees the other."""
    system, seen = lowering.system, {}
    targets = _targets(lowering, f"targets {phase.name}", row)
    for group in _roots(system):
        activity = _given(lowering, f"state {phase.name}", group, row)
        if phase.beta != 0 and group.hold and system.keeps_state(group.hold):
            if group.hold.rule_sees_state:
                v = group.activation.function.xreplace({X: activity.x})
                activity = Activity(lowering.builder.copy("v", v), activity.x)
            else:
                activity = lowering.held(group, targets[group.name])
        seen[group.name] = activity
    multipliers = {
        name: _part(lowering, f"state {phase.name}", Scope.SHARED, name, row, FORCE_PART)
        for name in system.fields
        if where_held(system.groups[name], phase, name in targets)
    }
    view = View(with_subsets(lowering, seen), targets, sympy.sympify(phase.beta))
    view = replace(view, time=steps_of(lowering, phase) * system.dt)
    return with_fields(lowering, view.with_multipliers(multipliers))
