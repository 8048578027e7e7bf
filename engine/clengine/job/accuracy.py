"""Whether a run's targets are classes, and whether an answer is in the right one.

| the targets of a group         | an answer is right if                                      |
|--------------------------------|------------------------------------------------------------|
| one-hot rows                   | the hot unit has a larger score than every other           |
| one unit with a few labels     | its loss to the target is less than to every other label   |
| several units with two values  | that holds for each of them                                |

So a tie is never right. Any other targets are a regression, which has no accuracy.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sympy import Expr

from clengine.formula.evaluate import evaluate
from clengine.system.parts import Group
from clengine.system.setup import Setup
from clengine.system.symbols import TARGET, V

MOST_LABELS = 20
ROWS_PER_LABEL = 3
"""More than two values are labels only if they recur, as a few rows always have few values."""
ROWS_PER_WHOLE_LABEL = 2

Numbers = Mapping[Any, Any]
"""The value of each `Number` that a loss or a score may hold."""


@dataclass(frozen=True)
class OneHot:
    score: Expr

    def right(self, answers: np.ndarray, targets: np.ndarray, numbers: Numbers) -> np.ndarray:
        """For each row. The last axis of both arrays is that of the units."""
        hot = evaluate(self.score, {**numbers, V: targets}).argmax(axis=-1)
        return predicted_unit(evaluate(self.score, {**numbers, V: answers})) == hot


@dataclass(frozen=True)
class Nearest:
    """Labels on one unit, or bits on several."""

    loss: Expr
    labels: np.ndarray
    """By label and unit."""

    def right(self, answers: np.ndarray, targets: np.ndarray, numbers: Numbers) -> np.ndarray:
        """For each row. The last axis of both arrays is that of the units."""
        own = evaluate(self.loss, {**numbers, V: answers, TARGET: targets})
        right = np.ones(answers.shape, bool)
        for label in self.labels:
            other = evaluate(self.loss, {**numbers, V: answers, TARGET: label})
            right &= (targets == label) | (own < other)
        return np.all(right, axis=-1)


Classes = OneHot | Nearest


def predicted_unit(scores: np.ndarray) -> np.ndarray:
    """The place of the largest along the last axis, or -1 if it is shared or a score is NaN."""
    is_best = scores == scores.max(axis=-1, keepdims=True)
    return np.where(is_best.sum(axis=-1) == 1, is_best.argmax(axis=-1), -1)


def classes_of(setup: Setup) -> dict[str, Classes]:
    """By group, judged by the rows of all sets. It is empty unless the run classifies."""
    data, found = setup.data, {}
    for name, train in data.train.targets.items():
        rows = np.concatenate([patterns.targets[name] for patterns in data.sets.values()])
        group = setup.system.groups[name]
        if group.component:
            return {}
        rows = rows.reshape(-1, group.axis.size)  # each point of a path is a row
        is_named = bool(data.encodings["targets"][name].classes)
        if (rows == rows[0]).all() and not is_named:
            continue  # a constant target tells no classes apart
        if group.axis.size == 1:
            classes = _labels(group, rows, len(train))
        else:
            has_enough_rows = is_named or len(train) >= 2 * ROWS_PER_LABEL
            classes = _one_hot_or_bits(group, rows, has_enough_rows, setup.bindings.numbers)
        if classes is None:
            return {}
        found[name] = classes
    return found


def _labels(group: Group, rows: np.ndarray, patterns: int) -> Classes | None:
    assert group.loss is not None
    labels = np.unique(rows)
    rows_per_label = ROWS_PER_LABEL if (labels % 1).any() else ROWS_PER_WHOLE_LABEL
    if len(labels) == 2 or 2 < len(labels) <= min(MOST_LABELS, patterns // rows_per_label):
        return Nearest(group.loss, labels[:, None])
    return None


def _one_hot_or_bits(
    group: Group, rows: np.ndarray, has_enough_rows: bool, numbers: Numbers
) -> Classes | None:
    assert group.loss is not None and group.score is not None
    low, high = rows.min(axis=0), rows.max(axis=0)
    if not ((rows == low) | (rows == high)).all():
        return None
    if len(np.union1d(low, high)) == 2:
        low, high = np.full_like(low, low.min()), np.full_like(high, high.max())
    elif not has_enough_rows:  # a transform may give each unit two values of its own
        return None
    labels = np.array([low, high])
    with np.errstate(all="ignore"):
        scores = np.broadcast_to(evaluate(group.score, {**numbers, V: rows}), rows.shape)
        off = np.broadcast_to(evaluate(group.score, {**numbers, V: labels}), labels.shape)
    is_on = scores > off.min(axis=0)
    if (is_on.sum(axis=1) == 1).all() and (is_on.argmax(axis=1) == predicted_unit(scores)).all():
        return OneHot(group.score)
    return Nearest(group.loss, labels)


def score_names(setup: Setup, classes: dict[str, Classes]) -> tuple[str, ...]:
    """What the scoring of its frozen weights gives."""
    if not setup.data.train.targets:
        return ("contrast",)
    return ("loss", "accuracy", "contrast") if classes else ("loss", "contrast")
