"""Finding where a pattern's free answer jumps between two of its presentations."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from clengine.analysis.stored import outputs, scorer_of
from clengine.result.restore import Member


@dataclass(frozen=True)
class Spike:
    pattern: int
    before: int
    after: int
    """With `before`, the steps of the two presentations."""
    size: float


def first_spike(member: Member, jump: float, only_pattern: int | None) -> Spike | None:
    """A result keeps no answers, so the run is replayed until one changes by more than `jump`."""
    last: dict[int, tuple[int, np.ndarray]] = {}
    for step, pattern, answer in _presentations(member):
        if pattern in last and only_pattern in (None, pattern):
            before, earlier = last[pattern]
            if (size := float(np.abs(answer - earlier).max())) > jump:
                return Spike(pattern, before, step, size)
        last[pattern] = step, answer
    return None


def _presentations(member: Member) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each step, each pattern of its batch, and the free answer before the step's update."""
    cohort, trainer, scorer = member.cohort, member.trainer(0), scorer_of(member)
    train, done = cohort.setup.data.train, int(member.result["steps_done"])
    latest = {name: values[None, None] for name, values in member.weights(0).items()}
    for first in range(0, done, scorer.usual_copies):
        steps = np.arange(first, min(first + scorer.usual_copies, done))
        after = trainer.advance(steps[-1] + 1, steps + 1, np.empty(0, int)).weights
        before = {n: np.concatenate([latest[n], w[:, :-1]], axis=1) for n, w in after.items()}
        latest = {name: values[:, -1:] for name, values in after.items()}
        rows = trainer.machine.read("rows").reshape(len(steps), -1)
        found = outputs(scorer, scorer.loaded(before, steps), rows.shape[1], rows)
        by_group = [found[f"answer:{name}"].reshape(*rows.shape, -1) for name in train.targets]
        answers = np.concatenate(by_group, axis=-1)
        for (k, slot), pattern in np.ndenumerate(rows):
            yield int(steps[k]), int(pattern), answers[k, slot]
