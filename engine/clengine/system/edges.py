"""The edges of a term: listed, in a file, or generated from a seed."""

from collections.abc import Callable

import numpy as np

from clengine.errors import Place, SpecError, within
from clengine.plugin.files import Files
from clengine.plugin.terms import Graph
from clengine.plugin.values import File
from clengine.system.streams import generator

EdgeSource = Callable[[int], np.ndarray]
"""The edges for a seed. Edges that need no seed are the same object every time."""


def edge_source(
    given: np.ndarray | File | Graph,
    groups: list[str],
    sizes: list[int],
    is_directed: bool,
    place: Place,
    files: Files,
) -> EdgeSource:
    def generated(seed: int) -> np.ndarray:
        assert isinstance(given, Graph)
        return files.once(
            (place, repr(given), repr((groups, sizes, is_directed)), seed),
            lambda: _checked(
                given.edges(sizes, groups, generator(seed, place)), groups, sizes, is_directed
            ),
        )

    if isinstance(given, Graph):
        return generated
    with within("edges"):
        edges = _checked(
            files.array(given.file) if isinstance(given, File) else given,
            groups,
            sizes,
            is_directed,
        )
    return lambda seed: edges


def _checked(
    given: np.ndarray, groups: list[str], sizes: list[int], is_directed: bool
) -> np.ndarray:
    if given.ndim != 2 or given.shape[1] != len(groups) or not len(given):
        raise SpecError(f"expected rows of {len(groups)} unit indices, not shape {given.shape}.")
    for bad, reason in (
        (given % 1 != 0, "is not made of whole numbers"),
        ((given < 0) | (given >= sizes), f"is out of range for sizes {sizes}. Indices start at 0"),
    ):
        if bad.any():
            row = bad.any(axis=1).argmax()
            raise SpecError(f"edge {row}, {given[row].tolist()}, {reason}.")
    edges = given.astype(np.int32)
    unordered = edges.copy()
    for group in set(groups):
        columns = [k for k, name in enumerate(groups) if name == group]
        unordered[:, columns] = np.sort(edges[:, columns], axis=1)
        if (loops := (np.diff(unordered[:, columns], axis=1) == 0).any(axis=1)).any():
            row = loops.argmax()
            raise SpecError(f"edge {row}, {edges[row].tolist()}, joins a unit to itself.")
    distinct = edges if is_directed else unordered
    order = np.lexsort(distinct.T[::-1])
    if (repeats := ~np.diff(distinct[order], axis=0).any(axis=1)).any():
        first, second = order[repeats.argmax() :][:2]
        raise SpecError(f"edge {second}, {edges[second].tolist()}, repeats edge {first}.")
    return edges
