"""A hash of a class as it is in memory, for one whose source is in no file.

It covers the class's attributes, defaults and methods, and the variables and helpers that these
read. Comments, line numbers and docstrings have no part in it, so running a cell again keeps it.
"""

import dis
import functools
import hashlib
import inspect
import sys
from collections.abc import Iterator
from dataclasses import is_dataclass
from enum import Enum
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

import numpy as np
import sympy
from pydantic import BaseModel

LIBRARIES = ("clengine", "clengine_builtin", "pydantic", "abc", "typing")
BOOKKEEPING = ("_abc_impl", "model_config", "model_fields", "model_computed_fields")
# How a call is compiled depends on whether the same cell imports the name that it starts with.
SKIPPED = ("NOP", "EXTENDED_ARG", "PUSH_NULL")
CHANGING = {"append", "add", "extend", "insert", "setdefault", "pop", "clear"}
PLAIN = (type(None), bool, int, float, complex, str, bytes, range, slice, PurePath, np.generic)


def fingerprint(declared: type) -> str:
    """Bytecode differs between versions of Python, so this does if the class has methods."""
    describer = _Describer(declared.__module__)
    bases = [base for base in declared.__mro__ if base is not object]
    described = [
        base.__name__ if _package(base) in LIBRARIES else describer.members(base) for base in bases
    ]
    return hashlib.sha256(repr(described).encode()).hexdigest()


def _package(defined: Any) -> str:
    return str(defined.__module__).partition(".")[0]


class _Describer:
    """Turns objects into nested lists of texts, without addresses or the names of modules."""

    def __init__(self, module: str) -> None:
        self.module = module
        self.open: list[Any] = []
        """What is being described. A method may well name its own class."""
        self.functions: set[Any] = set()

    def members(self, owner: type) -> list[Any]:
        self.open.append(owner)
        found = {}
        for name, value in vars(owner).items():
            is_bookkeeping = name in BOOKKEEPING or name.startswith("__")
            is_method = isinstance(value, FunctionType) and self._is_own(value)
            if not is_bookkeeping or (is_method and name != "__annotate_func__"):
                found[name] = value
        if issubclass(owner, BaseModel):
            for name, field in owner.model_fields.items():
                found[name] = field.default_factory or field.default
        described = [[name, self.of(found[name])] for name in sorted(found)]
        self.open.pop()
        return described

    def of(self, value: Any) -> Any:
        if isinstance(value, PLAIN):
            return repr(value)
        if any(value is each for each in self.open):
            return "itself"
        self.open.append(value)
        described = self._container(value) or self._definition(value) or self._instance(value)
        self.open.pop()
        return described

    def _container(self, value: Any) -> Any:
        if hasattr(type(value), "__array__"):  # a data frame too
            value = np.asarray(value)
            if value.dtype == object:
                return self.of(value.tolist())
            return [str(value.dtype), value.shape, hashlib.sha256(value.tobytes()).hexdigest()]
        if isinstance(value, dict):
            return ["dict", *([self.of(key), self.of(item)] for key, item in value.items())]
        if isinstance(value, list | tuple):
            return ["list", *map(self.of, value)]
        if isinstance(value, set | frozenset):
            return ["set", *sorted(repr(self.of(item)) for item in value)]
        return None

    def _definition(self, value: Any) -> Any:
        if isinstance(value, ModuleType):
            return value.__name__
        if isinstance(value, CodeType):
            return self._code(value)
        if isinstance(value, classmethod | staticmethod):
            return self.of(value.__func__)
        if isinstance(value, property):
            return self.of(value.fget)
        if isinstance(value, functools.cached_property):
            return self.of(value.func)
        if isinstance(value, functools.partial):
            return self.of([value.func, value.args, value.keywords])
        if isinstance(value, FunctionType) and self._is_own(value):
            return self._function(value)
        if isinstance(value, type) and self._is_own(value):
            return [self.members(value), self.of(value.__bases__)]
        if callable(value) and (wrapped := inspect.getattr_static(value, "__wrapped__", None)):
            return self.of(wrapped)
        if isinstance(value, type | np.ufunc) or inspect.isroutine(value):
            return value.__name__
        return None

    def _instance(self, value: Any) -> Any:
        if isinstance(value, sympy.Basic):
            return sympy.srepr(value)
        if isinstance(value, Enum):
            return self.of(value.value)
        is_record = isinstance(value, BaseModel | SimpleNamespace) or is_dataclass(value)
        if is_record or self._is_own(type(value)):
            return self.of([type(value), getattr(value, "__dict__", None)])
        return type(value).__name__  # such as a logger, whose state is not the class's

    def _is_own(self, defined: Any) -> bool:
        """Whether it stands beside the class, or in another place that is no file."""
        module = sys.modules.get(defined.__module__)
        if defined.__module__ in sys.builtin_module_names:  # what `exec` defines may be there too
            return getattr(module, defined.__name__, None) is not defined
        return defined.__module__ == self.module or not hasattr(module, "__file__")

    def _function(self, function: FunctionType) -> Any:
        if function in self.functions:
            return function.__name__
        self.functions.add(function)
        code, read = function.__code__, {}
        steps = _instructions(code)
        written = {each.argval for each in steps if each.opname == "STORE_GLOBAL"}
        for name in {each.argval for each in steps if each.opname == "LOAD_GLOBAL"} - written:
            if name in function.__globals__:
                read[name] = function.__globals__[name]
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            if not any(each.opname == "STORE_DEREF" and each.argval == name for each in steps):
                read[name] = _contents(cell)
        # A log or a cache that the function fills is not part of its definition.
        for name in _filled(steps):
            read.pop(name, None)
        defaults = [function.__defaults__, function.__kwdefaults__]
        return [self._code(code), self.of(defaults), self.of(dict(sorted(read.items())))]

    def _code(self, code: CodeType) -> Any:
        steps = [each for each in dis.get_instructions(code) if each.opname not in SKIPPED]
        offsets = [each.offset for each in steps]
        described: list[Any] = [code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]]
        for each in steps:
            if each.opcode in dis.hasjrel:
                argument = int(np.searchsorted(offsets, each.argval))
            elif each.opcode in dis.hasconst:
                argument = self.of(code.co_consts[each.arg or 0])
            else:
                argument = self.of(each.argval)
            described.append([each.opname.replace("LOAD_METHOD", "LOAD_ATTR"), argument])
        return described


def _instructions(code: CodeType) -> list[dis.Instruction]:
    """With those of the functions and comprehensions within it."""
    inner = (each for each in code.co_consts if isinstance(each, CodeType))
    return [*dis.get_instructions(code), *(step for each in inner for step in _instructions(each))]


def _filled(steps: list[dis.Instruction]) -> Iterator[str]:
    """The variables in statements such as `log.append(x)` and `cache[key] = x`."""
    for load, second, third in zip(steps, steps[1:], steps[2:], strict=False):
        is_method = second.opname in ("LOAD_METHOD", "LOAD_ATTR") and second.argval in CHANGING
        if load.opname in ("LOAD_GLOBAL", "LOAD_DEREF") and (
            is_method or third.opname == "STORE_SUBSCR"
        ):
            yield load.argval


def _contents(cell: Any) -> Any:
    try:
        return cell.cell_contents
    except ValueError:  # the variable has no value yet
        return None
