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
