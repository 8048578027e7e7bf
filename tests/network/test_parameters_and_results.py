"""Editing a live network, and going between it and a result."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from specs_for_network import (
    CONDUCTANCES,
    LAYERS,
    RESISTORS,
    X,
    Y,
    assert_same_weights,
    flat,
    layered_force,
    pressures,
)

import clengine
from clengine import Network, SpecError

HELD = {"ground": 0, "sources": X[0]}


def test_parameters_have_the_names_and_axes_of_the_result():
    result, net = clengine.run(LAYERS, set={"learning.epochs": 0}), Network(LAYERS)
    first = result.isel(snapshot=0)
    assert set(net.parameters) == set(first.data_vars) - {
        "status",
        "steps_done",
        *result.filter_by_attrs(long_name=lambda text: "window" in text),
    }
    for name, values in net.parameters.items():
        assert net.parameters.dims[name] == first[name].dims
        assert_array_equal(values, first[name])


@pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])
@pytest.mark.thorough("jax")
def test_an_edit_in_place_reaches_every_kernel(backend):
    net, cut = Network(RESISTORS, backend=backend), CONDUCTANCES.copy()
    net.relax(HELD)
    net.gradient(X[0], Y[0])
    net.parameters["pipes_g"][3] = cut[3] = 0
    v = pressures([0, 5, 2], [0, *X[0]], cut)
    assert_allclose(net.relax(HELD).v["nodes"], v, atol=1e-14)
    assert_allclose(clengine.predict(net.result(), X[:1])["output_v"], [[v[3]]])
    assert net.step(X[0], Y[0])["loss"] == pytest.approx((v[3] - Y[0, 0]) ** 2 / 2)


def test_a_view_that_is_kept_stays_live():
    net = Network(RESISTORS)
    some = net.parameters["pipes_g"][2:5]
    net.train(steps=3)
    net.relax(HELD)
    assert_array_equal(some, net.result()["pipes_g"][0, 2:5])
    assert (some != CONDUCTANCES[2:5]).all()
    some[:] = 7
    assert_array_equal(net.result()["pipes_g"][0, 2:5], 7)


def test_an_edit_within_a_group_changes_the_mirror_image():
    net = Network(LAYERS)
    net.parameters["lateral_w"][0, 2] = 0.9
    state = net.relax({"input": X[0]})
    assert net.parameters["lateral_w"][2, 0] == 0.9
    assert_allclose(layered_force(net.parameters, flat(state.v))[2:], 0, atol=1e-10)


def test_a_fixed_number_can_be_edited_and_the_memory_is_kept():
    settings = {"learning.optimizer.momentum": 0.9, "energy.leak.tau": 1}
    net = Network(LAYERS, set=settings)
    # Here the gain is an array from the start, so that its edit needs no new kernel.
    other = Network(LAYERS, set=settings | {"groups.hidden.gain": [1.0, 1.0, 1.0]})
    for each in (net, other):
        each.train(1)
        each.parameters["hidden_gain"][1] = 3
        each.parameters["leak_output_tau"] = 0.25
        each.train(1)
    for name, values in net.parameters.items():
        assert_allclose(values, other.parameters[name], atol=1e-10)
    state = net.relax({"input": X[0]})
    assert_allclose(state.v["hidden"], np.tanh([1, 3, 1] * state.u["hidden"]))
    assert_allclose(state.u["output"], 0.25 * state.v["hidden"] @ net.parameters["readout_w"])
    restored = Network(net.result())
    assert_same_weights(restored, net)
    assert_allclose(flat(restored.relax({"input": X[0]}).v), flat(state.v))


def test_a_shared_parameter_has_no_axes():
    net = Network(RESISTORS, set={"energy.pipes.g": {"init": 2, "shared": True}})
    energy = net.relax(HELD).energy
    net.parameters["pipes_g"] *= 3
    assert net.relax(HELD).energy == pytest.approx(3 * energy)
    net.step(X[0], Y[0])
    assert net.result()["pipes_g"].item() == net.parameters["pipes_g"] != 6


def test_a_result_is_accepted_everywhere():
    net = Network(LAYERS, set={"groups.hidden.gain": {"init": 1, "schedule": "1 + step / 4"}})
    net.train(steps=7)
    result, answers = net.result(), net.relax({"input": X}).v["output"]
    result.to_netcdf("live.nc")
    for given in (result, "live.nc"):
        assert_allclose(clengine.predict(given, X)["output_v"], answers)
        restored = Network(given)
        assert restored.steps == 7
        assert_allclose(restored.relax({"input": X}).v["output"], answers)
        started = clengine.run({"from": given, "learning": {"epochs": 0}})
        assert_array_equal(started["drive_w"][0], net.parameters["drive_w"])
    assert clengine.probe(result, starts=2).attrs["step"] == 7
    line = clengine.landscape(restored.result(), offsets=[0])
    assert line["loss"].item() == pytest.approx(net.score()["loss"])


def test_a_network_goes_on_from_a_member_of_a_sweep():
    sweep = {"sweep": {"seed": {"count": 2}}, "learning.optimizer.schedule": "0.8**step"}
    sweep["learning.order"] = "shuffled"
    result = clengine.run(LAYERS, set=sweep, backend="numpy")
    net = Network(result, at={"seed": 1, "step": 3})
    net.train(steps=7)
    for name in net.parameters.learned:
        assert_allclose(net.parameters[name], result[name].sel(seed=1, snapshot=10), atol=1e-12)
    assert_same_weights(Network(net.result()), net)
    with pytest.raises(SpecError, match=r"at=\{'seed': 0\}"):
        Network(result)


def test_adam_starts_anew_on_a_result():
    net = Network(LAYERS, set={"learning.optimizer": {"type": "adam", "rate": 0.01}})
    net.train(20)
    restored = Network(net.result())
    restored.step(X[0], Y[0])
    change = restored.parameters["readout_w"] - net.parameters["readout_w"]
    assert_allclose(np.abs(change), 0.01, rtol=1e-3)  # the first step of Adam is its rate


def test_only_train_needs_the_data_of_a_result(tmp_path):
    np.save("x.npy", X)
    result = clengine.run(LAYERS, set={"data.inputs.input": {"file": "x.npy"}})
    (tmp_path / "x.npy").rename("elsewhere.npy")
    net = Network(result)
    net.step(X[0], Y[0])
    assert_same_weights(Network(net.result()), net)
    with pytest.raises(SpecError, match=r"x\.npy is no longer there"):
        net.train(1)
    found = Network(net.result(), sources="elsewhere.npy")
    assert found.train(steps=1)["loss"][0] == net.step(X[1], Y[1])["loss"]


def test_settings_are_laid_over_a_result():
    result = clengine.run(RESISTORS)
    learned = result["pipes_g"][-1].values
    frozen = Network(result, set={"learning.optimizer.rate": 0})
    frozen.step(X[1], Y[1])
    expected = pressures([0, 5, 2], [0, *X[0]], learned)
    assert_allclose(frozen.relax(HELD).v["nodes"], expected, atol=1e-14)
    edges = RESISTORS["energy"]["pipes"]["edges"]
    fewer = Network(result, set={"energy.pipes.edges": edges[:0:-1]})
    assert_array_equal(fewer.parameters["pipes_g"], learned[:0:-1])
    assert fewer.steps == 5
    layers = clengine.run(LAYERS)
    fixed = Network(layers, set={"learning": None, "record": {}})
    assert_same_weights(Network(fixed.result()), Network(layers))
