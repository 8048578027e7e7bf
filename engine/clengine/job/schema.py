"""What a job will record: the layout of its result, and the records that no step changes.

Each cohort has a part, in the same order. A name that two things would share is refused here,
before anything runs.
"""

from collections.abc import Iterable, Iterator

import numpy as np

from clengine.errors import Place, SpecError, within
from clengine.job.accuracy import Classes, Nearest, classes_of, score_names
from clengine.job.cohorts import Cohort
from clengine.job.prepare import Job
from clengine.job.timetable import moment_size, weights_size
from clengine.plan.routines.frozen import frozen_phases
from clengine.result.best import STEPS_BEST, best_name
from clengine.result.labels import Labels, Marks, Ticks, counted, union
from clengine.result.layout import (
    BY_STEP,
    KEPT_FOR_THE_RESULT,
    OF_TARGETS,
    RESERVED,
    Layout,
    Names,
    Part,
    Variable,
    clash,
)
from clengine.result.shards import Record
from clengine.spec.tree import located
from clengine.system.parts import System
from clengine.system.refusals.sizes import check_memory
from clengine.system.symbols import Axis


def layout_of(job: Job) -> Layout:
    parts, long_names = [], dict(RESERVED)
    for cohort in job.cohorts:
        with located(cohort.setup.variant.tree):
            _check_replay(cohort)
            parts.append(_part(cohort, long_names))
    variables: dict[str, Variable] = {}
    for part in parts:
        for name, variable in part.variables.items():
            known = variables.get(name, variable)
            longer, shorter = sorted((known.dims, variable.dims), key=len, reverse=True)
            dims = tuple(sorted(dict.fromkeys(longer + shorter), key=lambda dim: dim != "snapshot"))
            dtype = known.dtype
            dtype = (
                dtype if dtype == variable.dtype else np.promote_types(dtype, variable.dtype).name
            )
            variables[name] = Variable(dims, known.long_name, dtype, known.place)
    names = _names(job)
    used = [dim for v in variables.values() for dim in v.dims]
    used += [each.dims[-1] for each in names.values()]
    with located(job.experiment.tree), within("record"):
        coordinates = {
            dim: union([p.coordinates[dim] for p in parts if dim in p.coordinates])
            for dim in dict.fromkeys(used)
        }
    for name, variable in variables.items():
        # Whole numbers cannot be padded with NaN.
        alike = (
            name in p.variables
            and all(len(p.coordinates.get(d, ())) == len(coordinates[d]) for d in variable.dims)
            for p in parts
        )
        if variable.dtype == "int32" and not all(alike):
            variables[name] = Variable(variable.dims, variable.long_name, "float64")
    with located(job.experiment.tree):
        for name in (name for name in coordinates if name in variables):
            if variables[name].dims != ("step",):
                raise clash(name, variables[name].place)
            raise SpecError(
                f"{name!r} is an observed field of size 1, and so a metric, in only some members "
                "of the sweep. Observe a field that has size 1 in all, such as its mean.",
                "record",
                "observe",
            )
        for dimension in job.experiment.dimensions:
            if dimension.name in variables.keys() | coordinates.keys() | KEPT_FOR_THE_RESULT:
                raise clash(dimension.name, ("sweep", dimension.name))
            long_names[dimension.name] = ", ".join(dimension.paths) or "seed"
        for name, each in names.items():
            if name in variables or name in long_names:
                raise clash(name, ("groups", each.dims[-1]))
    swept = {dimension.name: dimension.labels for dimension in job.experiment.dimensions}
    first = job.cohorts[0].setup
    pictures = {
        name: list(group.layout)
        for name, group in first.system.groups.items()
        if group.layout and name in coordinates
    }
    return Layout(
        variables, coordinates, parts, long_names, swept, names, pictures, first.variant.tree
    )


def _names(job: Job) -> dict[str, Names]:
    """Each has the sweep's dimensions only if its members differ, and never that of the seeds."""
    setups = dict.fromkeys(setup for cohort in job.cohorts for setup, _ in cohort.parts)
    given = {setup: setup.bindings.unit_names for setup in setups}
    varied = {d.name: len(d.labels) for d in job.experiment.dimensions if d.paths}
    found = {}
    for group in dict.fromkeys(group for own in given.values() for group in own):
        size = max(s.system.groups[group].axis.size for s in setups if group in s.system.groups)
        values = np.full((*varied.values(), size), "", object)
        for setup, own in given.items():
            names = own.get(group, [])
            values[tuple(setup.variant.position.values())][: len(names)] = names
        first = values.reshape(-1, size)[0]
        if (values == first).all():
            found[f"{group}_name"] = Names((group,), first)
        else:
            found[f"{group}_name"] = Names((*varied, group), values)
    return found


