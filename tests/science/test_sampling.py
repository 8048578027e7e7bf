"""Gibbs sampling, against the exact distribution of systems that are small enough to enumerate.

Each of `CHAINS` independent chains gives one sample. So the mean of a moment has the standard error
`sqrt(variance / CHAINS)`, with the exact variance: at most 0.011 for units of ±1.
"""

import itertools

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

import clengine
from clengine.plugin import (
    Axis,
    Definition,
    IndexedTerm,
    Parameter,
    hookimpl,
    wrap,
)
from clengine.system import neighbours

CHAINS, SWEEPS = 8000, 15
# Of some hundred moments, a true sampler puts one this far out in about one run of a thousand.
MOST_ERRORS = 4.5

random = np.random.default_rng(0)
B = random.normal(0, 0.4, 6)
W = np.triu(random.normal(0, 0.5, (6, 6)), 1)
LINK = random.normal(0, 0.8, (4, 2))
EDGES = [[0, 1], [1, 2], [2, 0], [2, 3], [3, 4], [4, 5], [5, 0], [1, 4]]
TRIPLES = [[0, 1, 2], [1, 3, 4], [2, 4, 5], [0, 3, 5]]
ON_EDGES, ON_TRIPLES = random.normal(0, 0.5, 8), random.normal(0, 0.6, 4)


class Ring(IndexedTerm):
    energy = "-w * vi * vj"
    first: int = 1
    w: Parameter = Parameter(init=[0.5, -0.3])

    def definition(self, groups):
        one, other = groups
        i, d = one.axis, Axis("distance", 2)
        ahead = other.at(wrap(i + d + self.first, other.size))
        return Definition(activities={"vi": one.at(i), "vj": ahead}, parameters={"w": [d]})


class Plugins:
    @hookimpl
    def clengine_terms(self):
        return {"ring": Ring}


def one_group(values, *terms, fields=None, **subsets):
    energy = {"bias": {"type": "bias", "group": "x", "b": B}}
    groups = {"x": {"size": 6, "values": values}}
    groups |= {name: {"of": "x", "units": units} for name, units in subsets.items()}
    energy |= {f"term{k}": {"groups": ["x", "x"]} | t for k, t in enumerate(terms)}
    for term in energy.values():
        if "group" in term:
            term.pop("groups", None)
    return {"groups": groups, "fields": fields or {}, "energy": energy}


def two_groups(term, fields=None):
    return {
        "groups": {"x": {"size": 4, "values": [0, 1]}, "y": {"size": 2, "values": [0, 1]}},
        "fields": fields or {},
        "energy": {
            "bx": {"type": "bias", "group": "x", "b": B[:4]},
            "by": {"type": "bias", "group": "y", "b": B[4:]},
            "link": term,
        },
    }


def along(edges, weights, s):
    return sum(w * s[:, edge].prod(axis=1) for edge, w in zip(edges, weights, strict=True))


def across(s):
    return ((s[:, :4] @ LINK) * s[:, 4:]).sum(axis=1)


