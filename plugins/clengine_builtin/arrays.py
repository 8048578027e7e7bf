"""Data given in the spec, from Python or in files."""

from functools import partial
from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainValidator

from clengine.plugin import (
    OR_HELD_OUT,
    About,
    Data,
    DataSource,
    File,
    Files,
    Labels,
    Name,
    Options,
    Patterns,
    as_value,
    within,
)


class Selection(File):
    """Rows from a file."""

    one_hot: bool = Field(False, description="The column holds class names.")

    def rows(self, files: Files) -> np.ndarray | Labels:
        if self.one_hot:
            return files.labels(self.file, self.columns, **self.reading)
        return self.numbers(files)

    def about(self, files: Files) -> About:
        columns = files.expanded(self.file, self.columns, **self.reading) if self.columns else []
        return About(columns=columns, reading=self.reading)


def _rows(given: Any) -> Any:
    if isinstance(given, dict) and "file" in given:
        return Selection.model_validate(given)
    if _is_class_names(given):
        return np.array(given, object if isinstance(given, list) else None)
    if not isinstance(value := as_value(given), np.ndarray | float):
        raise ValueError("expected a list with one row per pattern, or {file: path}.")
    return given if _frame_columns(given) else value


def _is_class_names(given: Any) -> bool:
    """Text, perhaps with gaps. Text among numbers is a slip."""
    if not isinstance(given, list):
        return isinstance(given, np.ndarray) and given.dtype.kind == "U" and given.ndim > 0
    cells = [row[0] if isinstance(row, list) and len(row) == 1 else row for row in given]
    gaps = sum(cell is None or (isinstance(cell, float) and np.isnan(cell)) for cell in cells)
    names = sum(isinstance(cell, str) for cell in cells)
    return names > 0 and names + gaps == len(cells)


def _frame_columns(rows: Any) -> list[str]:
    """Their names, if the rows were a data frame."""
    return list(getattr(rows, "columns", [])) if isinstance(rows, np.ndarray) else []


def _loaded(given: Any, files: Files) -> Any:
    if isinstance(given, Selection):
        return given.rows(files)
    if isinstance(given, np.ndarray):
        return Labels.of(given) if given.dtype.kind in "UO" else np.asarray(given)
    return given


Rows = dict[Name, Annotated[Any, PlainValidator(_rows, float | list | Selection)]]


class Split(Options):
    """Rows by group, one for each pattern."""

    inputs: Rows = Field(default={}, description="By group: rows at which its `v` is held.")
    targets: Rows = Field(default={}, description="By group: rows that its teacher pulls toward.")
    initial: Rows = Field(default={}, description="By group: its `u` at the start of a phase.")

    def patterns(self, files: Files) -> Patterns:
        given = Patterns(self.inputs, self.targets, self.initial)
        return given.mapped(lambda _, __, each: _loaded(each, files))


class Arrays(Split, DataSource):
    """Arrays with one row per pattern, by group. A single number stands for every row and unit."""

    test: Annotated[Split | None, OR_HELD_OUT] = Field(
        default=None, description="Rows for the same groups, or a fraction of the training rows."
    )
    validation: Annotated[Split | None, OR_HELD_OUT] = Field(  # type: ignore[assignment]
        default=None, description="As `test`, for a second set that is only scored."
    )

    def load(self, files: Files, dtype: np.dtype) -> Data:
        train = self.patterns(files)
        about = {
            (part, name): (
                each.about(files) if isinstance(each, Selection) else About(_frame_columns(each))
            )
            for part in Split.model_fields
            for name, each in getattr(self, part).items()
        }
        return Data(train, self._scored("test", files), about, self._scored("validation", files))

    def _scored(self, key: str, files: Files) -> Patterns | None:
        if not isinstance(split := getattr(self, key), Split):
            return None
        with within(key):
            return split.patterns(files).mapped(partial(self._in_training_order, split))

    def _in_training_order(self, split: Split, part: str, name: str, rows: Any) -> Any:
        """Two data frames with the same columns are matched by name."""
        trained = _frame_columns(getattr(self, part).get(name))
        tested = _frame_columns(getattr(split, part)[name])
        if trained == tested or sorted(trained) != sorted(tested):
            return rows
        return rows[:, [tested.index(column) for column in trained]]
