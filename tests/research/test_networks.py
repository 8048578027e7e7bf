"""Subsets, graphs, vector states and projections, against linear algebra done by hand."""

from pathlib import Path

import networkx as nx
import numpy as np
import pytest
import scipy.optimize
import scipy.sparse
import scipy.sparse.linalg
import xarray as xr

import clengine
from clengine.backend import matrices

SPECS = Path(__file__).parents[2] / "specs"
RANDOM = np.random.default_rng(0)
SETTLED = {
    "newton": {"integrator": "newton", "duration": 3},
    "block_descent": {"integrator": "block_descent", "duration": 500, "tolerance": 1e-11},
    "euler": {"integrator": {"type": "euler", "dt": 0.15}, "duration": 500, "tolerance": 1e-11},
}


def flow_network(size, edges, dynamics):
    return {
        "groups": {
            "nodes": {"size": size},
            "ground": {"of": "nodes", "units": [2]},
            "sources": {"of": "nodes", "units": [5, 0]},
            "taps": {"of": "nodes", "units": "3:5"},
        },
        "energy": {
            "pipes": {
                "type": "resistor",
                "groups": ["nodes", "nodes"],
                "edges": edges,
                "g": {"type": "uniform", "low": 0.5, "high": 1.5},
            }
        },
        "dynamics": dynamics,
        "data": {"inputs": {"ground": 0, "sources": [[1, -2]]}, "targets": {"taps": [[0.3, 0.1]]}},
        "learning": {
            "rule": {"type": "coupled_learning", "nudge": 0.5},
            "optimizer": {"rate": 0.1},
        },
        "record": {"stride": 10**6},
    }


def kirchhoff(size, i, j, g, held):
    conductance = np.zeros((size, size))
    conductance[i, j] = conductance[j, i] = g
    matrix, right = np.diag(conductance.sum(1)) - conductance, np.zeros(size)
    for node, value in held.items():
        matrix[node], right[node] = np.eye(size)[node], value
    return np.linalg.solve(matrix, right)


@pytest.mark.parametrize(
    ("size", "integrator", "backend"),
    [*((7, name, "numpy") for name in SETTLED), (7, "block_descent", "numba")]
    + [(200, "newton", backend) for backend in ("numpy", "numba", "jax")],
)
@pytest.mark.thorough("jax")
def test_a_flow_network_obeys_kirchhoff_in_both_phases(size, integrator, backend):
    edges = {"type": "random", "count": 2 * size, "connected": True}
    result = clengine.run(flow_network(size, edges, SETTLED[integrator]), backend=backend)
    i, j, (g, after) = (result[f"pipes_{key}"].values for key in "ijg")
    held = {2: 0, 5: 1, 0: -2}
    free = kirchhoff(size, i, j, g, held)
    nudged = free[3:5] + 0.5 * ([0.3, 0.1] - free[3:5])
    pushed = kirchhoff(size, i, j, g, held | dict(zip((3, 4), nudged, strict=True)))
    ends = result.isel(trace=0, pattern=0, time=-1)
    np.testing.assert_allclose(ends["nodes_v"], [free, pushed], atol=1e-9)
    np.testing.assert_allclose(ends["taps_v"], [free[3:5], nudged], atol=1e-9)
    signal = ((pushed[i] - pushed[j]) ** 2 - (free[i] - free[j]) ** 2) / 2 / 0.5
    np.testing.assert_allclose(after, g - 0.1 * signal, atol=1e-9)
    assert result["sources_unit"].values.tolist() == [5, 0]


def test_phases_that_hold_the_same_units_share_one_factorisation(monkeypatch):
    """Each of three steps has a free phase, and two clamped ones."""
    calls, factor = [], matrices.positive_solver
    monkeypatch.setattr(matrices, "positive_solver", lambda m: calls.append(1) or factor(m))
    spec = flow_network(400, {"type": "lattice", "shape": [20, 20]}, SETTLED["newton"])
    changes = {
        "learning.rule.variant": "centred",
        "learning.epochs": 3,
        "record.trajectories": "none",
    }
    assert clengine.run(spec, set=changes, backend="numpy")["unconverged"].sum() == 0
    assert len(calls) == 3 * 2


