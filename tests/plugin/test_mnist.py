import gzip
import hashlib
import struct
import threading
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import platformdirs
import pooch
import pytest

import clengine
from clengine_builtin.mnist import Mnist

IMAGES = (np.arange(12, dtype=np.uint8) * 20).reshape(3, 2, 2)
LABELS = np.array([7, 0, 9], np.uint8)


def idx(array):
    return struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape) + array.tobytes()


FILES = {
    "train-images-idx3-ubyte": idx(IMAGES),
    "train-labels-idx1-ubyte": idx(LABELS),
    "t10k-images-idx3-ubyte": idx(IMAGES[1:]),
    "t10k-labels-idx1-ubyte": idx(LABELS[1:]),
}


def folder(packed):
    Path("digits").mkdir()
    for name, content in FILES.items():
        path = Path("digits", name + ".gz" * packed)
        path.write_bytes(gzip.compress(content) if packed else content)
    return "digits"


def load(**options):
    spec = {
        "model": {"type": "layered", "sizes": [4, 10]},
        "data": {"type": "mnist", **options},
        "learning": {"rule": "contrastive"},
    }
    return clengine.check(spec).job.cohorts[0].setup.data


@pytest.fixture
def server(tmp_path, monkeypatch):
    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / folder(packed=True))
    with HTTPServer(("127.0.0.1", 0), handler) as running:
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        # Not through XDG_CACHE_HOME, which only Linux heeds.
        monkeypatch.setattr(platformdirs, "user_cache_path", lambda name: tmp_path / "cache")
        monkeypatch.setattr(Mnist, "url", f"http://127.0.0.1:{running.server_port}/")
        monkeypatch.setattr(Mnist, "md5", {n: hashlib.md5(c).hexdigest() for n, c in FILES.items()})
        monkeypatch.setattr(pooch.core, "time", SimpleNamespace(sleep=lambda seconds: None))
        threading.Thread(target=running.serve_forever, args=[0.01], daemon=True).start()
        yield running
        running.shutdown()


def stop(server):
    server.shutdown()
    server.server_close()


@pytest.mark.parametrize("packed", [False, True])
def test_pixels_and_one_hot_targets(packed):
    data = load(path=folder(packed), train=2)
    np.testing.assert_allclose(data.train.inputs["input"], IMAGES[:2].reshape(2, 4) / 255)
    np.testing.assert_array_equal(data.train.targets["output"], np.eye(10)[[7, 0]])
    np.testing.assert_array_equal(data.test.targets["output"], np.eye(10)[[0, 9]])


def test_too_few_images_and_missing_or_cut_files():
    with pytest.raises(clengine.SpecError, match=r"data\.train: there are only 3 images"):
        load(path=folder(packed=False), train=4)
    with pytest.raises(clengine.SpecError, match="there is no file train-images"):
        load(path="elsewhere")
    Path("digits/train-images-idx3-ubyte").write_bytes(idx(IMAGES)[:-1])
    with pytest.raises(clengine.SpecError, match="not a whole IDX file"):
        load(path="digits")


def test_it_downloads_once(server):
    load()
    stop(server)
    assert load().train.targets["output"].argmax(axis=1).tolist() == [7, 0, 9]


def test_a_wrong_download_is_not_kept(server):
    Path("digits/train-images-idx3-ubyte.gz").write_bytes(gzip.compress(idx(IMAGES + 1)))
    with pytest.raises(clengine.SpecError, match="wrong hash"):
        load()
    assert not [path for path in Path("cache").rglob("*") if path.is_file()]


def test_offline_it_says_how_to_give_a_path(server):
    stop(server)
    with pytest.raises(clengine.SpecError, match=r"refused\. .*set data\.path to that folder"):
        load()


def test_a_download_is_tried_again_and_a_refusal_has_its_status(server, monkeypatch):
    serve, refusals = SimpleHTTPRequestHandler.do_GET, [503] * 5

    def busy(handler):
        return handler.send_error(refusals.pop()) if refusals else serve(handler)

    monkeypatch.setattr(SimpleHTTPRequestHandler, "do_GET", busy)
    with pytest.raises(clengine.SpecError, match="the server answered 503 Service Unavailable"):
        load()
    assert len(refusals) == 2
    assert len(load().train) == 3
