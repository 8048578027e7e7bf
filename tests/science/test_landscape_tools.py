"""probe, landscape, and starting from a result."""

import subprocess
import sys

import numpy as np
import pytest
from networks import DESCENT, learned, network, normal, simulate, symmetric, term
from scipy.optimize import brentq
from typer.testing import CliRunner

import clengine
from clengine.cli import app

EULER = {"integrator": {"type": "euler", "dt": 0.8}, "duration": 24, "tolerance": 1e-9}
# One unit with two basins. Learning tilts them until the start falls into the other one.
BISTABLE = {
    "groups": {"x": {"size": 1, "activation": "tanh"}},
    "energy": {
        "itself": term(
            "quadratic_coupling", "x", "x", diagonal=True, w={"init": 2, "learn": False}
        ),
        "bias": term("bias", "x", b=-0.25),
        "leak": term("integral_leak", "x"),
        "teacher": term("clamp", "x"),
    },
    "dynamics": EULER,
    "data": {"targets": {"x": [[0.9]]}},
    "learning": {"rule": "contrastive", "optimizer": {"rate": 0.03}, "epochs": 8},
    "record": {"weights": "ends", "trajectories": "none"},
}


def basin(b, side):
    return brentq(lambda v: np.tanh(2 * v + b) - v, 0.7 * side, side)


@pytest.fixture(scope="module")
def tilted(tmp_path_factory):
    path = tmp_path_factory.mktemp("results") / "tilted.nc"
    sweep = {"rate": {"set": "learning.optimizer.rate", "values": [0.03, 0.001]}}
    simulate(BISTABLE | {"sweep": sweep}, output=path)
    return path


def test_a_probe_finds_the_spike_and_both_basins_before_it(tilted):
    biases = [-0.25]
    while biases[-1] < 0:
        biases.append(biases[-1] + 0.03 * (0.9 - basin(biases[-1], -1)))
    probed = clengine.probe(tilted, at={"rate": 0.03}, starts=2000)
    assert (probed.attrs["step"], probed.attrs["spike_step"]) == (len(biases) - 2, len(biases) - 1)
    b = biases[-2]
    v = np.array([basin(b, -1), basin(b, 1)])
    np.testing.assert_allclose(probed["x_v"][:, 0], v, atol=1e-6)
    energy = -(v**2) - b * v + v * np.arctanh(v) + np.log1p(-(v**2)) / 2
    np.testing.assert_allclose(probed["energy"], energy, atol=1e-7)
    ridge = brentq(lambda u: 2 * np.tanh(u) + b - u, -0.5, 0.5)
    below = (normal(100_000, std=0.1) < ridge).mean()
    np.testing.assert_allclose(probed["share"], [below, 1 - below], atol=0.04)
    assert probed["usual"].values.tolist() == [True, False]


def test_the_command_reports_a_spike_or_else_the_last_step(tilted):
    spiking = CliRunner().invoke(app, ["probe", str(tilted), "--at", "rate=0.03"])
    assert "first spike is at step 5" in spiking.output
    assert "at step 4: 2 attractor(s)" in spiking.output
    calm = CliRunner().invoke(app, ["probe", str(tilted), "--at", "rate=0.001", "--spread", "0.01"])
    assert "spike" not in calm.output
    assert "at step 8: 1 attractor(s)" in calm.output


@pytest.mark.parametrize(
    ("arguments", "reason"),
    [
        ([], "choose one 'rate'"),
        (["--at", "rte=0.03"], "Did you mean 'rate'"),
        (["--at", "0.03"], "name=label"),
        (["--at", "rate=0.03", "--step", "9"], "from 0 to 8"),
        (["--at", "rate=0.03", "--pattern", "1"], "from 0 to 0"),
        (["--at", "rate=0.03", "--starts", "0"], "starts"),
        (["--at", "rate=0.03", "--spread", "nan"], "above 0"),
    ],
)
def test_the_command_refuses_bad_choices(tilted, arguments, reason):
    outcome = CliRunner().invoke(app, ["probe", str(tilted), *arguments])
    assert outcome.exit_code == 2
    assert reason in outcome.output


def test_help_imports_nothing_heavy():
    code = (
        "import sys; from clengine.cli import app; app(['--help'], standalone_mode=False);"
        "sys.exit(bool({'numba', 'xarray'} & sys.modules.keys()))"
    )
    assert b"probe" in subprocess.check_output([sys.executable, "-c", code])


