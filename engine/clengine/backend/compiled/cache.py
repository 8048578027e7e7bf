"""Compiling a kernel, and keeping its machine code for later runs.

A kernel is one file, named by a hash of everything that shapes it and led by its checksum. So
neither stale nor damaged code is ever run. Nor is code that another user may have written.
"""

import ctypes
import hashlib
import inspect
import os
import stat
import sys
import threading
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache, lru_cache, partial
from pathlib import Path
from types import ModuleType

import llvmlite
import llvmlite.binding as llvm
import numpy as np
import platformdirs

from clengine.backend.compiled import processor

CHECKSUM = hashlib.sha256().digest_size
# All of LLVM's work in one process shares a context, which is not safe for threads.
_LLVM = threading.Lock()


class MachineCode:
    """A loaded kernel. Its arguments are whole numbers, and it releases the GIL."""

    def __init__(self, object_file: bytes) -> None:
        self._engine = llvm.create_mcjit_compiler(
            llvm.parse_assembly(""), processor.target_machine()
        )
        self._object_file = object_file  # LLVM reads it in place
        self._engine.add_object_file(llvm.ObjectFileRef.from_data(object_file))
        self._engine.finalize_object()
        self._function = ctypes.CFUNCTYPE(None)(self._engine.get_function_address("kernel"))

    def address(self, function: str) -> int:
        with _LLVM:
            return self._engine.get_function_address(function)

    def function(self, name: str, arguments: int) -> Callable[..., int]:
        """A routine, for Python to call with addresses and whole numbers."""
        return ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * arguments)(self.address(name))

    def __call__(self, *arguments: ctypes.c_int64) -> None:
        self._function(*arguments)


def folder() -> Path:
    given = os.environ.get("CLENGINE_CACHE")
    return Path(given) if given else platformdirs.user_cache_path("clengine") / "kernels"


@cache
def _toolchain() -> str:
    here = Path(__file__).parent
    sources = [*sorted(here.rglob("*.py")), here.parent / "threefry.py", here.parent / "tuning.py"]
    versions = llvmlite.__version__, llvm.llvm_version_info, processor.description()
    return hashlib.sha256(
        b"".join(map(Path.read_bytes, sources)) + repr(versions).encode()
    ).hexdigest()


@lru_cache(maxsize=256)
def compile_kernel(text: str, dtype: np.dtype) -> MachineCode:
    return _cached(f"{dtype} {text}", partial(_of_kernel, text, dtype))


@cache
def compile_routines(routines: ModuleType, dtype: np.dtype) -> MachineCode:
    """For a module of this package that is written in the language of kernels."""
    return _cached(f"{dtype} {routines.__name__}", partial(_of_routines, routines, dtype))


def has_room_for(text: str, dtype: np.dtype) -> bool:
    """Whether the cache lacks this kernel, and can be written."""
    with suppress(OSError):
        folder().mkdir(parents=True, exist_ok=True)
    return os.access(folder(), os.W_OK) and _stored(_path(f"{dtype} {text}")) is None


def _path(subject: str) -> Path:
    key = f"{_toolchain()} {subject}"
    return folder() / f"clengine_kernel_{hashlib.sha256(key.encode()).hexdigest()[:32]}"


def _cached(subject: str, object_file: Callable[[], bytes]) -> MachineCode:
    path = _path(subject)
    with _LLVM:
        code = _stored(path)
        if code is None:
            code = object_file()
            _store(path, code)
        return MachineCode(code)


def _of_kernel(text: str, dtype: np.dtype) -> bytes:
    from clengine.backend.compiled.translate import translate  # a warm run has no use for it

    return _object_file(translate(text, dtype), llvm.create_pipeline_tuning_options(speed_level=3))


def _of_routines(routines: ModuleType, dtype: np.dtype) -> bytes:
    from clengine.backend.compiled.translate import translate_routines

    # Their loops are short, so choosing between unrolled versions would cost more than it gains.
    tuning = llvm.create_pipeline_tuning_options(speed_level=3)
    tuning.loop_unrolling = tuning.loop_vectorization = tuning.loop_interleaving = False
    text = inspect.getsource(routines)
    return _object_file(translate_routines(text, vars(routines), dtype), tuning)


def _object_file(translated: object, tuning: llvm.PipelineTuningOptions) -> bytes:
    machine = processor.target_machine()
    module = llvm.parse_assembly(str(translated))
    module.triple, module.data_layout = machine.triple, str(machine.target_data)
    module.verify()
    passes = llvm.create_pass_builder(machine, tuning)
    passes.getModulePassManager().run(module, passes)
    return machine.emit_object(module)


def _stored(path: Path) -> bytes | None:
    with suppress(OSError), path.open("rb") as file:
        if not _is_trusted(os.fstat(file.fileno())):
            return None
        checksum, code = file.read(CHECKSUM), file.read()
        if _checksum(path, code) == checksum:
            return code
    return None


def _is_trusted(file: os.stat_result) -> bool:
    """Anyone can compute a checksum, so only this user and root may be able to write the file."""
    if sys.platform == "win32":  # it has no such modes, and a user's cache folder is private
        return True
    return file.st_uid in (os.geteuid(), 0) and not file.st_mode & (stat.S_IWGRP | stat.S_IWOTH)


def _store(path: Path, code: bytes) -> None:
    """A cache that cannot be written only costs time."""
    draft = path.with_name(f"{uuid.uuid4().hex}.draft")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.touch(mode=0o644)  # whatever more the umask would allow
            draft.write_bytes(_checksum(path, code) + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()
