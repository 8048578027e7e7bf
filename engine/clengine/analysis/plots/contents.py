"""What a result, or a selection from one, holds. It needs neither its plugins nor its data."""

import json
import math
from bisect import bisect_right
from collections.abc import Iterable, Mapping
from functools import lru_cache
from typing import Any

import numpy as np
import xarray as xr

from clengine.analysis.plots.reading import last_filled
from clengine.errors import SpecError, unknown
from clengine.result.files import read
from clengine.result.reached import STEPS_REACHED, reached_name
from clengine.result.selection import Selection, chosen, sweep_of
from clengine.spec import yaml_text
from clengine.spec.leaves import value_at
from clengine.spec.tree import Section

MOST_SEEDS = 1000


class NothingToDraw(SpecError):
    """The picture does not apply to this run."""


@lru_cache(maxsize=4)
def _tree(text: str) -> Section:
    return yaml_text.read_stored(text)


def spec_of(result: xr.Dataset) -> Section:
    """With the model and the defaults written out. In a sweep, it is the first member's."""
    return _tree(read(result).attrs["spec"])


def swept(result: xr.Dataset) -> list[str]:
    """The sweep's dimensions, but for those that a selection has removed."""
    return [name for name in spec_of(result).get("sweep", ()) if name in result.dims]


def variant(result: xr.Dataset, at: Mapping[str, Any]) -> tuple[dict[str, Any], Section]:
    """A member's labels and its spec as given. What `at` leaves open is the first label."""
    member = _chosen(result, at)
    return {str(name): label.item() for name, label in member.result.coords.items()}, member.tree


def _chosen(result: xr.Dataset, at: Mapping[str, Any]) -> Selection:
    grid = {d.name: d.labels for d in sweep_of(result, _tree(result.attrs["spec_as_given"]))}
    firsts = {name: labels[0].item() for name, labels in grid.items()}
    return chosen(xr.Dataset(coords=grid, attrs=result.attrs), firsts | dict(at))


def selected(result: xr.Dataset) -> dict[str, Any]:
    """The sweep's labels that a selection has fixed."""
    names = (name for name in spec_of(result).get("sweep", ()) if name in result.coords)
    return {name: result[name].item() for name in names if not result[name].ndim}


def one_member(result: xr.Dataset) -> xr.Dataset:
    """The first member that finished, or else the one that came furthest."""
    if not swept(result):
        return reached(result)
    progress = variable(result, "steps_done").where(variable(result, "status") != "done", np.inf)
    place = np.unravel_index(progress.values.argmax(), progress.shape)
    return reached(result.isel(dict(zip(progress.dims, place, strict=True))))


def first_seeds(result: xr.Dataset) -> tuple[xr.Dataset, str]:
    """Enough seeds for any quantile that a picture can show, and the words for them."""
    count = result.sizes["seed"] if "seed" in swept(result) else 1
    if count > MOST_SEEDS:
        return result.isel(seed=slice(MOST_SEEDS)), f"the first {MOST_SEEDS:,} of {count:,} seeds"
    return result, f"{count:,} seeds" if count > 1 else ""


def reached(result: xr.Dataset) -> xr.Dataset:
    """Without the steps that no member came to."""
    if "steps_done" not in result:
        return result
    done = int(result["steps_done"].max())
    if STEPS_REACHED in result and "snapshot" in result.coords and not swept(result):
        result = _with_weights_reached(result)
    have_stopped = stopped(result).all()
    for dim, last in {"step": done - 1, "snapshot": done, "trace": done}.items():
        if dim in result.dims:  # by bisection, which leaves a long axis unread
            count = bisect_right(result[dim].variable, last)
            if dim != "step" and count < result.sizes[dim] and have_stopped:
                result = _ending_at(result, dim, count, done)
            else:
                result = result.isel({dim: slice(max(count, 1))})
    return result


def stopped(result: xr.Dataset) -> xr.DataArray:
    """By member: whether `learning.stop` ended it before the last snapshot."""
    is_watched = spec_of(result).get("learning", {}).get("stop")
    if not (is_watched and {"status", "steps_done", "snapshot"} <= set(result.variables)):
        return xr.DataArray(False)
    return (result["status"] == "done") & (result["steps_done"] < result["snapshot"].max())


def _ending_at(result: xr.Dataset, dim: str, count: int, done: int) -> xr.Dataset:
    """The first `count` labels, and the next, which repeats the weights of the step `done`."""
    labels = result[dim][: count + 1].values.clip(max=done)
    labels = labels[: len(np.unique(labels))]
    kept = result.isel({dim: slice(len(labels))})
    return kept.assign_coords({dim: (dim, labels, result[dim].attrs)})


def _with_weights_reached(member: xr.Dataset) -> xr.Dataset:
    """With their step as a label, unless the selection is of earlier snapshots alone."""
    step = member[STEPS_REACHED].item()
    member = member.drop_vars(STEPS_REACHED)
    if step <= member["snapshot"].values.max():
        return member.assign_attrs({STEPS_REACHED: int(step)})
    return member