def test_a_probe_sees_an_annealed_gain_as_it_was_at_the_step():
    settings = {"groups.x.gain": {"init": 1, "schedule": "0.2 + 0.1 * epoch"}}
    result = simulate(BISTABLE, set=settings)
    counts = [clengine.probe(result, step=k, spread=1).sizes["attractor"] for k in (0, 8)]
    assert counts == [1, 2]


def test_starts_that_diverge_are_not_attractors():
    spec = {
        "groups": {"x": {"size": 1}},
        "energy": {"hill": term("site", "x", formula="v**2 / 2 - v**4 / 4")},
        "dynamics": EULER,
    }
    probed = clengine.probe(simulate(spec), starts=1000, spread=1)
    np.testing.assert_allclose(probed["x_v"], [[0]], atol=1e-6)
    assert probed["share"].item() == pytest.approx(0.683, abs=0.05)
    assert probed.attrs["unsettled"] == round(1000 * (1 - probed["share"].item()))


def recurrent(**optimizer):
    spec = network(
        DESCENT | {"tolerance": 1e-6},
        lateral=term("quadratic_coupling", "hidden", "hidden", w=learned(symmetric(3))),
        bias=term("bias", ["hidden", "output"]),
    )
    learning = {"rule": "contrastive", "optimizer": {"rate": 0.3, **optimizer}, "epochs": 4}
    return spec | {"learning": learning}


@pytest.fixture(scope="module")
def trained():
    return simulate(recurrent(), set={"record.evaluate": "train"})


def test_a_line_between_two_steps_ends_at_their_scores(trained):
    line = clengine.landscape(trained, 8, step=2, offsets=[0, 0.5, 1])
    for name in ("contrast", "loss"):
        np.testing.assert_allclose(line[name][::2], trained[f"train_{name}"][[1, 4]], atol=1e-12)


def test_a_plane_has_the_contrast_of_runs_from_those_weights(trained):
    x, y = {"drive_w": normal(2, 3, seed=1)}, {"lateral_w": 0.1}
    plane = clengine.landscape(trained, x, y, step=0, offsets=np.linspace(-1, 1, 21), pattern=0)
    moved = {
        "energy.drive.w": normal(2, 3) + x["drive_w"],
        "energy.lateral.w": symmetric(3) - 0.05 * (1 - np.eye(3)),
        "learning": {"rule": "contrastive", "order": "cyclic"},
    }
    expected = simulate(recurrent(), set=moved)["contrast"][0].item()
    assert plane["contrast"].sel(x=1, y=-0.5).item() == pytest.approx(expected, abs=1e-12)


def test_a_convex_energy_has_one_attractor_and_no_negative_contrast(trained):
    assert clengine.probe(trained, step=0, pattern=1, spread=3)["share"].values.tolist() == [1]
    contrast = clengine.landscape(trained, "random", "random", step=0, offsets=[-0.1, 0.1])
    assert len(np.unique(contrast["contrast"])) == 4
    assert contrast["contrast"].min() > 0


@pytest.mark.parametrize(
    ("direction", "reason"),
    [
        ({"drive": 1}, "Did you mean 'drive_w'"),
        ({"drive_w": [1, 2]}, "shape"),
        ({"lateral_w": np.triu(np.ones((3, 3)), 1)}, "symmetric"),
        ("steepest", "expected 'random'"),
    ],
)
def test_a_bad_direction_is_refused(trained, direction, reason):
    with pytest.raises(clengine.SpecError, match=reason):
        clengine.landscape(trained, direction)


@pytest.mark.parametrize("momentum", [0, 0.5])
def test_a_spec_starts_from_weights_between_the_snapshots_of_a_result(momentum):
    spec = recurrent(momentum=momentum, schedule="0.9**step")
    simulate(spec | {"sweep": {"seed": {"count": 3}}}, set={"record.weights": 3}, output="thin.nc")
    whole = simulate(spec | {"seed": 2})
    start = {"file": "thin.nc", "at": {"seed": 2, "step": 5}}
    resumed = simulate({"from": start, "learning": {"epochs": 0}})
    for name in ("drive_w", "lateral_w", "readout_w", "bias_hidden_b", "bias_output_b"):
        np.testing.assert_allclose(resumed[name][0], whole[name].sel(snapshot=5), atol=1e-12)
