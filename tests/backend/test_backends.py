"""The compiled backends against the numpy reference, on networks that take each of their paths."""

import re
from functools import cache
from unittest import mock

import numpy as np
import pytest
import xarray as xr

import clengine
from clengine.backend import tuning
from clengine.backend.compiled import crew, machine
from clengine.backend.compiled.techniques import Technique
from clengine.plugin import Axis, Definition, IndexedTerm, Normal, Parameter, wrap

RANDOM = {"init": {"type": "normal", "std": 0.3}}


def rows(*shape, sparse=False):
    random = np.random.default_rng(sum(shape))
    return random.uniform(0, 0.9, shape) * (random.random(shape) < (0.2 if sparse else 1))


def layered(sizes, patterns, sparse=False, **changes):
    model = {"type": "layered", "sizes": sizes, "activation": "tanh", "teacher": "teacher_forcing"}
    model["w"] = {"init": {"type": "normal", "std": 0.3 / max(sizes) ** 0.5}}
    split = {
        "inputs": {"input": rows(patterns, sizes[0], sparse=sparse)},
        "targets": {"output": rows(patterns, sizes[-1])},
    }
    spec = {
        "model": model,
        "dynamics": {"integrator": {"type": "euler", "dt": 0.3}, "duration": 6, "tolerance": 0.01},
        "data": split,
        "learning": {"rule": "contrastive", "optimizer": {"rate": 0.1}, "epochs": 2},
        "record": {"trajectories": "none", "weights": "ends"},
    }
    return spec, changes


def graph(size, count, **changes):
    edges = {"type": "random", "count": count}
    spec = {
        "groups": {"ring": {"size": size, "initial": {"type": "uniform", "low": -3, "high": 3}}},
        "energy": {
            "links": {"type": "cosine_oscillator", "groups": ["ring"] * 2, "edges": edges},
            "skew": {
                "type": "pair",
                "groups": ["ring", "ring"],
                "edges": edges,
                "formula": "k * sqrt(1 + (vi - 2 * vj)**2)",
                "parameters": {"k": RANDOM},
            },
        },
        "dynamics": {"integrator": {"type": "heun", "dt": 0.1}, "duration": 1, "tolerance": 1e-3},
        "record": {"stride": 5},
    }
    return spec, changes


def convolutional():
    model = {"type": "convolutional", "shape": [1, 12, 12], "channels": [19], "kernel": 3}
    spec, changes = layered([144, 3], 5, **DESCENT)
    return spec | {"model": model | {"outputs": 3}}, changes


def boltzmann(**changes):
    groups, values = ["visible", "hidden"], [0, 1]
    spec = {
        "groups": {
            "visible": {"size": 150, "values": values},
            "hidden": {"size": 90, "values": values},
        },
        "energy": {
            "link": {"type": "quadratic_coupling", "groups": groups, "w": RANDOM},
            "data": {"type": "clamp", "group": "visible"},
        },
        "dynamics": {"integrator": "gibbs", "duration": 2},
        "data": {"targets": {"visible": 1.0 * (rows(70, 150, sparse=True) > 0)}},
        "learning": {"rule": "contrastive_divergence", "batch": 40, "epochs": 2},
        "record": {"trajectories": "none", "weights": "ends"},
    }
    return spec, changes


def flows(patterns, **changes):
    edges = {"type": "random", "count": 70, "connected": True}
    spec = {
        "groups": {
            "nodes": {"size": 30},
            "sources": {"of": "nodes", "units": [0, 1]},
            "targets": {"of": "nodes", "units": [2]},
        },
        "energy": {"pipes": {"type": "resistor", "groups": ["nodes"] * 2, "edges": edges}},
        "data": {
            "inputs": {"sources": rows(patterns, 2)},
            "targets": {"targets": rows(patterns, 1)},
        },
        "learning": {"rule": "coupled_learning", "batch": patterns, "epochs": 2},
        "record": {"trajectories": "none", "weights": "ends"},
    }
    return spec, changes


class Chain(IndexedTerm):
    """Reads its group around a ring, and past both ends of a line."""

    energy = "-w * vi * (around + ahead * behind)"
    w: Parameter = Parameter(init=Normal(std=0.1), learn=True)

    def definition(self, groups):
        (units,), distance = groups, Axis("distance", 3)
        i = units.axis
        others = {
            "around": units.at(wrap(i + 7 * distance + 1, units.size)),
            "ahead": units.at(i + distance + 1),
            "behind": units.at(i - 2),
        }
        return Definition(activities={"vi": units.at(i), **others}, parameters={"w": [distance]})


def chain():
    spec, _ = layered([2, 301, 2], 2)
    return spec, {"energy.chain": {"type": "chain", "groups": ["hidden"]}}


