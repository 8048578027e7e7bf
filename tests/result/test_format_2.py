"""A result and a checkpoint of format version 2, which every later version must open.

`format_2/stopped.nc` is the run of `SPEC`, stopped after 6 of its 8 steps. Never write it again.
"""

import shutil
from pathlib import Path

import numpy as np
import pytest
import xarray as xr

import clengine

STORED = Path(__file__).parent / "format_2"
SPEC = {
    "groups": {"input": {"size": 1}, "output": {"size": 1}},
    "energy": {
        "link": {
            "type": "quadratic_coupling",
            "groups": ["input", "output"],
            "edges": [["in", "out"]],
            "w": 0.25,
        },
        "leak": {"type": "integral_leak", "group": "output"},
        "teacher": {"type": "clamp", "group": "output"},
    },
    "dynamics": {"integrator": "block_descent", "duration": 2},
    "data": {"inputs": {"input": [[1]]}, "targets": {"output": [[1]]}},
    "learning": {"rule": "contrastive", "optimizer": {"rate": 0.25}, "epochs": 8},
    "record": {"weights": 4, "trajectories": 4, "evaluate": "train"},
}
LEARNED = 1 - 0.75 ** np.arange(1, 10)
"""The weight by step: the free output is w and the clamped one is 1, so the gradient is w - 1."""


@pytest.mark.parametrize("opened", [clengine.read, xr.open_dataset])
def test_it_opens_whole(opened):
    with opened(STORED / "stopped.nc") as stored:
        result = stored.load().squeeze()
    assert (result.attrs["format_version"], result["status"]) == (2, "interrupted")
    np.testing.assert_array_equal(result["link_w"], [LEARNED[0], LEARNED[4], np.nan])
    assert (result["steps_reached"], result["link_w_reached"]) == (6, LEARNED[6])
    np.testing.assert_allclose(result["loss"][:6], (1 - LEARNED[:6]) ** 2 / 2)
    assert result["output_name"] == "out"


def test_it_predicts_with_the_weights_reached():
    assert clengine.predict(STORED / "stopped.nc", [[1]])["output_v"].item() == LEARNED[6]


def test_its_checkpoint_resumes(caplog):
    shutil.copytree(STORED, ".", dirs_exist_ok=True)
    with caplog.at_level("INFO"):
        result = clengine.run(SPEC, output="stopped.nc", backend="numpy", resume=True)
    assert "Resuming at 75" in caplog.text
    np.testing.assert_array_equal(result["link_w"].squeeze(), LEARNED[::4])
