import numpy as np
import pytest

import clengine
from tiny import decay, learn, start, write


def test_a_member_of_a_grid_equals_its_own_run():
    grid = learn(
        "seed=5",
        "learning.order=shuffled",
        "sweep.push={set: energy.teacher.gamma, values: {weak: 0.5, strong: 2}}",
        "sweep.seed.count=3",
    )
    assert grid["loss"].dims == ("push", "seed", "step")
    assert grid["push"].values.tolist() == ["weak", "strong"]
    assert grid["seed"].values.tolist() == [5, 6, 7]
    alone = learn("seed=6", "learning.order=shuffled", "energy.teacher.gamma=2")
    np.testing.assert_allclose(grid["drive_w"].sel(push="strong", seed=6), alone["drive_w"])
    assert len(np.unique(grid["drive_w"].sel(push="weak", snapshot=0))) == 3 * 6


def test_other_terms_change_no_draw():
    plain = start()
    changed = start("energy.drive.w=0", "energy.b={type: bias, group: hidden, b: {type: normal}}")
    np.testing.assert_array_equal(changed["readout_w"], plain["readout_w"])
    assert not np.isin(changed["b_b"], plain["readout_w"]).any()


@pytest.mark.parametrize(
    ("path", "values", "dimension", "filled"),
    [
        ("groups.hidden.size", [2, 3], "hidden", [2, 3]),
        ("learning.epochs", [1, 2], "snapshot", [3, 5]),
    ],
)
def test_shorter_axes_are_padded(path, values, dimension, filled):
    w = learn(f"sweep.n={{set: {path}, values: {values}}}")["readout_w"]
    known = w.notnull().any([dim for dim in w.dims if dim not in ("n", dimension)])
    assert known.values.tolist() == [[k < n for k in range(max(filled))] for n in filled]


def test_a_frozen_member_repeats_its_value():
    w = learn("sweep.on={set: energy.drive.w.learn, values: {no: false, yes: true}}")["drive_w"]
    assert (w.sel(on="no") == w.sel(on="yes", snapshot=0)).all()
    assert (w.sel(on="no") != w.sel(on="yes", snapshot=4)).all()


def test_an_axis_holds_the_union_of_labels():
    u = decay("sweep.dt={set: dynamics.integrator.dt, values: [0.5, 0.2]}")["x_u"].squeeze()
    assert u["time"].values.tolist() == [0, 0.2, 0.4, 0.5, 0.6, 0.8, 1]
    np.testing.assert_array_equal(u.sel(dt=0.5), [1, np.nan, np.nan, 0.5, np.nan, np.nan, 0.25])
    np.testing.assert_allclose(u.sel(dt=0.2).dropna("time"), 0.8 ** np.arange(6))


def test_a_diverged_member_is_marked_and_the_others_finish():
    result = decay("sweep.tau={set: energy.leak.tau, values: [1, 1e-200]}")
    assert result["status"].values.tolist() == ["done", "diverged"]
    np.testing.assert_array_equal(result["x_u"].isel(time=-1).squeeze(), [0.25, np.nan])


def test_a_large_run_is_thinned_except_where_record_is_given():
    settings = ["learning.epochs=100000", "sweep.seed.count=100", "record.weights=ends"]
    checked = clengine.check(write(), set=settings)
    layout = checked.layout
    size = 100 * 8 * sum(np.prod(layout.shape(name)) for name in layout.variables)
    assert 10e6 < size < 100e6
    assert layout.coordinates["snapshot"][:].tolist() == [0, 200_000]
    assert [note.split(":")[0] for note in checked.job.thinned] == ["metrics", "trajectories"]


def test_a_selection_from_a_sweep_is_analysed_as_the_member_that_it_holds():
    swept = learn("sweep.seed.count=3")
    contrasts = [
        clengine.landscape(result, at=at, offsets=[0])["contrast"].item()
        for result, at in [
            (swept, {"seed": 1}),
            (swept.sel(seed=1), {}),
            (swept.sel(seed=[1, 2]), {"seed": 1}),
            (swept, {"seed": 2}),
        ]
    ]
    assert contrasts[0] == contrasts[1] == contrasts[2] != contrasts[3]
