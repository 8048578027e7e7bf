"""The pairs of units that a result's terms and fields join, with a number for each."""

import re
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from clengine.analysis.plots import contents
from clengine.analysis.plots.contents import NothingToDraw
from clengine.analysis.plots.places import Node
from clengine.analysis.plots.reading import numbers, unpadded

MOST_EDGES = 5000
MOST_DENSE_PAIRS = 500

Ends = list[tuple[Node, Node]]


@dataclass(frozen=True)
class DrawnCoupling:
    ends: Ends
    values: xr.DataArray | None
    """The parameter, to be named in the picture."""
    sizes: np.ndarray
    is_dense: bool


def edge_fields(member: xr.Dataset) -> dict[str, Any]:
    fields = contents.spec_of(member).get("fields") or {}
    return {name: e for name, e in fields.items() if isinstance(e, dict) and "edges" in e}


def roles(member: xr.Dataset) -> dict[str, str]:
    """Of the groups and fields that the data holds or teaches."""
    encodings = contents.encodings(member)
    sources = dict.fromkeys(encodings["inputs"], "source")
    return sources | dict.fromkeys(encodings["targets"], "target")


def period(member: xr.Dataset) -> Any:
    """The sides of the box, if a term or a field with edges states them."""
    labels = contents.selected(member)
    entries = (*contents.spec_of(member)["energy"].items(), *edge_fields(member).items())
    for name, entry in entries:
        if "edges" in entry and isinstance(given := entry.get("period"), int | float | list):
            own = contents.variant(member, labels)[1] if labels else {}  # a sweep may change it
            section = own.get("fields" if "of" in entry else "energy") or {}
            return section.get(name, {}).get("period") or given
    return None


def couplings(member: xr.Dataset, name: str | None = None) -> list[DrawnCoupling]:
    """Of the terms on pairs, and of the fields on edges that are neither sources nor targets.

    Each has the values of the parameter `name`, or else of its first.
    """
    entries = contents.spec_of(member)["energy"]
    joined = {term: e["groups"] for term, e in entries.items() if len(e.get("groups", ())) == 2}
    options = {term: contents.parameters(member, term) for term in joined}
    for field, entry in edge_fields(member).items():
        own = _parameters_on(member, field)
        if field not in roles(member) and (own or (f"{field}_i" in member and not joined)):
            joined[field], options[field] = [entry["of"]] * 2, own
    if name:
        contents.among("coupling", name, (each for own in options.values() for each in own))
        options = {owner: [name] for owner, own in options.items() if name in own}
    found = (_coupling(member, owner, joined[owner], own) for owner, own in options.items())
    return [each for each in found if each and each.ends]


def edges_of(member: xr.Dataset, owner: str, groups: list[str]) -> Ends:
    given = edge_fields(member).get(owner, {}).get("edges")
    owner = given.get("same_as", owner) if isinstance(given, dict) else owner
    check_size(member[f"{owner}_i"].size, MOST_EDGES, f"edges of {owner}")
    i, j = (numbers(member[f"{owner}_{end}"]).reshape(-1) for end in "ij")
    return _pairs(member, groups, i[np.isfinite(i)], j[np.isfinite(j)])


def _parameters_on(member: xr.Dataset, field: str) -> list[str]:
    """Those with an entry for each edge: along the field, or along a formula that is made of it."""
    made = {field}
    for name, entry in contents.spec_of(member)["fields"].items():
        formula = entry if isinstance(entry, str) else entry.get("formula", "")
        is_alike = member.sizes.get(name) == member.sizes.get(field, member.sizes.get(name))
        is_made = made.intersection(re.findall(r"\w+", str(formula)))
        if is_alike and is_made and name not in roles(member):
            made.add(name)
    names = contents.parameters(member)
    return [name for name in names if any(member[name].dims[-1:] == (each,) for each in made)]


def _coupling(
    member: xr.Dataset, owner: str, groups: list[str], options: list[str]
) -> DrawnCoupling | None:
    if owner not in contents.spec_of(member)["energy"] or f"{owner}_i" in member:
        ends = edges_of(member, owner, groups)
        own = [name for name in options if len(set(member[name].dims) - {"snapshot"}) == 1]
        values = contents.last_values(member, own[0]) if own else None
        if values is None or (values := unpadded(values, [*map(str, values.dims)])).size != len(
            ends
        ):
            return DrawnCoupling(ends, None, np.full(len(ends), np.nan), is_dense=False)
        return DrawnCoupling(ends, values, numbers(values), is_dense=False)
    axes = [groups[0], f"{groups[1]}_2" if groups[0] == groups[1] else groups[1]]
    own = [name for name in options if set(member[name].dims) - {"snapshot"} == set(axes)]
    if not own:
        return None
    values = unpadded(contents.last_values(member, own[0]), axes)
    check_size(values.size, MOST_DENSE_PAIRS, f"pairs of {owner}")
    i, j = np.meshgrid(*(values[axis].values for axis in axes), indexing="ij")
    kept = i < j if groups[0] == groups[1] else np.ones(i.shape, bool)
    return DrawnCoupling(
        _pairs(member, groups, i[kept], j[kept]), values, numbers(values)[kept], True
    )


def _pairs(member: xr.Dataset, groups: list[str], i: np.ndarray, j: np.ndarray) -> Ends:
    return list(zip(units(member, groups[0], i), units(member, groups[1], j), strict=True))


def check_size(count: int, most: int, what: str) -> None:
    if count > most:
        raise NothingToDraw(f"the {count:,} {what} are too many to draw as a graph.")


def units(member: xr.Dataset, group: str, indices: np.ndarray) -> list[Node]:
    """A subset's units are those of its group."""
    if f"{group}_unit" in member:
        indices = member[f"{group}_unit"].values.reshape(-1)[indices.astype(int)]
        group = contents.spec_of(member)["groups"][group].get("of") or group
    return [(group, int(index)) for index in indices if np.isfinite(index)]
