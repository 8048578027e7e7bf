"""Applying a result's final weights, scaling and class names to new rows."""

import json
from collections.abc import Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from clengine.analysis import stored
from clengine.errors import SpecError, unknown, within
from clengine.formula.evaluate import evaluate
from clengine.plugin.files import Files, numbers
from clengine.plugin.sources import Patterns
from clengine.plugin.tables import Labels, plain_name
from clengine.result.files import read
from clengine.result.restore import Member, chosen
from clengine.running.observers import Scorer
from clengine.spec.load import apply_settings, expand_model, validate_experiment
from clengine.system.data import encoded
from clengine.system.encoding import Encoding
from clengine.system.symbols import V

# A target that every activation can hold. The free answers do not depend on it.
ANY_TARGET = 0.5


def predict(
    result: stored.Result, data: Any, *, at: stored.Labels = (), plugins: Iterable[object] = ()
) -> xr.Dataset:
    """The free answer to each row of `data`, and its class if the targets were class names.

    `data` is a `.csv` file or a data frame, whose columns are matched by name; an array or a
    `.npy` file, if one group takes rows; or a dict of these by group. No training file is needed.
    """
    dataset = read(result)
    catalogue = stored.registry_of(dataset, plugins).catalogue
    with within("at"):
        dataset, tree, variant = chosen(dataset, stored.labels_of(at))
    if (status := dataset["status"].item()) != "done":
        raise SpecError(f"this run has no final weights: its status is {status!r}.")
    record = json.loads(dataset.attrs["encodings"])
    record = record["distinct"][record["by_variant"][variant]]
    encodings = {
        part: {n: Encoding(**each) for n, each in record.get(part, {}).items()}
        for part in vars(Patterns())
    }
    tree = expand_model(tree, catalogue)
    if not (encodings["targets"] and tree.get("learning")):
        raise SpecError("this run learned no targets, so it has nothing to predict.")
    spec = validate_experiment(apply_settings(tree, {"data": None}), catalogue).variants[0].spec
    given = Patterns(inputs=encodings["inputs"], initial=encodings["initial"])
    reading = [
        n for part in vars(given).values() for n, each in part.items() if each.constant is None
    ]
    if not reading:
        raise SpecError("every input of this run is a constant, so there are no rows to give.")
    rows = given.mapped(
        lambda _, name, each: (
            _within_limits(_rows(data, name, each, reading), each)
            if name in reading
            else each.constant
        )
    )
    patterns = vars(encoded(rows, encodings, spec)) | {
        "targets": dict.fromkeys(encodings["targets"], ANY_TARGET)
    }
    tree = apply_settings(tree, {"data": patterns, "learning.epochs": 0})
    member = Member.prepared(dataset, tree, catalogue)
    # Schedules stand where the run left them.
    done = int(dataset["steps_done"])
    per_epoch = done // spec.learning.epochs if spec.learning and done else 1
    timetable = replace(member.cohort.timetable, steps_per_epoch=per_epoch)
    member = replace(member, cohort=replace(member.cohort, timetable=timetable))
    return _described(_answers(member, done), member, encodings["targets"])


def _within_limits(rows: Any, encoding: Encoding) -> Any:
    if not encoding.limits:
        return rows
    low, high = encoding.limits
    if rows.min() < low or rows.max() > high:
        found = f"from {rows.min():g} to {rows.max():g}"
        raise SpecError(
            f"the training rows were on a scale from {low} to {high}, and these go {found}."
        )
    return rows.reshape(len(rows), -1)


def _rows(data: Any, name: str, encoding: Encoding, reading: list[str]) -> Any:
    is_own = isinstance(data, Mapping) and name in data and name not in encoding.columns
    data = data[name] if is_own else data
    is_file = isinstance(data, str | Path)
    has_names = Path(data).suffix.lower() != ".npy" if is_file else hasattr(data, "keys")
    if encoding.columns and has_names and is_file:
        return Files().columns(Path(data), encoding.columns, bool(encoding.classes))
    if encoding.columns and has_names:
        return _named(data, encoding)
    if hasattr(data, "keys") or not (is_own or len(reading) == 1):
        raise SpecError(
            f"this run did not read named columns. Give a dict of arrays for {reading}."
        )
    if is_file:
        return Files().array(Path(data))
    try:
        return np.asarray(data) if encoding.classes else np.atleast_1d(numbers(data))
    except ValueError as error:
        raise SpecError(str(error)) from None


def _named(frame: Any, encoding: Encoding) -> Any:
    keys, columns = {plain_name(key): key for key in frame}, []
    for name in encoding.columns:
        if plain_name(name) not in keys:
            raise SpecError(unknown("column", name, map(str, frame)))
        column = np.atleast_1d(np.asarray(frame[keys[plain_name(name)]], object))
        if encoding.classes:
            return Labels.of(column, f", column {name!r}")
        for row, value in enumerate(column):
            if not isinstance(value, int | float | np.number) or not np.isfinite(value):
                raise SpecError(f"row {row}, column {name!r}: {value!r} is not a number.")
        columns.append(column.astype(float))
    if len({len(column) for column in columns}) > 1:
        raise SpecError("the columns are not all of one length.")
    return np.column_stack(columns)


def _answers(member: Member, step: int) -> dict[str, np.ndarray]:
    cohort, train = member.cohort, member.cohort.setup.data.train
    scorer = Scorer(cohort, member.backend, cohort.family.routine("score", len(train)), 1)
    machine = scorer.loaded(
        {n: w[None, None] for n, w in member.weights(step).items()}, np.array([step])
    )
    found = stored.outputs(scorer, machine, len(train))
    return {name: found[f"answer:{name}"][0, 0] for name in train.targets}


def _described(
    answers: dict[str, np.ndarray], member: Member, encodings: dict[str, Encoding]
) -> xr.Dataset:
    system, found = member.cohort.system, xr.Dataset()
    for name, v in answers.items():
        group, encoding = system.groups[name], encodings[name]
        dims = ("row", *(axis.name for axis in system.state_axes(name)))
        labels = encoding.classes or encoding.columns
        if len(labels) == group.axis.size:
            found.coords[name] = labels
        if len(encoding.classes) == group.axis.size and group.score is not None:
            best = np.array(encoding.classes)[evaluate(group.score, {V: v}).argmax(axis=-1)]
            best = np.where(np.isfinite(v).all(axis=-1), best, "")
            found[f"{name}_class"] = dims[:-1], best, {"long_name": "predicted class"}
        elif (values := encoding.undone(v)) is not None:
            found[f"{name}_value"] = dims, values, {"long_name": "answer in the units of the data"}
        found[f"{name}_v"] = dims, v, {"long_name": f"free activity of {name}"}
    return found
