"""A run as a movie: one picture, frame by frame, on one colour scale."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from matplotlib.transforms import Bbox
from PIL import Image

from clengine.analysis.plots import angles, contents, couplings, images, motion, parameters, style
from clengine.analysis.plots.contents import NothingToDraw
from clengine.analysis.plots.network import graph
from clengine.analysis.plots.reading import last_filled, numbers
from clengine.errors import within
from clengine.result.reached import STEPS_REACHED

MOST_FRAMES = 40
INCHES = (5.6, 4.8)
FRAME_MS, LAST_FRAME_MS = 120, 1200

Frame = tuple[str, xr.Dataset]
"""The words for a moment, and the selection that has only that moment."""
Picture = Callable[..., Axes]


def save_movie(result: xr.Dataset, output: Path, of: str | None) -> Figure:
    """Of the "learning" or the "motion". Returns the last frame."""
    member = contents.one_member(result)
    has_history = member.sizes.get("snapshot", 0) > 2 or "trajectory_energy" not in member
    with within("movie"):
        usual = "learning" if "snapshot" in member.dims and has_history else "motion"
        of = contents.among("movie", usual if of is None else of, ("learning", "motion"))
    frames = list(_steps(member) if of == "learning" else _moments(member))
    pictures = (_of_weights if of == "learning" else _of_states)(member, frames)
    reasons = []
    for picture in pictures:
        try:
            figures = [_figure(picture, frame, str(result.attrs["name"])) for frame in frames]
        except NothingToDraw as reason:
            reasons.append(str(reason))
        else:
            _write(figures, output)
            return figures[-1]
    raise NothingToDraw(f"there is nothing to show of the {of}: {' Also, '.join(reasons)}")


def _evenly(count: int, most: int) -> list[int]:
    return np.linspace(0, count - 1, min(count, max(most, 2))).round().astype(int).tolist()


def _steps(member: xr.Dataset) -> Iterator[Frame]:
    """Each with the latest replay up to it."""
    learned = [name for name in contents.parameters(member) if "snapshot" in member[name].dims]
    if not learned or (last := last_filled(member[learned[0]], "snapshot")) < 1:
        raise NothingToDraw("the result has no history of a learned parameter.")
    member = member.copy()
    member.attrs.pop(STEPS_REACHED, None)
    for k in _evenly(last + 1, MOST_FRAMES):
        frame = member.isel(snapshot=[k])
        if not np.isfinite(frame[learned[0]]).any():  # only other members of a sweep stored it
            continue
        if "trace" in frame.dims:
            frame = frame.sel(trace=slice(frame["snapshot"].item()))
        yield "", frame


def _moments(member: xr.Dataset) -> Iterator[Frame]:
    """Of the last replay: the phases in turn, each until it is at rest."""
    group = max(contents.moving_groups(member), key=lambda name: member.sizes.get(name, 1))
    course = motion.replay(member, f"{group}_v")
    dim = next((dim for dim in ("motion", "point", "time") if dim in course.dims), None)
    if not dim:
        raise NothingToDraw("this selection has left no time to draw along.")
    phases = motion.phase_names(course)
    for phase in phases:
        at = {"phase": phase} if "phase" in course.dims else {}
        own = course.sel(at)
        own = contents.latest(own, "time") if dim == "point" else own
        if dim == "time":
            own = own.isel(time=slice(motion.moments_until_rest(member, phase)))
        first_unit = own.isel({other: 0 for other in own.dims if other != dim})
        filled = np.flatnonzero(np.isfinite(first_unit.values))
        for k in _evenly(len(filled), MOST_FRAMES // len(phases)):
            time = own[dim].values[filled[k]].item()
            words = f"t = {contents.shown(time)}"
            if len(phases) > 1:
                words = f"{phase} phase, {words}"
            yield words, member.sel(at | {dim: time})


def _span(arrays: Iterator[xr.DataArray]) -> tuple[float, float]:
    found = (numbers(array) for array in arrays)
    return style.span(np.ravel([style.span(each) for each in found if np.isfinite(each).any()]))


def _of_weights(member: xr.Dataset, frames: list[Frame]) -> Iterator[Picture]:
    def limits(names: list[str]) -> tuple[float, float]:
        return _span(frame[name] for _, frame in frames for name in names)

    for name in parameters.kernel_names(member):
        if "snapshot" in member[name].dims:
            yield partial(parameters.kernels, name=name, limits=limits([name]))
    names = []
    with suppress(NothingToDraw):  # the picture gives the reason
        names = [str(c.values.name) for c in couplings.couplings(member) if c.values is not None]
    yield partial(graph, limits=limits(names))
    with suppress(NothingToDraw):
        name = parameters.default_image(member)
        yield partial(parameters.images, name=name, limits=limits([name]))


def _of_states(member: xr.Dataset, frames: list[Frame]) -> Iterator[Picture]:
    def limits(names: list[str]) -> tuple[float, float]:
        moving = [name for name in names if f"{name}_v" in member]
        fixed = [f"{name}_{kind}" for name in names for kind in ("input", "target")]
        ends = [images.ending(frame, name) for _, frame in frames for name in moving]
        return _span(iter(ends + [member[name] for name in fixed if name in member]))

    if any(f"{name}_v" in member for name in images.image_names(member)):
        yield partial(images.patterns, limits=limits(images.image_names(member)))
    for name in images.map_names(member):
        yield partial(images.maps, name=name, limits=limits([name]))
    if "component" in member.dims:
        yield graph
    if angles.periodic_groups(member):
        yield angles.oscillators
    yield partial(graph, activity=limits(list(contents.spec_of(member)["groups"])))


def _figure(picture: Picture, frame: Frame, name: str) -> Figure:
    words, selection = frame
    figure = Figure(INCHES, layout="constrained")
    picture(selection, ax=figure.add_subplot())
    title = ": ".join(filter(None, [style.text(name, 30), style.text(words)]))
    style.find_fonts([figure.suptitle(title, weight="bold")])
    return figure


def _write(figures: list[Figure], output: Path) -> None:
    """All frames get one view, one layout and one palette, so that only the run moves."""
    last, frames = figures[-1], []  # it has the longest title
    model = last.axes[0]
    if not model.images and model.get_autoscale_on():
        model.update_datalim(
            Bbox.union([figure.axes[0].dataLim for figure in figures]).get_points()
        )
        model.autoscale_view()
    last.draw_without_rendering()
    place, view = model.get_position(original=True), (model.get_xlim(), model.get_ylim())
    for figure in figures:
        figure.set_layout_engine("none")
        figure.texts[0].set_position(last.texts[0].get_position())
        figure.axes[0].set(position=place, adjustable="box", xlim=view[0], ylim=view[1])
        canvas = FigureCanvasAgg(figure)
        canvas.draw()
        frames.append(np.array(canvas.buffer_rgba())[..., :3])
    samples = np.concatenate([frames[k] for k in _evenly(len(frames), 4)])
    palette = Image.fromarray(samples).quantize()
    first, *rest = (
        Image.fromarray(frame).quantize(palette=palette, dither=Image.Dither.NONE)
        for frame in frames
    )
    lengths = [FRAME_MS] * len(rest) + [LAST_FRAME_MS]
    output.parent.mkdir(parents=True, exist_ok=True)
    first.save(output, "GIF", save_all=True, append_images=rest, duration=lengths, loop=0)