def test_nodes_adrift_in_a_large_network_stay_unless_a_force_acts_on_them():
    spec = flow_network(200, [[k, k + 1] for k in range(197)] + [[198, 199]], SETTLED["newton"])
    start = {"groups.nodes.initial": np.arange(200.0)}
    ends = clengine.run(spec, set=start, backend="numpy")["nodes_v"].isel(time=-1)
    np.testing.assert_allclose(ends.sel(nodes=[198, 199]), 198.5)
    with pytest.raises(clengine.RunError, match="singular"):
        push = {"energy.push": {"type": "bias", "group": "nodes", "b": 0.1}}
        clengine.run(spec, set=push, backend="numpy")


@pytest.mark.parametrize("integrator", ["block_descent", "euler"])
def test_diodes_and_terms_on_subsets_give_the_constrained_minimum(integrator):
    w, b = RANDOM.normal(0, 0.3, (2, 3)), np.array([1.0, -2.0, 1.5])
    spec = {
        "groups": {
            "x": {"size": 6},
            "left": {"of": "x", "units": [4, 0], "bounds": [0.2, None]},
            "right": {"of": "x", "units": [1, 5, 2], "bounds": [None, 1]},
        },
        "energy": {
            "leak": {"type": "integral_leak", "group": "x"},
            "across": {"type": "quadratic_coupling", "groups": ["left", "right"], "w": w},
            "bias": {"type": "bias", "group": "right", "b": b},
        },
        "dynamics": SETTLED[integrator],
    }
    found = clengine.run(spec, backend="numpy")["x_v"].values[0, 0, 0, -1]
    bounds = [(0.2, None), (None, 1), (None, 1), (None, None), (0.2, None), (None, 1)]
    best = scipy.optimize.minimize(
        lambda x: x @ x / 2 - x[[4, 0]] @ w @ x[[1, 5, 2]] - b @ x[[1, 5, 2]],
        np.ones(6),
        bounds=bounds,
        tol=1e-14,
    )
    np.testing.assert_allclose(found, best.x, atol=1e-6)


@pytest.mark.parametrize(
    ("edges", "graph"),
    [
        ({"type": "ring", "neighbours": 2}, nx.circulant_graph(12, [1, 2])),
        ({"type": "lattice", "shape": [3, 4]}, nx.grid_2d_graph(3, 4)),
        (
            {"type": "lattice", "shape": [3, 4], "periodic": True},
            nx.grid_2d_graph(3, 4, periodic=True),
        ),
        ({"type": "lattice", "shape": [3, 2, 2]}, nx.grid_graph([2, 2, 3])),
        (nx.wheel_graph(12), nx.wheel_graph(12)),
        (nx.grid_2d_graph(4, 3), nx.grid_2d_graph(4, 3)),
        (nx.to_scipy_sparse_array(nx.wheel_graph(12)), nx.wheel_graph(12)),
        (scipy.sparse.eye_array(12, k=-1), nx.path_graph(12)),
    ],
)
def test_edges_come_from_generators_graphs_and_sparse_matrices(edges, graph):
    (cohort,) = clengine.check(flow_network(12, edges, {})).job.cohorts
    wanted = nx.convert_node_labels_to_integers(graph, ordering="sorted").edges
    assert sorted(map(sorted, cohort.edges["pipes"].tolist())) == sorted(map(sorted, wanted))


@pytest.mark.parametrize(
    ("integrator", "backend"), [*((name, "numpy") for name in SETTLED), ("newton", "numba")]
)
def test_a_loaded_truss_settles_where_scipy_finds_its_least_energy(integrator, backend):
    places = np.array([[0, 0], [1, 0], [0.5, 0.9], [1.5, 0.9]])
    i, j = np.array([[0, 2], [1, 2], [1, 3], [2, 3]]).T
    spec = {
        "groups": {
            "p": {"size": 4, "components": 2, "initial": places},
            "feet": {"of": "p", "units": [0, 1]},
        },
        "energy": {
            "bars": {"type": "spring", "groups": ["p", "p"], "edges": np.c_[i, j], "k": 2},
            "load": {"type": "site", "group": "p", "formula": "0.05 * v[1] + 0.01 * dot(v, v)**2"},
        },
        "dynamics": SETTLED[integrator] | {"duration": 500},
        "data": {"inputs": {"feet": places[None, :2]}},
    }

    def energy(free):
        p = np.vstack([places[:2], free.reshape(2, 2)])
        stretch = np.linalg.norm(p[i] - p[j], axis=1) - 1
        return stretch @ stretch + 0.05 * p[:, 1].sum() + 0.01 * ((p * p).sum(1) ** 2).sum()

    best = scipy.optimize.minimize(energy, places[2:].ravel(), tol=1e-12)
    end = clengine.run(spec, backend=backend).isel(trace=0, pattern=0, phase=0, time=-1)
    assert end["p_v"].dims == ("p", "component")
    np.testing.assert_allclose(end["p_v"][2:].values.ravel(), best.x, atol=1e-6)
    np.testing.assert_allclose(end["trajectory_energy"], best.fun, atol=1e-10)


