"""Data given in the spec, from Python or in files."""

from typing import Annotated, Any

import numpy as np
from pydantic import Field, PlainValidator, field_validator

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
    SpecError,
    as_value,
    within,
)


class Selection(File):
    """Rows from a `.npy` file or a table."""

    columns: Annotated[list[str], Field(min_length=1)] | None = Field(
        None, description="Names in the header of a .csv file. Without them, every column is used."
    )
    one_hot: bool = Field(False, description="The column holds class names.")

    @field_validator("columns", mode="before", json_schema_input_type=str | int | list[str | int])
    @classmethod
    def _as_names(cls, given: Any) -> Any:
        names = given if isinstance(given, list) else [given]
        return given and [str(name) if type(name) is int else name for name in names]

    def rows(self, files: Files) -> np.ndarray | Labels:
        if self.columns is None:
            return Labels.of(files.array(self.file)) if self.one_hot else files.array(self.file)
        if self.one_hot and len(self.columns) > 1:
            raise SpecError("class names come from one column.", "columns")
        return files.columns(self.file, self.columns, self.one_hot)


def _rows(given: Any) -> Any:
    if isinstance(given, dict) and "file" in given:
        return Selection.model_validate(given)
    if not isinstance(value := as_value(given), np.ndarray | float):
        raise ValueError("expected a list with one row per pattern, or {file: path}.")
    return value


Rows = dict[Name, Annotated[Any, PlainValidator(_rows, float | list | Selection)]]


class Split(Options):
    """Rows by group, one for each pattern."""

    inputs: Rows = Field(default={}, description="By group: rows at which its `v` is held.")
    targets: Rows = Field(default={}, description="By group: rows that its teacher pulls toward.")
    initial: Rows = Field(default={}, description="By group: its `u` at the start of a phase.")

    def patterns(self, files: Files) -> Patterns:
        given = Patterns(self.inputs, self.targets, self.initial)
        return given.mapped(
            lambda _, __, each: each.rows(files) if isinstance(each, Selection) else each
        )


class Arrays(Split, DataSource):
    """Arrays with one row per pattern, by group. A single number stands for every row and unit."""

    test: Annotated[Split | None, OR_HELD_OUT] = Field(
        default=None, description="Rows for the same groups, or a fraction of the training rows."
    )

    def load(self, files: Files, dtype: np.dtype) -> Data:
        with within("test"):
            test = self.test.patterns(files) if isinstance(self.test, Split) else None
        about = {
            (part, name): About(columns=each.columns)
            for part in Split.model_fields
            for name, each in getattr(self, part).items()
            if getattr(each, "columns", None)
        }
        return Data(self.patterns(files), test, about)
