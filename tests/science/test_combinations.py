"""The documented mathematics where features meet, each against a value worked out by hand."""

import numpy as np
import pytest
import scipy.integrate
import scipy.optimize
import yaml
from small import last, one_unit, run

import clengine

ONE_STEP = "dynamics={integrator: {type: euler, dt: 0.1}, duration: 0.1, tolerance: 0}"
TAUGHT = """
groups: {n: {size: 1, initial: 1}}
energy:
  leak: {type: integral_leak, group: n}
  bias: {type: bias, group: n}
  teacher: {type: teacher_forcing, group: n}
dynamics: {integrator: {type: euler, dt: 0.5}, duration: 0.5, tolerance: 0}
data: {targets: {n: [[2]]}}
learning: {rule: contrastive, optimizer: {rate: 1}}
"""


def force(formula, start, *settings, **options):
    result = run(one_unit(formula, start), ONE_STEP, *settings, **options)
    return (last(result, "x_v") - np.ravel(start)) / 0.1


@pytest.mark.parametrize("factor", ["2", "k", "norm(v) / 2.5"])
def test_a_number_multiplies_each_summand_of_a_vector_formula(factor):
    """The gradient of v**2 + norm(v) at (3, 4) is (6.6, 8.8), and its value is 30."""
    settings = ["groups.x.components=2"] + ["energy.well.parameters.k=2"] * (factor == "k")
    expected = 2 * np.array([6.6, 8.8]) + (factor[0] == "n") * 30 * np.array([0.6, 0.8]) / 2.5
    found = force(f"{factor} * (v**2 + norm(v))", [[3, 4]], *settings)
    np.testing.assert_allclose(found, -expected)


@pytest.mark.parametrize(
    "formula",
    [
        "(norm(v) > 2) * (norm(v) - 2)**2",
        "(1 - (norm(v) <= 2)) * (norm(v) - 2)**2",
        "where(norm(v) > 2, 1, 0) * (norm(v) - 2)**2",
        "max(norm(v) - 2, 0)**2",
        "sqrt(max(norm(v) - 2, 0))**4 + max(norm(v) - 4, 0) * log(norm(v))",
    ],
)
def test_a_singularity_that_is_switched_off_does_no_harm(formula, backend):
    settings = "groups.x.components=2", "groups.x.size=2"
    found = force(formula, [[0, 0], [3, 0]], *settings, backend=backend)
    np.testing.assert_allclose(found, [0, 0, -2, 0])


@pytest.mark.parametrize(
    ("formula", "slopes"),
    [
        ("1 / (1 + exp(-40.5 * (v - 3)))", [0, 0]),
        ("log(1 + exp(v))", [0, 1]),
        ("log1p(exp(-2 * v))", [-2, 0]),
        ("log(cosh(v))", [-1, 1]),
        ("1 / cosh(v)**2", [0, 0]),
        ("v * exp(v) / (exp(v) + exp(-v))", [0, 1]),
        ("log(exp(v) + exp(3 * v))", [1, 3]),
    ],
)
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_exponentials_do_not_overflow_where_the_formula_has_a_value(formula, slopes, dtype):
    found = force(formula, [-1024, 1024], "groups.x.size=2", f"dtype={dtype}")
    np.testing.assert_allclose(found, -np.array(slopes), atol=2e-3)


@pytest.mark.parametrize("integrator", ["block_descent", "newton"])
def test_a_formula_that_is_curved_in_the_integral(integrator):
    """With the identity, the integral is v**2 / 2, so the minimum has v**3 + v = 2."""
    spec = one_unit("integral**2 + integral - 2 * v", [1, 0.5])
    result = run(spec, "groups.x.size=2", f"dynamics={{integrator: {integrator}, duration: 8}}")
    np.testing.assert_allclose(last(result, "x_v"), 1)
    if integrator == "block_descent":
        np.testing.assert_allclose(result["x_v"].sel(time=1), 1)


