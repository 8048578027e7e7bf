from pathlib import Path

import numpy as np
import pytest
from clengine_example import Legendre, Patches, RingCoupling, SaturatingCoupling

import clengine
from clengine.testing import check_backends, check_field, check_order, check_term

SPEC = Path(__file__).parents[1] / "saturating_xor.yaml"


def test_the_derivatives_of_the_term():
    check_term(SaturatingCoupling, limit=0.6)


def test_the_structure():
    check_term(RingCoupling, groups=["b", "b"], reach=2)
    check_backends(RingCoupling, groups=["b", "b"], reach=2)


def test_the_structure_explains_itself():
    spec = {
        "groups": {"ring": {"size": 8}},
        "energy": {"near": {"type": "ring_coupling", "groups": ["ring", "ring"]}},
    }
    assert "Σ_{0≤j<2} w_j v_{R: mod(i − j − 1, 8)}" in str(clengine.explain(spec))


def test_the_derivatives_through_the_field():
    check_field(Patches, width=4, stride=3)


def test_the_field_weighs_each_patch():
    patches = {"type": "patches", "of": "x", "width": 2, "stride": 2, "w": [[1, 2], [3, 4]], "b": 5}
    spec = {
        "groups": {"x": {"size": 5}},
        "fields": {"local": patches},
        "energy": {"well": {"type": "site", "group": "local", "formula": "v**2"}},
    }
    state = clengine.Network(spec, backend="numpy").state({"x": [1, 10, 100, 1000, 7]})
    assert state.v["local"].tolist() == [1 + 30 + 5, 200 + 4000 + 5]


def test_the_order_of_the_integrator():
    check_order(Legendre, 1, stages=4)


def test_four_stages_are_stable_up_to_twenty_time_constants():
    def one_step(dt):
        spec = {
            "groups": {"x": {"size": 1, "initial": 1}},
            "energy": {"leak": {"type": "integral_leak", "group": "x"}},
            "dynamics": {"integrator": {"type": "legendre", "stages": 4, "dt": dt}, "duration": dt},
        }
        return clengine.run(spec, backend="numpy")["x_u"].isel(time=-1)

    assert abs(one_step(19.9)) < 1
    with pytest.raises(clengine.RunError, match="unstable"):
        one_step(20.1)


def test_the_error_of_the_rule_falls_with_the_square_of_beta():
    exact = ["dynamics.integrator=newton", "dynamics.tolerance=1e-13"]
    error = clengine.gradcheck(SPEC, set=exact, backend="numpy")["error"].max("parameter").values
    assert np.log10(error[1] / error[2]) == pytest.approx(2, abs=0.1)


def test_the_backends_agree():
    check_backends({"from": SPEC, "learning": {"epochs": 1}})


def test_it_learns_xor():
    loss = clengine.run(SPEC)["loss"].values
    assert loss[0] > 0.1 and loss[-1] < 1e-4
