"""New rows from a user, read and scaled as the run's own were."""

from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from clengine.errors import SpecError, unknown
from clengine.plugin.files import Files, numbers
from clengine.plugin.sources import Patterns
from clengine.plugin.tables import Labels, plain_name
from clengine.restoring.member import Member
from clengine.system.data import encoded
from clengine.system.encoding import Encoding


def read_rows(member: Member, data: Any, parts: Iterable[str]) -> Patterns:
    """For the groups that have these parts, such as `inputs`."""
    encodings = member.selection.encodings
    given = Patterns(**{part: encodings[part] for part in parts})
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
    return encoded(rows, encodings, member.outline.setup.sizes)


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
        return Files().columns(
            Path(data), encoding.columns, bool(encoding.classes), **encoding.reading
        )
    if encoding.columns and has_names:
        return _named(data, encoding)
    if hasattr(data, "keys") or not (is_own or len(reading) == 1):
        raise SpecError(
            f"this run did not read named columns. Give a dict of arrays for {reading}."
        )
    if is_file:
        return Files().array(Path(data), **encoding.reading)
    try:
        return np.asarray(data) if encoding.classes else np.atleast_1d(numbers(data))
    except ValueError as error:
        raise SpecError(str(error)) from None


def _named(frame: Any, encoding: Encoding) -> Any:
    keys, columns = {plain_name(key): key for key in frame}, []
    for name in encoding.columns:
        if isinstance(name, int) and name < len(keys):
            name = list(frame)[name]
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