@pytest.mark.parametrize("integrator", ["block_descent", "newton", "auto"])
def test_a_unit_that_feels_nothing_stays(integrator):
    spec = """
groups: {n: {size: 2, activation: tanh, initial: 0.5}, some: {of: n, units: [0]}}
energy: {leak: {type: integral_leak, group: some}, bias: {type: bias, group: some, b: 1}}
"""
    result = run(spec, f"dynamics.integrator={integrator}")
    np.testing.assert_allclose(last(result, "n_u"), [1, 0.5])


@pytest.mark.parametrize("integrator", ["{type: euler, dt: 0.1}", "block_descent", "newton"])
def test_no_unit_meets_itself(integrator, backend):
    """Two charges in a bowl rest 2 apart, where dx/dq is 1/12, so the loss has the slope -1/30."""
    spec = """
groups: {x: {size: 2, initial: [-1.1, 0.9]}}
energy:
  bowl: {type: site, group: x, formula: v**2 / 2}
  repel: {type: pair, groups: [x, x], formula: q / abs(vi - vj)}
  wire: {type: pair, groups: [x, x], formula: (vi - vj)**2 / R, parameters: {R: [[0, 1e12], [1e12, 0]]}}
  teacher: {type: teacher_forcing, group: x}
data: {targets: {x: [[-1.2, 1.2]]}}
learning: {rule: {type: equilibrium_propagation, beta: 0.01}, optimizer: {rate: 1}}
record: {trajectories: none}
"""  # noqa: E501
    settings = (
        "energy.repel.parameters.q={init: 4, learn: true}",
        f"dynamics.integrator={integrator}",
    )
    learned = last(run(spec, *settings, backend=backend), "repel_q")
    np.testing.assert_allclose(learned, [0, 4 + 1 / 30, 4 + 1 / 30, 0], atol=1e-5)


def test_actions_on_a_group_and_on_its_subset_add_their_masses():
    spec = """
groups: {n: {size: 2}, heavy: {of: n, units: [1]}}
energy:
  mass: {type: action, group: n, lagrangian: v_dot**2 / 2}
  load: {type: action, group: heavy, lagrangian: 3 * v_dot**2 / 2}
  force: {type: bias, group: n, b: 8}
path: {points: 4, dt: 1, ends: initial}
"""
    ends = last(run(spec), "n_v").reshape(4, 2)
    np.testing.assert_allclose(ends, np.arange(4)[:, None] ** 2 * [4, 1], atol=1e-12)


@pytest.mark.parametrize("integrator", ["{type: euler, dt: 0.25}", "block_descent"])
@pytest.mark.parametrize("rule", ["{type: alternating, start: free}", "continual_propagation"])
def test_equal_rows_learn_as_one_does_while_a_gain_changes(rule, integrator):
    settings = [f"learning={{rule: {rule}, optimizer: {{rate: 0.5}}, epochs: 3}}"]
    settings += ["groups.n.gain={init: 1, learn: true}", "groups.n.activation=tanh"]
    settings += [f"dynamics.integrator={integrator}", "dynamics.duration=1"]
    one = run(TAUGHT, *settings)
    two = run(TAUGHT, *settings, "data.targets.n=[[2], [2]]", "learning.batch=2")
    np.testing.assert_allclose(two["n_gain"], one["n_gain"], rtol=1e-12)
    assert one["n_gain"][-1] != 1


def test_the_state_that_is_carried_on_is_that_of_the_real_last_phase(backend):
    """Free: u = 0.5, b = -0.5. Forced: u = 0.75, b = 0.25. Then from 0.75: 0.5, 0.875."""
    settings = "learning.rule=alternating", "learning.epochs=2", "learning.reset=previous"
    np.testing.assert_allclose(
        run(TAUGHT, *settings, backend=backend)["bias_b"][:, 0], [0, 0.25, 0.625]
    )


@pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])
def test_a_place_that_a_short_batch_lacks_keeps_its_own_state(backend):
    """In the third step the places start from 100 and 4, and halve: (50**2 + 2**2) / 4."""
    settings = ["energy.teacher={type: clamp, group: n}", "data.targets.n=[[2], [4], [100]]"]
    settings += ["learning.optimizer.rate=0", "learning.batch=2", "learning.epochs=2"]
    settings += ["learning.order=cyclic", "learning.reset=previous"]
    assert run(TAUGHT, *settings, backend=backend)["energy"][2] == 626


def test_a_carried_state_is_not_clipped():
    settings = ["groups.n={size: 1, activation: tanh, gain: 50, initial: 8}", "learning.epochs=4"]
    settings += ["learning.optimizer.rate=0", "learning.reset=pattern", "energy.bias.b=-1"]
    v = np.tanh(50 * (9 / 2 ** np.arange(1, 5) - 1))
    np.testing.assert_allclose(run(TAUGHT, *settings)["loss"], (2 - v) ** 2 / 2)


@pytest.mark.parametrize("integrator", ["auto", "rk4", "scipy", "newton"])
def test_a_phase_in_which_nothing_moves(integrator):
    settings = ["energy.teacher={type: clamp, group: n}", f"dynamics={{integrator: {integrator}}}"]
    assert last(run(TAUGHT, *settings), "bias_b") == pytest.approx(2, abs=1e-6)


def test_a_sweep_through_beta_0_has_a_free_member():
    settings = ["energy.teacher={type: clamp, group: n}", "learning=null"]
    result = run(TAUGHT, *settings, "sweep.beta={set: dynamics.beta, values: [0, 1]}")
    ends = result["n_v"].isel(time=-1).squeeze().sel(phase=["free", "forced"])
    np.testing.assert_array_equal(ends, [[0.5, np.nan], [np.nan, 2]])


@pytest.mark.parametrize(
    "teacher", ["{type: cosine_teacher}", "{type: site, formula: -cos(v - target)}"]
)
def test_a_nudge_takes_the_short_way_round(teacher):
    spec = """
groups: {ref: {size: 1}, out: {size: 1}}
energy: {link: {type: cosine_oscillator, groups: [ref, out], w: 1}}
data: {inputs: {ref: [[0]]}, targets: {out: [[0.5]]}}
learning: {rule: {type: coupled_learning, nudge: 0.1}, optimizer: {rate: 1}}
sweep: {turns: {set: groups.out.initial, values: [0, 6, -12]}}
"""
    result = run(spec, f"energy.teacher={teacher}", "energy.teacher.group=out")
    np.testing.assert_allclose(last(result, "link_w"), 1 - (1 - np.cos(0.05)) / 0.1)


@pytest.mark.parametrize(
    "integrator", ["auto", "scipy", "{type: scipy, method: BDF}", "{type: rk4, dt: 0.05}"]
)
def test_every_integrator_sees_the_oscillating_teacher_switch(integrator):
    """With the teacher on for a time of 2, v = 1 - exp(-2 t), and b is its integral over 4."""
    settings = "groups.n.initial=0", "learning.rule={type: oscillating, period: 4, window: 1}"
    result = run(TAUGHT, *settings, f"dynamics.integrator={integrator}")
    assert last(result, "bias_b") == pytest.approx((2 - (1 - np.exp(-4)) / 2) / 4, abs=1e-5)


LARGE = """
seed: 1
model: {type: resistive, sizes: [30, 20, 3]}
dynamics: {integrator: block_descent, duration: 30, tolerance: 0}
learning: {rule: {type: equilibrium_propagation, beta: 0.01}, optimizer: {rate: 0}}
record: {trajectories: none}
"""


