"""Where the factor `L` of a sparse symmetric matrix `L D L'` has entries, from its pattern alone.

Eliminating a column joins all the rows in which it has entries. The first of those is its
**parent**, which inherits the others:

    rows(j) = the neighbours of j that come later, and rows(child) for each child, apart from j

The order is SuperLU's minimum degree. A **thin** column has few rows, and so have all that lead to
it. The others are gathered into **panels** (supernodes): columns that share one list of rows, and
so can be stored and worked on as a dense block.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy.sparse
from scipy.sparse import csgraph
from scipy.sparse.linalg import spilu

from clengine.backend import tuning

MOST_ENTRIES = 2**30
"""Of a factor, whose places are counted in 32 bits."""


@dataclass
class Node:
    """A thin column or a panel."""

    columns: list[int]
    rows: list[int]
    """Those below its own columns, in no order."""
    level: int | None
    """Of a thin column: the longest chain of columns that it waits for."""


@dataclass(frozen=True)
class Elimination:
    units: np.ndarray
    """The unit that each number in the nodes stands for."""
    nodes: list[Node]
    """Each after all that it waits for: the thin columns, the panels, and the last panel."""


def eliminated(
    rows: np.ndarray, columns: np.ndarray, size: int, last: tuple[int, ...], most_work: float
) -> Elimination | None:
    """The units in `last` form the last panel. None if it takes over `most_work` products."""
    is_last = np.zeros(size, bool)
    is_last[list(last)] = True
    is_inner = (rows != columns) & ~is_last[rows] & ~is_last[columns]
    graph = _graph(rows[is_inner], columns[is_inner], size)
    # On such a graph the ordering itself would take minutes.
    if size**3 / 6 > most_work and _likely_dense_core(graph) ** 3 / 6 > most_work:
        return None
    units = np.argsort(_minimum_degree(graph) + size * is_last)
    numbers = np.argsort(units)
    earlier, later = np.sort([numbers[rows], numbers[columns]], axis=0)
    nodes = _nodes(_graph(earlier, later, size), size - len(last), most_work)
    if nodes is None:
        return None
    # Columns of one level do not wait for one another, and equal lengths are easy to foresee.
    thin = [node for node in nodes if node.level is not None]
    thin.sort(key=lambda node: (node.level, len(node.rows)))
    panels = [node for node in nodes if node.level is None]
    return Elimination(units, [*thin, *panels, Node(list(range(size - len(last), size)), [], None)])


def _graph(rows: np.ndarray, columns: np.ndarray, size: int) -> Any:
    ends = rows.astype(np.int32), columns.astype(np.int32)
    return scipy.sparse.csr_array((np.ones(len(rows)), ends), (size, size))


def _likely_dense_core(graph: Any) -> float:
    """How many units will all be joined in the end, from the widest front of a search.

    A lattice has narrow fronts. A tree has wide ones, but no cycles. A hub makes any front wide.
    """
    size = graph.shape[0]
    ordinary = np.flatnonzero(np.diff(graph.indptr) < 10 * size**0.5)
    if not len(ordinary):
        return 0
    graph = graph[ordinary][:, ordinary]
    parts, labels = csgraph.connected_components(graph, directed=False)
    start = int(np.argmax(labels == np.bincount(labels).argmax()))
    steps = csgraph.dijkstra(graph, indices=start, unweighted=True)
    front = np.bincount(steps[np.isfinite(steps)].astype(int)).max()
    cycles = graph.nnz / 2 - len(ordinary) + parts
    return float(min(front, cycles) / 3)


def _minimum_degree(graph: Any) -> np.ndarray:
    """The place of each unit. SciPy gives it only with factors, so it is asked for empty ones."""
    dominant = scipy.sparse.diags_array(2 * graph.sum(axis=1) + 1) - graph
    how = {"diag_pivot_thresh": 0, "options": {"SymmetricMode": True}}
    return spilu(dominant.T, 1, 1, permc_spec="MMD_AT_PLUS_A", **how).perm_c.astype(np.int64)


def _nodes(later: Any, count: int, most_work: float) -> list[Node] | None:
    """For the first `count` columns. `later` has the neighbours that come after each."""
    starts, neighbours = later.indptr.tolist(), later.indices.tolist()
    children: dict[int, list[Node]] = {}
    nodes: dict[int, Node] = {}
    """By their last column."""
    work = entries = 0
    for column in range(count):
        own = children.pop(column, [])
        rows = set(neighbours[starts[column] : starts[column + 1]])
        for child in own:
            rows.update(child.rows)
        rows.discard(column)
        work, entries = work + len(rows) ** 2 // 2, entries + len(rows)
        if work > most_work or entries > MOST_ENTRIES:
            return None
        node = nodes[column] = Node([column], list(rows), _level(len(rows), own))
        if node.level is None and (joined := _worth_joining(len(rows), own)):
            node.columns = [*nodes.pop(joined.columns[-1]).columns, column]
        if rows:
            children.setdefault(min(rows), []).append(node)
    return list(nodes.values())


def _level(rows: int, children: list[Node]) -> int | None:
    if rows > tuning.MOST_THIN_ROWS:
        return None
    level = 0
    for child in children:
        if child.level is None:
            return None
        level = max(level, child.level + 1)
    return level


def _worth_joining(rows: int, children: list[Node]) -> Node | None:
    """The panel that a column best extends. That stores some zeros, and spares one update."""
    best, most_gained = None, 0.0
    for child in children:
        if child.level is None and len(child.columns) < tuning.WIDEST_PANEL:
            zeros = len(child.columns) * (rows + 1 - len(child.rows))
            gained = tuning.ZEROS_PER_UPDATED_ENTRY * len(child.rows) ** 2 / 2 - zeros
            if gained > most_gained:
                best, most_gained = child, gained
    return best
