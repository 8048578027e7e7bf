"""Observed fields of size 1, as curves."""

import xarray as xr
from matplotlib.axes import Axes

from clengine.analysis.plots import contents, curves, motion, style
from clengine.analysis.plots.contents import NothingToDraw


def observed(
    result: xr.Dataset, name: str | None = None, *, along: str | None = None, ax: Axes | None = None
) -> Axes:
    """One such field along `step` if the run learns, and else along the `time` of each phase."""
    if not (known := observed_names(result)):
        raise NothingToDraw("no field of size 1 was recorded. List one under record.observe.")
    name = contents.among("observed field of size 1", name or known[0], known)
    usual = "step" if name in result.data_vars else "time"
    if contents.among("axis", along or usual, ("step", "time")) == "step":
        if name not in result.data_vars:
            raise NothingToDraw("the result has no steps of learning.")
        return curves.learning(result, name, ax=ax)
    member = contents.one_member(result)
    contents.moving_groups(member)
    shown = motion.replay(member, f"{name}_v")
    if "point" in shown.dims:
        shown = contents.latest(shown, "time")
    ax, x = motion.by_phase(member, shown, ax)
    return style.finish(ax, f"{name} along the motion", contents.caption(member, shown), x, name)


def observed_names(result: xr.Dataset) -> list[str]:
    """Such a field has no dimension of its own."""
    listed = contents.spec_of(result).get("record", {}).get("observe") or []
    replayed = contents.replayed_fields(result)
    return [
        n for n in listed if n in result.data_vars or (n in replayed and n not in result.coords)
    ]