@pytest.mark.parametrize(
    "settings",
    [
        [],
        ["learning.rule={type: equilibrium_propagation, variant: positive, beta: 0.1}"],
        [
            "learning.rule={type: oscillating, period: 40, window: 1}",
            "dynamics={integrator: {type: euler, dt: 0.1}}",
        ],
    ],
)
def test_the_contrast_is_accurate_in_float32_beside_far_larger_energies(settings):
    inputs = (100 * np.random.default_rng(0).normal(size=(1, 15))).round()
    data = f"data={{inputs: {{input: {np.hstack([inputs, -inputs]).tolist()}}}, targets: {{output: 1}}}}"  # noqa: E501
    narrow, wide = (run(LARGE, data, *settings, f"dtype=float{bits}") for bits in (32, 64))
    lost_in_rounding = np.spacing(narrow["energy"].item() * np.float32(1))
    error = abs(narrow["contrast"] - wide["contrast"]).item()
    assert error < 1e-3 * wide["contrast"].item() < lost_in_rounding * 10
    assert wide["energy"] > 1e4 * wide["contrast"]


def test_a_site_teacher_reports_its_own_formula_as_the_loss():
    teacher = "{type: site, group: n, formula: k * log(cosh(target - v)), parameters: {k: [3]}}"
    result = run(TAUGHT, f"energy.teacher={teacher}")
    assert result["loss"].item() == pytest.approx(3 * np.log(np.cosh(1.5)))
    chosen = run(TAUGHT, f"energy.teacher={teacher}", "metrics.loss=abs(target - v)")
    assert chosen["loss"].item() == 1.5


def test_a_site_teachers_formula_decides_the_nearest_label():
    """The logit is 0.5 - 0.25, which is nearer to 0 than to 1, but stands for 1."""
    teacher = "{type: site, group: n, formula: log1p(exp(v)) - target * v}"
    settings = "energy.bias.b=-0.5", "data.targets.n=[[1], [1], [1], [0]]", "record.evaluate=train"
    result = run(TAUGHT, f"energy.teacher={teacher}", *settings, "learning.epochs=0")
    assert result["train_accuracy"].item() == 0.75


def test_probe_counts_angles_that_differ_by_whole_turns_as_one():
    result = run(one_unit("-cos(v)", 0.2), "record.stride=1000")
    assert clengine.probe(result, spread=10, starts=30)["share"].values.tolist() == [1]
    tilted = run(one_unit("v**2 / 100 - cos(v)", 0.2), "record.stride=1000")
    assert clengine.probe(tilted, spread=10, starts=30).sizes["attractor"] > 2


PREDICTING = """
groups:
  x: {size: 2}
  h: {size: 3, activation: tanh, gain: 1.5, initial: [0.1, -0.2, 0.3]}
  part: {of: h, units: [2, 0]}
  y: {size: 2}
energy:
  first:
    type: projection
    groups: [x, h]
    w: [[0.5, -1, 0.3], [0.2, 0.4, -0.6]]
    formula: (v - drive)**2 / 2
  second:
    type: projection
    groups: [h, y]
    w: [[2, -1], [1.5, 1], [-1, 2]]
    formula: (v - tanh(drive))**2 / 2
  skip:
    type: projection
    groups: [part, y]
    w: [[1, 2], [2, -1]]
    formula: (v - drive)**2 / 2
  pull: {type: site, group: y, formula: (v - 0.7)**2}
  leak: {type: integral_leak, group: h, tau: 10}
data: {inputs: {x: [[1, 0.5]]}}
"""


@pytest.mark.parametrize(("solver", "sweeps"), [("newton", 8), ("block_descent", 300)])
def test_a_solver_moves_the_source_of_a_projection(solver, sweeps, backend):
    """So few steps suffice for `newton` only with the couplings between the sources."""

    def energy(state):
        h, y = np.tanh(state[:3]), state[3:]
        errors = [h - [0.6, -0.8, 0], y - np.tanh(h @ [[2, -1], [1.5, 1], [-1, 2]])]
        errors += [y - h[[2, 0]] @ [[1, 2], [2, -1]]]
        leak = (h * state[:3] + np.log(1 - h**2) / 2).sum() / 15
        return (np.concatenate(errors) ** 2).sum() / 2 + ((y - 0.7) ** 2).sum() + leak

    best = scipy.optimize.minimize(energy, np.zeros(5), tol=1e-10).x
    dynamics = f"dynamics={{integrator: {solver}, duration: {sweeps}}}"
    result = run(PREDICTING, dynamics, backend=backend)
    np.testing.assert_allclose(last(result, "h_v"), np.tanh(best[:3]), atol=1e-6)
    np.testing.assert_allclose(last(result, "y_v"), best[3:], atol=1e-6)
    assert result["trajectory_unconverged"] == 0


