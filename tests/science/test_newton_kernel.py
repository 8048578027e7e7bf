"""The steps of `newton` that need no host: zero modes, pointwise fields and a few held entries."""

from unittest import mock

import numpy as np
import pytest
from scipy.optimize import lsq_linear, minimize

import clengine
from clengine.backend.host import Host

CLOSE = {"float64": 1e-9, "float32": 1e-4}
GRID = np.arange(16).reshape(4, 4)
EDGES = np.vstack(
    [
        np.column_stack([one.ravel(), other.ravel()])
        for one, other in (
            (GRID[:, :-1], GRID[:, 1:]),
            (GRID[:-1], GRID[1:]),
            (GRID[:-1, 1:], GRID[1:, :-1]),
        )
    ]
)
DROPS = np.eye(16)[EDGES[:, 0]] - np.eye(16)[EDGES[:, 1]]


@pytest.fixture
def _without_the_host():
    with mock.patch.object(Host, "solve", autospec=True, side_effect=Host.solve) as solve:
        yield
    assert not solve.called


def network(backend="numpy", **spec):
    return clengine.Network({"dynamics": {"integrator": "newton"}} | spec, backend=backend)


def wires(size, edges, g, **options):
    term = {"type": "resistor", "groups": ["n", "n"], "edges": edges, "g": g}
    energy = {"wires": term} | options.pop("energy", {})
    return network(groups={"n": {"size": size}}, energy=energy, **options)


@pytest.mark.parametrize(
    ("backend", "dtype"), [("numpy", "float32"), ("numba", "float64"), ("jax", "float32")]
)
@pytest.mark.usefixtures("_without_the_host")
def test_two_floating_islands_keep_their_means(backend, dtype):
    random = np.random.default_rng(0)
    kept = (EDGES < 8).all(axis=1) | (EDGES >= 8).all(axis=1)
    g, (currents, *starts) = random.uniform(0.5, 2, kept.sum()), random.normal(size=(3, 16))
    currents -= currents.reshape(2, 8).mean(axis=1).repeat(8)
    feed = {"feed": {"type": "bias", "group": "n", "b": currents}}
    net = wires(16, EDGES[kept], g, energy=feed, backend=backend, dtype=dtype)
    state = net.relax({}, start={"n": starts})
    means = np.reshape(starts, (2, 2, 8)).mean(axis=2).repeat(8, axis=1)
    exact = means + np.linalg.pinv(DROPS[kept].T * g @ DROPS[kept]) @ currents
    np.testing.assert_allclose(state.v["n"], exact, atol=CLOSE[dtype])
    assert not state.unconverged.any()


@pytest.mark.parametrize(("backend", "dtype"), [("numpy", "float64"), ("numba", "float32")])
@pytest.mark.usefixtures("_without_the_host")
def test_a_floating_sheet_holds_some_rods(backend, dtype):
    row, column = np.divmod(np.arange(16), 4)
    places = np.column_stack([column + row / 2, row * 0.75**0.5])
    rest, rods = np.random.default_rng(0).uniform(0.97, 1.03, len(EDGES)), [4, 17, 29]
    bonds = {"type": "stretch", "of": "n", "edges": EDGES, "length": rest}
    net = network(
        backend,
        dtype=dtype,
        groups={"n": {"size": 16, "components": 2, "initial": places}},
        fields={"bonds": bonds, "rods": bonds | {"edges": EDGES[rods], "length": rest[rods]}},
        energy={"springs": {"type": "harmonic", "group": "bonds"}},
    )
    state = net.relax({"rods": np.ma.masked_invalid([0.1, np.nan, -0.05])})

    def stretches(x):
        return np.linalg.norm(DROPS @ x.reshape(16, 2), axis=1) - rest

    held = {"type": "eq", "fun": lambda x: stretches(x)[[4, 29]] - [0.1, -0.05]}
    least = minimize(lambda x: sum(stretches(x) ** 2), places.ravel(), constraints=held, tol=1e-15)
    x = state.v["n"].astype(float)
    np.testing.assert_allclose(stretches(x), stretches(least.x), atol=max(CLOSE[dtype], 1e-6))
    tensions, along = stretches(x), (DROPS @ x) / (stretches(x) + rest)[:, None]
    tensions[[4, 29]] += state.force["rods"][[0, 2]]
    np.testing.assert_allclose(DROPS.T @ (tensions[:, None] * along), 0, atol=CLOSE[dtype])
    np.testing.assert_allclose(x.mean(axis=0), places.mean(axis=0), atol=1000 * CLOSE[dtype])
    assert not state.unconverged


