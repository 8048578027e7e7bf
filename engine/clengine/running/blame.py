"""Saying where a member diverged, by going through the step again and watching every term."""

from dataclasses import replace

import numpy as np

from clengine.backend.base import Backend
from clengine.job.cohorts import Cohort
from clengine.plan.integration.verdicts import Trouble
from clengine.plan.ir.ports import Role
from clengine.plan.routines.blame import HUGE
from clengine.plan.routines.frozen import frozen_phases
from clengine.plugin.dynamics import External, FixedStep
from clengine.plugin.sources import Patterns
from clengine.result.shards import Arrays
from clengine.running.observers import Observer
from clengine.running.singular import reason_for

LARGE = 1e3


def explain(
    cohort: Cohort,
    backend: Backend,
    trouble: Trouble,
    weights: Arrays,
    step: int,
    patterns: np.ndarray,
    stretch: range | None = None,
    start: Arrays | None = None,
    blown_up: str = "",
    given: Patterns | None = None,
) -> str:
    """For a cohort of one. A simulation gives a `stretch` of its motion, and the `start` of it.

    A live network has `given` rows in place of the spec's, and names the step itself.
    """
    observer = Observer(replace(cohort, usual=1), backend, cohort.family.routine("blame"), 1)
    driver = observer.loaded({n: w[:, None] for n, w in weights.items()}, np.array([step]))
    driver.bind_data(cohort.setup.data.train if given is None else given)
    for name in driver.names(Role.STATE):  # the readings, of which it keeps the last two
        driver.clear(name, len(patterns))
    if stretch:
        observer.go_on_from(driver, start or {}, 1)
        driver.offer({"count:begun": np.array(stretch.start)})
        driver.bind("count:watched", np.array(len(stretch)))
    found = observer.call(driver, slice(0, len(patterns)), patterns[None])

    def readings(phase: str, row: int, age: str = "last") -> dict[str, float]:
        mine = f"{phase}/{age}/"
        return {n[len(mine) :]: float(a[0, 0, row]) for n, a in found.items() if n.startswith(mine)}

    # The first that fails, or else the worst: noise or a carried state may have had a part.
    cases = [(p.name, row) for p in frozen_phases(cohort.system) for row in range(len(patterns))]
    phase, row = max(cases, key=lambda case: _severity(sum(readings(*case).values())))
    last = readings(phase, row)
    sound = (
        last if np.isfinite(last["state"]) or not last["time"] else readings(phase, row, "earlier")
    )
    suspect = max(sound.keys() - {"state", "time"}, key=lambda name: _suspicion(name, sound[name]))
    _, term, group = suspect.split("/")
    if stretch:
        at = stretch.start + int(last["time"])
        when = f"at step {at:,} of the integrator (time {at * cohort.counts.dt:g})"
    elif given is None:
        when = f"at step {step:,}, in the phase {phase!r}"
    else:
        when = f"in the phase {phase!r}"
    which = f", on pattern {patterns[row]}" if cohort.counts.patterns > 1 else ""
    if given is not None:
        which = f", on row {row}" if len(given) > 1 else ""
    if trouble >= Trouble.SINGULAR:
        mine = f"{phase}/drift/"
        drift = {n[len(mine) :]: a[0, 0, row] for n, a in found.items() if n.startswith(mine)}
        return f"{when}{which}: {reason_for(cohort.setup, trouble, drift)}"
    advice = (
        f"The {blown_up}, so the rate may be too large."
        if blown_up
        else advice_for(cohort, trouble)
    )
    if sound["state"] < LARGE and not np.isfinite(sound[suspect]):
        advice = "Its formula or its force has no finite value there."
    for name, source in cohort.setup.bindings.parameters.items():
        if name == f"{term}_{source.place[-1]}" and name in weights:
            size = np.abs(weights[name]).max()
            if not size < LARGE:
                advice = f"{name} has reached {size:.3g}, so the rate may be too large."
    return f"{when}{which}, in the group {group!r}, most likely by the term {term!r}. {advice}"


def advice_for(cohort: Cohort, trouble: Trouble) -> str:
    if trouble >= Trouble.SINGULAR:
        return f"The problem is singular: {reason_for(cohort.setup, trouble, {})}"
    integrator, dt = cohort.setup.spec.dynamics.integrator, cohort.counts.dt
    cure = "Use a smaller dt, or name no integrator."
    if isinstance(integrator, FixedStep) and trouble is Trouble.BAD_STEPS:
        return f"The step of dt = {dt:g} is unstable there. {cure}"
    if isinstance(integrator, FixedStep):
        return f"The energy may have no minimum, or dt = {dt:g} be too large."
    if isinstance(integrator, External):
        return "The energy may have no minimum, or a kink at which the steps have collapsed."
    if trouble is Trouble.BAD_STEPS:
        return (
            "The integrator's steps have collapsed: the force jumps there or has a singularity, or "
            "it is too stiff for this dtype. Use a solver, or at a jump a fixed dt, as with rk4."
        )
    return "The energy may have no minimum."


def _severity(size: float) -> float:
    return size if size < HUGE else HUGE


def _suspicion(name: str, size: float) -> tuple[bool, bool, float, str]:
    """Whatever is not finite comes first, and then the strongest force."""
    is_finite = bool(np.isfinite(size))
    return not is_finite, name.startswith("force"), size if is_finite else 0, name
