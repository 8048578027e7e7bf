"""A matrix product as calls of BLAS, in blocks that the threads of a team can share."""

import math
from dataclasses import dataclass

from clengine.backend import tuning
from clengine.backend.compiled.blas import for_gemm
from clengine.backend.compiled.loops import own_range
from clengine.backend.compiled.printer import Printer
from clengine.backend.compiled.techniques import Technique
from clengine.plan.ir.statements import Assign, Ref
from clengine.system.symbols import Axis


@dataclass(frozen=True)
class Blocks:
    """The target of a product is cut along an `axis`, and BLAS is called for each part.

    BLAS chooses its sums by the shape, so the cuts are the same for any number of threads.
    """

    axis: Axis
    length: int

    @property
    def count(self) -> int:
        return -(-self.axis.size // self.length)


def blocks_of(statement: Assign) -> Blocks:
    rows, columns = statement.axes
    axis = rows if rows.size > columns.size else columns
    work = math.prod(each.size for each in (*statement.axes, *statement.over))
    if axis.size < tuning.GEMM_BLOCK_SIDE or work < tuning.LEAST_DIVIDED_GEMM_WORK:
        return Blocks(axis, axis.size)
    # A power of two, as most teams are, and whole cache lines.
    count = max(2, 2 ** int(math.log2(axis.size / tuning.GEMM_BLOCK_SIDE)))
    return Blocks(axis, 16 * math.ceil(axis.size / (16 * count)))


def write_gemm(printer: Printer, statement: Assign, divided: bool) -> None:
    code, (rows, columns), blocks = printer.code, statement.axes, blocks_of(statement)
    code.techniques.add(Technique.BLAS)
    first = code.fresh("i")

    def side(axis: Axis) -> str:
        if axis != blocks.axis:
            return str(axis.size)
        return f"fill(earlier({blocks.length}, {axis.size} - {first}), 1, int32)"

    def matrix(ref: Ref) -> str:
        start, strides = printer.pointer(ref.buffer), printer.layout.strides(ref.buffer)
        if blocks.axis in ref.index:
            start = f"offset({start}, {first} * {strides[ref.index.index(blocks.axis)]})"
        return f"{start}, {strides[0]}"

    passes = f"range(0, {blocks.axis.size}, {blocks.length})"
    if divided:
        passes = own_range(str(blocks.axis.size), blocks.length)
    with code.indented(f"for {first} in {passes}:"):
        for k, product in enumerate(for_gemm(statement)):
            # BLAS sees the transpose of each array, so it computes right times left.
            flags = [
                ord("N" if product.right.index[-1] == columns else "T"),
                ord("N" if product.left.index[0] == rows else "T"),
            ]
            sizes = f"{flags[0]}, {flags[1]}, {side(columns)}, {side(rows)}, {product.inner.size}"
            factors = f"fill(1.0, 1, real), {matrix(product.right)}, {matrix(product.left)}"
            kept = 0 if k == 0 else 1  # the first product overwrites the target, and the others add
            result = f"fill({kept}, 1, real), {matrix(statement.target)}"
            code.line(f"call_fortran(gemm, ({sizes}, {factors}, {result}))")
