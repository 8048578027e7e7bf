"""States and energy against time: within the phases, along a path, or in an unbroken motion."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from clengine.analysis.plots import contents, style
from clengine.analysis.plots.contents import NothingToDraw
from clengine.analysis.plots.reading import (
    Convert,
    blocks,
    last_filled,
    last_present,
    numbers,
    outline,
    sample,
    sampler,
    unpadded,
)
from clengine.errors import SpecError

MOST_LINES = 24
MOST_WATCHED_UNITS, MOST_WATCHED_TIMES = 200, 1500
"""Of each group, to tell when a phase has come to rest."""
PERIODS = 8
DASHES = ("-", "--", "-.", ":")
TIMES = {
    "motion": "one period at each of these steps",
    "time": "time",
    "point": "time along the path",
}


def trajectories(
    result: xr.Dataset, group: str | None = None, *, state: str = "v", ax: Axes | None = None
) -> Axes:
    """A group's `v` or `u` in each phase, or on a path the course that each phase ends with."""
    member = contents.one_member(result)
    groups = contents.moving_groups(member)
    group = contents.among("moving group", group or groups[0], groups)
    name = f"{group}_{contents.among('state', state, 'uv')}"
    is_field = group in contents.replayed_fields(member)
    if is_field and state == "u":
        raise SpecError(f"{group!r} is a field, which has a value v and no state u.", "state")
    whole = unpadded(replay(member, name), [group])
    if "point" in whole.dims:
        whole = contents.latest(whole, "time")
    dims = [group] if group in whole.dims else []
    shown, (source, take) = sample(whole, dims, MOST_LINES), sampler(whole, dims, MOST_LINES)
    ax, x = by_phase(member, source, ax, take, shown[group].values.tolist() if dims else [0])
    if state == "v" and f"{group}_target" in member and "pattern" in shown.coords:
        _targets(ax, member[f"{group}_target"], shown)
    title = f"Trajectories of {group}"
    if shown.size < whole.size:
        title += f" ({shown.sizes[group]} of {whole.sizes[group]:,} units)"
    of_units = "activity v" if state == "v" else "state u"
    y = "value" if is_field else of_units
    return style.finish(ax, title, contents.caption(member, shown), x, y)


def energy(result: xr.Dataset, *, ax: Axes | None = None) -> Axes:
    """The energy during each phase."""
    member = contents.one_member(result)
    contents.moving_groups(member)
    shown = replay(member, "trajectory_energy")
    ax, x = by_phase(member, shown, ax)
    x = x.replace("time", "iteration") if "point" in member.coords else x
    return style.finish(ax, "Energy along the motion", contents.caption(member, shown), x, "energy")


def replay(member: xr.Dataset, name: str, every_pattern: bool = False) -> xr.DataArray:
    """The last replay of the first pattern, or the last periods of an unbroken motion."""
    array = contents.variable(member, name)
    array = array if every_pattern else array.isel(pattern=0, missing_dims="ignore")
    guide = member.get("trajectory_energy", array)  # u would be none, where a group is held
    if "trace" in array.dims:
        array = array.sel(trace=contents.latest(guide, "trace")["trace"].item())
    if "motion" not in array.dims:
        return array
    if not (period := _period(member)):  # in a sweep, only other members move without a break
        return array.isel(motion=0, drop=True)
    if (last := last_filled(guide, "motion")) < 0:
        raise NothingToDraw("the run ended before it stored any motion.")
    times, first = member["motion"].variable, last + 1
    for _ in range(PERIODS):
        if (place := last_filled(guide.isel(motion=slice(first)), "motion")) >= 0:
            step = np.floor(times[place].values / period + 1e-9)
            first = bisect_left(times, (step - 1e-9) * period)
    array = array.isel(motion=slice(first, last + 1))
    return array.isel(phase=0, time=0, missing_dims="ignore", drop=True)


class Course(NamedTuple):
    """The lines of one phase."""

    phase: str
    x: np.ndarray
    rows: np.ndarray


def by_phase(
    member: xr.Dataset,
    array: xr.DataArray,
    ax: Axes | None,
    convert: Convert = numbers,
    units: Sequence[int] = (0,),
) -> tuple[Axes, str]:
    """Colours tell phases apart, or units if there is one phase. Also gives the label of x."""
    dim = next((dim for dim in TIMES if dim in array.dims), None)
    if not dim:
        raise NothingToDraw("this selection has left no time to draw along.")
    if dim == "time":
        courses, label = _in_turn(member, array, convert)
    else:  # the phases of a path have the same times
        courses, label = _side_by_side(_packed(member, array), dim, convert), TIMES[dim]
    if not (courses := [each for each in courses if np.isfinite(each.rows).any()]):
        raise NothingToDraw(f"the result has no finite {array.name} for this pattern.")
    ax, phases = style.axes(ax), phase_names(array)
    for phase, x, rows in courses:
        width = 1.5 if len(rows) <= len(style.COLOURS) else 0.8
        if len(phases) == 1:
            _by_unit(ax, x, rows, units, width)
            continue
        k = phases.index(phase)
        look: style.Look = {"color": style.COLOURS[k % 10], "ls": DASHES[k % 4], "lw": width}
        style.key(ax, phase, **look)
        for row in rows:
            style.line(ax, x, row, **look)
    if dim == "time" and courses[1:]:
        starts = [course.x[0] for course in courses[1:]]
        ax.vlines(starts, 0, 1, "0.8", lw=0.8, zorder=1, transform=ax.get_xaxis_transform())
    if dim == "motion":
        _periods(ax, member)
    elif array[dim].dtype.kind == "i":
        style.whole_ticks(ax)
    style.tame(ax, np.concatenate([course.rows.ravel() for course in courses]))
    return ax, label


