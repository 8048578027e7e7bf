"""A result and a checkpoint of format version 1, which every later version must open.

`format_1/stopped.nc` is the run of `SPEC`, stopped after 5 of its 8 steps. Never write it again.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import clengine

STORED = Path(__file__).parent / "format_1"
SPEC = {
    "groups": {"input": {"size": 1}, "output": {"size": 1}},
    "energy": {
        "link": {"type": "quadratic_coupling", "groups": ["input", "output"], "w": 0.25},
        "leak": {"type": "integral_leak", "group": "output"},
        "teacher": {"type": "clamp", "group": "output"},
    },
    "dynamics": {"integrator": "block_descent", "duration": 2},
    "data": {"inputs": {"input": [[1]]}, "targets": {"output": [[1]]}},
    "learning": {"rule": "contrastive", "optimizer": {"rate": 0.25, "momentum": 0.5}, "epochs": 8},
    "record": {"metrics": 2, "trajectories": 4, "evaluate": "train"},
    "sweep": {"seed": {"count": 2}},
}


def weights():
    """The free output is w and the clamped one is 1, so the gradient is w - 1."""
    found, momentum = [0.25], 0
    for _ in range(8):
        momentum = 0.5 * momentum + found[-1] - 1
        found.append(found[-1] - 0.25 * momentum)
    return np.array(found)


@pytest.mark.parametrize("opened", [clengine.read, xr.open_dataset])
def test_it_opens_whole(opened):
    with opened(STORED / "stopped.nc") as stored:
        result = stored.load().sel(seed=1).squeeze()
    assert (result.attrs["format_version"], len(result.data_vars)) == (1, 23)
    assert (result["status"], result["steps_done"]) == ("interrupted", 5)
    np.testing.assert_array_equal(result["link_w"], [*weights()[:6], np.nan, np.nan, np.nan])
    free = result["output_v"].sel(phase="free", time=2)
    np.testing.assert_array_equal(free, [weights()[0], weights()[4], np.nan])
    np.testing.assert_allclose(result["train_loss"][:6], (1 - weights()[:6]) ** 2 / 2)


def test_a_spec_can_start_from_it():
    start = {"file": STORED / "stopped.nc", "at": {"seed": 0, "step": 3}}
    result = clengine.run({"from": start, "learning": {"epochs": 0}}, backend="numpy")
    assert result["link_w"].item() == weights()[3]


def test_its_checkpoint_resumes(caplog):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    with caplog.at_level("INFO"):
        result = clengine.run(SPEC, output="stopped.nc", backend="numpy", resume=True)
    assert "Resuming at 62.5%" in caplog.text
    result = result.sel(seed=0).squeeze()
    np.testing.assert_array_equal(result["link_w"], weights())
    losses = (1 - weights()[:8]) ** 2 / 2
    np.testing.assert_allclose(result["loss"], losses.reshape(4, 2).mean(axis=1))


def test_it_extends_and_remembers_who_began_it():
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    options = {"output": "stopped.nc", "backend": "numpy", "resume": True}
    result = clengine.run(SPEC, set={"learning.epochs": 10}, **options)
    np.testing.assert_array_equal(result["link_w"].sel(seed=0).squeeze()[:9], weights())
    assert (result.attrs["format_version"], result.attrs["begun_by"]) == (2, "0.1.0")
    assert Path("stopped.1.nc").read_bytes() == (STORED / "stopped.nc").read_bytes()


# `format_1_thinned` has two runs of this: `done.nc`, and `stopped.nc` after 6 of its 8 steps.
THINNED = SPEC | {
    "groups": {"input": {"size": 1}, "output": {"size": 2}},
    "data": {"inputs": {"input": [[1], [0]]}, "targets": {"output": [[1, 1], [0, 0]]}},
    "learning": {"rule": "contrastive", "optimizer": {"rate": 0.5}, "epochs": 8, "batch": 2},
    "record": {"weights": 4, "trajectories": "none", "evaluate": "train"},
    "sweep": None,
}
LEARNED = 1 - 0.75 ** np.arange(1, 10)
"""Both weights, by step."""


@pytest.fixture
def thinned():
    shutil.copytree(STORED.with_name("format_1_thinned"), ".", dirs_exist_ok=True)


def weight_at(file, step=None):
    start = {"file": file, "at": {} if step is None else {"step": step}}
    result = clengine.run({"from": start, "learning": {"epochs": 0}}, backend="numpy")
    return result["link_w"].values[0, 0, 0]


def test_a_replay_counts_if_the_next_snapshot_bears_it_out(thinned):
    assert weight_at("done.nc", 6) == pytest.approx(LEARNED[6], abs=1e-15)
    other = xr.load_dataset("done.nc")
    other["link_w"][2] += 1e-7  # as other numerics would have it
    other.drop_encoding().to_netcdf("other.nc")
    assert weight_at("other.nc", 3) == pytest.approx(LEARNED[3], abs=1e-15)
    for replay in (
        lambda: weight_at("other.nc", 6),
        lambda: clengine.landscape(other, step=6),
        lambda: clengine.probe(other, jump=9),
    ):
        with pytest.raises(clengine.SpecError, match="differs from the snapshot of step 8"):
            replay()


def test_the_weights_that_it_reached_are_in_its_checkpoint(thinned):
    assert weight_at("stopped.nc") == LEARNED[6]
    assert weight_at("stopped.nc", 5) == pytest.approx(LEARNED[5], abs=1e-15)
    assert clengine.predict("stopped.nc", [[1]])["output_v"][0, 0] == LEARNED[6]
    shutil.rmtree("stopped.nc.checkpoint")
    with pytest.raises(clengine.SpecError, match=r"No later snapshot.*such as 4"):
        weight_at("stopped.nc")
    with pytest.raises(clengine.SpecError, match=r"no final weights.*snapshot=4"):
        clengine.predict("stopped.nc", [[1]])


def test_resuming_migrates_an_unfinished_one_and_leaves_a_finished_one(thinned):
    before = {name: Path(name).read_bytes() for name in ("done.nc", "stopped.nc")}
    done, resumed = (
        clengine.run(THINNED, output=name, backend="numpy", resume=True) for name in before
    )
    xr.testing.assert_identical(done, xr.load_dataset("done.nc"))
    assert [Path(name).read_bytes() for name in ("done.nc", "stopped.1.nc")] == [*before.values()]
    xr.testing.assert_identical(resumed, xr.load_dataset("stopped.nc"))
    assert resumed.attrs["format_version"] == 2
    xr.testing.assert_allclose(resumed[["link_w", "train_loss"]], done[["link_w", "train_loss"]])
    # The accuracy of bits had another meaning.
    np.testing.assert_array_equal(resumed["train_accuracy"], [*[np.nan] * 7, 1, 1])
