"""The statements that BLAS, LAPACK and SuperLU execute."""

import ctypes
from dataclasses import dataclass
from typing import Any

import numpy as np
import sympy

from clengine.backend.compiled.printer import Printer
from clengine.backend.sparse import SparseSolver
from clengine.plan.ir import Assign, Ref, Solve, SolveSparse
from clengine.system.symbols import Axis

ROUTINES = {"gemm": "scipy.linalg.cython_blas", "gbsv": "scipy.linalg.cython_lapack"}
# Below these, the call and its packing cost more than a plain loop.
LEAST_SIDE, LEAST_WORK = 8, 2**19


@dataclass(frozen=True)
class MatrixProduct:
    """`target[..., columns]` is the sum over `inner` of `left` times `right`."""

    left: Ref
    right: Ref
    columns: Axis
    inner: Axis


def matrix_product(statement: Assign, summand: sympy.Expr | None = None) -> MatrixProduct | None:
    factors = sympy.Mul.make_args(statement.value if summand is None else summand)
    if statement.how != "sum" or statement.span or len(statement.over) != 1 or len(factors) != 2:
        return None
    if not all(isinstance(f, Ref) and all(isinstance(k, Axis) for k in f.index) for f in factors):
        return None
    *rows, columns = statement.target.index or (None,)
    (inner,) = statement.over
    for left, right in (factors, factors[::-1]):
        fits = set(left.index) == {*rows, inner} and set(right.index) == {columns, inner}
        if fits and len(left.index) == len(rows) + 1 and len(right.index) == 2:
            return MatrixProduct(left, right, columns, inner)
    return None


def for_gemm(statement: Assign) -> list[MatrixProduct]:
    """The products that a statement adds up, if BLAS is the faster way to compute them."""
    found = [matrix_product(statement, summand) for summand in sympy.Add.make_args(statement.value)]
    products = [product for product in found if product and product.left.buffer.kind != "sparse"]
    if len(products) < len(found) or len(statement.target.index) != 2:
        return []
    sides = [axis.size for axis in (*statement.axes, *statement.over)]
    return products if min(sides) >= LEAST_SIDE and sympy.prod(sides) >= LEAST_WORK else []


def write_gemm(printer: Printer, statement: Assign) -> None:
    code, (rows, columns) = printer.code, statement.axes

    def matrix(ref: Ref) -> str:
        return f"{printer.pointer(ref.buffer)}, {printer.layout.strides(ref.buffer)[0]}"

    for k, product in enumerate(for_gemm(statement)):
        # BLAS sees the transpose of each array, so it computes right times left.
        flags = ["NT"[product.right.index[-1] != columns], "NT"[product.left.index[0] != rows]]
        numbers = (*map(ord, flags), columns.size, rows.size, product.inner.size)
        sizes = ", ".join(map(str, numbers))
        factors = f"real(1), {matrix(product.right)}, {matrix(product.left)}"
        result = f"real({min(k, 1)}), {matrix(statement.target)}"
        code.line(f"call_fortran(gemm, ({sizes}, {factors}, {result}))")


def write_sparse_solve(printer: Printer, statement: SolveSparse) -> None:
    arrays = (
        f"{printer.pointer(buffer)}, {buffer.shape[1]}, {printer.layout.strides(buffer)[0]}"
        for buffer in vars(statement).values()
    )
    printer.code.line(f"call_fortran(sparse, ({', '.join(arrays)}))")


def sparse_callback(dtype: np.dtype) -> Any:
    """What `sparse` points to in a kernel: it calls back to SciPy's SuperLU."""
    solver, real = SparseSolver(), np.ctypeslib.as_ctypes_type(dtype)
    array = [ctypes.POINTER(real), *[ctypes.POINTER(ctypes.c_int32)] * 2]

    def solve(*given: Any) -> None:
        entries, base, sides = (
            np.ctypeslib.as_array(given[k], (rows, given[k + 2][0]))[:, : given[k + 1][0]]
            for k, rows in ((0, 3), (3, 3), (6, 2))
        )
        right, sides[:] = sides.copy(), np.nan  # ctypes cannot pass an error on, but NaN shows it
        sides[:] = solver.solve(entries, base, right)

    return ctypes.CFUNCTYPE(None, *array * 3)(solve)


def write_solve(printer: Printer, statement: Solve) -> None:
    code = printer.code
    band, sides = (printer.pointer(b) for b in (statement.band, statement.sides))
    band_row, side_row = (printer.layout.strides(b)[0] for b in (statement.band, statement.sides))
    size, half = statement.band.shape[0], statement.band.shape[1] // 3
    pivots, failed = code.memory(size, "int32"), code.memory(1, "int32")
    matrices = f"{band}, {band_row}, {pivots}, {sides}, {side_row}"
    code.line(f"call_fortran(gbsv, ({size}, {half}, {half}, 2, {matrices}, {failed}))")
    with code.indented(f"if {failed}[0]:"):
        code.line(f"store({sides}, {side_row}, 1, nan)")
