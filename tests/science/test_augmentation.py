"""Augmented runs, whose images are read back from the changes of the weights."""

import itertools
from collections import Counter

import numpy as np
import pytest
import xarray as xr
from scipy import ndimage

import clengine
import delta
from clengine.running import runner
from clengine.system.augmentation import Augmentation
from delta import run

IMAGES = np.random.default_rng(1).uniform(0.1, 1, (3, 2, 3, 4))
MOVES = list(itertools.product((-1, 0, 1), (-1, 0, 1), (False, True)))


def spec(images=IMAGES, shape=(2, 3, 4), **learning):
    first = np.zeros((np.prod(shape), 1))
    given = delta.spec(images, np.ones((3, 1)), first, optimizer={"rate": 1e-4}, **learning)
    given["groups"]["x"] = {"shape": list(shape)}
    given["data"]["augment"] = {"shift": 1, "flip": True}
    return given


def moves_in(result):
    """Each step adds a multiple of its image, and the loss tells which multiple."""
    errors = np.sqrt(2 * result["loss"].values)
    shown = np.diff(result["link_w"].values[..., 0], axis=0) / (1e-4 * errors[:, None])
    found = []
    for step, image in enumerate(shown.reshape(-1, 2, 3, 4)):
        plain = IMAGES[step % 3]
        (move,) = (
            (down, right, flip)
            for down, right, flip in MOVES
            if np.allclose(
                image, ndimage.shift(plain[..., ::-1] if flip else plain, (0, down, right), order=0)
            )
        )
        found.append(move)
    return found


def test_each_image_is_shifted_and_mirrored_anew_in_each_epoch():
    moves = moves_in(run(spec(epochs=120), backend="numba"))
    counts = Counter(moves)
    assert counts.keys() == set(MOVES)
    assert max(counts.values()) < 40  # 20 are expected, with a spread of 4
    assert moves[0::3] != moves[1::3]
    assert moves_in(run(spec(epochs=4))) == moves[:12]
    assert moves_in(run(spec(epochs=4), {"seed": 1})) != moves[:12]


@pytest.mark.parametrize("debug", ["0", "1"])
@pytest.mark.parametrize("shape", [(17, 23), (3, 9, 14)])
def test_large_images_move_as_scipy_moves_them(shape, debug, monkeypatch):
    """A kernel reads so many pixels as vectors. The members of a sweep each have their draws."""
    monkeypatch.setenv("CLENGINE_DEBUG", debug)
    images = np.random.default_rng(2).uniform(0.1, 1, (3, *shape))
    result = run(spec(images, shape), {"data.augment.shift": 8, "sweep.seed.count": 3}, "numba")
    for seed in range(3):
        member, counters = result.isel(seed=seed), np.arange(result.sizes["step"])[None]
        moves = Augmentation(8, True, ("x",)).moves(member["seed"].values[None], counters)
        shown = np.diff(member["link_w"].values[..., 0], axis=0)
        shown /= 1e-4 * np.sqrt(2 * member["loss"].values)[:, None]
        for step, (down, right, flip) in enumerate(moves[:, 0].T):
            plain = images[step % 3, ..., :: 1 - 2 * flip]
            moved = ndimage.shift(plain, (0, down, right)[-len(shape) :], order=0)
            np.testing.assert_allclose(shown[step], moved.ravel(), atol=1e-9)


def test_a_step_of_a_network_sees_the_plain_image():
    net = clengine.Network(spec())
    error = np.sqrt(2 * net.step(IMAGES[0], [1.0])["loss"])
    np.testing.assert_allclose(net.parameters["link_w"].ravel(), 1e-4 * error * IMAGES[0].ravel())


def test_each_part_works_alone():
    flips = moves_in(run(spec(epochs=6), {"data.augment.shift": 0}))
    assert set(flips) == {(0, 0, False), (0, 0, True)}
    assert not any(flip for *_, flip in moves_in(run(spec(epochs=6), {"data.augment.flip": False})))


def test_scores_see_the_plain_images():
    result = run(spec(epochs=2, batch=3), {"record.evaluate": "train"})
    plain = [delta.loss(w, IMAGES.reshape(3, -1), 1) for w in result["link_w"].values]
    np.testing.assert_allclose(result["train_loss"], plain)


@pytest.mark.parametrize("backend", ["numpy", "numba", "jax"])
@pytest.mark.thorough("jax")
def test_no_bit_depends_on_calls_chunks_or_resuming(backend, monkeypatch):
    pytest.importorskip("jax" if backend == "jax" else "numpy")
    given = spec(epochs=5, batch=2, order="shuffled", reset="pattern")
    given |= {"sweep": {"seed": {"count": 3}}, "record": {"weights": 3, "trajectories": "none"}}
    whole = run(given, backend=backend)
    net = clengine.Network(given, set={"sweep": None, "seed": 2}, backend=backend)
    net.train(steps=3)
    net.train(steps=7)
    np.testing.assert_allclose(net.parameters["link_w"], whole["link_w"][2, -1], rtol=1e-13)
    monkeypatch.setattr(runner, "TURN_SECONDS", 0)
    run(given, {"learning.epochs": 3}, backend, output="run.nc")
    xr.testing.assert_equal(run(given, backend=backend, output="run.nc", resume=True), whole)


def test_a_network_of_a_result_goes_on_with_the_same_draws():
    net = clengine.Network(run(spec(epochs=2)))
    net.train(1)
    np.testing.assert_array_equal(net.parameters["link_w"], run(spec(epochs=3))["link_w"][-1])


def test_one_channel_may_be_left_out_of_the_data_or_of_the_shape():
    gray = IMAGES[:, 0]
    flat = run(spec(gray.reshape(3, 12), (1, 3, 4)))["link_w"]
    for images, shape in ((gray, (1, 3, 4)), (gray[:, None], (1, 3, 4)), (gray, (3, 4))):
        np.testing.assert_array_equal(run(spec(images, shape))["link_w"], flat)
    net = clengine.Network(spec(gray, (1, 3, 4)), backend="numpy")
    np.testing.assert_array_equal(net.relax({"x": gray}).v["x"], gray.reshape(3, 12))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"groups.x.shape": [2, 4, 3]}, r"data\.inputs\.x: .*2, 4, 3\), not \(3, 2, 3, 4\)"),
        ({"groups.x.shape": None, "groups.x.size": 24}, r"data\.augment: no input is an image"),
        ({"data.augment.shift": 3}, r"data\.augment\.shift\): 'x' is 3 by 4"),
        ({"data.augment.shift": -1}, r"data\.augment\.shift\): should be greater"),
        ({"data.augment.flips": True}, "Did you mean 'flip'"),
    ],
)
def test_what_is_refused(changes, message):
    with pytest.raises(clengine.SpecError, match=message):
        clengine.check(spec(), set=changes)
