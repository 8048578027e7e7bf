"""From a validated spec to a system and its numbers.

Building goes on past a fault (see `spec/findings.py`). A group that is at fault takes its subsets
and its terms with it, and data that cannot be read still tells which groups it is for. The checks
of the whole run only on a system that lacks nothing.
"""

from dataclasses import replace
from typing import Any

from sympy import S

from clengine.errors import Place, SpecError
from clengine.plugin.files import Files
from clengine.plugin.sources import HELD_OUT, Patterns
from clengine.plugin.terms import GroupTerm
from clengine.spec.findings import (
    ALL_VARIANTS,
    MOST_FAULTY_VARIANTS,
    ROLES,
    ROWS,
    SUITED,
    Findings,
)
from clengine.spec.load import Experiment, Variant
from clengine.spec.partial import ANY_ROWS, DATA_PARTS
from clengine.spec.schema import Spec
from clengine.system.data import Prepared, encoded, load_data
from clengine.system.encoding import Encoding
from clengine.system.groups import with_metrics
from clengine.system.meanings import formula_in
from clengine.system.network import NetworkBuilder
from clengine.system.node_names import with_numbered_subsets
from clengine.system.parts import Group, Learning, System, Term, TimePath
from clengine.system.refusals import fields, motion, networks, sampling, sizes, teaching
from clengine.system.setup import Bindings, Setup, with_fields_as_groups
from clengine.system.symbols import PATH_DT, SIMULATED_BETA, TIME, TOLERANCE, Axis

WHOLE: tuple[Place, ...] = (
    ("groups",),
    ("fields",),
    ("energy",),
    ("dynamics", "flow"),
    ("dynamics", "integrator"),
    ("dynamics", "beta"),
    ("learning", "rule"),
    ROLES,
)
"""What the checks of the whole system read."""


def build(
    experiment: Experiment, files: Files, findings: Findings, data: Prepared | None = None
) -> list[Setup]:
    """One for each variant. `data` stands in for that of the spec."""
    findings.require(("path",))  # it shapes every group, term and row
    setups: list[Setup] = []
    for variant in experiment.variants:
        if findings.faults and len(setups) >= MOST_FAULTY_VARIANTS:
            findings.leave_out(*ALL_VARIANTS)
            break
        with findings.located(variant.tree):
            setups.append(_setup(variant, files, experiment.seeds_of(variant)[0], findings, data))
    return setups


def _setup(
    variant: Variant, files: Files, first_seed: int, findings: Findings, data: Prepared | None
) -> Setup:
    spec = _with_sound_durations(_with_sound_groups(variant.spec, findings), findings)
    bindings = Bindings(files)
    spec = with_numbered_subsets(spec, bindings, findings)
    if findings.faults:  # a sound variant keeps its identity, by which it is looked up
        variant = replace(variant, spec=spec)
    path = _path(spec, bindings)
    learning = _learning(spec, bindings, findings)
    network = NetworkBuilder(spec, bindings, path, int(first_seed), findings)
    network.add_groups_and_fields()
    # Only now is the size of each field known, and a field may have data.
    for_data = with_fields_as_groups(spec, network.groups)
    data = data or _data(replace(variant, spec=for_data), files, findings)
    if learning:
        learning = replace(learning, batch=min(learning.batch, len(data.train)))
    terms = network.add_terms(data)
    system = _system(spec, network.groups, terms, path, learning, bindings, findings)
    setup = Setup(variant, system, bindings, data)
    if findings.has(*WHOLE, SUITED):
        # The first kind causes many of the rest.
        faults = [*sampling.faults(setup), *networks.faults(setup)] or [
            *teaching.faults(setup),
            *motion.faults(setup),
            *fields.faults(setup),
        ]
        if faults:
            findings.add(faults)
            findings.leave_out(*SUITED)
    if findings.has(ROWS, ("learning", "epochs")):
        for fault in sizes.of_epochs(setup):
            findings.add([fault])
            findings.leave_out(*fault.place)
    return setup


def _with_sound_groups(spec: Spec, findings: Findings) -> Spec:
    roots_first = sorted(spec.groups, key=lambda name: spec.groups[name].of is not None)
    for name in roots_first:
        root = spec.groups[name].of
        if root is not None and not _can_judge(root, spec, findings):
            findings.leave_out("groups", name)
            continue
        with findings.part("groups", name):
            networks.check_group(name, spec)
            sizes.check_group(name, spec)
    groups = {name: each for name, each in spec.groups.items() if findings.has(("groups", name))}
    return spec.model_copy(update={"groups": groups})


def _with_sound_durations(spec: Spec, findings: Findings) -> Spec:
    """A phase whose length is refused lasts one step, so that the result can still be laid out."""
    if not findings.has(("dynamics", "integrator")):
        return spec
    faults = list(sizes.of_durations(spec))
    findings.add(faults)
    for fault in faults:
        findings.leave_out(*fault.place)
    if findings.has(("dynamics", "duration")):
        return spec
    one_step = {"duration": getattr(spec.dynamics.integrator, "dt", 1)}
    return spec.model_copy(update={"dynamics": spec.dynamics.model_copy(update=one_step)})


def _data(variant: Variant, files: Files, findings: Findings) -> Prepared:
    if not findings.has(("data",)):
        findings.leave_out(*ROWS)
    if findings.is_left_out(("data",)) or not variant.spec.groups:
        findings.leave_out(*ROLES)
        return Prepared(Patterns())
    try:
        return load_data(variant, files)
    except SpecError as error:
        for fault in error.faults:
            if _can_judge_rows(fault.place, variant.spec, findings):
                findings.add([fault])
    findings.leave_out(*ROWS)
    return _stand_in_rows(variant.spec, findings)


