"""A source's data, checked against the groups and brought to their shapes."""

import math
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from clengine.errors import SpecError, unknown, within
from clengine.formula.parse import parse
from clengine.plugin.files import Files
from clengine.plugin.sources import About, Augment, Data, DataSource, Fitted, HeldOut, Patterns
from clengine.spec.load import Variant
from clengine.spec.schema import Spec
from clengine.system.augmentation import Augmentation
from clengine.system.encoding import VARIABLES, Encoding


@dataclass(frozen=True, eq=False)
class Prepared(Data):
    encodings: dict[str, dict[str, Encoding]] = field(default_factory=dict)
    """By part and group: how the source's rows became these."""
    held_out: dict[str, list[int]] = field(default_factory=dict)
    """By set: the rows of the source that its `fraction` chose."""
    augmentation: Augmentation | None = None

    @classmethod
    def outline(
        cls,
        encodings: dict[str, dict[str, Encoding]],
        patterns: int,
        held_out: dict[str, list[int]],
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
        shapes = [(_shape(n, spec), spec.groups[n].shape) if n in spec.groups else () for n in used]
        return files.once((key, repr(shapes)), lambda: _prepared(given, source, spec))


def place_of(label: str) -> tuple[str, ...]:
    """Of a set, within `data`."""
    return () if label == "train" else (label,)


def _checked(data: Data) -> Data:
    for label, patterns in data.sets.items():
        place = place_of(label)
        for part, groups in vars(patterns).items():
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


def _divided(data: Data, source: DataSource) -> tuple[Data, dict[str, list[int]]]:
    """The test set is drawn first, so that it is the same with and without a validation set."""
    held: dict[str, list[int]] = {}
    whole, taken = data.train, list[int]()
    for label in ("test", "validation"):
        if isinstance(split := getattr(source, label, None), HeldOut):
            with within(label):
                held[label] = split.rows(len(whole), taken).tolist()
            taken += held[label]
    if not held:
        return data, held
    sets: dict[str, Any] = {label: whole.taken(np.array(rows)) for label, rows in held.items()}
    return replace(data, train=whole.taken(np.delete(np.arange(len(whole)), taken)), **sets), held


def _prepared(data: Data, source: DataSource, spec: Spec) -> Prepared:
    data, held = _divided(data, source)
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
    sets: dict[str, Any] = {}
    for label, patterns in data.sets.items():
        with within(*place_of(label)):
            sets[label] = encoded(patterns, encodings, spec)
    augmentation = None
    if isinstance(source.augment, Augment):  # a plugin may have an option of its own by this name
        with within("augment"):
            augmentation = Augmentation.of(source.augment, list(data.train.inputs), spec)
    return Prepared(**sets, encodings=encodings, held_out=held, augmentation=augmentation)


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
        _check_layout(encoding, name, spec)
        return _shaped_rows(encoding.apply(rows, spec.dtype), name, spec)

    return patterns.mapped(each)


def _shape(name: str, spec: Spec) -> tuple[int, ...]:
    """Of one row."""
    group = spec.groups[name]
    components = spec.groups[group.of or name].components
    points = (spec.path.points,) if spec.path else ()
    width = (components,) if components > 1 else ()
    return (*points, group.count, *width)


def _check_layout(encoding: Encoding, name: str, spec: Spec) -> None:
    """Flat images would fit any shape of their size, such as one with the channels last."""
    shape = spec.groups[name].shape or []
    if not encoding.image or len(shape) < 2:
        return
    channels, rows, columns = encoding.image
    channels *= max(len(encoding.formulas), 1)
    if shape not in ([channels, rows, columns], [channels * rows, columns]):
        raise SpecError(
            f"the group {name!r} has the shape {tuple(shape)}, and these images have "
            f"{(channels, rows, columns)}: channels, rows and columns."
        )


def layouts(shape: list[int]) -> list[list[int]]:
    """In which rows may come for a group of this shape. A single channel may be left out."""
    return [shape, shape[1:]] if len(shape) == 3 and shape[0] == 1 else [shape]


def _shaped_rows(rows: np.ndarray, name: str, spec: Spec) -> np.ndarray:
    group = spec.groups[name]
    points = (spec.path.points,) if spec.path else ()
    shape = _shape(name, spec)
    width = shape[len(points) + 1 :]
    pictured = [(*points, *each, *width) for each in layouts(group.shape or [group.count])]
    accepted = [shape, *pictured]
    if group.count == 1:
        accepted.append((*points, *width))
    is_picture = len(shape) == 1 and math.prod(rows.shape[1:]) == group.count and not group.shape
    if not (rows.shape[1:] in accepted or is_picture) or not len(rows):
        forms = dict.fromkeys([shape, pictured[0]])
        wanted = " or ".join(f"(patterns, {', '.join(map(str, each))})" for each in forms)
        raise SpecError(f"the group {name!r} needs shape {wanted}, not {rows.shape}.")
    if max(float(rows.max()), -float(rows.min())) > float(np.finfo(spec.dtype).max):
        raise SpecError(f"these numbers are too large for {spec.dtype}. Scale them down.")
    return np.ascontiguousarray(rows.reshape(len(rows), *shape), spec.dtype)
