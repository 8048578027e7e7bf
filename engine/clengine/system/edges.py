"""The edges of a term: listed, in a file, in a sparse matrix, or generated from a seed."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from clengine.errors import Place, SpecError
from clengine.plugin.cells import NotANumber, is_numeral
from clengine.plugin.files import Files
from clengine.plugin.formats import MatrixTable
from clengine.plugin.options import composed
from clengine.plugin.sparse import SparseMatrix
from clengine.plugin.tables import Column, Labels, Table, plain_name
from clengine.plugin.terms import EdgeFile, Graph
from clengine.plugin.text_layout import ends_of_an_edge
from clengine.plugin.values import Fixed, contents, fits, fixed_array
from clengine.system.streams import generator
from clengine.system.values import differ

EdgeSource = Callable[[int], np.ndarray]
"""The edges for a seed. Edges that need no seed are the same object every time."""


@dataclass(frozen=True)
class Ends:
    """What the edges of a term join."""

    groups: tuple[str, ...]
    sizes: tuple[int, ...]
    is_directed: bool
    """Whether the order of an edge's units within one group matters."""
    loops_act: bool
    """Whether an edge from a unit to itself would exert a force."""

    @property
    def are_one_group(self) -> bool:
        return len(self.groups) == 2 and self.groups[0] == self.groups[1]


@dataclass(frozen=True, eq=False)
class EdgeList:
    """Edges that need no seed, and the rows of the user's list that they come from."""

    ends: Ends
    units: np.ndarray
    listed: int
    """The number of rows in that list."""
    rows: np.ndarray
    """Of each edge."""
    reverse_rows: np.ndarray
    """The row that has the same edge the other way round, or else the same row."""

    def values(self, value: Fixed, files: Files) -> float | np.ndarray:
        """One for each edge, from one for each edge, each row of the list, or each pair."""
        if isinstance(value, float):
            return value
        count = len(self.units)
        given = contents(value, [count, self.listed, int(np.prod(self.ends.sizes))], files)
        is_matrix = len(self.ends.sizes) == 2 and tuple(given.shape) == self.ends.sizes
        # A matrix with one column may be as long as the list, and then it is read in that order.
        if is_matrix and (isinstance(given, SparseMatrix) or not fits(given.shape, [count])):
            return self._from_matrix(given)
        if count < self.listed and fits(given.shape, [self.listed]):
            by_row = fixed_array(given, (self.listed,), files)
            return self._agreed(by_row[self.rows], by_row[self.reverse_rows])
        return fixed_array(given, (count,), files)

    def _from_matrix(self, matrix: np.ndarray | SparseMatrix) -> np.ndarray:
        def at(places: np.ndarray) -> np.ndarray:
            return matrix.at(places) if isinstance(matrix, SparseMatrix) else matrix[*places.T]

        forward = at(self.units)
        if self.ends.is_directed or not self.ends.are_one_group:
            return forward
        backward = at(self.units[:, ::-1])
        # One triangle of the matrix is enough.
        return self._agreed(
            np.where(forward, forward, backward), np.where(backward, backward, forward)
        )

    def _agreed(self, one_way: np.ndarray, other_way: np.ndarray) -> np.ndarray:
        if (unequal := differ(one_way, other_way)).any():
            edge = unequal.argmax()
            raise SpecError(
                f"the edge {self.units[edge].tolist()} has {one_way[edge]:g} one way and "
                f"{other_way[edge]:g} the other. The formula has no direction, so give both the "
                "same value."
            )
        return one_way


def generated_edges(graph: Graph, ends: Ends, place: Place, files: Files) -> EdgeSource:
    def generate(seed: int) -> np.ndarray:
        rows = graph.edges(list(ends.sizes), list(ends.groups), generator(seed, place))
        return _edge_list(rows, ends).units

    return lambda seed: files.once((place, repr(graph), ends, seed), lambda: generate(seed))


