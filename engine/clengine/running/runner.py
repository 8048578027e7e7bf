"""Working on a shard for a turn. This is all that a worker does, wherever it is."""

import time
from functools import cached_property
from typing import Any

from clengine.backend import base as backends
from clengine.backend.blas_threads import one_blas_thread
from clengine.job.cohorts import Cohort
from clengine.result.shards import Shard, WorkResult
from clengine.running.activity import Activity, AnnouncingBackend
from clengine.running.preview import uses
from clengine.running.session import Session
from clengine.running.simulation import Simulation
from clengine.running.training import Training

TURN_SECONDS = 1.0
TURN_BYTES = 2**25
# Where it takes more seconds than this to hand over the state, turns grow in proportion.
CHEAP_HANDOVER = 0.01
# With fewer structures in a sweep, starting processes to compile them costs what it saves.
LEAST_FAMILIES_AHEAD = 3
COHORTS_AHEAD = 4


class Runner:
    def __init__(self, cohorts: list[Cohort], backend: str, seconds: float | None = None) -> None:
        self.cohorts, self.backend_name = cohorts, backend
        self.seconds = TURN_SECONDS if seconds is None else seconds
        self.is_stopped = False
        self.activity: Activity | None = None
        """It stays behind when the runner is sent to another process."""
        self._backend: backends.Backend | None = None
        self._session: Session | None = None
        self._handover = 0.0
        self.takes_all = False
        """Whether no other worker has any of the cohorts."""
        self._expected: set[int] = set()
        """The identities of the families that the backend has been told of."""

    def turn(self, shard: Shard, explains: bool, cores: int) -> WorkResult:
        with one_blas_thread():  # for what is drawn or worked out between the calls of kernels
            return self._turn(shard, explains, cores)

    @cached_property
    def is_sweep(self) -> bool:
        return sum(len(cohort.members) for cohort in self.cohorts) > 1

    def _turn(self, shard: Shard, explains: bool, cores: int) -> WorkResult:
        session = self._session = self._session_for(shard, cores)
        session.explains, session.chunk_seconds = explains, self.seconds
        records, size = [], 0
        end = time.perf_counter() + self.seconds * max(0.5, self._handover / CHEAP_HANDOVER)
        while not session.position.is_finished and size < TURN_BYTES and not self.is_stopped:
            for record in session.advance():
                records.append(record)
                size += record.values.nbytes
            if time.perf_counter() >= end:
                break
        begun = time.thread_time()
        shard = session.shard()
        self._handover = time.thread_time() - begun
        return WorkResult(shard, [*records, *session.standing()], session.loss)

    def stands_at(self, shard: Shard) -> bool:
        """Whether this is what its last turn returned. It then has the arrays already."""
        if self._session is None:
            return False
        last = self._session.last_shard
        is_same_part = (last.cohort, last.members) == (shard.cohort, shard.members)
        return is_same_part and last.position == shard.position

    def _session_for(self, shard: Shard, cores: int) -> Session:
        """The last one if it stands at this shard, as its drivers are ready."""
        if self._session and self.stands_at(shard):
            return self._session
        self._session = None
        self._backend = self._backend or backends.load(self.backend_name, cores)
        cohort = self.cohorts[shard.cohort].part(shard.members)
        backend = self._backend
        if self.activity:
            self.activity("planning")
        if self.takes_all and backend.cores > 1 and self._has_many_kernels:
            self._look_ahead(shard.cohort, backend)
        if self.activity:
            uses(cohort, backend)  # all now, or the rest would be planned under another name
            backend = AnnouncingBackend(backend, self.activity, bool(cohort.system.learning))
        return (Training if cohort.system.learning else Simulation)(cohort, backend, shard)

    @cached_property
    def _has_many_kernels(self) -> bool:
        families = {id(cohort.family) for cohort in self.cohorts}
        return self.backend_name == "numba" and len(families) >= LEAST_FAMILIES_AHEAD

    def _look_ahead(self, present: int, backend: backends.Backend) -> None:
        """Plan the next few structures, so that other cores can compile them."""
        self._expected.add(id(self.cohorts[present].family))
        for cohort in self.cohorts[present + 1 : present + 1 + COHORTS_AHEAD]:
            if id(cohort.family) not in self._expected and not self.is_stopped:
                self._expected.add(id(cohort.family))
                for use in uses(cohort, backend):
                    backend.expect(use.routine, cohort.system.dtype, use.members)

    def stop(self) -> None:
        """From any thread. A turn that is under way ends after its chunk."""
        self.is_stopped = True
        if self._backend:
            self._backend.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return Runner, (self.cohorts, self.backend_name, self.seconds)
