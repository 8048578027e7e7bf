"""What is not a result never ends as done, and the message names the term or the step."""

import numpy as np
import pytest
from small import failure, last, one_unit, run

LINEAR = """
groups: {x: {size: 1}, y: {size: 1}}
energy:
  link: {type: quadratic_coupling, groups: [x, y], w: 0.5}
  leak: {type: integral_leak, group: y}
  teacher: {type: teacher_forcing, group: y}
dynamics: {integrator: block_descent}
data: {inputs: {x: [[1]]}, targets: {y: [[1]]}}
learning: {rule: equilibrium_propagation, optimizer: {rate: 5}, epochs: 30}
"""
# The stiffness of the unit is its input, so a large input makes the step unstable.
PENDULUM = """
groups: {k: {size: 1}, x: {size: 1, initial: 0.3}}
energy:
  well: {type: pair, groups: [k, x], formula: -vi * cos(vj)}
  bias: {type: bias, group: x}
  teacher: {type: teacher_forcing, group: x}
dynamics: {integrator: rk4, duration: 20}
learning: {rule: contrastive, epochs: 3, order: cyclic}
record: {trajectories: none}
"""


@pytest.mark.parametrize("integrator", ["auto", "rk4", "block_descent", "newton"])
def test_a_force_without_a_direction(integrator, backend):
    spec = """
groups: {bead: {size: 3, components: 2}}
energy: {chain: {type: spring, groups: [bead, bead], edges: [[0, 1], [1, 2]]}}
"""
    message, result = failure(spec, f"dynamics.integrator={integrator}", backend=backend)
    assert "'chain'" in message and result["status"] == "diverged"
    assert np.isnan(last(result, "bead_v")).all()


@pytest.mark.parametrize("integrator", ["euler", "heun", "rk4"])
@pytest.mark.parametrize("tolerance", [0, 1e-8])
def test_an_unstable_step_that_stays_finite(integrator, tolerance):
    """These give cycles, false fixed points and chaos. Each must fail, and each stable one pass."""
    spec = """
groups: {x: {size: 1}}
energy: {well: {type: site, group: x, formula: -k * cos(v), parameters: {k: 1}}}
sweep:
  k: {set: energy.well.parameters.k, values: [5, 15, 19, 30, 35, 45, 60, 100, 300]}
  start: {set: groups.x.initial, values: [0.3, 1, 2.5]}
record: {stride: 1000}
"""
    result = run(spec, f"dynamics={{integrator: {integrator}, tolerance: {tolerance}}}")
    is_at_a_minimum = np.cos(result["x_v"].isel(time=-1).squeeze()) > 1 - 1e-12
    np.testing.assert_array_equal(result["status"] == "done", is_at_a_minimum)
    assert (result["status"].sel(k=[5, 15]) == "done").all() and not is_at_a_minimum.all()


def test_an_unstable_step_is_named():
    message, _ = failure(one_unit("-35 * cos(v)", 0.3), "dynamics.integrator=rk4")
    assert "dt = 0.1 is unstable" in message and "'well'" in message


def test_a_fixed_step_may_chatter_at_a_kink(caplog):
    result = run(one_unit("abs(v)", 1.003), "dynamics.integrator={type: euler, dt: 0.01}")
    assert abs(last(result, "x_v")) < 0.01 and result["trajectory_unconverged"] == 1
    assert not caplog.text


def test_steps_that_crawl_along_a_kink_have_collapsed():
    """None of them is rejected: each ends where it began, on the same side."""
    spec = """
groups: {a: {size: 1, initial: 1.4}, b: {size: 1, initial: 0.6}}
energy:
  tie: {type: pair, groups: [a, b], formula: abs(vi - vj)}
  leak: {type: site, group: [a, b], formula: v**2 / 2}
dynamics: {integrator: tsit5}
"""
    assert "collapsed" in failure(spec)[0]


@pytest.mark.parametrize("integrator", ["tsit5", "scipy", "{type: scipy, method: LSODA}"])
@pytest.mark.parametrize("formula", ["abs(v)", "-v**3 / 3"])
def test_an_adaptive_step_that_collapses(integrator, formula):
    """At time 1 the first sticks to its kink, and the second is infinite."""
    dynamics = f"dynamics={{integrator: {integrator}, duration: 1000}}"
    message, result = failure(one_unit(formula), dynamics)
    assert "'well'" in message
    known = result["x_v"].squeeze().dropna("time")["time"]
    assert 0.9 <= known.max() <= 1