def test_with_a_small_nudge_predictive_coding_is_backpropagation(backend):
    x, y = RANDOM.normal(size=(6, 4)), RANDOM.normal(size=(6, 2))
    spec = {
        "model": {"type": "predictive_coding", "sizes": [4, 5, 3, 2]},
        "energy": {f"layer{k}": {"parameters": {"b": {"init": 0.2}}} for k in (1, 2, 3)},
        "dynamics": {"integrator": {"type": "euler", "dt": 0.4}, "tolerance": 1e-13},
        "data": {"inputs": {"input": x}, "targets": {"output": y}},
        "learning": {
            "rule": {"type": "equilibrium_propagation", "beta": 1e-6, "variant": "positive"}
        },
        "record": {"trajectories": "none"},
    }
    result = clengine.run(
        spec, set={"learning.batch": 6, "learning.optimizer.rate": 1}, backend=backend
    )
    weights = [result[f"layer{k}_w"].values[0] for k in (1, 2, 3)]
    layers = [x]
    for k, w in enumerate(weights):
        layers.append(np.maximum(layers[-1] @ w + 0.2, 0 if k < 2 else -np.inf))
    error = (layers[-1] - y) / len(x)
    for k in (2, 1, 0):
        for key, wanted in (("w", layers[k].T @ error), ("b", error.sum(0))):
            found = -result[f"layer{k + 1}_{key}"].diff("snapshot").values[0]
            np.testing.assert_allclose(found, wanted, atol=1e-5)
        error = error @ weights[k].T * (layers[k] > 0)


@pytest.mark.parametrize(("name", "fall"), [("allostery", 1000), ("springs", 100)])
def test_physical_networks_learn(name, fall):
    loss = clengine.run(SPECS / f"{name}.yaml", set={"record.trajectories": "none"})["loss"]
    assert loss[-1] < loss[0] / fall


def test_weights_scale_with_their_fan():
    model = {"type": "layered", "sizes": [400, 100], "w": {"type": "normal", "scale": "fan_in"}}
    sweep = {"fan": {"set": "model.w.scale", "values": ["fan_in", "fan_sum"]}}
    spec = {"model": model, "dynamics": {"duration": 0.1}, "sweep": sweep}
    spread = clengine.run(spec, backend="numpy")["layer1_w"].std(["input", "output"])
    xr.testing.assert_allclose(spread, spread.copy(data=[400**-0.5, 500**-0.5]), rtol=0.02)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"groups.taps.units": [3, 7]}, r"taps.units\): 'nodes' has 7 units"),
        ({"groups.taps.units": [3, 3]}, "unit 3 is listed twice"),
        ({"groups.taps.units": [3, 5]}, "'sources' and 'taps' share units"),
        ({"groups.taps.of": "node"}, "Did you mean 'nodes'"),
        ({"groups.taps.of": "ground"}, "a subset cannot have subsets"),
        ({"groups.taps.activation": "tanh"}, "a subset shares this with 'nodes'"),
        ({"groups.nodes.initial": "forward"}, "'forward' needs a projection"),
        ({"energy.extra": {"type": "resistor", "groups": ["nodes", "taps"]}}, "meet themselves"),
        ({"energy.extra": {"type": "site", "group": "nodes", "formula": "v[1]"}}, "no component 1"),
        ({"energy.pipes.g.scale": "fan_in"}, "has a fan"),
        ({"energy.pipes.edges": {"type": "lattice", "shape": [2, 3]}}, "group's 7 units"),
        ({"learning.reset": "fresh"}, "no group has a random 'initial'"),
        ({"dynamics.temperature": 1}, "needs a flow of u"),
    ],
)
def test_refusals(changes, message):
    with pytest.raises(clengine.SpecError, match=message):
        clengine.check(flow_network(7, "ring", SETTLED["newton"]), set=changes)


