"""A spec as plain data in which every key remembers where it was written."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np

from clengine.errors import Fault, Place, SpecError
from clengine.plugin.options import Text, composed
from clengine.plugin.sparse import sparse_as_data

DEEPEST = 50


class Section(dict[str, Any]):
    """A mapping, with the origin (such as `xor.yaml:12`) of each key."""

    def __init__(self, origin: str = "") -> None:
        super().__init__()
        self.origin = origin
        self.origins: dict[str, str] = {}

    def put(self, key: str, value: Any, origin: str) -> None:
        self[key] = value
        self.origins[key] = origin

    def copy(self) -> "Section":
        twin = Section(self.origin)
        twin.update(self)
        twin.origins.update(self.origins)
        return twin


def from_python(given: Any, origin: str = "", depth: int = 0) -> Any:
    if depth > DEEPEST:
        raise SpecError(f"a spec may be nested {DEEPEST} deep.", origin=origin)
    if isinstance(given, Mapping):
        section = Section(origin)
        for key, value in given.items():
            section.put(composed(str(key)), from_python(value, origin, depth + 1), origin)
        return section
    if isinstance(given, list | tuple | range):
        return [from_python(item, origin, depth + 1) for item in given]
    if isinstance(given, np.generic):
        given = given.item()
    if isinstance(given, Path):
        given = str(given.absolute())
    if type(given) is str and composed(given) != given:
        return Text.of(given, Path.cwd())
    if hasattr(given, "tocoo"):  # as `edges` it gives its pattern, and elsewhere its values
        return from_python(sparse_as_data(given), origin, depth)
    if hasattr(given, "__array__"):
        return _plain_array(given, origin, depth)
    if hasattr(given, "nodes") and hasattr(given, "edges"):
        return _edge_list(given)
    return given


class FrameValues(np.ndarray):
    """The numbers of a data frame, which keep the names of their columns."""

    columns: Sequence[str] = ()


def _plain_array(given: Any, origin: str, depth: int) -> Any:
    """An array of numbers or of text. One with gaps or a mixture becomes a list."""
    if isinstance(given, np.ma.MaskedArray) and np.ma.is_masked(given):
        return from_python(given.tolist(), origin, depth)
    array = np.asarray(given)
    if array.dtype.kind in "ST":
        array = np.array(array.tolist(), str)
    if array.dtype == object:
        kinds = set(map(type, array.flat))
        if all(issubclass(kind, str) for kind in kinds):
            array = array.astype(str)
        elif all(issubclass(kind, Real | np.bool_) for kind in kinds):
            array = array.astype(float)
        else:
            gaps = np.asarray(given.isna()) if hasattr(given, "isna") else False
            return from_python(np.where(gaps, None, array).tolist(), origin, depth)  # type: ignore[call-overload]
    names = list(getattr(given, "columns", ()))
    if names and all(isinstance(name, str) for name in names):
        frame = array.view(FrameValues)
        frame.columns = names
        return frame
    return array


def _edge_list(graph: Any) -> np.ndarray:
    """The edges of a networkx graph, in its own order."""
    numbered = set(graph.nodes) <= set(range(len(graph.nodes)))
    units = {node: node if numbered else k for k, node in enumerate(graph.nodes)}
    return np.array([[units[i], units[j]] for i, j in graph.edges()])


def merge(base: Any, over: Any) -> Any:
    """`over` laid on `base`, key by key. Another `type` replaces the whole entry."""
    if not isinstance(over, Section) or base is None:
        return over
    merged = _opened(base, over.origin)
    if merged.get("type") != over.get("type", merged.get("type")) or "file" in over:
        return over
    if "same_as" in over and "same_as" not in merged:
        return over
    for key, value in over.items():
        merged.put(key, merge(merged.get(key), value), over.origins[key])
    return merged


def assign(tree: Any, path: list[str], value: Any, origin: str) -> Any:
    """A copy of `tree` with one place changed. What shares a YAML alias with it is left alone."""
    if not path:
        return value
    if len(path) > DEEPEST:
        raise SpecError(f"a spec may be nested {DEEPEST} deep.", origin=origin)
    key, *rest = path
    if not key:
        raise SpecError("expected a path of keys, such as learning.epochs.", origin=origin)
    if isinstance(tree, list) and key.isdecimal():
        if int(key) >= len(tree):
            raise SpecError(f"there is no entry {key} in a list of {len(tree)}.", origin=origin)
        items = list(tree)
        items[int(key)] = assign(tree[int(key)], rest, value, origin)
        return items
    section = _opened(tree, origin)
    below = section.get(key)
    if rest and isinstance(below, str):  # a bare name was written where it stands
        below = _opened(below, section.origins[key])
    inner = assign(below, rest, value, origin)
    was_open = bool(rest) and isinstance(section.get(key), Section)
    section.put(key, inner, section.origins[key] if was_open else origin)
    return section


def _opened(tree: Any, origin: str) -> Section:
    """A section to write in: a bare name stands for its `type`, and a bare value for its `init`."""
    if isinstance(tree, Section):
        return tree.copy()
    section = Section(origin)
    if tree is not None:
        section.put("type" if isinstance(tree, str) else "init", tree, origin)
    return section


@contextmanager
def located(tree: Section) -> Iterator[None]:
    """Give every fault raised inside the file and line of its place in `tree`."""
    try:
        yield
    except SpecError as error:
        error.faults = with_origins(error.faults, tree)
        raise


def with_origins(faults: Iterable[Fault], tree: Section) -> list[Fault]:
    return distinct(
        replace(fault, origin=fault.origin or _origin(tree, fault.place)) for fault in faults
    )


def distinct(faults: Iterable[Fault]) -> list[Fault]:
    """A slip under an anchor shows at each alias, but it was written once."""
    found: dict[object, Fault] = {}
    for fault in faults:
        key = (fault.origin, fault.place[-1:], fault.message) if fault.origin else fault
        found.setdefault(key, fault)
    return list(found.values())


def _origin(tree: Any, place: Place) -> str:
    origin = tree.origin
    for key in place:
        if isinstance(tree, Section) and key in tree:
            origin, tree = tree.origins[str(key)], tree[str(key)]
        elif isinstance(tree, list) and isinstance(key, int) and key < len(tree):
            tree = tree[key]
        elif key != "init":  # a bare value has no such level
            break
    return origin
