"""The conditions of the language of kernels, against Python's own."""

import ctypes
import importlib.util
import itertools

import numpy as np

from clengine.backend.compiled.cache import compile_routines

CONDITIONS = [
    "a < b",
    "a > b",
    "a and b",
    "a or b",
    "a or b or 7",
    "a <= 0 and b or not a and b >= 0",
    "a != 0 and _count(calls)",
    "b > 0 or _count(calls)",
]
COUNT = """
def _count(calls: Indices) -> int:
    calls[0] = calls[0] + 1
    return calls[0]
"""


def test_conditions_have_pythons_values_and_stop_where_it_stops(tmp_path, monkeypatch):
    monkeypatch.setenv("CLENGINE_CACHE", str(tmp_path))  # the cache knows routines by name only
    functions = [
        f"def condition_{k}(a: int, b: int, calls: Indices) -> int:\n    return {condition}\n"
        for k, condition in enumerate(CONDITIONS)
    ]
    path = tmp_path / "conditions.py"
    path.write_text("\n".join(["Indices = list", COUNT, *functions]))
    spec = importlib.util.spec_from_file_location("conditions", path)
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    code = compile_routines(module, np.dtype(np.float64))
    signature = ctypes.CFUNCTYPE(*[ctypes.c_int64] * 4)
    for k, condition in enumerate(CONDITIONS):
        name = f"condition_{k}"
        for a, b in itertools.product([-2, 0, 3], repeat=2):
            calls, expected_calls = np.zeros(1, np.int32), [0]
            found = signature(code.address(name))(a, b, calls.ctypes.data)
            assert found == getattr(module, name)(a, b, expected_calls), (condition, a, b)
            assert calls.tolist() == expected_calls, (condition, a, b)
