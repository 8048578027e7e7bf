"""What a run may use, and the workers that follow from that."""

from dataclasses import dataclass
from importlib.util import find_spec
from typing import Any

from clengine.backend import base as backends
from clengine.errors import SpecError, Worded
from clengine.running.runner import Runner
from clengine.running.workers import Processes, Thread, Workers

MOST_JOBS = 1024


@dataclass(frozen=True)
class Resources:
    """The arguments of `run` by these names. No result depends on them."""

    jobs: int | None = None
    scheduler: Any = None
    threads: int | None = None

    def __post_init__(self) -> None:
        jobs = self.jobs
        if jobs is not None and self.scheduler is not None:
            for_command = "give either --jobs or --scheduler."
            raise SpecError(Worded.of(for_command, "give either 'jobs' or 'scheduler'."))
        if jobs is not None and (type(jobs) is not int or not 1 <= jobs <= MOST_JOBS):
            message = f"expected 1 to {MOST_JOBS} processes, not {jobs!r}."
            raise SpecError(message, origin=Worded.of("--jobs", "jobs"))
        if self.scheduler is not None and find_spec("distributed") is None:
            message = "this needs dask. Install clengine with its extra [dask]."
            raise SpecError(message, origin=Worded.of("--scheduler", "scheduler"))
        backends.check_threads(self.threads)

    def workers(self, runner: Runner) -> Workers:
        jobs = (self.jobs or 1) if runner.is_sweep else 1
        if self.scheduler is None and jobs == 1:
            return Thread(runner, backends.usable_cores(self.threads))
        from clengine.running.packing import packed

        if self.scheduler is None:
            return Processes(packed(runner), jobs, backends.usable_cores(self.threads))
        from clengine.running.cluster import Cluster

        return Cluster(packed(runner), self.scheduler, self.threads)
