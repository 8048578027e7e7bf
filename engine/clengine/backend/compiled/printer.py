"""Expressions of a plan as Python text. No name from a spec reaches it."""

import math
from dataclasses import dataclass, field

import sympy
from sympy import Expr

from clengine.backend.compiled.layout import Layout
from clengine.formula import functions as fn
from clengine.formula.evaluate import evaluate
from clengine.plan.ir import Buffer, Counter, Ref, Scope
from clengine.system.symbols import Axis

NAMES = {fn.AtMost: "at_most"}


@dataclass
class Printer:
    layout: Layout
    pointers: dict[Buffer, str] = field(default_factory=dict)
    spacing: dict[Buffer, int] = field(default_factory=dict)
    """Of buffers that are interleaved with others."""
    indices: dict[Expr, str] = field(default_factory=dict)
    """The variable of each open loop."""
    held: dict[Ref, str] = field(default_factory=dict)
    """Entries that are in a variable."""
    ages: dict[Buffer, int] = field(default_factory=dict)
    """Higher for what was assigned later."""
    vector: Axis | None = None
    width: int = 1

    def index(self, value: Expr) -> str:
        if value in self.indices:
            return self.indices[value]
        if value.is_Integer:
            return str(value)
        if isinstance(value, Ref):
            return f"{self.pointers[value.buffer]}[{self.offset(value)}]"
        mark = {sympy.Add: " + ", sympy.Mul: " * ", sympy.Mod: " % "}[value.func]
        return f"({mark.join(map(self.index, value.args))})"

    def offset(self, ref: Ref, skip: int = 0) -> str:
        strides = [s * self.spacing.get(ref.buffer, 1) for s in self.layout.strides(ref.buffer)]
        texts = zip(map(self.index, ref.index[skip:]), strides[skip:], strict=True)
        terms = [
            text if stride == 1 else f"{stride} * {text}" for text, stride in texts if text != "0"
        ]
        return " + ".join(terms) or "0"

    def place(self, ref: Ref) -> str:
        """The arguments of `load` and `store` for an entry."""
        along = self.vector is not None and ref.index[-1:] == (self.vector,)
        width = self.width if along else self.layout.lanes(ref.buffer)
        return f"{self.pointers[ref.buffer]}, {self.offset(ref)}, {width}"

    def real(self, value: Expr) -> str:
        if value in self.held:
            return self.held[value]
        if not value.free_symbols:
            return _number(float(evaluate(value, {})))
        if isinstance(value, Axis | Counter) or (
            isinstance(value, Ref) and value.buffer.kind == "index"
        ):
            single = f"fill({self.index(value)}, 1, real)"
            return f"({single} + ramp({self.width}, real))" if value == self.vector else single
        if isinstance(value, Ref):
            return self._entry(value)
        if value.is_Add:
            return self._sum(value)
        if value.is_Mul or (value.is_Pow and value.exp.is_negative):
            return self._product(value)
        if value.is_Pow:
            return self._power(self.real(value.base), value.exp)
        if isinstance(value, fn.AbsPower | fn.SignedPower):
            x, exponent = self.real(value.args[0]), value.args[1]
            size = self._power(f"absolute({x})", exponent)
            return size if isinstance(value, fn.AbsPower) else f"(sign({x}) * {size})"
        name = NAMES.get(value.func, value.func.__name__.lower())
        return f"{name}({', '.join(map(self.real, value.args))})"

    def _entry(self, ref: Ref) -> str:
        row = ref.index[0] if ref.index else None
        if self.layout.members > 1 and isinstance(row, Ref) and row.buffer.scope is Scope.MEMBER:
            rows = f"{self.pointers[row.buffer]}, {self.offset(row)}, {self.layout.strides(ref.buffer)[0]}"
            return f"gather({self.pointers[ref.buffer]}, {self.offset(ref, 1)}, {self.layout.members}, {rows})"
        return f"load({self.place(ref)})"

    def _oldest_first(self, parts: tuple[Expr, ...]) -> list[Expr]:
        # What is ready last is used last, which shortens the chain of dependent instructions.
        return sorted(
            parts, key=lambda p: max((self.ages.get(b, 0) for b in p.atoms(Buffer)), default=0)
        )

    def _sum(self, value: Expr) -> str:
        first, *rest = self._oldest_first(value.args)
        signed = (
            f" - {self.real(-part)}" if part.as_coeff_Mul()[0] < 0 else f" + {self.real(part)}"
            for part in rest
        )
        return f"({self.real(first)}{''.join(signed)})"

    def _product(self, value: Expr) -> str:
        coefficient, rest = value.as_coeff_Mul()
        factors = self._oldest_first(sympy.Mul.make_args(rest))
        below = [f for f in factors if f.is_Pow and f.exp.is_negative]
        above = [self.real(f) for f in factors if f not in below]
        if coefficient == -1 and above:
            above[0] = f"-{above[0]}"
        elif coefficient != 1 or not above:
            above.insert(0, _number(float(coefficient)))
        divisor = " * ".join(self._power(self.real(f.base), -f.exp) for f in below)
        return f"({' * '.join(above)}{f' / ({divisor})' if below else ''})"

    def _power(self, base: str, exponent: Expr) -> str:
        halves = float(2 * exponent) if exponent.is_Number else math.nan
        if not (halves.is_integer() and 0 <= halves <= 32):
            return f"power({base}, {self.real(exponent)})"
        if halves < 3:
            return ["1.0", f"sqrt({base})", base][int(halves)]
        if halves % 4 == 0:
            return f"square({self._power(base, exponent / 2)})"
        odd = sympy.Rational(2 - int(halves) % 2, 2)
        return f"({self._power(base, exponent - odd)} * {self._power(base, odd)})"


def _number(value: float) -> str:
    return f"({value!r})" if value < 0 else repr(value)
