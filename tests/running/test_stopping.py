"""`learning.stop` and `keep: best`, against the whole run that a NumPy loop gives."""

from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import xarray as xr
import yaml
from matplotlib.figure import Figure
from runs import assert_same_bits

import clengine
import delta
import tiny
from clengine.analysis.plots import curves, parameters
from clengine.result import store
from clengine.running import evaluation, runner
from delta import FIRST, X, Y, gradient, loss, run

# These targets lie on the way to the solution, so their loss falls and then rises.
HELD = {"inputs": {"x": X}, "targets": {"y": 0.7 * Y + 0.3 * X @ FIRST}}
RATES = [0.004, 0.02, 0.05]
BY_LOSS = {"watch": "loss", "below": 0.2}
BY_PATIENCE = {"watch": "validation_loss", "patience": 2}
STOPS = pytest.mark.parametrize("stop", [BY_LOSS, BY_PATIENCE], ids=["below", "patience"])


def spec(stop, rates=None, epochs=20):
    optimizer = {"rate": 0.02, "momentum": 0.5}
    given = delta.spec(optimizer=optimizer, batch=4, epochs=epochs, stop=stop, keep="best")
    given["data"]["validation"] = HELD
    given["record"] = {"metrics": 7, "weights": 10, "trajectories": 20, "patterns": 1}
    if rates:
        given["sweep"] = {"rate": {"set": "learning.optimizer.rate", "values": rates}}
    return given


def by_hand(stop, rate=0.02):
    """The weights and the loss by step up to the end, and the step of the best weights."""
    weights, losses, m, watched = [FIRST], [], 0, {}
    for epoch in range(21):
        if stop is BY_PATIENCE:
            watched[epoch] = loss(weights[-1], X, HELD["targets"]["y"])
        elif epoch:
            watched[epoch] = np.mean(losses[-3:])
        best = min(watched, key=watched.get, default=0)
        is_met = epoch - best >= 2 if stop is BY_PATIENCE else watched.get(epoch, 1) < 0.2
        if is_met or epoch == 20:
            return np.array(weights), np.array(losses), 3 * best
        for rows in np.split(np.arange(12), 3):
            losses.append(loss(weights[-1], X[rows], Y[rows]))
            m = 0.5 * m + gradient(weights[-1], X[rows], Y[rows])
            weights.append(weights[-1] - rate * m)


def axes():
    return Figure().add_subplot()


def interrupted(given, share, **options):
    def progress(done, loss):
        if done >= share:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt) as caught:
        run(given, progress=progress, **options)
    return caught.value.result


@STOPS
@pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])
@pytest.mark.thorough("jax")
def test_each_member_ends_by_itself(stop, backend):
    pytest.importorskip("jax" if backend == "jax" else "numpy")
    result = run(spec(stop, RATES), backend=backend)
    assert (result["status"] == "done").all()
    assert result["steps_done"][0] == 60 > result["steps_done"][1] > result["steps_done"][2]
    for rate in RATES:
        member, (weights, losses, best) = result.sel(rate=rate), by_hand(stop, rate)
        done = len(losses)
        assert (member["steps_done"], member["steps_best"]) == (done, best)
        np.testing.assert_allclose(member["link_w_best"], weights[best])
        np.testing.assert_allclose(member["link_w"], weights[np.arange(0, 61, 10).clip(max=done)])
        for name, fold in (("loss", np.mean), ("loss_max", np.max)):
            windows = [fold(losses[k : k + 7]) if k < done else np.nan for k in range(0, 60, 7)]
            np.testing.assert_allclose(member[name], windows)
        np.testing.assert_array_equal(member["validation_loss"].isnull(), np.arange(21) > done / 3)
        last_answer = member["y_v"].sel(phase="free").isel(trace=-1, time=-1).item()
        assert last_answer == pytest.approx((X[0] @ weights[-1]).item())


@STOPS
def test_no_bit_depends_on_chunks_company_or_resuming(stop, backend, monkeypatch):
    given = spec(stop, RATES[1:])
    whole = run(given, backend=backend)
    xr.testing.assert_allclose(run(spec(stop), backend=backend), whole.sel(rate=0.02, drop=True))
    monkeypatch.setattr(runner, "TURN_SECONDS", 0)
    monkeypatch.setattr(store, "CHECKPOINT_SECONDS", 0)
    options = {"backend": backend, "output": "run.nc", "resume": True}
    first, second = sorted(whole["steps_done"].values / 60)
    for share in (first, first + 0.05, second, second + 0.01):
        interrupted(given, share, **options)
    assert_same_bits(run(given, **options), whole)


def test_workers_change_nothing():
    given = spec(BY_PATIENCE, RATES)
    assert_same_bits(run(given, backend="numba", jobs=2), run(given, backend="numba"))


