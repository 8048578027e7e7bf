"""Which entries of a sum are computed at once, in registers.

One sum alone loads a vector for each multiplication, and each addition waits for the last. Several
neighbours along a further axis share those loads, and hide that wait:

    out[y, x, o] = Σ_k in[y, x + k] w[k, o]         for x in 0, 4, 8:   for k:   load w[k, :]
                                                        add it to out[y, x, :] ... out[y, x + 3, :]

The tiles do not depend on the number of threads, so neither does any digit.
"""

import math
from dataclasses import dataclass

from clengine.backend import tuning
from clengine.backend.compiled.layout import Layout
from clengine.backend.compiled.nests import Nest, is_dense_product, sparse_factor
from clengine.backend.compiled.processor import register_bytes
from clengine.plan.ir.statements import refs_in
from clengine.system.symbols import Axis


@dataclass(frozen=True)
class Tile:
    axis: Axis
    length: int
    width: int
    """Of the vectors along the nest's last axis."""


def tile_of(nest: Nest, layout: Layout) -> Tile | None:
    """For a nest over an image, a kernel or many patterns that has one long sum of products."""
    sums = [statement for statement in nest.statements if statement.over]
    if nest.vector is None or len(nest.axes) < 2 or len(sums) != 1:
        return None
    (total,) = sums
    vectors = [ref for ref in refs_in(total.value) if ref.has(nest.vector)]
    is_product = len(vectors) < len(refs_in(total.value)) and total.how == "sum" and not total.span
    if not is_product or math.prod(axis.size for axis in total.over) < tuning.SHORTEST_TILED_SUM:
        return None
    if len(nest.axes) == 2:
        axes = list(nest.axes[:1]) if is_dense_product(total, layout) else []
    else:  # the first axis may be divided between threads
        axes = [axis for axis in nest.axes[1:-1] if axis.size > 1]
    if len(total.over) == 1 and (sparse := sparse_factor(total, total.over[0], nest.vector)):
        axes = [axis for axis in axes if not sparse.has(axis)]  # they share its list of nonzeros
    if not axes:
        return None
    axis = max(reversed(axes), key=lambda each: sum(not ref.has(each) for ref in vectors))
    registers = tuning.REGISTERS_OF_A_TILE if register_bytes() > 32 else tuning.REGISTERS_FOR_SUMS
    width = layout.width(nest.vector.size, registers // tuning.USUAL_TILE_LENGTH)
    longest = registers // max(width // layout.native, 1)
    return Tile(axis, math.ceil(axis.size / math.ceil(axis.size / longest)), width)
