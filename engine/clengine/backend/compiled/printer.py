"""Expressions of a plan as the text of a kernel.

Every name in that text is made up here, so none from a spec reaches it. An entry of a buffer is a
`load`, unless a variable still holds what was stored there.
"""

import itertools
import math
from collections import Counter as Tally
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

import sympy
from sympy import Expr

from clengine.backend import tuning
from clengine.backend.compiled.code import Code
from clengine.backend.compiled.layout import Layout
from clengine.backend.compiled.techniques import Technique
from clengine.formula import functions as fn
from clengine.formula.evaluate import evaluate
from clengine.formula.table import function_of
from clengine.plan.ir.listing import quoted
from clengine.plan.ir.statements import (
    Assign,
    Buffer,
    Counter,
    LinearSolve,
    Logistic,
    Random,
    Ref,
    Scope,
    Statement,
    reads,
    refs_in,
    symbols_in,
)
from clengine.system.symbols import Axis


def is_fleeting(buffer: Buffer) -> bool:
    """Whether its memory can serve another buffer after its last use.

    That of a sparse temporary cannot, as its padding must stay 0.
    """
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
    """The same for places that a later nest or another thread may overwrite."""
    named: dict[Expr, str] = field(default_factory=dict)
    """The variables that hold some sums, inside `naming_sums`."""
    ages: dict[Buffer, int] = field(default_factory=dict)
    """Higher for what was assigned later."""
    vector: Axis | None = None
    """The axis that fills the lanes, in vectors of `width`."""
    width: int = 1

    def pointer(self, buffer: Buffer, reading: bool = True) -> str:
        """A buffer gets its memory on first use. Stores to one that is never read are dropped."""
        if buffer not in self.pointers:
            together = self.interleaved.get(buffer, [buffer])
            memory = self.code.memory(
                " and ".join(quoted(each.name) for each in together),
                len(together) * self.layout.entries(buffer),
                "int32" if buffer.kind == "index" else "real",
                common=buffer in self.common,
                lasts=not is_fleeting(buffer),
                needs_zeros=buffer.kind == "sparse",
            )
            self.pointers |= dict.fromkeys(together, memory)
        if reading:
            self.code.loaded.add(self.pointers[buffer])
        return self.pointers[buffer]

    def release(self, buffer: Buffer) -> str | None:
        """Nothing reads the buffer any more. Returns its pointer, if that frees the memory."""
        self.released.add(buffer)
        is_free = self.released.issuperset(self.interleaved.get(buffer, ()))
        if buffer not in self.pointers or not is_free:
            return None
        self.code.release(self.pointers[buffer])
        return self.pointers[buffer]

    def interleave(self, statements: Sequence[Statement]) -> None:
        """Temporaries that are looked up at the same scattered units share their cache lines."""
        if self.layout.members > 1:
            return
        whole = reads(each for each in statements if isinstance(each, LinearSolve))
        assignments = (each for each in statements if isinstance(each, Assign))
        for has_span, neighbours in itertools.groupby(assignments, lambda s: s.span is not None):
            if has_span:
                self._interleave_lookups(list(neighbours), whole)

    def _interleave_lookups(self, sums_along_edges: list[Assign], whole: set[Expr]) -> None:
        """A solver reads the `whole` buffers, and expects each by itself."""
        by_index: dict[tuple, list[Buffer]] = {}
        for statement in sums_along_edges:
            for ref in sorted(refs_in(statement.value), key=str):
                is_lookup = len(ref.index) == 1 and isinstance(ref.index[0], Ref)
                if is_lookup and ref.buffer.scope is Scope.TEMPORARY and ref.buffer not in whole:
                    key = ref.index, ref.buffer in self.common
                    by_index.setdefault(key, []).append(ref.buffer)
        for found in by_index.values():
            together = [b for b in dict.fromkeys(found) if b not in self.interleaved]
            if len(together) > 1 and together[0].shape[0] >= tuning.SCATTERED:
                self.code.techniques.add(Technique.INTERLEAVED_ARRAYS)
                self.interleaved |= dict.fromkeys(together, together)

    def assign(self, statement: Assign, value: str) -> None:
        """Store a value, and keep it in a variable for the statements that follow."""
        buffer = statement.target.buffer
        place = self.place(statement.target, reading=statement.adds)
        if statement.adds:
            value = f"load({place}) + {value}"
        name = value
        if not value.isidentifier():
            name = self.code.fresh("x")
            self.code.line(f"{name} = {value}")
        self.ages[buffer] = self.code.written
        if buffer.scope is Scope.TEMPORARY and buffer not in self.common:
            self.held[place] = name
        else:
            self.held_in_nest[place] = name
        call = f"store({place}, {name})"
        if buffer in self.interleaved:
            call = f"store_apart({place}, {name}, {len(self.interleaved[buffer])})"
        self.code.line(call, None if buffer.is_external else self.pointers[buffer])

    def assign_index(self, statement: Assign) -> None:
        target = statement.target
        self.code.line(
            f"{self.pointer(target.buffer)}[{self.offset(target)}] = {self.index(statement.value)}"
        )

    @contextmanager
    def naming_sums(self, values: list[Expr]) -> Iterator[None]:
        """Write each long sum that recurs in the values only once. Nothing is stored inside."""
        for part, count in Tally(each for value in values for each in _long_sums(value)).items():
            if count > 1:
                text, name = self.real(part), self.code.fresh("x")
                self.code.line(f"{name} = {text}")
                self.named[part] = name
        yield
        self.named.clear()

    def end_nest(self) -> None:
        self.held_in_nest.clear()

    def lanes(self, value: Expr) -> str:
        """Like `real`, but never a plain number."""
        text = self.real(value)
        return text if symbols_in(value) else f"fill({text}, 1, real)"

    def index(self, value: Expr) -> str:
        """An expression as a whole number, which is the same in all lanes."""
        if value in self.indices:
            return self.indices[value]
        if value.is_Integer:
            return str(value)
        if isinstance(value, Ref):
            assert self.layout.lanes(value.buffer) == 1, f"{value} differs between the lanes"
            return f"{self.pointers[value.buffer]}[{self.offset(value)}]"
        if isinstance(value, fn.Smaller | fn.Larger):
            name = "earlier" if isinstance(value, fn.Smaller) else "later"
            return f"{name}({', '.join(map(self.index, value.args))})"
        marks = {sympy.Add: " + ", sympy.Mul: " * ", fn.Remainder: " % ", fn.FloorDivide: " // "}
        mark = marks[value.func]
        return f"({mark.join(map(self.index, value.args))})"

    def offset(self, ref: Ref, skip: int = 0) -> str:
        """Of an entry from the start of its memory, without its first `skip` indices."""
        together = self.interleaved.get(ref.buffer, [ref.buffer])
        dimensions = zip(ref.index, ref.buffer.shape, self.layout.strides(ref.buffer), strict=True)
        terms = []
        for index, extent, stride in list(dimensions)[skip:]:
            text, step = self.index(index), stride * len(together)
            if text == "0":
                continue
            if self.layout.is_guarded and extent:
                text = f"within({text}, {extent})"
            terms.append(text if step == 1 else f"{step} * {text}")
        if first := together.index(ref.buffer):
            terms.append(str(first))
        return " + ".join(terms) or "0"

    def place(self, ref: Ref, reading: bool = True) -> str:
        """The arguments of `load` and `store` for an entry."""
        along = self.vector is not None and ref.index[-1:] == (self.vector,)
        width = self.width if along else self.layout.lanes(ref.buffer)
        return f"{self.pointer(ref.buffer, reading)}, {self.offset(ref)}, {width}"

    def real(self, value: Expr) -> str:
        """An expression as a vector of reals, or as a plain number if it is constant."""
        if not symbols_in(value):
            return _number(float(evaluate(value, {})))
        if isinstance(value, Axis | Counter) or (
            isinstance(value, Ref) and value.buffer.kind == "index"
        ):
            single = f"fill({self.index(value)}, 1, real)"
            return f"({single} + ramp({self.width}, real))" if value == self.vector else single
        if isinstance(value, Ref):
            return self._entry(value)
        if isinstance(value, Logistic):
            return self._logistic(value)
        if isinstance(value, Random):
            word, *words = value.args
            return f"uniform{word}({', '.join(map(self._words, words))})"
        if value.is_Add:
            return self.named.get(value) or self._sum(value)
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

    def _logistic(self, draw: Logistic) -> str:
        *others, n = draw.args
        words = ", ".join(map(self._words, others))
        is_along = n == self.vector and not any(each.has(n) for each in others)
        native = self.layout.native
        if not is_along or self.width <= native:
            return f"logistic({words}, {self._words(n)})"
        registers = self.width // native
        pairs = f"ramp({(registers + 1) // 2 * native}, int32)"
        draws = f"logistic_pairs({words}, fill({self.index(n)} // 2, 1, int32) + {pairs})"
        return f"first_registers({draws}, {registers})"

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
        if self.vector is not None and ref.has(self.vector) and ref.index[-1] != self.vector:
            return self._shifted(ref, self.vector)
        place = self.place(ref, reading=False)
        if name := self.held_in_nest.get(place) or self.held.get(place):
            return name
        if ref.buffer in self.interleaved:
            return f"load_apart({self.place(ref)}, {len(self.interleaved[ref.buffer])})"
        return f"load({self.place(ref)})"

    def _shifted(self, ref: Ref, axis: Axis) -> str:
        """One load where the lanes are neighbours in memory, and one for each lane at a seam.

        The index rises by at most 1 from lane to lane, so its two ends tell which it is.
        """
        code, width, first = self.code, self.width, self.index(axis)
        code.techniques.add(Technique.SHIFTED_LOADS)
        name, lane, array = code.fresh("x"), code.fresh("i"), self.pointer(ref.buffer)
        seam = code.memory(f"a vector across a seam of {quoted(ref.buffer.name)}", width)
        self.indices[axis] = f"earlier({first} + {width - 1}, {axis.size - 1})"
        end = self.index(ref.index[-1])
        self.indices[axis] = f"({first} + {lane})"
        of_lane = self.offset(ref)
        self.indices[axis] = first
        whole = f"load({array}, {self.offset(ref)}, {width})"
        if together := self.interleaved.get(ref.buffer):
            whole = f"load_apart({array}, {self.offset(ref)}, {width}, {len(together)})"
        with code.indented(f"if {end} - {self.index(ref.index[-1])} == {width - 1}:"):
            code.line(f"{name} = {whole}")
        with code.indented("else:"):
            code.line(f"store({seam}, 0, {width}, 0.0)")
            with code.indented(f"for {lane} in range(earlier({width}, {axis.size} - {first})):"):
                code.line(f"store({seam}, {lane}, 1, load({array}, {of_lane}, 1))")
            code.line(f"{name} = load({seam}, 0, {width})")
        return name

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
        if not (halves.is_integer() and 0 <= halves <= 2 * tuning.LARGEST_MULTIPLIED_POWER):
            return f"power({base}, {self.real(exponent)})"
        if halves < 3:
            return ["1.0", f"sqrt({base})", base][int(halves)]
        if halves % 4 == 0:
            return f"square({self._power(base, exponent / 2)})"
        odd = sympy.Rational(2 - int(halves) % 2, 2)
        return f"({self._power(base, exponent - odd)} * {self._power(base, odd)})"


def _long_sums(value: Expr) -> Iterator[Expr]:
    if value.is_Add and len(value.args) >= tuning.LEAST_NAMED_SUM and symbols_in(value):
        yield value
    elif not isinstance(value, Ref | Random):  # their arguments are indices
        for argument in value.args:
            yield from _long_sums(argument)


def _number(value: float) -> str:
    return f"({value!r})" if value < 0 else repr(value)
