"""Handing shares to workers, turn after turn, until all are finished."""

import itertools
import logging
import time
from collections import Counter, deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait

from clengine.errors import RunError
from clengine.running.shares import Share, Turn
from clengine.running.workers import Workers

log = logging.getLogger("clengine")
MOST_LOSSES = 5
"""Of workers on one turn. After that, it is the turn that kills them."""
MOST_MEMBERS = 4096
"""Of a share. With more, its chunks would be so short that writing them took most of the time."""


def turns(
    shares: list[Share], workers: Workers, is_divisible: Callable[[Share], bool]
) -> Iterator[Turn]:
    """Each is given once the next has begun, so that writing overlaps with computing."""
    waiting = deque(
        part
        for share in shares
        if not share.position.is_finished
        for part in _parts(
            share, -(-len(share.members) // MOST_MEMBERS) if is_divisible(share) else 1
        )
    )
    explains = not any(share.position.cause for share in shares)
    busy: dict[Future[Turn], tuple[str, Share]] = {}
    losses: Counter[tuple[int, int]] = Counter()
    taken: list[Turn] = []
    just_free: list[str] = []
    while waiting or busy or taken:
        free = set(names := workers.names()) - {name for name, _ in busy.values()}
        idle = [name for name in dict.fromkeys(just_free + names) if name in free]
        _divide(waiting, len(idle), is_divisible)
        for name in idle[: len(waiting)]:
            share = waiting.popleft().loaded()
            busy[_submitted(workers, name, share, explains)] = name, share
        while taken:
            yield taken.pop()
        just_free = []
        if not (waiting or busy):
            return
        for future in wait(busy or [Future()], 0.5, FIRST_COMPLETED).done:
            name, share = busy.pop(future)
            key = share.cohort, share.members.start
            try:
                turn = future.result()
            except workers.losses:
                workers.forget(name)
                losses[key] += 1
                if losses[key] == MOST_LOSSES:
                    message = f"{MOST_LOSSES} workers died on one chunk. They may lack memory."
                    raise RunError(message) from None
                log.warning("The worker %s died. Its chunk is run again.", name)
                time.sleep(0.5)  # others may be going too, as at the end of their Slurm jobs
            else:
                taken.append(turn)
                share, losses[key] = turn.share, 0
                explains &= not share.position.cause
            if not share.position.is_finished:  # back to the worker whose machines stand at it
                waiting.appendleft(share)
                just_free.insert(0, name)


def _submitted(workers: Workers, name: str, share: Share, explains: bool) -> Future[Turn]:
    try:
        return workers.submit(name, share, explains)
    except workers.losses as error:  # it died while it was idle
        failed: Future[Turn] = Future()
        failed.set_exception(error)
        return failed


def _divide(waiting: deque[Share], count: int, is_divisible: Callable[[Share], bool]) -> None:
    """Split the largest share, until no worker is left without one."""
    while len(waiting) < count:
        divisible = [s for s in waiting if len(s.members) > 1 and is_divisible(s)]
        if not divisible:
            return
        share = max(divisible, key=lambda each: len(each.members))
        waiting.remove(share)
        wanted = (count - len(waiting) - 1) // len(divisible) + 1
        waiting.extend(_parts(share, max(2, min(len(share.members), wanted))))


def _parts(share: Share, count: int) -> list[Share]:
    cuts = (len(share.members) * k // count for k in range(count + 1))
    return [share.part(share.members[a:b]) for a, b in itertools.pairwise(cuts)]
