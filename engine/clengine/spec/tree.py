"""A spec as plain data in which every key remembers where it was written."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from clengine.errors import Fault, Place, SpecError
from clengine.plugin.options import Text, composed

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
            if key == "edges" and len({*map(str, given.get("groups", ""))}) > 1:
                value = _edge_list(value, within_group=False)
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
    given = _edge_list(given, within_group=True)
    return np.asarray(given) if hasattr(given, "__array__") else given


def _edge_list(given: Any, within_group: bool) -> Any:
    """The edges of a SciPy sparse matrix, row by row, or of a networkx graph, in its own order."""
    if hasattr(given, "tocoo"):
        pattern = (given != 0).tocsr()
        edges = np.column_stack(pattern.sorted_indices().nonzero())
        is_square = within_group and pattern.shape[0] == pattern.shape[1]
        # A symmetric matrix lists each edge twice.
        return (
            edges[edges[:, 0] <= edges[:, 1]]
            if is_square and not (pattern != pattern.T).nnz
            else edges
        )
    if hasattr(given, "nodes") and hasattr(given, "edges"):
        numbered = set(given.nodes) <= set(range(len(given.nodes)))
        units = {node: node if numbered else k for k, node in enumerate(given.nodes)}
        return np.array([[units[i], units[j]] for i, j in given.edges()])
    return given


def merge(base: Any, over: Any) -> Any:
    """`over` laid on `base`, key by key. Another `type` replaces the whole entry."""
    if not isinstance(over, Section) or base is None:
        return over
    merged = _opened(base, over.origin)
    if merged.get("type") != over.get("type", merged.get("type")) or "file" in over:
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
        error.faults = distinct(
            replace(fault, origin=fault.origin or _origin(tree, fault.place))
            for fault in error.faults
        )
        raise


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
