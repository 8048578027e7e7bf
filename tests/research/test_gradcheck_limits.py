"""Where gradcheck has nothing to compare, it says why."""

import numpy as np
import pytest

import clengine

UNIT = {
    "groups": {"x": {"size": 1}, "y": {"size": 1}},
    "energy": {
        "drive": {"type": "quadratic_coupling", "groups": ["x", "y"], "w": 0.3},
        "leak": {"type": "integral_leak", "group": "y"},
        "teacher": {"type": "teacher_forcing", "group": "y"},
    },
    "dynamics": {"integrator": "block_descent", "duration": 3},
    "data": {"inputs": {"x": [[1]] * 8}, "targets": {"y": [[0.9]] * 8}},
    "learning": {"rule": "equilibrium_propagation", "batch": 8},
}


def gradcheck(changes):
    return clengine.gradcheck(UNIT, set=changes, backend="numpy")


def test_a_schedule_that_suits_only_the_specs_own_batch_is_no_obstacle():
    found = gradcheck({"learning.optimizer.schedule": "0.5 - step"})
    assert found["error"].min() < 1e-5


def test_a_gradient_that_vanishes_gives_no_figures():
    """The free state is 0 whatever the coupling, so only the push makes a signal."""
    pair = {"type": "quadratic_coupling", "groups": ["y", "y"], "w": 0.3}
    changes = {"groups.y.size": 2, "energy.drive": pair, "data.targets.y": [[0.9, 0.5]] * 8}
    changes |= {"groups.y.initial": 1, "learning.rule": "contrastive", "dynamics.duration": 30}
    found = gradcheck(changes)
    assert np.isnan(found["error"]).all()
    assert "a gradient is zero" in found.attrs["remarks"]


def test_specs_without_separate_phases_are_refused_with_the_reason():
    with pytest.raises(clengine.SpecError, match="has no 'learning'"):
        gradcheck({"learning": None})
    rule = {"type": "oscillating", "period": 1, "window": 1}
    with pytest.raises(clengine.SpecError, match=r"learning\.rule.*one unbroken motion"):
        gradcheck({"learning.rule": rule, "learning.batch": 1, "dynamics.integrator": "euler"})