def test_under_the_oscillating_teacher_a_held_subset_follows_the_pattern():
    spec = {
        "groups": {
            "n": {"size": 2},
            "i": {"of": "n", "units": [0]},
            "o": {"of": "n", "units": [1]},
        },
        "energy": {
            "link": {"type": "quadratic_coupling", "groups": ["i", "o"], "w": 0.5},
            "leak": {"type": "integral_leak", "group": "n"},
            "teacher": {"type": "teacher_forcing", "group": "o"},
        },
        "dynamics": {"integrator": {"type": "euler", "dt": 0.5}},
        "data": {"inputs": {"i": [1, -1]}, "targets": {"o": [0.5, -0.3]}},
        "learning": {"rule": {"type": "oscillating", "period": 40, "window": 2}, "order": "cyclic"},
    }
    np.testing.assert_allclose(clengine.run(spec, backend="numpy")["loss"], [0, 0.02], atol=1e-9)


def test_a_probe_starts_where_the_run_does():
    spec = {
        "groups": {"n": {"size": 2, "initial": 0.8}, "s": {"of": "n", "units": [0]}},
        "energy": {"wells": {"type": "site", "group": "n", "formula": "(v**2 - 1)**2"}},
        "dynamics": {
            "integrator": {"type": "euler", "dt": 0.05},
            "duration": 1,
            "temperature": 0.01,
        },
        "data": {"initial": {"s": [-0.8]}},
    }
    probed = clengine.probe(clengine.run(spec, backend="numpy"), starts=10)
    np.testing.assert_allclose(probed["n_v"], [[-1, 1]], atol=1e-6)


def test_the_loss_of_a_vector_can_be_its_distance():
    spec = {
        "groups": {"p": {"size": 1, "components": 2}},
        "energy": {
            "leak": {"type": "integral_leak", "group": "p"},
            "b": {"type": "bias", "group": "p"},
        },
        "dynamics": SETTLED["block_descent"],
        "data": {"targets": {"p": [[3, 4]]}},
        "learning": {"rule": "coupled_learning", "metrics": {"loss": "norm(v - target)"}},
    }
    assert clengine.run(spec, backend="numpy")["loss"].item() == 5


def test_a_trained_graph_stays_itself_under_another_seed_and_guards_its_files():
    spec = flow_network(7, {"type": "random", "count": 10, "connected": True}, SETTLED["newton"])
    trained = clengine.run(spec, output="trained.nc", backend="numpy")
    again = clengine.run(
        {"from": "trained.nc", "seed": 9, "learning": {"epochs": 0}}, backend="numpy"
    )
    np.testing.assert_allclose(again["nodes_v"][0, 0, 0, -1], trained["nodes_v"][-1, 0, 0, -1])

    edges = np.c_[trained["pipes_i"], trained["pipes_j"]]
    np.save("edges.npy", edges)
    trained = clengine.run(spec, set={"energy.pipes.edges": {"file": "edges.npy"}}, backend="numpy")
    np.save("edges.npy", edges[::-1])
    with pytest.raises(clengine.SpecError, match="has changed"):
        clengine.predict(trained, [[1, 2]])


def test_units_that_move_one_by_one_under_a_shared_weight_need_no_sum_each(backend):
    """At 200,000 units, a sum over all of them for each would be 10**11 additions."""
    n = 200_000 if backend == "numba" else 50
    b = RANDOM.normal(size=n)
    coupling = {
        "type": "quadratic_coupling",
        "groups": ["x", "x"],
        "w": {"init": -1 / n, "shared": True},
    }
    spec = {
        "groups": {"x": {"size": n, "activation": "tanh"}},
        "energy": {
            "all": coupling,
            "bias": {"type": "bias", "group": "x", "b": b},
            "leak": {"type": "integral_leak", "group": "x"},
        },
        "dynamics": {"integrator": "block_descent", "duration": 2, "tolerance": 0},
    }
    v, total = np.zeros(n), 0.0
    for k in [*range(n)] * 2:
        others = total - v[k]
        v[k] = np.tanh(b[k] - others / n)
        total = others + v[k]
    np.testing.assert_allclose(
        clengine.run(spec, backend=backend)["x_v"][0, 0, 0, -1], v, atol=1e-10
    )
