"""The compiled backends against the numpy reference, on networks that take each of their paths."""

import numpy as np
import pytest
import xarray as xr

import clengine
from clengine.backend import base
from clengine.backend.compiled import machine, source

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
    "matrix products": layered(
        [90, 200, 130, 9], 150, **{"learning.batch": 64, "record.evaluate": "train", **LINEAR}
    ),
    "large graph in a team": graph(9001, 20000),
    "graph, unit by unit": graph(12, 20, **DESCENT),
}


def run(case, backend):
    spec, changes = CASES[case]
    return clengine.run(spec, set=changes, backend=backend)


def assert_same(result, reference, tolerance):
    assert (reference["status"] == "done").all()
    xr.testing.assert_allclose(result, reference, rtol=tolerance, atol=tolerance)


@pytest.mark.parametrize("case", CASES)
def test_numba_agrees_with_numpy(case):
    assert_same(run(case, "numba"), run(case, "numpy"), 1e-9)


@pytest.fixture
def kernels(monkeypatch):
    """The text of each kernel that is compiled."""
    texts, compile_kernel = [], machine.compile_kernel
    monkeypatch.setattr(
        machine,
        "compile_kernel",
        lambda text, *rest: texts.append(text) or compile_kernel(text, *rest),
    )
    return texts


@pytest.mark.parametrize("case", CASES)
def test_outlining_changes_no_result(case, kernels, monkeypatch):
    whole = run(case, "numba")
    assert "nest_0" not in kernels[0]
    monkeypatch.setattr(source, "LONGEST_IN_ONE_FUNCTION", 0)
    assert_same(run(case, "numba"), whole, 1e-12)
    assert "nest_0" in kernels[-1]


def test_layers_of_one_shape_share_their_compiled_functions(kernels):
    for depth in (5, 10):
        spec, changes = layered([6] * depth + [2], 2, **{"dynamics.integrator": "rk4"})
        result = clengine.run(spec, set=changes)
    assert_same(result, clengine.run(spec, set=changes, backend="numpy"), 1e-9)
    shallow, deep = (text.count("def nest_") for text in kernels)
    assert 0 < deep < 1.2 * shallow


@pytest.mark.parametrize("case", ["members", "short last batch", "graph, unit by unit"])
def test_jax_agrees_with_numpy(case):
    assert_same(run(case, "jax"), run(case, "numpy"), 1e-9)


def test_jax_transposes_a_tall_matrix_and_keeps_its_own_precision_to_itself():
    import jax

    spec, _ = layered([140, 4, 2], 3)
    assert_same(clengine.run(spec, backend="jax"), clengine.run(spec, backend="numpy"), 1e-9)
    assert jax.numpy.zeros(1).dtype == np.float32


@pytest.mark.parametrize("case", ["members", "wide layer in a team", "large graph in a team"])
def test_results_do_not_depend_on_the_number_of_cores(case, monkeypatch):
    results = []
    for cores in (1, 3):
        monkeypatch.setattr(base, "usable_cores", lambda cores=cores: cores)
        results.append(run(case, "numba"))
    xr.testing.assert_equal(*results)
