"""Which targets have an accuracy, what counts as right, and runs without targets."""

from dataclasses import replace

import numpy as np
import pytest
import sympy
import xarray as xr

import clengine
from clengine.system.symbols import TARGET, V
from tiny import command, write

HEBB = """
from clengine.plugin import Phase, Rule, hookimpl

class Hebb(Rule):
    def phases(self):
        return [Phase("free", weight=1)]

@hookimpl
def clengine_rules():
    return {"hebb": Hebb}
"""


def copying(answers, targets, **data):
    """A network whose free answers are its inputs."""
    size = np.shape(answers)[-1]
    return {
        "groups": {"x": {"size": size}, "y": {"size": size}},
        "energy": {
            "link": {"type": "quadratic_coupling", "groups": ["x", "y"], "w": np.eye(size)},
            "leak": {"type": "integral_leak", "group": "y"},
            "teacher": {"type": "teacher_forcing", "group": "y"},
        },
        "dynamics": {"integrator": "block_descent", "duration": 2},
        "data": {"inputs": {"x": answers}, "targets": {"y": targets}, **data},
        "learning": {"rule": "contrastive", "epochs": 0},
        "record": {"evaluate": "train", "trajectories": "none"},
    }


def scored(answers, targets, **data):
    return clengine.run(copying(answers, targets, **data), backend="numpy")


HOT = np.eye(3)[[0, 1, 2, 0, 1, 2]]
CLASSES = {
    "one-hot": ([[3, 1], [3, 1], [0, 1], [-2, -1]], [[1, 0], [0, 1], [0, 1], [0, 1]], 3 / 4),
    "a tie of units": ([[1, 1], [1, 1], [2, 1]], [[1, 0], [0, 1], [1, 0]], 1 / 3),
    "a tie among the losers": ([[1, 0, 0], [1, 1, 0]], [[1, -1, -1], [-1, 1, -1]], 1 / 2),
    "two labels": ([[0.1], [-0.1], [5], [0]], [[0.9], [0.9], [0.9], [-0.9]], 2 / 4),
    "three labels": ([[0.4], [1.4], [9], [0.5], [1.5], [1]], [[0], [1], [2]] * 2, 3 / 6),
    "bits": ([[0.9, 0.1]] * 4, [[0, 0], [1, 0], [1, 0], [0, 1]], 2 / 4),
    "a tie of a bit": ([[1, 0.5], [0.7, 0.6], [0, 0]], [[1, 1], [1, 1], [0, 0]], 2 / 3),
    "a bit that is never on": ([[1, 1, 0.6], [0, 0, 0]], [[1, 1, 0], [0, 0, 0]], 1 / 2),
    "bits after many one-hot rows": (
        [[1, 0], [0, 1]] * 200 + [[0.9, 0.1]],
        [[1, 0], [0, 1]] * 200 + [[1, 1]],
        400 / 401,
    ),
    "one-hot, with each unit scaled": (HOT + 5, HOT * [1, 2, 3], 1),
}


@pytest.mark.parametrize("case", CLASSES)
def test_the_accuracy_of_classes(case):
    answers, targets, expected = CLASSES[case]
    assert scored(answers, targets)["train_accuracy"].item() == pytest.approx(expected)


REGRESSIONS = {
    "one unit": np.linspace(0, 1, 30)[:, None],
    "few rows": [[0.1], [0.2], [0.4]],
    "several units": [[0.1, 0.2], [0.3, 0.4]],
    "one row": [[0.1, 0.3]],
    "a constant": [[1.0], [1.0]],
    "many rows that start with two values": np.r_[[0, 1] * 200, np.linspace(0, 1, 50)][:, None],
    "many whole numbers": np.arange(300)[:, None] % 60,
}


@pytest.mark.parametrize("case", REGRESSIONS)
def test_a_regression_has_no_accuracy(case):
    result = scored(REGRESSIONS[case], REGRESSIONS[case])
    assert result["train_loss"].item() == 0 and "train_accuracy" not in result
    assert set(clengine.landscape(result, offsets=[0])) == {"loss", "contrast"}


def test_the_test_rows_have_a_say():
    test = {"inputs": {"x": [[0.3], [0.6]]}, "targets": {"y": [[0.3], [0.6]]}}
    assert "train_accuracy" not in scored([[0], [1]], [[0], [1]], test=test)


def test_a_sweep_has_an_accuracy_only_in_the_members_with_classes():
    values = {"classes": [[0], [1], [1]], "numbers": [[0], [1], [0.5]]}
    sweep = {"sweep.kind": {"set": "data.targets.y", "values": values}}
    result = clengine.run(copying([[0], [1], [0]], 0), set=sweep, backend="numpy")
    np.testing.assert_allclose(result["train_accuracy"].squeeze(), [2 / 3, np.nan])


def test_each_member_is_judged_by_the_numbers_in_its_own_loss():
    sweep = {"sweep.gamma": {"set": "energy.teacher.gamma", "values": [0.25, 2]}}
    checked = clengine.check(copying([[0.1], [1.9]], [[0], [1]]), set=sweep)
    (cohort,) = checked.job.cohorts
    (gamma,) = (n for n in cohort.setup.bindings.numbers if n.name == "energy.teacher.gamma")
    for system in (cohort.system, *(setup.system for setup, _ in cohort.parts)):
        loss = sympy.Pow(gamma * V - TARGET, 2)
        system.groups["y"] = replace(system.groups["y"], loss=loss)
    accuracy = clengine.run(checked, backend="numpy")["train_accuracy"]
    assert accuracy.values.ravel().tolist() == [0.5, 1]


def test_a_run_without_targets_has_no_loss():
    spec = copying([[1.0], [2.0]], None)
    del spec["data"]["targets"], spec["energy"]["teacher"]
    spec["energy"]["link"]["w"] = 1
    spec["learning"] = {"rule": "hebb", "epochs": 2, "order": "cyclic"}
    spec["sweep"] = {"seed": {"count": 2}}
    given = [write(str(spec), "a.yaml"), "--plugin", write(HEBB, "hebb.py"), "--backend=numpy"]
    command("run", *given, "-o", "a.nc", "--set=learning.epochs=1")
    done = command("run", *given, "-o", "a.nc", "--resume")
    assert "energy" in done.stdout and "loss" not in done.stdout
    result = xr.load_dataset("a.nc").sel(seed=0)
    assert [name for name in result if "loss" in name or "accuracy" in name] == []
    assert result["energy"][0] == -0.5 and result["train_contrast"].notnull().all()
    assert list(clengine.landscape(result, offsets=[0], plugins=["hebb.py"])) == ["contrast"]
    assert clengine.probe(result, starts=2, plugins=["hebb.py"]).attrs["step"] == 4
    assert clengine.plot("a.nc").axes[0].get_ylabel() == "energy"
