"""Bounds that are open for some entries, and the bounds of a symmetric parameter."""

import jsonschema
import numpy as np
import pytest

import clengine
from clengine import SpecError
from clengine.spec import yaml_text
from tiny import write

INF = np.inf
FORMS = {
    "null": lambda: [[None, -1, None], [1, None, None]],
    "infinity": lambda: [[-INF, -1, -INF], [1, INF, INF]],
    "arrays": lambda: [np.array([-INF, -1, -INF]), np.array([1, None, INF])],
    "one array": lambda: np.array([[-INF, -1, -INF], [1, INF, INF]]),
    "npy": lambda: [np.save("low.npy", [-INF, -1, -INF]) or {"file": "low.npy"}, [1, INF, INF]],
    "text": lambda: [
        {"file": write("-.inf\n-1\nnull\n", "low.txt")},
        {"file": write("1,inf,.inf\n", "high.csv")},
    ],
    "columns": lambda: [
        {"file": write("low,high\n-inf,1\n-1,null\n-Inf,Inf\n", "both.csv"), "columns": column}
        for column in ("low", 1)
    ],
}


def pushed(**group):
    """Without bounds, the units end at 5, -5 and 5."""
    return {
        "groups": {"x": {"size": 3, **group}},
        "energy": {
            "leak": {"type": "integral_leak", "group": "x"},
            "push": {"type": "bias", "group": "x", "b": [5, -5, 5]},
        },
        "dynamics": {"integrator": {"type": "euler", "dt": 1}, "duration": 2},
    }


def end_of(spec, backend="numpy", **options):
    result = clengine.run(spec, backend=backend, **options)
    return result["x_u"].isel(time=-1).values.ravel().tolist()


@pytest.mark.parametrize("place", ["group", "subset", "parameter"])
@pytest.mark.parametrize("form", FORMS)
def test_an_entry_of_a_bound_may_be_open(form, place):
    spec, bounds = pushed(), FORMS[form]()
    if place == "group":
        spec["groups"]["x"]["bounds"] = bounds
    elif place == "subset":
        spec["groups"]["diodes"] = {"of": "x", "units": "0:3", "bounds": bounds}
    else:
        spec["energy"]["push"]["b"] = {"init": [5, -5, 5], "bounds": bounds}
    assert "clipped" in str(clengine.explain(spec))
    result = clengine.run(spec, output="first.nc", backend="numpy")
    assert result["x_u"].isel(time=-1).values.ravel().tolist() == [1, -1, 5]
    assert end_of({"from": "first.nc"}) == [1, -1, 5]
    assert end_of(write(result.attrs["spec"], "resolved.yaml")) == [1, -1, 5]


@pytest.mark.parametrize("integrator", ["block_descent", "tsit5"])
def test_open_entries_under_other_integrators(integrator, backend):
    settings = {"dynamics": {"integrator": integrator, "duration": 40}}
    found = end_of(pushed(bounds=FORMS["null"]()), backend, set=settings)
    np.testing.assert_allclose(found, [1, -1, 5], atol=1e-5)


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ([[0, INF, 0], None], r"bounds\.0: entry \[1\] is not a finite number.*null or -\.inf"),
        ([None, -INF], r"bounds\.1: this is not a finite number"),
        ([None, [1, np.nan, 1]], r"bounds\.1: entry \[1\] is not a finite number"),
        ([{"file": "low.txt"}, None], "line 2, column 1: 'inf' is not a number"),
        ([[None, 2, 0], [1, 1, None]], "a lower bound is above its upper bound"),
        ([{"type": "normal", "sd": 1}, None], r"bounds\.0\.sd: .*Did you mean 'std'"),
    ],
)
def test_a_bound_that_nothing_can_keep_is_refused(bounds, expected):
    write("0\ninf\n0\n", "low.txt")
    with pytest.raises(SpecError, match=expected):
        clengine.check(pushed(bounds=bounds))


def test_the_schema_takes_open_entries_in_bounds_alone():
    validator = jsonschema.Draft7Validator(clengine.schema())

    def fits(text):
        return validator.is_valid(yaml_text.plain(yaml_text.read(text, str, None)))

    assert fits("groups: {x: {bounds: [[null, 0, -.inf], [.inf, null, 1]]}}")
    assert fits("energy: {a: {type: bias, b: {bounds: [[[null]], {type: uniform}]}}}")
    assert not fits("groups: {x: {bounds: [[low], null]}}")
    assert not fits("groups: {x: {initial: [null, 0]}}")


def learned(bounds):
    spec = {
        "groups": {"x": {"size": 3}},
        "energy": {
            "leak": {"type": "integral_leak", "group": "x"},
            "c": {"type": "quadratic_coupling", "groups": ["x", "x"], "w": {"init": 0}},
            "teacher": {"type": "clamp", "group": "x"},
        },
        "dynamics": {"integrator": {"type": "euler", "dt": 0.1}, "duration": 0.1},
        "data": {"targets": {"x": [[1, 1, 1]]}},
        "learning": {"rule": "contrastive", "optimizer": {"type": "sgd", "rate": 1}},
        "record": {"trajectories": "none"},
    }
    result = clengine.run(spec, set={"energy.c.w.bounds": bounds}, backend="numpy")
    return result["c_w"].values[-1]


def test_drawn_bounds_keep_a_pair_together():
    w = learned([None, {"type": "uniform", "low": 0.1, "high": 0.3}])
    pairs = w[np.triu_indices(3, 1)]
    assert (w == w.T).all() and not w.diagonal().any()
    assert len(set(pairs)) == 3 and ((pairs > 0.1) & (pairs < 0.3)).all()


def test_given_bounds_must_be_symmetric_apart_from_the_diagonal():
    high = [[0, 0.2, None], [0.2, 7, 0.3], [None, 0.3, None]]
    # The weights start at 0.1, and the one step adds 1.
    assert learned([0.1, high]).tolist() == [[0, 0.2, 1.1], [0.2, 0, 0.3], [1.1, 0.3, 0]]
    high[2][0] = 0.5
    with pytest.raises(SpecError, match=r"bounds\.1\): .* symmetric, but entry \[0, 2\]"):
        learned([None, high])