def _can_judge_rows(place: Place, spec: Spec, findings: Findings) -> bool:
    """Whether all is there that decides if the data at `place` is right."""
    match place:
        case ("data", "test" | "validation", part, str(group), *_):
            return _can_judge(group, spec, findings) and findings.has(("data", part, group))
        case ("data", "test" | "validation", *_):
            return findings.has(ROWS)
        case ("data", "transform", group, *_):
            return findings.has(*(("data", part, group) for part in DATA_PARTS))
        case ("data", part, str(group), *_) if part in DATA_PARTS:
            return _can_judge(group, spec, findings)
    return True


def _can_judge(group: str, spec: Spec, findings: Findings) -> bool:
    """Whether a mention of a group can be checked. An unknown one may be any that is left out."""
    if group in spec.groups:
        return findings.has(("groups", group))
    return findings.has(("groups",), ("fields",))


def _stand_in_rows(spec: Spec, findings: Findings) -> Prepared:
    """For a source that could not be read: one row for each group that it names."""
    named: dict[str, Any] = {part: getattr(spec.data, part, None) for part in DATA_PARTS}
    if not _are_plain_roles(named, spec):
        findings.leave_out(*ROLES)
        return Prepared(Patterns())
    for key in (*DATA_PARTS, *HELD_OUT):
        findings.leave_out("data", key)
    rows = Patterns(**named).mapped(lambda *_: ANY_ROWS)
    encodings = vars(rows.mapped(lambda *_: Encoding([], [], [], [])))
    train = encoded(rows, encodings, spec)
    test, validation = (
        None if getattr(spec.data, label, None) is None else train
        for label in ("test", "validation")
    )
    return Prepared(train, test, validation=validation, encodings=encodings)


def _are_plain_roles(named: dict[str, Any], spec: Spec) -> bool:
    """Whether a source lists its groups as `arrays` does, and each can have its role."""
    if not all(isinstance(groups, dict) for groups in named.values()):
        return False
    inputs, others = named["inputs"].keys(), named["targets"].keys() | named["initial"].keys()
    return inputs.isdisjoint(others) and inputs | others <= spec.groups.keys()


def _path(spec: Spec, bindings: Bindings) -> TimePath | None:
    if spec.path is None:
        return None
    bindings.numbers[PATH_DT] = spec.path.dt
    return TimePath(Axis("point", spec.path.points), PATH_DT, spec.path.ends)


def _system(
    spec: Spec,
    groups: dict[str, Group],
    terms: list[Term],
    path: TimePath | None,
    learning: Learning | None,
    bindings: Bindings,
    findings: Findings,
) -> System:
    bindings.numbers[TOLERANCE] = spec.tolerance
    bindings.numbers[SIMULATED_BETA] = spec.dynamics.beta
    if isinstance(spec.dynamics.temperature, str):
        temperature = formula_in(spec.dynamics.temperature, t=TIME)
    else:
        temperature = bindings.number(("dynamics", "temperature"), spec.dynamics.temperature)
    if findings.has(*WHOLE) and (faults := list(teaching.of_teachers(spec, groups))):
        findings.add(faults)
        findings.leave_out(*SUITED)
    for name, group in groups.items():
        if group.has_target:
            groups[name] = _with_all_metrics(group, spec, findings)
    return System(
        spec.dtype,
        groups,
        tuple(terms),
        bindings.quantities,
        path,
        bindings.symbolic(spec.dynamics.flow, "dynamics", "flow"),
        bindings.symbolic(spec.dynamics.integrator, "dynamics", "integrator"),
        # At 0, each of these three gives other equations, so such members form a family apart.
        TOLERANCE if spec.tolerance else S.Zero,
        SIMULATED_BETA if spec.dynamics.beta else S.Zero,
        temperature if spec.dynamics.temperature else S.Zero,
        learning,
    )


def _with_all_metrics(group: Group, spec: Spec, findings: Findings) -> Group:
    """The teacher's or else the default ones, then those of `metrics` and `learning.metrics`."""
    if group.loss is None:
        group = with_metrics(group, GroupTerm.loss, GroupTerm.score)
    for owner, place in ((spec, ()), (spec.learning, ("learning",))):
        if owner and owner.metrics:
            with findings.part(*place, "metrics"):
                group = with_metrics(group, owner.metrics.loss, owner.metrics.score)
    return group


def _learning(spec: Spec, bindings: Bindings, findings: Findings) -> Learning | None:
    if spec.learning is None:
        return None
    place = ("learning", "optimizer")
    optimizer = bindings.symbolic(spec.learning.optimizer, *place)
    bindings.learning_rate = optimizer.rate
    with findings.part(*place):
        bindings.learning_rate *= bindings.schedule(place, optimizer.schedule)
    # Neither the text of a schedule nor the length of a phase shapes the equations.
    rule = spec.learning.rule.model_copy(update={"duration": None})
    return Learning(
        bindings.symbolic(rule, "learning", "rule"),
        optimizer.model_copy(update={"schedule": None}),
        spec.learning.batch,
        spec.learning.rule.duration is not None,
        spec.learning.reset,
        bindings.number(("learning", "measurement_noise"), spec.learning.measurement_noise),
        records_angles=spec.record.gradient_angle is not None,
        samples=max(1, round(spec.dynamics.average / getattr(spec.dynamics.integrator, "dt", 1))),
    )