def _side_by_side(array: xr.DataArray, dim: str, convert: Convert) -> list[Course]:
    x, values = outline(array, dim, convert)
    phases = phase_names(array)
    by_name = zip(phases, values.reshape(len(phases), -1, len(x)), strict=True)
    return [Course(phase, x, rows) for phase, rows in by_name]


def _in_turn(member: xr.Dataset, array: xr.DataArray, convert: Convert) -> tuple[list[Course], str]:
    """Each phase until it is at rest, and from the time at which the one before it ends."""
    courses: list[Course] = []
    is_cut = False
    for phase in phase_names(array):
        own, count = of_phase(array, phase), moments_until_rest(member, phase)
        x, values = outline(own.isel(time=slice(count)), "time", convert)
        rows = values.reshape(-1, len(x))
        if len(filled := np.flatnonzero(np.isfinite(rows).any(0))):
            x, rows = x[: filled[-1] + 1], rows[:, : filled[-1] + 1]
            courses.append(Course(phase, x - x[0] + courses[-1].x[-1] if courses else x, rows))
            is_cut |= count <= last_filled(own, "time")
    if courses[1:]:
        return courses, "time, phase after phase" + (", each until at rest" if is_cut else "")
    return courses, "time, until at rest" if is_cut else "time"


def of_phase(array: xr.DataArray, phase: str) -> xr.DataArray:
    return array.sel(phase=phase) if "phase" in array.dims else array


def moments_until_rest(member: xr.Dataset, phase: str) -> int:
    """How many times of a phase to draw, so that a long rest does not crowd out the motion.

    The states tell, and not the curve that is drawn: the energy and the order parameter of
    oscillators stand still while these turn together.
    """
    count, moving = member.sizes["time"], []
    stride = math.ceil(count / MOST_WATCHED_TIMES)
    for group in contents.moving_groups(member):
        course = of_phase(replay(member, f"{group}_v"), phase).isel(time=slice(None, None, stride))
        dims = [str(dim) for dim in course.dims if dim != "time"]
        source, take = sampler(course, dims, MOST_WATCHED_UNITS)
        rows = np.hstack(
            [take(block).reshape(-1, block.sizes["time"]) for block in blocks(source, "time")]
        )
        distance = np.nan_to_num(np.abs(rows - last_present(rows)[:, None]))
        moving += np.flatnonzero((distance > distance.max() / 1000).any(0)).tolist()
    return min(count, stride * (int(1.2 * max(moving)) + 4)) if moving else count


def phase_names(array: xr.DataArray) -> list[str]:
    return array["phase"].values.reshape(-1).tolist() if "phase" in array.coords else [""]


def end_of(array: xr.DataArray) -> xr.DataArray:
    for dim in TIMES:
        array = contents.latest(array, dim)
    return array


def _period(member: xr.Dataset) -> float | None:
    """A sweep may have changed it, or the whole rule."""
    labels = contents.selected(member)
    tree = contents.variant(member, labels)[1] if labels else contents.spec_of(member)
    rule = tree["learning"]["rule"]
    return rule.get("period") if isinstance(rule, dict) else None


def _packed(member: xr.Dataset, array: xr.DataArray) -> xr.DataArray:
    """The stored periods side by side, each one long, without the time between them."""
    if "motion" not in array.dims:
        return array
    times = array["motion"].values / _period(member)
    steps = np.floor(times + 1e-9)
    kept, places = np.unique(steps, return_inverse=True)
    return array.assign_coords(motion=times - steps + places).assign_attrs(steps=kept)


def _by_unit(ax: Axes, x: np.ndarray, rows: np.ndarray, units: Sequence[int], width: float) -> None:
    for k, own in enumerate(rows.reshape(len(units), -1, len(x))):
        if 1 < len(units) <= len(style.COLOURS):
            style.key(ax, f"unit {units[k]}", color=style.COLOURS[k])
        for row in own:
            style.line(ax, x, row, color=style.COLOURS[k % 10], lw=width)


def _targets(ax: Axes, targets: xr.DataArray, shown: xr.DataArray) -> None:
    labels = {dim: shown[dim].values for dim in targets.dims}
    values = numbers(targets.sel(labels))
    look: style.Look = {"color": style.GREY, "ls": ":", "lw": 1.2, "zorder": 1.5}
    if "point" in labels:
        ax.plot(labels["point"], values.reshape(len(values), -1), **look)
    else:
        for value in np.unique(values[np.isfinite(values)]):
            ax.axhline(value, **look)
    style.key(ax, "target", **look)


def _periods(ax: Axes, member: xr.Dataset) -> None:
    beta = _packed(member, replay(member, "trajectory_beta"))
    x, values = outline(beta, "motion")
    kept, steps = np.isfinite(values), beta.attrs["steps"]
    look: style.Look = {"color": "0.88", "lw": 0, "zorder": 0, "label": "teacher (β)"}
    ax.fill_between(x[kept], values[kept], transform=ax.get_xaxis_transform(), **look)
    for place in np.flatnonzero(np.diff(steps) > 1).tolist():
        ax.axvline(place + 1, color="white", lw=3, zorder=2.4)
    ax.set_xticks(np.arange(len(steps)) + 0.5, [f"{step:,.0f}" for step in steps], size="small")
    ax.tick_params(axis="x", labelrotation=25 if steps[-1] >= 100_000 else 0)
