"""Resets, Adam, continual updates, imperfect hardware and the gradient check.

One linear unit has `E = u**2 / 2 - w x u + β (u - T)**2 / 2`, so each step can be followed by hand.
"""

import numpy as np
import pytest
import scipy.stats
import xarray as xr
from typer.testing import CliRunner

import clengine
from clengine.cli import app
from clengine.spec import yaml_text

X, T = np.array([1.0, -0.5, 2.0]), np.array([0.5, 0.2, -1.0])
UNIT = {
    "groups": {"x": {"size": 1}, "y": {"size": 1}},
    "energy": {
        "drive": {"type": "quadratic_coupling", "groups": ["x", "y"], "w": 0.3},
        "leak": {"type": "integral_leak", "group": "y"},
        "teacher": {"type": "teacher_forcing", "group": "y"},
    },
    "dynamics": {"integrator": {"type": "euler", "dt": 0.2}, "duration": 0.6, "tolerance": 0},
    "data": {"inputs": {"x": X}, "targets": {"y": T}},
    "learning": {"rule": "contrastive", "optimizer": {"rate": 0.1}, "epochs": 3, "order": "cyclic"},
    "record": {"trajectories": "none"},
}
EXACT = {"dynamics": {"integrator": "block_descent"}}


def weights(changes, backend="numpy"):
    return clengine.run(UNIT, set=changes, backend=backend)["drive_w"].values.squeeze()


def relaxed(u, w, k, beta, steps=3):
    for _ in range(steps):
        u = u + 0.2 * (w * X[k] - u + beta * (T[k] - u))
    return u


@pytest.mark.parametrize(("reset", "batch"), [("previous", 1), ("previous", 3), ("pattern", 2)])
def test_states_are_carried_as_reset_says(reset, batch, backend):
    history, carried = [0.3], np.zeros(3)
    for first in list(range(0, 3, batch)) * 3:
        rows = np.arange(first, min(first + batch, 3))
        place = rows if reset == "pattern" else rows - first
        free, forced = (relaxed(carried[place], history[-1], rows, beta) for beta in (0, 1))
        carried[place] = free if reset == "pattern" else forced
        history.append(history[-1] + 0.1 * np.mean(X[rows] * (forced - free)))
    np.testing.assert_allclose(
        weights({"learning.reset": reset, "learning.batch": batch}, backend), history
    )


@pytest.mark.parametrize("batch", [1, 2])
@pytest.mark.parametrize(("rule", "flow"), [("contrastive", "rate"), ("alternating", "gradient")])
def test_each_phase_goes_on_from_its_own_end(rule, flow, batch, backend):
    history, free, forced = [0.3], np.zeros(batch), np.full(batch, np.nan)
    for first in list(range(0, 3, batch)) * 3:
        rows, w = np.arange(first, min(first + batch, 3)), history[-1]
        place = rows - first
        free[place] = relaxed(free[place], w, rows, 0)
        unlearned = w - 0.1 * np.mean(X[rows] * free[place])
        start = np.where(np.isnan(forced), free, forced)[place]
        forced[place] = relaxed(start, unlearned if rule == "alternating" else w, rows, 1)
        history.append(unlearned + 0.1 * np.mean(X[rows] * forced[place]))
    changes = {"learning.reset": "each_phase", "learning.batch": batch, "dynamics.flow": flow}
    changes["learning.rule"] = {"type": rule, "start": "free"}
    np.testing.assert_allclose(weights(changes, backend), history)


def test_each_phase_is_refused_where_the_way_from_the_free_state_is_the_signal():
    with pytest.raises(clengine.SpecError, match=r"learning\.reset.* Use 'previous'"):
        weights({"learning.reset": "each_phase", "learning.rule": "continual_propagation"})


def test_a_fresh_start_is_drawn_for_each_presentation():
    changes = {
        "groups.y.initial": {"type": "uniform", "low": 1, "high": 3},
        "learning.reset": "fresh",
    }
    changes |= {"data.inputs.x": [0], "data.targets.y": [0], "learning.epochs": 300}
    starts = np.sqrt(2 * clengine.run(UNIT, set=changes, backend="numpy")["loss"].values) / 0.8**3
    assert scipy.stats.kstest(starts, scipy.stats.uniform(1, 2).cdf).pvalue > 0.01


