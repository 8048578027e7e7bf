"""How many threads a team should have, from the speed that each size is seen to reach.

A team waits at each barrier for its slowest thread. Where barriers are close together, or other
jobs compete for its cores, it can be many times slower than one thread. A kernel passes the same
barriers whatever its team, so the time from one to the next is the measure of speed.

A team starts as one thread, and doubles from call to call. A size is kept while it saves time over
all smaller ones. Once it has lost more than a small fraction of the time that was waited for it, it
is halved at once, and the next try waits twice as long. No result depends on the size.
"""

import math
from dataclasses import dataclass

from clengine.backend import tuning


@dataclass
class _Size:
    threads: int
    wait: float = tuning.FIRST_WAIT
    """How long the next smaller size works before this one is tried."""
    seconds: float = 0.0
    barriers: float = 0.0
    """These two are sums, in which the recent past counts most."""

    @property
    def seconds_per_barrier(self) -> float:
        return self.seconds / self.barriers if self.barriers else math.inf


class Pace:
    def __init__(self, most: int) -> None:
        doubled = (2**k for k in range((most - 1).bit_length()))
        self._sizes = [_Size(threads) for threads in (*doubled, most)]
        self._level = 0
        self._age = 0.0
        """How long the present size has worked."""
        self._saved = 0.0
        """The seconds that it has saved over the best smaller size, or lost."""

    @property
    def threads(self) -> int:
        return self._sizes[self._level].threads

    def begin_call(self) -> int:
        """Choose the number of threads for the next call of the kernel."""
        own, larger = self._sizes[self._level], self._sizes[self._level + 1 :]
        if self._level and self._age > tuning.REMEASURE_SECONDS:
            own.wait = tuning.FIRST_WAIT
            self._move_to(self._level - 1)  # the work may have changed since that was measured
        elif larger and self._age >= larger[0].wait and own.barriers:
            self._move_to(self._level + 1)
        return self.threads

    def note(self, barriers: int, seconds: float) -> None:
        """Record that the team passed `barriers` in `seconds`. That may lower `threads`.

        For one thread, give its processor time. A team then has to beat a thread that has a core
        to itself, and so leaves the cores that other jobs want to them.
        """
        own, smaller = self._sizes[self._level], self._sizes[: self._level]
        kept = math.exp(-seconds / tuning.MEMORY_SECONDS)
        own.seconds, own.barriers = kept * own.seconds + seconds, kept * own.barriers + barriers
        self._age += seconds
        if not smaller:
            return
        to_beat = min(each.seconds_per_barrier for each in smaller) / tuning.LEAST_GAIN
        self._saved = min(self._saved + barriers * to_beat - seconds, tuning.MOST_SAVED)
        if self._saved == tuning.MOST_SAVED:
            own.wait = tuning.FIRST_WAIT
        may_lose = max(tuning.LOOK_SECONDS, tuning.SHARE_FOR_TRYING * own.wait)
        if -self._saved > may_lose + tuning.UNEVEN_BARRIERS * to_beat:
            own.wait = min(max(2 * own.wait, tuning.LEAST_WAIT), tuning.LONGEST_WAIT)
            self._move_to(self._level - 1)

    def pass_time(self, seconds: float) -> None:
        """Time that tells nothing about the speed, but counts as waiting."""
        self._age += seconds

    def _move_to(self, level: int) -> None:
        self._level, self._age, self._saved = level, 0.0, 0.0
