"""Where the units of a network stand on the page, and the course of each edge."""

import itertools
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr
from scipy.linalg import eigh
from scipy.sparse import coo_array
from scipy.sparse.csgraph import shortest_path

from clengine.analysis.plots import contents
from clengine.analysis.plots.motion import end_of, replay
from clengine.analysis.plots.reading import numbers

Node = tuple[str, int]
Places = dict[Node, np.ndarray]


@dataclass(frozen=True)
class Box:
    """A periodic rectangle."""

    corner: np.ndarray
    sides: np.ndarray

    @classmethod
    def around(cls, places: Places, period: Any) -> "Box":
        """From the origin, or centred on it if the positions are."""
        sides = np.broadcast_to(np.ravel(period)[:2], 2).astype(float)
        is_centred = np.fmin.reduce(list(places.values())) < -sides / 4
        return cls(np.where(is_centred, -sides / 2, 0), sides)

    def wrapped(self, point: np.ndarray) -> np.ndarray:
        return self.corner + (point - self.corner) % self.sides

    def pieces(self, start: np.ndarray, end: np.ndarray) -> list[np.ndarray]:
        """The way to the nearest image of `end`, cut where it leaves the box and comes back in."""
        start, way = self.wrapped(start) - self.corner, end - start
        way = way - self.sides * np.floor(way / self.sides + 0.5)
        wall = np.where(way > 0, self.sides, 0)
        with np.errstate(all="ignore"):
            crossings = (wall - start) / way
        cuts = sorted({0.0, 1.0, *crossings[(crossings > 0) & (crossings < 1)]})
        pieces = [start + np.outer(pair, way) for pair in itertools.pairwise(cuts)]
        return [p - self.sides * np.floor(p.mean(0) / self.sides) + self.corner for p in pieces]


def states(member: xr.Dataset, group: str) -> xr.DataArray | None:
    """Where the first phase ends, or the input."""
    name = next((n for n in (f"{group}_v", f"{group}_input") if n in member), None)
    if not name or group not in member.dims:
        return None
    return end_of(replay(member, name).isel(phase=0, missing_dims="ignore"))


def in_space(member: xr.Dataset, nodes: list[Node]) -> Places:
    """The states themselves if they are points, or without trajectories the spec's `initial`."""
    found: Places = {}
    for group in {group for group, _ in nodes}:
        if (array := states(member, group)) is None:
            found |= {(group, k): point for k, point in enumerate(_initial(member, group))}
        elif array.sizes.get("component", 0) >= 2:
            points = zip(array[group].values, numbers(array)[:, :2], strict=True)
            found |= {(group, k): point for k, point in points}
    return {node: found[node] for node in nodes} if found.keys() >= set(nodes) else {}


def _initial(member: xr.Dataset, group: str) -> np.ndarray:
    entry = contents.spec_of(member)["groups"].get(group, {})
    is_listed = entry.get("components", 1) >= 2 and isinstance(entry.get("initial"), list)
    points = np.array(entry["initial"] if is_listed else [], float)
    return points[:, :2] if points.ndim == 2 else np.empty((0, 2))


def on_lattice(member: xr.Dataset, nodes: list[Node]) -> tuple[Places, Box | None]:
    """On the grid of the one group, if its edges come from a lattice in two dimensions."""
    spec, groups = contents.spec_of(member), {group for group, _ in nodes}
    for entry in (*spec["energy"].values(), *(spec.get("fields") or {}).values()):
        lattice = entry.get("edges") if isinstance(entry, dict) else None
        if not (isinstance(lattice, dict) and lattice.get("type") == "lattice"):
            continue
        shape, last = lattice["shape"], max(unit for _, unit in nodes)
        if len(shape) != 2 or len(groups) > 1 or last >= shape[0] * shape[1]:
            continue
        is_slanted = lattice.get("triangular") and not lattice.get("periodic")
        basis = np.array([[0.5, -(0.75**0.5)] if is_slanted else [0, -1], [1, 0]])
        found = {node: np.array(divmod(node[1], shape[1])) @ basis for node in nodes}
        box = Box(np.array([-0.5, 0.5 - shape[0]]), np.array(shape[::-1], float))
        return found, box if lattice.get("periodic") else None
    return {}, None


def in_layers(member: xr.Dataset, nodes: list[Node]) -> Places:
    """A column for each group, or a ring if there is only one."""
    spec = contents.spec_of(member)
    order = (*spec["groups"], *(spec.get("fields") or ()))
    columns = [[node for node in nodes if node[0] == group] for group in order]
    if len(columns := [column for column in columns if column]) == 1:
        angles = np.linspace(0, 2 * np.pi, len(nodes), endpoint=False)
        return dict(zip(nodes, np.column_stack([np.sin(angles), np.cos(angles)]), strict=True))
    return {
        node: np.array([x, 0.5 - (k + 0.5) / len(column)])
        for x, column in enumerate(columns)
        for k, node in enumerate(column)
    }


@lru_cache(maxsize=1)  # each frame of a movie asks again
def by_distance(nodes: tuple[Node, ...], ends: tuple[tuple[Node, Node], ...]) -> Places:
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


def course(start: np.ndarray, end: np.ndarray, layered: bool) -> np.ndarray:
    """An arc, where a straight line would run through the units between."""
    along = np.linspace(0, 1, 15)[:, None]
    dx, dy = np.abs(end - start)
    if not layered or dx == 1:
        bulge = [0, 0]
    elif dx == 0:  # within a layer
        bulge = [0.35 * dy, 0]
    else:
        bulge = [0, 0.08 * dx]
    return start + along * (end - start) + 4 * along * (1 - along) * bulge