def test_a_charge_moves_from_rest_in_a_magnetic_field(backend):
    """The field couples its components, and gives it a momentum while it is at rest."""
    spec = """
path: {points: 41, dt: 0.05, ends: initial}
groups: {r: {size: 1, components: 2, initial: [[1, 0.5]]}}
energy:
  motion:
    type: action
    group: r
    lagrangian: dot(v_dot, v_dot) / 2 + v[0] * v_dot[1] - dot(v, v) / 2
"""

    def velocity(time, state):
        x, y, vx, vy = state
        return [vx, vy, vy - x, -vx - y]

    result = run(spec, "dynamics.duration=1", backend=backend)
    times = result["point"].values
    exact = scipy.integrate.solve_ivp(velocity, (0, 2), [1, 0.5, 0, 0], t_eval=times, rtol=1e-10).y
    np.testing.assert_allclose(last(result, "r_v").reshape(-1, 2), exact[:2].T, atol=2e-3)


@pytest.mark.parametrize("integrator", ["rk4", "block_descent"])
@pytest.mark.parametrize("mode", ["soft", "relaxing"])
def test_a_clamp_on_a_subset_acts_as_on_a_group_of_its_own(mode, integrator, backend):
    common = f"""
dynamics: {{integrator: {integrator}, duration: 3, tolerance: 0}}
data: {{inputs: {{x: [[0.8]]}}, targets: {{out: [[0.5, -0.6]]}}}}
learning: {{rule: contrastive, optimizer: {{rate: 0.3}}, epochs: 2}}
record: {{trajectories: none}}
energy:
  teacher: {{type: clamp, group: out, mode: {mode}}}
  drive: {{type: quadratic_coupling, groups: [x, hidden], w: 0.7}}
  bias: {{type: bias, group: out, b: 0.1}}
"""
    apart = """
  link: {type: quadratic_coupling, groups: [hidden, out], w: [[0.4, -0.3]]}
  pair: {type: quadratic_coupling, groups: [out, out], w: [[0, 0.2], [0.2, 0]]}
  leak: {type: integral_leak, group: [hidden, out]}
groups: {x: {size: 1}, hidden: {size: 1, activation: tanh}, out: {size: 2, activation: tanh}}
"""
    joined = """
  link:
    type: quadratic_coupling
    groups: [n, n]
    w: [[0, 0.4, -0.3], [0.4, 0, 0.2], [-0.3, 0.2, 0]]
  leak: {type: integral_leak, group: n}
groups:
  x: {size: 1}
  n: {size: 3, activation: tanh}
  hidden: {of: n, units: [0]}
  out: {of: n, units: [1, 2]}
"""
    expected, found = run(common + apart, backend="numpy"), run(common + joined, backend=backend)
    for name in ("contrast", "loss", "drive_w"):
        np.testing.assert_allclose(found[name], expected[name], atol=1e-12)
    np.testing.assert_allclose(found["link_w"][:, 0, 1:], expected["link_w"][:, 0], atol=1e-12)
    np.testing.assert_allclose(found["link_w"][:, 1, 2], expected["pair_w"][:, 0, 1], atol=1e-12)


def differences(function, x, step=1e-4):
    """Central ones, with the entries of `x` along the first axis."""
    return np.array([function(x + e) - function(x - e) for e in step * np.eye(len(x))]) / (2 * step)


