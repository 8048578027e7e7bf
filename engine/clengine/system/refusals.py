"""Well-formed specs that would silently learn nothing, or the wrong thing."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import psutil
from sympy import Pow

from clengine.errors import Fault, Place, SpecError, nearest
from clengine.formula.evaluate import evaluate
from clengine.plugin import terms as declared
from clengine.plugin.dynamics import Follower, Solver
from clengine.plugin.learning import ContinuousRule
from clengine.plugin.options import Options
from clengine.plugin.values import Parameter
from clengine.spec.schema import Spec
from clengine.spec.tree import located
from clengine.spec.yaml_text import plain
from clengine.system.parts import Group, Structure
from clengine.system.setup import Setup
from clengine.system.symbols import INTEGRAL, Array, Number, Schedule, V, leg
from clengine.system.terms import instances, option_keys

MOST_STEPS = 2**31 - 1
MOST_PRESENTATIONS = 2**53
"""Schedules count in floating point, which is exact up to here."""


def check_memory(size: float, what: str, *place: str) -> None:
    total = psutil.virtual_memory().total
    if size > total:
        needed, there = min(size, 1e30) / 1e9, total / 1e9
        raise SpecError(f"{what} needs {needed:.3g} GB, and this machine has {there:.3g}.", *place)


def check_sizes(spec: Spec) -> None:
    """Before any array is made."""
    points = spec.path.points if spec.path else 1
    for name, group in spec.groups.items():
        check_memory(64 * points * group.count, "this group", "groups", name)
    for key, term in spec.energy.items():
        edges = getattr(term, "edges", None)
        if isinstance(edges, declared.Graph):
            check_memory(64 * getattr(edges, "count", 0), "this graph", "energy", key, "edges")
        for _, groups in instances(key, term):
            entries = math.prod(spec.groups[g].count for g in groups if g in spec.groups)
            entries *= points if isinstance(term, declared.DelayTerm) else 1
            for name, parameter in term.declared_parameters().items():
                if edges is None and not parameter.shared:
                    what = "one value for every pair (see 'shared' and 'edges')"
                    check_memory(16 * entries, what, "energy", key, name)


def check_teaching(spec: Spec, groups: dict[str, Group]) -> None:
    """That the rule, the teachers and the targets belong together."""
    if faults := list(_teaching(spec, groups)):
        raise SpecError.of(faults)


def check(setup: Setup) -> None:
    checks = (_learned, _dynamics, _path, _durations, _epochs, _held_values, _leaks)
    if faults := [fault for find in checks for fault in find(setup)]:
        raise SpecError.of(faults)


def check_ignored(setups: Sequence[Setup]) -> None:
    """Settings that would have no effect. In a sweep, it is enough that one member uses them."""
    first, *others = (dict(_ignored(setup)) for setup in setups)
    unused = [place for place in first if all(place in other for other in others)]
    if unused:
        with located(setups[0].variant.tree):
            raise SpecError.of(
                Fault(f"this would be ignored, as {first[place]}. Remove it.", place)
                for place in unused
            )


def _ignored(setup: Setup) -> Iterator[tuple[Place, str]]:
    spec, is_solver = setup.spec, isinstance(setup.system.integrator, Solver)
    for name, group in spec.groups.items():
        if group.of:
            for key in _changed(group) & {
                "activation",
                "gain",
                "initial",
                "mobility",
                "components",
            }:
                yield ("groups", name, key), f"a subset shares this with {group.of!r}"
        elif setup.system.groups[name].is_input:
            for key in _changed(group) & {"initial", "mobility", "bounds"}:
                yield ("groups", name, key), "an input is always held"
        elif is_solver and "mobility" in _changed(group):
            yield ("groups", name, "mobility"), f"{spec.dynamics.integrator.type} follows no flow"
    if not spec.learning:
        return  # so that `learning: null` turns any spec into a simulation
    if spec.learning.reset == "fresh" and all(g.fresh is None for g in setup.system.free):
        yield ("learning", "reset"), "no group has a random 'initial' to draw afresh"
    if spec.learning.reset != "initial" and isinstance(spec.learning.rule, ContinuousRule):
        yield ("learning", "reset"), "a continuous rule never starts again"
    asks_for_test = "evaluate" in spec.record.model_fields_set and "test" in spec.record.evaluate
    if asks_for_test and setup.data.test is None:
        yield ("record", "evaluate"), "'data' has no 'test' set to score"
    rule = spec.learning.rule
    drifts = isinstance(rule, ContinuousRule) and not rule.periods_per_update()
    no_optimizer = "this form of the rule moves the parameters without an optimizer"
    for key in _changed(spec.learning.optimizer) - {"type"} if drifts else ():
        yield ("learning", "optimizer", key), no_optimizer
    for place, parameter in _parameters(spec):
        for key in _changed(parameter) & {"rate", "update_quantum"} if not parameter.learn else ():
            yield (*place, key), "the parameter does not have 'learn: true'"
        of_updates = _changed(parameter) & {"rate", "schedule", "update_quantum"}
        for key in of_updates if drifts and parameter.learn else ():
            yield (*place, key), no_optimizer


def _changed(options: Options) -> set[str]:
    """The keys that differ from their defaults. A stored spec spells out all of them."""
    defaults = {key: field.default for key, field in type(options).model_fields.items()}
    defaults["activation"] = {"type": defaults.get("activation")}
    return {key for key, value in options if plain(value) != plain(defaults[key])}


def _parameters(spec: Spec) -> Iterator[tuple[Place, Parameter]]:
    for name, group in spec.groups.items():
        yield ("groups", name, "gain"), group.gain
    for key, term in spec.energy.items():
        for option, parameter in term.declared_parameters().items():
            yield ("energy", key, *option_keys(term, option)), parameter


def _leaks(setup: Setup) -> Iterator[Fault]:
    """A leak that is divided by zero has no value, and a negative one drives its units away."""
    leaks = {term.name: term.energy.diff(INTEGRAL) for term in setup.system.terms}
    for key, entry in setup.spec.energy.items():
        for name, _ in instances(key, entry):
            for option in entry.declared_parameters() if name in leaks else ():
                source = setup.ledger.parameters[f"{name}_{option}"]
                symbols = Array(f"{name}_{option}"), Number(f"energy.{name}.{option}")
                divisors = {p.base for p in leaks[name].atoms(Pow) if p.exp.is_negative}
                if divisors & {*symbols} and source.draw(np.array([setup.spec.seed])).min() <= 0:
                    place = ("energy", key, *option_keys(entry, option))
                    yield Fault(f"{option} divides the leak, so it must be above 0.", place)


def _teaching(spec: Spec, groups: dict[str, Group]) -> Iterator[Fault]:
    phases = spec.learning.rule.phases() if spec.learning else []
    betas = {phase.beta for phase in phases} or {spec.dynamics.beta}
    nudges = any(phase.nudge is not None for phase in phases)
    place = ("learning", "rule") if spec.learning else ("dynamics", "beta")
    taught = [group for group in groups.values() if group.loss is not None]
    if spec.learning and spec.dynamics.beta:
        yield Fault("the rule sets β. This applies only without 'learning'.", ("dynamics", "beta"))
    if betas != {0} and not taught:
        yield Fault("this needs a teacher in 'energy', such as teacher_forcing.", place)
    if nudges and not any(group.has_target for group in groups.values()):
        yield Fault("this rule needs 'data.targets'.", place)
    for group in groups.values():
        if group in taught and not group.has_target and betas != {0}:
            yield Fault(f"the teacher of {group.name!r} has no targets.", ("data", "targets"))
        if group.has_target and group not in taught and not nudges and (taught or betas == {0}):
            message = f"nothing reads these targets. Add a teacher for {group.name!r} to 'energy'."
            yield Fault(message, ("data", "targets", group.name))
    continuous = spec.learning and isinstance(spec.learning.rule, ContinuousRule)
    varies = spec.learning and (continuous or nudges or not betas <= {0, 1})
    for key, term in spec.energy.items():
        if isinstance(term, declared.HoldTerm) and (varies or any(p.backward for p in phases)):
            yield Fault(
                "this holds its group whatever the size of β, and the rule needs a teacher whose "
                "strength it can vary. Use teacher_forcing.",
                ("energy", key),
            )


def _learned(setup: Setup) -> Iterator[Fault]:
    system = setup.system
    if not system.learning:
        return
    moving = [t for t in system.terms if any(map(system.moves, t.groups))]
    reached = {array.name for term in moving for array in term.energy.atoms(Array)}
    for name in system.groups:
        gain = system.quantities.get(f"{name}_gain")
        if gain and gain.learn and gain.name not in reached:
            message = f"a gain learns through the leak, and {name!r} has none that moves."
            yield Fault(message, ("groups", name, "gain"))
    if not any(quantity.name in reached for quantity in system.learned):
        yield Fault("no parameter can learn. Give one 'learn: true'.", ("learning",))


def _dynamics(setup: Setup) -> Iterator[Fault]:
    system, spec = setup.system, setup.spec
    integrator = system.integrator
    free = system.free
    if not free:
        yield Fault("every group is an input, so nothing can move.", ("groups",))
    for group in free:
        terms = [t for t in system.terms if any(system.root_of(g) is group for g in t.groups)]
        if not terms:
            close = nearest(group.name, system.groups.keys() - {group.name})
            hint = f" Did you mean {close!r}?" if close else ""
            yield Fault(
                f"no term acts on this group, and it is no input.{hint}", ("groups", group.name)
            )
        elif system.flow.needs_leak and not _leaks_everywhere(setup, group):
            yield Fault(f"this flow needs a leak on {group.name!r}.", ("dynamics", "flow"))
        bounded = group.bounds != (None, None)
        if bounded and isinstance(integrator, Solver) and not integrator.keeps_bounds:
            yield Fault(f"{integrator.type} cannot keep bounds.", ("groups", group.name, "bounds"))
        if group.mobility != 1 and system.flow.moves == "v":
            yield Fault("this flow has no mobility.", ("groups", group.name, "mobility"))
    if spec.learning and isinstance(spec.learning.rule, ContinuousRule):
        if not isinstance(integrator, Follower):
            message = "a continuous rule needs an integrator that follows time, such as rk4."
            yield Fault(message, ("dynamics", "integrator"))
        if spec.learning.batch > 1:
            yield Fault("a continuous rule sees one pattern at a time.", ("learning", "batch"))
    if not spec.learning and spec.record.trajectories == "none":
        message = "without 'learning' the trajectories are the whole result."
        yield Fault(message, ("record", "trajectories"))


def _leaks_everywhere(setup: Setup, root: Group) -> bool:
    """Whether each of its units has a leak or is an input."""
    leaky = {term.groups[0] for term in setup.system.terms if term.is_leak}
    covered = [g for g in setup.system.aliases(root.name) if g.name in leaky or g.is_input]
    return root in covered or len({unit for g in covered for unit in g.units}) == root.axis.size


def _path(setup: Setup) -> Iterator[Fault]:
    system, rule = setup.system, setup.spec.learning and setup.spec.learning.rule
    integrator = system.integrator
    from_rest = bool(system.path and system.path.ends == "initial")
    if from_rest != (isinstance(integrator, Solver) and integrator.marches):
        message = "'path.ends: initial' and the integrator verlet each need the other."
        yield Fault(message, ("dynamics", "integrator"))
    if rule and from_rest != any(phase.backward for phase in rule.phases()):
        yield Fault(
            "on 'ends: initial' the two motions part at the final time, which leaves a boundary "
            "term as large as the signal. Use the rule echo, or other ends."
            if from_rest
            else "this rule retraces a motion from rest, so it needs 'path.ends: initial'.",
            ("learning", "rule"),
        )
    links = [term for term in system.terms if term.structure is Structure.LINK]
    for group in system.free if from_rest else ():
        has_inertia = any(group.name in t.groups and t.energy.has(leg(1)) for t in links)
        if not (has_inertia and group.activation.inverse == V):
            message = "a motion from rest needs the identity activation and an action with v_dot."
            yield Fault(message, ("groups", group.name))
    if not (isinstance(integrator, Solver) and integrator.finds_saddles):
        for term in links:
            # A positive mass makes the energy fall without end as neighbouring points part.
            mass = term.energy.diff(V, leg(1))
            values = {symbol: _typical(symbol, setup) for symbol in mass.free_symbols}
            with np.errstate(all="ignore"):
                if evaluate(mass, values) > 0:
                    yield Fault(
                        f"the action {term.name!r} has a saddle and no minimum, so "
                        f"{integrator.type} would diverge. Use newton.",
                        ("dynamics", "integrator"),
                    )


def _typical(symbol: object, setup: Setup) -> np.float64:
    if isinstance(symbol, Array):
        return setup.ledger.sources[symbol.name].draw(np.array([setup.spec.seed])).mean()
    if isinstance(symbol, Number):
        return np.float64(setup.ledger.numbers[symbol])
    return np.float64(isinstance(symbol, Schedule))


def _durations(setup: Setup) -> Iterator[Fault]:
    spec = setup.spec
    dt = getattr(spec.dynamics.integrator, "dt", 1)
    rule = spec.learning.rule if spec.learning else None
    for length, place in (
        (spec.dynamics.duration, ("dynamics", "duration")),
        (rule.duration if rule else None, ("learning", "rule", "duration")),
        (getattr(rule, "period", None), ("learning", "rule", "period")),
    ):
        if length is not None and not 0.5 < length / dt <= MOST_STEPS:
            message = f"this is {length / dt:.3g} steps of {dt}. It must be 1 to {MOST_STEPS:,}."
            yield Fault(message, place)
    if isinstance(rule, ContinuousRule):
        for time in (rule.period, *rule.readings()):
            if time < dt * 0.999 or (
                time == rule.period and abs(math.remainder(time, dt)) > dt * 1e-6
            ):
                message = (
                    f"a period must be a whole number of steps of {dt}, with one in each part."
                )
                yield Fault(message, ("learning", "rule", "period"))


def _epochs(setup: Setup) -> Iterator[Fault]:
    if not (learning := setup.spec.learning):
        return
    presentations, rule = learning.epochs * len(setup.data.train), learning.rule
    if isinstance(rule, ContinuousRule):
        presentations *= rule.periods_per_pattern
        if 0 < presentations < (window := rule.periods_per_update() or 0):
            message = f"the run ends after {presentations} periods, before the update at {window}."
            yield Fault(message, ("learning", "epochs"))
    if presentations > MOST_PRESENTATIONS:
        message = f"a run may show {MOST_PRESENTATIONS:.0e} patterns in all."
        yield Fault(message, ("learning", "epochs"))


def _held_values(setup: Setup) -> Iterator[Fault]:
    """A held activity outside the range of its activation has no leak energy."""
    system = setup.system
    leaky = {term.groups[0] for term in system.terms if term.is_leak}
    for patterns, place in ((setup.data.train, ("data",)), (setup.data.test, ("data", "test"))):
        for name, group in system.groups.items() if patterns is not None else ():
            part = "inputs" if group.is_input else "targets"
            rows = getattr(patterns, part).get(name)
            if (
                rows is None
                or not (name in leaky or group.root)
                or not (group.is_input or group.hold)
            ):
                continue
            low, high = group.activation.limits
            outside = (low is not None and rows.min() < low) or (
                high is not None and rows.max() > high
            )
            if group.hold and group.hold.velocity is not None:
                with np.errstate(all="ignore"):
                    inverse = evaluate(group.activation.inverse, {V: rows, **setup.ledger.numbers})
                outside = outside or not np.isfinite(inverse).all()
            if outside:
                yield Fault(
                    f"{name!r} is held at these values, from {rows.min():g} to {rows.max():g}, but "
                    f"its activation stays within ({low}, {high}).",
                    (*place, part, name),
                )
