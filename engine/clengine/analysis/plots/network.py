"""A network on its graph."""

import math

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.patches import Rectangle

from clengine.analysis.plots import contents, couplings, places, style
from clengine.analysis.plots.contents import NothingToDraw
from clengine.analysis.plots.couplings import DrawnCoupling, Ends
from clengine.analysis.plots.places import Box, Places
from clengine.analysis.plots.reading import numbers

MOST_NODES = 1000
MOST_NAMED = 50
MARKERS = {"source": "s", "target": "D"}
EDGE_COLOURS = {"source": "tab:orange", "target": "tab:pink"}


def graph(
    result: xr.Dataset,
    name: str | None = None,
    *,
    limits: style.Limits = None,
    activity: style.Limits | bool = False,
    ax: Axes | None = None,
) -> Axes:
    """Units and their pairwise couplings, coloured by the parameter `name` or each term's first.

    With `activity`, which may be the ends of its scale, the units have the colour of their `v`.
    """
    member = contents.one_member(result)
    if not (found := couplings.couplings(member, name)):
        raise NothingToDraw("no term has a graph: a list of edges, or a weight for each pair.")
    marked = _marked_edges(member)
    ends = [pair for each in found for pair in each.ends]
    nodes = sorted({node for pairs in (ends, *marked.values()) for pair in pairs for node in pair})
    couplings.check_size(len(nodes), MOST_NODES, "units")
    at = in_space = places.in_space(member, nodes)
    if in_space:
        period = couplings.period(member)
        box = Box.around(at, period) if period else None
    else:
        at, box = places.on_lattice(member, nodes)
    is_dense = not at and all(each.is_dense for each in found)
    if is_dense:
        at = places.in_layers(member, nodes)
    elif not at:
        others = (pair for pairs in marked.values() for pair in pairs)
        at = places.by_distance(tuple(nodes), (*ends, *others))
    ax, layered = style.axes(ax), is_dense and len({group for group, _ in nodes}) > 1

    def courses(pairs: Ends) -> list[list[np.ndarray]]:
        if box:
            return [box.pieces(at[a], at[b]) for a, b in pairs]
        return [[places.course(at[a], at[b], layered)] for a, b in pairs]

    for field, pairs in marked.items():
        _mark_edges(ax, field, couplings.roles(member)[field], courses(pairs))
    _edges(ax, courses(ends), found, limits, has_bar=not activity)
    if box:
        outline: style.Look = {"fill": False, "color": style.GREY, "lw": 0.8, "ls": "--"}
        ax.add_patch(Rectangle(tuple(box.corner), *box.sides, **outline))
    inside = {node: box.wrapped(point) for node, point in at.items()} if box else at
    _nodes(ax, member, inside, {} if layered else couplings.roles(member), bool(activity))
    if len(inside) <= MOST_NAMED:
        _names(ax, member, inside)
    if activity:
        _activities(ax, member, inside, None if activity is True else activity)
    ax.margins(0.08)
    ax.set_aspect("auto" if layered else "equal", adjustable="datalim")
    ax.set_axis_off()
    named = next((each.values for each in found if each.values is not None), xr.DataArray())
    title = "The network" if _is_whole(member, found) else "Part of the network"
    if in_space and "phase" in member.dims:
        title += ", as its first phase ends"
    return style.finish(ax, title, contents.caption(member, named))


def _is_whole(member: xr.Dataset, found: list[DrawnCoupling]) -> bool:
    spec = contents.spec_of(member)
    joining = sum("groups" in entry for entry in spec["energy"].values())
    fields = [entry for entry in (spec.get("fields") or {}).values() if isinstance(entry, dict)]
    return len(found) >= joining and not any("of" in f and "edges" not in f for f in fields)


def _marked_edges(member: xr.Dataset) -> dict[str, Ends]:
    """The edges of the fields that are sources or targets."""
    return {
        field: couplings.edges_of(member, field, [entry["of"]] * 2)
        for field, entry in couplings.edge_fields(member).items()
        if field in couplings.roles(member)
    }


def _mark_edges(ax: Axes, field: str, role: str, courses: list[list[np.ndarray]]) -> None:
    """By a broad band, which leaves a coupling on the same edge visible."""
    look: style.Look = {"color": EDGE_COLOURS[role], "lw": 7, "alpha": 0.6}
    pieces = [piece for course in courses for piece in course]
    ax.add_collection(LineCollection(pieces, zorder=0.5, gid=role, **look))
    style.key(ax, f"{field} ({role})", solid_capstyle="butt", **look)