DESCENT = {"dynamics": {"integrator": "block_descent", "duration": 6, "tolerance": 1e-4}}
LINEAR = {"model.activation": "hard_sigmoid", "model.output_activation": "identity", **DESCENT}
CASES = {
    # Members in lanes stop at different times, see different orders, and leave lanes spare.
    "members": layered([2, 3, 2], 5, **{"sweep.seed.count": 11, "record.trajectories": "ends"}),
    "interleaved phases": layered([3, 5, 1], 3),
    "short last batch": layered(
        [7, 13, 3], 7, **{"learning.batch": 3, "learning.optimizer.momentum": 0.5}
    ),
    "sparse inputs": layered([70, 25, 10], 6, True, **{"model.teacher": "clamp", **DESCENT}),
    "wide layer in a team": layered(
        [300, 531, 5],
        20,
        True,
        **{"learning.batch": 8, "learning.rule": "equilibrium_propagation", **LINEAR},
    ),
    "matrix products in a team": layered(
        [90, 530, 130, 9], 150, **{"learning.batch": 64, "record.evaluate": "train", **LINEAR}
    ),
    "convolution": convolutional(),
    "large graph in a team": graph(9001, 20000),
    "graph, unit by unit": graph(12, 20, **DESCENT),
    "patterns on a graph": flows(11, **DESCENT),
    "linear flows": flows(2, dynamics={"integrator": "newton", "duration": 3}),
    "many linear flows": flows(37, dynamics={"integrator": "newton", "duration": 3}),
    "boltzmann machine": boltzmann(),
    "chain": chain(),
}
# The techniques that each case is there for.
TAKES = {
    "members": {"MEMBERS_IN_LANES"},
    "interleaved phases": {"INTERLEAVED_PHASES"},
    "sparse inputs": {"SKIPPED_ZEROS"},
    "wide layer in a team": {
        "DIVIDED_PATTERNS",
        "DIVIDED_UNITS",
        "STREAMED_ROWS",
        "FUSED_REDUCTIONS",
    },
    "convolution": {"TILES"},
    "matrix products in a team": {
        "LOCKSTEP",
        "DIVIDED_UNITS",
        "TRANSPOSED_COPY",
        "TRANSPOSED_BLOCKS",
    },
    "large graph in a team": {"DIVIDED_UNITS", "INTERLEAVED_ARRAYS"},
    "patterns on a graph": {"PATTERNS_IN_LANES"},
    "linear flows": {"KEPT_FACTORS"},
    "many linear flows": {"PATTERNS_IN_LANES", "SHARED_FACTORS"},
    "boltzmann machine": {"SPARSE_PRODUCT"},
    "chain": {"SHIFTED_LOADS"},
}


def run(case, backend):
    spec, changes = CASES[case]
    return clengine.run(spec, set=changes, backend=backend, plugins=[Chain])


@cache
def reference(case):
    return run(case, "numpy")


def assert_same(result, expected, tolerance):
    assert (expected["status"] == "done").all()
    xr.testing.assert_allclose(result, expected, rtol=tolerance, atol=tolerance)


@pytest.fixture
def executables(monkeypatch):
    """Each that the numba backend makes."""
    made, make = [], machine.Backend.executable

    def noted(*arguments):
        made.append(make(*arguments))
        return made[-1]

    monkeypatch.setattr(machine.Backend, "executable", noted)
    return made


def techniques(executable):
    return {technique.name for technique in executable.kernel.source.techniques}


@pytest.mark.parametrize("case", CASES)
def test_numba_agrees_with_numpy(case, executables):
    assert_same(run(case, "numba"), reference(case), 1e-9)
    assert all(techniques(each) >= TAKES.get(case, set()) for each in executables)
    if case == "short last batch":
        assert executables[0].read("share").min() == 0
    if case == "graph, unit by unit":
        assert re.search(r"for entry\d+ in short_range", executables[0].kernel.source.text)


@pytest.mark.parametrize("case", CASES)
@pytest.mark.thorough(but=["members", "wide layer", "convolution", "many linear"])
def test_debug_mode_finds_no_fault(case, executables, monkeypatch):
    expected = reference(case)
    monkeypatch.setenv("CLENGINE_DEBUG", "1")
    assert_same(run(case, "numba"), expected, 1e-9)
    assert {type(each) for each in executables} == {machine.GuardedExecutable}


def test_narrow_registers_leave_matrix_products_to_blas(executables, monkeypatch):
    monkeypatch.setattr(tuning, "LEAST_TILED_REGISTER_BYTES", 1024)
    case = "matrix products in a team"
    assert_same(run(case, "numba"), reference(case), 1e-9)
    assert all("BLAS" in techniques(each) for each in executables)


def test_every_technique_has_a_case():
    assert {each.name for each in Technique} == {"OUTLINED", "BLAS"}.union(*TAKES.values())


