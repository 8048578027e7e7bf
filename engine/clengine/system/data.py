"""A source's data, checked against the groups and brought to their shapes."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from clengine.errors import SpecError, unknown, within
from clengine.formula.parse import parse
from clengine.plugin.files import Files
from clengine.plugin.sources import About, Data, DataSource, Fitted, HeldOut, Patterns
from clengine.spec.load import Variant
from clengine.spec.schema import Spec
from clengine.system.encoding import VARIABLES, Encoding


@dataclass(frozen=True, eq=False)
class Prepared(Data):
    encodings: dict[str, dict[str, Encoding]] = field(default_factory=dict)
    """By part and group: how the source's rows became these."""
    held_out: np.ndarray = field(default_factory=lambda: np.empty(0, int))
    """The rows of the source that `test.fraction` chose."""

    @classmethod
    def outline(
        cls, encodings: dict[str, dict[str, Encoding]], patterns: int, held_out: np.ndarray
    ) -> "Prepared":
        """Which groups have data, and how many rows. The rows themselves are empty."""
        train = Patterns(**encodings).mapped(lambda *_: np.empty((patterns, 0)))
        return cls(train, encodings=encodings, held_out=held_out)

    @property
    def is_outline(self) -> bool:
        return any(not rows.size for part in vars(self.train).values() for rows in part.values())


def load_data(variant: Variant, files: Files) -> Prepared:
    """Variants that leave `data` alone get the same object, so a sweep holds one copy."""
    spec, source = variant.spec, variant.spec.data
    if source is None:
        return files.once("no data", lambda: Prepared(Patterns()))
    with within("data"):
        key = (id(variant.tree["data"]), spec.dtype)
        given = files.once(key, lambda: _checked(source.load(files, np.dtype(spec.dtype))))
        used = [name for part in vars(given.train).values() for name in part]
        shapes = [_shape(name, spec) if name in spec.groups else () for name in used]
        return files.once((key, repr(shapes)), lambda: _prepared(given, source, spec))


def _checked(data: Data) -> Data:
    for patterns, place in ((data.train, ()), (data.test, ("test",))):
        for part, groups in vars(patterns).items() if patterns is not None else ():
            if groups.keys() != (wanted := getattr(data.train, part)).keys():
                raise SpecError(
                    f"expected the groups of the training set: {list(wanted)}.", *place, part
                )
            for name, rows in groups.items():
                if part != "inputs" and name in data.train.inputs:
                    raise SpecError(f"{name!r} is an input, so it is always held.", part, name)
                if isinstance(rows, np.ndarray) and not rows.size:
                    raise SpecError("there are no numbers here.", *place, part, name)
                if not isinstance(rows, float) and len(rows) != len(patterns or ()):
                    message = f"there are {len(rows)} rows here, and {len(patterns or ())} above."
                    raise SpecError(message, *place, part, name)
    return data


def _prepared(data: Data, source: DataSource, spec: Spec) -> Prepared:
    held = np.empty(0, int)
    if isinstance(split := getattr(source, "test", None), HeldOut):
        held = split.rows(len(data.train))
        rest = np.delete(np.arange(len(data.train)), held)
        data = replace(data, train=data.train.taken(rest), test=data.train.taken(held))
    used = [name for part in vars(data.train).values() for name in part]
    for name, formulas in source.transform.items():
        with within("transform", name):
            if name not in used:
                raise SpecError(unknown("group with data", name, used))
            for formula in formulas:
                parse(formula, VARIABLES)

    def fitted(part: str, name: str, rows: Any) -> Encoding:
        if name not in spec.groups:
            raise SpecError(unknown("group", name, spec.groups))
        about = data.about.get((part, name), About())
        kept = source.fitted.get(part, {}).get(name, Fitted())  # type: ignore[call-overload]
        known = vars(about) | {key: value for key, value in kept if value}
        formulas = source.transform.get(name, [])
        if part == "targets" and not known["classes"]:
            parts = max(len(formulas), 1)
            known["classes"] = _numbered_classes(data.train, rows, _shape(name, spec), parts)
        return Encoding(formulas, **known).fitted(rows)

    encodings = vars(data.train.mapped(fitted))
    train = encoded(data.train, encodings, spec)
    with within("test"):
        test = None if data.test is None else encoded(data.test, encodings, spec)
    return Prepared(train, test, encodings=encodings, held_out=held)


def _may_be_one_pattern(patterns: Patterns, rows: Any, units: int) -> bool:
    """`[1, 0, 1]` for three units lacks its brackets, unless other data has three rows too."""
    every = [each for part in vars(patterns).values() for each in part.values()]
    return len(rows) == units and all(each is rows or isinstance(each, float) for each in every)


def _numbered_classes(
    patterns: Patterns, rows: Any, shape: tuple[int, ...], parts: int
) -> list[str]:
    """The classes, if targets for several units are one whole number each. Otherwise none.

    A transform joins so many `parts`, each with a unit for every class.
    """
    count = shape[0] // parts
    is_column = isinstance(rows, np.ndarray) and rows.shape[1:] in ((), (1,))
    if not is_column or len(shape) > 1 or count < 2 or rows.dtype.kind == "b":
        return []
    values = np.unique(rows)
    if (values % 1).any() or _may_be_one_pattern(patterns, rows, shape[0]):
        return []
    if values[0] >= 0 and values[-1] < count:
        return [str(unit) for unit in range(count)]
    return [str(int(value)) for value in values] if len(values) == count else []


def encoded(patterns: Patterns, encodings: dict[str, dict[str, Encoding]], spec: Spec) -> Patterns:
    def each(part: str, name: str, rows: Any) -> np.ndarray:
        encoding = encodings[part][name]
        if isinstance(rows, float):
            rows = np.full((len(patterns), *_shape(name, spec)), rows)
        needed = len(encoding.classes) * max(len(encoding.formulas), 1)
        if needed and needed != spec.groups[name].count:
            listed = ", ".join(encoding.classes[:12])
            raise SpecError(
                f"{name!r} needs a unit for each of {len(encoding.classes)} classes: {listed}."
            )
        return _shaped_rows(encoding.apply(rows), name, spec)

    return patterns.mapped(each)


def _shape(name: str, spec: Spec) -> tuple[int, ...]:
    """Of one row."""
    group = spec.groups[name]
    components = spec.groups[group.of or name].components
    return (
        *([spec.path.points] if spec.path else []),
        group.count,
        *[components] * (components > 1),
    )


def _shaped_rows(rows: np.ndarray, name: str, spec: Spec) -> np.ndarray:
    group = spec.groups[name]
    points = (spec.path.points,) if spec.path else ()
    shape = _shape(name, spec)
    pictured = (*points, *(group.shape or [group.count]), *shape[len(points) + 1 :])
    accepted = [shape, pictured] + [(*points, *shape[len(points) + 1 :])] * (group.count == 1)
    is_picture = len(shape) == 1 and math.prod(rows.shape[1:]) == group.count and not group.shape
    if not (rows.shape[1:] in accepted or is_picture) or not len(rows):
        wanted = ", ".join(["patterns", *map(str, shape)])
        raise SpecError(f"the group {name!r} needs shape ({wanted}), not {rows.shape}.")
    if max(float(rows.max()), -float(rows.min())) > float(np.finfo(spec.dtype).max):
        raise SpecError(f"these numbers are too large for {spec.dtype}. Scale them down.")
    return np.ascontiguousarray(rows.reshape(len(rows), *shape), spec.dtype)
