"""Rules, teachers and targets that do not belong together."""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np
from sympy import S

from clengine.errors import Fault, Place
from clengine.formula.evaluate import evaluate
from clengine.plugin import terms as declared
from clengine.plugin.learning import ContinuousRule
from clengine.spec.schema import Spec
from clengine.system.data import place_of
from clengine.system.definition import Term
from clengine.system.network import parameters_of
from clengine.system.parts import Group, System
from clengine.system.setup import Setup
from clengine.system.symbols import GRADIENT, Array, V


def faults(setup: Setup) -> Iterator[Fault]:
    yield from list(_without_direction(setup)) or _learned(setup)
    yield from _held_values(setup)
    yield from _angles(setup)


def _angles(setup: Setup) -> Iterator[Fault]:
    system, place = setup.system, ("record", "gradient_angle")
    if not (system.learning and system.learning.records_angles):
        return
    if not setup.data.train.targets:
        yield Fault("without 'data.targets' there is no loss, and so no gradient.", place)
    if isinstance(system.learning.rule, ContinuousRule):
        yield Fault("this rule learns during one unbroken motion, and has no gradient.", place)
    if system.path and system.path.ends == "initial":
        yield Fault("the exact gradient is that of a stationary state, not of a motion.", place)


def of_teachers(spec: Spec, groups: dict[str, Group]) -> Iterator[Fault]:
    """Whether the rule, the teachers and the targets belong together."""
    phases = spec.learning.rule.phases() if spec.learning else []
    betas = {phase.beta for phase in phases} or {spec.dynamics.beta}
    nudges = any(phase.nudge is not None for phase in phases)
    place = ("learning", "rule") if spec.learning else ("dynamics", "beta")
    taught = [group for group in groups.values() if group.loss is not None]
    if spec.learning and spec.dynamics.beta:
        yield Fault("the rule sets β. This applies only without 'learning'.", ("dynamics", "beta"))
    is_tied = any(phase.continual or phase.backward for phase in phases)
    if spec.learning and spec.learning.reset == "each_phase" and is_tied:
        message = "this rule learns from the way that one phase leads on from the end of another."
        yield Fault(f"{message} Use 'previous'.", ("learning", "reset"))
    if spec.learning and spec.learning.reset in ("previous", "pattern"):
        for phase in (phase for phase in phases if phase.persistent):
            message = f"the rule's phase {phase.name!r} goes on from its own end. Use 'initial'."
            yield Fault(message, ("learning", "reset"))
    if betas != {0} and not taught:
        yield Fault("this needs a teacher in 'energy', such as teacher_forcing.", place)
    is_exact = spec.learning and spec.learning.rule.is_exact
    if (nudges or is_exact) and not any(group.has_target for group in groups.values()):
        yield Fault("this rule needs 'data.targets'.", place)
    only_scores = spec.learning and not spec.learning.rule.has_gradient
    for group in groups.values():
        if group in taught and not group.has_target and (betas != {0} or is_exact):
            yield Fault(f"the teacher of {group.name!r} has no targets.", ("data", "targets"))
        is_read = group in taught or nudges or only_scores or (is_exact and not taught)
        if group.has_target and not is_read and (taught or betas == {0}):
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


def _read_by(system: System, terms: list[Term], fields: Iterable[str] = ()) -> set[str]:
    """The parameters of these terms and fields, and of the fields that they read."""
    arrays = {array for term in terms for array in term.formula.atoms(Array)}
    read = system.upstream([*fields, *(name for term in terms for name in term.groups)])
    arrays.update(*(field.arrays for name, field in system.fields.items() if name in read))
    return {
        name
        for name, quantity in system.quantities.items()
        if any(Array(use.name) in arrays for use in system.uses_of(quantity))
    }


def _without_direction(setup: Setup) -> Iterator[Fault]:
    """Learned parameters that the rule has no gradient for."""
    system = setup.system
    if not system.learning or (rule := system.learning.rule).is_exact:
        return
    parameters = parameters_of(setup.spec)
    of_forces = _read_by(system, [term for term in system.terms if term.work != 0])
    with_gradient = _read_by(system, [replace(term, work=S.Zero) for term in system.terms])
    messages: dict[Place, str] = {}  # one for a term on several groups
    for quantity in system.learned:
        place = parameters[quantity.name][0]
        if quantity.update:
            if quantity.update.formula.has(GRADIENT) and quantity.name not in with_gradient:
                messages[*place, "update"] = "this is in no energy, so it has no 'gradient'."
        elif not rule.has_gradient:
            messages[place] = (
                f"the rule {rule.type} has no gradient, so this needs an 'update', or "
                "'learn: false'."
            )
        elif quantity.name in of_forces:
            messages[place] = (
                "a stated force has no energy to learn from. Give this an 'update' or "
                "'learn: false', or use the rule recurrent_backprop."
            )
    yield from (Fault(message, place) for place, message in messages.items())


def _learned(setup: Setup) -> Iterator[Fault]:
    system = setup.system
    if not system.learning:
        return
    moving = [term for term in system.terms if any(map(system.moves, term.groups))]
    # A held field is a constraint, and its multiplier is a signal for its parameters.
    given = [name for name, group in system.groups.items() if group.is_input or group.has_target]
    reached = _read_by(system, moving, given)
    reached |= {quantity.name for quantity in system.learned if quantity.update}
    for name in system.groups:
        gain = system.quantities.get(f"{name}_gain")
        if gain and gain.learn and gain.name not in reached:
            message = f"a gain learns through the leak, and {name!r} has none that moves."
            yield Fault(message, ("groups", name, "gain"))
    if not any(quantity.name in reached for quantity in system.learned):
        yield Fault("no parameter can learn. Give one 'learn: true'.", ("learning",))


def _held_values(setup: Setup) -> Iterator[Fault]:
    """A held activity outside the range of its activation has no leak energy."""
    system = setup.system
    leaky = {term.groups[0] for term in system.terms if term.is_leak}
    for label, patterns in setup.data.sets.items():
        for name, group in system.groups.items():
            part = "inputs" if group.is_input else "targets"
            rows = getattr(patterns, part).get(name)
            if (
                rows is None
                or not rows.size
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
                    inverse = evaluate(
                        group.activation.inverse, {V: rows, **setup.bindings.numbers}
                    )
                outside = outside or not np.isfinite(inverse).all()
            if outside:
                yield Fault(
                    f"{name!r} is held at these values, from {rows.min():g} to {rows.max():g}, but "
                    f"its activation stays within ({low}, {high}).",
                    ("data", *place_of(label), part, name),
                )