@pytest.mark.usefixtures("_without_the_host")
def test_one_step_solves_a_quadratic_energy_through_stacked_fields():
    net = network(
        groups={"n": {"size": 16}, "offset": {"size": 1}},
        fields={
            "drop": {"type": "difference", "of": "n", "edges": EDGES},
            "f": "3 * drop - offset",
        },
        energy={
            "through": {"type": "site", "group": "f", "formula": "(v - 1)**2"},
            "home": {"type": "site", "group": "n", "formula": "(v - 2)**2"},
            "rest": {"type": "site", "group": "offset", "formula": "v**2"},
        },
    )
    state = net.relax({}, duration=1)
    rows = np.vstack([np.c_[3 * DROPS, -np.ones(len(EDGES))], np.eye(17)])
    exact = np.linalg.lstsq(rows, np.r_[np.ones(len(EDGES)), np.full(16, 2), 0], rcond=None)[0]
    np.testing.assert_allclose(np.r_[state.v["n"], state.v["offset"]], exact, atol=1e-12)


@pytest.mark.usefixtures("_without_the_host")
def test_bounds_are_kept_through_a_field(backend):
    net = network(
        backend,
        groups={"n": {"size": 16, "bounds": [-0.4, 0.3]}},
        fields={"drop": {"type": "difference", "of": "n", "edges": EDGES}},
        energy={
            "through": {"type": "site", "group": "drop", "formula": "(v - 0.3)**2"},
            "home": {"type": "site", "group": "n", "formula": "v**2"},
        },
    )
    rows, wanted = np.vstack([DROPS, np.eye(16)]), np.r_[np.full(len(EDGES), 0.3), np.zeros(16)]
    exact = lsq_linear(rows, wanted, (-0.4, 0.3), "bvls", 1e-14).x
    assert 0 < np.isin(exact, [-0.4, 0.3]).sum() < 16
    np.testing.assert_allclose(net.relax({}).v["n"], exact, atol=1e-12)


@pytest.mark.parametrize("is_in_kernel", [True, False])
def test_forty_held_entries_give_the_constrained_minimum(is_in_kernel, monkeypatch):
    if not is_in_kernel:
        monkeypatch.setattr("clengine.plan.phases.minimum.MOST_HELD", 39)
    random, edges = np.random.default_rng(0), np.arange(40)[:, None] + [0, 7]
    net = network(
        groups={"n": {"size": 50}},
        fields={"drop": {"type": "difference", "of": "n", "edges": edges}, "bent": "sinh(drop)"},
        energy={"home": {"type": "site", "group": "n", "formula": "v**2"}},
    )
    wanted, drops = random.normal(0, 0.3, 40), np.eye(50)[edges[:, 0]] - np.eye(50)[edges[:, 1]]
    with mock.patch.object(Host, "solve", autospec=True, side_effect=Host.solve) as host:
        state = net.relax({"bent": wanted})
    exact = np.linalg.pinv(drops) @ np.arcsinh(wanted)
    np.testing.assert_allclose(state.v["n"], exact, atol=1e-9)
    assert host.called != is_in_kernel


@pytest.mark.parametrize("spread", [1, 100])
def test_the_residual_after_one_exact_step_bounds_its_error(spread, backend):
    g = spread ** np.random.default_rng(0).uniform(-0.5, 0.5, 15)
    net = wires(16, np.arange(15)[:, None] + [0, 1], g, backend=backend)
    held = {"n": np.ma.masked_invalid([0, *[np.nan] * 14, 1])}
    resistances = np.cumsum(np.r_[0, 1 / g.astype(np.longdouble)])
    state = net.relax(held, duration=1)
    assert abs(state.v["n"] - resistances / resistances[-1]).max() <= state.residual < 1e-12
    assert not state.unconverged

    # From so far away, the rounding of the first step exceeds the tolerance.
    state = net.relax(held, start={"n": 1e12})
    np.testing.assert_allclose(state.v["n"], resistances / resistances[-1], atol=1e-13)