VECTORS = """
groups:
  x: {size: 2, components: 2}
  h: {size: 3, components: 2, initial: {type: normal, std: 0.3}}
  y: {size: 2, components: 2, initial: {type: normal, std: 0.3}}
energy:
  first: {type: projection, groups: [x, h], formula: (v - tanh(drive))**2 / 2}
  second:
    type: projection
    groups: [h, y]
    formula: (v - drive)**2 / 2 + cos(dot(drive, v)) / 20 + v[0] * drive[1] / 5
  own: {type: quadratic_coupling, groups: [h, h], diagonal: true}
  teacher: {type: teacher_forcing, group: y}
data: {inputs: {x: [[[1, 0.5], [-0.3, 0.8]]]}, targets: {y: [[[0.4, -0.2], [0.1, 0.6]]]}}
"""
FIRST = np.array([[0.5, -1, 0.3], [0.2, 0.4, -0.6]])
SECOND = np.array([[0.8, -0.4], [0.6, 0.5], [-0.3, 0.7]])
OWN = np.array([[0.1, 0.1, 0], [0.1, -0.2, 0.15], [0, 0.15, -0.25]])
WEIGHTS = {"first": FIRST, "second": SECOND, "own": OWN}
WITH_WEIGHTS = [f"energy.{name}.w={w.tolist()}" for name, w in WEIGHTS.items()]


def vector_energy(state, first=FIRST, second=SECOND, own=OWN):
    h, y = state[:6].reshape(3, 2), state[6:].reshape(2, 2)
    drive = second.T @ h
    total = ((h - np.tanh(first.T @ [[1, 0.5], [-0.3, 0.8]])) ** 2).sum() / 2
    total += ((y - drive) ** 2).sum() / 2 + np.cos((drive * y).sum(1)).sum() / 20
    return total + y[:, 0] @ drive[:, 1] / 5 - (h * (own @ h)).sum() / 2


def vector_minimum(**weights):
    def slopes(state):
        return differences(lambda x: vector_energy(x, **weights), state)

    return scipy.optimize.root(slopes, np.zeros(10)).x


@pytest.mark.parametrize(
    ("integrator", "duration"), [("newton", 7), ("block_descent", 300), ("rk4", 200)]
)
def test_components_under_a_projection_and_on_a_diagonal(integrator, duration, backend):
    dynamics = f"dynamics={{integrator: {integrator}, duration: {duration}, beta: 1e-12}}"
    result = run(VECTORS, *WITH_WEIGHTS, dynamics, backend=backend)
    found = np.r_[last(result, "h_v"), last(result, "y_v")]
    np.testing.assert_allclose(found, vector_minimum(), atol=1e-5)
    assert last(result, "trajectory_energy") == pytest.approx(vector_energy(found))
    assert result["trajectory_unconverged"] == 0


def vector_network(*settings):
    rule = "learning.rule={type: equilibrium_propagation, beta: 1e-3}"
    settings = [*WITH_WEIGHTS, rule, "dynamics.integrator=newton", *settings]
    return clengine.Network(yaml.safe_load(VECTORS), set=settings)


def test_the_hessian_joins_the_components_of_the_sources_of_a_drive():
    net, v = vector_network(), np.random.default_rng(0).normal(size=10)
    state = net.state(
        {"x": [[1, 0.5], [-0.3, 0.8]], "h": v[:6].reshape(3, 2), "y": v[6:].reshape(2, 2)}
    )
    expected = differences(lambda x: differences(vector_energy, x), v)
    np.testing.assert_allclose(net.hessian(state).toarray(), expected, atol=1e-6)


def test_the_weights_of_vector_states_follow_the_gradient_of_the_loss():
    def loss(**weights):
        return ((vector_minimum(**weights)[6:] - [0.4, -0.2, 0.1, 0.6]) ** 2).sum() / 2

    found = vector_network().gradient([[1, 0.5], [-0.3, 0.8]], [[0.4, -0.2], [0.1, 0.6]])
    expected = differences(lambda w: loss(second=w.reshape(3, 2)), SECOND.ravel(), 1e-3)
    np.testing.assert_allclose(found["second_w"].ravel(), expected, atol=1e-4)
    expected = differences(lambda w: loss(own=OWN + np.diag(w)), np.zeros(3), 1e-3)
    np.testing.assert_allclose(np.diag(found["own_w"]), expected, atol=1e-4)


