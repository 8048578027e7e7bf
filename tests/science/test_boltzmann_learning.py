"""Learning by sampling: means over a phase, contrastive divergence and exact likelihoods."""

import itertools

import numpy as np
import pytest
import yaml
from networks import SPECS
from scipy.special import ellipk, expit, logsumexp, softmax
from small import network, run

import clengine

random = np.random.default_rng(1)
W, A, B = random.normal(0, 1, (4, 3)), random.normal(0, 0.5, 4), random.normal(0, 0.5, 3)
ROWS = np.array([[1, 0, 0, 1], [0, 1, 1, 0], [1, 1, 0, 1]], float)
MACHINE = f"""
groups:
  visible: {{size: 4, values: [0, 1]}}
  hidden: {{size: 3, values: [0, 1]}}
energy:
  link: {{type: quadratic_coupling, groups: [visible, hidden], w: {{init: {W.tolist()}}}}}
  a: {{type: bias, group: visible, b: {{init: {A.tolist()}}}}}
  b: {{type: bias, group: hidden, b: {{init: {B.tolist()}}}}}
  data: {{type: clamp, group: visible}}
dynamics: {{integrator: gibbs, duration: 1}}
data: {{targets: {{visible: {ROWS.tolist()}}}}}
learning: {{rule: contrastive, optimizer: {{rate: 0}}, batch: 3}}
record: {{trajectories: none}}
"""
VISIBLE, HIDDEN = (np.array(list(itertools.product([0.0, 1], repeat=n))) for n in (4, 3))
ENERGIES = -(VISIBLE @ W @ HIDDEN.T + (VISIBLE @ A)[:, None] + HIDDEN @ B)
OF_DATA = ROWS.T @ expit(ROWS @ W + B) / 3
OF_MODEL = VISIBLE.T @ softmax(-ENERGIES) @ HIDDEN
MANY = np.tile(ROWS, (4000, 1))
# A product of two units has a deviation of 0.5 at most, and a gradient has two such means.
ERROR = 0.5 * np.sqrt(2 / len(MANY))


def test_a_clamp_and_an_average_give_the_gradient_of_the_likelihood():
    net = network(MACHINE, "dynamics.duration=30", "dynamics.average=10")
    found = net.gradient({}, {"visible": MANY})["link_w"]
    np.testing.assert_allclose(found, OF_MODEL - OF_DATA, atol=4 * ERROR)


@pytest.mark.parametrize("persistent", [False, True])
def test_contrastive_divergence_follows_the_exact_chain(persistent):
    """It is cold, so that each sweep shows."""

    def chances(states, fields):
        high = expit(fields / 0.25)[:, None]
        return np.where(states, high, 1 - high).prod(axis=-1)

    down, up = chances(VISIBLE, HIDDEN @ W.T + A), chances(HIDDEN, VISIBLE @ W + B)
    hidden, exact = chances(HIDDEN, ROWS @ W + B).mean(axis=0), []
    for _ in range(3):
        joint = (hidden @ down)[:, None] * up
        hidden = joint.sum(axis=0)
        exact.append((joint * ENERGIES).sum())
    error = np.sqrt((joint * (ENERGIES - exact[-1]) ** 2).sum() / len(MANY))
    assert abs(exact[-1] - exact[0]) > 10 * error
    settings = {"learning.rule": {"type": "contrastive_divergence", "persistent": persistent}}
    settings |= {"data.targets.visible": MANY, "learning.batch": len(MANY), "learning.epochs": 3}
    found = clengine.run(yaml.safe_load(MACHINE), set=settings | {"dynamics.temperature": 0.25})
    np.testing.assert_allclose(found["energy"], exact if persistent else exact[0], atol=5 * error)


def test_neither_a_sweep_nor_resuming_changes_a_sample():
    settings = ["learning.rule={type: contrastive_divergence, persistent: true}"]
    settings += ["learning.optimizer.rate=0.3", "learning.batch=2", "seed=2"]
    whole = run(MACHINE, *settings, "learning.epochs=8")["link_w"].isel(snapshot=-1)
    run(MACHINE, *settings, "learning.epochs=3", output="part.nc")
    resumed = run(MACHINE, *settings, "learning.epochs=8", output="part.nc", resume=True)
    np.testing.assert_array_equal(resumed["link_w"].isel(snapshot=-1), whole)
    swept = run(MACHINE, *settings, "learning.epochs=8", "sweep.seed={values: [0, 1, 2, 3, 4]}")
    np.testing.assert_allclose(swept["link_w"].sel(seed=2).isel(snapshot=-1), whole, atol=1e-12)