def listed_edges(
    given: np.ndarray | SparseMatrix | EdgeFile,
    ends: Ends,
    files: Files,
    unit_names: dict[str, list[str]],
) -> EdgeList:
    """Node names are looked up in `unit_names`, and new ones are added to it."""
    if isinstance(given, SparseMatrix):
        return _of_matrix(given, ends)
    if isinstance(given, np.ndarray):
        if given.dtype.kind == "U":
            _check_shape(given.shape, ends)
            columns = [Labels.of(column) for column in given.T]
            given = _numbered(columns, ends, unit_names, is_literal=True)
        return _edge_list(given, ends)
    with files.table(given.file, given.columns, **given.reading) as table:
        if isinstance(table, MatrixTable):
            if given.columns or given.names or given.first > 1:
                raise ValueError("a matrix has no 'columns', 'names' or 'first' to choose.")
            return _of_matrix(table.matrix, ends)
        nodes = _nodes(table, given, len(ends.groups))
    if isinstance(nodes, np.ndarray):
        return _edge_list(nodes, ends, given.first, drops_loops=True, is_file=True)
    rows = _numbered(nodes, ends, unit_names, is_literal=bool(given.names))
    return _edge_list(rows, ends, drops_loops=True)


def _of_matrix(matrix: SparseMatrix, ends: Ends) -> EdgeList:
    """Within a group, a symmetric matrix has one edge for each pair."""
    rows = matrix.places if ends.are_one_group else matrix.unfolded().places
    edges = _edge_list(rows, ends, drops_loops=True)
    # The user has seen no list of rows, so no value may be given by them.
    order = np.arange(len(edges.units))
    return EdgeList(ends, edges.units, len(order), order, order)


def _nodes(table: Table, given: EdgeFile, count: int) -> np.ndarray | list[Labels]:
    """The rows of numbers, or else the names in each column."""
    chosen: Sequence[Column] | None = given.columns
    if chosen is None and count == 2:
        chosen = ends_of_an_edge(table.names) or None
    columns = table.expanded(chosen)
    if len(columns) > count and chosen is None:
        raise ValueError(
            f"there are {len(columns)} columns, and an edge has {count} units. Choose them, as in "
            f"'columns: 0:{count}'. A parameter can read another column of the same file."
        )
    if len(columns) < count:
        raise ValueError(f"an edge has {count} units, but there is a column for {len(columns)}.")
    if given.names:
        return [table.labels(column) for column in columns]
    try:
        return table.numbers(chosen)
    except NotANumber as error:
        if given.names is False:
            raise
        nodes = [table.labels(column) for column in columns]
        cells = [cell for column in nodes for cell in column.names.tolist()]
        if 2 * sum(map(is_numeral, cells)) >= len(cells):  # more likely a slip than a name
            raise ValueError(
                f"{error} If the nodes are names, write 'names: true'. If this is not a column of "
                "nodes, choose those with 'columns'."
            ) from None
        return nodes


def _numbered(
    nodes: list[Labels], ends: Ends, unit_names: dict[str, list[str]], is_literal: bool
) -> np.ndarray:
    """Each new name takes the next unit of its group, row by row.

    Unless the names are literal, `NA` is a gap, and `a` beside `A` is taken for a slip.
    """
    _check_shape((len(nodes[0]), len(nodes)), ends)
    for column in nodes:
        missing = column.names == "" if is_literal else column.missing()
        if missing.any():
            row = int(missing.argmax())
            name = str(column.names[row])
            hint = f" If {name!r} is its name, write 'names: true'." if name else ""
            raise SpecError(f"{column.place(row)}: the node is missing.{hint}")
    units = {
        group: {name: unit for unit, name in enumerate(unit_names.get(group, [])) if name}
        for group in ends.groups
    }
    rows = np.empty((len(nodes[0]), len(nodes)), int)
    for row, names in enumerate(zip(*(column.names.tolist() for column in nodes), strict=True)):
        for k, name in enumerate(names):
            known = units[ends.groups[k]]
            rows[row, k] = known.setdefault(composed(name), len(known))
            if len(known) > ends.sizes[k]:
                raise SpecError(
                    f"{nodes[k].place(row)}: {name!r} is one name too many for the "
                    f"{ends.sizes[k]} units of {ends.groups[k]!r}.{_used_once(nodes)}"
                )
    for group, size in zip(ends.groups, ends.sizes, strict=True):
        if not is_literal:
            _check_spelling(list(units[group]))
        unit_names[group] = [*units[group], *[""] * (size - len(units[group]))]
    return rows


