"""The validation set: which rows it has, and that nothing is learned or fitted from it."""

import json
from pathlib import Path

import numpy as np
import pytest

import clengine
import delta
from delta import X, Y, loss, run

OWN = {"inputs": {"x": X[8:]}, "targets": {"y": Y[8:]}}


def test_its_own_rows_are_scored_after_each_epoch(backend):
    spec = delta.spec(X[:8], Y[:8], batch=8, epochs=3)
    result = run(spec, {"data.validation": OWN}, backend)
    expected = [loss(w, X[8:], Y[8:]) for w in result["link_w"].values]
    np.testing.assert_allclose(result["validation_loss"], expected)
    np.testing.assert_array_equal(result["link_w"], run(spec, backend=backend)["link_w"])


def test_fractions_do_not_overlap_and_transforms_are_fitted_without_them():
    changes = {"data.test": {"fraction": 0.25}, "data.transform": {"x": "(x - mean) / std"}}
    alone = run(delta.spec(), changes)
    result = run(delta.spec(), changes | {"data.validation": {"fraction": 0.25}})
    before, now = (json.loads(r.attrs["encodings"])["distinct"][0] for r in (alone, result))
    test, validation = now["held_out"], now["held_out_for_validation"]
    assert test == before["held_out"]
    assert (len(test), len(validation), len({*test, *validation}), now["patterns"]) == (3, 3, 6, 6)
    train = np.delete(X, test + validation, axis=0)
    scaled, w = (X - train.mean(axis=0)) / train.std(axis=0), result["link_w"].values[-1]
    for name, rows in (("test_loss", test), ("validation_loss", validation)):
        assert result[name][-1] == pytest.approx(loss(w, scaled[rows], Y[rows]))
    seen = clengine.Network(result).data
    np.testing.assert_allclose(seen.validation.inputs["x"], scaled[validation])


def test_a_replay_needs_no_validation_file():
    np.save("held.npy", X[8:])
    own = OWN | {"inputs": {"x": {"file": "held.npy"}}}
    spec = delta.spec(X[:8], Y[:8])
    result = run(spec, {"data.validation": own, "record.weights": "ends"})
    Path("held.npy").unlink()
    replayed = clengine.Network(result, at={"step": 3}).parameters["link_w"]
    np.testing.assert_array_equal(replayed, run(spec)["link_w"][3])


def test_digits_give_up_the_last_training_images_of_each_class():
    def data(**options):
        spec = {
            "model": {"type": "layered", "sizes": [64, 10]},
            "learning": {"rule": "contrastive"},
        }
        return clengine.Network(spec | {"data": {"type": "digits", **options}}).data

    split, fewer, whole = data(train=5, validation=2), data(train=3), data(train=5)
    np.testing.assert_array_equal(split.train.inputs["input"], fewer.train.inputs["input"])
    np.testing.assert_array_equal(split.test.inputs["input"], whole.test.inputs["input"])
    assert split.validation.targets["output"].sum(axis=0).tolist() == [2] * 10
    parts = split.train.inputs["input"].sum() + split.validation.inputs["input"].sum()
    assert parts == whole.train.inputs["input"].sum()
    with pytest.raises(clengine.SpecError, match=r"data\.validation: .* none to learn from"):
        data(train=5, validation=5)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        (
            {"data.test": {"fraction": 0.5}, "data.validation": {"fraction": 0.5}},
            r"data\.validation\.fraction\): of 12 rows, this leaves one set empty",
        ),
        ({"data.validation": {"inputs": {"x": X}}}, r"data\.validation\.targets\): expected the"),
        (
            {"data.validation": OWN | {"inputs": {"x": X[8:, :2]}}},
            r"data\.validation\.inputs\.x\): .* \(patterns, 3\), not \(4, 2\)",
        ),
        ({"record.evaluate": "validation"}, "has no 'validation' set to score"),
    ],
)
def test_what_is_refused(changes, message):
    with pytest.raises(clengine.SpecError, match=message):
        clengine.check(delta.spec(), set=changes)
