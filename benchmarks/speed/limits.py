"""What the processor allows, for the workloads of `compare.py` that gain least.

    taskset -c 0 python benchmarks/speed/limits.py

Each limit is the time of an epoch's unavoidable arithmetic, with nothing else done.
"""

import time
from ctypes import c_int64

import numpy as np
from threadpoolctl import threadpool_limits

from clengine.backend.compiled.cache import compile_kernel

# One stage of RK4 with nothing but what the next must wait for: tanh, and a sum of four products.
STAGES = """
def kernel(count, address):
    state = pointer(address, real)
    u, w = load(state, 0, 4), load(state, 4, 4)
    for i in range(count):
        u = u + w * sum_of_lanes(w * tanh(u))
    store(state, 0, 4, u)
"""
LIT_PIXELS = 150  # of an average MNIST image


def seconds(call):
    times = []
    for _ in range(5):
        start = time.process_time()
        call()
        times.append(time.process_time() - start)
    return min(times)


def seconds_per_stage(count=10**6):
    kernel, state = compile_kernel(STAGES, np.dtype(np.float64)), np.full(8, 0.01)
    return seconds(lambda: kernel(c_int64(count), c_int64(state.ctypes.data))) / count


def products_per_second(side=2048):
    matrix, other = np.ones((2, side, side), np.float32)
    with threadpool_limits(1):
        return side**3 / seconds(lambda: matrix @ other)


if __name__ == "__main__":
    stage, rate = seconds_per_stage(), products_per_second()
    print(f"a stage takes {1e9 * stage:.1f} ns; BLAS makes {rate:.3g} products a second in float32")
    print(f"xor_single: {4 * 100 * 4 * stage:.3g} s for 4 patterns of 100 steps")
    products = 60_000 * 1024 * (2 * LIT_PIXELS + 45 * 2 * 10)
    print(f"mnist_wide: {products / rate:.3g} s for the input's weights and 45 sweeps")
    products = 2000 * 25 * (8 * 8 * 64) * (5 * 5 * 32)
    print(f"mnist_convolution: {products / rate:.3g} s for the second convolution in 25 sweeps")
