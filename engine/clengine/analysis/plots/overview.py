"""The figure that suits a run."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path

import xarray as xr
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.legend import Legend

from clengine.analysis.plots import angles, contents, curves, images, motion, parameters, style
from clengine.analysis.plots.contents import NothingToDraw
from clengine.analysis.plots.movie import save_movie
from clengine.analysis.plots.network import graph
from clengine.analysis.plots.observed import observed, observed_names
from clengine.analysis.plots.sweeps import sweep
from clengine.analysis.stored import Result
from clengine.errors import SpecError, unknown, within
from clengine.restoring.opening import Labels, labels_of
from clengine.result.attributes import main_score
from clengine.result.files import check_writable, read
from clengine.spec.leaves import value_at

log = logging.getLogger("clengine")

SUFFIXES = (".eps", ".gif", ".jpeg", ".jpg", ".pdf", ".png", ".svg", ".tif", ".tiff", ".webp")
PANEL_INCHES = (4.7, 3.5)
MOST_ALIKE = 3
"""Of observed fields, and of feature maps."""

Panel = Callable[..., Axes]


def plot(
    result: Result, *, output: str | Path | None = None, at: Labels = (), movie: str | None = None
) -> Figure:
    """The overview of a result, which is also saved if `output` names a file.

    `at` narrows a sweep, in any of its dimensions. The figure is not known to pyplot. A `.gif` is a
    `movie` of the "learning" or the "motion", and then the figure is its last frame.
    """
    if output is not None:
        output = Path(output)
        check_writable(output)
        if output.suffix.lower() not in SUFFIXES:
            raise SpecError(f"cannot write {output}: {unknown('suffix', output.suffix, SUFFIXES)}")
    is_movie = output is not None and output.suffix.lower() == ".gif"
    if movie is not None and not is_movie:
        raise SpecError("a movie needs an output that ends in .gif.", "movie")
    dataset = read(result)
    try:
        if output is not None and is_movie:
            return save_movie(_narrowed(dataset, at), output, movie)
        figure = _figure(_narrowed(dataset, at))
    finally:
        if dataset is not result:
            dataset.close()
    if output is not None:
        output.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(output)
    return figure


def _narrowed(result: xr.Dataset, at: Labels) -> xr.Dataset:
    with within("at"):
        at = labels_of(at)
        labels, _ = contents.variant(result, at) if at else ({}, None)
        for name in at:
            if name not in result.dims or labels[name] not in result[name]:
                raise SpecError(f"this selection has no choice of {labels[name]!r} left.", name)
    return result.sel({name: labels[name] for name in at})


def _figure(result: xr.Dataset) -> Figure:
    figure, member = Figure(layout="constrained"), contents.one_member(result)
    reasons = dict.fromkeys(filter(None, (_add(figure, draw) for draw in _panels(result, member))))
    if not figure.axes:
        raise NothingToDraw(f"there is nothing to draw: {' Also, '.join(reasons)}")
    for why in reasons:
        log.info("A picture is left out: %s", why)
    rows = math.ceil(len(figure.axes) / (4 if len(figure.axes) in (7, 8) else 3))
    columns = math.ceil(len(figure.axes) / rows)
    *first, last = figure.axes
    for draw in _spares(result, member):
        if len(figure.axes) < rows * columns:
            _add(figure, draw)
    grid = figure.add_gridspec(rows, columns)
    for k, ax in enumerate([*first, *figure.axes[len(first) + 1 :], last]):
        ax.set_subplotspec(grid[k])
    legends = (legend.get_window_extent().height for legend in figure.findobj(Legend))
    height = PANEL_INCHES[1] + max(legends, default=0) / figure.dpi
    figure.set_size_inches(PANEL_INCHES[0] * columns, height * rows + 0.4)
    style.find_fonts([figure.suptitle(style.text(result.attrs["name"], 80), weight="bold")])
    return figure


def _add(figure: Figure, draw: Panel) -> str:
    """Returns the reason, if the picture does not apply."""
    ax = figure.add_subplot()
    try:
        draw(ax=ax)
    except NothingToDraw as reason:
        ax.remove()
        return str(reason)
    return ""


def _panels(result: xr.Dataset, member: xr.Dataset) -> Iterator[Panel]:
    learns = "learning" in contents.spec_of(result) or "step" in result.dims
    train, validation, test = (
        main_score(label, result, result.attrs) for label in ("train", "validation", "test")
    )
    if learns:
        yield partial(curves.learning, result, curves.main_curve(result))
        yield partial(curves.learning, result, "contrast")
        scores = [name for name in (train, validation, test) if name]
        if curves.variant_dims(result):  # the colours are taken by the settings
            yield from (partial(curves.learning, result, name) for name in scores)
        elif scores:
            yield partial(curves.learning, result, scores)
        watched = value_at(contents.spec_of(result), ("learning", "stop", "watch"))
        if watched not in (None, "loss", *scores) and watched in result:
            yield partial(curves.learning, result, watched)
        if gradient_angles := curves.angle_names(result):
            most = 1 if curves.variant_dims(result) else len(style.COLOURS)
            yield partial(curves.learning, result, gradient_angles[:most])
    for name in observed_names(result)[:MOST_ALIKE]:
        yield partial(observed, result, name)
    if curves.variant_dims(result) or (contents.swept(result) and not learns):
        yield partial(sweep, result, validation or test)
    yield partial(motion.trajectories, member)
    if "trajectory_energy" in member:
        yield partial(motion.energy, member)
        if angles.periodic_groups(member):
            yield partial(angles.oscillators, member)
            yield partial(angles.order, member)
    if images.image_names(member):
        yield partial(images.patterns, member)
    for name in images.map_names(member)[:MOST_ALIKE]:
        yield partial(images.maps, member, name)
    if learns and member.sizes.get("snapshot") != 2:  # two would make straight lines
        yield partial(parameters.weights, member)
    spec = contents.spec_of(member)
    fields = [entry for entry in (spec.get("fields") or {}).values() if isinstance(entry, dict)]
    has_pairs = any("groups" in entry for entry in spec["energy"].values())
    if parameters.kernel_names(member):
        yield partial(parameters.kernels, member)
    elif has_pairs or any("of" in entry for entry in fields):
        yield partial(_structure, member)


def _spares(result: xr.Dataset, member: xr.Dataset) -> Iterator[Panel]:
    """To fill the last row."""
    if contents.swept(result) == ["seed"] and "step" in result.dims:
        yield partial(sweep, result)
    with suppress(NothingToDraw):
        groups = [g for g in contents.moving_groups(member) if g not in observed_names(member)]
        for group in groups[1:2]:
            yield partial(motion.trajectories, member, group)
    for name in ("train_contrast", "energy", "residual"):
        if name in result and name != curves.main_curve(result):
            yield partial(curves.learning, result, name)


def _structure(member: xr.Dataset, ax: Axes) -> Axes:
    """A graph if it is small enough, and else the weights as images."""
    try:
        return graph(member, ax=ax)
    except NothingToDraw as reason:
        with suppress(NothingToDraw):
            return parameters.images(member, ax=ax)
        raise reason