@STOPS
@pytest.mark.parametrize("epochs", [2, 10])
def test_an_extension_is_the_longer_run(stop, epochs):
    run(spec(stop, RATES, epochs), output="run.nc")
    longer = run(spec(stop, RATES), output="run.nc", resume=True)
    assert_same_bits(longer, run(spec(stop, RATES)))


def test_an_extension_joins_the_windows_of_a_member_that_stopped(monkeypatch):
    monkeypatch.setattr("clengine.job.timetable.BUDGET", 30_000)
    changes = {"record": {"weights": "ends", "trajectories": "none", "observe": ["power"]}}
    changes["fields"] = {"power": "mean(y**2)"}
    short = run(spec(BY_LOSS, RATES, 10), changes, output="run.nc")
    longer = run(spec(BY_LOSS, RATES, 40), changes, output="run.nc", resume=True)
    assert short["step"][1] < longer["step"][1]
    xr.testing.assert_allclose(longer, run(spec(BY_LOSS, RATES, 40), changes))


@pytest.mark.parametrize("explodes", [1, 1e200], ids=["sound", "fails after the stop"])
def test_a_chunk_may_pass_epochs_that_are_scored(backend, explodes, monkeypatch):
    given = spec(BY_PATIENCE, RATES[1:])
    last = len(by_hand(BY_PATIENCE)[1])
    given["learning"]["optimizer"]["schedule"] = f"where(step <= {last}, 1, {explodes})"
    watched = evaluation.EvaluationQueue.watched
    found = {}
    for seconds in (0, 1e9):
        monkeypatch.setattr(evaluation, "SECONDS_AHEAD", seconds)
        with mock.patch.object(
            evaluation.EvaluationQueue, "watched", autospec=True, side_effect=watched
        ) as ahead:
            found[seconds] = run(given, backend=backend)
        assert ahead.called == bool(seconds)
    assert_same_bits(found[1e9], found[0])
    assert found[0]["steps_done"][0] == last
    net = clengine.Network(given, set={"sweep": None}, backend=backend)
    net.train()
    assert (net.steps, net.has_stopped) == (last, True)
    np.testing.assert_allclose(net.parameters["link_w"], by_hand(BY_PATIENCE)[0][-1])


def test_what_fails_after_the_stop_does_not_count():
    """At step 19 the rate explodes. By then the faster member has stopped."""
    changes = {"learning.optimizer.schedule": "where(step < 19, 1, 1e200)"}
    result = run(spec(BY_LOSS, RATES[::2]), changes, "numba")
    assert result["status"].values.tolist() == ["diverged", "done"]
    assert result["steps_best"][0] == 18
    np.testing.assert_allclose(result["link_w"][1, -1], by_hand(BY_LOSS, 0.05)[0][-1])


def test_an_accuracy_is_better_when_larger_and_its_set_is_scored_unasked():
    given = delta.spec(y=np.sign(Y), batch=12, epochs=30, keep="best")
    whole = run(given, {"learning.keep": "last", "record.evaluate": "train"})["train_accuracy"]
    given["learning"]["stop"] = {"watch": "train_accuracy"}
    given["sweep"] = {"goal": {"set": "learning.stop.above", "values": [0, 0.8, None]}}
    result = run(given)
    first = int((whole > 0.8).argmax("epoch"))
    assert result["steps_done"].values.tolist() == [0, first, 30]
    assert result["steps_best"].values.tolist() == [0, first, int(whole.argmax("epoch"))]
    assert 0 < first < 30


def test_the_last_and_the_best_weights_can_be_used():
    result = run(spec(BY_PATIENCE, RATES), output="run.nc")
    weights, _, best = by_hand(BY_PATIENCE)
    assert (len(weights) - 1) % 10  # it stopped between two snapshots
    member = result.sel(rate=0.02)
    for step, source, at in (
        (len(weights) - 1, member, {}),
        (len(weights) - 1, member.isel(snapshot=-1), {}),
        (best, member, "best"),
        (best, "run.nc", {"rate": 0.02, "step": "best"}),
        (4, member, {"step": 4}),
    ):
        net = clengine.Network(source, at=at)
        predicted = clengine.predict(source, X, at=at)
        assert net.steps == predicted.attrs["step"] == step
        np.testing.assert_allclose(net.parameters["link_w"], weights[step])
        np.testing.assert_allclose(predicted["y_v"], X @ weights[step])
        started = run({"from": {"file": source, "at": at}}, {"learning.epochs": 0})
        np.testing.assert_allclose(started["link_w"][0], weights[step])
    np.save("rows.npy", X)
    printed = tiny.command("predict", "run.nc", "rows.npy", "--at", "rate=0.02", "--at", "best")
    answers = np.loadtxt(printed.stdout.splitlines(), delimiter=",", skiprows=1, ndmin=2)[:, -1:]
    np.testing.assert_allclose(answers, X @ weights[best], rtol=1e-5)
    with pytest.raises(clengine.SpecError, match="holds no best weights"):
        clengine.Network(run(delta.spec()), at="best")


