import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import clengine
from tiny import decay, learn, run, write

TEST_SET = "data.test={inputs: {input: [[0, 1]]}, targets: {output: [[0.9]]}}"


def test_layout():
    returned = run(TEST_SET, output="out/a.nc")
    result = xr.load_dataset("out/a.nc")
    xr.testing.assert_identical(result, returned)
    moment = ("trace", "pattern", "phase", "time")
    expected = {
        **dict.fromkeys(["contrast", "loss", "energy", "residual", "unconverged"], ("step",)),
        **dict.fromkeys(["test_loss", "test_accuracy", "test_contrast"], ("epoch",)),
        "drive_w": ("snapshot", "input", "hidden"),
        "lateral_w": ("snapshot", "hidden", "hidden_2"),
        "leak_hidden_tau": ("hidden",),
        "hidden_u": (*moment, "hidden"),
        "trajectory_energy": moment,
        "input_input": ("pattern", "input"),
        "output_target": ("pattern", "output"),
        "status": (),
    }
    assert {name: result[name].dims for name in expected} == expected
    assert {dim: result[dim].values.tolist() for dim in ("step", "epoch", *moment)} == {
        "step": [0, 1, 2, 3],
        "epoch": [0, 1, 2],
        "trace": [0, 1, 2, 3, 4],
        "pattern": [0, 1],
        "phase": ["free", "forced"],
        "time": [0, 0.5, 1],
    }
    assert all(variable.attrs["long_name"] for variable in result.variables.values())
    end = result["output_v"].sel(trace=0, pattern=0, phase="free", time=1).item()
    assert result["loss"][0] == pytest.approx((0.9 - end) ** 2 / 2)
    attributes = [result.attrs[key] for key in ("name", "backend", "format_version", "thinned")]
    assert attributes == ["tiny", "numpy", 2, ""]
    assert json.loads(result.attrs["plugin_versions"]) == {
        "clengine_builtin": result.attrs["clengine_version"]
    }
    digest = hashlib.sha256(Path("tiny.yaml").read_bytes()).hexdigest()
    assert json.loads(result.attrs["file_hashes"]) == {str(Path("tiny.yaml").resolve()): digest}


def test_thinned_metrics_are_means_with_a_short_last_window():
    every, thin = learn(), learn("record.metrics=3", "record.weights=3")
    loss = every["loss"].values
    np.testing.assert_allclose(thin["loss"], [loss[:3].mean(), loss[3]])
    np.testing.assert_allclose(thin["loss_max"], [loss[:3].max(), loss[3]])
    xr.testing.assert_allclose(thin["drive_w"], every["drive_w"].sel(snapshot=[0, 3, 4]))


def test_the_stored_spec_repeats_the_run():
    first = learn(f"seed={2**63 - 1}", "learning.order=shuffled")
    again = clengine.run(write(first.attrs["spec"], "else/where.yaml"), backend="numpy")
    xr.testing.assert_equal(again, first)


def test_nothing_is_unconverged_at_tolerance_zero():
    assert decay()["trajectory_unconverged"].item() == 1
    assert decay("dynamics.tolerance=0")["trajectory_unconverged"].item() == 0


def test_earlier_results_become_numbered_backups_even_under_a_reader():
    decay("seed=1", output="a.nc")
    with xr.open_dataset("a.nc") as reader:
        decay("seed=2", output="a.nc")
        decay("seed=3", output="a.nc")
        assert reader["x_u"].values.ravel().tolist() == [1, 0.5, 0.25]
    assert sorted(path.name for path in Path().iterdir()) == ["a.1.nc", "a.2.nc", "a.nc"]
    for seed, name in enumerate(["a.1.nc", "a.2.nc", "a.nc"], 1):
        assert f"seed: {seed}\n" in xr.load_dataset(name).attrs["spec"]
