"""The statements that BLAS, LAPACK and SuperLU execute."""

import ctypes
from dataclasses import dataclass
from importlib import import_module
from typing import Any

import numpy as np
import sympy

from clengine.backend import tuning
from clengine.backend.blas_threads import one_blas_thread
from clengine.backend.compiled.printer import Printer
from clengine.backend.compiled.processor import register_bytes
from clengine.backend.host import Host
from clengine.plan.ir.statements import Assign, BandSolve, HostMethod, HostSolve, Ref
from clengine.system.symbols import Axis

ROUTINES = {
    "gemm": "scipy.linalg.cython_blas",
    "gbsv": "scipy.linalg.cython_lapack",
}


def address_of(module: str, routine: str) -> int:
    """Of a routine that SciPy exports for compiled code, in a capsule named by its signature."""
    capsule = import_module(module).__pyx_capi__[routine]
    name_of = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
    content_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    signature = name_of(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
    return content_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, signature)


@dataclass(frozen=True)
class MatrixProduct:
    """`target[..., columns]` is the sum over `inner` of `left` times `right`."""

    left: Ref
    right: Ref
    columns: Axis
    inner: Axis

    @property
    def is_sparse(self) -> bool:
        return self.left.buffer.kind == "sparse"

    @property
    def is_transposed(self) -> bool:
        """Whether `right` runs along the sum, and not along the target's rows."""
        return self.right.index[-1] == self.inner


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


def matrix_products(statement: Assign) -> list[MatrixProduct]:
    """Those of two matrices that a statement adds up, if it does nothing else."""
    if len(statement.target.index) != 2 or len(statement.over) != 1:
        return []
    found = [matrix_product(statement, summand) for summand in sympy.Add.make_args(statement.value)]
    products = [product for product in found if product]
    return products if len(products) == len(found) else []


def for_gemm(statement: Assign) -> list[MatrixProduct]:
    """The products that a statement adds up, if a call is the faster way to compute them."""
    products = matrix_products(statement)
    is_plain = not any(each.is_sparse or each.is_transposed for each in products)
    if not products or (is_plain and register_bytes() >= tuning.LEAST_TILED_REGISTER_BYTES):
        return []
    rows, columns, inner = (axis.size for axis in (*statement.axes, *statement.over))
    if min(rows, columns, inner) < tuning.LEAST_GEMM_SIDE:
        return []
    if rows * columns * inner < tuning.LEAST_GEMM_WORK:
        return []
    is_short = min(rows, inner) < tuning.LEAST_SPARSE_PRODUCT_SIDE or columns < tuning.WIDEST_VECTOR
    # A plain loop skips the zeros too, but only along the rows of its other factor.
    if is_short and any(each.is_sparse and not each.is_transposed for each in products):
        return []
    return products


def write_host_solve(printer: Printer, statement: HostSolve) -> None:
    arrays = (
        f"{printer.pointer(b)}, {b.shape[0]}, {b.shape[1]}, {printer.layout.strides(b)[0]}"
        for b in statement.buffers
    )
    printer.code.line(f"call_fortran(host, ({int(statement.method)}, {', '.join(arrays)}))")


def host_callback(dtype: np.dtype) -> Any:
    """What `host` points to in a kernel. An array is its start, rows, columns and row stride."""
    host, whole = Host(), ctypes.POINTER(ctypes.c_int32)
    array = [ctypes.POINTER(np.ctypeslib.as_ctypes_type(dtype)), whole, whole, whole]

    def as_array(start: Any, rows: Any, columns: Any, stride: Any) -> np.ndarray:
        return np.ctypeslib.as_array(start, (rows[0], stride[0]))[:, : columns[0]]

    def solve(method: Any, *given: Any) -> None:
        matrix, base, sides = as_array(*given[:4]), as_array(*given[4:8]), as_array(*given[8:])
        right, sides[:] = sides.copy(), np.nan  # ctypes cannot pass an error on, but NaN shows it
        with np.errstate(all="ignore"), one_blas_thread():
            sides[:] = host.solve(HostMethod(method[0]), matrix, base, right)

    return ctypes.CFUNCTYPE(None, whole, *array * 3)(solve)


def write_band_solve(printer: Printer, statement: BandSolve) -> None:
    code = printer.code
    band, sides = (printer.pointer(b) for b in (statement.band, statement.sides))
    band_row, side_row = (printer.layout.strides(b)[0] for b in (statement.band, statement.sides))
    size, half = statement.band.shape[0], statement.band.shape[1] // 3
    # With room for integers of 64 bits.
    failed = code.memory("the status of LAPACK", 2, "int32")
    pivots = code.memory("the pivots of LAPACK", 2 * size, "int32")
    matrix = f"{size}, {half}, {half}, 2, {band}, {band_row}, {pivots}"
    code.line(f"call_fortran(gbsv, ({matrix}, {sides}, {side_row}, {failed}))")
    entry = code.fresh("i")
    with code.indented(f"if {failed}[0]:"), code.indented(f"for {entry} in range({2 * side_row}):"):
        code.line(f"store({sides}, {entry}, 1, nan)")