@pytest.mark.parametrize("case", CASES)
@pytest.mark.thorough(but=["members", "wide layer", "unit by unit"])
def test_outlining_changes_no_result(case, executables, monkeypatch):
    whole = run(case, "numba")
    assert any("nest_0" not in each.kernel.source.text for each in executables)
    monkeypatch.setattr(tuning, "LONGEST_IN_ONE_FUNCTION", 0)
    assert_same(run(case, "numba"), whole, 1e-12)
    assert "nest_0" in executables[-1].kernel.source.text


@pytest.mark.parametrize("case", CASES)
@pytest.mark.thorough(but=["phases", "large graph", "chain"])
def test_cutting_nests_up_and_passing_offsets_changes_no_result(case, monkeypatch):
    whole = run(case, "numba")
    for name in ("LONGEST_IN_ONE_FUNCTION", "LONGEST_NEST", "LONGEST_SCALAR_NEST", "MOST_VARIANTS"):
        monkeypatch.setattr(tuning, name, 0)
    assert_same(run(case, "numba"), whole, 1e-12)


@pytest.mark.thorough
def test_the_entries_of_a_hessian_share_their_compiled_functions(executables):
    ring = [[k, (k + step) % 14] for k in range(14) for step in (1, 2, 5)]
    spec = {
        "groups": {
            "beads": {"size": 14, "components": 11, "initial": {"type": "normal", "std": 1}}
        },
        "energy": {
            "springs": {"type": "spring", "groups": ["beads", "beads"], "edges": ring},
            "trap": {"type": "site", "group": "beads", "formula": "(v - 1)**2 / 100"},
        },
        "dynamics": {"integrator": "newton", "duration": 2},
    }
    assert_same(clengine.run(spec), clengine.run(spec, backend="numpy"), 1e-9)
    assert 0 < executables[0].kernel.source.text.count("def nest_") < 11**2


@pytest.mark.thorough
def test_layers_of_one_shape_share_their_compiled_functions(executables):
    for depth in (5, 10):
        spec, changes = layered([6] * depth + [2], 2, **{"dynamics.integrator": "rk4"})
        result = clengine.run(spec, set=changes)
    assert_same(result, clengine.run(spec, set=changes, backend="numpy"), 1e-9)
    shallow, deep = (each.kernel.source.text.count("def nest_") for each in executables)
    assert 0 < deep < 1.2 * shallow


@pytest.mark.parametrize("case", ["members", "short last batch", "graph, unit by unit"])
def test_jax_agrees_with_numpy(case):
    assert_same(run(case, "jax"), reference(case), 1e-9)


def test_jax_transposes_a_tall_matrix_and_keeps_its_own_precision_to_itself():
    import jax

    from clengine.backend.xla import tracing

    spec, _ = layered([140, 4, 2], 3)
    with mock.patch.object(tracing, "_transposed", wraps=tracing._transposed) as transposed:
        assert_same(clengine.run(spec, backend="jax"), clengine.run(spec, backend="numpy"), 1e-9)
    assert "array:layer1_w" in {buffer.name for buffer in transposed.call_args.args[1]}
    assert jax.numpy.zeros(1).dtype == np.float32


@pytest.mark.parametrize("case", ["members", *(case for case in CASES if "in a team" in case)])
def test_results_do_not_depend_on_the_number_of_cores(case, executables, monkeypatch):
    """Each call of a team begins with four threads, of which one leaves at the first barrier."""
    start = crew.Crew._team

    def shrinking(self, first, last, size):
        self.counters[crew.TeamCounter.WANTED] = size - 1
        return start(self, first, last, size)

    monkeypatch.setattr(crew, "Pace", lambda most: None)
    monkeypatch.setattr(crew.Crew, "_team", shrinking)
    monkeypatch.setattr("loky.cpu_count", lambda: 4)
    spec, changes = CASES[case]
    results = [clengine.run(spec, set=changes, threads=threads) for threads in (1, 4)]
    assert len(executables[0].scratch) == 1 < len(executables[-1].scratch)
    sizes = {each.crews.crews[0].counters[crew.TeamCounter.SIZE] for each in executables}
    assert max(sizes) == (3 if case.endswith("in a team") else 1)
    xr.testing.assert_equal(*results)


def test_patterns_that_need_different_shifts_take_the_same_newton_steps():
    """In NumPy they share the loop that raises the shift, and its matrix is built by adding."""
    couplings = [[0, 0.2, 0.1], [0.2, 0, 0.3], [0.1, 0.3, 0]]
    spec = {
        "groups": {"x": {"size": 3}},
        "energy": {
            "wells": {"type": "site", "group": "x", "formula": "v**4/4 - v**2/2 - 0.3*v"},
            "links": {"type": "quadratic_coupling", "groups": ["x", "x"], "w": couplings},
        },
        "data": {"initial": {"x": [[2, 2.5, 3], [0.7, 0.6, 0.65], [0.1, 0.2, 0.7]]}},
        "dynamics": {"integrator": "newton", "duration": 2, "tolerance": 0},
    }
    assert_same(clengine.run(spec), clengine.run(spec, backend="numpy"), 1e-9)
