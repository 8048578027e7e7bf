"""The compiled backend, `numba` to its users: fused loops over SIMD vectors, compiled by LLVM."""
