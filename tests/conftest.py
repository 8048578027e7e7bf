import gc
import os

import pytest

# As the command line does. Planning is most of the tests' time, and these make it quicker.
os.environ.setdefault("SYMPY_CACHE_SIZE", "50000")
gc.set_threshold(100_000)
# Or each command that a test starts would compile all the modules that it imports.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)


def pytest_addoption(parser):
    parser.addoption("--thorough", action="store_true", help="run the slow repeats too")


def pytest_collection_modifyitems(config, items):
    for item in items:
        mark = item.get_closest_marker("thorough")
        if mark and not config.getoption("--thorough") and _applies(mark, item):
            item.add_marker(pytest.mark.skip(reason="runs with --thorough"))


def _applies(mark, item):
    case = item.name.partition("[")[2]
    is_named = not mark.args or any(word in case for word in mark.args)
    return is_named and not any(word in case for word in mark.kwargs.get("but", ()))


@pytest.fixture(params=["numpy", "numba"])
def backend(request):
    return request.param


@pytest.fixture(autouse=True)
def _in_a_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
