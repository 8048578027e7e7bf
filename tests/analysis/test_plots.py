"""The pictures are checked by the numbers and texts that they hold."""

import logging
import subprocess
import sys
import tracemalloc
from pathlib import Path

import matplotlib
import numpy as np
import pytest
import xarray as xr
import yaml
from matplotlib.figure import Figure
from matplotlib.text import Text

import clengine
import tiny
from clengine import plot
from clengine.analysis.plots import reading

KURAMOTO = {
    "groups": {"a": {"size": 4, "initial": [0, 1, 2, 2.5]}},
    "energy": {
        "k": {"type": "pair", "formula": "-cos(vi - vj)", "groups": ["a", "a"], "edges": "ring"}
    },
    "dynamics": {"integrator": {"type": "euler", "dt": 0.1}, "duration": 1},
}


def run(*settings, spec=None, **options):
    return clengine.run(spec or yaml.safe_load(tiny.SPEC), set=settings, backend="numpy", **options)


@pytest.fixture(scope="module")
def swept():
    gamma = "gamma: {set: energy.teacher.gamma, values: [0.5, 2]}"
    return run("learning.epochs=5", f"sweep={{{gamma}, seed: {{count: 3}}}}")


@pytest.fixture
def ax():
    return Figure().add_subplot()


def titles(figure):
    return [each.get_title().partition("\n")[0] for each in figure.axes]


def drawn(ax):
    return [line.get_ydata() for line in ax.lines if len(line.get_ydata())]


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def stretched(result, loss):
    """One member's result, with this loss at each step."""
    one = result.isel(gamma=0, seed=0).drop_dims("step")
    return one.assign(loss=("step", loss), steps_done=len(loss)).assign_coords(
        step=range(len(loss))
    )


def test_the_command_saves_beside_the_result_and_changes_no_global_state(swept):
    swept.to_netcdf("some.run.nc")
    before = dict.copy(matplotlib.rcParams)
    done = tiny.command("plot", "some.run.nc", "--at", "gamma=2")
    assert (done.exit_code, done.stdout) == (0, "some.run.png\n")
    assert Path("some.run.png").read_bytes().startswith(b"\x89PNG")
    assert dict.copy(matplotlib.rcParams) == before


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["r.nc", "-o", "r.nc"], "unknown suffix '.nc'"),
        (["r.nc", "-o", "."], "is a folder"),
        (["r.nc", "--at", "gama=2"], "Did you mean 'gamma'?"),
        (["r.nc", "--at", "gamma=7"], "0.5, 2.0"),
        (["none.nc"], "cannot open"),
    ],
)
def test_bad_input_is_explained(swept, arguments, words):
    swept.to_netcdf("r.nc")
    done = tiny.command("plot", *arguments)
    assert done.exit_code == 2
    assert words in done.stderr
    assert [path.name for path in Path().iterdir()] == ["r.nc"]


def test_the_overview_of_a_sweep_names_the_member_that_it_shows(swept):
    figure = plot(swept, at={"seed": 2})
    assert titles(figure)[:4] == ["Loss", "Contrast", "Final loss", "Trajectories of output"]
    assert "gamma = 0.5, seed = 2, step 10, pattern 0" in figure.axes[3].get_title()


def test_the_overview_has_the_gradient_angles_and_what_stops_the_run():
    stop = "learning.stop={watch: train_loss, patience: 9}"
    spec = yaml.safe_load(tiny.SPEC)
    spec["groups"]["output"]["size"], spec["data"]["targets"] = 2, {"output": ["a", "b"]}
    result = run("record={gradient_angle: 2, trajectories: none}", stop, spec=spec)
    figure = plot(result)
    panels = dict(zip(titles(figure), figure.axes, strict=True))
    assert drawn(panels["Train loss"])[0] == pytest.approx(result["train_loss"].values)
    ax = panels["Angle to the exact gradient"]
    assert legend(ax) == ["drive w angle", "lateral w angle", "readout w angle"]
    assert ax.lines[2].get_xdata().tolist() == [0, 2]
    assert drawn(ax)[2] == pytest.approx(result["readout_w_angle"].values)


def test_the_accessor_loads_nothing_that_draws():
    code = "import sys, clengine.analysis.plots.accessor; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "xarray" in loaded.split()
    assert not {"matplotlib", "sympy", "numba"} & set(loaded.split())


