"""An unfinished result holds the weights that its run has reached."""

import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
import xarray as xr
from runs import assert_same_bits

import clengine
from clengine.result import reached, store
from linear import ROWS, assert_predicts_with, run, start, stopped

ENDS = {"record.weights": "ends", "learning.optimizer.momentum": 0.5}


def assert_same_file(*names):
    """Byte for byte, but for the root's header, where an older h5py notes the time."""
    contents = []
    for name in names:
        with h5py.File(name) as file:
            header = h5py.h5o.get_info(file.id)
        content = bytearray(Path(name).read_bytes())
        del content[header.addr : header.addr + header.hdr.space.total]
        contents.append(content)
    assert contents[0] == contents[1]


@pytest.fixture(scope="module")
def weights():
    return run(ENDS | {"record.weights": 1, "learning.epochs": 12})["link_w"]


@pytest.fixture(autouse=True)
def _one_step_at_a_time(step_by_step):
    step_by_step()


@pytest.mark.parametrize("output", [None, "a.nc"])
def test_they_have_their_own_step(output, weights):
    result = stopped(0.5, ENDS, output=output)
    if output:
        shutil.rmtree("a.nc.checkpoint")
        result = xr.load_dataset(output)
        np.testing.assert_array_equal(start(output)["link_w"], weights[3])
    assert result["steps_reached"] == 3 and result["link_w"].sel(snapshot=6).isnull().all()
    np.testing.assert_array_equal(result["link_w_reached"], weights[3])
    assert assert_predicts_with(result, weights[3]).attrs["step"] == 3
    assert_predicts_with(result.isel(snapshot=-1), weights[3])
    assert_predicts_with(result.isel(snapshot=[0]), weights[0])
    assert result.cl.landscape(offsets=[0, 1]).get_legend_handles_labels()[1] == [
        "weights of step 3"
    ]
    drawn = result.cl.images("link_w")
    np.testing.assert_array_equal(drawn.images[0].get_array(), weights[3])


def test_each_member_of_a_sweep_has_its_own(weights):
    sweep = {"sweep.n": {"set": "learning.epochs", "values": [2, 6, 8]}}
    result = stopped(0.5, ENDS | sweep)
    assert result["status"].values.tolist() == ["done", "interrupted", "interrupted"]
    np.testing.assert_array_equal(result["steps_reached"], [np.nan, 3, np.nan])
    assert_predicts_with(result, weights[2], at={"n": 2})
    assert_predicts_with(result, weights[3], at={"n": 6})
    with pytest.raises(clengine.SpecError, match="no final weights"):
        clengine.predict(result, ROWS, at={"n": 8})


def test_a_finished_file_drops_them_and_is_the_unbroken_one():
    whole = run(ENDS, output="whole.nc")
    stopped(0.5, ENDS, output="a.nc")
    assert_same_bits(run(ENDS, output="a.nc", resume=True), whole)
    assert_same_file("a.nc", "whole.nc")
    assert_same_bits(xr.load_dataset("a.nc"), run(ENDS))
    assert "steps_reached" not in whole and not list(Path().glob(".*"))


def test_a_large_file_is_not_copied_for_their_little_room(monkeypatch):
    monkeypatch.setattr(store, "LARGEST_COPIED", 0)
    whole = run(ENDS, output="whole.nc")
    assert whole[["steps_reached", "link_w_reached"]].isnull().to_dataarray().all()
    stopped(0.5, ENDS, output="a.nc")
    run(ENDS, output="a.nc", resume=True)
    assert_same_file("a.nc", "whole.nc")


def test_a_kill_while_they_are_written_leaves_those_of_the_checkpoint(weights, monkeypatch):
    stopped(0.3, ENDS, output="a.nc")
    monkeypatch.setattr(reached, "step_records", lambda shard: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        stopped(0.6, ENDS, output="a.nc", resume=True)
    assert xr.load_dataset("a.nc")["steps_reached"].isnull()
    assert assert_predicts_with("a.nc", weights[2]).attrs["step"] == 2


def test_a_reader_keeps_them_with_their_step_while_the_run_goes_on(weights):
    stopped(0.3, ENDS, output="a.nc")
    with clengine.read("a.nc") as result:
        stopped(0.6, ENDS, output="a.nc", resume=True)
        assert assert_predicts_with(result, weights[2]).attrs["step"] == 2


def test_an_extension_that_stops_keeps_them(weights):
    run(ENDS, output="a.nc")
    stopped(0.5, ENDS | {"learning.epochs": 12}, output="a.nc", resume=True)
    result = xr.load_dataset("a.nc")
    assert result["steps_reached"] >= 6
    np.testing.assert_array_equal(result["link_w_reached"], weights[int(result["steps_reached"])])
