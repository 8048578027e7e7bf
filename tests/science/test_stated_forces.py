"""Stated forces, against loops over their elements and against SciPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.optimize import fsolve

import clengine
from clengine import Network, SpecError
from clengine.plugin import PairTerm, Parameter, ProjectionTerm, TupleTerm, hookimpl

RANDOM = np.random.default_rng(14)
EDGES = [[0, 1], [1, 0], [2, 1], [3, 2], [0, 3]]
RING = [[0, 1], [1, 2], [2, 3], [3, 0]]
A, B = RANDOM.normal(size=4), RANDOM.normal(size=3)
ACROSS, WITHIN = RANDOM.normal(size=(4, 3)), RANDOM.normal(size=(4, 4)) * (1 - np.eye(4))
MUTUAL, GATES = WITHIN + WITHIN.T, np.array([0.7, 1.4, 2.0, 3.0])
FILTER = RANDOM.normal(size=(4, 3))


def pair(groups, force, **options):
    return {"type": "pair", "groups": list(groups), "force": force, **options}


def site(group, force, **options):
    return {"type": "site", "group": group, "force": force, **options}


def spec_with(energy, **more):
    groups = {"a": {"size": 4, "initial": A}, "b": {"size": 3, "initial": B}}
    leak = {"type": "integral_leak", "group": ["a", "b"]}
    return {"groups": groups, "energy": {"leak": leak, **energy}, **more}


EVERY_KIND = spec_with(
    {
        "forward": {"type": "directed_coupling", "groups": ["a", "b"], "w": ACROSS},
        "lateral": {"type": "directed_coupling", "groups": ["a", "a"], "w": WITHIN},
        "uniform": {
            "type": "directed_coupling",
            "groups": ["b", "b"],
            "w": {"init": 0.2, "shared": True},
        },
        "lagged": {"type": "cosine_oscillator", "groups": ["a", "a"], "w": MUTUAL, "lag": 0.4},
        "channels": {"type": "transistor", "groups": ["a", "a"], "edges": RING, "gate": GATES},
        "arrows": pair("aa", ["sin(vj)", "-0.3 * vi * vj"], edges=EDGES),
        "joined": pair("bb", ["tanh(vj - 2 * vi)", "tanh(vi - 2 * vj)"]),
        "across": pair("ab", ["0.1 * vj**2", "cos(vi * vj)"]),
        "reads": site("b", "c * filtered - mean(a)", parameters={"c": [1, 2, 3]}),
        "pushes": site("filtered", "-0.1 * v + 0.2 * b"),
    },
    fields={"filtered": {"type": "linear", "of": "a", "size": 3, "w": FILTER}},
)


def force_of_every_kind(v):
    a, b = v[:4], v[4:]
    on_a, on_b = a @ WITHIN - a, a @ ACROSS + 0.2 * (b.sum() - b) - b
    for i, j in np.ndindex(4, 4):
        on_a[i] -= MUTUAL[i, j] * np.sin(a[i] - a[j] + 0.4)
    for (i, j), gate in zip(RING, GATES - 0.62, strict=True):
        current = (max(gate - a[j], 0) ** 2 - max(gate - a[i], 0) ** 2) / 2
        on_a[[i, j]] += -current, current
    for i, j in EDGES:
        on_a[[i, j]] += np.sin(a[j]), -0.3 * a[i] * a[j]
    for i, j in np.ndindex(3, 3):
        on_b[i] += np.tanh(b[j] - 2 * b[i]) * (i != j)
    for i, j in np.ndindex(4, 3):
        on_a[i] += 0.1 * b[j] ** 2
        on_b[j] += np.cos(a[i] * b[j])
    on_b += np.array([1, 2, 3]) * (a @ FILTER) - a.mean()
    on_a += FILTER @ (-0.1 * a @ FILTER + 0.2 * b)
    return np.concatenate([on_a, on_b])


def ends(result, *groups):
    return np.concatenate([result[f"{g}_v"].isel(time=-1).values.ravel() for g in groups])


@pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])
def test_every_kind_of_force_moves_as_its_loops_say_and_has_no_energy(backend):
    dynamics = {"integrator": {"type": "rk4", "dt": 0.01}, "duration": 0.3, "tolerance": 0}
    result = clengine.run({**EVERY_KIND, "dynamics": dynamics}, backend=backend)
    exact = solve_ivp(lambda t, v: force_of_every_kind(v), (0, 0.3), [*A, *B], rtol=1e-10).y[:, -1]
    assert_allclose(ends(result, "a", "b"), exact, atol=2e-5)
    energy = result.trajectory_energy.isel(time=-1).item()
    assert energy == pytest.approx(np.sum(ends(result, "a", "b") ** 2) / 2)


def test_a_live_state_has_the_stated_forces():
    state = Network(EVERY_KIND, backend="numpy").state({"a": A, "b": B})
    forces = np.concatenate([state.force["a"], state.force["b"]])
    assert_allclose(forces, force_of_every_kind(np.concatenate([A, B])))


def test_block_descent_ends_where_the_forces_balance():
    energy = {
        "forward": {"type": "directed_coupling", "groups": ["a", "b"], "w": ACROSS},
        "lateral": {"type": "directed_coupling", "groups": ["a", "a"], "w": 0.2 * WITHIN},
        "lagged": {"type": "cosine_oscillator", "groups": ["a", "a"], "w": 0.1, "lag": 0.4},
        "drive": site("a", "c - v**3", parameters={"c": A}),
    }
    dynamics = {"integrator": "block_descent", "duration": 200, "tolerance": 1e-11}
    result = clengine.run(spec_with(energy, dynamics=dynamics), backend="numba")

    def force(a):
        lagged = (np.sin(a[:, None] - a + 0.4) * (1 - np.eye(4))).sum(axis=1)
        return 0.2 * a @ WITHIN - 0.1 * lagged + A - a**3 - a

    a = fsolve(force, A, xtol=1e-13)
    assert_allclose(ends(result, "a", "b"), [*a, *(a @ ACROSS)], atol=1e-9)


def test_a_force_on_vectors_is_a_vector():
    x = RANDOM.normal(size=(4, 2))
    energy = {
        "pull": pair("xx", ["(vj - vi) * norm(vi - vj)", "(vi - vj) * norm(vi - vj)"], edges=RING),
        "chase": {"type": "directed_coupling", "groups": ["x", "x"], "w": WITHIN},
        "wind": site("x", "0.5 - v * v[1]"),
    }
    spec = {"groups": {"x": {"size": 4, "components": 2}}, "energy": energy}
    expected = WITHIN.T @ x + 0.5 - x * x[:, 1:]
    for i, j in RING:
        pull = (x[j] - x[i]) * np.linalg.norm(x[i] - x[j])
        expected[[i, j]] += pull, -pull
    assert_allclose(Network(spec, backend="numpy").state({"x": x}).force["x"], expected)


def test_a_force_with_a_target_is_a_teacher():
    spec = spec_with({"teacher": site("b", "2 * (target - v)")}, data={"targets": {"b": [B]}})
    net = Network(spec | {"dynamics": {"beta": 1}}, backend="numpy")
    assert_allclose(net.relax({}, {"b": B}, beta=0.5).v["b"], B / 2, atol=1e-4)


def test_a_forward_start_takes_no_notice_of_a_stated_force():
    guess = {"type": "projection", "groups": ["a", "b"], "formula": "(v - drive)**2", "w": ACROSS}
    spec = spec_with({"guess": guess, "push": site("b", "mean(a)")})
    net = Network(spec, set={"groups.b.initial": "forward"}, backend="numpy")
    assert_allclose(net.relax({"a": A}, duration=0).v["b"], A @ ACROSS)


class Hebb(PairTerm):
    forces = ("w * vj", "w * vi")
    w: Parameter = Parameter(init=1.0)

    def has_diagonal(self) -> bool:
        return True


class Gate(TupleTerm):
    forces = ("0", "0", "v0 * v1")


class Feed(ProjectionTerm):
    forces = ("tanh(drive)",)


class Lopsided(PairTerm):
    forces = ("vj",)


class OwnTerms:
    @staticmethod
    @hookimpl
    def clengine_terms():
        return {"hebb": Hebb, "gate": Gate, "feed": Feed, "lopsided": Lopsided}


def test_a_plugin_states_forces_on_any_structure():
    energy = {
        "hebb": {"type": "hebb", "groups": ["a", "a"], "w": MUTUAL + np.eye(4)},
        "gate": {"type": "gate", "groups": ["a", "a", "b"]},
        "feed": {"type": "feed", "groups": ["a", "b"], "w": ACROSS},
    }
    state = Network(spec_with(energy), plugins=[OwnTerms], backend="numpy").state({"a": A, "b": B})
    assert_allclose(state.force["a"], MUTUAL @ A)
    pairs = (A.sum() ** 2 - A @ A) / 2
    assert_allclose(state.force["b"], pairs + np.tanh(A @ ACROSS) - B)


@pytest.mark.parametrize(
    ("term", "message"),
    [
        (pair("aa", ["vj", "0"]), r"force: within one group .* list the 'edges'"),
        (pair("ab", ["vj"]), "force: .*at least 2"),
        (pair("ab", "vj"), "force: .*list"),
        (pair("ab", ["0", "0"]), "force: the force is always 0"),
        (pair("ab", ["vk", "0"]), "force: .*'vk'"),
        (pair("ab", ["vi", "0"], parameters={"w": 1}), "'w' is not in the formula"),
        (site("a", "integral"), "force: a force cannot use 'integral'"),
        (site("a", "b"), r"force: 'a' has the shape \[4\], and 'b' has \[3\]"),
        (site("a", "1", formula="v"), "a 'formula' or a 'force'"),
        ({"type": "site", "group": "a"}, "needs a 'formula', or else a 'force'"),
        ({"type": "lopsided", "groups": ["a", "b"]}, "a force on each of vi, vj, not 1"),
        (
            {"type": "directed_coupling", "groups": ["a", "a"], "w": np.eye(4)},
            r"entry \[0, 0\] joins a unit to itself",
        ),
        (
            {"type": "cosine_oscillator", "groups": ["a", "a"], "lag": WITHIN},
            "lag.* must be symmetric",
        ),
    ],
)
def test_a_force_without_a_meaning_is_refused(term, message):
    with pytest.raises(SpecError, match=message):
        clengine.check(spec_with({"odd": term}), plugins=[OwnTerms])


def test_a_group_that_a_force_only_reads_is_not_moved_by_it():
    spec = spec_with({"forward": {"type": "directed_coupling", "groups": ["a", "b"]}})
    with pytest.raises(SpecError, match=r"groups.a: no term acts on this group"):
        clengine.check(spec, set=["energy.leak.group=b"])
