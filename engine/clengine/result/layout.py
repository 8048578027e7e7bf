"""The variables and coordinates of a result, known before the run starts."""

import math
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from clengine.errors import Place, SpecError
from clengine.plan.frozen import frozen_phases
from clengine.running.cohorts import Cohort, Job
from clengine.running.session import watched_steps
from clengine.running.timetable import mark_count, marks
from clengine.spec.tree import located
from clengine.system.refusals.sizes import check_memory

FORMAT_VERSION = 1

BY_STEP = {
    "contrast": "contrast, mean over the batch and window",
    "loss": "loss of the free phase, mean over the batch and window",
    "energy": "energy of the free phase, mean over the batch and window",
    "loss_max": "largest loss of a step in the window",
    "contrast_min": "smallest contrast of a step in the window",
    "residual": "largest residual of a relaxation in the window",
    "unconverged": "relaxations in the window that missed the tolerance",
}
RESERVED = {
    "step": "steps done before the window",
    "epoch": "epochs done",
    "snapshot": "steps done before the snapshot",
    "trace": "steps done before the replay",
    "pattern": "row of the training data",
    "phase": "phase of the rule",
    "time": "time since the start of the phase",
    "motion": "time since the start of the run",
    "point": "time along the path",
    "component": "component of a vector state",
    "delay": "delay d, which joins point k to point k - d - 1",
}
KEPT_FOR_THE_RESULT = {*BY_STEP, *RESERVED, "status", "steps_done"}


@dataclass(frozen=True)
class Variable:
    """The sweep's dimensions go before `dims`."""

    dims: tuple[str, ...]
    long_name: str
    dtype: str = ""
    place: Place = ()
    """Where the spec gives rise to its name."""


@dataclass(frozen=True)
class Part:
    """What one cohort contributes."""

    variables: dict[str, Variable]
    coordinates: dict[str, np.ndarray]


@dataclass(frozen=True)
class Layout(Part):
    """The union of the parts. An axis has every label that any member has."""

    parts: dict[Cohort, Part]
    long_names: dict[str, str]

    def shape(self, name: str) -> tuple[int, ...]:
        return tuple(len(self.coordinates[dim]) for dim in self.variables[name].dims)


def layout_of(job: Job) -> Layout:
    parts, long_names = {}, dict(RESERVED)
    for cohort in job.cohorts:
        with located(cohort.setup.variant.tree):
            _check_lengths(cohort)
            parts[cohort] = _part(cohort, long_names)
    variables: dict[str, Variable] = {}
    for part in parts.values():
        for name, variable in part.variables.items():
            known = variables.get(name, variable)
            longer, shorter = sorted((known.dims, variable.dims), key=len, reverse=True)
            dims = tuple(sorted(dict.fromkeys(longer + shorter), key=lambda dim: dim != "snapshot"))
            dtype = np.promote_types(known.dtype, variable.dtype).name
            variables[name] = Variable(dims, known.long_name, dtype, known.place)
    coordinates = {}
    for dim in dict.fromkeys(dim for variable in variables.values() for dim in variable.dims):
        labels = np.concatenate(
            [p.coordinates[dim] for p in parts.values() if dim in p.coordinates]
        )
        coordinates[dim] = (
            np.array(list(dict.fromkeys(labels))) if dim == "phase" else np.unique(labels)
        )
    for name, variable in variables.items():
        # Whole numbers cannot be padded with NaN.
        alike = (
            name in p.variables
            and all(len(p.coordinates.get(d, ())) == len(coordinates[d]) for d in variable.dims)
            for p in parts.values()
        )
        if variable.dtype == "int32" and not all(alike):
            variables[name] = Variable(variable.dims, variable.long_name, "float64")
    layout = Layout(variables, coordinates, parts, long_names)
    with located(job.experiment.tree):
        for dimension in job.experiment.dimensions:
            if dimension.name in variables.keys() | coordinates.keys() | KEPT_FOR_THE_RESULT:
                raise _clash(dimension.name, ("sweep", dimension.name))
            long_names[dimension.name] = ", ".join(dimension.paths) or "seed"
        sizes = {
            n: math.prod(job.shape + layout.shape(n)) * np.dtype(v.dtype).itemsize
            for n, v in variables.items()
        }
        largest = max(sizes, key=sizes.__getitem__)
        check_memory(sum(sizes.values()), f"the result, whose largest part is {largest},", "record")
    return layout


def _clash(name: str, place: Place) -> SpecError:
    return SpecError(f"the result would have two things called {name!r}. Rename this one.", *place)


def _check_lengths(cohort: Cohort) -> None:
    """Before any coordinate is made."""
    table, recording = cohort.timetable, cohort.recording
    intervals = (
        recording.metrics,
        recording.weights,
        recording.trajectories if recording.patterns else None,
    )
    lengths = [mark_count(table.steps, every) for every in intervals]
    lengths += [
        table.epochs * bool(cohort.scored_sets),
        mark_count(table.longest_phase, recording.stride),
    ]
    check_memory(64 * max(lengths), "the longest axis of the result", "record")