def test_vector_states_start_forward():
    settings = *WITH_WEIGHTS, "groups.h.initial=forward", ONE_STEP, "dynamics.beta=1"
    first = run(VECTORS, *settings)["h_v"]
    expected = np.tanh(FIRST.T @ [[1, 0.5], [-0.3, 0.8]])
    np.testing.assert_allclose(first.isel(time=0).squeeze(), expected)
    with pytest.raises(clengine.SpecError, match="may not multiply two components"):
        run(VECTORS, *settings, "energy.first.formula=(v - drive)**2 + v[0] * v[1]")


def test_explain_writes_a_vector_drive_once():
    text = str(clengine.explain(yaml.safe_load(VECTORS), set=["dynamics.beta=1"]))
    assert text.count("= Σ_{i∈H} w2_ij v_i ") == 1
    assert "‖v_j − tanh(h1_j)‖²" in text and "h2_j[1] v_j[0]" in text


@pytest.mark.parametrize("shared", [False, True])
def test_a_gain_learns_through_a_term_on_a_subset(shared, backend):
    """With the identity, v = b * gain, or b * gain / (1 + c * gain**2) in the subset."""
    spec = """
groups: {n: {size: 3}, some: {of: n, units: [2, 0]}}
energy:
  leak: {type: integral_leak, group: n}
  bias: {type: bias, group: n, b: {init: [1, 2, 3], learn: false}}
  well: {type: site, group: some, formula: c * gain * v**2 / 2, parameters: {c: [0.5, 2]}}
  teacher: {type: teacher_forcing, group: n}
dynamics: {integrator: newton}
data: {targets: {n: [[0, 0, 0]]}}
learning: {rule: {type: equilibrium_propagation, beta: 0.0001}, optimizer: {rate: 0.01}}
"""

    def loss(gain):
        return ((np.array([1, 2, 3]) * gain / (1 + np.array([2, 0, 0.5]) * gain**2)) ** 2).sum() / 2

    first = np.array([1.2] if shared else [1.2, 0.8, 0.6])
    gain = {"init": first.squeeze().tolist(), "learn": True, "shared": shared}
    learned = last(run(spec, f"groups.n.gain={gain}", backend=backend), "n_gain")
    np.testing.assert_allclose((first - learned) / 0.01, differences(loss, first), atol=1e-5)
    text = str(clengine.explain(yaml.safe_load(spec), set=[f"groups.n.gain={gain}"]))
    assert shared or "∂E/∂λ_i = [i∈S] c_i v_i²/2" in text


def test_newton_solves_a_group_around_its_softly_clamped_subset(backend):
    """The others see the target, and the clamped unit rests where they put it."""
    w = np.array([[0, 0.9, 0.3], [0.9, 0, -0.4], [0.3, -0.4, 0]])
    spec = f"""
groups: {{n: {{size: 3, activation: tanh}}, out: {{of: n, units: [2]}}}}
energy:
  link: {{type: quadratic_coupling, groups: [n, n], w: {w.tolist()}}}
  bias: {{type: bias, group: n, b: 0.1}}
  leak: {{type: integral_leak, group: n}}
  teacher: {{type: clamp, group: out, mode: soft}}
dynamics: {{integrator: newton, duration: 8, beta: 1}}
data: {{targets: {{out: [[0.5]]}}}}
"""
    rest = scipy.optimize.root(lambda u: w @ [*np.tanh(u[:2]), 0.5] + 0.1 - u, np.ones(3)).x
    result = run(spec, backend=backend)
    np.testing.assert_allclose(last(result, "n_u"), rest, atol=1e-8)
    assert result["trajectory_unconverged"] == 0
