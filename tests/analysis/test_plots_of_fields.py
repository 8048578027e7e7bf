"""Images, periodic networks and movies, checked by the numbers that they hold."""

from pathlib import Path

import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.text import Text
from PIL import Image
from test_plots import drawn, legend, titles

import clengine
import tiny
from clengine.analysis.plots import movie
from clengine.analysis.plots.places import Box

RANDOM = np.random.default_rng(0)
EULER = {"integrator": {"type": "euler", "dt": 0.2}, "duration": 0.4, "tolerance": 0}
ODD = "_a$x^$"
CONVOLUTION = {
    "groups": {"input": {"shape": [3, 4, 4]}, "first": {"shape": [2, 3, 3]}},
    "fields": {
        "filtered": {"type": "convolution", "of": "input", "channels": 2, "kernel": 2},
        ODD: {"type": "convolution", "of": "first", "channels": 4, "kernel": 2},
        "level": "mean(first)",
    },
    "energy": {
        "link": {"type": "site", "group": "first", "formula": "(v - filtered)**2"},
        "teacher": {"type": "teacher_forcing", "group": ODD},
    },
    "dynamics": EULER,
    "data": {"inputs": {"input": RANDOM.random((2, 48))}, "targets": {ODD: RANDOM.random((2, 16))}},
    "learning": {"rule": "contrastive", "epochs": 1},
    "record": {"observe": ["level"], "weights": 1},
}
RECALL = {
    "groups": {"x": {"shape": [2, 3]}},
    "fields": {"overlap": {"type": "linear", "of": "x", "size": 2}, "recall": "logsumexp(overlap)"},
    "energy": {"memory": {"type": "site", "group": "recall", "formula": "-v"}},
    "dynamics": EULER,
    "data": {"initial": {"x": RANDOM.random((2, 6))}},
    "record": {"observe": ["recall"]},
}
SQUARE = [[0.5, 0.5], [1.5, 0.5], [3.5, 0.7], [0.5, 3.5]]
BOX = {
    "groups": {
        "nodes": {"size": 4, "components": 2, "initial": SQUARE},
        "pin": {"of": "nodes", "units": [1]},
    },
    "fields": {
        "bond": {
            "type": "difference",
            "of": "nodes",
            "edges": [[0, 1], [0, 2], [0, 3]],
            "period": 4,
        },
        "span": "norm(bond)",
        "gap": {"type": "difference", "of": "nodes", "edges": [[1, 3]], "period": 4},
    },
    "energy": {
        "springs": {"type": "site", "group": "span", "formula": "k * (v - 0.8)**2"}
        | {"parameters": {"k": {"init": 1, "learn": True}}},
        "teacher": {"type": "teacher_forcing", "group": "gap"},
    },
    "dynamics": EULER,
    "data": {"inputs": {"pin": [[SQUARE[1]]]}, "targets": {"gap": [[[1, 0.5]]]}},
    "learning": {"rule": "contrastive", "optimizer": {"rate": 1}, "epochs": 2},
    "record": {"weights": 1},
}


@pytest.fixture(scope="module")
def convolution():
    return clengine.run(CONVOLUTION, backend="numpy")


@pytest.fixture(scope="module")
def recall():
    return clengine.run(RECALL, backend="numpy")


@pytest.fixture(scope="module")
def box():
    return clengine.run(BOX, backend="numpy")


def new_axes():
    return Figure().add_subplot()


def picture(ax):
    return np.asarray(ax.images[0].get_array())


def test_the_overview_has_the_images_and_the_observed_field(convolution):
    figure = clengine.plot(convolution, output="a.svg")
    expected = {"Level", "Patterns: input", "Feature maps of first", "Kernels of filtered"}
    assert expected <= set(titles(figure))
    shown = {text.get_text().replace(r"\$", "$") for text in figure.findobj(Text)}
    assert any(text.startswith(f"Feature maps of {ODD}") for text in shown)


def test_feature_maps_are_the_channels_where_the_free_phase_ends(convolution):
    end = convolution["first_v"].isel(trace=-1, pattern=1, phase=0, time=-1).values.reshape(2, 3, 3)
    ax = convolution.sel(pattern=1).cl.maps(ax=new_axes(), limits=(0, 7))
    np.testing.assert_array_equal(picture(ax), np.hstack(end))
    assert ax.images[0].get_clim() == (0, 7)


def test_kernels_are_a_table_or_in_colour(convolution):
    deep = convolution[f"{ODD}_w"].values[-1]
    ax = convolution.cl.kernels(f"{ODD}_w", ax=new_axes())
    np.testing.assert_array_equal(picture(ax), np.block([list(row) for row in deep]))
    first = convolution["filtered_w"].values[-1]
    colours = (np.hstack(first.transpose(0, 2, 3, 1)) - first.min()) / np.ptp(first)
    np.testing.assert_allclose(picture(convolution.cl.kernels(ax=new_axes())), colours)


def test_recall_shows_each_cue_above_its_result(recall):
    ax = recall.cl.patterns(ax=new_axes())
    course = recall["x_v"].values[0, :, 0].reshape(2, -1, 2, 3)
    np.testing.assert_array_equal(picture(ax), np.block([list(course[:, 0]), list(course[:, -1])]))
    assert [label.get_text() for label in ax.get_yticklabels()] == ["x, start", "x, end"]


def test_weights_into_an_image_are_tiles(recall):
    turned = recall.assign(overlap_w=recall["overlap_w"].T)
    tiles = recall["overlap_w"].values.T.reshape(2, 2, 3)
    np.testing.assert_array_equal(picture(turned.cl.images(ax=new_axes())), np.hstack(tiles))


