"""From a validated spec to a system and its numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from clengine.errors import Fault, SpecError, within
from clengine.plugin.files import Files
from clengine.plugin.sources import Patterns
from clengine.plugin.terms import GroupTerm
from clengine.plugin.values import File
from clengine.spec.load import Variant
from clengine.spec.schema import Spec
from clengine.spec.tree import located
from clengine.system import refusals
from clengine.system.data import load_data
from clengine.system.parts import Activation, Group, Learning, System, TimePath
from clengine.system.setup import Ledger, Setup
from clengine.system.symbols import (
    PATH_DT,
    SIMULATED_BETA,
    TOLERANCE,
    Axis,
    Number,
    U,
    V,
    X,
)
from clengine.system.terms import TermBuilder, formula_in, instances, with_metrics


def build(variant: Variant, files: Files, first_seed: int) -> Setup:
    with located(variant.tree):
        refusals.check_sizes(variant.spec)
        data = load_data(variant, files)
        ledger = Ledger(files)
        setup = Setup(variant, _system(variant.spec, data.train, ledger, first_seed), ledger, data)
        refusals.check(setup)
    return setup


def _system(spec: Spec, train: Patterns, ledger: Ledger, first_seed: int) -> System:
    ledger.numbers[TOLERANCE] = spec.tolerance
    ledger.numbers[SIMULATED_BETA] = spec.dynamics.beta
    path = None
    if spec.path:
        ledger.numbers[PATH_DT] = spec.path.dt
        path = TimePath(Axis("point", spec.path.points), PATH_DT, spec.path.ends)
    learning = _learning(spec, len(train), ledger)
    faults: list[Fault] = []
    groups = {}
    for name in spec.groups:
        with _noting(faults, "groups", name):
            groups[name] = _group(name, spec, path, train, ledger)
    if faults:
        raise SpecError.of(faults)
    builder = TermBuilder(spec, ledger, groups, first_seed)
    terms, names = [], set()
    for key, entry in spec.energy.items():
        for name, members in instances(key, entry):
            with _noting(faults, "energy", key):
                if name in names:
                    raise SpecError(f"two terms are called {name!r}.")
                names.add(name)
                terms.append(builder.build(key, name, entry, members))
    if faults:
        raise SpecError.of(faults)
    refusals.check_teaching(spec, groups)
    for name, group in groups.items():
        if group.has_target and group.loss is None:
            groups[name] = with_metrics(group, GroupTerm.loss, GroupTerm.score)
        for owner, place in ((spec, ()), (spec.learning, ("learning",))):
            if group.has_target and owner and owner.metrics:
                with within(*place, "metrics"):
                    groups[name] = with_metrics(
                        groups[name], owner.metrics.loss, owner.metrics.score
                    )
    return System(
        spec.dtype,
        groups,
        tuple(term for term in terms if term),
        ledger.quantities,
        path,
        ledger.symbolic(spec.dynamics.flow, "dynamics", "flow"),
        ledger.symbolic(spec.dynamics.integrator, "dynamics", "integrator"),
        TOLERANCE,
        SIMULATED_BETA,
        learning,
    )


def _learning(spec: Spec, patterns: int, ledger: Ledger) -> Learning | None:
    if spec.learning is None:
        return None
    place = ("learning", "optimizer")
    optimizer = ledger.symbolic(spec.learning.optimizer, *place)
    with within(*place):
        ledger.learning_rate = optimizer.rate * ledger.schedule(place, optimizer.schedule)
    # Neither the text of a schedule nor the length of a phase shapes the equations.
    rule = spec.learning.rule.model_copy(update={"duration": None})
    return Learning(
        ledger.symbolic(rule, "learning", "rule"),
        optimizer.model_copy(update={"schedule": None}),
        min(spec.learning.batch, patterns),
        spec.learning.rule.duration is not None,
    )


def _group(name: str, spec: Spec, path: TimePath | None, train: Patterns, ledger: Ledger) -> Group:
    given, place = spec.groups[name], ("groups", name)
    axis = Axis(name, given.count)
    with within("activation"):
        declared = ledger.symbolic(given.activation, *place, "activation")
        options = {key: value for key, value in declared if isinstance(value, Number)}
        activation = Activation(
            formula_in(declared.function, x=X, **options),
            formula_in(declared.inverse, v=V, **options),
            formula_in(declared.integral, x=X, v=V, **options),
            declared.limits,
        )
    with within("gain"):
        gain = ledger.parameter(f"{name}_gain", (*place, "gain"), given.gain, (axis,))
        if np.any(ledger.parameters[f"{name}_gain"].draw(np.array([spec.seed])) <= 0):
            raise SpecError("a gain must be above 0.")
    with within("initial"):
        value = given.initial
        value = ledger.files.array(value.file) if isinstance(value, File) else value
        per_unit = isinstance(value, np.ndarray) and value.size == axis.size
        axes = (path.axis, axis) if path and not per_unit else (axis,)
        initial = ledger.constant(ledger.source((*place, "initial"), axes, value))
    with within("mobility"):
        mobility = formula_in(given.mobility, u=U)
    rows = train.inputs.get(name)
    return Group(
        name,
        axis,
        activation,
        gain,
        initial,
        mobility,
        ledger.bounds(place, (axis,), given.bounds)[1],
        is_input=rows is not None,
        is_sparse=rows is not None and axis.size >= 64 and bool(np.mean(rows[:256] == 0) > 0.4),
        starts_from_data=name in train.initial,
        has_target=name in train.targets,
    )


@contextmanager
def _noting(faults: list[Fault], *place: str) -> Iterator[None]:
    """Collect faults instead of stopping, so that they are reported together."""
    try:
        with within(*place):
            yield
    except SpecError as error:
        faults += error.faults
