import gc
import os

import pytest

# As the command line does. Planning is most of the tests' time, and these make it quicker.
os.environ.setdefault("SYMPY_CACHE_SIZE", "50000")
gc.set_threshold(100_000)
# Or each command that a test starts would compile all the modules that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    return request.param


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
