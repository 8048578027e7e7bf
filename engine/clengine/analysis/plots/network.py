"""A network on its graph."""

import math
from dataclasses import dataclass

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from scipy.linalg import eigh
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

from clengine.analysis.plots import contents, style
from clengine.analysis.plots.contents import NothingToDraw
from clengine.analysis.plots.motion import end_of, replay
from clengine.analysis.plots.reading import numbers, unpadded

MOST_EDGES = 5000
MOST_NODES = 1000
MOST_DENSE_PAIRS = 500

Node = tuple[str, int]


@dataclass(frozen=True)
class Coupling:
    ends: list[tuple[Node, Node]]
    values: xr.DataArray | None
    """The parameter, to be named in the picture."""
    sizes: np.ndarray
    is_dense: bool


def graph(result: xr.Dataset, name: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Units and their pairwise couplings, coloured by the parameter `name` or each term's first."""
    member = contents.one_member(result)
    entries = contents.spec_of(member)["energy"]
    joining = {term: entry["groups"] for term, entry in entries.items() if "groups" in entry}
    terms = {term: groups for term, groups in joining.items() if len(groups) == 2}
    options = {term: contents.parameters(member, term) for term in terms}
    if name:
        contents.among("coupling", name, (each for own in options.values() for each in own))
        options = {term: [name] for term, own in options.items() if name in own}
    found = (_coupling(member, term, terms[term], own) for term, own in options.items())
    if not (couplings := [each for each in found if each and each.ends]):
        raise NothingToDraw("no term has a graph: a list of edges, or a weight for each pair.")
    ends = [pair for each in couplings for pair in each.ends]
    nodes = sorted({node for pair in ends for node in pair})
    _check_size(len(nodes), MOST_NODES, "units")
    places, physical = _positions(member, nodes), True
    if not places:
        dense = all(each.is_dense for each in couplings)
        places, physical = _in_layers(member, nodes) if dense else _by_distance(nodes, ends), False
    ax, sizes = style.axes(ax), np.concatenate([each.sizes for each in couplings])
    named = [each.values for each in couplings if each.values is not None]
    layered = not physical and dense and len({group for group, _ in nodes}) > 1
    _edges(ax, [_course(places[a], places[b], layered) for a, b in ends], sizes, named)
    _nodes(ax, member, places)
    ax.set_aspect("auto" if layered else "equal", adjustable="datalim")
    ax.set_axis_off()
    caption = contents.caption(member, named[0] if named else xr.DataArray())
    title = "The network" if len(couplings) == len(joining) else "Part of the network"
    title += ", as its first phase ends" * physical
    return style.finish(ax, title, caption)


def _coupling(
    member: xr.Dataset, term: str, groups: list[str], options: list[str]
) -> Coupling | None:
    is_dense = f"{term}_i" not in member
    axes = [groups[0], f"{groups[1]}_2" if groups[0] == groups[1] else groups[1]]
    axes = axes if is_dense else [f"{term}_edge"]
    own = [name for name in options if set(member[name].dims) - {"snapshot"} == set(axes)]
    values = unpadded(contents.last_values(member, own[0]), axes) if own else None
    if not is_dense:
        _check_size(member[f"{term}_i"].size, MOST_EDGES, f"edges of {term}")
        i, j = (numbers(member[f"{term}_{end}"]).reshape(-1) for end in "ij")
        i, j = i[np.isfinite(i)], j[np.isfinite(j)]
        sizes = np.full(len(i), np.nan) if values is None else numbers(values)
    elif values is not None:
        _check_size(values.size, MOST_DENSE_PAIRS, f"pairs of {term}")
        i, j = np.meshgrid(*(values[axis].values for axis in axes), indexing="ij")
        kept = i < j if groups[0] == groups[1] else np.ones(i.shape, bool)
        i, j, sizes = i[kept], j[kept], numbers(values)[kept]
    else:
        return None
    ends = zip(_units(member, groups[0], i), _units(member, groups[1], j), strict=True)
    return Coupling(list(ends), values, sizes, is_dense)


def _check_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise NothingToDraw(f"the {count:,} {what} are too many to draw as a graph.")


def _units(member: xr.Dataset, group: str, indices: np.ndarray) -> list[Node]:
    """A subset's units are those of its group."""
    if f"{group}_unit" in member:
        within = member[f"{group}_unit"]
        group = within.long_name.removeprefix("index in ")
        indices = within.values.reshape(-1)[indices.astype(int)]
    return [(group, int(index)) for index in indices if np.isfinite(index)]


def _positions(member: xr.Dataset, nodes: list[Node]) -> dict[Node, np.ndarray]:
    """The states themselves, if they are points in a plane or in space."""
    states: dict[Node, np.ndarray] = {}
    for group in {group for group, _ in nodes}:
        name = next((n for n in (f"{group}_v", f"{group}_input") if n in member), None)
        if not name or member[name].sizes.get("component", 0) < 2 or group not in member.dims:
            return {}
        array = end_of(replay(member, name).isel(phase=0, component=[0, 1], missing_dims="ignore"))
        states |= {(group, k): x for k, x in zip(array[group].values, numbers(array), strict=True)}
    return {node: states[node] for node in nodes} if states.keys() >= set(nodes) else {}


def _in_layers(member: xr.Dataset, nodes: list[Node]) -> dict[Node, np.ndarray]:
    """A column for each group, or a ring if there is only one."""
    columns = [[n for n in nodes if n[0] == group] for group in contents.spec_of(member)["groups"]]
    if len(columns := [column for column in columns if column]) == 1:
        angles = np.linspace(0, 2 * np.pi, len(nodes), endpoint=False)
        return dict(zip(nodes, np.column_stack([np.sin(angles), np.cos(angles)]), strict=True))
    return {
        node: np.array([x, 0.5 - (k + 0.5) / len(column)])
        for x, column in enumerate(columns)
        for k, node in enumerate(column)
    }


def _by_distance(nodes: list[Node], ends: list[tuple[Node, Node]]) -> dict[Node, np.ndarray]:
    """Distances on the page follow those along the edges: classical scaling, then majorisation."""
    count, number = len(nodes), {node: k for k, node in enumerate(nodes)}
    i, j = np.array([[number[a], number[b]] for a, b in ends], np.int32).T
    hops = shortest_path(coo_array((np.ones(len(i)), (i, j)), (count, count)).tocsr(), "D", False)
    hops[np.isinf(hops)] = hops[np.isfinite(hops)].max() + 1
    centred = hops**2 - (hops**2).mean(0)
    centred -= centred.mean(1, keepdims=True)
    spreads, directions = eigh(-centred / 2, subset_by_index=(count - 2, count - 1))
    points = directions * np.sqrt(np.abs(spreads)) @ [1j, 1]
    points += 0.01 * np.exp(1j * np.arange(count))  # parts units that have the same neighbours
    pull = np.divide(1, hops**2, where=hops > 0, out=np.zeros_like(hops))
    for _ in range(min(200, 20_000_000 // count**2)):
        apart = points[:, None] - points
        wanted = points + hops * apart / np.maximum(np.abs(apart), 1e-9)
        points = (points + (pull * wanted).sum(1) / pull.sum(1)) / 2
    return dict(zip(nodes, np.column_stack([points.real, points.imag]), strict=True))


def _course(start: np.ndarray, end: np.ndarray, layered: bool) -> np.ndarray:
    """An arc, where a straight line would run through the units between."""
    along = np.linspace(0, 1, 15)[:, None]
    dx, dy = np.abs(end - start)
    bulge = [0, 0] if not layered or dx == 1 else [0, 0.08 * dx] if dx else [0.35 * dy, 0]
    return start + along * (end - start) + 4 * along * (1 - along) * bulge


def _edges(
    ax: Axes, courses: list[np.ndarray], sizes: np.ndarray, named: list[xr.DataArray]
) -> None:
    strengths = np.nan_to_num(np.abs(sizes), nan=0)
    strongest_last = np.argsort(strengths)
    courses, sizes = [courses[k] for k in strongest_last], sizes[strongest_last]
    widths = 1 + 2 * strengths[strongest_last] / (strengths.max() or 1)
    widths *= min(1, 8 / math.sqrt(len(sizes)))
    # The outline keeps the pale colours of weak couplings visible.
    ax.add_collection(LineCollection(courses, colors="0.7", linewidths=widths + 0.5))
    if named and len(np.unique(sizes[np.isfinite(sizes)])) > (len(sizes) > 1):
        lines = LineCollection(courses, array=sizes, linewidths=widths, **style.colouring(sizes))
        ax.add_collection(lines)
        style.colour_bar(ax, lines, str(named[0].name) if len(named) == 1 else "coupling")


def _nodes(ax: Axes, member: xr.Dataset, places: dict[Node, np.ndarray]) -> None:
    groups, size = contents.spec_of(member)["groups"], min(10, 40 / math.sqrt(len(places)))
    drawn = 0
    for group in groups:
        is_subset = f"{group}_unit" in member
        own = [node for node in places if node[0] == group]
        if is_subset:
            own = _units(member, group, np.arange(member[f"{group}_unit"].size))
        if points := [places[node] for node in own if node in places]:
            colour = style.COLOURS[(drawn - 1) % 10] if drawn else "white"
            look: style.Look = {
                "ms": size * (1.25 if is_subset else 1),
                "mfc": colour,
                "mec": "0.2",
            }
            ax.plot(*np.transpose(points), "os"[is_subset], label=style.text(group, 16), **look)
            drawn += 1
    ax.margins(0.08)
