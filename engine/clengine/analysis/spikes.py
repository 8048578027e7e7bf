"""Finding where a pattern's free answer jumps between two of its presentations."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from clengine.restoring.member import Member
from clengine.result.history import Weights
from clengine.running.observers import Scorer, sets_at_once


@dataclass(frozen=True)
class Spike:
    pattern: int
    before: int
    after: int
    """With `before`, the steps of the two presentations."""
    size: float


def first_spike(member: Member, jump: float, only_pattern: int | None) -> Spike | None:
    """A result keeps no answers, so the run is gone through until one changes by over `jump`."""
    last: dict[int, tuple[int, np.ndarray]] = {}
    weights, spike = _WeightsByStep(member), None
    for step, pattern, answer in _presentations(member, weights):
        if pattern in last and only_pattern in (None, pattern):
            before, earlier = last[pattern]
            if (size := float(np.abs(answer - earlier).max())) > jump:
                spike = Spike(pattern, before, step, size)
                break
        last[pattern] = step, answer
    if weights.were_replayed:
        member.check_replay(0, spike.after if spike else member.history.last_step)
    return spike


class _WeightsByStep:
    """From the snapshots as long as every step has one, and from a replay after that."""

    def __init__(self, member: Member) -> None:
        self.history, self.trainer = member.history, member.trainer(0)
        self.were_replayed = False

    def before(self, steps: np.ndarray) -> Weights:
        """By member and step. The steps follow on those of the last call."""
        if not self.were_replayed and (stored := self.history.each_of(steps)):
            return {name: values[None] for name, values in stored.items()}
        self.were_replayed = True
        first = {n: w.copy() for n, w in self.trainer.weights_at(int(steps[0])).items()}
        after = self.trainer.advance(steps[-1] + 1, steps + 1).weights
        return {n: np.concatenate([first[n][:, None], w[:, :-1]], axis=1) for n, w in after.items()}


def _presentations(
    member: Member, weights: _WeightsByStep
) -> Iterator[tuple[int, int, np.ndarray]]:
    """Each step, each pattern of its batch, and the free answer before the step's update."""
    cohort, done = member.cohort, member.history.last_step
    train, routine = cohort.setup.data.train, cohort.family.routine("score", cohort.counts.patterns)
    scorer = Scorer(cohort, member.backend, routine, sets_at_once(cohort.system))
    for first in range(0, done, scorer.usual_copies):
        steps = np.arange(first, min(first + scorer.usual_copies, done))
        rows = weights.trainer.batches(steps)[0].reshape(len(steps), -1)
        driver = scorer.loaded(weights.before(steps), steps)
        driver.bind_data(train)
        found = scorer.each_pattern(driver, rows.shape[1], rows)
        by_group = [found[f"answer:{name}"].reshape(*rows.shape, -1) for name in train.targets]
        answers = np.concatenate(by_group, axis=-1)
        for (k, slot), pattern in np.ndenumerate(rows):
            yield int(steps[k]), int(pattern), answers[k, slot]
