"""Compiling a kernel, and keeping its machine code for later runs.

numba's own cache does not notice changes to what a file calls, and runs damaged code unchecked. So
each kernel is one file, named by a hash of everything that shapes it, and led by its checksum.
"""

import hashlib
import os
import pickle
import sys
import types
import uuid
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import numba
import numpy as np
import platformdirs
from llvmlite.binding import get_host_cpu_name
from numba.core import serialize, typed_passes, untyped_passes
from numba.core.codegen import get_host_cpu_features
from numba.core.compiler import CompilerBase, CompileResult
from numba.core.compiler_lock import global_compiler_lock
from numba.core.compiler_machinery import PassManager
from numba.core.runtime import rtsys

from clengine.backend.compiled.lanes import FUNCTIONS
from clengine.backend.compiled.memory import INTRINSICS


class Pipeline(CompilerBase):
    """A kernel has no closures and no array expressions. Looking for them takes 40% of the time."""

    def define_pipelines(self) -> list[PassManager]:
        passes = PassManager("kernel")
        for each in (
            untyped_passes.TranslateByteCode,
            untyped_passes.FixupArgs,
            untyped_passes.IRProcessing,
            typed_passes.NopythonTypeInference,
            typed_passes.IRLegalization,
            typed_passes.AnnotateTypes,
            typed_passes.NativeLowering,
            typed_passes.NoPythonBackend,
        ):
            passes.add_pass(each, each.name())
        passes.finalize()
        return [passes]


SIGNATURE = f"void(int64[:, ::1]{', int64' * 9})"
OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "pipeline_class": Pipeline,
}
CHECKSUM = hashlib.sha256().digest_size


def folder() -> Path:
    given = os.environ.get("CLENGINE_CACHE")
    return Path(given) if given else platformdirs.user_cache_path("clengine") / "kernels"


@cache
def _toolchain() -> str:
    runtime = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    processor = numba.config.CPU_NAME or get_host_cpu_name(), get_host_cpu_features()
    versions = numba.__version__, llvmlite.__version__, sys.version, sys.platform, processor
    return hashlib.sha256(runtime + repr(versions).encode()).hexdigest()


@global_compiler_lock
def compile_kernel(text: str, dtype: np.dtype) -> Callable[..., None]:
    key = f"{dtype} {_toolchain()} {text}"
    name = f"clengine_kernel_{hashlib.sha256(key.encode()).hexdigest()[:32]}"
    if loaded := getattr(sys.modules.get(name), "compiled", None):
        return loaded
    module = sys.modules[name] = types.ModuleType(name)  # numba finds it by name when it loads
    names = vars(module)
    names.update(FUNCTIONS, **INTRINSICS, real=getattr(numba, dtype.name), int32=numba.int32)
    exec(compile(text, name, "exec"), names)
    kernel, path = numba.njit(**OPTIONS)(names["kernel"]), folder() / name
    if code := _stored(path):
        rtsys.initialize(kernel.targetctx)
        kernel.add_overload(CompileResult._rebuild(kernel.targetctx, *pickle.loads(code)))
    else:
        kernel.compile(SIGNATURE)
        (result,) = kernel.overloads.values()
        _store(path, serialize.dumps(result._reduce()))
    kernel.disable_compile()
    names["compiled"] = kernel
    return kernel


def _stored(path: Path) -> bytes | None:
    with suppress(OSError):
        content = path.read_bytes()
        if _checksum(path, content[CHECKSUM:]) == content[:CHECKSUM]:
            return content[CHECKSUM:]
    return None


def _store(path: Path, code: bytes) -> None:
    """A cache that cannot be written only costs time."""
    draft = path.with_name(f"{uuid.uuid4().hex}.draft")
    with suppress(OSError):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            draft.write_bytes(_checksum(path, code) + code)
            draft.replace(path)
        finally:
            draft.unlink(missing_ok=True)


def _checksum(path: Path, code: bytes) -> bytes:
    return hashlib.sha256(path.name.encode() + code).digest()
