"""Data given in the spec, from Python or in files."""

from typing import Annotated, Any

import numpy as np
from pydantic import AfterValidator

from clengine.plugin import (
    Data,
    DataSource,
    File,
    Files,
    Name,
    Options,
    Patterns,
    Value,
    within,
)


def _rows(value: Any) -> Any:
    if not isinstance(value, np.ndarray | File):
        raise ValueError("expected a list with one row per pattern, or {file: path}.")
    return value


Rows = dict[Name, Annotated[Value, AfterValidator(_rows)]]


class Split(Options):
    inputs: Rows = {}
    targets: Rows = {}
    initial: Rows = {}

    def patterns(self, files: Files) -> Patterns:
        parts: dict[str, dict[str, Any]] = {}
        for part in Split.model_fields:
            parts[part] = {}
            for group, value in getattr(self, part).items():
                with within(part, group):
                    parts[part][group] = files.array(value.file) if type(value) is File else value
        return Patterns(**parts)


class Arrays(Split, DataSource):
    """Arrays with one row per pattern, by group."""

    test: Split | None = None

    def load(self, files: Files, dtype: np.dtype) -> Data:
        with within("test"):
            test = self.test.patterns(files) if self.test else None
        return Data(self.patterns(files), test)
