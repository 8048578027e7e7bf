"""The routines that a run will use, and their kernels, without running anything."""

from dataclasses import dataclass

import numpy as np

from clengine.backend.base import Backend
from clengine.job.cohorts import Cohort
from clengine.plan.routines.routine import Routine
from clengine.running.evaluation import EvaluationQueue


@dataclass(frozen=True)
class Use:
    routine: Routine
    members: int
    """How many usually run side by side. Scores and replays count each set of weights as one."""


def uses(cohort: Cohort, backend: Backend) -> list[Use]:
    """It plans them, and compiles nothing. `blame` is left out, as only a divergence needs it."""
    if not cohort.system.learning:
        patterns = cohort.recording.patterns
        return (
            [Use(cohort.family.routine("replay", patterns), cohort.side_by_side())]
            if patterns
            else []
        )
    found = (
        [Use(cohort.family.routine("train"), cohort.side_by_side())] if cohort.counts.steps else []
    )
    for observer in EvaluationQueue(cohort, backend, {}).observers:
        found.append(Use(observer.routine, cohort.side_by_side(observer.usual_copies)))
    return found


def kernel_listing(use: Use, dtype: str) -> str:
    """The text that the numba backend compiles, after comments on how it was laid out."""
    # Only now, as the other backends have no use for LLVM.
    from clengine.backend.compiled.layout import Layout
    from clengine.backend.compiled.source import generate

    layout = Layout.choose(use.routine, np.dtype(dtype), use.members)
    source = generate(use.routine, layout)
    lanes = f"{layout.members} members" if layout.members > 1 else "units"
    notes = [
        f"{dtype}, {layout.native} numbers to a register; the lanes are {lanes}",
        f"{source.scratch_bytes:,} bytes for each thread, and {source.common_bytes:,} for a team",
        *sorted(technique.value for technique in source.techniques),
        "",
        *(f"{pointer}: {array}" for pointer, array in source.arrays.items()),
    ]
    return "".join(f"# {note}".rstrip() + "\n" for note in notes) + "\n" + source.text
