"""The files in specs/ are valid, and the main ones learn."""

import struct

import numpy as np
import pytest
from networks import SPECS

import clengine


@pytest.fixture
def digits(tmp_path):
    """IDX files in which each class lights a band of its own, under noise."""
    random = np.random.default_rng(0)
    for prefix, count in (("train", 300), ("t10k", 100)):
        labels = (np.arange(count) % 10).astype(np.uint8)
        lit = (np.arange(784) // 78 == labels[:, None]) & (random.random((count, 784)) < 0.7)
        images = struct.pack(">4i", 2051, count, 28, 28) + (255 * lit).astype(np.uint8).tobytes()
        (tmp_path / f"{prefix}-images-idx3-ubyte").write_bytes(images)
        header = struct.pack(">2i", 2049, count)
        (tmp_path / f"{prefix}-labels-idx1-ubyte").write_bytes(header + labels.tobytes())
    return {"data.path": tmp_path, "data.train": 300}


@pytest.fixture
def colour_images(tmp_path):
    """Two images of noise in each of the files of CIFAR-10."""
    random = np.random.default_rng(0)
    for name in [*(f"data_batch_{k}" for k in range(1, 6)), "test_batch"]:
        records = random.integers(0, 256, (2, 3073), np.uint8)
        records[:, 0] %= 10
        (tmp_path / f"{name}.bin").write_bytes(records.tobytes())
    return {"data.path": tmp_path}


@pytest.mark.parametrize("name", sorted(path.stem for path in SPECS.glob("*.yaml")))
def test_it_passes_the_check(name, digits, colour_images):
    settings = digits if "mnist" in name else {}
    settings = colour_images if "cifar" in name else settings
    assert clengine.check(SPECS / f"{name}.yaml", set=settings).name == name


@pytest.mark.parametrize(
    ("name", "epochs"),
    [
        ("oscillators", 50),
        ("xor", 2000),
        ("sigma_pi", 100),
        ("error_correction", 30),
        ("delayed_xor", 300),
        ("lagrange_periodic", 300),
    ],
)
def test_most_seeds_cut_their_loss_to_a_tenth(name, epochs):
    settings = {"learning.epochs": epochs, "record.trajectories": "none", "sweep.seed.count": 8}
    loss = clengine.run(SPECS / f"{name}.yaml", set=settings)["loss"].values
    assert (loss[:, -24:].mean(axis=1) < loss[:, :4].mean(axis=1) / 10).sum() >= 6


def test_the_oscillating_teacher_reaches_xor():
    """The motion never returns to u = 0, so nothing makes an answer from there last."""
    settings = {"record.trajectories": "none", "sweep.seed.count": 8}
    loss = clengine.run(SPECS / "oscillating.yaml", set=settings)["train_loss"]
    every_error_below_a_fifth = 4 * loss < 0.2**2 / 2
    assert every_error_below_a_fifth.any("epoch").sum() >= 6


def test_the_layered_network_learns_to_classify(digits):
    settings = digits | {"learning.epochs": 3, "record.trajectories": "none"}
    accuracy = clengine.run(SPECS / "mnist.yaml", set=settings)["test_accuracy"]
    assert accuracy[0] < 0.4
    assert accuracy[-1] > 0.95


def test_the_convolutional_network_learns_to_classify(digits):
    settings = {"model.channels": [4, 8], "learning.epochs": 8, "record.trajectories": "none"}
    result = clengine.run(SPECS / "mnist_convolution.yaml", set=digits | settings)
    assert result["test_accuracy"][0] < 0.4
    assert result["test_accuracy"][-1] > 0.9


def test_resistors_learn_three_digits_from_drops():
    pytest.importorskip("sklearn")
    settings = {"learning.epochs": 4, "data.test": 30}
    accuracy = clengine.run(SPECS / "digits_resistors.yaml", set=settings)["test_accuracy"]
    assert accuracy[0] < 0.5
    assert accuracy[-1] > 0.8


@pytest.mark.thorough
def test_feedback_that_is_fixed_comes_to_point_along_the_gradient():
    pytest.importorskip("sklearn")
    feedback = {"learn": False, "init": {"type": "normal", "std": 0.5, "scale": "fan_in"}}
    settings = {"learning.rule": {"type": "equilibrium_propagation", "beta": 0.1}, "sweep": None}
    settings |= {"energy.feedback.w": feedback, "learning.epochs": 4}
    result = clengine.run(SPECS / "directed.yaml", set=settings)
    assert result["drive_w_angle"][0] > 80
    assert result["drive_w_angle"][-4:].mean() < 65
    assert result["test_accuracy"][-1] > 0.7


@pytest.mark.parametrize(
    "name", ["allostery", "boltzmann", "delayed_xor", "lagrange", "low_power", "transistors_xor"]
)
def test_the_exact_gradient_can_take_the_place_of_its_rule(name):
    settings = {"learning.rule": "recurrent_backprop", "sweep": None}
    network = clengine.Network(SPECS / f"{name}.yaml", set=settings, backend="numpy")
    before = np.concatenate([np.ravel(values) for values in network.parameters.values()])
    network.train(steps=1)
    after = np.concatenate([np.ravel(values) for values in network.parameters.values()])
    assert np.isfinite(after).all()
    assert (after != before).any()


def test_the_memory_recalls_every_digit_from_its_upper_half():
    result = clengine.run(SPECS / "associative_memory.yaml", backend="numpy")
    recalled = result["image_v"].isel(time=-1).squeeze()
    np.testing.assert_allclose(recalled, np.loadtxt(SPECS / "digits.csv", delimiter=","), atol=0.01)


@pytest.mark.thorough
def test_the_autoencoder_learns_to_give_its_input_back(digits):
    settings = digits | {"learning.epochs": 300, "record.trajectories": "none"}
    loss = clengine.run(SPECS / "mnist_autoencoder.yaml", set=settings)["test_loss"]
    of_the_mean_image = 780 * 0.07 * 0.93  # each pixel is lit in 7% of the images
    assert loss[-1] < of_the_mean_image / 2


def test_frozen_input_weights_stay_bit_for_bit():
    settings = {"learning.epochs": 1, "dynamics.duration": 1, "sweep.seed.count": 2}
    w = clengine.run(SPECS / "frozen_inputs.yaml", set=settings, backend="numpy")["drive_w"]
    first = w.sel(inputs="adaptive", snapshot=0).values
    np.testing.assert_array_equal(w.sel(inputs="frozen", snapshot=4), first)
    assert (w.sel(inputs="adaptive", snapshot=4).values != first).all()
