"""An activation's formulas against each other."""

from functools import partial
from typing import Any

import numpy as np

from clengine import plugin as api
from clengine.checking import check
from clengine.formula.evaluate import evaluate
from clengine.system.symbols import V, X
from clengine.testing.bench import STEP, TOLERANCE, failing, plugins_for, spec_for, worst

FAR = 500.0


def check_activation(subject: type[api.Activation], /, **options: Any) -> None:
    """Its `inverse`, `integral` and `limits` against its `function`, for x from -4 to 4."""
    with failing():
        checked = check(spec_for(subject, options), plugins=plugins_for(subject, ()))
    setup = checked.job.cohorts[0].setup
    activation = setup.system.groups["b"].activation

    def at(formula: Any, x: np.ndarray) -> np.ndarray:
        values: dict[Any, Any] = {X: x, **setup.bindings.numbers}
        return evaluate(formula, values | {V: evaluate(activation.function, values)}) + 0 * x

    function, integral = partial(at, activation.function), partial(at, activation.integral)
    x, ends = np.linspace(-4, 4, 200), np.array([-FAR, FAR])  # the grid misses kinks at 0 and 1

    def compare(what: str, x: np.ndarray, found: np.ndarray, expected: np.ndarray) -> None:
        if off := worst(found, expected, TOLERANCE):
            problem = f"{what} is {found[off]:.7g} at x = {x[off]:.4g}, not {expected[off]:.7g}."
            raise AssertionError(f"{subject.__name__}: {problem}")

    with np.errstate(all="ignore"):
        for what, formula in (("function", function), ("integral", integral)):
            for bad in np.r_[x, ends][~np.isfinite(formula(np.r_[x, ends]))]:
                raise AssertionError(f"{subject.__name__}: {what} is not finite at x = {bad:.4g}.")
        slope, rise = ((f(x + STEP) - f(x - STEP)) / (2 * STEP) for f in (function, integral))
        if slope.min() < -TOLERANCE:
            raise AssertionError(
                f"{subject.__name__}: function falls at x = {x[slope.argmin()]:.4g}."
            )
        rising = x[slope > 1e-3]
        compare("inverse(function(x))", rising, at(activation.inverse, rising), rising)
        compare("the slope of integral", x, rise, x * slope)
        compare("integral", np.zeros(1), integral(np.zeros(1)), np.zeros(1))
        for end, far, nearer, limit in zip(
            ends, function(ends), function(ends / 2), activation.limits, strict=True
        ):
            if far == nearer if limit is None else not 0 <= np.sign(end) * (limit - far) < 0.05:
                raise AssertionError(
                    f"{subject.__name__}: limits is {activation.limits}, but function is "
                    f"{far:.7g} at x = {end:g}."
                )