def test_adam_follows_its_definition(backend):
    history, m, s = [0.3], 0, 0
    for count, k in enumerate([0, 1, 2] * 3, 1):
        gradient = -X[k] * (T[k] - history[-1] * X[k]) / 2
        m, s = 0.9 * m + 0.1 * gradient, 0.999 * s + 0.001 * gradient**2
        history.append(
            history[-1] - 0.1 * m / (1 - 0.9**count) / (np.sqrt(s / (1 - 0.999**count)) + 1e-8)
        )
    found = weights(EXACT | {"learning.optimizer": {"type": "adam", "rate": 0.1}}, backend)
    np.testing.assert_allclose(found, history)


@pytest.mark.parametrize("batch", [1, 3])
def test_continual_propagation_updates_after_every_nudged_step(batch, backend):
    history = [0.3]
    for first in list(range(0, 3, batch)) * 3:
        w, rows = history[-1], np.arange(first, first + batch)
        u = relaxed(0, w, rows, 0)
        for _ in range(5):
            before, u = u, relaxed(u, w, rows, 0.5, steps=1)
            w += 0.1 * np.mean(X[rows] * (u - before)) / 0.5
        history.append(w)
    rule = {"type": "continual_propagation", "beta": 0.5, "duration": 1}
    np.testing.assert_allclose(
        weights({"learning.rule": rule, "learning.batch": batch}, backend), history
    )


def test_thermal_noise_gives_the_variance_of_euler_maruyama():
    spec = {
        "groups": {"y": {"size": 4000}, "held": {"of": "y", "units": [0]}},
        "energy": {"leak": {"type": "integral_leak", "group": "y", "tau": 2}},
        "dynamics": {
            "integrator": {"type": "euler", "dt": 0.1},
            "duration": 15,
            "temperature": 0.3,
        },
        "data": {"inputs": {"held": 0.5}},
        "record": {"stride": 149},
    }
    before, last = clengine.run(spec, backend="numpy")["y_v"].values[0, 0, 0, -2:]
    assert last[0] == 0.5
    assert (
        scipy.stats.kstest(last[1:], scipy.stats.norm(0, np.sqrt(0.06 / (1 - 0.95**2))).cdf).pvalue
        > 0.01
    )
    assert abs(np.corrcoef(before[1:], (last - 0.95 * before)[1:])[0, 1]) < 0.05


def test_measurement_noise_reaches_the_rule_and_not_the_metrics():
    changes = EXACT | {
        "learning.epochs": 1,
        "learning.measurement_noise": 0.2,
        "sweep.seed.count": 2000,
    }
    first = clengine.run(UNIT, set=changes, backend="numpy").isel(step=0, snapshot=1)
    expected = scipy.stats.norm(0.3 + 0.1 * (0.5 - 0.3) / 2, 0.1 * 0.2 * np.sqrt(2))
    assert scipy.stats.kstest(first["drive_w"].values.ravel(), expected.cdf).pvalue > 0.01
    np.testing.assert_allclose(first["loss"], 0.2**2 / 2)


def test_the_network_feels_a_quantised_weight_while_small_updates_add_up():
    history = [0.3]
    for k in [0, 1, 2] * 3:
        history.append(
            history[-1] + 0.1 * X[k] * (T[k] - np.round(history[-1] / 0.25) * 0.25 * X[k]) / 2
        )
    np.testing.assert_allclose(weights(EXACT | {"energy.drive.w.quantum": 0.25}), history)


def test_quantised_updates_are_whole_steps_that_are_right_on_average():
    changes = {
        "energy.drive.w.update_quantum": 0.04,
        "sweep.seed.count": 4000,
        "learning.epochs": 1,
    }
    steps = (weights(EXACT | changes)[:, 1] - 0.3) / 0.04
    assert set(np.round(steps, 9)) == {0, 1}
    assert steps.mean() == pytest.approx(0.01 / 0.04, abs=0.02)


def test_mismatch_is_a_fixed_factor_for_each_device():
    changes = {
        "energy.drive.w.mismatch": 0.1,
        "sweep.seed.count": 2000,
        "learning.optimizer.rate": 0,
    }
    loss = clengine.run(UNIT, set=EXACT | changes, backend="numpy")["loss"].values
    np.testing.assert_array_equal(loss[:, 0], loss[:, 3])
    factor = (0.5 - np.sqrt(2 * loss[:, 0])) / 0.3
    assert scipy.stats.kstest(factor, scipy.stats.norm(1, 0.1).cdf).pvalue > 0.01