def _used_once(nodes: list[Labels]) -> str:
    """The name that is one too many is seldom the misspelt one, which is in a single row."""
    counts = Counter(name for column in nodes for name in column.names.tolist())
    rare = [repr(name) for name, count in sorted(counts.items()) if count == 1]
    return f" These stand only once: {', '.join(rare)}." if 0 < len(rare) <= 5 else ""


def _check_spelling(names: list[str]) -> None:
    spelt: dict[str, str] = {}
    for name in names:
        if (first := spelt.setdefault(plain_name(name), name)) != name:
            raise SpecError(
                f"{first!r} and {name!r} may be one node. Spell them alike, or if they are two, "
                "write 'names: true'."
            )


def _check_shape(shape: tuple[int, ...], ends: Ends) -> None:
    if len(shape) != 2 or shape[1] != len(ends.groups) or not shape[0]:
        hint = (
            " Transpose it?" if len(shape) == 2 and shape[0] == len(ends.groups) < shape[1] else ""
        )
        raise SpecError(
            f"expected rows of {len(ends.groups)} unit indices, not shape {shape}.{hint}"
        )


def _edge_list(
    given: np.ndarray, ends: Ends, first: int = 0, drops_loops: bool = False, is_file: bool = False
) -> EdgeList:
    """`drops_loops` leaves out an edge from a unit to itself, if that changes no force."""
    _check_shape(given.shape, ends)
    _check_indices(given, ends, first, is_file)
    units = (given - first).astype(np.int32) if first else given.astype(np.int32)

    def shown(row: int) -> str:
        return f"edge {row}, {given[row].astype(np.int64).tolist()},"

    unordered, is_loop = units.copy(), np.zeros(len(units), bool)
    for group in set(ends.groups):
        columns = [k for k, name in enumerate(ends.groups) if name == group]
        unordered[:, columns] = np.sort(units[:, columns], axis=1)
        is_loop |= (np.diff(unordered[:, columns], axis=1) == 0).any(axis=1)
    if is_loop.any() and (ends.loops_act or not drops_loops or is_loop.all()):
        raise SpecError(f"{shown(int(is_loop.argmax()))} joins a unit to itself.")
    rows = np.flatnonzero(~is_loop)
    earlier, later = _repeats(units if ends.is_directed else unordered, rows)
    if not len(earlier):
        return EdgeList(ends, units[rows], len(given), rows, rows)
    is_reversed = (units[earlier] != units[later]).any(axis=1)
    is_each_twice = 2 * len(earlier) == len(rows) and not np.isin(earlier, later).any()
    if ends.are_one_group and is_each_twice and is_reversed.all():
        order = earlier.argsort()
        return EdgeList(ends, units[earlier[order]], len(given), earlier[order], later[order])
    k = int(is_reversed.argmin())  # a plain copy is the likelier slip
    hint = " List each edge once, or each edge both ways." if is_reversed[k] else ""
    raise SpecError(f"{shown(later[k])} repeats edge {earlier[k]}.{hint}")


def _check_indices(given: np.ndarray, ends: Ends, first: int, is_file: bool) -> None:
    if (fractional := (given % 1 != 0).any(axis=1)).any():
        row = fractional.argmax()
        raise SpecError(f"edge {row}, {given[row].tolist()}, is not made of whole numbers.")
    outside = ((given < first) | (given >= np.add(ends.sizes, float(first)))).any(axis=1)
    if not outside.any():
        return
    hint = ""
    if is_file and given.min() >= 1 and (given <= ends.sizes).all():
        hint = " If the file counts from 1, write 'first: 1'."
    elif is_file and len(np.unique(given)) <= max(ends.sizes):
        hint = " If these numbers are names, write 'names: true'."
    row = outside.argmax()
    raise SpecError(
        f"edge {row}, {[int(index) for index in given[row]]}, is out of range for sizes "
        f"{list(ends.sizes)}. Indices start at {first}.{hint}"
    )


def _repeats(keys: np.ndarray, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Among these rows, each two that are equal: the earlier ones, and the later ones."""
    order = rows[np.lexsort(keys[rows].T[::-1])]
    is_repeat = ~np.diff(keys[order], axis=0).any(axis=1)
    return order[:-1][is_repeat], order[1:][is_repeat]