def test_seeds_make_a_median_and_a_band(swept, ax):
    assert swept.cl.learning(ax=ax) is ax
    assert legend(ax) == ["gamma = 0.5", "gamma = 2"]
    np.testing.assert_allclose(drawn(ax), swept["loss"].median("seed"))
    band = ax.collections[1].get_paths()[0].vertices[:, 1]
    assert band.max() == pytest.approx(swept["loss"].sel(gamma=2).quantile(0.75, "seed").max())


def test_one_spike_in_a_million_steps_is_kept_and_marked(swept, ax):
    loss = np.linspace(1, 0.01, 1_000_001)
    loss[765_432] = 3
    stretched(swept, loss).cl.learning(ax=ax)
    (marks,) = (line for line in ax.lines if line.get_gid() == "spikes")
    assert marks.get_ydata().tolist() == [3]
    assert marks.get_xdata()[0] == pytest.approx(765_432, abs=2500)
    assert len(drawn(ax)[0]) <= 400


def test_thinned_lines_reach_every_extreme(monkeypatch):
    monkeypatch.setattr(reading, "AT_ONCE", 5000)
    values = np.random.default_rng(0).normal(size=(20_003, 2))
    x, lines = reading.outline(xr.DataArray(values, {"t": range(20_003)}, ("t", "unit")), "t")
    assert len(x) <= 3000
    assert (lines.max(1) == values.max(0)).all() and (lines.min(1) == values.min(0)).all()


def test_a_file_is_read_in_pieces(swept, ax, monkeypatch):
    monkeypatch.setattr(reading, "AT_ONCE", 10_000)
    loss = xr.DataArray(np.ones((100, 20_000)), {"step": range(20_000)}, ("seed", "step"))
    xr.Dataset({"loss": loss}, attrs=swept.attrs).to_netcdf("long.nc")
    swept.cl.learning(ax=Figure().add_subplot())  # imports and fonts are not to be counted
    with clengine.read("long.nc") as result:
        tracemalloc.start()
        result.cl.learning(ax=ax)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < loss.nbytes / 2
    assert (drawn(ax)[0] == 1).all()


def test_failed_members_are_counted_and_leave_the_scale_alone(swept, ax):
    result = swept.copy(deep=True).assign(status=swept["status"].astype(object))
    result["status"].loc[{"gamma": 0.5}] = "diverged"
    result["loss"].loc[{"gamma": 0.5, "step": slice(4, None)}] = [1e9, 1e300, *[np.nan] * 4]
    result.cl.learning(ax=ax).figure.savefig("a.png")
    assert legend(ax)[0] == "gamma = 0.5 (3 diverged)"
    assert ax.get_ylim()[1] < 100
    ends = result.cl.sweep(ax=Figure().add_subplot())
    assert "failed" in legend(ends)
    final = swept["loss"].isel(step=-1).sel(gamma=2).median()
    np.testing.assert_allclose(drawn(ends)[1], [np.nan, final])
    assert "gamma = 2" in result.cl.energy(ax=Figure().add_subplot()).get_title()


def test_an_interrupted_run_shows_its_last_weights(swept, ax):
    one = swept.isel(gamma=0, seed=0)
    cut = one.assign(drive_w=one["drive_w"].where(one["snapshot"] <= 4), status="interrupted")
    cut.cl.images("drive_w", ax=ax)
    np.testing.assert_array_equal(ax.images[0].get_array(), one["drive_w"].sel(snapshot=4))
    assert "step 4, interrupted" in ax.get_title()


def test_selections_choose_what_is_drawn(swept, ax):
    part = swept.sel(gamma=2, seed=1, trace=4, pattern=1)
    part.cl.trajectories("hidden", state="u", ax=ax)
    assert legend(ax) == ["free", "forced"]
    expected = part["hidden_u"].transpose("phase", "hidden", "time").values.reshape(6, -1)
    np.testing.assert_array_equal(drawn(ax), expected)
    forced = part.sel(phase="forced")
    (line,) = drawn(forced.cl.energy(ax=Figure().add_subplot()))
    np.testing.assert_array_equal(line, forced["trajectory_energy"])


def test_a_phase_is_drawn_from_where_the_one_before_it_ends(swept, ax):
    free, forced = (
        line.get_xdata() for line in swept.cl.energy(ax=ax).lines if len(line.get_xdata())
    )
    assert (free.tolist(), forced.tolist()) == ([0, 0.5, 1], [1, 1.5, 2])


