"""A linear network whose free answer is `x @ link_w`, for the tests of going back into a run."""

import copy

import numpy as np
import pytest

import clengine

ROWS = np.array([[1.0, 1.0], [4.0, 0.0]])
SPEC = {
    "groups": {"x": {"size": 2}, "y": {"size": 1}},
    "energy": {
        "link": {"type": "quadratic_coupling", "groups": ["x", "y"], "w": 0.1},
        "leak": {"type": "integral_leak", "group": "y"},
        "teacher": {"type": "teacher_forcing", "group": "y"},
    },
    "dynamics": {"integrator": "block_descent", "duration": 2},
    "data": {"inputs": {"x": [[1.0, 0.5], [0.0, 2.0]]}, "targets": {"y": [[1.0], [2.0]]}},
    "learning": {"rule": "contrastive", "optimizer": {"rate": 0.1}, "batch": 2, "epochs": 6},
    "record": {"weights": 1, "trajectories": "none"},
}


def spec():
    return copy.deepcopy(SPEC)


def run(changes=None, source=SPEC, **options):
    return clengine.run(source, set=changes or {}, backend="numpy", **options)


def start(file, step=None, changes=None, **laid_over):
    """The first values of a run that starts from a result."""
    source = {"from": {"file": file, "at": {} if step is None else {"step": step}}, **laid_over}
    return run({"learning.epochs": 0, **(changes or {})}, source).isel(snapshot=0)


def stopped(share, changes=None, **options):
    """What Ctrl-C leaves once this share is done, if there is no `output`."""

    def progress(done, loss):
        if done >= share:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        run(changes, progress=progress, **options)
    return caught.value.result


def assert_predicts_with(result, weights, **options):
    found = clengine.predict(result, ROWS, **options)
    np.testing.assert_allclose(found["y_v"], ROWS @ np.asarray(weights), rtol=1e-12)
    return found