LINEAR = {"f": {"type": "linear", "of": "x", "size": 2, "w": LINK}}
CASES = {  # the spec, and its energy apart from the bias
    "dense": (
        one_group([-1, 1], {"type": "quadratic_coupling", "w": W + W.T}),
        lambda s: -((s @ W) * s).sum(axis=1),
    ),
    "diagonal and leak": (
        one_group(
            [-0.5, 1.5],
            {"type": "quadratic_coupling", "w": W + W.T + np.diag(B), "diagonal": True},
            {"type": "integral_leak", "group": "x"},
        ),
        lambda s: -((s @ W) * s).sum(axis=1) + s**2 @ (1 - B) / 2,
    ),
    "edges": (
        one_group([-1, 1], {"type": "quadratic_coupling", "edges": EDGES, "w": ON_EDGES}),
        lambda s: -along(EDGES, ON_EDGES, s),
    ),
    "edges and triples": (
        one_group(
            [0, 1],
            {"type": "quadratic_coupling", "edges": EDGES, "w": ON_EDGES},
            {"type": "higher_order", "groups": ["x"] * 3, "edges": TRIPLES, "w": 3 * ON_TRIPLES},
        ),
        lambda s: -along(EDGES, ON_EDGES, s) - along(TRIPLES, 3 * ON_TRIPLES, s),
    ),
    "all triples": (
        one_group(
            [-1, 1],
            {"type": "higher_order", "groups": ["x"] * 3, "w": {"init": 0.08, "shared": True}},
        ),
        lambda s: -along(list(map(list, itertools.combinations(range(6), 3))), [0.08] * 20, s),
    ),
    "formula": (
        one_group([0, 2], {"type": "pair", "edges": EDGES, "formula": "sin(vi) * exp(-vj)"}),
        lambda s: sum(np.sin(s[:, i]) * np.exp(-s[:, j]) for i, j in EDGES),
    ),
    "ring": (
        one_group([-1, 1], {"type": "ring"}),
        lambda s: -(s * (0.5 * np.roll(s, -1, 1) - 0.3 * np.roll(s, -2, 1))).sum(axis=1),
    ),
    "a unit on two legs": (
        one_group([0, 1], {"type": "ring", "first": 0}),
        lambda s: -(s * (0.5 * s - 0.3 * np.roll(s, -1, 1))).sum(axis=1),
    ),
    "subsets": (
        one_group(
            [0, 1],
            {"type": "quadratic_coupling", "groups": ["a", "b"], "w": LINK},
            a="0:4",
            b=[4, 5],
        ),
        lambda s: -across(s),
    ),
    "layers": (
        two_groups({"type": "quadratic_coupling", "groups": ["x", "y"], "w": LINK}),
        lambda s: -across(s),
    ),
    "linear field": (
        two_groups({"type": "site", "group": "y", "formula": "-v * f"}, LINEAR),
        lambda s: -across(s),
    ),
    "curved field": (
        two_groups({"type": "site", "group": "y", "formula": "softplus(f) - v * f"}, LINEAR),
        lambda s: np.logaddexp(0, s[:, :4] @ LINK).sum(axis=1) - across(s),
    ),
    "projection": (
        two_groups(
            {"type": "projection", "groups": ["x", "y"], "formula": "(v - drive)**2 / 2", "w": LINK}
        ),
        lambda s: ((s[:, 4:] - s[:, :4] @ LINK) ** 2).sum(axis=1) / 2,
    ),
}


def states_and_energies(name):
    spec, energy = CASES[name]
    states = np.array(list(itertools.product(spec["groups"]["x"]["values"], repeat=6)), float)
    return states, energy(states) - states @ B


def network(name, temperature, backend="numpy", sweeps=SWEEPS):
    dynamics = {"integrator": "gibbs", "temperature": temperature, "duration": sweeps}
    spec = CASES[name][0] | {"dynamics": dynamics}
    return clengine.Network(spec, plugins=[Plugins()], backend=backend)


def joined(by_group):
    return np.hstack([by_group[name] for name in ("x", "y") if name in by_group])


def samples(name, temperature, backend="numpy", chains=CHAINS, sweeps=SWEEPS):
    start = {"x": np.zeros((chains, CASES[name][0]["groups"]["x"]["size"]))}
    net = network(name, temperature, backend, sweeps)
    return joined(net.relax({}, start=start, forces=False).v)


def moments(states):
    """All products of up to three units."""
    sets = (list(each) for k in (1, 2, 3) for each in itertools.combinations(range(6), k))
    return np.column_stack([states[:, units].prod(axis=1) for units in sets])


def standard_errors(name, temperature, found):
    states, energies = states_and_energies(name)
    chances, each = softmax(-energies / temperature), moments(states)
    mean = chances @ each
    error = np.sqrt(chances @ (each - mean) ** 2 / len(found))
    return np.abs((moments(found).mean(axis=0) - mean) / error).max()


@pytest.mark.parametrize("name", CASES)
def test_the_moments_are_the_exact_ones(name):
    assert standard_errors(name, 1.2, samples(name, 1.2)) < MOST_ERRORS


