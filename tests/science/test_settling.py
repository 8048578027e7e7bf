"""A phase counts as settled only near its end state, and the summary tells when that matters."""

import numpy as np
import pytest
from small import last, one_unit, run

import tiny

DIVIDER = """
groups: {ends: {size: 2}, x: {size: 1, initial: 0.4}}
energy: {wires: {type: resistor, groups: [ends, x]}}
data: {inputs: {ends: [[0, 1]]}}
record: {stride: 1000000000}
"""
PAIR = """
groups: {n: {size: 5}, ends: {of: n, units: [0, 4]}}
energy:
  wires: {type: resistor, groups: [n, n], edges: [[0, 1], [1, 2], [2, 3], [3, 4]]}
data: {inputs: {ends: [[9, 0]]}}
dynamics: {integrator: block_descent}
"""


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize("integrator", ["auto", "rk4"])
@pytest.mark.parametrize("conductance", [1e-6, 1e-12])
def test_a_slow_unit_is_not_a_settled_one(dtype, integrator, conductance, caplog):
    settings = f"dtype={dtype}", f"energy.wires.g={conductance}"
    result = run(DIVIDER, *settings, f"dynamics.integrator={integrator}")
    assert result["trajectory_unconverged"] == 1
    assert result["trajectory_residual"] == pytest.approx(0.2 * conductance, rel=1e-3)
    assert "100% of the patterns ended far from settled" in caplog.text


@pytest.mark.parametrize("dtype", ["float64", "float32"])
@pytest.mark.parametrize(
    ("conductance", "dynamics"),
    [(1e-6, "{duration: 1e8}"), (1e9, "{}"), (1e-12, "{integrator: newton}")],
)
def test_it_settles_in_any_units(dtype, conductance, dynamics, caplog):
    settings = f"dtype={dtype}", f"energy.wires.g={conductance}", f"dynamics={dynamics}"
    result = run(DIVIDER, *settings)
    assert last(result, "x_v") == pytest.approx(0.5, abs=1e-5)
    assert result["trajectory_unconverged"] == 0
    assert not caplog.text


@pytest.mark.parametrize("start", ["0", "[0, 3, 1, 2, 0]"])
def test_two_tied_nodes_that_creep_under_descent(start):
    settings = "energy.wires.g=[1e-4, 1e6, 1e-4, 1e-4]", f"groups.n.initial={start}"
    assert run(PAIR, *settings)["trajectory_unconverged"] == 1
    solved = run(PAIR, *settings, "dynamics.integrator=newton")
    np.testing.assert_allclose(last(solved, "n_v"), [9, 6, 6, 3, 0], atol=1e-7)
    assert solved["trajectory_unconverged"] == 0


@pytest.mark.parametrize("integrator", ["auto", "rk4", "block_descent", "newton"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_a_start_at_the_end_state_is_settled(integrator, dtype):
    spec = one_unit("(3 * v - 1)**2 / 9 + v**4 / 4 - v / 27", 1 / 3)
    result = run(spec, f"dynamics.integrator={integrator}", f"dtype={dtype}")
    assert result["trajectory_unconverged"] == 0
    assert last(result, "x_v") == pytest.approx(1 / 3, abs=1e-6)


@pytest.mark.parametrize("integrator", ["auto", "{type: euler, dt: 0.2}"])
@pytest.mark.parametrize("weight", [1, 0.1])
def test_a_faint_nudge_reaches_the_first_of_many_layers(integrator, weight):
    """The output is the product of the weights, so backpropagation gives the gradient."""
    layers = "".join(f"  layer{k}: {{w: {weight}}}\n" for k in range(1, 8))
    spec = f"""
model: {{type: predictive_coding, sizes: {[1] * 8}, prediction: drive + b}}
energy:
{layers}
dynamics: {{integrator: {integrator}, duration: 2000, tolerance: 1e-4}}
data: {{inputs: {{input: [[1]]}}, targets: {{output: [[2]]}}}}
learning: {{rule: {{type: equilibrium_propagation, variant: positive, beta: 1e-5}}}}
record: {{trajectories: none}}
"""
    change = np.diff(run(spec)["layer1_w"].values.ravel()) / 0.01
    assert change == pytest.approx((2 - weight**7) * weight**6, rel=0.02)


def test_the_residual_is_below_the_tolerance_where_a_phase_has_settled():
    sweep = "sweep.tolerance={set: dynamics.tolerance, values: [0, 1e-2, 1e-5, 1e-9]}"
    result = run(one_unit("1e3 * (v - 50)**2 / 1e4"), sweep, "dynamics.duration=300")
    residual = result["trajectory_residual"].values.ravel()
    assert (residual[1:] < [1e-2, 1e-5, 1e-9]).all() and residual[0] < 1e-12
    assert residual[1] > 1e-5
    assert not result["trajectory_unconverged"].any()


def test_the_summary_mentions_only_misses_that_matter():
    def summary(duration):
        dynamics = f"--set=dynamics={{integrator: rk4, duration: {duration}, tolerance: 1e-12}}"
        return tiny.command("run", tiny.write(), dynamics, "-o", f"{duration}.nc").output

    assert "100% of the patterns ended far from settled, with a residual of up to" in summary(1)
    assert "Raise dynamics.duration" in summary(2)
    assert "settled" not in summary(25)
    assert tiny.clengine.read("25.nc")["unconverged"].sum() > 0
