"""What our libraries get silently wrong if they are used in the obvious way."""

import functools

import pytest
import xarray as xr

import clengine
from tiny import decay

# A term, the states that its units start from, and its force on them.
FORCES = {
    "max_at_its_kink": ({"formula": "max(v, 0)"}, [-1, 0, 1], [0, -1, -1]),
    "min_at_its_kink": ({"formula": "min(v, 0)"}, [-1, 0, 1], [-1, -1, 0]),
    "abs_at_its_kink": ({"formula": "abs(v)"}, [-1, 0, 1], [1, 0, -1]),
    "power_at_zero": ({"formula": "abs(v)**1.5"}, [-4, 0, 4], [3, 0, -3]),
    "nan_in_the_unused_branch": ({"formula": "where(v > 0, sqrt(v), 0)"}, [-1, 4], [0, -0.25]),
    "division_by_zero": ({"formula": "where(v, 1 / v, 0)"}, [0, 2], [0, 0.25]),
    "seventeen_digits": ({"formula": "-0.30000000000000004 * v"}, [0], [0.1 + 0.2]),
    "constant_slope_of_each_pair": ({"formula": "vi + vj"}, [0, 0, 0, 0], [-3, -3, -3, -3]),
    "unit_on_several_edges": (
        {"formula": "vi + 2 * vj", "edges": [[0, 1], [0, 2], [0, 3], [2, 1]]},
        [0, 0, 0, 0],
        [-3, -4, -3, -2],
    ),
}


@functools.cache
def one_step(backend):
    """An Euler step of 1, with a group for each case, so that all share one compilation."""
    spec = {"groups": {}, "energy": {}, "dynamics": {"integrator": {"type": "euler", "dt": 1}}}
    for name, (term, states, _) in FORCES.items():
        is_pair = "vi" in term["formula"]
        kind = (
            {"type": "pair", "groups": [name] * 2} if is_pair else {"type": "site", "group": name}
        )
        spec["groups"][name] = {"size": len(states), "initial": states}
        spec["energy"][name] = kind | term
    return clengine.run(spec, set=["dynamics.duration=1"], backend=backend)


@pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])
@pytest.mark.parametrize("case", FORCES)
def test_forces(case, backend):
    before, after = one_step(backend)[f"{case}_u"].values.reshape(2, -1)
    assert (after - before).tolist() == FORCES[case][2]


def test_newton_takes_the_second_derivative_of_a_kink():
    term = "{type: site, group: x, formula: 'abs(v) + max(v, 0) - 5 * v'}"
    result = decay(f"energy.kinks={term}", "dynamics.integrator=newton")
    assert result["x_u"].values.ravel().tolist() == [1, 3]


def test_the_largest_seed_survives_in_a_file():
    decay(f"seed={2**63 - 1}", output="a.nc")
    assert f"seed: {2**63 - 1}\n" in xr.load_dataset("a.nc").attrs["spec"]
