"""Judging a live network on a set of rows, at its own weights or at many others side by side."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from clengine.errors import SpecError, unknown
from clengine.job.cohorts import Cohort
from clengine.network.arguments import as_numbers, check_finite, entry
from clengine.plugin.sources import Patterns
from clengine.result.history import Weights
from clengine.result.shards import Arrays, weights_in
from clengine.running.driver import Backend
from clengine.running.health import serious
from clengine.running.observers import Observer, Scorer, sets_at_once, usual_patterns
from clengine.system.symbols import shape_of


def scores(
    cohort: Cohort, backend: Backend, patterns: Patterns, arrays: Arrays, step: int, stack: Any
) -> Arrays:
    """What a run records of its training set, for each set of weights in the `stack`."""
    routine = cohort.family.routine("score", usual_patterns(len(patterns)))
    scorer = Scorer(_judged_with(cohort, patterns), backend, routine, _at_once(cohort, stack))
    found = [
        scorer.score(patterns, weights, steps)
        for weights, steps in _side_by_side(scorer, arrays, step, stack)
    ]
    return {name: np.hstack([each[name][0] for each in found]) for name in found[0]}


def costs(
    cohort: Cohort, backend: Backend, patterns: Patterns, arrays: Arrays, step: int, stack: Any
) -> Arrays:
    """The mean cost and the worst residual of the free phase, for each set of weights."""
    routine = cohort.family.routine("cost", usual_patterns(len(patterns)))
    observer, found = Observer(cohort, backend, routine, _at_once(cohort, stack)), []
    for weights, steps in _side_by_side(observer, arrays, step, stack):
        driver = observer.loaded(weights, steps)
        driver.bind_data(patterns)
        found.append(observer.each_pattern(driver, len(patterns)))
    cost, residual, trouble = (
        np.concatenate([each[name][0] for each in found])
        for name in ("cost", "residual", "trouble")
    )
    cost[serious(trouble) > 0] = np.nan
    return {"cost": cost.mean(axis=1), "residual": residual.max(axis=1)}


def mean_answers(
    cohort: Cohort, backend: Backend, patterns: Patterns, weights: Weights, step: int
) -> Arrays:
    """By group that has targets, and by row: the free answers that a score would judge.

    Under `dynamics.average` they are means over the end of the phase. The rows need no targets.
    """
    system = cohort.system
    # The routine goes on to the taught phases, whose targets do not touch the free one.
    targets = {
        name: np.zeros((len(patterns), *shape_of(system.state_axes(name))), system.dtype)
        for name, group in system.groups.items()
        if group.has_target
    }
    routine = cohort.family.routine("score", usual_patterns(len(patterns)))
    observer = Observer(cohort, backend, routine, 1)
    driver = observer.loaded({n: w[None, None] for n, w in weights.items()}, np.array([step]))
    driver.bind_data(replace(patterns, targets=targets))
    found = observer.each_pattern(driver, len(patterns))
    return {name: found[f"answer:{name}"][0, 0] for name in targets}


def _at_once(cohort: Cohort, stack: Any) -> int:
    return 1 if stack is None else sets_at_once(cohort.system)


def _judged_with(cohort: Cohort, patterns: Patterns) -> Cohort:
    """Whether targets are classes is told from these rows and from all of the spec's."""
    data = cohort.setup.data
    if patterns is data.train:
        return cohort
    if data.is_outline:
        data = replace(data, train=patterns)
    else:
        sets = [patterns] if data.test is None else [data.test, patterns]
        targets = {n: np.concatenate([each.targets[n] for each in sets]) for n in patterns.targets}
        data = replace(data, test=Patterns(targets=targets))
    return replace(cohort, parts=[(replace(cohort.setup, data=data), cohort.seeds)])


def _side_by_side(
    observer: Observer, arrays: Arrays, step: int, stack: Any
) -> Iterator[tuple[Arrays, np.ndarray]]:
    """The weights and the steps for each call of `Observer.loaded`."""
    stacked = {} if stack is None else _checked(observer.cohort, stack)
    count = len(next(iter(stacked.values()))) if stacked else 1
    # One set of values serves all that stand side by side.
    own = {name: values[:, None] for name, values in weights_in(arrays).items()}
    for first in range(0, count, observer.usual_copies):
        last = min(first + observer.usual_copies, count)
        some = {name: values[None, first:last] for name, values in stacked.items()}
        yield own | some, np.full(last - first, step)


def _checked(cohort: Cohort, stack: Any) -> Arrays:
    if not isinstance(stack, Mapping) or not stack:
        raise SpecError(f"expected a dict by learned parameter, not {stack!r:.60}.", "parameters")
    learned, found = [quantity.name for quantity in cohort.system.learned], dict[str, np.ndarray]()
    for name, given in stack.items():
        if name not in learned:
            raise SpecError(unknown("learned parameter", name, learned), "parameters")
        source = cohort.setup.bindings.parameters[name]
        try:
            values = found[name] = as_numbers(given)
            sets = len(next(iter(found.values()))) if values.ndim else 0
            if values.shape != (sets, *source.shape) or not sets:
                wanted = ", ".join(map(str, [sets if len(found) > 1 else "sets", *source.shape]))
                raise ValueError(f"expected the shape ({wanted}), not {values.shape}.")
            check_finite(values, float(np.finfo(cohort.system.dtype).max))
            slack = np.sqrt(cohort.system.epsilon) * np.abs(values).max()
            if source.symmetry and np.abs(source.tied(values) - values).max() > slack:
                raise ValueError("within one group this must be symmetric, with no self-coupling.")
        except ValueError as error:
            raise SpecError(str(error), entry("parameters", name)) from None
    return found