def test_a_curve_is_cut_only_once_the_states_are_at_rest():
    """The order parameter is 1 from early on, whether or not the ring then turns."""
    settings = "dynamics.duration=30", "dynamics.tolerance=0"
    pace = "energy.pace={type: site, group: a, formula: -f * v, parameters: {f: 0}}"
    sweep = "sweep.f={set: energy.pace.parameters.f, values: [0, 1]}"
    result = run(*settings, pace, sweep, spec=KURAMOTO)
    resting, turning = (result.sel(f=f).cl.order(ax=Figure().add_subplot()) for f in (0, 1))
    assert resting.get_xlabel() == "time, until at rest"
    assert resting.lines[0].get_xdata()[-1] < 10
    assert turning.get_xlabel() == "time"
    assert turning.lines[0].get_xdata()[-1] == pytest.approx(30)


def test_the_overview_compares_the_training_set_with_the_others(swept):
    scores = {"train_accuracy": [0.5, 0.9], "test_accuracy": [0.4, 0.7]}
    scored = swept.isel(gamma=0, seed=0).drop_dims("epoch", errors="ignore")
    scored = scored.assign({name: ("epoch", values) for name, values in scores.items()})
    encodings = scored.attrs["encodings"].replace('"has_classes": false', '"has_classes": true')
    ax = plot(scored.assign_coords(epoch=[0, 1]).assign_attrs(encodings=encodings)).axes[2]
    assert (ax.get_ylabel(), legend(ax)) == ("accuracy", ["train accuracy", "test accuracy"])
    np.testing.assert_array_equal(drawn(ax), list(scores.values()))


def test_pictures_do_not_read_the_long_names(swept):
    bare = swept.isel(gamma=0, seed=0).drop_attrs().assign_attrs(swept.attrs)
    assert legend(bare.cl.weights(ax=Figure().add_subplot())) == [
        "drive_w",
        "lateral_w",
        "readout_w",
    ]
    assert "of output" in bare.cl.trajectories(ax=Figure().add_subplot()).get_title()
    edges = bare.sel(snapshot=0).cl.graph(ax=Figure().add_subplot()).collections[-1]
    assert len(edges.get_array()) == 6 + 3 + 3


def test_a_symmetric_matrix_has_one_history_and_one_edge_for_each_pair(swept, ax):
    one = swept.sel(gamma=2, seed=1)
    pairs = sorted(one["lateral_w"].values[-1][np.triu_indices(3, 1)])
    assert sorted(line[-1] for line in drawn(one.cl.weights("lateral_w", ax=ax))) == pairs
    graph = one.cl.graph("lateral_w", ax=Figure().add_subplot())
    assert sorted(graph.collections[-1].get_array()) == pairs


def test_weights_from_a_group_with_a_shape_are_tiles(swept, ax):
    one = swept.sel(gamma=2, seed=1, snapshot=0)
    one = one.assign_coords(input=one["input"].assign_attrs(shape="[1, 2]"))
    first, second, third = one["drive_w"].values.T
    picture = one.cl.images(ax=ax).images[0].get_array().filled(np.nan)
    np.testing.assert_array_equal(picture, [[*first, *second], [*third, np.nan, np.nan]])


def test_only_a_square_of_inputs_is_taken_for_an_image(swept):
    wide = swept.isel(gamma=0, seed=0, snapshot=0, input=[0] * 64, hidden=[0] * 64)
    wide = wide.assign_coords(input=range(64), hidden=range(64))
    tiles, matrix = (wide.cl.images(n, ax=Figure().add_subplot()) for n in ("drive_w", "readout_w"))
    assert tiles.images[0].get_array().shape == (6 * 8, 6 * 8)
    assert "a sample" in tiles.get_title()
    assert matrix.images[0].get_array().shape == (64, 1)


def test_oscillators_are_known_by_their_formula(ax):
    result = run(spec=KURAMOTO)
    assert {"Oscillators at the end", "Order parameter of a", "The network"} < {
        *titles(plot(result))
    }
    points = np.exp(1j * result["a_v"].values[0, 0, 0])
    np.testing.assert_allclose(drawn(result.cl.order(ax=ax))[0], np.abs(points.mean(1)), 1e-5)
    circle = result.cl.oscillators(ax=Figure().add_subplot())
    np.testing.assert_allclose(circle.lines[0].get_xydata() @ [1, 1j], points[-1])


