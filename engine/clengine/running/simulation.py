"""A run without learning: one phase of each pattern, in chunks of time.

All variables of the integrator pass from one chunk to the next, through the ports `after:` and
`before:`. So no digit of a compiled integrator depends on where a chunk ends.
"""

import time
from collections.abc import Iterator

import numpy as np

from clengine.backend.base import Backend
from clengine.job.cohorts import Cohort
from clengine.job.timetable import moment_size
from clengine.plan.integration.verdicts import Trouble
from clengine.plan.ir.ports import Role
from clengine.plugin.dynamics import External
from clengine.result.shards import DIVERGED, INTERRUPTED, SINGULAR, Record, Shard
from clengine.running import misses
from clengine.running.blame import explain
from clengine.running.observers import AT_ONCE, AT_THE_END, Replayer, blank_after_divergence
from clengine.running.session import Session, trajectory_name

# A Python integrator starts anew in each chunk, so the length of those must not follow the clock.
PYTHON_STEPS = 1000
# A call costs about as much as a step or two, so chunks of fewer steps get twice the time.
FEW_STEPS = 32
NONE_LOST = np.zeros(1, bool)


class Simulation(Session):
    def __init__(self, cohort: Cohort, backend: Backend, shard: Shard) -> None:
        super().__init__(cohort, backend, shard)
        count = cohort.recording.patterns
        self.variables, self.lost = self.saved("variable"), self.saved("").get("lost", NONE_LOST)
        self.length = 1
        self.portions: list[slice] = []
        if count:
            self.replayer = Replayer(cohort, backend, cohort.family.routine("replay", count), 1)
            self.driver = self.replayer.loaded({}, np.zeros(1, int))
            self.portions = self.replayer.portions(count, len(cohort.moments))
            outputs = self.driver.names(Role.OUTPUT)
            self.carried = [n.removeprefix("after:") for n in outputs if n.startswith("after:")]
            if self.variables.keys() != set(self.carried):  # another version kept other variables
                self.variables, self.lost, self.position.done = {}, NONE_LOST, 0

    def _arrays(self) -> dict[str, dict[str, np.ndarray]]:
        return {"variable": self.variables, "": {"lost": self.lost}} if self.position.done else {}

    def _advance(self) -> Iterator[Record]:
        position, moments = self.position, self.cohort.moments
        if self.portions:
            yield from self._chunk(self.portions[position.calls])
        position.is_finished = position.calls == len(self.portions)
        done = position.calls + position.done / moments.last
        position.fraction = done / len(self.portions) if self.portions else 1

    def _chunk(self, rows: slice) -> Iterator[Record]:
        position, moments, begun = self.position, self.cohort.moments, time.perf_counter()
        is_python = isinstance(self.cohort.system.integrator, External)
        members = self.cohort.usual if is_python else len(self.status)
        size = members * (rows.stop - rows.start) * moment_size(self.cohort.setup)
        first = moments.up_to(position.done) if position.done else 0
        stop = position.done + (PYTHON_STEPS if is_python else self.length)
        stop = min(stop, int(moments[np.array(first + max(1, AT_ONCE // size))]))
        kept = moments[first : moments.up_to(stop)]
        found, after = self._call(rows, np.union1d(kept, [stop]))
        length, seconds = stop - position.done, time.perf_counter() - begun
        self.length = self.next_length(length, seconds / 2 if length < FEW_STEPS else seconds)
        ends = {key: found.pop(key)[:, 0, :, 0] for key in AT_THE_END}  # by member and pattern
        has_failed = ~np.isfinite(found["energy"]).all(axis=(1, 3, 4))
        if stop == moments.last:
            has_failed |= ends["trouble"] >= Trouble.BAD_STEPS
        self._look_for_cause(has_failed, ends["trouble"], rows, stop)
        if len(kept):
            found = {key: values[:, :, :, :, : len(kept)] for key, values in found.items()}
            self.lost = blank_after_divergence(found, self.lost)[..., -1:]
            for key, values in found.items():
                yield Record(trajectory_name(key), values, {"pattern": rows.start, "time": first})
        position.done, self.variables = stop, after
        if stop == moments.last or np.all(self.lost):
            yield from self._finish_portion(rows, ends)

    def _call(self, rows: slice, moments: np.ndarray) -> tuple[dict, dict]:
        self.replayer.go_on_from(self.driver, self.variables, rows.stop - rows.start)
        found = self.replayer.replay(self.driver, rows, moments, self.position.done)
        return found, {name: self.driver.read(f"after:{name}") for name in self.carried}

    def _finish_portion(self, rows: slice, ends: dict[str, np.ndarray]) -> Iterator[Record]:
        lost, trouble = self.lost[:, 0, :, 0, 0], ends["trouble"]
        for key in ("residual", "unconverged"):
            values = np.where(lost, np.nan, ends[key])[:, None, :, None]
            yield Record(trajectory_name(key), values, {"pattern": rows.start})
        for status, failed in (
            (SINGULAR, trouble >= Trouble.SINGULAR),
            (DIVERGED, lost | (trouble >= Trouble.BAD_STEPS)),
        ):
            self.status[failed.any(axis=1) & (self.status == INTERRUPTED)] = status
        adrift = trouble == Trouble.ADRIFT
        misses.count(self.tally, adrift.shape[1], adrift, np.zeros_like(adrift), ends["residual"])
        self.position.calls, self.position.done = self.position.calls + 1, 0
        self.variables, self.lost = {}, NONE_LOST

    def _look_for_cause(
        self, has_failed: np.ndarray, trouble: np.ndarray, rows: slice, stop: int
    ) -> None:
        if self.explains and has_failed.any() and not self.position.cause:
            member, row = np.argwhere(has_failed)[0].tolist()
            cohort, position = self.cohort.part(range(member, member + 1)), self.position
            start = {n: values[member, row][None, None] for n, values in self.variables.items()}
            pattern, stretch = np.array([rows.start + row]), range(position.done, stop)
            worst = Trouble(int(trouble[member, row]))
            position.cause = explain(cohort, self.backend, worst, {}, 0, pattern, stretch, start)
            position.blamed = int(cohort.members[0])