def test_an_ill_conditioned_step_is_refined_wherever_the_short_circuit_is():
    """Some pairs hide from any one probe of the condition number."""
    pairs = np.column_stack(np.triu_indices(28, 1)) + 2
    edges = np.vstack([[(unit, end) for unit in range(2, 30) for end in (0, 1)], pairs])
    net = wires(30, edges, np.r_[np.ones(56), np.zeros(len(pairs))], backend="numba")
    held = {"n": np.ma.masked_invalid([0.3, 1, *[np.nan] * 28])}
    for k in range(len(pairs)):
        net.parameters["wires_g"][56:] = 1e4 * (np.arange(len(pairs)) == k)
        assert net.relax(held, duration=1).unconverged
        np.testing.assert_allclose(net.relax(held).v["n"][2:], 0.65, rtol=1e-15)


@pytest.mark.parametrize("formula", ["(vi - vj) * log(vi / vj)", "vi**3 / vj + vj**3 / vi"])
def test_an_energy_that_only_scales_like_a_quadratic_is_not_taken_for_one(formula):
    net = network(
        groups={"x": {"size": 1, "initial": 1.5}, "y": {"size": 1, "initial": 1}},
        energy={
            "link": {"type": "pair", "groups": ["x", "y"], "formula": formula},
            "x_home": {"type": "site", "group": "x", "formula": "(v - 3)**2"},
            "y_home": {"type": "site", "group": "y", "formula": "(v - 1)**2"},
        },
    )
    state = net.relax({})
    np.testing.assert_allclose([state.force["x"], state.force["y"]], 0, atol=1e-12)


@pytest.mark.parametrize(("backend", "dtype"), [("numpy", "float64"), ("numba", "float32")])
def test_each_hessian_is_that_of_its_own_call(backend, dtype):
    net = wires(16, EDGES, np.ones(len(EDGES)), backend=backend, dtype=dtype)
    for units in ([0], [0], [3, 7], [0]):
        free = ~np.isin(np.arange(16), units)
        matrix = net.hessian(net.relax({"n": np.ma.masked_array(np.ones(16), free)}, duration=0))
        exact = (DROPS.T * net.parameters["wires_g"] @ DROPS)[free][:, free]
        np.testing.assert_array_equal(matrix.toarray(), exact)
        assert matrix.nnz == np.count_nonzero(exact) and matrix.dtype == dtype
        matrix.indices[:] = 0
        net.parameters["wires_g"][:] = np.random.default_rng(matrix.nnz).integers(
            3, size=len(EDGES)
        )


def chain(g, dtype, backend, is_held=True, initial=0):
    edges = np.column_stack([np.arange(len(g)), np.arange(1, len(g) + 1)])
    spec = {
        "dtype": dtype,
        "groups": {"n": {"size": len(g) + 1, "initial": initial}},
        "energy": {"wires": {"type": "resistor", "groups": ["n", "n"], "edges": edges, "g": g}},
        "dynamics": {"integrator": "newton", "duration": 3},
    }
    if is_held:
        spec["groups"]["source"] = {"of": "n", "units": [0]}
        spec["data"] = {"inputs": {"source": [[1]]}}
    return clengine.run(spec, backend=backend)["n_v"].isel(time=-1).values.ravel()


@pytest.mark.parametrize(
    ("g", "dtype", "backend", "options"),
    [
        ([1e-4, 100], "float32", "numba", {}),
        ([1e-4, 100], "float32", "jax", {}),
        ([1e-4, 100], "float32", "numpy", {"initial": 0.5}),
        ([1e6, 1e-4, 1e6], "float32", "numpy", {}),
        ([1e-4, 1e12], "float64", "numpy", {}),
        ([1, 1e-7, 1], "float32", "numpy", {"is_held": False, "initial": [1, 1, 0, 0]}),
        (np.ones(3000), "float32", "numpy", {"is_held": False, "initial": np.linspace(0, 1, 3001)}),
    ],
)
@pytest.mark.thorough("jax")
def test_a_mode_that_rounding_hides_is_not_taken_for_a_zero_mode(g, dtype, backend, options):
    """All units of each chain would end at one voltage."""
    with pytest.raises(clengine.RunError, match=f"too weak beside the stiffest for {dtype}"):
        chain(g, dtype, backend, **options)


@pytest.mark.parametrize("backend", ["numpy", "numba"])
def test_a_weak_edge_that_rounding_does_not_hide_lets_a_floating_chain_level_out(backend):
    ends = chain([1, 1e-3, 1, 0], "float32", backend, False, [1, 1, 0, 0, 3])
    np.testing.assert_allclose(ends, [0.5, 0.5, 0.5, 0.5, 3], atol=2e-3)
