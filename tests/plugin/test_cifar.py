import tarfile
from pathlib import Path

import numpy as np
import pytest

import clengine

RANDOM = np.random.default_rng(0)
# By image, row, column and colour, as a picture library has them. Each colour has its own range.
PICTURES = RANDOM.integers(0, [256, 100, 30], (12, 32, 32, 3)).astype(np.uint8)
LABELS = np.arange(12) % 10
PLANES = PICTURES.transpose(0, 3, 1, 2) / 255
NAMES = [f"data_batch_{k}.bin" for k in range(1, 6)] + ["test_batch.bin"]
FOLDER = Path("cifar/cifar-10-batches-bin")


@pytest.fixture(autouse=True)
def _files(_in_a_scratch_folder):
    FOLDER.mkdir(parents=True)
    for k, name in enumerate(NAMES):
        records = [
            bytes([LABELS[n]]) + b"".join(PICTURES[n, :, :, c].tobytes() for c in range(3))
            for n in (2 * k, 2 * k + 1)
        ]
        (FOLDER / name).write_bytes(b"".join(records))
    with tarfile.open("cifar.tar.gz", "w:gz") as archive:
        archive.add(FOLDER, FOLDER.name)


def spec(shape=(3, 32, 32), **options):
    return {
        "model": {"type": "layered", "sizes": [3072, 10]},
        "groups": {"input": {"shape": list(shape)}},
        "dynamics": {"integrator": "block_descent", "duration": 2},
        "data": {"type": "cifar10", "path": "cifar", **options},
        "learning": {"rule": "contrastive", "optimizer": {"rate": 1e-4}},
        "record": {"trajectories": "none"},
    }


def load(**options):
    return clengine.Network(spec(**options), backend="numpy").data


@pytest.mark.parametrize("path", ["cifar", str(FOLDER), "cifar.tar.gz"])
def test_each_set_has_its_own_images(path):
    data = load(path=path, train=9, validation=2)
    sets = {"train": slice(7), "validation": slice(7, 9), "test": slice(10, 12)}
    for name, rows in sets.items():
        patterns = getattr(data, name)
        np.testing.assert_array_equal(patterns.inputs["input"], PLANES[rows].reshape(-1, 3072))
        np.testing.assert_array_equal(patterns.targets["output"], np.eye(10)[LABELS[rows]])


def test_each_channel_is_scaled_by_the_training_images_alone():
    given = spec(validation=3, transform={"input": "(x - mean) / (3 * std)"}, augment={"shift": 4})
    mean, std = (f(PLANES[:7], axis=(0, 2, 3), keepdims=True) for f in (np.mean, np.std))
    scaled = ((PLANES - mean) / (3 * std)).reshape(12, -1)
    result = clengine.run(given, backend="numpy")
    net = clengine.Network(result)
    np.testing.assert_allclose(net.data.train.inputs["input"], scaled[:7], atol=1e-13)
    np.testing.assert_allclose(net.data.test.inputs["input"], scaled[10:], atol=1e-13)
    predicted = clengine.predict(result, PLANES[10:])
    answers = net.relax({"input": scaled[10:]}).v["output"]
    np.testing.assert_allclose(predicted["output_v"], answers, atol=1e-12)
    assert {"validation_accuracy", "test_accuracy"} <= set(result)


def test_a_shape_with_the_channels_last_is_refused():
    with pytest.raises(clengine.SpecError, match=r"shape \(32, 32, 3\), .* have \(3, 32, 32\)"):
        load(shape=(32, 32, 3))


def test_wrong_files_are_named():
    def refused(message, **options):
        with pytest.raises(clengine.SpecError, match=message):
            load(**options)

    refused(r"data\.validation: of 10 training images", validation=10)
    refused(r"data\.path: there is no file .*elsewhere", path="elsewhere")
    Path("cut.tar.gz").write_bytes(Path("cifar.tar.gz").read_bytes()[:9000])
    refused("neither a folder nor a whole", path="cut.tar.gz")
    batch = FOLDER / NAMES[2]
    content = batch.read_bytes()
    batch.write_bytes(content[:-1])
    refused(r"data_batch_3\.bin .* has 6,145 bytes")
    batch.write_bytes(content[:3073] + b"\x20" + content[3074:])
    refused(r"image 1 of data_batch_3\.bin .* has the class 32")
    batch.rename(batch.with_suffix(""))
    refused(r"no file data_batch_3\.bin .* binary version")
