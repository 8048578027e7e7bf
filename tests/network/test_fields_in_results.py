"""Fields in a result, in a spec that starts from one, and in a live network."""

import numpy as np
import pytest
import yaml

import clengine

SPEC = yaml.safe_load("""
    groups: {x: {size: 3}, h: {size: 4, activation: tanh}, y: {size: 3}}
    fields:
      code: {type: linear, of: x, shape: [2, 2]}
      guess: {type: linear, of: h, size: 3, w: {same_as: code_w, transpose: true}}
      drop: {type: difference, of: y, edges: [[0, 1], [2, 1]]}
      size: sum(code_w**2)
      level: mean(h)
    energy:
      up: {type: site, group: h, formula: -v * code}
      leak: {type: integral_leak, group: h}
      down: {type: site, group: y, formula: (v - guess)**2 / 2}
      cost: {type: teacher_forcing, group: drop}
    dynamics: {integrator: {type: euler, dt: 0.3}, duration: 6, tolerance: 0}
    data:
      inputs: {x: [[1, 0, -1], [0.5, 1, 0], [0, 0, 1], [1, 1, 1]]}
      targets: {drop: [[0.2, 0], [0, 0.1], [-0.3, 0], [0.1, 0.1]]}
    learning: {rule: equilibrium_propagation, optimizer: {rate: 0.1}, epochs: 3, order: cyclic}
    record: {observe: [size, level, code], metrics: 1, weights: 1, trajectories: ends}
    """)


@pytest.fixture(scope="module")
def result():
    return clengine.run(SPEC, backend="numpy")


def test_a_tied_array_is_stored_once_and_fields_are_replayed(result):
    assert "guess_w" not in result
    assert result.code_w.dims == ("snapshot", "x", "code")
    assert not {"guess_v", "code_u", "drop_u"} & set(result.data_vars)
    y = result.y_v.values
    np.testing.assert_allclose(result.drop_v, y[..., [0, 2]] - y[..., [1, 1]], atol=1e-15)
    assert result.drop_i.values.tolist() == [0, 2]
    assert result.level_v.dims == ("trace", "pattern", "phase", "time")
    np.testing.assert_allclose(result.level_v, result.h_v.mean("h"), atol=1e-15)


def test_an_observed_number_is_a_metric_of_the_free_phase(result):
    sizes = (result.code_w**2).sum(["x", "code"]).values[:-1]
    np.testing.assert_allclose(result["size"], sizes, rtol=1e-12)
    first = result.level_v.isel(trace=0, pattern=0, time=-1).sel(phase="free")
    assert result.level[0] == pytest.approx(float(first))
    thinned = clengine.run(SPEC, set={"record.metrics": 4}, backend="numpy")
    np.testing.assert_allclose(thinned.level, result.level.values.reshape(-1, 4).mean(axis=1))


def test_a_network_gives_the_numbers_of_the_run(result):
    net = clengine.Network(SPEC, backend="numpy")
    assert net.step([1, 0, -1], [0.2, 0])["level"] == pytest.approx(float(result.level[0]))
    np.testing.assert_allclose(net.train(steps=11)["size"], result["size"][1:], rtol=1e-12)
    state = net.relax({"x": [1, 0, -1]})
    assert set(state.v) == {*SPEC["groups"], *SPEC["fields"]}
    w, b = net.parameters["code_w"], net.parameters["guess_b"]
    np.testing.assert_allclose(state.v["guess"], w @ state.v["h"] + b)
    np.testing.assert_allclose(state.force["guess"], state.v["y"] - state.v["guess"], atol=1e-15)


def test_a_spec_goes_on_from_the_weights_of_fields(result):
    start = {"from": {"file": result, "at": {"step": 4}}, "learning": {"epochs": 2}}
    later = clengine.run(start, backend="numpy")
    for name in ("code_w", "code_b", "guess_b"):
        np.testing.assert_array_equal(later[name][-1], result[name][-1])
    with pytest.raises(clengine.SpecError, match=r"for another fields\.code\.of"):
        clengine.check(start | {"fields": {"code": {"of": "y"}}})


def test_members_of_a_sweep_are_their_own_runs(result):
    swept = clengine.run(SPEC | {"sweep": {"seed": {"count": 4}}})
    for name in ("code_w", "level", "drop_v"):
        np.testing.assert_allclose(swept[name].sel(seed=0), result[name], atol=1e-12)
