"""Handing shards to workers, turn after turn, until all are finished.

A turn is about a second of work on a shard. It gives the next shard and some records, and a worker
keeps nothing that the shard does not hold. So a turn whose worker dies, pauses or leaves is simply
taken again, and a shard may be split for a worker that is idle.
"""

import itertools
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Future, wait

from clengine.errors import RunError
from clengine.result.shards import Shard, WorkResult
from clengine.running.workers import Unavailable, Workers

log = logging.getLogger("clengine")
MOST_LOSSES = 5
"""Of workers on one turn. After that, it is the turn that kills them."""
MOST_MEMBERS = 4096
"""Of a shard. With more, its chunks would be so short that writing them took most of the time."""


def turns(
    shards: list[Shard], workers: Workers, is_divisible: Callable[[Shard], bool]
) -> Iterator[WorkResult]:
    """Each is given once the next has begun, so that writing overlaps with computing."""
    waiting: deque[Shard] = deque()
    for shard in shards:
        if not shard.position.is_finished:
            count = -(-len(shard.members) // MOST_MEMBERS) if is_divisible(shard) else 1
            waiting.extend(_parts(shard, count))
    explains = not any(shard.position.cause for shard in shards)
    busy: dict[Future[WorkResult], tuple[str, Shard]] = {}
    losses: Counter[tuple[int, int]] = Counter()
    taken: list[WorkResult] = []
    just_free: list[str] = []
    while waiting or busy or taken:
        free = set(names := workers.names()) - {name for name, _ in busy.values()}
        idle = [name for name in dict.fromkeys(just_free + names) if name in free]
        _divide(waiting, len(idle), is_divisible)
        for name in idle[: len(waiting)]:
            shard = waiting.popleft().loaded()
            busy[_submitted(workers, name, shard, explains)] = name, shard
        while taken:
            yield taken.pop()
        just_free, has_lost = [], False
        if not (waiting or busy):
            return
        for future in wait(busy or [Future()], 0.5, FIRST_COMPLETED).done:
            name, shard = busy.pop(future)
            key = shard.cohort, shard.members.start
            try:
                outcome = future.result()
            except Unavailable:
                log.debug("The worker %s has paused or left. Another takes its chunk.", name)
            except BrokenExecutor:
                workers.forget(name)
                losses[key] += 1
                if losses[key] == MOST_LOSSES:
                    message = f"{MOST_LOSSES} workers died on one chunk. They may lack memory."
                    raise RunError(message) from None
                log.warning("The worker %s died. Its chunk is run again.", name)
                has_lost = True
            else:
                taken.append(outcome)
                shard, losses[key] = outcome.shard, 0
                explains &= not shard.position.cause
            if not shard.position.is_finished:  # back to the worker whose drivers stand at it
                waiting.appendleft(shard)
                just_free.insert(0, name)
        if has_lost:
            time.sleep(0.5)  # others may be going too, as at the end of their Slurm jobs


def _submitted(workers: Workers, name: str, shard: Shard, explains: bool) -> Future[WorkResult]:
    try:
        return workers.submit(name, shard, explains)
    except BrokenExecutor as error:  # it died while it was idle
        failed: Future[WorkResult] = Future()
        failed.set_exception(error)
        return failed


def _divide(waiting: deque[Shard], count: int, is_divisible: Callable[[Shard], bool]) -> None:
    """Split the largest shard, until no worker is left without one."""
    while len(waiting) < count:
        divisible = [s for s in waiting if len(s.members) > 1 and is_divisible(s)]
        if not divisible:
            return
        shard = max(divisible, key=lambda each: len(each.members))
        waiting.remove(shard)
        wanted = (count - len(waiting) - 1) // len(divisible) + 1
        waiting.extend(_parts(shard, max(2, min(len(shard.members), wanted))))


def _parts(shard: Shard, count: int) -> list[Shard]:
    cuts = (len(shard.members) * k // count for k in range(count + 1))
    return [shard.part(shard.members[a:b]) for a, b in itertools.pairwise(cuts)]