@pytest.mark.parametrize(
    ("rule", "backend"),
    [
        ({"type": "equilibrium_propagation", "variant": "random_sign"}, "numba"),
        ({"type": "equilibrium_propagation", "variant": "random_sign"}, "jax"),
        ({"type": "oscillating", "period": 2, "window": 1}, "numba"),
    ],
)
def test_all_imperfections_combine_and_every_backend_draws_the_same(rule, backend):
    w = {
        "init": {"type": "normal", "std": 0.3},
        "quantum": 0.01,
        "update_quantum": 0.003,
        "mismatch": 0.1,
    }
    changes = {
        "groups.y.size": 3,
        "data.targets.y": np.outer(T, [1, 0.5, -1]),
        "energy.lateral": {"type": "quadratic_coupling", "groups": ["y", "y"], "w": w},
        "dynamics.temperature": 0.01,
        "learning.measurement_noise": 0.01,
        "learning.rule": rule,
        "sweep.seed.count": 5,
    }
    result = clengine.run(UNIT, set=changes, backend=backend)
    xr.testing.assert_allclose(result, clengine.run(UNIT, set=changes, backend="numpy"), atol=1e-10)
    lateral = result["lateral_w"].values
    np.testing.assert_array_equal(lateral, lateral.swapaxes(-1, -2))
    assert (lateral[:, 0] != lateral[:, -1]).any()


@pytest.mark.parametrize(
    "dynamics", [EXACT["dynamics"], {"integrator": {"type": "euler", "dt": 0.2}, "duration": 20}]
)
def test_a_nudge_that_removes_the_minimum_is_named(dynamics):
    changes = {
        "dynamics": dynamics,
        "learning.rule": {"type": "equilibrium_propagation", "beta": 1.5},
    }
    with pytest.raises(clengine.RunError, match="lost its minimum"):
        weights(changes)


def test_gradcheck_measures_the_known_bias_of_each_variant():
    """Here the estimate is the gradient times 1 / (1 + β), or 1 / (1 - β**2) when centred."""
    beta = np.array([0.2, 0.02, 0.002])
    for variant, bias in (("positive", beta / (1 + beta)), ("centred", beta**2 / (1 - beta**2))):
        rule = {"type": "equilibrium_propagation", "beta": 0.2, "variant": variant}
        found = clengine.gradcheck(UNIT, set=EXACT | {"learning.rule": rule}, backend="numpy")
        np.testing.assert_allclose(found["push"], beta)
        np.testing.assert_allclose(found["error"].sel(parameter="drive_w"), bias, rtol=1e-4)
        assert not found["loose"].any()


def test_gradcheck_says_when_the_tolerance_is_too_loose(tmp_path):
    (tmp_path / "unit.yaml").write_text(yaml_text.write(UNIT))
    loose = [
        "dynamics={integrator: euler, tolerance: 0.003}",
        "learning.rule={type: equilibrium_propagation, variant: positive}",
    ]
    done = CliRunner().invoke(
        app, ["gradcheck", "unit.yaml", "--backend=numpy", *(f"--set={s}" for s in loose)]
    )
    assert done.exit_code == 0
    assert [line.endswith("*") for line in done.output.splitlines()[1:4]] == [False, True, True]
    assert "tolerance is too loose" in done.output


def test_adam_counts_both_updates_of_an_alternating_step():
    w, m, s = 0.3, 0, 0
    for count in (1, 2):
        gradient = w if count == 1 else -(w + T[0]) / 2
        m, s = 0.9 * m + 0.1 * gradient, 0.999 * s + 0.001 * gradient**2
        w -= 0.001 * m / (1 - 0.9**count) / (np.sqrt(s / (1 - 0.999**count)) + 1e-8)
    changes = {"learning.rule": "alternating", "learning.optimizer": "adam"}
    assert weights(EXACT | changes)[1] == pytest.approx(w, abs=1e-12)


def test_a_spike_is_found_in_a_run_with_fresh_starts():
    changes = {"groups.y.initial": {"type": "uniform", "high": 1e-9}, "learning.reset": "fresh"}
    result = clengine.run(UNIT, set=changes, backend="numpy")
    w = result["drive_w"].values.ravel()
    probed = clengine.probe(result, jump=1e-3, starts=2)
    assert probed.attrs["spike_size"] == pytest.approx(abs(relaxed(0, w[3] - w[0], 0, 0)))
