"""All that the routines need to know of a pattern, as one array of whole numbers.

It begins with a header: counts, the start of each list in the array, and the start of each area in
the routines' memory. In the factor, a node has one column after the other, each with all its rows:

    place(row, column) = base + stride · (column - first) + (where the row stands in their list)
"""

import itertools
from dataclasses import dataclass
from enum import IntEnum, auto
from functools import cached_property

import numpy as np

from clengine.backend import tuning
from clengine.backend.elimination import Elimination, eliminated

TILE = 4
"""So many columns of an update are computed at once."""
STRIP = tuning.REGISTERS_OF_SIDES
"""In registers: the sides of many patterns that are solved for at once."""


class Head(IntEnum):
    SIZE = 0
    ITERATES = auto()
    LISTED = auto()
    """How many couplings count."""
    THIN = auto()
    PANELS = auto()
    """Without the last one."""
    INNER = auto()
    """The columns before the last panel."""
    TALLEST = auto()
    # Lists
    UNITS = auto()
    """The unit of each column."""
    SOURCES = auto()
    TARGETS = auto()
    """Of each coupling that counts: its place as given, and in the factor. If the solver iterates,
    the couplings are sorted by row, and the target is their column."""
    PIVOTS = auto()
    """The place of each column's diagonal."""
    STARTS = auto()
    ROWS = auto()
    """Where each node's rows start, and those rows. They begin with its own columns."""
    THIN_TARGETS = auto()
    """The place that each pair of a thin column's rows updates."""
    PANEL = auto()
    TILES = auto()
    PLACES = auto()
    """Where the rows of a panel stand in the list of a panel that it updates."""
    # Areas of memory. The couplings, as they were last given, come first.
    DIAGONAL = auto()
    FACTOR = auto()
    INVERSES = auto()
    VECTORS = auto()
    UNSCALED = auto()
    LAST_PANEL = auto()
    SPARE = auto()
    STRIP = auto()
    END = auto()


class Panel(IntEnum):
    """The numbers that describe one."""

    FIRST = 0
    WIDTH = auto()
    HEIGHT = auto()
    STRIDE = auto()
    BASE = auto()
    ROWS = auto()
    TILES = auto()
    END_OF_TILES = auto()
    NEXT = auto()


class PanelTile(IntEnum):
    """Up to `TILE` rows of a panel that are columns of one other panel."""

    ROW = 0
    PLACES = 1
    """Plus a row of the panel: the entry of `Head.PLACES` for that row."""
    COLUMNS = 2
    """Where each of the columns starts in the factor. Those that it lacks go to spare room."""
    NEXT = COLUMNS + TILE


@dataclass(frozen=True)
class Pattern:
    """Of a symmetric matrix. Couplings at one place add up, and those in row -1 do not count."""

    rows: np.ndarray
    columns: np.ndarray
    size: int
    last: tuple[int, ...] = ()


def tables_of(pattern: Pattern, lanes: int, may_iterate: bool = True) -> np.ndarray:
    sources = np.flatnonzero(pattern.rows >= 0)
    rows, columns, size = pattern.rows[sources], pattern.columns[sources], pattern.size
    most_work = tuning.MOST_PRODUCTS_PER_ENTRY * (len(sources) + size) if may_iterate else np.inf
    if elimination := eliminated(rows, columns, size, pattern.last, most_work):
        counts, lists, areas = _Factor(elimination, lanes).contents(rows, columns, sources)
    elif may_iterate:
        counts, lists, areas = _for_iterating(rows, columns, sources, size)
    else:
        raise MemoryError(f"the factors of {size:,} unknowns are too large.")
    head = np.zeros(len(Head), np.int64)
    head[list(counts)], head[Head.SIZE] = list(counts.values()), size
    head[list(lists)] = len(Head) + _starts([each.size for each in lists.values()])[:-1]
    # Vectors may run over the end of an area.
    lengths = np.array([len(pattern.rows), size, *areas.values()])
    head[[Head.DIAGONAL, *areas, Head.END]] = np.cumsum(_padded(lengths, lanes) + 2 * lanes)
    return np.concatenate([head, *(each.ravel() for each in lists.values())], dtype=np.int32)


Contents = tuple[dict[Head, int], dict[Head, np.ndarray], dict[Head, int]]
"""The counts, the lists, and the lengths of the areas."""


def _for_iterating(
    rows: np.ndarray, columns: np.ndarray, sources: np.ndarray, size: int
) -> Contents:
    # Rows of one length stand together, so the processor foresees where each ends.
    degrees = np.bincount(rows, minlength=size)
    units = np.argsort(degrees, kind="stable")
    numbers = np.argsort(units)
    order = np.argsort(numbers[rows], kind="stable")
    lists = {Head.UNITS: units, Head.STARTS: _starts(degrees[units])}
    lists |= {Head.SOURCES: sources[order], Head.TARGETS: numbers[columns[order]]}
    areas = {Head.FACTOR: len(sources) + size, Head.INVERSES: size, Head.VECTORS: 8 * size}
    return {Head.ITERATES: 1, Head.LISTED: len(sources), Head.INNER: size}, lists, areas


