"""A matrix product as calls of BLAS or of `sparse_product.py`, in blocks that a team can divide."""

import math
from dataclasses import dataclass

from clengine.backend import tuning
from clengine.backend.compiled import sparse_product
from clengine.backend.compiled.blas import MatrixProduct, for_gemm
from clengine.backend.compiled.layout import SCAN
from clengine.backend.compiled.loops import own_range
from clengine.backend.compiled.printer import Printer
from clengine.backend.compiled.sparse_product import Shape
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
    code, blocks = printer.code, blocks_of(statement)
    first = code.fresh("i")
    passes = f"range(0, {blocks.axis.size}, {blocks.length})"
    if divided:
        passes = own_range(str(blocks.axis.size), blocks.length)
    with code.indented(f"for {first} in {passes}:"):
        block = _Block(printer, statement, blocks, first)
        # The first product overwrites the target, and the others add.
        for k, product in enumerate(for_gemm(statement)):
            if _skips_zeros(statement, product):
                block.write_sparse(product, adds=k > 0)
            else:
                block.write_dense(product, adds=k > 0)


def _skips_zeros(statement: Assign, product: MatrixProduct) -> bool:
    sides = (axis.size for axis in (*statement.axes, product.inner))
    return product.is_sparse and min(sides) >= tuning.WIDEST_VECTOR


@dataclass(frozen=True)
class _Block:
    printer: Printer
    statement: Assign
    blocks: Blocks
    first: str

    def _side(self, axis: Axis) -> str:
        if axis != self.blocks.axis:
            return str(axis.size)
        return f"earlier({self.blocks.length}, {axis.size} - {self.first})"

    def _step(self, ref: Ref, axis: Axis) -> int:
        return self.printer.layout.strides(ref.buffer)[ref.index.index(axis)]

    def _start(self, ref: Ref) -> str:
        start, cut = self.printer.pointer(ref.buffer), self.blocks.axis
        if cut not in ref.index:
            return start
        return f"offset({start}, {self.first} * {self._step(ref, cut)})"

    def write_dense(self, product: MatrixProduct, adds: bool) -> None:
        code, (rows, columns) = self.printer.code, self.statement.axes
        code.techniques.add(Technique.BLAS)
        right, left, target = (
            f"{self._start(ref)}, {self._step(ref, ref.index[0])}"
            for ref in (product.right, product.left, self.statement.target)
        )
        # BLAS sees the transpose of each array, so it computes right times left.
        right_flag = "T" if product.is_transposed else "N"
        left_flag = "N" if product.left.index[0] == rows else "T"
        sizes = [self._side(axis) for axis in (columns, rows, product.inner)]
        numbers = ", ".join([str(ord(right_flag)), str(ord(left_flag)), *sizes])
        factors = f"fill(1.0, 1, real), {right}, {left}"
        code.line(
            f"call_fortran(gemm, ({numbers}, {factors}, fill({int(adds)}, 1, real), {target}))"
        )

    def write_sparse(self, product: MatrixProduct, adds: bool) -> None:
        code, (rows, columns), inner = self.printer.code, self.statement.axes, product.inner
        code.techniques.add(Technique.SPARSE_PRODUCT)
        target, left, right = self.statement.target, product.left, product.right
        numbers = {
            Shape.ROWS: self._side(rows),
            Shape.COLUMNS: self._side(columns),
            Shape.INNER: inner.size,
            Shape.ADDS: int(adds),
            Shape.TARGET_ROW: self._step(target, rows),
            Shape.LEFT_ROW: self._step(left, rows),
            Shape.LEFT_COLUMN: self._step(left, inner),
            Shape.RIGHT_ROW: self._step(right, inner),
            Shape.RIGHT_COLUMN: self._step(right, columns),
        }
        shape = code.memory("the shape of a product", len(Shape), "int32")
        for place, number in numbers.items():
            code.line(f"{shape}[{int(place)}] = {number}")
        needed = _memory_needed(rows.size, columns.size, inner.size, self.printer.layout.native)
        memory = code.memory("the lists and strips of a product", needed, lasts=False)
        starts = ", ".join(map(self._start, (target, left, right)))
        code.line(f"call(multiply, ({memory}, {shape}, {starts}))")
        code.release(memory)


def _memory_needed(rows: int, columns: int, inner: int, lanes: int) -> int:
    """The working memory of `sparse_product.multiply`, in entries of 4 bytes or more."""
    listed = min(rows, sparse_product.ROWS)
    strip = sparse_product.DEPTH * sparse_product.REGISTERS * lanes
    by_lists = strip + listed * (2 * sparse_product.DEPTH + 1) + 2 * SCAN
    by_counting = lanes + (rows + columns + 2 * lanes) * math.ceil(inner / 32)
    return max(by_lists, by_counting)
