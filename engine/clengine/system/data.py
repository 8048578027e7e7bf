"""A source's data, checked against the groups and brought to their shapes."""

import numpy as np

from clengine.errors import SpecError, unknown, within
from clengine.plugin.files import Files
from clengine.plugin.sources import Data, Patterns
from clengine.spec.load import Variant
from clengine.spec.schema import Spec


def load_data(variant: Variant, files: Files) -> Data:
    """Variants that leave `data` alone get the same object, so a sweep holds one copy."""
    spec, source = variant.spec, variant.spec.data
    if source is None:
        return files.once("no data", lambda: Data(Patterns()))
    with within("data"):
        key = (id(variant.tree["data"]), spec.dtype)
        given = files.once(key, lambda: source.load(files, np.dtype(spec.dtype)))
        used = [name for part in vars(given.train).values() for name in part]
        sizes = [spec.groups[name].count if name in spec.groups else 0 for name in used]
        points = spec.path and spec.path.points
        return files.once((key, repr(sizes), points), lambda: _shaped(given, spec))


def _shaped(data: Data, spec: Spec) -> Data:
    train = _shaped_patterns(data.train, spec)
    for part in ("targets", "initial"):
        for name in getattr(train, part).keys() & train.inputs.keys():
            raise SpecError(f"{name!r} is an input, so it is always held.", part, name)
    if data.test is None:
        return Data(train)
    with within("test"):
        test = _shaped_patterns(data.test, spec)
        for part, groups in vars(train).items():
            if getattr(test, part).keys() != groups.keys():
                raise SpecError(f"expected the groups of the training set: {list(groups)}.", part)
    return Data(train, test)


def _shaped_patterns(patterns: Patterns, spec: Spec) -> Patterns:
    parts: dict[str, dict[str, np.ndarray]] = {}
    for part, groups in vars(patterns).items():
        parts[part] = {}
        for name, rows in groups.items():
            with within(part, name):
                if name not in spec.groups:
                    raise SpecError(unknown("group", name, spec.groups))
                if len(rows) != len(patterns):
                    raise SpecError(f"there are {len(rows)} rows here, and {len(patterns)} above.")
                parts[part][name] = _shaped_rows(rows, name, spec)
    return Patterns(**parts)


def _shaped_rows(rows: np.ndarray, name: str, spec: Spec) -> np.ndarray:
    group = spec.groups[name]
    points = (spec.path.points,) if spec.path else ()
    shape = (*points, group.count)
    accepted = [shape, (*points, *(group.shape or [group.count]))] + [points] * (group.count == 1)
    if rows.shape[1:] not in accepted or not len(rows):
        wanted = ", ".join(["patterns", *map(str, shape)])
        raise SpecError(f"the group {name!r} needs shape ({wanted}), not {rows.shape}.")
    if max(float(rows.max()), -float(rows.min())) > float(np.finfo(spec.dtype).max):
        raise SpecError(f"these numbers are too large for {spec.dtype}. Scale them down.")
    return np.ascontiguousarray(rows.reshape(len(rows), *shape), spec.dtype)