def test_an_answer_has_not_seen_its_target():
    """The free phase of this rule starts from the clamped one, and a wide well keeps it there."""
    text = """
    groups: {label: {size: 2, initial: [0.2, -0.2]}}
    energy:
      well: {type: site, group: label, formula: (v**2 - 1)**2}
      bias: {type: bias, group: label}
      data: {type: clamp, group: label}
    dynamics: {integrator: block_descent}
    data: {targets: {label: [[1, -1], [-1, 1]]}}
    learning: {rule: contrastive_divergence, optimizer: {rate: 0}}
    record: {evaluate: train}
    """
    result = run(text, backend="numpy")
    assert result["train_loss"][-1] < 1e-12
    assert result["train_accuracy"][-1] == 0.5


DRIVEN = """
groups: {x: {size: 1}}
energy:
  spring:
    type: site
    group: x
    formula: k * v**2 / 2 - v * cos(t)
    parameters: {k: {init: 2, learn: true}}
  teacher: {type: teacher_forcing, group: x}
dynamics: {duration: 4, average: 1.5, tolerance: 0}
data: {targets: {x: [[1], [1]]}}
learning: {rule: contrastive, optimizer: {rate: 1}, batch: 2}
record: {trajectories: none}
"""


@pytest.mark.parametrize("integrator", ["{type: rk4, dt: 0.05}", "{type: tsit5, dt: 0.05}"])
def test_an_average_is_over_the_last_steps_of_a_motion(integrator, backend):
    def motion(stiffness, pull):
        t = np.arange(51, 81) * 0.05
        wave = stiffness * (np.cos(t) - np.exp(-stiffness * t)) + np.sin(t)
        return wave / (stiffness**2 + 1) + pull * (1 - np.exp(-stiffness * t)) / stiffness

    free, forced = motion(2, 0), motion(3, 1)
    result = run(DRIVEN, f"dynamics.integrator={integrator}", backend=backend)
    change = result["spring_k"].diff("snapshot").item()
    assert change == pytest.approx(-(forced**2 - free**2).mean() / 2, abs=1e-5)
    assert result["loss"].item() == pytest.approx(((1 - free) ** 2).mean() / 2, abs=1e-5)


def test_a_prediction_is_the_mean_that_the_score_judges():
    rows = np.array([[1.0], [-1.0], [1.0], [-1.0]] * 8)
    spec = {
        "groups": {"x": {"size": 1}, "y": {"size": 1, "values": [-1, 1]}},
        "energy": {
            "link": {"type": "quadratic_coupling", "groups": ["x", "y"], "w": 0.3},
            "teacher": {"type": "clamp", "group": "y"},
        },
        "dynamics": {"integrator": "gibbs", "duration": 9, "average": 9},
        "data": {"inputs": {"x": rows}, "targets": {"y": rows}},
        "learning": {"rule": "contrastive", "epochs": 0},
        "record": {"trajectories": "none", "evaluate": "train"},
    }
    result = clengine.run(spec, backend="numpy")
    answers = clengine.predict(result, rows)["y_v"].values
    assert len(np.unique(answers)) > 2  # one sample is -1 or 1
    assert (np.sign(answers) == rows).mean() == result["train_accuracy"].item() < 1


def test_a_stated_update_is_averaged_too():
    update = "energy.spring.parameters.k.update=tanh(gradient) + forced(v)**2"
    result = run(DRIVEN, update, "dynamics={integrator: newton, duration: 4, average: 3}")
    t = np.array([2, 3, 4])
    free, forced = np.cos(t) / 2, (np.cos(t) + 1) / 3
    expected = np.mean(np.tanh((forced**2 - free**2) / 2) + forced**2)
    assert result["spring_k"].diff("snapshot").item() == pytest.approx(expected)


@pytest.mark.parametrize("lateral", [False, True])
@pytest.mark.parametrize("at_once", [10, 10**5])
def test_the_likelihood_is_that_of_an_enumeration(lateral, at_once, monkeypatch):
    monkeypatch.setattr("clengine.analysis.likelihood.NUMBERS_AT_ONCE", at_once)
    settings, energies = ["dynamics.temperature=1.5"], ENERGIES
    if lateral:
        settings.append("energy.side={type: pair, groups: [hidden, hidden], formula: sin(vi * vj)}")
        settings.append("energy.own={type: site, group: visible, formula: exp(v)}")
        energies = energies + np.sin(1) * HIDDEN.sum(1) * (HIDDEN.sum(1) - 1) / 2
        energies += np.exp(VISIBLE).sum(axis=1)[:, None]
    result = run(MACHINE, *settings, backend="numpy")
    expected = logsumexp(-energies / 1.5, axis=1) - logsumexp(-energies / 1.5)
    np.testing.assert_allclose(clengine.log_likelihood(result, VISIBLE), expected)
    of_training = expected[(ROWS @ [8, 4, 2, 1]).astype(int)]
    np.testing.assert_allclose(clengine.log_likelihood(result, "train"), of_training)
    with pytest.raises(clengine.SpecError, match=r"has the values 0 and 1, but is given 0\.5"):
        clengine.log_likelihood(result, VISIBLE / 2)


