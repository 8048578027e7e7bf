"""The process of the command line. Settings for a whole process are made here and nowhere else."""

import gc
import io
import os
import signal
import sys

# XLA then compiles a relaxation of a small network to one kernel, which is three times as fast.
SMALL_LOOPS = "--xla_backend_extra_options=xla_cpu_small_while_loop_byte_threshold=100000"
# On a GPU, sums along edges would otherwise be added in an order that differs from run to run.
SAME_SUMS = "--xla_gpu_exclude_nondeterministic_ops=true"
INTERRUPTED = 130


def main() -> None:
    os.environ.setdefault("XLA_FLAGS", f"{SMALL_LOOPS} {SAME_SUMS}")
    # JAX would take 75% of a GPU's memory at once, and leave too little for a second process.
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    # BLAS gets one thread in any case. This saves starting the others, and reaches Apple's too.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    os.environ.setdefault("VECLIB_MAXIMUM_THREADS", "1")
    # sympy's usual 1,000 are too few for one plan, and the plans of a sweep have much in common.
    os.environ.setdefault("SYMPY_CACHE_SIZE", "50000")
    # A run reports its own troubles with workers, in one line.
    os.environ.setdefault("DASK_LOGGING__DISTRIBUTED", "critical")
    os.environ.setdefault("PYTHONWARNINGS", "ignore:resource_tracker")
    # Windows gives a pipe or a file an encoding that has no Greek letters.
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")
    # Searching the libraries' many lasting objects for garbage takes a fifth of a short run.
    gc.set_threshold(500_000)
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # saves what there is, as Ctrl-C does
    from clengine.cli import app

    try:
        app(prog_name="clengine")
    except SystemExit as end:
        if end.code == INTERRUPTED:  # all is saved, but a kernel or the compiler may still be busy
            sys.stdout.flush()
            os._exit(INTERRUPTED)
        raise
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
