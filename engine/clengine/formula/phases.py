"""The two kinds of call that only an `update` has. Both become plain names before it is parsed.

free((vi - vj)**2)    ->    (`free(vi)` - `free(vj)`)**2
random() - random()   ->    `random(1)` - `random(2)`
"""

import ast
from collections.abc import Collection

from clengine.errors import nearest

RANDOM = "random"


def phase_and_name(symbol: str) -> tuple[str | None, str]:
    """`free(vi)` is `vi` in the phase `free`. A draw has the phase `random`."""
    phase, _, name = symbol.removesuffix(")").rpartition("(")
    return phase or None, name


class PhasesAsNames(ast.NodeTransformer):
    """Any call of something that is not among `functions` may be that of a phase."""

    def __init__(self, functions: Collection[str]) -> None:
        self.functions = functions
        self.phase: str | None = None
        self.draws = self.names = 0

    def visit_Name(self, node: ast.Name) -> ast.expr:
        if self.phase is None or node.id == "pi":
            return node
        self.names += 1
        return ast.Name(f"{self.phase}({node.id})")

    def visit_Call(self, node: ast.Call) -> ast.expr:
        if not isinstance(node.func, ast.Name) or node.keywords:
            return node
        name = node.func.id
        if name == RANDOM:
            if node.args:
                raise ValueError("random takes no argument")
            self.draws += 1
            return ast.Name(f"{RANDOM}({self.draws})")
        if name in self.functions or len(node.args) != 1:
            return ast.Call(node.func, [self.visit(argument) for argument in node.args], [])
        if self.phase:
            raise ValueError(
                f"{self.phase!r} and {name!r} are no functions, and one phase cannot stand inside "
                "another"
            )
        self.phase, before = name, self.names
        written = ast.unparse(node.args[0])
        inside = self.visit(node.args[0])
        self.phase = None
        if self.names == before:
            close = nearest(name, self.functions)
            hint = f", or did you mean {close!r}?" if close else "."
            raise ValueError(
                f"{name!r} is no function, and what reads no variable is the same in every phase. "
                f"Write {written} alone{hint}"
            )
        return inside
