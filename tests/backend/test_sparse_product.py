"""The product that skips zeros, against NumPy's."""

import ctypes

import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

from clengine.backend.compiled import gemm, sparse_product
from clengine.backend.compiled.cache import compile_routines
from clengine.backend.compiled.layout import aligned_zeros
from clengine.backend.compiled.processor import register_bytes


def stored(matrix, is_transposed):
    """Its memory, with padding that must not count, and the steps of its rows and columns."""
    rows = matrix.T if is_transposed else matrix
    memory = aligned_zeros((len(rows), -(-rows.shape[1] // 16) * 16), matrix.dtype)
    memory[:] = 7
    memory[:, : rows.shape[1]] = rows
    steps = memory.shape[1], 1
    return memory, steps[::-1] if is_transposed else steps


@settings(max_examples=150, derandomize=True, deadline=None)
@given(
    sides=st.tuples(*[st.sampled_from([16, 17, 33, 100, 129, 270])] * 2),
    rows=st.sampled_from([16, 21, 70, sparse_product.ROWS + 5]),
    transposed=st.tuples(st.booleans(), st.booleans()),
    one_valued=st.tuples(st.sampled_from([None, 1, -0.5]), st.sampled_from([None, 0.25])),
    share=st.sampled_from([0, 0.1, 0.9]),
    adds=st.booleans(),
    dtype=st.sampled_from([np.float32, np.float64]),
)
def test_it_is_the_dense_product(sides, rows, transposed, one_valued, share, adds, dtype):
    """Small whole numbers and halves make every sum exact."""
    (inner, columns), random = sides, np.random.default_rng(rows)

    def matrix(shape, value, share):
        values = random.integers(-4, 5, shape) if value is None else value
        return np.where(random.random(shape) < share, values, 0).astype(dtype)

    left = matrix((rows, inner), one_valued[0], share)
    right = matrix((inner, columns), one_valued[1], 0.5)
    before = matrix((rows, columns), None, 1)
    (target, (target_step, _)), (a, a_steps), (b, b_steps) = map(
        stored, (before, left, right), (False, *transposed)
    )
    shape = np.int32([rows, columns, inner, adds, target_step, *a_steps, *b_steps])
    needed = gemm._memory_needed(rows, columns, inner, register_bytes() // left.itemsize)
    memory = aligned_zeros((needed + 64,), np.dtype(dtype))
    memory[:] = np.nan
    address = compile_routines(sparse_product, np.dtype(dtype)).address("multiply")
    multiply = ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * 5)(address)
    multiply(*(each.ctypes.data for each in (memory, shape, target, a, b)))
    np.testing.assert_array_equal(target[:, :columns], left @ right + adds * before)
    assert np.isnan(memory[needed:]).all()