class _Factor:
    """Numbers the columns node by node, and gives each entry its place."""

    def __init__(self, elimination: Elimination, lanes: int) -> None:
        nodes, self.size, self.lanes = elimination.nodes, len(elimination.units), lanes
        order = np.fromiter(itertools.chain.from_iterable(n.columns for n in nodes), np.int64)
        self.units = elimination.units[order]
        self.thin = sum(node.level is not None for node in nodes)
        self.widths = np.array([len(node.columns) for node in nodes])
        self.heights = self.widths + [len(node.rows) for node in nodes]
        self.firsts, self.starts = _starts(self.widths), _starts(self.heights)
        self.node_of_column = np.repeat(np.arange(len(nodes)), self.widths)
        self.node_of_row = np.repeat(np.arange(len(nodes)), self.heights)
        listed = itertools.chain.from_iterable(node.columns + node.rows for node in nodes)
        rows = np.argsort(order)[np.fromiter(listed, np.int64)]
        self.keys = np.sort(self.node_of_row * self.size + rows)
        self.rows = self.keys % self.size
        is_panel = np.arange(len(nodes)) >= self.thin
        self.strides = np.where(is_panel, _padded(self.heights, lanes), self.heights)
        self.bases = _starts(self.widths * self.strides)
        self.bases[self.thin :] += -self.bases[self.thin] % lanes

    def _standing(self, rows: np.ndarray, nodes: np.ndarray) -> np.ndarray:
        return np.searchsorted(self.keys, nodes * self.size + rows) - self.starts[nodes]

    @cached_property
    def _column_bases(self) -> np.ndarray:
        nodes = self.node_of_column
        return self.bases[nodes] + self.strides[nodes] * (np.arange(self.size) - self.firsts[nodes])

    def _places(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        return self._column_bases[columns] + self._standing(rows, self.node_of_column[columns])

    def contents(self, rows: np.ndarray, columns: np.ndarray, sources: np.ndarray) -> Contents:
        numbers, every = np.argsort(self.units), np.arange(self.size)
        rows, columns = numbers[rows], numbers[columns]
        is_lower = rows >= columns
        targets = self._places(rows[is_lower], columns[is_lower])
        by_place = np.argsort(targets, kind="stable")
        tallest, thin = int(self.strides[self.thin :].max()) + 2 * self.lanes, self.thin
        tiles, places, tile_starts = self._updates_of_panels()
        described = [self.firsts[:-1], self.widths, self.heights, self.strides, self.bases[:-1]]
        described += [self.starts[:-1], tile_starts[:-1], tile_starts[1:]]
        counts = {
            Head.LISTED: len(targets),
            Head.THIN: thin,
            Head.PANELS: len(self.widths) - thin - 1,
            Head.INNER: self.firsts[-2],
            Head.TALLEST: tallest,
        }
        lists = {
            Head.UNITS: self.units,
            Head.SOURCES: sources[is_lower][by_place],
            Head.TARGETS: targets[by_place],
            Head.PIVOTS: self._places(every, every),
            Head.STARTS: self.starts[: thin + 1],
            Head.ROWS: self.rows,
            Head.THIN_TARGETS: self._updates_of_thin_columns(),
            Head.PANEL: np.column_stack(described)[thin:],
            Head.TILES: tiles,
            Head.PLACES: places,
        }
        areas = {
            Head.FACTOR: self.bases[-1] + tallest,
            Head.INVERSES: self.size,
            Head.VECTORS: 2 * self.size,
            Head.UNSCALED: tallest * self.widths.max(),
            Head.LAST_PANEL: self.bases[-1] - self.bases[-2],
            Head.SPARE: max(2 * tallest, 2 * TILE * self.lanes),
            Head.STRIP: STRIP * self.lanes * self.size,
        }
        return counts, lists, areas

    def _below(self) -> np.ndarray:
        """For each entry of `rows`: whether it lies below its node's own columns."""
        return self.rows >= self.firsts[self.node_of_row + 1]

    def _with_later_rows(self, entries: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For entries of `rows`: how many their node has from each on, and all of those."""
        counts = self.starts[self.node_of_row[entries] + 1] - entries
        starts = _starts(counts)
        return counts, np.arange(starts[-1]) + np.repeat(entries - starts[:-1], counts)

    def _updates_of_thin_columns(self) -> np.ndarray:
        entries = np.flatnonzero(self._below() & (self.node_of_row < self.thin))
        counts, later = self._with_later_rows(entries)
        return self._places(self.rows[later], np.repeat(self.rows[entries], counts))

    def _updates_of_panels(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The tiles, their places, and where the tiles of each node start."""
        entries = np.flatnonzero(self._below() & (self.node_of_row >= self.thin))
        nodes, updated = self.node_of_row[entries], self.node_of_column[self.rows[entries]]
        # A run is those rows of one panel that are columns of one other panel.
        _, firsts, runs = np.unique(nodes * self.size + updated, True, True)
        counts, later = self._with_later_rows(entries[firsts])
        places = self._standing(self.rows[later], np.repeat(updated[firsts], counts))
        within = np.arange(len(entries)) - firsts[runs]
        heads = np.flatnonzero(within % TILE == 0)
        row = entries[heads] - self.starts[nodes[heads]]
        own = heads[:, None] + np.arange(TILE)
        is_in_run = np.append(runs, [-1] * TILE)[own] == runs[heads, None]
        columns = self._column_bases[self.rows[entries[np.minimum(own, len(entries) - 1)]]]
        tiles = np.column_stack(
            [
                row,
                _starts(counts)[runs[heads]] + within[heads] - row,
                np.where(is_in_run, columns, self.bases[-1]),
            ]
        )
        return tiles, places, _starts(np.bincount(nodes[heads], minlength=len(self.widths)))


def _starts(lengths: np.ndarray | list[int]) -> np.ndarray:
    """Of consecutive parts, and then the end of the last."""
    return np.concatenate([[0], np.cumsum(lengths, dtype=np.int64)])


def _padded(lengths: np.ndarray, lanes: int) -> np.ndarray:
    return lengths + -lengths % lanes
