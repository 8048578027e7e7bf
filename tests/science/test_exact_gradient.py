"""`recurrent_backprop` against finite differences of the cost at settled states."""

import numpy as np
import pytest
import yaml
from networks import SPECS
from scipy.optimize import root

import clengine

EXACT = {"learning.rule": {"type": "recurrent_backprop"}, "learning.reset": "initial"}
SETTLED = {"dtype": "float64", "dynamics.tolerance": 1e-13, "dynamics.duration": 2000}
DIRECTED = yaml.safe_load("""
    groups: {x: {size: 2}, h: {size: 3, activation: tanh}, y: {size: 2, activation: tanh}}
    energy:
      drive: {type: directed_coupling, groups: [x, h], w: {type: normal}}
      lateral: {type: directed_coupling, groups: [h, h], w: {type: normal, std: 0.4}}
      readout: {type: directed_coupling, groups: [h, y], w: {type: normal}}
      leak: {type: integral_leak, group: [h, y]}
      cost: {type: teacher_forcing, group: y}
    dynamics: {integrator: {type: euler, dt: 0.5}, duration: 300, tolerance: 1.0e-13}
    data: {inputs: {x: [[1, -0.5], [0.3, 0.8]]}, targets: {y: [[0.5, 0], [-0.2, 0.4]]}}
    learning: {rule: recurrent_backprop, batch: 2}
    """)
OWN = {
    "images": """
        model: {type: convolutional, shape: [7, 7], channels: [2, 2], kernel: 2, outputs: 3}
        groups: {hidden1: {activation: sigmoid}, hidden2: {activation: sigmoid}}
        fields: {share: softmax(hidden2)}
        energy: {spread: {type: site, group: share, formula: 0.2 * v**2}}
        dynamics: {integrator: {type: euler, dt: 0.5}}
        data: {inputs: {input: IMAGE}, targets: {output: [[0, 1, 0]]}}
        """,
    "saturated and bounded": """
        groups:
          x: {size: 2}
          h: {size: 5, activation: relu, bounds: [null, 0.6]}
          y: {size: 2, gain: {init: 1.2, learn: true}}
        energy:
          drive:
            type: quadratic_coupling
            groups: [x, h]
            w: [[1, -1, 0.3, 0.2, 0.1], [0, 0, 0, 0.3, -0.9]]
          inner: {type: quadratic_coupling, groups: [h, h], diagonal: true}
          out: {type: projection, groups: [h, y], formula: (v - tanh(drive))**2 / 2}
          bias: {type: bias, group: y, b: {init: 0.1, mismatch: 0.3}}
          leak: {type: integral_leak, group: [h, y], tau: {learn: true}}
          cost: {type: teacher_forcing, group: y, gamma: {learn: true}}
        dynamics: {integrator: {type: euler, dt: 0.3}}
        data: {inputs: {x: [[1, 0.5]]}, targets: {y: [[0.5, -0.3]]}}
        """,
}


def check_along_a_direction(spec, settings, backend="numpy"):
    net = clengine.Network(spec, set=settings, backend=backend)
    rows = vars(net.data.train.taken(slice(2)))
    random = np.random.default_rng(0)
    for name, gradient in net.gradient(**rows).items():
        start = np.array(net.parameters[name])
        direction = gradient * random.uniform(0.5, 1.5) + np.abs(gradient).max() * (start != 0)
        direction /= np.linalg.norm(direction)
        moved = {name: start + np.multiply.outer([1e-5, -1e-5], direction)}
        up, down = net.cost(**rows, parameters=moved)["cost"]
        # Each of two entries that are one number has the whole of its gradient.
        is_mirrored = start.ndim == 2 and np.array_equal(start, start.T)
        slope = (gradient * direction)[np.triu_indices(len(start)) if is_mirrored else ...].sum()
        assert slope == pytest.approx((up - down) / 2e-5, rel=1e-4, abs=1e-9), name


@pytest.mark.parametrize("name", OWN)
def test_fields_saturation_and_bounds(name):
    image = np.random.default_rng(0).normal(size=(1, 49)).tolist()
    check_along_a_direction(
        yaml.safe_load(OWN[name].replace("IMAGE", str(image))), EXACT | SETTLED, "numba"
    )


@pytest.mark.parametrize("name", ["allostery", "springs", "lagrange", "boltzmann"])
def test_shipped_specs(name):
    """Edges and subsets, components, an action, and a clamp."""
    settings = EXACT | SETTLED | {"sweep": None}
    if name != "boltzmann":
        settings["dynamics.duration"] = 30
    check_along_a_direction(SPECS / f"{name}.yaml", settings)


@pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])
def test_stated_forces_against_scipy(backend):
    net = clengine.Network(DIRECTED, backend=backend)
    p = {name: np.array(values) for name, values in net.parameters.items()}
    rows, targets = DIRECTED["data"]["inputs"]["x"], DIRECTED["data"]["targets"]["y"]

    def cost():
        total = 0
        for x, target in zip(rows, targets, strict=True):
            drive = x @ p["drive_w"]
            u = root(lambda u, d=drive: d + np.tanh(u) @ p["lateral_w"] - u, drive, tol=1e-14).x
            total += ((np.tanh(np.tanh(u) @ p["readout_w"]) - target) ** 2).sum() / 2
        return total / len(rows)

    for name, gradient in net.gradient(rows, targets).items():
        for place in np.ndindex(gradient.shape):
            if name == "lateral_w" and place[0] == place[1]:
                assert gradient[place] == 0
                continue
            p[name][place] += 1e-6
            up = cost()
            p[name][place] -= 2e-6
            assert gradient[place] == pytest.approx((up - cost()) / 2e-6, abs=1e-8)
            p[name][place] += 1e-6


def test_an_adjoint_that_runs_out_of_time_is_counted():
    def misses(duration):
        settings = {"learning.rule": {"type": "recurrent_backprop", "duration": duration}}
        return float(clengine.run(DIRECTED, set=settings, backend="numpy")["unconverged"][0])

    assert (misses(0.5), misses(20)) == (2, 0)


ANGLES = {
    "sweep": None,
    "learning.rule": {"type": "equilibrium_propagation", "beta": 0.5, "variant": "positive"},
    "learning.order": "cyclic",
    "learning.epochs": 2,
    "learning.reset": "previous",
    "record.trajectories": "none",
}


def test_recorded_angles_are_those_of_the_two_gradients_and_change_nothing(tmp_path):
    spec = SPECS / "xor.yaml"
    plain = clengine.run(spec, set=ANGLES)
    result = clengine.run(spec, set=ANGLES | {"record.gradient_angle": 3})
    assert result["angle_step"].values.tolist() == [0, 3, 6]
    for name in ("drive_w", "loss"):
        np.testing.assert_allclose(result[name], plain[name], rtol=1e-12)
    own, exact = (
        clengine.Network(spec, set=ANGLES | each, backend="numpy") for each in ({}, EXACT)
    )
    rows = vars(own.data.train.taken(slice(1)))
    a, b = (each.gradient(**rows)["drive_w"].ravel() for each in (own, exact))
    angle = np.degrees(np.arccos(a @ b / np.linalg.norm(a) / np.linalg.norm(b)))
    assert angle > 0.1
    assert result["drive_w_angle"][0] == pytest.approx(angle, rel=1e-6)
    output, settings = tmp_path / "angles.nc", ANGLES | {"record.gradient_angle": 3}
    clengine.run(spec, set=settings | {"learning.epochs": 1}, output=output).close()
    extended = clengine.run(spec, set=settings, output=output, resume=True)
    np.testing.assert_array_equal(extended["drive_w_angle"], result["drive_w_angle"])


def test_gradcheck_compares_all_entries_at_a_stored_step():
    settings = ANGLES | {"learning.reset": "initial", "record.gradient_angle": 4}
    result = clengine.run(SPECS / "xor.yaml", set=settings, backend="numpy")
    found = clengine.gradcheck(result, at={"step": 4}, patterns=1, backend="numpy")
    row = found.sel(parameter="drive_w").isel(push=0)
    assert row["entries"] == result["drive_w"][0].size
    assert row["angle"] == pytest.approx(float(result["drive_w_angle"][1]), rel=1e-3)
    assert row["angle"] != pytest.approx(float(result["drive_w_angle"][0]), rel=1e-3)


def test_an_angle_needs_a_loss():
    settings = {"learning.rule": "local", "record.gradient_angle": 1}
    spec = {
        "groups": {"x": {"size": 1}},
        "energy": {"leak": {"type": "integral_leak", "group": "x"}},
    }
    spec["energy"]["bias"] = {"type": "bias", "group": "x", "b": {"update": "free(v)"}}
    with pytest.raises(clengine.SpecError, match="no loss, and so no gradient"):
        clengine.check(spec, set=settings)
