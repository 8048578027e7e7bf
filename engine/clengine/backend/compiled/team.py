"""How the threads of a team share the work of one member.

Every thread runs the whole kernel. Loops that pay are divided, with a barrier before and
after each. Everything small is computed by each thread for itself. No sum is ever divided, so
results do not depend on the number of threads, which may even fall during a call (`barrier.py`).
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass, field

from clengine.backend import tuning
from clengine.backend.compiled.gemm import blocks_of
from clengine.backend.compiled.nests import Nest
from clengine.plan.ir.statements import (
    Assign,
    Block,
    Buffer,
    LinearSolve,
    Loop,
    Scope,
    walk,
    writes,
)


@dataclass
class Team:
    divided: set[int] = field(default_factory=set)
    """The `id` of each nest, matrix product or loop that is divided."""
    common: set[Buffer] = field(default_factory=set)
    """The buffers of which there is one copy for all threads."""

    @classmethod
    def plan(cls, body: list) -> "Team":
        team = cls()
        everything = list(walk(body))
        if any(isinstance(part, LinearSolve) for part in everything):
            return team  # the solve takes most of the time, and is not divided
        outside = list(team._divide(body))
        if not team.divided:
            return team
        written = [_written(part) for part in outside]
        team.common = {
            b
            for part in everything
            for b in _written(part)
            if b.is_external or b.scope is Scope.BATCH
        }
        team.common.update(
            *(w for nest, w in zip(outside, written, strict=True) if id(nest) in team.divided)
        )
        # A nest that writes anything common is run once, so all that it writes must be common.
        while more := [w for w in written if w & team.common and not w <= team.common]:
            team.common.update(*more)
        return team

    def _divide(self, body: list) -> Iterator[Nest | Assign]:
        """Choose what to divide, and yield the nests and products outside of divided loops."""
        for part in body:
            if isinstance(part, Nest):
                if part.is_transpose:
                    pass  # it is quick, and goes in squares
                elif _is_long(part) or (
                    len(part.axes) > 1 and _work(part) >= tuning.MUCH_WORK_ON_A_MATRIX
                ):
                    self.divided.add(id(part))
                yield part
            elif isinstance(part, Assign):
                if blocks_of(part).count > 1:
                    self.divided.add(id(part))
                yield part
            elif isinstance(part, Loop) and _has_many_patterns(part):
                self.divided.add(id(part))
            elif isinstance(part, Block):
                yield from self._divide(part.body)


def _written(part: object) -> set[Buffer]:
    if isinstance(part, Assign):
        return {part.target.buffer}
    return writes(part.all) if isinstance(part, Nest) else set()


def _work(nest: Nest) -> int:
    """About how many multiplications it makes."""
    total = 0
    for statement in nest.all:
        # The rows of a span share its entries between them.
        axes = statement.over if statement.span else statement.axes + statement.over
        total += math.prod(axis.size for axis in axes)
    return total


def _is_long(nest: Nest) -> bool:
    """Its outermost loop runs over very many units, or over units with long sums."""
    if not nest.axes or nest.fused_reductions or nest.statements[0].adds:
        return False
    is_dense = any(
        s.over and not any(b.kind == "sparse" for b in s.value.atoms(Buffer)) for s in nest.all
    )
    return nest.axes[0].size >= tuning.MANY_UNITS or (
        is_dense
        and nest.axes[0].size >= tuning.MANY_UNITS_WITH_SUMS
        and _work(nest) >= tuning.MUCH_WORK
    )


def _has_many_patterns(loop: Loop) -> bool:
    nests = [part for part in walk(loop.body) if isinstance(part, Nest)]
    if loop.usual < 2:
        return False
    if not loop.count.is_Integer:  # a whole set of patterns
        return loop.usual >= tuning.MANY_PATTERNS or not any(map(_is_long, nests))
    return loop.count * sum(map(_work, nests)) >= tuning.MUCH_WORK
