"""From the text of a kernel to LLVM's intermediate representation.

A kernel is a function in a small part of Python, which is never run as Python:

    def kernel(address, count):
        x = pointer(address, real)
        for i in range(0, count, 8):
            store(x, i, 8, tanh(load(x, i, 8)) / 2.0)

A value is a literal, a 64-bit index, a pointer or a `Vector`. A literal or a vector of one lane is
spread to the width that it meets. The calls are those of `memory.py`, `lanes.py`, `draws.py`
and `guards.py`, and of the functions `nest_0`, `nest_1`, ... that may precede it, whose parameters
are named by type. A `short_range` is a `range` of a few passes, which unrolling would slow down.
Comparisons, `not`, `and` and `or` are for indices. Vectors have `below`, `unequal` and `where`.

A module of **routines** is written by hand in the same language, with what `language.pyi` lists.
Its functions have annotated parameters, and see the module's numbers and enumerations.
"""

import ast
import math
import operator
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, cast

import numpy as np
from llvmlite import ir

from clengine.backend import tuning
from clengine.backend.compiled import lanes
from clengine.backend.compiled.draws import DRAWS
from clengine.backend.compiled.guards import GuardedIntrinsics, guarded_type
from clengine.backend.compiled.memory import Intrinsics, index
from clengine.backend.compiled.processor import register_bytes
from clengine.backend.compiled.vector import INT32, INT64, Vector, real_type

ARITHMETIC = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.FloorDiv: operator.floordiv,
    ast.Mod: operator.mod,
}
POLYNOMIALS = {"exp", "log", "log1p", "tanh", "sigmoid", "sin", "cos"}
WRITTEN_OUT = 4
"""The most passes of a routine's loop that are written one after the other."""
RELATIONS = {ast.Eq: "==", ast.NotEq: "!=", ast.Lt: "<", ast.LtE: "<=", ast.Gt: ">", ast.GtE: ">="}


def translate(text: str, dtype: np.dtype) -> ir.Module:
    *nests, kernel = cast(list[ast.FunctionDef], ast.parse(text).body)
    module, real = ir.Module(), real_type(8 * dtype.itemsize)
    is_guarded = "guarded(" in text
    pointer_to = guarded_type if is_guarded else operator.methodcaller("as_pointer")
    intrinsics = GuardedIntrinsics if is_guarded else Intrinsics
    kinds = {"reals": pointer_to(real), "indices": pointer_to(INT32), "index": INT64}
    for nest in nests:
        types = [kinds[argument.arg.rstrip("0123456789")] for argument in nest.args.args]
        function = ir.Function(module, ir.FunctionType(ir.VoidType(), types), nest.name)
        function.linkage = "internal"
        function.attributes.add("noinline")
        for argument in function.args:
            if isinstance(argument.type, ir.PointerType):
                argument.add_attribute("noalias")
        _Translator(nest, function, dtype, intrinsics).write()
    signature = ir.FunctionType(ir.VoidType(), [INT64] * len(kernel.args.args))
    function = ir.Function(module, signature, kernel.name)
    if nests:
        # It is a long list of calls. LLVM would keep all their addresses, at a quadratic cost.
        function.attributes.add("noinline")
        function.attributes.add("optnone")
    _Translator(kernel, function, dtype, intrinsics).write()
    return module


def translate_routines(text: str, constants: Mapping[str, Any], dtype: np.dtype) -> ir.Module:
    """Those whose names do not begin with `_` can be called from outside."""
    module, real = ir.Module(), real_type(8 * dtype.itemsize)
    kinds = {"Reals": real.as_pointer(), "Indices": INT32.as_pointer(), "int": INT64}
    kinds["None"] = ir.VoidType()
    sources = [each for each in ast.parse(text).body if isinstance(each, ast.FunctionDef)]
    for source in sources:
        annotations = [source.returns, *(argument.annotation for argument in source.args.args)]
        result, *types = (kinds[ast.unparse(cast(ast.expr, each))] for each in annotations)
        function = ir.Function(module, ir.FunctionType(result, types), source.name)
        function.linkage = "internal" if source.name.startswith("_") else ""
    for source in sources:
        _RoutineTranslator(source, module.globals[source.name], dtype, constants).write()
    return module


