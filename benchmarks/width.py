"""Time each feature beside a short NumPy or SciPy script that does the same job.

    python benchmarks/width.py [WORD...]     only the cases whose names hold one of the words

The cases are in `cases/`, each spec beside its script. Both sides first do one unit of work from
the same numbers, which plans and compiles, and their results must agree. They are then timed in
turns, by processor time on one core. The exit status is 1 if clengine is slower anywhere, or if a
result differs.
"""

import argparse
import logging
import math
import os
import sys
import time

import numpy as np
from cases import CASES
from cases.contest import Contest, Work
from threadpoolctl import threadpool_info, threadpool_limits

ENOUGH_SECONDS = 0.08
ENOUGH_BESIDE_PLANNING = 0.5
REPEATS = 3


def disagreement(contest: Contest) -> float:
    """The largest relative distance of an array from the script's. It is NaN if both are 0."""
    ours, theirs = contest.ours(1), contest.script(1)
    norm = np.linalg.norm
    return np.max([norm(ours[name] - theirs[name]) / norm(theirs[name]) for name in ours])


def seconds(work: Work, units: int) -> float:
    begun = time.process_time()
    work(units)
    return time.process_time() - begun


class Stopwatch:
    """The best time so far of one unit of some work."""

    def __init__(self, work: Work, plans: bool = False) -> None:
        self.work, self.units = work, 1
        # Where each call plans anew, the time of a call that does next to nothing is left out.
        self.planning = min(seconds(work, 1) for _ in range(REPEATS)) if plans else 0
        enough = ENOUGH_BESIDE_PLANNING if plans else ENOUGH_SECONDS
        # A longer run may need another kernel, which only the first try compiles.
        tries = range(2 if plans else 1)
        while (taken := min(seconds(work, self.units) for _ in tries) - self.planning) < enough:
            self.units = math.ceil(self.units * 1.2 * enough / max(taken, enough / 10))
        self.best = taken / self.units

    def again(self) -> None:
        self.best = min(self.best, (seconds(self.work, self.units) - self.planning) / self.units)


def seconds_per_unit(contest: Contest) -> tuple[float, float]:
    ours, script = Stopwatch(contest.ours, contest.plans), Stopwatch(contest.script)
    for _ in range(REPEATS - 1):
        ours.again()
        script.again()
    return ours.best, script.best


def row(name: str, size: int, contest: Contest) -> bool:
    """Prints the row of one contest, and returns whether clengine has passed it."""
    distance = disagreement(contest)
    if not distance <= contest.tolerance:
        print(f"| {name} | {size:,} | | | **results differ** | {distance:.0e} |", flush=True)
        return False
    ours, script = seconds_per_unit(contest)
    ratio = f"{script / ours:.1f}" if ours <= script else f"**{script / ours:.2f}**"
    figures = f"{1000 * ours:.3g} | {1000 * script:.3g} | {ratio} | {distance:.0e}"
    print(f"| {name} | {size:,} | {figures} |", flush=True)
    return ours <= script


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("words", nargs="*", help="parts of the names of some cases")
    words = parser.parse_args().words or [""]
    if unknown := [word for word in words if not any(word in name for name in CASES)]:
        parser.error(f"no case has {unknown[0]!r} in its name. They are:\n" + "\n".join(CASES))
    os.sched_setaffinity(0, {min(os.sched_getaffinity(0))})
    threadpool_limits(1)
    logging.getLogger("clengine").setLevel(logging.ERROR)  # short phases are not meant to settle
    print("| case | size | clengine, ms | script, ms | speed-up | difference |")
    print("|---|--:|--:|--:|--:|--:|")
    passed = [
        row(name, size, make(size))
        for name, (make, *sizes) in CASES.items()
        if any(word in name for word in words)
        for size in sizes
    ]
    # Both sides lean on BLAS, whose choice of kernels can change its speed by a factor of two.
    kernels = {f"{lib['internal_api']}, {lib.get('architecture')}" for lib in threadpool_info()}
    print(f"\nBLAS: {'; '.join(sorted(kernels))}")
    return 0 if all(passed) else 1


if __name__ == "__main__":
    sys.exit(main())