def test_an_interrupted_sweep_has_the_weights_of_a_member_that_stopped(step_by_step):
    step_by_step()
    result = interrupted(spec(BY_LOSS, RATES), 0.8)
    net, weights = clengine.Network(result, at={"rate": 0.05}), by_hand(BY_LOSS, 0.05)[0]
    assert net.steps == len(weights) - 1
    np.testing.assert_allclose(net.parameters["link_w"], weights[-1])


@STOPS
def test_a_network_stops_where_the_run_does(stop, backend):
    result = run(spec(stop), backend=backend)
    at_once = clengine.Network(spec(stop), backend=backend)
    in_pieces = at_once.copy()
    np.testing.assert_allclose(at_once.train()["loss"], by_hand(stop)[1])
    while not in_pieces.has_stopped:
        in_pieces.train(steps=2)
    for net in (at_once, in_pieces):
        assert (net.steps, net.has_stopped) == (result["steps_done"], True)
        np.testing.assert_array_equal(net.parameters["link_w"], result["link_w"][-1])
        best = clengine.Network(net.result(), at="best")
        assert best.steps == result["steps_best"]
        np.testing.assert_array_equal(best.parameters["link_w"], result["link_w_best"])
        net.train(steps=1)
    unwatched = run(spec(None), {"learning.keep": "last", "record.weights": 1}, backend)
    np.testing.assert_array_equal(at_once.parameters["link_w"], unwatched["link_w"][at_once.steps])


def test_an_editor_accepts_these_keys():
    validator = pytest.importorskip("jsonschema").Draft7Validator(clengine.schema())
    given = clengine.spec.yaml_text.plain(spec(BY_PATIENCE))
    given["data"]["augment"] = {"shift": 1, "flip": True}
    assert validator.is_valid(given | {"from": {"file": "run.nc", "at": "best"}})
    assert validator.is_valid({"data": {"type": "cifar10", "validation": {"fraction": 0.1}}})
    assert not validator.is_valid({"learning": {"stop": {"watch": "los"}}})


def test_the_summary_the_equations_and_the_plots_tell_of_it():
    weights, losses, best = by_hand(BY_PATIENCE)
    text = yaml.safe_dump(clengine.spec.yaml_text.plain(spec(BY_PATIENCE)))
    said = " ".join(tiny.command("run", tiny.write(text), "--backend", "numpy").stdout.split())
    assert f"steps {len(losses)} stopped early" in said
    assert f"{loss(weights[best], X, HELD['targets']['y']):.3g} with the best weights" in said
    assert f"best weights after step {best}" in said
    explained = " ".join(str(clengine.explain(spec(BY_PATIENCE))).split())
    assert "validation_loss has had no new smallest value for 2 epochs" in explained
    result = xr.load_dataset("results/tiny.nc")
    for name, x in (("loss", best), ("validation_loss", best / 3)):
        ax = curves.learning(result, name, ax=axes())
        assert [line.get_xdata()[0] for line in ax.lines if line.get_gid() == "best"] == [x]
    drawn = sorted(
        line.get_xydata()[-1].tolist() for line in parameters.weights(result, ax=axes()).lines
    )
    np.testing.assert_allclose(drawn, [[len(losses), w] for w in np.sort(weights[-1].ravel())])
    assert tiny.command("plot", "results/tiny.nc", "-o", "all.png").exit_code == 0
    assert Path("all.png").exists()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"data.validation": None}, r"stop\.watch: 'data' has no 'validation' set"),
        ({"learning.stop.watch": "validation_accuracy"}, "not classes.* 'validation_loss'"),
        ({"learning.stop.watch": "valdation_loss"}, "Did you mean 'validation_loss'"),
        ({"learning.stop.above": 0.5}, "smaller loss is better. Write 'below'"),
        ({"learning.stop": {"watch": "test_accuracy", "below": 0.5}}, "Write 'above'"),
        ({"learning.stop": {"watch": "test_accuracy", "above": 98}}, "should be less than 1"),
        ({"learning.stop.patience": 0}, "greater than or equal to 1"),
        ({"learning.stop": None}, r"learning\.keep: say what is best"),
        ({"learning.stop.patience": None, "learning.keep": "last"}, "would be ignored"),
    ],
)
def test_what_is_refused(changes, message):
    with pytest.raises(clengine.SpecError, match=message) as caught:
        clengine.check(spec(BY_PATIENCE), set=changes)
    assert len(caught.value.faults) == 1
