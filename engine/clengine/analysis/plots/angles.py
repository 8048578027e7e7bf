"""States that are angles: on the circle, and their order parameter."""

from contextlib import suppress

import numpy as np
import sympy
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.patches import Circle

from clengine.analysis.plots import contents, style
from clengine.analysis.plots.contents import NothingToDraw
from clengine.analysis.plots.motion import by_phase, end_of, phase_names, replay
from clengine.analysis.plots.reading import numbers, unpadded
from clengine.errors import SpecError
from clengine.formula.parse import parse
from clengine.plugin.loading.registry import discover
from clengine.plugin.terms import Term

MARKERS = "osD^v<>ph*"
HOLLOW: style.Look = {"ms": 9, "mfc": "none", "mew": 0.8}


def oscillators(result: xr.Dataset, group: str | None = None, *, ax: Axes | None = None) -> Axes:
    """Where the angles end, on a ring for each phase. By default, of all groups of oscillators."""
    member = contents.one_member(result)
    ends = {name: end_of(replay(member, f"{name}_v")) for name in _groups(member, group)}
    array = next(iter(ends.values()))
    phases = phase_names(array)
    ax, radii = style.axes(ax), np.linspace(1, max(0.4, 1.2 - 0.2 * len(phases)), len(phases))
    for k, (phase, radius) in enumerate(zip(phases, radii, strict=True)):
        colour, everyone = style.COLOURS[k % 10], []
        ax.add_patch(Circle((0, 0), radius, fill=False, color=colour, lw=0.8, alpha=0.6))
        for marker, end in zip(MARKERS, ends.values(), strict=False):
            everyone.append(points := np.exp(1j * numbers(end).reshape(len(phases), -1)[k]))
            # Only the first group is filled, so that units which coincide stay visible.
            look: style.Look = {"ms": 6, "color": colour} | (HOLLOW if end is not array else {})
            ax.plot(radius * points.real, radius * points.imag, marker, **look)
        mean = radius * np.ma.masked_invalid(np.concatenate(everyone)).mean()
        ax.plot([0, mean.real], [0, mean.imag], color=colour, lw=2)
        if phase:
            style.key(ax, phase, color=colour, lw=5, solid_capstyle="butt")
    for marker, name in zip(MARKERS, ends, strict=False):
        look = HOLLOW if ends[name] is not array else {}
        style.key(ax, name, marker=marker, ls="", color=style.GREY, **look)
        if f"{name}_target" in member and "point" not in member.coords:
            targets = numbers(member[f"{name}_target"].isel(pattern=0, missing_dims="ignore"))
            ax.plot(1.14 * np.cos(targets), 1.14 * np.sin(targets), "kx", label="target")
    style.key(ax, "mean", color=style.GREY, lw=2)
    for label, place in {"0": 1, "π/2": 1j, "π": -1, "−π/2": -1j}.items():
        ax.text(1.32 * place.real, 1.32 * place.imag, label, ha="center", va="center")
    ax.set(xlim=(-1.45, 1.45), ylim=(-1.45, 1.45), aspect="equal")
    ax.set_axis_off()
    caption = contents.caption(member, array)
    is_one_moment = "time" in member.coords and "time" not in member.dims
    return style.finish(ax, "Oscillators" if is_one_moment else "Oscillators at the end", caption)


def order(result: xr.Dataset, group: str | None = None, *, ax: Axes | None = None) -> Axes:
    """The length of the mean of exp(i v), which is 1 in step. By default, of the largest group."""
    member = contents.one_member(result)
    group = max(_groups(member, group), key=lambda name: member.sizes.get(name, 1))
    array = unpadded(replay(member, f"{group}_v"), [group])
    if "point" in array.dims:
        array = contents.latest(array, "time")
    if array.sizes.get(group, 1) < 2:
        raise NothingToDraw(f"one unit of {group} is always in step with itself.")

    def length(block: xr.DataArray) -> np.ndarray:
        axis = block.dims.index(group)
        with np.errstate(all="ignore"):  # a diverging angle has no sine
            v = block.values.astype(np.float32)  # whose sines are several times as fast
            return np.hypot(np.cos(v).mean(axis), np.sin(v).mean(axis))

    ax, x = by_phase(member, array, ax, convert=length)
    ax.set_ylim(-0.03, 1.03)
    title, caption = f"Order parameter of {group}", contents.caption(member, array)
    return style.finish(ax, title, caption, x, "r = |mean of exp(iv)|")


def periodic_groups(result: xr.Dataset) -> list[str]:
    """The moving groups whose couplings are all unchanged by a turn of 2π."""
    periodic: dict[str, bool] = {}
    with suppress(SpecError):  # a picture is no reason to complain of a broken plugin
        catalogue = discover().catalogue
        for entry in contents.spec_of(result)["energy"].values():
            is_periodic = _is_periodic(entry, catalogue["term"].get(entry["type"]))
            for name in entry.get("groups", ()):
                periodic[name] = periodic.get(name, True) and is_periodic
    return [name for name in contents.moving_groups(result) if periodic.get(name)]


def _is_periodic(entry: dict, kind: type | None) -> bool:
    if "groups" not in entry or not kind or not issubclass(kind, Term):
        return False
    try:
        formula = parse(kind.model_construct(**entry).energy_formula())
    except Exception:  # the plugin may have changed since the run, or want validated options
        return False
    states = {"vi", "vj", "v", *(f"v{k}" for k in range(len(entry["groups"])))}
    symbols = [symbol for symbol in formula.free_symbols if symbol.name in states]
    return bool(symbols) and all(formula.subs(s, s + 2 * sympy.pi) == formula for s in symbols)


def _groups(member: xr.Dataset, group: str | None) -> list[str]:
    if group is not None:
        return [contents.among("moving group", group, contents.moving_groups(member))]
    if found := periodic_groups(member):
        return found
    raise NothingToDraw("no group's couplings are known to be periodic. Name the group of angles.")