class _Variable:
    """A name that has its value on the stack. LLVM moves it to registers."""

    def __init__(self, entry: ir.IRBuilder, like: Any) -> None:
        self.is_vector = isinstance(like, Vector)
        self.places = [entry.alloca(part.type) for part in self._parts(like)]

    def _parts(self, value: Any) -> list[Any]:
        return value.parts if self.is_vector else [index(value)]

    def store(self, builder: ir.IRBuilder, value: Any) -> None:
        for part, place in zip(self._parts(value), self.places, strict=True):
            builder.store(part, place)

    def load(self, builder: ir.IRBuilder) -> Any:
        parts = [builder.load(place) for place in self.places]
        return Vector(builder, parts) if self.is_vector else parts[0]


class _Translator:
    def __init__(
        self,
        source: ast.FunctionDef,
        function: ir.Function,
        dtype: np.dtype,
        intrinsics: type[Intrinsics],
    ) -> None:
        arguments = [argument.arg for argument in source.args.args]
        self.module, self.real = function.module, real_type(8 * dtype.itemsize)
        function.attributes.add("nounwind")
        self.entry = ir.IRBuilder(function.append_basic_block())
        self.source, self.builder = source, ir.IRBuilder(function.append_basic_block())
        self.intrinsics = intrinsics(self.builder, self.entry, register_bytes() // dtype.itemsize)
        self.names: dict[str, Any] = dict(zip(arguments, function.args, strict=True))
        self.names |= {"real": self.real, "int32": INT32, "int64": INT64}
        self.names |= {"inf": math.inf, "nan": math.nan}
        self.on_stack, mentions = _survey(source)
        self.is_crowded = sum(mentions[name] for name in POLYNOMIALS) > tuning.MOST_INLINED
        self.exits: list[ir.Block] = []

    def write(self) -> None:
        first = self.builder.block
        self.block(self.source.body)
        if not self.builder.block.is_terminated:
            self.builder.ret_void()
        self.entry.branch(first)

    def block(self, statements: list[ast.stmt]) -> None:
        for statement in statements:
            match statement:
                case ast.Assign([ast.Name(name)], value):
                    self.assign(name, self.value(value))
                case ast.Assign([ast.Tuple(names)], values):
                    for target, each in zip(names, self.value(values), strict=True):
                        self.assign(ast.unparse(target), each)
                case ast.Assign([ast.Subscript() as entry], value):
                    whole, place = index(self.value(value)), self.place(entry)
                    self.builder.store(self.builder.trunc(whole, place.type.pointee), place)
                case ast.Return(ast.expr() as value):
                    self.builder.ret(index(self.value(value)))
                case ast.Expr(call):
                    self.value(call)
                case ast.For(ast.Name(name), ast.Call(ast.Name("short_range"), limits), body):
                    with self.loop(*map(self.value, limits), may_unroll=False) as counter:
                        self.assign(name, counter)
                        self.block(body)
                case ast.For(ast.Name(name), ast.Call(args=limits), body):
                    self.repeat(name, [self.value(limit) for limit in limits], body)
                case ast.If():
                    self.branch(statement)
                case ast.Break():
                    self.builder.branch(self.exits[-1])
                case _:
                    assert isinstance(statement, ast.Pass), ast.unparse(statement)

    def assign(self, name: str, value: Any) -> None:
        if name not in self.on_stack:
            self.names[name] = value
            return
        if name not in self.names:
            self.names[name] = _Variable(self.entry, value)
        self.names[name].store(self.builder, value)

    def repeat(self, name: str, limits: list[Any], body: list[ast.stmt]) -> None:
        with self.loop(*limits) as counter:
            self.assign(name, counter)
            self.block(body)

    @contextmanager
    def loop(self, *limits: Any, may_unroll: bool = True) -> Iterator[Any]:
        """Over `range(*limits)`, with a step above 0."""
        if len(limits) == 1:
            limits = (0, *limits)
        if len(limits) == 2:
            limits = (*limits, 1)
        start, stop, step = map(index, limits)
        builder, before = self.builder, self.builder.block
        head, body, end = (builder.append_basic_block() for _ in range(3))
        builder.branch(head)
        builder.position_at_end(head)
        counter = builder.phi(INT64)
        builder.cbranch(builder.icmp_signed("<", counter, stop), body, end)
        builder.position_at_end(body)
        self.exits.append(end)
        yield counter
        self.exits.pop()
        counter.add_incoming(start, before)
        counter.add_incoming(builder.add(counter, step, flags=["nsw"]), builder.block)
        again = builder.branch(head)
        if not may_unroll:
            again.set_metadata("llvm.loop", self._without_unrolling())
        builder.position_at_end(end)

    def _without_unrolling(self) -> ir.MDValue:
        """LLVM knows the options of a loop by their first entry, which is the list itself."""
        option = self.module.add_metadata(["llvm.loop.unroll.disable"])
        options = ir.MDValue(self.module, [], str(len(self.module.metadata)))
        options.operands = (options, option)
        return options

    def branch(self, statement: ast.If) -> None:
        holds = self.is_true(self.value(statement.test))
        if not statement.orelse:
            with self.builder.if_then(holds):
                self.block(statement.body)
            return
        with self.builder.if_else(holds) as (then, otherwise):
            with then:
                self.block(statement.body)
            with otherwise:
                self.block(statement.orelse)

    def place(self, entry: ast.Subscript) -> Any:
        return self.intrinsics.reach(self.value(entry.value), self.value(entry.slice), 1)

    def entry_of(self, place: Any) -> Any:
        return self.builder.load(place)

    def value(self, node: ast.expr) -> Any:
        builder = self.builder
        match node:
            case ast.Constant(number):
                return number
            case ast.Name(name):
                known = self.names[name]
                return known.load(builder) if isinstance(known, _Variable) else known
            case ast.BinOp():
                return self.chain(node)
            case ast.Call(ast.Name(name), arguments):
                return self.call(name, [self.value(argument) for argument in arguments])
            case ast.Subscript():
                return builder.sext(self.entry_of(self.place(node)), INT64)
            case ast.Attribute(owner, name):
                return int(getattr(self.value(owner), name))
            case ast.UnaryOp(ast.USub(), operand):
                return -self.value(operand)
            case ast.UnaryOp(ast.Not(), operand):
                return self.compare("==", self.value(operand), 0)
            case ast.Compare(left, [relation], [right]):
                return self.compare(RELATIONS[type(relation)], self.value(left), self.value(right))
            case ast.BoolOp(connective, operands):
                return self.short_circuit(connective, operands)
            case ast.Tuple(items):
                return [self.value(item) for item in items]
        raise AssertionError(ast.unparse(node))

    def compare(self, relation: str, a: Any, b: Any) -> Any:
        return self.builder.zext(self.builder.icmp_signed(relation, index(a), index(b)), INT64)

    def is_true(self, value: Any) -> Any:
        return self.builder.icmp_signed("!=", index(value), INT64(0))

    def short_circuit(self, connective: ast.boolop, operands: list[ast.expr]) -> Any:
        """As in Python: the first operand that decides, and none after it is evaluated."""
        builder = self.builder
        first = index(self.value(operands[0]))
        if len(operands) == 1:
            return first
        holds, decided_in = self.is_true(first), builder.block
        with builder.if_then(holds if isinstance(connective, ast.And) else builder.not_(holds)):
            rest = self.short_circuit(connective, operands[1:])
            rest_in = builder.block
        result = builder.phi(INT64)
        result.add_incoming(first, decided_in)
        result.add_incoming(rest, rest_in)
        return result

    def chain(self, node: ast.expr) -> Any:
        """`a + b + c + ...` without recursion, as a sum may have a thousand terms."""
        later = []
        while isinstance(node, ast.BinOp):
            later.append((type(node.op), node.right))
            node = node.left
        result = self.value(node)
        for sign, operand in reversed(later):
            result = self.arithmetic(sign, result, self.value(operand))
        return result

    def arithmetic(self, sign: type[ast.operator], a: Any, b: Any) -> Any:
        if isinstance(a, Vector | float) or isinstance(b, Vector | float):
            return ARITHMETIC[sign](*self.spread([a, b], self.real))
        if isinstance(a, int) and isinstance(b, int):
            return ARITHMETIC[sign](a, b)
        builder, a, b = self.builder, index(a), index(b)
        if sign in (ast.FloorDiv, ast.Mod):
            # As in Python, for a divisor above 0. LLVM rounds a negative quotient up.
            quotient, rest = builder.sdiv(a, b), builder.srem(a, b)
            is_negative = builder.icmp_signed("<", rest, INT64(0))
            if sign is ast.FloorDiv:
                return builder.select(is_negative, builder.sub(quotient, INT64(1)), quotient)
            return builder.select(is_negative, builder.add(rest, b), rest)
        emit = {ast.Add: builder.add, ast.Sub: builder.sub, ast.Mult: builder.mul}[sign]
        return emit(a, b, flags=["nsw"])

    def spread(self, values: list[Any], element: ir.Type) -> list[Vector]:
        width = max((value.width for value in values if isinstance(value, Vector)), default=1)
        return [self.intrinsics.fill(value, width, element) for value in values]

    def call(self, name: str, arguments: list[Any]) -> Any:
        if name in POLYNOMIALS and self.is_crowded:
            return self.spread(arguments, self.real)[0].out_of_line(name, lanes.FUNCTIONS[name])
        if name == "where" and _is_one_for_many(*arguments):
            return lanes.all_or_none(arguments[0], *self.spread(arguments[1:], self.real))
        if name in lanes.FUNCTIONS:
            return lanes.FUNCTIONS[name](*self.spread(arguments, self.real))
        if name in lanes.OF_MIXED_WIDTHS:
            return lanes.OF_MIXED_WIDTHS[name](*arguments)
        if name in self.module.globals:
            return self.builder.call(self.module.globals[name], list(map(index, arguments)))
        if name in DRAWS:
            return DRAWS[name](self.real, *self.spread(arguments, INT32))
        if name in ("earlier", "later"):
            a, b = map(index, arguments)
            is_first = self.builder.icmp_signed("<" if name == "earlier" else ">", a, b)
            return self.builder.select(is_first, a, b)
        return getattr(self.intrinsics, name)(*arguments)


def _is_one_for_many(condition: Any, *choices: Any) -> bool:
    are_wide = any(isinstance(each, Vector) and each.width > 1 for each in choices)
    return are_wide and isinstance(condition, Vector) and condition.width == 1


class _RoutineTranslator(_Translator):
    def __init__(
        self,
        source: ast.FunctionDef,
        function: ir.Function,
        dtype: np.dtype,
        constants: Mapping[str, Any],
    ) -> None:
        super().__init__(source, function, dtype, Intrinsics)
        of_dtype = {"lanes": self.intrinsics.register, "epsilon": float(np.finfo(dtype).eps)}
        of_dtype["word_bits"] = 8 * dtype.itemsize
        self.names = {**constants, **of_dtype, **self.names}
        self.are_indices_fixed = constants.get("INDICES_ARE_FIXED", False)

    def entry_of(self, place: Any) -> Any:
        """If a module never writes its `Indices`, what was read of them stays valid."""
        entry = self.builder.load(place)
        if entry.type == INT32 and self.are_indices_fixed:
            entry.set_metadata("invariant.load", self.module.add_metadata([]))
        return entry

    def repeat(self, name: str, limits: list[Any], body: list[ast.stmt]) -> None:
        """A short loop with a fixed count is written out. LLVM unrolls none of the others."""
        if all(isinstance(limit, int) for limit in limits) and len(range(*limits)) <= WRITTEN_OUT:
            variable = self.names.get(name)
            for counter in range(*limits):
                self.names[name] = counter
                self.block(body)
            del self.names[name]
            if variable:
                self.names[name] = variable
        else:
            super().repeat(name, limits, body)


def _survey(function: ast.FunctionDef) -> tuple[set[str], Counter[str]]:
    """The names that need memory, and how often each name occurs.

    A name needs memory if it is assigned twice, or is read outside the block that assigns it.
    """
    mentions: Counter[str] = Counter()
    stores: Counter[str] = Counter()
    ended: set[str] = set()
    escaping: set[str] = set()

    def visit(block: list[ast.stmt]) -> None:
        own = []
        heads: list[ast.AST]
        for statement in block:
            if isinstance(statement, ast.For):
                heads, bodies = [statement.target, statement.iter], [statement.body]
            elif isinstance(statement, ast.If):
                heads, bodies = [statement.test], [statement.body, statement.orelse]
            else:
                heads, bodies = [statement], []
            for name in (n for head in heads for n in ast.walk(head) if isinstance(n, ast.Name)):
                mentions[name.id] += 1
                if isinstance(name.ctx, ast.Store):
                    own.append(name.id)
                elif name.id in ended:
                    escaping.add(name.id)
            for body in bodies:
                visit(body)
        stores.update(own)
        ended.update(own)

    visit(function.body)
    return escaping | {name for name, count in stores.items() if count > 1}, mentions
