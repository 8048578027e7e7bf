"""Whole runs against plain NumPy: schedules, momentum, bounds and the unbroken motion."""

import numpy as np
import pytest
from networks import learned, normal, simulate, term

INPUTS, TARGETS, FIRST = normal(3, 2, std=1), np.tanh(normal(3, 1, std=1)), normal(2, 1)


def perceptron(teacher, dynamics, learning, **record):
    return {
        "groups": {"input": {"size": 2}, "output": {"size": 1, "activation": "tanh"}},
        "energy": {
            "drive": term("quadratic_coupling", "input", "output", w=learned(FIRST)),
            "leak": term("integral_leak", "output"),
            "teacher": term(teacher, "output"),
        },
        "dynamics": dynamics,
        "data": {"inputs": {"input": INPUTS}, "targets": {"output": TARGETS}},
        "learning": {"order": "cyclic"} | learning,
        "record": record,
    }


def test_schedules_momentum_bounds_and_scores_follow_the_delta_rule():
    optimizer = {"rate": 0.5, "momentum": 0.6, "schedule": "0.7**epoch"}
    learning = {"rule": "contrastive", "optimizer": optimizer, "epochs": 4}
    spec = perceptron(
        "clamp", {"integrator": "block_descent"}, learning, trajectories="none", evaluate="train"
    )
    spec["groups"]["output"]["gain"] = {"init": 2, "schedule": "1 - 0.5 / (1 + step)"}
    spec["energy"]["drive"]["w"]["bounds"] = [-0.4, 0.4]
    history, m, losses = [np.clip(FIRST, -0.4, 0.4)], 0, []
    for step in range(13):
        errors = np.tanh(2 * (1 - 0.5 / (1 + step)) * INPUTS @ history[-1]) - TARGETS
        losses.append((errors**2).mean() / 2)
        m = 0.6 * m + np.outer(INPUTS[step % 3], errors[step % 3])
        history.append(np.clip(history[-1] - 0.5 * 0.7 ** (step // 3) * m, -0.4, 0.4))
    assert (np.abs(history[1:-1]) == 0.4).any()
    result = simulate(spec)
    np.testing.assert_allclose(result["drive_w"], history[:-1], atol=1e-12)
    np.testing.assert_allclose(result["train_loss"], losses[::3], atol=1e-12)


def test_a_gain_alone_learns_its_closed_form():
    spec = perceptron("clamp", {"integrator": "block_descent"}, {}, trajectories="none")
    spec["groups"]["output"]["gain"] = learned(1)
    spec["energy"]["drive"]["w"] = {"init": 0.5, "learn": False}
    spec["data"] = {"inputs": {"input": [[1, 0]]}, "targets": {"output": [[0.9]]}}
    spec["learning"] = {"rule": "contrastive", "optimizer": {"rate": 5}, "epochs": 200}
    gain = simulate(spec)["output_gain"][-1].item()
    assert gain == pytest.approx(np.arctanh(0.9) / 0.5, abs=1e-3)


def square(time):
    return (1, 2) if time >= 1.5 else (0, -2 / 3)


def sine(time):
    return (1 - np.sin(np.pi * time)) / 2, -np.sin(np.pi * time)


@pytest.mark.parametrize(
    ("options", "wave"),
    [
        ({"duty": 0.25, "tau_s": 3, "tau_w": 5}, square),
        ({"wave": "sine", "tau_s": 3, "tau_w": 5}, sine),
        ({"duty": 0.25, "window": 3}, square),
    ],
)
def test_the_oscillating_teacher_is_one_unbroken_motion(options, wave):
    rule = {"type": "oscillating", "period": 2, "periods_per_pattern": 2, **options}
    learning = {"rule": rule} | ({"optimizer": {"rate": 0.5}} if "window" in options else {})
    euler = {"integrator": {"type": "euler", "dt": 0.25}}
    result = simulate(perceptron("teacher_forcing", euler, learning))
    u, s, w, motion, weights = 0.0, np.zeros(2), FIRST[:, 0], [], []
    for period in range(6):
        x, target = INPUTS[period // 2], TARGETS[period // 2, 0]
        for time in np.arange(0, 2, 0.25):
            (beta, sign), v = wave(time), np.tanh(u)
            motion.append((u, beta))
            u += 0.25 * (-u + x @ w + beta * (target - v))
            if "window" in options:
                s = s + sign * x * v / 24
            else:
                s, w = s + 0.25 * (sign * x * v - s / 3), w + 0.25 * s / 15
        if "window" in options and period % 3 == 2:
            s, w = 0 * s, w + 0.5 * s
        weights.append(w)
    np.testing.assert_allclose(result["drive_w"][1:, :, 0], weights, atol=1e-12)
    found = np.column_stack([result["output_u"], result["trajectory_beta"]])
    np.testing.assert_allclose(found, motion, atol=1e-12)


def test_a_member_that_diverges_reads_nan_from_there_on_and_spares_the_other():
    learning = {"rule": "contrastive", "optimizer": {"rate": 0.1}, "epochs": 10}
    spec = perceptron("clamp", {"integrator": "block_descent"}, learning, trajectories="none")
    spec["groups"]["output"]["activation"] = "identity"
    sweep = {"rate": {"set": "learning.optimizer.rate", "values": [1e30, 0.1]}}
    result = simulate(spec | {"sweep": sweep})
    assert result["status"].values.tolist() == ["diverged", "done"]
    done = result["steps_done"][0].item()
    assert 0 < done < 30
    np.testing.assert_array_equal(np.isnan(result["loss"][0]), np.arange(30) >= done)
    np.testing.assert_allclose(result["drive_w"][1], simulate(spec)["drive_w"], atol=1e-14)
