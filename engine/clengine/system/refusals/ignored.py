"""Settings that would silently have no effect."""

from collections.abc import Iterator, Sequence

from clengine.errors import Fault, Place
from clengine.plugin.dynamics import Follower
from clengine.plugin.learning import ContinuousRule
from clengine.plugin.options import Options
from clengine.spec.findings import ALL_VARIANTS, ROLES, Findings
from clengine.spec.yaml_text import plain
from clengine.system.network import parameters_of
from clengine.system.setup import Setup

SHARED_WITH_ROOT = {"activation", "gain", "initial", "mobility", "mass", "components", "values"}
DECIDING = (ALL_VARIANTS, ("sweep",), ("groups",), ("dynamics", "integrator"), ("learning", "rule"))
"""What decides whether a setting is used."""


def check_ignored(setups: Sequence[Setup], findings: Findings) -> None:
    """Settings that would have no effect. In a sweep, it is enough that one member uses them."""
    if not findings.has(*DECIDING, ROLES):
        return
    first, *others = (dict(_ignored(setup)) for setup in setups)
    with findings.located(setups[0].variant.tree):
        findings.add(
            Fault(f"this would be ignored, as {reason}. Remove it.", place)
            for place, reason in first.items()
            if all(place in other for other in others)
        )


def _ignored(setup: Setup) -> Iterator[tuple[Place, str]]:
    spec, is_solver = setup.spec, not isinstance(setup.system.integrator, Follower)
    for name, group in spec.groups.items():
        if group.of:
            for key in _changed(group) & SHARED_WITH_ROOT:
                yield ("groups", name, key), f"a subset shares this with {group.of!r}"
        elif setup.system.groups[name].is_input:
            for key in _changed(group) & {"initial", "mobility", "mass", "bounds"}:
                yield ("groups", name, key), "an input is always held"
        elif is_solver:
            for key in _changed(group) & {"mobility", "mass"}:
                yield ("groups", name, key), f"{spec.dynamics.integrator.type} follows no flow"
    if not spec.learning:
        return  # so that `learning: null` turns any spec into a simulation
    if spec.learning.reset == "fresh" and all(g.fresh is None for g in setup.system.free):
        yield ("learning", "reset"), "no group has a random 'initial' to draw afresh"
    if spec.learning.reset != "initial" and isinstance(spec.learning.rule, ContinuousRule):
        yield ("learning", "reset"), "a continuous rule never starts again"
    if "evaluate" in spec.record.model_fields_set:
        for label in spec.record.evaluate:
            if label not in setup.data.sets:
                yield ("record", "evaluate"), f"'data' has no {label!r} set to score"
    stop = spec.learning.stop
    if stop and stop.goal is None and not stop.patience and spec.learning.keep != "best":
        yield ("learning", "stop"), "it has no 'below', 'above' or 'patience', and 'keep' is last"
    rule = spec.learning.rule
    drifts = isinstance(rule, ContinuousRule) and not rule.periods_per_update()
    no_optimizer = "this form of the rule moves the parameters without an optimizer"
    if drifts:
        for key in _changed(spec.learning.optimizer) - {"type"}:
            yield ("learning", "optimizer", key), no_optimizer
    for place, parameter in parameters_of(spec).values():
        if not parameter.learn:
            for key in _changed(parameter) & {"rate", "update", "update_quantum"}:
                yield (*place, key), "the parameter does not have 'learn: true'"
        elif drifts:
            for key in _changed(parameter) & {"rate", "schedule", "update_quantum"}:
                yield (*place, key), no_optimizer


def _changed(options: Options) -> set[str]:
    """The keys that differ from their defaults. A stored spec spells out all of them."""
    defaults = {key: field.default for key, field in type(options).model_fields.items()}
    defaults["activation"] = {"type": defaults.get("activation")}
    return {key for key, value in options if plain(value) != plain(defaults[key])}