def _part(cohort: Cohort, long_names: dict[str, str]) -> Part:
    system, table, recording = cohort.system, cohort.timetable, cohort.recording
    moments = marks(table.longest_phase, recording.stride)
    coordinates = {
        "step": np.arange(0, table.steps, recording.metrics),
        "snapshot": marks(table.steps, recording.weights),
        "pattern": np.arange(recording.patterns),
        "phase": np.array([phase.name for phase in frozen_phases(system)]),
        "time": _times(moments, table.dt),
    }
    if cohort.scored_sets:
        coordinates["epoch"] = np.arange(table.epochs + 1)
    if recording.patterns and table.period_steps:
        ticks = watched_steps(cohort)[:, None] * table.period_steps + moments[:-1]
        coordinates["motion"] = _times(ticks.ravel(), table.dt)
    elif recording.patterns:
        coordinates["trace"] = marks(table.steps, recording.trajectories)
    if path := cohort.setup.spec.path:
        coordinates["point"] = _times(np.arange(path.points), path.dt)
        coordinates["delay"] = np.arange(path.points - 1)
    coordinates["component"] = np.arange(max(group.width for group in system.groups.values()))
    owners: dict[str, Place] = {}
    axes = [
        (group.axis, ("groups", name), f"unit of {name}") for name, group in system.groups.items()
    ]
    for term in system.terms:
        if term.name in cohort.edges:
            axes.append((term.axes[0], ("energy", term.name), f"edge of {term.name}"))
        elif len(term.axes) > 1:
            legs = zip(term.axes[-len(term.groups) :], term.groups, strict=True)
            axes += [(a, ("groups", g), f"unit of {g}") for a, g in legs]
    for axis, place, long_name in axes:
        if axis.name in KEPT_FOR_THE_RESULT or owners.setdefault(axis.name, place) != place:
            raise _clash(axis.name, owners.get(axis.name, place))
        coordinates[axis.name], long_names[axis.name] = np.arange(axis.size), long_name
    variables: dict[str, Variable] = {}
    for name, variable in _variables(cohort):
        if name in variables or name in coordinates:
            raise _clash(name, owners.get(name) or variable.place or variables[name].place)
        variables[name] = Variable(
            variable.dims, variable.long_name, variable.dtype or system.dtype, variable.place
        )
    return Part(variables, coordinates)


def _times(steps: np.ndarray, dt: float) -> np.ndarray:
    """Rounded, so that 3 steps of 0.1 are at 0.3, and equal times of a sweep over `dt` meet."""
    return steps if isinstance(dt, int) else np.round(steps * dt, 9 - math.floor(math.log10(dt)))


def _variables(cohort: Cohort) -> Iterator[tuple[str, Variable]]:
    system, ledger = cohort.system, cohort.setup.ledger
    yield "status", Variable((), "done, diverged, singular, no minimum or interrupted", "int8")
    yield "steps_done", Variable((), "steps that were completed", "int64")
    for name, long_name in BY_STEP.items() if system.learning else ():
        yield name, Variable(("step",), long_name)
    for label in cohort.scored_sets:
        for name in ("loss", "accuracy", "contrast"):
            yield f"{label}_{name}", Variable(("epoch",), f"{name} on the {label} set")
    learned = {quantity.name for quantity in system.learned}
    for name, source in ledger.parameters.items():
        dims = ("snapshot",) * (name in learned) + tuple(axis.name for axis in source.axes)
        yield name, Variable(dims, f"{source.place[-1]} of {source.place[1]}", place=source.place)
    for name, subset in system.groups.items():
        if subset.root:
            yield (
                f"{name}_unit",
                Variable((name,), f"index in {subset.root}", "int32", ("groups", name)),
            )
    for term, edges in cohort.edges.items():
        for letter in "ijklmnop"[: edges.shape[1]]:
            long_name = f"unit at end {letter} of each edge of {term}"
            yield (
                f"{term}_{letter}",
                Variable((f"{term}_edge",), long_name, "int32", ("energy", term)),
            )
    if cohort.recording.patterns:
        yield from _trajectories(cohort)


def _trajectories(cohort: Cohort) -> Iterator[tuple[str, Variable]]:
    system, is_motion = cohort.system, bool(cohort.timetable.period_steps)
    moment = ("motion",) if is_motion else ("trace", "pattern", "phase", "time")
    yield "trajectory_energy", Variable(moment, "energy along the motion")
    if is_motion:
        yield "trajectory_beta", Variable(moment, "teaching strength along the motion")
    else:
        yield "trajectory_residual", Variable(moment[:-1], "residual at the end of the phase")
        yield "trajectory_unconverged", Variable(moment[:-1], "1 if the phase missed the tolerance")
    for name, group in system.groups.items():
        units, place = tuple(axis.name for axis in system.state_axes(name)), ("groups", name)
        if system.moves(name):
            yield f"{name}_u", Variable(moment + units, f"state of {name}", place=place)
            yield f"{name}_v", Variable(moment + units, f"activity of {name}", place=place)
        if not is_motion and (group.is_input or group.has_target):
            kind = "input" if group.is_input else "target"
            yield f"{name}_{kind}", Variable(("pattern", *units), f"{kind} of {name}", place=place)
