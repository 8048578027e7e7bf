"""Compiling a kernel, and keeping its machine code for later runs.

numba caches by file, and does not notice changes to what a file calls. So each kernel gets a file
named by a hash of everything that shapes its code, and a file is never changed once it is there.
"""

import hashlib
import os
import pickle
import sys
import tempfile
import types
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path

import llvmlite
import numba
import numpy as np
import platformdirs
from numba.core import typed_passes, untyped_passes
from numba.core.compiler import CompilerBase
from numba.core.compiler_machinery import PassManager

from clengine.backend.compiled.lanes import FUNCTIONS
from clengine.backend.compiled.layout import register_bytes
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
DAMAGED = (OSError, EOFError, RuntimeError, ValueError, pickle.UnpicklingError)


def folder() -> Path:
    given = os.environ.get("CLENGINE_CACHE")
    return Path(given) if given else platformdirs.user_cache_path("clengine") / "kernels"


@cache
def _toolchain() -> str:
    runtime = b"".join(path.read_bytes() for path in sorted(Path(__file__).parent.glob("*.py")))
    versions = numba.__version__, llvmlite.__version__, sys.version, register_bytes()
    return hashlib.sha256(runtime + repr(versions).encode()).hexdigest()


def compile_kernel(text: str, dtype: np.dtype) -> Callable[..., None]:
    text = f"# {dtype}, toolchain {_toolchain()}\n{text}"
    name = f"clengine_kernel_{hashlib.sha256(text.encode()).hexdigest()[:32]}"
    if loaded := getattr(sys.modules.get(name), "compiled", None):
        return loaded
    path = folder() / f"{name}.py"
    module = sys.modules[name] = types.ModuleType(name)  # numba finds it by name when it loads
    names = vars(module)
    names.update(FUNCTIONS, **INTRINSICS, real=getattr(numba, dtype.name), int32=numba.int32)
    exec(compile(text, str(path), "exec"), names)
    try:
        _publish(path, text)
        names["compiled"] = numba.njit(SIGNATURE, cache=True, **OPTIONS)(names["kernel"])
    except DAMAGED:
        # A cache that is damaged or cannot be written only costs time.
        for entry in path.parent.glob(f"__pycache__/{name}.*.nb?"):
            with suppress(OSError):
                entry.unlink()
        names["compiled"] = numba.njit(SIGNATURE, **OPTIONS)(names["kernel"])
    return names["compiled"]


def _publish(path: Path, text: str) -> None:
    if path.exists():
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", dir=path.parent, suffix=".tmp", delete=False) as file:
        file.write(text)
    # numba trusts a cache only with the same time stamp, whichever process wins this race.
    os.utime(file.name, (1e9, 1e9))
    os.replace(file.name, path)
