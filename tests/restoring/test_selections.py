"""An analysis of a selection uses the last weights that the selection holds."""

import numpy as np
import pytest
import xarray as xr

import clengine
from clengine.running.trainer import Trainer
from linear import ROWS, assert_predicts_with, run, start
from tiny import learn


def as_text(result):
    """xarray's `where` fails on a single Python string."""
    return result.assign(status=result["status"].astype(str))


SELECTIONS = {
    "all": (lambda r: r, 6),
    "a list": (lambda r: r.sel(snapshot=[2]), 2),
    "a scalar": (lambda r: r.sel(snapshot=2), 2),
    "the first": (lambda r: r.isel(snapshot=0), 0),
    "a slice": (lambda r: r.sel(snapshot=slice(1, 3)), 3),
    "a stride": (lambda r: r.isel(snapshot=slice(None, None, 4)), 4),
    "backwards": (lambda r: r.sel(snapshot=[5, 1]), 5),
    "where": (lambda r: as_text(r).where(r["snapshot"] <= 3), 3),
    "where, dropped": (lambda r: as_text(r).where(r["snapshot"] <= 3, drop=True), 3),
    "squeezed": (lambda r: r.sel(snapshot=[2]).squeeze(), 2),
    "units in another order": (lambda r: r.isel(x=[1, 0]), 6),
    "transposed": (lambda r: r.transpose("y", "x", ...), 6),
}


@pytest.fixture(scope="module")
def whole():
    return run({"record.evaluate": "train"})


@pytest.mark.parametrize("case", SELECTIONS)
def test_nothing_trains_on_a_selection(case, whole, monkeypatch):
    monkeypatch.delattr(Trainer, "advance")
    select, step = SELECTIONS[case]
    part, weights = select(whole), whole["link_w"].sel(snapshot=step).values
    assert assert_predicts_with(part, weights).attrs["step"] == step
    line = clengine.landscape(part, offsets=[0])
    assert line["loss"].item() == pytest.approx(whole["train_loss"][step].item())
    monkeypatch.undo()  # the search for a spike may replay the run on its own data
    probed = clengine.probe(part, starts=2, jump=9)
    assert probed.attrs["step"] == step
    assert probed["y_v"].item() == pytest.approx(([1, 0.5] @ weights).item())


@pytest.mark.parametrize("case", ["a list", "a scalar", "units in another order"])
def test_a_spec_starts_from_a_saved_selection(case, whole):
    select, step = SELECTIONS[case]
    select(whole).to_netcdf("part.nc")
    np.testing.assert_array_equal(start("part.nc")["link_w"], whole["link_w"].sel(snapshot=step))


@pytest.mark.parametrize(
    ("select", "expected"),
    [
        (lambda r: r.sel(snapshot=2, drop=True), "dropped the label of 'snapshot'"),
        (lambda r: r.isel(snapshot=[]), "has no snapshot"),
        (lambda r: r.isel(x=[1]), "only a part of 'link_w' along 'x'"),
        (lambda r: r.drop_vars("link_w"), "left out 'link_w'"),
    ],
)
def test_a_selection_without_whole_weights_is_refused(select, expected, whole):
    with pytest.raises(clengine.SpecError, match=expected):
        clengine.predict(select(whole), ROWS)


def test_a_step_before_the_selection_is_refused(whole):
    with pytest.raises(clengine.SpecError, match="would start at step 0"):
        clengine.landscape(whole.sel(snapshot=[4]), step=3)


def test_schedules_stand_at_the_step_of_the_weights():
    gain = {"init": 1, "schedule": "1 + step + 10 * epoch"}
    settings = {"groups.y.gain": gain, "learning.batch": 1, "learning.optimizer.rate": 1e-3}
    result = run(settings).sel(snapshot=5)
    assert_predicts_with(result, (1 + 5 + 10 * 2) * result["link_w"])


def test_a_run_that_diverged_predicts_only_from_an_earlier_snapshot():
    with pytest.raises(clengine.RunError) as caught:
        run({"learning.optimizer.rate": 1e60, "learning.epochs": 20})
    result = caught.value.result
    with pytest.raises(clengine.SpecError, match=r"no final weights.*sel\(snapshot="):
        clengine.predict(result, ROWS)
    assert_predicts_with(result.sel(snapshot=0), [[0.1], [0.1]])


def test_predict_gives_the_answers_that_were_scored():
    fresh = ["learning.reset=fresh", "groups.hidden.initial={type: normal}"]
    result = learn(*fresh, "record.evaluate=train")
    answers = clengine.predict(result, [[-1, 1], [1, 1]])["output_v"].values.ravel()
    assert np.mean((answers - [0.9, -0.9]) ** 2 / 2) == pytest.approx(result["train_loss"][-1])


def test_a_tie_has_no_class(caplog):
    with open("t.csv", "w") as file:
        file.write("kind\ncat\ndog\n")
    targets = {"file": "t.csv", "columns": "kind", "one_hot": True}
    settings = {"groups.y.size": 2, "energy.link.w": np.eye(2), "data.targets.y": targets}
    found = clengine.predict(run(settings | {"learning.epochs": 0}), [[1, 1], [1, 0], [0, 1]])
    assert found["y_class"].values.tolist() == ["", "cat", "dog"]
    assert "1 answer(s) of 'y' are tied" in caplog.text


def test_a_spike_is_the_same_from_snapshots_and_from_a_replay():
    every, ends = (run({"record.weights": kept}) for kept in (1, "ends"))
    probed = [clengine.probe(result, starts=2, jump=0.01) for result in (every, ends)]
    assert probed[0].attrs["spike_step"] == 1
    xr.testing.assert_identical(*probed)
