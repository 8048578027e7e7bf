"""Subsets and fields that refer to nodes by the names that the terms' edges give them.

Names are numbered term by term, and then field by field. But subsets and fields are built before
the terms, so where they may use a name, the edges are read here beforehand.
"""

from typing import Any

import numpy as np

from clengine.errors import Place, SpecError, unknown, within
from clengine.plugin.options import composed
from clengine.plugin.terms import EdgeFile
from clengine.spec.findings import Findings
from clengine.spec.group import Group as GroupEntry
from clengine.spec.schema import Spec
from clengine.system.edges import Ends, listed_edges
from clengine.system.setup import Bindings


def with_numbered_subsets(spec: Spec, bindings: Bindings, findings: Findings) -> Spec:
    """The spec with indices in all `units`. The names are entered in `bindings.unit_names`."""
    fields = spec.fields or {}
    has_named_subset = any(group.has_names for group in spec.groups.values())
    if not (has_named_subset or any(map(_may_name_nodes, fields.values()))):
        return spec
    for key, term in spec.energy.items():
        _enter_names(("energy", key), term, getattr(term, "groups", []), spec, bindings, findings)
    for name, entry in fields.items():
        groups = [getattr(entry, "of", "")] * 2
        _enter_names(("fields", name), entry, groups, spec, bindings, findings)
    numbered = {}
    for name, group in spec.groups.items():
        if not group.has_names:
            numbered[name] = group
        elif findings.has(("energy",), ("fields",)):
            with findings.part("groups", name), within("units"):
                numbered[name] = group.model_copy(update={"units": _indices(group, bindings)})
        else:  # the edges that are at fault may be those with its names
            findings.leave_out("groups", name)
    return spec.model_copy(update={"groups": numbered})


def _may_name_nodes(entry: Any) -> bool:
    edges = getattr(entry, "edges", None)
    return isinstance(edges, EdgeFile) or (
        isinstance(edges, np.ndarray) and edges.dtype.kind == "U"
    )


def _enter_names(
    place: Place, entry: Any, groups: list[str], spec: Spec, bindings: Bindings, findings: Findings
) -> None:
    if not (_may_name_nodes(entry) and findings.has(place) and set(groups) <= spec.groups.keys()):
        return
    sizes = tuple(spec.groups[group].count for group in groups)
    # These ends refuse the least. The entry's own are applied when it is built.
    ends = Ends(tuple(groups), sizes, is_directed=True, loops_act=False)
    with findings.part(*place), within("edges"):
        listed_edges(entry.edges, ends, bindings.files, bindings.unit_names)


def _indices(subset: GroupEntry, bindings: Bindings) -> np.ndarray:
    names = bindings.unit_names.get(str(subset.of))
    if names is None:
        raise SpecError(
            f"no edges give names to the units of {subset.of!r}, so list their indices."
        )
    known = {name: unit for unit, name in enumerate(names) if name}
    wanted = [composed(name) for name in subset.units.tolist()]
    for name in wanted:
        if name not in known:
            raise SpecError(unknown("node", name, known))
    return np.array([known[name] for name in wanted])