def constants(cohort: Cohort) -> Iterator[Record]:
    """The records that no step changes."""
    train = cohort.setup.data.train
    for name in cohort.setup.bindings.parameters.keys() - {q.name for q in cohort.system.learned}:
        yield Record(name, cohort.drawn(name))
    for name, subset in cohort.system.groups.items():
        if subset.root:
            yield Record(f"{name}_unit", np.array([subset.units]))
    for term in cohort.edges:
        by_end = np.stack([edges[term].T for edges in cohort.graphs], axis=1)
        for letter, ends in zip("ijklmnop", by_end, strict=False):
            yield Record(f"{term}_{letter}", ends)
    if cohort.marks["trace"]:
        for kind, groups in (("input", train.inputs), ("target", train.targets)):
            for group, rows in groups.items():
                yield Record(f"{group}_{kind}", rows[None, : cohort.recording.patterns])


def _check_replay(cohort: Cohort) -> None:
    """A simulation is written as it goes, but a learning run replays a pattern in one call."""
    size = cohort.trace_size if cohort.system.learning else moment_size(cohort.setup)
    check_memory(24 * size, "the trajectory of one pattern (see 'stride')", "record")


def _part(cohort: Cohort, long_names: dict[str, str]) -> Part:
    system, counts, recording = cohort.system, cohort.counts, cohort.recording
    window = recording.metrics
    coordinates: dict[str, Labels] = {
        "step": Ticks(Marks((counts.steps - 1) // window * window, window)),
        "snapshot": Ticks(Marks.of(counts.steps, recording.weights)),
        "pattern": counted(recording.patterns),
        "phase": np.array([phase.name for phase in frozen_phases(system)]),
        "time": Ticks(cohort.moments, counts.dt),
    }
    if cohort.marks["angle_step"]:
        coordinates["angle_step"] = Ticks(cohort.marks["angle_step"])
    if cohort.scored_sets:
        coordinates["epoch"] = counted(counts.epochs + 1)
    if recording.patterns and counts.period_steps:
        coordinates["motion"] = Ticks(cohort.marks["motion"], counts.dt, cohort.moments)
    elif recording.patterns:
        coordinates["trace"] = Ticks(cohort.marks["trace"])
    if path := cohort.setup.spec.path:
        coordinates["point"] = Ticks(Marks(path.points - 1), path.dt)
        coordinates["delay"] = counted(path.points - 1)
    coordinates["component"] = counted(max(group.width for group in system.groups.values()))
    owners: dict[str, Place] = {}
    axes = list(_axes_of_groups(system))
    for term in system.terms:
        if term.name in cohort.edges:
            axes.append((term.axes[0], ("energy", term.name), f"edge of {term.name}"))
            continue
        for axis, owner in zip(term.axes, term.owners, strict=True):
            if owner and system.groups[owner].is_metric and axis == system.groups[owner].axis:
                continue
            if owner:
                axes.append((axis, _place(system, owner), _unit_of(system, owner)))
            elif axis.name != "delay":
                label = axis.name.removeprefix(f"{term.name}_")
                axes.append((axis, ("energy", term.name), f"{label} of {term.name}"))
    for axis, place, long_name in axes:
        if axis.name in KEPT_FOR_THE_RESULT or owners.setdefault(axis.name, place) != place:
            raise clash(axis.name, owners.get(axis.name, place))
        coordinates[axis.name], long_names[axis.name] = counted(axis.size), long_name
    variables: dict[str, Variable] = {}
    classes = classes_of(cohort.setup) if cohort.scored_sets else {}
    for name, variable in _variables(cohort, classes):
        if name in variables or name in coordinates:
            raise clash(name, owners.get(name) or variable.place or variables[name].place)
        variables[name] = Variable(
            variable.dims, variable.long_name, variable.dtype or system.dtype, variable.place
        )
    return Part(
        variables,
        coordinates,
        cohort.members,
        learned=tuple(quantity.name for quantity in system.learned),
        marks=cohort.marks,
        moments=len(cohort.moments),
        window=window,
        state_bytes=_state_bytes(cohort),
        scores_bits=any(isinstance(c, Nearest) and c.labels.shape[1] > 1 for c in classes.values()),
    )


def _place(system: System, name: str) -> Place:
    return ("fields" if system.groups[name].field else "groups", name)


def _unit_of(system: System, name: str) -> str:
    return f"{'entry' if system.groups[name].field else 'unit'} of {name}"


def _axes_of_groups(system: System) -> Iterator[tuple[Axis, Place, str]]:
    """Each with its owner and its long name. Fields count too, and the axes of their kernels."""
    for name, group in system.groups.items():
        if group.is_hidden:
            continue
        place = _place(system, name)
        if not group.is_metric:
            yield group.axis, place, _unit_of(system, name)
        if not group.field:
            continue
        term = group.field.term
        for axis, owner in zip(term.axes, term.owners, strict=True):
            if owner is None:
                yield axis, place, f"{axis.name.removeprefix(f'{name}_')} of {name}"


def _dims(system: System, axes: Iterable[Axis]) -> tuple[str, ...]:
    """A field that is a metric has no dimension, as it has that name already."""
    metrics = [group.axis for group in system.groups.values() if group.is_metric]
    return tuple(axis.name for axis in axes if axis not in metrics)


def _state_bytes(cohort: Cohort) -> int:
    if not (learning := cohort.system.learning):
        return 0
    entries = (1 + cohort.keeps_best + len(learning.optimizer.memory)) * weights_size(cohort.system)
    return entries * np.dtype(cohort.system.dtype).itemsize * len(cohort.members)


def _variables(cohort: Cohort, classes: dict[str, Classes]) -> Iterator[tuple[str, Variable]]:
    system, bindings = cohort.system, cohort.setup.bindings
    yield "status", Variable((), "done, diverged, singular, no minimum or interrupted", "S11")
    yield "steps_done", Variable((), "steps that were completed", "int64")
    if system.learning:
        for name, long_name in BY_STEP.items():
            if cohort.setup.data.train.targets or name not in OF_TARGETS:
                yield name, Variable(("step",), long_name)
        for name in system.metrics:
            long_name = f"{name} in the free phase, mean over the batch and window"
            yield name, Variable(("step",), long_name, place=("fields", name))
    for label in cohort.scored_sets:
        for name in score_names(cohort.setup, classes):
            yield f"{label}_{name}", Variable(("epoch",), f"{name} on the {label} set")
    learned = {quantity.name for quantity in system.learned}
    for name, source in bindings.parameters.items():
        dims = _dims(system, source.axes)
        dims = ("snapshot", *dims) if name in learned else dims
        yield name, Variable(dims, f"{source.place[-1]} of {source.place[1]}", place=source.place)
    if cohort.keeps_best:
        yield from _best(cohort)
    if cohort.marks["angle_step"]:
        for name in (quantity.name for quantity in system.learned):
            long_name = f"degrees between the estimate and the exact gradient of {name}"
            place = bindings.parameters[name].place
            yield f"{name}_angle", Variable(("angle_step",), long_name, place=place)
    for name, subset in system.groups.items():
        if subset.root:
            yield (
                f"{name}_unit",
                Variable((name,), f"index in {subset.root}", "int32", ("groups", name)),
            )
    for term, edges in cohort.edges.items():
        for letter in "ijklmnop"[: edges.shape[1]]:
            long_name = f"unit at end {letter} of each edge of {term}"
            dims, place = (f"{term}_edge",), ("energy", term)
            if not any(each.name == term and each.is_listed for each in system.terms):
                dims, place = _dims(system, [system.groups[term].axis]), ("fields", term)
            yield f"{term}_{letter}", Variable(dims, long_name, "int32", place)
    if cohort.recording.patterns:
        yield from _trajectories(cohort)


def _best(cohort: Cohort) -> Iterator[tuple[str, Variable]]:
    yield STEPS_BEST, Variable((), "steps done before the best weights", "float64")
    for quantity in cohort.system.learned:
        source = cohort.setup.bindings.parameters[quantity.name]
        dims = _dims(cohort.system, source.axes)
        long_name = f"{quantity.name} after {STEPS_BEST} steps"
        yield best_name(quantity.name), Variable(dims, long_name, place=source.place)


def _trajectories(cohort: Cohort) -> Iterator[tuple[str, Variable]]:
    system, is_motion = cohort.system, bool(cohort.counts.period_steps)
    moment = ("motion",) if is_motion else ("trace", "pattern", "phase", "time")
    yield "trajectory_energy", Variable(moment, "energy along the motion")
    if is_motion:
        yield "trajectory_beta", Variable(moment, "teaching strength along the motion")
    else:
        yield "trajectory_residual", Variable(moment[:-1], "residual at the end of the phase")
        yield "trajectory_unconverged", Variable(moment[:-1], "1 if the phase missed the tolerance")
    for name, group in system.groups.items():
        units, place = _dims(system, system.state_axes(name)), _place(system, name)
        if group in system.replayed and group.field:
            yield f"{name}_v", Variable(moment + units, f"value of {name}", place=place)
        elif group in system.replayed:
            yield f"{name}_u", Variable(moment + units, f"state of {name}", place=place)
            yield f"{name}_v", Variable(moment + units, f"activity of {name}", place=place)
        if not is_motion and (group.is_input or group.has_target):
            kind = "input" if group.is_input else "target"
            yield f"{name}_{kind}", Variable(("pattern", *units), f"{kind} of {name}", place=place)
