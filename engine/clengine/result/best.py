"""The weights at the best value of what `learning.stop` watches, under `keep: best`."""

import numpy as np

from clengine.result.shards import Arrays, Record

BEST = "best"
"""It may stand wherever the step of some weights is chosen."""
STEPS_BEST = "steps_best"


def best_name(parameter: str) -> str:
    return f"{parameter}_best"


def best_records(steps: np.ndarray, weights: Arrays) -> list[Record]:
    """The weights have no step while they are overwritten, so no reader takes them as whole."""
    return [
        Record(STEPS_BEST, np.full(len(steps), np.nan)),
        *(Record(best_name(name), values) for name, values in weights.items()),
        Record(STEPS_BEST, steps),
    ]
