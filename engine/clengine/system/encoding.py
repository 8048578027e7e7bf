"""How a user's rows become activities: one-hot classes, then `transform`."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from numpy.typing import DTypeLike
from sympy import Symbol

from clengine.errors import SpecError, unknown
from clengine.formula.evaluate import evaluate
from clengine.formula.parse import parse
from clengine.plugin.tables import Labels, plain_name

VARIABLES = ("x", "mean", "std")
X, MEAN, STD = map(Symbol, VARIABLES)
BLOCK_ENTRIES = 2**18


@dataclass(frozen=True)
class Encoding:
    """Fitted to the training rows of one group. It is plain data, and a result stores it."""

    formulas: list[str]
    columns: Sequence[str | int]
    classes: list[str]
    limits: list[float]
    mean: list[Any] = field(default_factory=list)
    std: list[Any] = field(default_factory=list)
    constant: float | None = None
    """The number that stood for every row."""
    reading: dict[str, Any] = field(default_factory=dict)
    image: list[int] = field(default_factory=list)
    by_channel: bool = False

    def fitted(self, rows: Any) -> "Encoding":
        needs_statistics = any(parse(formula).has(MEAN, STD) for formula in self.formulas)
        if isinstance(rows, float):
            if needs_statistics:
                raise SpecError("a single number has no mean or std to transform it by.")
            return replace(self, constant=rows)
        is_unnamed = isinstance(rows, Labels) and not self.classes
        named = replace(self, classes=_classes(rows)) if is_unnamed else self
        if not needs_statistics or (self.mean and self.std):
            return named
        plain = replace(named, formulas=[]).apply(rows)
        mean = np.atleast_1d(plain.mean(axis=0, dtype=float))
        squares = sum(np.square(plain[block] - mean).sum(axis=0) for block in _blocks(plain))
        std = np.atleast_1d(np.sqrt(squares / len(plain)))
        low, high = np.atleast_1d(plain.min(axis=0), plain.max(axis=0))
        if self.by_channel:
            variance = self._of_channel(np.mean, std**2) + self._of_channel(np.var, mean)
            mean, std = self._of_channel(np.mean, mean), np.sqrt(variance)
            low, high = self._of_channel(np.min, low), self._of_channel(np.max, high)
        # A column that never varies is only shifted.
        return replace(named, mean=mean.tolist(), std=np.where(low < high, std, 1).tolist())

    def _of_channel(self, statistic: Callable[..., np.ndarray], values: np.ndarray) -> np.ndarray:
        """For each pixel: the statistic of the `values` of all pixels in its channel."""
        found = statistic(values.reshape(self.image[0], -1), axis=1)
        return found.repeat(values.size // len(found)).reshape(values.shape)

    def apply(self, rows: Any, dtype: DTypeLike = float) -> np.ndarray:
        """Transformed rows have this `dtype`. Rows that need no change are not copied."""
        if isinstance(rows, Labels) and not self.classes:
            raise SpecError("these are class names, and the training rows were numbers.")
        if isinstance(rows, Labels) or (self.classes and rows.shape[1:] != (len(self.classes),)):
            rows = self._one_hot(rows if isinstance(rows, Labels) else Labels.of(rows))
        if not self.formulas:
            return rows
        rows = rows[:, None] if rows.ndim == 1 else rows
        if self.mean and not np.shape(self.mean) == np.shape(self.std) == rows.shape[1:]:
            raise SpecError(f"expected rows of shape {np.shape(self.mean)}, not {rows.shape[1:]}.")
        width = rows.shape[-1]
        joined = np.empty((*rows.shape[:-1], len(self.formulas) * width), dtype)
        for k, formula in enumerate(self.formulas):
            self._transform(formula, rows, joined[..., k * width : (k + 1) * width])
        return joined

    def _transform(self, formula: str, rows: np.ndarray, out: np.ndarray) -> None:
        expression, statistics = (
            parse(formula),
            {MEAN: np.array(self.mean), STD: np.array(self.std)},
        )
        for block in _blocks(rows):
            x = np.asarray(rows[block], np.result_type(rows, np.float32))
            with np.errstate(all="ignore"):
                values = np.broadcast_to(evaluate(expression, statistics | {X: x}), x.shape)
                out[block] = values
            if not np.isfinite(values).all():
                row, *_, column = np.argwhere(~np.isfinite(values))[0].tolist()
                is_named = len(self.columns) == rows.shape[-1] and not self.classes
                name = repr(self.columns[column]) if is_named else column
                raise SpecError(
                    f"the transform {formula!r} has no finite value in row {block.start + row}, "
                    f"column {name}."
                )

    def undone(self, activities: np.ndarray) -> np.ndarray | None:
        """Back in the user's units, if the transform is one straight line."""
        if len(self.formulas) != 1 or self.classes:
            return None
        formula = parse(self.formulas[0])
        if (slope := formula.diff(X)).has(X) or not formula.is_polynomial(X):
            return None
        values = {X: 0.0, MEAN: np.array(self.mean), STD: np.array(self.std)}
        return (activities - evaluate(formula, values)) / evaluate(slope, values)

    def _one_hot(self, labels: Labels) -> np.ndarray:
        units = {plain_name(name): unit for unit, name in enumerate(self.classes)}
        names = labels.names.tolist()
        unit_of = {name: units.get(plain_name(name), -1) for name in set(names)}
        chosen = np.array([unit_of[name] for name in names], int)
        if (chosen < 0).any():
            _refuse_missing(labels[chosen < 0])
            row = int(chosen.argmin())
            raise SpecError(
                f"{labels.place(row)}: not among the training rows: "
                f"{unknown('class', names[row], self.classes)}"
            )
        rows = np.zeros((len(names), len(self.classes)))
        rows[np.arange(len(names)), chosen] = 1
        return rows


def _blocks(rows: np.ndarray) -> Iterator[slice]:
    """Of some rows each, so that no intermediate array is as large as the data."""
    count = max(1, BLOCK_ENTRIES // max(1, math.prod(rows.shape[1:])))
    return (slice(first, first + count) for first in range(0, len(rows), count))


def _refuse_missing(labels: Labels) -> None:
    missing = labels.missing()
    if not missing.any():
        return
    row = int(missing.argmax())
    if not (name := str(labels.names[row])):
        raise SpecError(f"{labels.place(row)}: the cell is blank, and each row needs a label.")
    raise SpecError(
        f"{labels.place(row)}: {name!r} marks a missing label. Remove the row. If it is the name "
        "of a class, list the 'classes' under 'data.fitted'."
    )


def _classes(labels: Labels) -> list[str]:
    """Each as it is first spelt, in the order of the numbers or of the alphabet."""
    _refuse_missing(labels)
    spelt: dict[str, str] = {}
    for name in dict.fromkeys(labels.names.tolist()):
        spelt.setdefault(plain_name(name), name)
    try:
        return [spelt[name] for name in sorted(spelt, key=float)]
    except ValueError:
        return [spelt[name] for name in sorted(spelt)]
