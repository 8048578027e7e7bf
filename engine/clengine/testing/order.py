"""An integrator's observed order."""

from typing import Any

import numpy as np
from scipy.integrate import solve_ivp

from clengine import plugin as api
from clengine.execution import run
from clengine.testing.bench import TESTED, failing, plugins_for

COUPLINGS = np.array([[0, 1.5, -1], [1.5, 0, 0.5], [-1, 0.5, 0]])
START = np.array([1.5, -0.5, 0.8])
STEPS = [2.0**-k for k in range(1, 8)]
ROUNDING = 1e-12


def check_order(
    subject: type[api.FixedStep | api.AdaptiveStep],
    order: int,
    /,
    *,
    backend: str = "numpy",
    **options: Any,
) -> float:
    """That the error falls as `dt**order` on three nonlinear units. Returns the observed order.

    An adaptive integrator is made to accept every step, so its error estimate is not checked.
    """
    if not issubclass(subject, api.FixedStep | api.AdaptiveStep):
        raise TypeError(f"{subject.__name__} is no FixedStep or AdaptiveStep, and has no order.")
    spec: dict[str, Any] = {
        "groups": {"x": {"size": 3, "initial": START}},
        "energy": {
            "pairs": {"type": "bench_coupling", "groups": ["x", "x"], "w": COUPLINGS},
            "leak": {"type": "bench_leak", "group": "x"},
        },
        "dynamics": {"integrator": {"type": TESTED, **options}, "duration": 1, "tolerance": 0},
        "sweep": {"dt": {"set": "dynamics.integrator.dt", "values": STEPS}},
    }
    if issubclass(subject, api.AdaptiveStep):  # it is held to steps of just `dt`
        spec["dynamics"]["integrator"] |= {"rtol": 1e9, "atol": 1e9}
        spec["sweep"]["dt"]["set"] = ["dynamics.integrator.dt", "dynamics.integrator.max_step"]
    with failing():
        result = run(spec, plugins=plugins_for(subject, ()), backend=backend)
    exact = solve_ivp(_velocity, (0, 1), START, "DOP853", rtol=3e-14, atol=1e-15).y[:, -1]
    ends = result["x_u"].sel(time=1).values.reshape(len(STEPS), -1)
    errors = np.linalg.norm(ends - exact, axis=1)
    last = max(1, int(np.sum(~(errors < ROUNDING))) - 1)  # the finest above rounding error
    observed = float(np.log2(errors[last - 1] / errors[last]))
    if not abs(observed - order) < 0.5:
        raise AssertionError(
            f"{subject.__name__} has the order {observed:.2f}, not {order}: its error is "
            f"{errors[last - 1]:.3g} at dt = {STEPS[last - 1]}, and {errors[last]:.3g} at half."
        )
    return observed


def _velocity(time: float, u: np.ndarray) -> np.ndarray:
    return np.cos(u) * (COUPLINGS @ np.sin(u)) - u
