"""Counting the relaxations that ended far from their end state, and telling of them."""

import numpy as np

from clengine.job.cohorts import Cohort
from clengine.plugin.dynamics import AdaptiveStep, Solver
from clengine.result.shards import Shard

TALLY = "/misses"
# The columns of a member's tally: three counts of patterns, and the worst residual of a miss.
SHOWN, ADRIFT, BAD_STEPS, RESIDUAL = range(4)
WORTH_TELLING = 0.05
"""The share of the patterns from which they matter."""


def tally_of(shard: Shard) -> np.ndarray:
    return np.array(shard.arrays.get(TALLY, np.zeros((len(shard.members), 4))))


def count(
    tally: np.ndarray,
    shown: int | np.ndarray,
    adrift: np.ndarray,
    bad_steps: np.ndarray,
    residual: np.ndarray,
) -> None:
    """Add so many patterns. The last three arrays are by member, and then by pattern or step."""
    tally[:, SHOWN] += shown
    if adrift.any() or bad_steps.any():
        tally[:, ADRIFT] += adrift.sum(axis=1)
        tally[:, BAD_STEPS] += bad_steps.sum(axis=1)
        worst = np.where((adrift + bad_steps) > 0, residual, 0).max(axis=1)
        tally[:, RESIDUAL] = np.fmax(tally[:, RESIDUAL], worst)


def described(tallies: np.ndarray, cohorts: list[Cohort], is_done: np.ndarray) -> str:
    """Their share, their size and the likely cure, if they matter. `tallies` are by member."""
    tallies = np.where(is_done[:, None], tallies, 0)
    shown, adrift, bad_steps = tallies[:, :RESIDUAL].sum(axis=0)
    if adrift + bad_steps < max(WORTH_TELLING * shown, 1):
        return ""
    worst = int((tallies[:, ADRIFT] + tallies[:, BAD_STEPS]).argmax())
    spec = next(cohort for cohort in cohorts if worst in cohort.members).setup.spec
    integrator = spec.dynamics.integrator
    if bad_steps > adrift:
        is_adaptive = isinstance(integrator, AdaptiveStep)
        what = "met a kink that stopped their steps" if is_adaptive else "had an unstable step"
        cure = "Name a fixed step, such as rk4." if is_adaptive else "Lower dynamics.integrator.dt."
    else:
        what = "ended far from settled"
        cure = "Raise dynamics.duration, or set dynamics.tolerance to 0 if they are not meant to."
        # Through a field such as a convolution, the Hessian is too large for newton to be quick.
        if isinstance(integrator, Solver) and not integrator.finds_saddles and not spec.fields:
            cure = "Raise dynamics.duration, or try the integrator newton."
    size = f"with a residual of up to {tallies[:, RESIDUAL].max():.2g}"
    return f"{(adrift + bad_steps) / shown:.0%} of the patterns {what}, {size}. {cure}"
