"""Checking that a list or an array holds numbers."""

from typing import Any

import numpy as np


def numbers(given: Any, null: float | None = None) -> np.ndarray:
    """A rectangular array of finite numbers, or a ValueError that says which entry is not.

    In a bound, `null` is the infinity that leaves it open. An entry may be that, or None.
    """
    if isinstance(given, list):
        given = given if null is None else _filled(given, null)
        _check_nested(given, ())
    array = np.asarray(given)
    if array.dtype.kind not in "biuf":
        raise ValueError(f"expected real numbers, not {given!r:.60}.")
    # The extremes show any NaN or infinity, and need no second array of the same size.
    if array.size and not (np.isfinite(array.min()) and np.isfinite(array.max())):
        _check_finite(array, null)
    return array


def _check_finite(array: np.ndarray, null: float | None) -> None:
    faults = np.argwhere(~np.isfinite(array) & (array != (np.nan if null is None else null)))
    if len(faults):
        entry = f"entry {faults[0].tolist()}" if array.ndim else "this"
        raise ValueError(f"{entry} is not a finite number.{open_bound_hint(null)}")


def open_bound_hint(null: float | None) -> str:
    if null is None:
        return ""
    return f" For no bound on this side, write null or {'.inf' if null > 0 else '-.inf'}."


def _filled(given: Any, null: float) -> Any:
    if isinstance(given, list):
        return [_filled(item, null) for item in given]
    return null if given is None else given


def _check_nested(given: Any, index: tuple[int, ...]) -> tuple[int, ...]:
    if not isinstance(given, list):
        if isinstance(given, bool) or not isinstance(given, int | float | np.ndarray):
            raise ValueError(f"entry {list(index)} is {given!r:.40}, not a number.")
        return getattr(given, "shape", ())
    shapes = [_check_nested(item, (*index, k)) for k, item in enumerate(given)]
    for k, shape in enumerate(shapes):
        if shape != shapes[0]:
            raise ValueError(
                f"entry {[*index, k]} has shape {shape}, but entry {[*index, 0]} has {shapes[0]}."
            )
    return (len(given), *(shapes[0] if shapes else ()))