@pytest.mark.parametrize("temperature", [0.7, 3])
@pytest.mark.parametrize("name", ["dense", "edges and triples"])
def test_at_other_temperatures_too(name, temperature):
    found = samples(name, temperature, "numba", sweeps=400)  # a cold chain is slow to forget
    assert standard_errors(name, temperature, found) < MOST_ERRORS


def test_a_temperature_that_is_off_by_a_tenth_fails():
    assert standard_errors("dense", 1.2, samples("dense", 1.32)) > MOST_ERRORS


def test_drawing_neighbours_at_once_fails(monkeypatch):
    monkeypatch.setattr(neighbours, "meetings", lambda system, root: [])
    assert standard_errors("edges", 1.2, samples("edges", 1.2)) > MOST_ERRORS


@pytest.mark.parametrize(
    ("name", "other"),
    [
        *((name, "numba") for name in ("dense", "edges and triples", "layers", "curved field")),
        *((name, "jax") for name in ("edges and triples", "curved field")),
    ],
)
def test_every_backend_draws_the_same_samples(name, other):
    pytest.importorskip("jax" if other == "jax" else "llvmlite")
    np.testing.assert_array_equal(samples(name, 1.2, other, 50), samples(name, 1.2, "numpy", 50))


@pytest.mark.parametrize("name", ["diagonal and leak", "formula", "curved field"])
def test_a_force_is_the_mean_slope_between_the_two_values(name):
    states, energies = states_and_energies(name)
    given = {"x": states} if "y" not in CASES[name][0]["groups"] else None
    state = network(name, 1).state(given or {"x": states[:, :4], "y": states[:, 4:]})
    np.testing.assert_allclose(state.energy, energies, atol=1e-12)
    bits, way = 2 ** np.arange(6)[::-1], np.ptp(states)
    rows = np.arange(64)[:, None]
    gaps = energies[rows | bits] - energies[rows & ~bits]
    np.testing.assert_allclose(joined(state.force), -gaps / way, atol=1e-12)


@pytest.mark.parametrize("name", ["dense", "edges"])
def test_at_temperature_0_it_descends_to_a_local_minimum(name):
    states, energies = states_and_energies(name)
    ends = network(name, 0).relax({}, start={"x": states})
    assert (ends.energy <= energies + 1e-12).all()
    assert (ends.force["x"] * ends.v["x"] >= 0).all()
    assert not ends.unconverged.any()


def test_annealing_finds_the_ground_state_more_often_than_descent():
    states, energies = states_and_energies("dense")
    start = {"x": np.tile(states, (8, 1))}

    def share_found(temperature):
        ends = network("dense", temperature, sweeps=200).relax({}, start=start)
        return np.isclose(ends.energy, energies.min()).mean()

    assert share_found("2 * (1 - t / 200)") > share_found(0) + 0.15


def test_held_units_give_the_conditional_distribution():
    states, energies = states_and_energies("edges")
    held = np.ma.masked_all((CHAINS, 6))
    held[:, [1, 4]] = [1, -1]
    found = network("edges", 1).relax({"x": held}, forces=False).v["x"]
    fits = (states[:, 1] == 1) & (states[:, 4] == -1)
    exact = np.exp(-energies[fits] - logsumexp(-energies[fits])) @ states[fits]
    np.testing.assert_allclose(found.mean(axis=0), exact, atol=MOST_ERRORS / np.sqrt(CHAINS))


def test_a_unit_starts_at_the_nearer_value_and_a_coin_decides_a_tie():
    spec = {
        "groups": {"x": {"size": 3000, "values": [-1, 1], "initial": [-0.2, 0, 7] * 1000}},
        "energy": {"bias": {"type": "bias", "group": "x"}},
        "dynamics": {"integrator": "gibbs", "duration": 1},
    }
    first = clengine.run(spec, backend="numpy")["x_v"].isel(time=0).values.reshape(1000, 3)
    assert set(first[:, 1]) == {-1, 1}
    np.testing.assert_allclose(first.mean(axis=0), [-1, 0, 1], atol=MOST_ERRORS / np.sqrt(1000))