def last_values(member: xr.Dataset, name: str) -> xr.DataArray:
    """Of a parameter: its last snapshot, or what an unfinished run has reached since."""
    if STEPS_REACHED not in member.attrs or reached_name(name) not in member:
        return latest(member[name], "snapshot")
    values = member[reached_name(name)].rename(name)
    return values.assign_coords(snapshot=member.attrs[STEPS_REACHED])


def failed(result: xr.Dataset) -> xr.DataArray:
    """By member. One that was interrupted has sound numbers up to then."""
    status = variable(result, "status")
    return (status != "done") & (status != "interrupted")


def latest(array: xr.DataArray, dim: str) -> xr.DataArray:
    """At the last place along `dim` that this member reached."""
    if dim not in array.dims:
        return array
    if (place := last_filled(array, dim)) < 0:
        raise NothingToDraw(f"the run ended before it stored any {array.name}.")
    return array.isel({dim: place})


def variable(result: xr.Dataset, name: str) -> xr.DataArray:
    if name not in result.data_vars:
        raise SpecError(f"this selection has left out {name!r}, which the picture needs.")
    return result[name]


def among(kind: str, name: str, known: Iterable[str]) -> str:
    if name not in (known := list(known)):
        raise SpecError(unknown(kind, name, known))
    return name


def moving_groups(result: xr.Dataset) -> list[str]:
    """Those whose states are stored, and the replayed fields.

    Any with targets come first, then the groups, and among those the later ones.
    """
    fields = replayed_fields(result)
    groups = [name for name in _replayed(result)[::-1] if name not in fields]
    if not (stored := groups + fields):
        raise NothingToDraw("the result has no trajectories. Run with record.trajectories=ends.")
    return sorted(stored, key=lambda name: f"{name}_target" not in result)


def replayed_fields(result: xr.Dataset) -> list[str]:
    """Unlike a group, a field has no state `u`."""
    groups = spec_of(result)["groups"]
    return [name for name in _replayed(result) if name not in groups and f"{name}_u" not in result]


def _replayed(result: xr.Dataset) -> list[str]:
    """The groups and fields that have a `v`. Those of later members are known by their units."""
    spec = spec_of(result)
    known = {*spec["groups"], *(spec.get("fields") or ()), *result.coords}
    names = (str(name)[:-2] for name in result.data_vars if str(name).endswith("_v"))
    return [name for name in names if name in known]


def shape_of(result: xr.Dataset | xr.DataArray, group: str) -> tuple[int, ...]:
    """The layout of a group or field, if it has rows and columns."""
    given = json.loads(result[group].attrs.get("shape", "[]")) if group in result.dims else []
    return tuple(given) if given[1:] else ()


def parameters(result: xr.Dataset, term: str | None = None) -> list[str]:
    """The parameters of one term, or of everything, with the learned ones first."""
    owners, names = _owners_of_options(spec_of(result)), list(map(str, result.data_vars))
    learned = [name for name in names if "snapshot" in result[name].dims]
    others = [name for name in names if name in owners and name not in learned]
    return [name for name in learned + others if term is None or owners.get(name) == term]


def _owners_of_options(spec: Section) -> dict[str, str]:
    """The name that each option would have as a variable, with its term, field or group."""
    owners = {f"{group}_gain": group for group in spec["groups"]}
    for key, entry in (*spec["energy"].items(), *(spec.get("fields") or {}).items()):
        if not isinstance(entry, dict):
            continue
        groups = entry.get("group")
        terms = [f"{key}_{group}" for group in groups] if isinstance(groups, list) else [key]
        for option in (*entry, *(entry.get("parameters") or ())):
            owners |= {f"{term}_{option}": key for term in terms}
    return owners


def encodings(result: xr.Dataset) -> dict[str, Any]:
    """How the first member read its data."""
    stored = json.loads(result.attrs["encodings"])["distinct"][0]
    return {"inputs": {}, "targets": {}, "initial": {}} | stored


def steps_per_epoch(member: xr.Dataset) -> int:
    own = _chosen(member, selected(member))
    batch = value_at(own.tree, ("learning", "batch")) or 1
    periods = value_at(own.tree, ("learning", "rule", "periods_per_pattern")) or 1
    return int(math.ceil(own.patterns / batch) * periods)


def entries_per_epoch(result: xr.Dataset) -> int:
    """The fewest entries along `step` that hold a whole number of epochs."""
    patterns = encodings(result)["patterns"]
    steps = math.ceil(patterns / spec_of(result).get("learning", {}).get("batch", 1))
    return steps // math.gcd(steps, int(np.diff(result["step"][:2].values).sum()))


def shown(label: object) -> str:
    return f"{label:.6g}" if isinstance(label, float) else str(label)


def caption(result: xr.Dataset, drawn: xr.DataArray) -> str:
    """Which member, step and pattern `drawn` belongs to."""
    words = [f"{name} = {shown(label)}" for name, label in selected(result).items()]
    for dim in ("trace", "snapshot", "pattern"):
        if dim in drawn.coords and not drawn[dim].ndim:
            words.append(f"{dim if dim == 'pattern' else 'step'} {drawn[dim].item():,}")
    if "learning" not in spec_of(result):
        words = [word for word in words if word != "step 0"]
    if "status" in result and not result["status"].ndim and result["status"].item() != "done":
        words.append(result["status"].item())
    return ", ".join(words)
