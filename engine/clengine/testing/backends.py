"""The compiled backends against the reference."""

from collections.abc import Iterable
from importlib.util import find_spec
from typing import Any

import numpy as np

from clengine.checking import check
from clengine.execution import run
from clengine.testing.bench import Subject, failing, plugins_for, spec_for, worst


def check_backends(
    subject: Subject,
    /,
    *,
    backends: Iterable[str] | None = None,
    tolerance: float = 1e-8,
    plugins: Iterable[object] = (),
    **options: Any,
) -> None:
    """That every variable of the result is as on `numpy`, within a share of its largest entry.

    `subject` is a class with its `options`, or a small spec. The `backends` are by default numba,
    and jax if it is installed.
    """
    if backends is None:
        backends = ["numba", "jax"] if find_spec("jax") else ["numba"]
    with failing():
        checked = check(spec_for(subject, options), plugins=plugins_for(subject, plugins))
        reference = run(checked, backend="numpy")
    for backend in backends:
        with failing():
            result = run(checked, backend=backend)
        if result.attrs["backend"] != backend:
            raise AssertionError(f"this runs on {result.attrs['backend']} only, not on {backend}.")
        for name in (name for name, each in reference.items() if each.dtype.kind == "f"):
            found, expected = result[name].values, reference[name].values
            gaps = np.isnan(found) & np.isnan(expected)
            off = worst(np.where(gaps, 0, found), np.where(gaps, 0, expected), tolerance)
            if off is not None:
                place = ", ".join(f"{d}={k}" for d, k in zip(result[name].dims, off, strict=True))
                raise AssertionError(
                    f"{name}[{place}] is {found[off]:.12g} on {backend}, but {expected[off]:.12g} "
                    "on numpy."
                )