def test_an_observed_field_is_a_curve_along_the_steps_or_the_time(convolution, recall):
    (steps,) = drawn(convolution.cl.observed(ax=new_axes()))
    np.testing.assert_array_equal(steps, convolution["level"])
    phases = drawn(convolution.cl.observed("level", along="time", ax=new_axes()))
    np.testing.assert_array_equal(phases, convolution["level_v"].values[-1, 0])
    (course,) = drawn(recall.cl.observed(ax=new_axes()))
    np.testing.assert_array_equal(course, recall["recall_v"].values[0, 0, 0])


def test_a_bond_through_a_corner_is_cut_into_three():
    pieces = Box(np.zeros(2), np.array([4.0, 4.0])).pieces(np.array([3.5, 3]), np.array([5, 0.5]))
    expected = [[[3.5, 3], [4, 3.5]], [[0, 3.5], [0.5, 4]], [[0.5, 0], [1, 0.5]]]
    np.testing.assert_allclose(pieces, expected, atol=1e-12)


def test_a_periodic_network_stays_in_its_box_with_its_roles_marked(box):
    ax = box.cl.graph(ax=new_axes())
    bonds = ax.collections[-1]
    pieces = np.array(bonds.get_segments())
    assert len(pieces) == 5 and pieces.min() >= 0 and pieces.max() <= 4
    ends = box["nodes_v"].isel(trace=-1, pattern=0, phase=0, time=-1).values
    ways = (ends[0] - ends[1:] + 2) % 4 - 2
    total = np.linalg.norm(np.diff(pieces, axis=1), axis=-1).sum()
    assert total == pytest.approx(np.linalg.norm(ways, axis=1).sum())
    assert set(bonds.get_array()) == set(box["springs_k"].values[-1])
    assert legend(ax) == ["gap (target)", "nodes", "pin (source)"]
    (source,) = (line for line in ax.lines if line.get_gid() == "source")
    assert source.get_xydata().tolist() == [SQUARE[1]]


def test_without_trajectories_the_positions_are_the_initial_ones(box):
    ax = box.drop_dims(["time", "pattern"]).cl.graph(ax=new_axes())
    nodes = next(line for line in ax.lines if len(line.get_xydata()))
    assert nodes.get_xydata().tolist() == SQUARE


def test_a_periodic_lattice_stands_on_its_grid():
    lattice = {"type": "lattice", "shape": [3, 4], "periodic": True}
    spec = {
        "groups": {"x": {"size": 12, "initial": list(range(12))}},
        "energy": {"links": {"type": "resistor", "groups": ["x", "x"], "edges": lattice}},
        "dynamics": EULER | {"integrator": {"type": "euler", "dt": 0.1}},
    }
    result = clengine.run(spec, backend="numpy")
    ax = result.cl.graph(activity=True, ax=new_axes())
    bonds, units = ax.collections
    assert units.get_offsets().tolist() == [[k % 4, -(k // 4)] for k in range(12)]
    np.testing.assert_array_equal(units.get_array(), result["x_v"].values[0, 0, 0, -1])
    lengths = np.linalg.norm(np.diff(bonds.get_segments(), axis=1), axis=-1).ravel()
    assert sorted(lengths) == pytest.approx([0.5] * 14 + [1] * 17)


def test_the_frames_of_a_movie_share_one_scale_and_one_view(box, monkeypatch):
    figures, write = [], movie._write
    monkeypatch.setattr(movie, "_write", lambda *given: (figures.extend(given[0]), write(*given)))
    clengine.plot(box, output="a.gif")
    stiffness = box["springs_k"].values
    assert Image.open("a.gif").n_frames == len(figures) == len(stiffness)
    for figure, values in zip(figures, stiffness, strict=True):
        ax = figure.axes[0]
        assert set(ax.collections[-1].get_array()) == set(values)
        assert ax.collections[-1].get_clim() == (stiffness.min(), stiffness.max())
        assert ax.viewLim.bounds == figures[0].axes[0].viewLim.bounds


def test_the_command_films_the_motion(recall):
    recall.to_netcdf("r.nc")
    done = tiny.command("plot", "r.nc", "-o", "r.gif")
    assert (done.exit_code, done.stdout) == (0, "r.gif\n")
    assert Image.open("r.gif").n_frames == recall.sizes["time"]
    for arguments, words in [
        (["-o", "l.gif", "--movie", "learning"], "no history of a learned parameter"),
        (["-o", "l.gif", "--movie", "motoin"], "Did you mean 'motion'?"),
        (["--movie", "motion"], "ends in .gif"),
    ]:
        done = tiny.command("plot", "r.nc", *arguments)
        assert done.exit_code == 2 and words in done.stderr
    assert sorted(path.name for path in Path().iterdir()) == ["r.gif", "r.nc"]


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda r: r.cl.maps("frist"), "Did you mean 'first'?"),
        (lambda r: r.cl.maps("first", shape=(4, 4)), "18 entries of first do not fill"),
        (lambda r: r.cl.patterns("first"), "first has 2 channels"),
        (lambda r: r.cl.kernels("filtered"), "Did you mean 'filtered_w'?"),
        (lambda r: r.cl.observed("levle"), "Did you mean 'level'?"),
        (lambda r: r.cl.trajectories(ODD, state="u"), "is a field"),
        (lambda r: r.cl.maps(limits=(1, 0), ax=new_axes()), "a low and a high number"),
        (lambda r: r.drop_dims(["time", "pattern"]).cl.maps(), "record.trajectories"),
    ],
)
def test_errors_teach(convolution, call, words):
    with pytest.raises(clengine.SpecError) as caught:
        call(convolution)
    assert words in str(caught.value)
