"""The processor that kernels are compiled for."""

from functools import cache

import llvmlite.binding as llvm


@cache
def description() -> tuple[str, str, str]:
    """Its target triple, its name and its features. All three shape the machine code."""
    try:
        features = llvm.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot list them on every system
        features = ""
    return llvm.get_process_triple(), llvm.get_host_cpu_name(), features


@cache
def register_bytes() -> int:
    features = description()[2].split(",")
    if "+avx512f" in features:
        return 64
    return 32 if "+avx" in features else 16


def target_machine() -> llvm.TargetMachine:
    llvm.initialize_native_target()
    llvm.initialize_native_asmprinter()
    triple, name, features = description()
    target = llvm.Target.from_triple(triple)
    # What LLVM's just-in-time linker can load differs between x86 and the others.
    relocation = "static" if target.name.startswith("x86") else "default"
    return target.create_target_machine(
        name, features, opt=3, reloc=relocation, codemodel="jitdefault", jit=True
    )