@pytest.mark.parametrize("integrator", ["auto", "rk4", "block_descent", "newton"])
@pytest.mark.parametrize("formula", ["-v**2 / 4", "-v**3 / 3"])
def test_an_energy_without_a_minimum(integrator, formula):
    message, result = failure(one_unit(formula), f"dynamics.integrator={integrator}")
    assert "no minimum" in message and result["status"] == "diverged"


@pytest.mark.parametrize("integrator", ["auto", "rk4"])
def test_a_steady_drift_is_no_failure(integrator):
    result = run(one_unit("-1e9 * v", 0), f"dynamics.integrator={integrator}")
    assert last(result, "x_v") == pytest.approx(1e11)


def test_learning_that_blows_up_without_overflow():
    message, result = failure(LINEAR)
    assert result["status"] == "diverged" and "rate may be too large" in message
    assert 3 < result["steps_done"] < 10
    scaled = "data={inputs: {x: [[1e5]]}, targets: {y: [[1e8]]}}", "learning.optimizer.rate=1e-11"
    assert run(LINEAR, *scaled)["status"] == "done"


def stiffnesses(unstable, count):
    rows = [[35 if row % (count // unstable) == 1 else 2] for row in range(count)]
    return f"data={{inputs: {{k: {rows}}}, targets: {{x: 0}}}}"


@pytest.mark.parametrize("batch", [1, 7])
def test_rare_misses_are_counted_and_frequent_ones_are_fatal(batch):
    rare = run(PENDULUM, stiffnesses(2, 100), f"learning.batch={batch}", "dynamics.tolerance=0")
    assert rare["status"] == "done" and rare["unconverged"].sum() == 2 * 2 * 3
    message, result = failure(PENDULUM, stiffnesses(50, 100), f"learning.batch={batch}")
    assert "dt = 0.1 is unstable" in message and result["steps_done"] == 41 // batch + (batch > 1)


def test_final_weights_that_cannot_be_scored():
    data = (
        "data={inputs: {k: [[2]]}, targets: {x: 0}, test: {inputs: {k: [[35]]}, targets: {x: 0}}}"
    )
    message, result = failure(PENDULUM, data)
    assert "final weights" in message and "dt = 0.1" in message
    assert result["test_loss"].isnull().all() and result["loss"].notnull().all()


def test_the_coarse_steps_of_scellier_and_bengio_still_learn():
    spec = """
model: {type: hopfield, sizes: [64, 100, 10], output_activation: hard_sigmoid}
groups: {hidden: {bounds: [0, 1]}, output: {bounds: [0, 1]}}
dynamics: {integrator: {type: euler, dt: 0.5}, duration: 10, tolerance: 0}
data: {type: digits, transform: {input: x / 16}}
learning:
  rule: {type: equilibrium_propagation, beta: 0.5, variant: random_sign, duration: 2}
  optimizer: {rate: 0.1}
  batch: 20
  epochs: 30
  reset: pattern
record: {trajectories: none, weights: ends}
"""
    assert run(spec)["test_accuracy"][-1] > 0.85


@pytest.mark.parametrize(("stiffness", "status"), [(1, "done"), (25, "diverged")])
def test_a_coarse_wave_is_no_unstable_step(stiffness, status):
    """With four steps to a period, the teacher turns the velocity round in one of them."""
    spec = f"""
groups: {{x: {{size: 1}}}}
energy:
  well: {{type: site, group: x, formula: -{stiffness} * cos(v)}}
  bias: {{type: bias, group: x, b: 0.1}}
  teacher: {{type: teacher_forcing, group: x}}
dynamics: {{integrator: euler}}
data: {{targets: {{x: [[0.9]]}}}}
learning: {{rule: {{type: oscillating, wave: sine, period: 0.4, tau_s: 1, tau_w: 1e3}}, epochs: 4}}
sweep: {{b: {{set: energy.bias.b, values: [-0.7, -0.1, 0.3]}}}}
"""
    result = run(spec, backend="numpy") if status == "done" else failure(spec, backend="numpy")[1]
    assert (result["status"] == status).all()
