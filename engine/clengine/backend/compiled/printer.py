"""Expressions of a plan as Python text. No name from a spec reaches it."""

import math
from dataclasses import dataclass, field

import sympy
from sympy import Expr

from clengine.backend.compiled.code import Code
from clengine.backend.compiled.layout import Layout
from clengine.formula import functions as fn
from clengine.formula.evaluate import evaluate
from clengine.formula.table import function_of
from clengine.plan.ir import Assign, Buffer, Counter, Random, Ref, Scope, refs_in, symbols_in
from clengine.system.symbols import Axis

# From this many units on, a lookup at a random one misses the nearest cache.
SCATTERED = 2048


def is_fleeting(buffer: Buffer) -> bool:
    """Assigned afresh before each use. A sparse buffer is not: its padding must stay 0."""
    return buffer.scope is Scope.TEMPORARY and buffer.kind == "real"


@dataclass
class Printer:
    layout: Layout
    code: Code
    common: set[Buffer]
    pointers: dict[Buffer, str] = field(default_factory=dict)
    interleaved: dict[Buffer, list[Buffer]] = field(default_factory=dict)
    """For a buffer that shares its memory: all that do, in order."""
    released: set[Buffer] = field(default_factory=set)
    indices: dict[Expr, str] = field(default_factory=dict)
    """The variable of each open loop."""
    held: dict[str, str] = field(default_factory=dict)
    """The variables that hold what was stored at some places."""
    held_in_nest: dict[str, str] = field(default_factory=dict)
    ages: dict[Buffer, int] = field(default_factory=dict)
    """Higher for what was assigned later."""
    vector: Axis | None = None
    width: int = 1

    def pointer(self, buffer: Buffer, reading: bool = True) -> str:
        if buffer not in self.pointers:
            together = self.interleaved.get(buffer, [buffer])
            entries = len(together) * self.layout.entries(buffer)
            memory = self.code.memory(
                entries, common=buffer in self.common, lasts=not is_fleeting(buffer)
            )
            self.pointers |= dict.fromkeys(together, memory)
        if reading:
            self.code.loaded.add(self.pointers[buffer])
        return self.pointers[buffer]

    def release(self, buffer: Buffer) -> None:
        self.released.add(buffer)
        if buffer in self.pointers and self.released.issuperset(self.interleaved.get(buffer, ())):
            self.code.release(self.pointers[buffer])

    def interleave(self, statements: list[Assign]) -> None:
        """Temporaries that are looked up at the same scattered units share their cache lines."""
        scattered: dict[tuple, list[Buffer]] = {}
        for k, statement in enumerate(statements):
            if not statement.span or (k and statements[k - 1].span is None):
                run = k
            for ref in sorted(refs_in(statement.value), key=str) if statement.span else ():
                is_temporary = ref.buffer.scope is Scope.TEMPORARY
                if is_temporary and len(ref.index) == 1 and isinstance(ref.index[0], Ref):
                    scattered.setdefault((run, ref.index, ref.buffer in self.common), []).append(
                        ref.buffer
                    )
        for found in scattered.values() if self.layout.members == 1 else ():
            together = [b for b in dict.fromkeys(found) if b not in self.interleaved]
            if len(together) > 1 and together[0].shape[0] >= SCATTERED:
                self.interleaved |= dict.fromkeys(together, together)

    def assign(self, statement: Assign, value: str) -> None:
        target, buffer, name = statement.target, statement.target.buffer, value
        place = self.place(target, reading=statement.adds)
        if statement.adds or not value.isidentifier():
            name = self.code.fresh("x")
            self.code.line(f"{name} = {f'load({place}) + ' if statement.adds else ''}{value}")
        self.ages[buffer] = self.code.written
        is_settled = buffer.scope is Scope.TEMPORARY and buffer not in self.common
        (self.held if is_settled else self.held_in_nest)[place] = name
        call = f"store({place}, {name})"
        if buffer in self.interleaved:
            call = f"store_apart({place}, {name}, {len(self.interleaved[buffer])})"
        self.code.line(call, None if buffer.is_external else self.pointers[buffer])

    def end_nest(self) -> None:
        self.held_in_nest.clear()

    def lanes(self, value: Expr) -> str:
        """Like `real`, but never a plain number."""
        text = self.real(value)
        return text if symbols_in(value) else f"fill({text}, 1, real)"

    def index(self, value: Expr) -> str:
        if value in self.indices:
            return self.indices[value]
        if value.is_Integer:
            return str(value)
        if isinstance(value, Ref):
            return f"{self.pointers[value.buffer]}[{self.offset(value)}]"
        if isinstance(value, fn.Floor):
            return " // ".join(map(self.index, sympy.together(value.args[0]).as_numer_denom()))
        if isinstance(value, fn.Smaller | fn.Larger):
            name = "earlier" if isinstance(value, fn.Smaller) else "later"
            return f"{name}({', '.join(map(self.index, value.args))})"
        marks = {sympy.Add: " + ", sympy.Mul: " * ", fn.Remainder: " % ", fn.FloorDivide: " // "}
        mark = marks[value.func]
        return f"({mark.join(map(self.index, value.args))})"

    def offset(self, ref: Ref, skip: int = 0) -> str:
        together = self.interleaved.get(ref.buffer, [ref.buffer])
        spacing, first = len(together), together.index(ref.buffer)
        strides = [stride * spacing for stride in self.layout.strides(ref.buffer)]
        texts = zip(map(self.index, ref.index[skip:]), strides[skip:], strict=True)
        terms = [text if step == 1 else f"{step} * {text}" for text, step in texts if text != "0"]
        return " + ".join(terms + [str(first)] * bool(first)) or "0"

    def place(self, ref: Ref, reading: bool = True) -> str:
        """The arguments of `load` and `store` for an entry."""
        along = self.vector is not None and ref.index[-1:] == (self.vector,)
        width = self.width if along else self.layout.lanes(ref.buffer)
        return f"{self.pointer(ref.buffer, reading)}, {self.offset(ref)}, {width}"

    def real(self, value: Expr) -> str:
        if not symbols_in(value):
            return _number(float(evaluate(value, {})))
        if isinstance(value, Axis | Counter) or (
            isinstance(value, Ref) and value.buffer.kind == "index"
        ):
            single = f"fill({self.index(value)}, 1, real)"
            return f"({single} + ramp({self.width}, real))" if value == self.vector else single
        if isinstance(value, Ref):
            return self._entry(value)
        if isinstance(value, Random):
            word, *words = value.args
            return f"uniform({word}, {', '.join(map(self._words, words))})"
        if value.is_Add:
            return self._sum(value)
        if value.is_Mul or (value.is_Pow and value.exp.is_negative):
            return self._product(value)
        if value.is_Pow:
            return self._power(self.real(value.base), value.exp)
        if isinstance(value, fn.AbsPower | fn.SignedPower):
            x, exponent = self.real(value.args[0]), value.args[1]
            size = self._power(f"abs({x})", exponent)
            return size if isinstance(value, fn.AbsPower) else f"(sign({x}) * {size})"
        function = function_of(value)
        assert function, value
        return f"{function.name}({', '.join(map(self.real, value.args))})"

    def _words(self, value: Expr) -> str:
        """An index as a vector of 32-bit integers. Unlike an offset, it may differ by lane."""
        if value.is_Add or value.is_Mul:
            return f"({(' + ' if value.is_Add else ' * ').join(map(self._words, value.args))})"
        if isinstance(value, Ref):
            return f"load({self.place(value)})"
        single = f"fill({self.index(value)}, 1, int32)"
        return f"({single} + ramp({self.width}, int32))" if value == self.vector else single

    def _entry(self, ref: Ref) -> str:
        row, members = ref.index[0] if ref.index else None, self.layout.members
        if members > 1 and isinstance(row, Ref) and row.buffer.scope is Scope.MEMBER:
            data = f"{self.pointers[ref.buffer]}, {self.offset(ref, 1)}, {members}"
            rows = f"{self.pointers[row.buffer]}, {self.offset(row)}"
            return f"gather({data}, {rows}, {self.layout.strides(ref.buffer)[0]})"
        place = self.place(ref, reading=False)
        if name := self.held_in_nest.get(place) or self.held.get(place):
            return name
        if ref.buffer in self.interleaved:
            return f"load_apart({self.place(ref)}, {len(self.interleaved[ref.buffer])})"
        return f"load({self.place(ref)})"

    def _oldest_first(self, parts: tuple[Expr, ...]) -> list[Expr]:
        # What is ready last is used last, which shortens the chain of dependent instructions.
        return sorted(
            parts, key=lambda p: max((self.ages.get(b, 0) for b in symbols_in(p)), default=0)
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
