"""Each seed of a sweep has its own random graph, and the numbers that it has alone."""

import numpy as np
import pytest

import clengine

RANDOM = {"type": "random", "count": 14, "connected": True}
PAIRS = {"groups": ["n", "n"], "edges": RANDOM}
PULLED = {"pull": {"type": "site", "group": "gap", "formula": "(v - 0.3)**2 / 2"}}
CASES = {
    "a field's own edges": {
        "fields": {"gap": {"type": "difference", "of": "n", "edges": RANDOM}},
        "energy": PULLED,
    },
    "the edges of a term": {
        "fields": {"gap": {"type": "difference", "of": "n", "edges": {"same_as": "wires"}}},
        "energy": PULLED | {"wires": {"type": "resistor", **PAIRS}},
    },
    "stretch": {
        "fields": {"gap": {"type": "stretch", "of": "n", "edges": RANDOM}},
        "energy": PULLED,
    },
    "a stated force": {"energy": {"links": {"type": "directed_coupling", **PAIRS}}},
}


def assert_members_are_as_alone(spec, backend):
    together = clengine.run(spec | {"sweep": {"seed": {"count": 3}}}, backend=backend)
    for seed in (1, 2):
        alone = clengine.run(spec | {"seed": seed}, backend=backend)
        assert (alone["status"] == "done").all()
        for name in (name for name in alone.data_vars if name.endswith("_v")):
            np.testing.assert_allclose(together[name].sel(seed=seed), alone[name], atol=1e-9)


@pytest.mark.parametrize("integrator", ["euler", "newton"])
@pytest.mark.parametrize("case", CASES)
def test_terms_and_fields_on_random_edges(case, integrator):
    spec = CASES[case] | {
        "groups": {"n": {"size": 8, "initial": {"type": "normal"}}},
        "dynamics": {"integrator": integrator, "duration": 3, "tolerance": 0},
    }
    spec["energy"] = spec["energy"] | {"leak": {"type": "integral_leak", "group": "n"}}
    assert_members_are_as_alone(spec, "numpy")


def test_a_jammed_packing():
    spec = {
        "model": {"type": "packing", "size": 24},
        "data": {"inputs": {"strain_x": [[0.01]]}},
    }
    assert_members_are_as_alone(spec, "numba")