def test_with_inputs_the_likelihood_is_conditional():
    result = run(MACHINE, f"data.inputs.hidden={HIDDEN[:3].tolist()}", backend="numpy")
    high = expit(HIDDEN[:3] @ W.T + A)
    expected = np.log(np.where(ROWS, high, 1 - high)).sum(axis=1)
    np.testing.assert_allclose(clengine.log_likelihood(result, "train"), expected)


def test_a_likelihood_that_would_take_too_long_is_refused():
    text = """
    groups: {x: {size: 26, values: [0, 1]}}
    energy: {link: {type: quadratic_coupling, groups: [x, x]}}
    dynamics: {integrator: gibbs, duration: 1}
    """
    with pytest.raises(clengine.SpecError, match="26 units cannot be summed"):
        clengine.log_likelihood(run(text, backend="numpy"), {"x": np.zeros(26)})


@pytest.mark.parametrize(
    ("setting", "place", "cause"),
    [
        ("dynamics.integrator=rk4", "groups.visible.values", "Use the integrator gibbs"),
        ("data.targets.visible=[[1, 0, 0.3, 1]]", "data.targets.visible", "but is given 0.3"),
        ("groups.hidden={size: 3}", "groups.hidden", "Give this group 'values'"),
        ("groups.hidden.values=[1, 1]", "groups.hidden.values", "must differ"),
        ("groups.hidden.activation=tanh", "groups.hidden.activation", "always one of them"),
        ("dynamics.temperature=0.5 - t", "dynamics.temperature", "is -0.5 at t = 1"),
        ("dynamics.temperature=1 / step", "dynamics.temperature", "step"),
        ("dynamics.average=2", "dynamics.average", "longer than a phase"),
        ("learning.rule=recurrent_backprop", "learning.rule", "discrete units have none"),
        ("energy.data.mode=soft", "groups.visible", "soft clamp"),
    ],
)
def test_it_is_refused(setting, place, cause):
    with pytest.raises(clengine.SpecError) as caught:
        run(MACHINE, setting)
    assert any(place in line and cause in line for line in str(caught.value).splitlines())


def test_the_lattice_has_onsagers_energy_and_magnetisation():
    settings = {"sweep.temperature.values": [2.0, 3.0], "dynamics.duration": 1500}
    result = clengine.run(SPECS / "ising.yaml", set=settings).squeeze().sel(time=slice(200, None))
    for temperature in (2.0, 3.0):
        one, k = result.sel(temperature=temperature), 2 / temperature
        modulus = 2 * np.sinh(k) / np.cosh(k) ** 2
        energy = -(1 + 2 / np.pi * (2 * np.tanh(k) ** 2 - 1) * ellipk(modulus**2)) / np.tanh(k)
        magnetisation = max(0, 1 - np.sinh(k) ** -4) ** (1 / 8)
        for found, exact in [
            (one["trajectory_energy"] / 4096, energy),
            (one["magnetisation_v"], magnetisation),
        ]:
            assert abs(found.mean() - exact) < 4 * found.std() / np.sqrt(found.size)


def test_a_visible_machine_recovers_the_couplings_of_its_data():
    found = clengine.run(SPECS / "inverse_ising.yaml")["link_w"].isel(snapshot=-1)
    ring = np.roll(np.diag([0.8, -0.6, 0.4, -0.2, 0.7, -0.5, 0.3, -0.1]), 1, axis=1)
    np.testing.assert_allclose(found, ring + ring.T, atol=0.1)  # four standard errors


def test_an_annealed_ising_network_learns_digits():
    pytest.importorskip("sklearn")
    result = clengine.run(SPECS / "digits_ising.yaml", set={"learning.epochs": 4})
    assert result["test_accuracy"][-1] > 0.8


def test_one_sweep_has_both_kinds_of_unit():
    settings = {"sweep.seed.count": 1, "learning.epochs": 1, "record.evaluate": []}
    result = clengine.run(SPECS / "boltzmann_stochastic.yaml", set=settings, backend="numpy")
    first = result["drive_w"].isel(snapshot=0)
    np.testing.assert_array_equal(first.sel(units="stochastic"), first.sel(units="deterministic"))
    # A mean of 100 squared errors of 0 or 2.
    counts = 50 * result["loss"]
    is_whole = np.isclose(counts, counts.round()).all(axis=(1, 2))
    assert dict(zip(result["units"].values, is_whole, strict=True)) == {
        "deterministic": False,
        "stochastic": True,
    }
