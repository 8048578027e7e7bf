"""The numba backend: fused loops over SIMD vectors, generated as Python source."""