def test_a_result_needs_neither_its_plugin_nor_its_data(caplog):
    Path("mine.py").write_text(
        "from clengine.plugin import PairTerm, hookimpl\n"
        "class Mine(PairTerm):\n    energy = '-cos(vi - vj)'\n"
        "@hookimpl\ndef clengine_terms():\n    return {'mine': Mine}\n"
    )
    np.save("start.npy", [0, 1, 2, 2.5])
    settings = "energy.k={type: mine, groups: [a, a]}", "groups.a.initial={file: start.npy}"
    run(*settings, spec=KURAMOTO, plugins=["mine.py"], output="r.nc")
    Path("mine.py").unlink()
    Path("start.npy").unlink()
    with caplog.at_level(logging.INFO, "clengine"):
        assert titles(plot("r.nc")) == ["Trajectories of a", "Energy along the motion"]
    assert "left out: no term has a graph" in caplog.text


def test_an_unbroken_motion_shows_its_stored_periods_side_by_side(ax):
    rule = "learning.rule={type: oscillating, period: 2, window: 1}"
    result = run(rule, "learning.epochs=4", "record.trajectories=3")
    result.cl.trajectories(ax=ax)
    assert [label.get_text() for label in ax.get_xticklabels()] == ["0", "3", "6", "7"]
    np.testing.assert_allclose(ax.lines[0].get_xdata(), np.arange(16) / 4)
    np.testing.assert_array_equal(drawn(ax)[0], result["output_v"][:, 0])


def test_a_path_is_drawn_along_its_points(ax):
    spec = Path(__file__).parents[2] / "specs" / "delayed_circle.yaml"
    result = run("learning.epochs=1", "dynamics.duration=2", "groups.hidden.size=1", spec=spec)
    ends = result["output_v"].isel(trace=-1, pattern=0, phase=0, time=-1).T
    lines = drawn(result.cl.trajectories(ax=ax))
    np.testing.assert_array_equal(lines[:2], ends)
    np.testing.assert_array_equal(lines[-2:], result["output_target"][0].T)


def test_names_stay_text():
    odd = "_a$x^$"
    spec = yaml.safe_load(tiny.SPEC.replace("output", f"'{odd}'"))
    sweep = r"sweep={_γ: {set: energy.teacher.gamma, values: {'$\frac{$': 1, 'b\$': 2}}}"
    figure = plot(run("name=a$_$", sweep, spec=spec), output="a.svg")
    shown = {text.get_text().replace(r"\$", "$").strip("\u200b") for text in figure.findobj(Text)}
    assert {"a$_$", odd, r"_γ = $\frac{$", r"_γ = b\$"} <= shown
    assert Path("a.svg").read_text("utf-8").startswith("<?xml")


def test_basins_and_landscapes_replay_the_selected_member(swept, ax):
    options = {"x": 0, "offsets": [0, 0.5, 1]}
    line = clengine.landscape(swept, at={"gamma": 2, "seed": 1}, **options)
    swept.sel(gamma=2, seed=1).cl.landscape(ax=ax, **options)
    np.testing.assert_array_equal(drawn(ax)[0], line["contrast"])
    probed = xr.Dataset(
        {"energy": ("attractor", [-2, -1]), "share": ("attractor", [0.2, 0.7])},
        attrs={"step": 1, "pattern": 0, "starts": 10, "unsettled": 1},
    ).assign(usual=("attractor", [True, False]))
    wells = probed.cl.basins(ax=Figure().add_subplot())
    assert wells.lines[0].get_xydata().tolist() == [[80, -2]]
    assert "1 unsettled" in wells.get_title()


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda r: r.cl.learning("los"), "Did you mean 'loss'?"),
        (lambda r: r.cl.images("drive"), "Did you mean 'drive_w'?"),
        (lambda r: r.cl.trajectories("hiden"), "Did you mean 'hidden'?"),
        (lambda r: r.cl.weights("drive"), "Did you mean 'drive_w'?"),
        (lambda r: r.cl.images("drive_w", shape=(3, 3)), "the 2 units of input"),
        (lambda r: r.cl.oscillators(), "Name the group"),
        (lambda r: r.drop_dims("time").cl.energy(), "record.trajectories"),
        (lambda r: r.sel(gamma=2, seed=0).cl.sweep(), "only one member"),
        (lambda r: r.isel(seed=0, drop=True).cl.basins(), "dropped the label of 'seed'"),
        (lambda r: xr.Dataset().cl.learning(), "not a result of clengine"),
    ],
)
def test_errors_teach(swept, call, words):
    with pytest.raises(clengine.SpecError) as caught:
        call(swept)
    assert words in str(caught.value)


def test_an_unknown_picture_has_a_nearest_match(swept):
    with pytest.raises(AttributeError, match="Did you mean 'trajectories'"):
        swept.cl.trajectory()
