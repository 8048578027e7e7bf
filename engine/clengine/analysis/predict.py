"""Applying a result's final weights, scaling and class names to new rows."""

import logging
from collections.abc import Iterable
from typing import Any

import numpy as np
import xarray as xr

from clengine.analysis import stored
from clengine.analysis.rows import read_rows
from clengine.errors import SpecError, unknown, within
from clengine.formula.evaluate import evaluate
from clengine.job.accuracy import predicted_unit
from clengine.job.cohorts import Cohort
from clengine.network import Network
from clengine.network.origin import Origin
from clengine.network.scoring import mean_answers
from clengine.plugin.sources import Patterns
from clengine.restoring import opening
from clengine.running.observers import MOST_PATTERNS
from clengine.system.encoding import Encoding
from clengine.system.parts import System
from clengine.system.symbols import V

log = logging.getLogger("clengine")


def predict(
    result: stored.Result,
    data: Any,
    *,
    also: str | Iterable[str] = (),
    at: opening.Labels = (),
    plugins: Iterable[object] = (),
    sources: Any = None,
) -> xr.Dataset:
    """The free answer to each row of `data`, and its class if the targets were class names.

    `data` is a `.csv` file or a data frame, whose columns are matched by name; an array or a
    `.npy` file, if one group takes rows; or a dict of these by group. No training file is needed.
    The weights are the last that the result, or the selection from one, holds, unless `at` names a
    `step` or is "best". `sources` has large arrays or files of the run that the result lacks, such
    as the `initial` of a group. `also` names further groups and fields to report.
    Under `dynamics.average`, the answer of a group with targets is its mean, as in a score.
    """
    labels, step = opening.labels_and_step(at)
    member = opening.member_of(result, labels, plugins, sources)
    encodings = member.selection.encodings
    taught = encodings["targets"] if member.spec.learning else {}
    with within("also"):
        names = list(dict.fromkeys([*taught, *_asked_for(member.outline.system, also)]))
    if not names:
        raise SpecError(
            "this run learned no targets, so it has nothing to predict. Name the groups or fields "
            "to report with 'also'."
        )
    step = stored.last_step(member) if step is None else step
    with within("at"):
        steps = member.step_of(step)
    rows = read_rows(member, data, ("inputs", "initial"))
    origin = Origin.of_member(member, step)
    answers = _answers(Network(origin), rows, names)
    if taught and origin.cohort.system.sample_axes:
        means = mean_answers(origin.cohort, member.backend, rows, origin.weights, steps)
        for name, mean in means.items():  # a row that failed stays without an answer
            answers[name] = np.where(np.isnan(answers[name]), np.nan, mean)
    return _described(answers, member.outline, taught).assign_attrs(step=steps)


def _asked_for(system: System, also: str | Iterable[str]) -> list[str]:
    names = [also] if isinstance(also, str) else list(also)
    known = [name for name, group in system.groups.items() if not group.is_hidden]
    for name in names:
        if name not in known:
            raise SpecError(unknown("group or field", name, known))
    return names


def _answers(network: Network, rows: Patterns, groups: list[str]) -> dict[str, np.ndarray]:
    """A portion at a time, as a state is far larger than its answer."""
    found: dict[str, list[np.ndarray]] = {name: [] for name in groups}
    failed = adrift = 0
    for first in range(0, len(rows), MOST_PATTERNS):
        some = rows.taken(slice(first, first + MOST_PATTERNS))
        state = network.relax(some.inputs, start=some.initial, forces=False, check=False)
        failed, adrift = failed + state.failed.sum(), adrift + state.adrift.sum()
        for name, portions in found.items():
            portions.append(state.v[name].copy())
    if failed:
        log.warning("%d row(s) diverged or had unstable steps: no answer.", failed)
    if adrift:
        log.warning("%d row(s) were far from settled at the end of dynamics.duration.", adrift)
    return {name: np.concatenate(portions) for name, portions in found.items()}


def _described(
    answers: dict[str, np.ndarray], cohort: Cohort, encodings: dict[str, Encoding]
) -> xr.Dataset:
    system, found = cohort.system, xr.Dataset()
    for name, v in answers.items():
        group, encoding = system.groups[name], encodings.get(name)
        dims = ("row", *(axis.name for axis in system.state_axes(name)))
        about = {"long_name": f"free {'value' if group.field else 'activity'} of {name}"}
        if encoding is None:
            found[f"{name}_v"] = dims, v, about
            continue
        labels = encoding.classes or encoding.columns
        if len(labels) == group.axis.size:
            found.coords[name] = labels
        if len(encoding.classes) == group.axis.size and group.score is not None:
            unit = predicted_unit(evaluate(group.score, {**cohort.setup.bindings.numbers, V: v}))
            is_known = (unit >= 0) & np.isfinite(v).all(axis=-1)
            best = np.where(is_known, np.array(encoding.classes)[unit], "")
            if count := int((~is_known).sum()):
                log.warning("%d answer(s) of %r are tied or not finite: no class.", count, name)
            found[f"{name}_class"] = dims[:-1], best, {"long_name": "predicted class"}
        elif (values := encoding.undone(v)) is not None:
            found[f"{name}_value"] = dims, values, {"long_name": "answer in the units of the data"}
        found[f"{name}_v"] = dims, v, about
    return found