def _edges(
    ax: Axes,
    courses: list[list[np.ndarray]],
    found: list[DrawnCoupling],
    limits: style.Limits,
    has_bar: bool,
) -> None:
    sizes = np.concatenate([each.sizes for each in found])
    named = [each.values for each in found if each.values is not None]
    look = style.colouring(sizes, limits=limits)
    strengths = np.nan_to_num(np.abs(sizes), nan=0)
    strongest = np.abs(limits).max() if limits else strengths.max()
    widths = 1 + 2 * np.minimum(strengths / (strongest or 1), 1)
    widths *= min(1, 8 / math.sqrt(len(sizes)))
    drawn = [(k, piece) for k in np.argsort(strengths) for piece in courses[k]]
    order, pieces = [k for k, _ in drawn], [piece for _, piece in drawn]
    # The outline keeps the pale colours of weak couplings visible.
    outlines = LineCollection(pieces, colors="0.7", linewidths=widths[order] + 0.5, zorder=1)
    ax.add_collection(outlines)
    differ = len(np.unique(sizes[np.isfinite(sizes)])) > (len(sizes) > 1)
    if named and has_bar and (differ or limits):
        lines = LineCollection(pieces, array=sizes[order], linewidths=widths[order], **look)
        ax.add_collection(lines)
        style.colour_bar(ax, lines, str(named[0].name) if len(named) == 1 else "coupling")


def _size(at: Places) -> float:
    return min(10, 40 / math.sqrt(len(at)))


def _nodes(
    ax: Axes, member: xr.Dataset, at: Places, roles: dict[str, str], is_hollow: bool
) -> None:
    spec, drawn = contents.spec_of(member), 0
    for group in (*spec["groups"], *(spec.get("fields") or ())):
        is_subset = f"{group}_unit" in member
        own = [node for node in at if node[0] == group]
        if is_subset:
            own = couplings.units(member, group, np.arange(member[f"{group}_unit"].size))
        if not (points := [at[node] for node in own if node in at]):
            continue
        colour = style.COLOURS[(drawn - 1) % 10] if drawn else "white"
        role = roles.get(group, "")
        look: style.Look = {"ms": _size(at) * (1.25 if is_subset else 1), "mfc": colour}
        look |= {"mec": "0.2", "marker": MARKERS.get(role, "os"[is_subset]), "ls": ""}
        if is_hollow:  # a ring around the colour of the activity
            ring = colour if drawn else "0.2"
            look |= {
                "ms": look["ms"] * 1.5,
                "mfc": "none",
                "mec": ring,
                "mew": 1.5 if drawn else 0.5,
            }
        ax.plot(*np.transpose(points), gid=role, **look)
        style.key(ax, f"{group} ({role})" if role else group, **look | {"ms": 8})
        drawn += 1


def _names(ax: Axes, member: xr.Dataset, at: Places) -> None:
    """Those that an edge list has given to the nodes."""
    look: style.Look = {"textcoords": "offset points", "size": "x-small", "gid": "name"}
    for (group, unit), point in at.items():
        names = member.get(f"{group}_name")
        if names is not None and names.dtype.kind in "OU":  # and not a parameter `name`
            name = style.text(names.sel({group: unit}).item())
            ax.annotate(name, (point[0], point[1]), (5, 4), **look)


def _activities(ax: Axes, member: xr.Dataset, at: Places, limits: style.Limits) -> None:
    values: dict[places.Node, float] = {}
    for group in {group for group, _ in at}:
        if (array := places.states(member, group)) is None:
            continue  # an unbroken motion stores no inputs
        if "component" in array.dims:
            raise NothingToDraw(f"the units of {group} are vectors, which have no one colour.")
        values |= {(group, k): v for k, v in zip(array[group].values, numbers(array), strict=True)}
    if not values:
        raise NothingToDraw("the result has no trajectories. Run with record.trajectories=ends.")
    x, y = np.transpose(list(at.values()))
    colours = np.array([values.get(node, np.nan) for node in at])
    look = style.colouring(colours, limits=limits)
    dots = ax.scatter(x, y, (1.5 * _size(at)) ** 2, colours, lw=0, zorder=1.9, **look)
    style.colour_bar(ax, dots, "activity v")
