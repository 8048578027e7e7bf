"""Running a spec from start to end, or from where an earlier run stopped."""

from __future__ import annotations

import logging
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from clengine.checking import Checked, check
from clengine.errors import Interrupted, RunError, SpecError
from clengine.job import attributes
from clengine.job.cohorts import Cohort
from clengine.result.files import output_path
from clengine.result.opening import in_file, in_memory
from clengine.result.shards import Position
from clengine.result.store import Store
from clengine.running import misses
from clengine.running.activity import Activity
from clengine.running.dispatch import turns
from clengine.running.driver import backend_for
from clengine.running.progress import Progress, is_notebook, progress_bar
from clengine.running.resources import Resources
from clengine.running.runner import Runner
from clengine.running.session import is_divisible
from clengine.running.singular import NO_SOLUTION
from clengine.running.summary import summary
from clengine.running.workers import Thread, Workers
from clengine.spec.load import Settings, Source

if TYPE_CHECKING:
    import xarray as xr

log = logging.getLogger("clengine")
VERBS = {"diverged": "diverged", "singular": "met a singular problem"}
"""By status, for the failures whose cause is looked for."""


def run(
    spec: Source | Checked,
    *,
    output: str | Path | None = None,
    set: Settings = (),
    plugins: Iterable[object] = (),
    backend: str = "numba",
    jobs: int | None = None,
    scheduler: Any = None,
    threads: int | None = None,
    resume: bool = False,
    progress: Progress | None = None,
    quiet: bool = False,
) -> xr.Dataset:
    """Run a spec and return its result. With `output`, it is written there as the run goes.

    If `output` is a folder or ends in a slash, the file in it is named after the spec.

    A sweep is spread over `jobs` processes, or over dask, for which `scheduler` is a cluster, a
    client or an address. `threads` limits the cores that are used. `resume` goes on with the run
    at `output`. `RunError`, if no member finishes, and Ctrl-C carry the result as `result`.

    `progress` is called now and then with the share that is done and the latest loss. Without it,
    a run in a notebook shows a progress bar and a summary, unless it is `quiet`.
    """
    resources = Resources(jobs, scheduler, threads)
    checked = spec if isinstance(spec, Checked) else check(spec, set=set, plugins=plugins)
    if output is not None:
        output = output_path(output, f"{checked.name}.nc")
    is_shown = is_notebook() and not quiet and progress is None
    with reported(checked, output, backend, resources, resume, is_shown, progress) as store:
        return store.dataset()


@contextmanager
def reported(
    checked: Checked,
    output: str | Path | None,
    backend: str,
    resources: Resources,
    resume: bool,
    is_shown: bool,
    progress: Progress | None = None,
) -> Iterator[Store]:
    """A run that `is_shown` has a progress bar, and prints its summary. Another only warns."""
    complete = partial(completed, checked, output, backend, resources, resume)
    if not is_shown:
        with complete(progress) as (store, unsettled):
            if unsettled:
                log.warning("%s", unsettled)
            yield store
        return
    begun = time.perf_counter()
    with progress_bar(checked.name) as reports, complete(*reports) as (store, unsettled):
        text = summary(store, output, time.perf_counter() - begun, unsettled)
        yield store
    print(text, flush=True)


@contextmanager
def completed(
    checked: Checked,
    output: str | Path | None,
    backend: str,
    resources: Resources,
    resume: bool,
    progress: Progress | None,
    activity: Activity | None = None,
) -> Iterator[tuple[Store, str]]:
    """The store of a run that has ended. The text tells of unsettled phases that matter."""
    job = checked.job
    backend = backend_for(backend, job.cohorts)
    if resume and output is None:
        raise SpecError("'resume' needs the 'output' of the run.")
    of_run = attributes.of_run(job, backend, checked.of_plugins)
    with ExitStack() as held:
        runner = Runner(job.cohorts, backend)
        runner.activity, tell = activity, activity or (lambda _: None)
        workers = held.enter_context(closing(resources.workers(runner)))
        tell("writing")
        if output is None:
            store = in_memory(checked.layout, of_run)
        else:
            earlier = partial(checked.earlier_layout, of_run, Path(output)) if resume else None
            store = held.enter_context(in_file(Path(output), checked.layout, of_run, earlier))
        if job.thinned:
            log.info("To keep the result within 100 MB, record has %s.", ", ".join(job.thinned))
        known = next((shard.position for shard in store.shards if shard.position.cause), None)
        tallies = np.zeros((checked.members, 4))
        if resume and store.finished().all():
            log.info("%s is complete already.", output)
        else:
            try:
                found = _work(store, job.cohorts, workers, backend, progress, tell, tallies)
                known = found or known
            except KeyboardInterrupt:
                raise Interrupted(None if output else store.dataset()) from None
        _report(store, known)
        is_done = store.read("status").astype(str) == "done"
        yield store, misses.described(tallies, job.cohorts, is_done)


def _work(
    store: Store,
    cohorts: list[Cohort],
    workers: Workers,
    backend: str,
    progress: Progress | None,
    tell: Activity,
    tallies: np.ndarray,
) -> Position | None:
    """Returns a position that knows why a member diverged, if there is one."""
    parts, done, known = store.layout.parts, np.zeros(store.layout.members), None
    for shard in store.shards:
        done[shard.places(parts)] = shard.position.fraction
    if done.any():
        log.info("Resuming at %.1f%%.", 100 * done.mean())
    is_remote = not isinstance(workers, Thread)  # a runner tells nothing from there
    if is_remote:
        tell("waiting for the workers' first chunk")
    try:
        for outcome in turns(
            store.shards, workers, lambda s: is_divisible(cohorts[s.cohort], backend)
        ):
            store.take(outcome)
            if is_remote:
                tell("running on the workers")
            position = outcome.shard.position
            tallies[outcome.shard.places(parts)] = misses.tally_of(outcome.shard)
            known = known or (position if position.cause else None)
            if progress:
                done[outcome.shard.places(parts)] = position.fraction
                progress(float(done.mean()), outcome.loss)
    except BaseException:
        with suppress(RunError):  # the first fault is the one to tell of
            store.save()
        raise
    tell("writing")
    store.save()
    return known


def _report(store: Store, known: Position | None) -> None:
    status, swept = store.read("status").astype(str), store.layout.swept
    failures = int((status != "done").sum())
    if not failures:
        return
    who = "the run" if status.size == 1 else "every member"
    when = (
        f" by step {store.read('steps_done').max():,}" if "step" in store.layout.coordinates else ""
    )
    message = (
        f"{who} diverged{when}. The energy may have no minimum, or dt or the rate be too large."
    )
    if failures < status.size:
        message = f"{failures:,} of {status.size:,} members failed. See the result's status."
    elif (status == "singular").all():
        message = f"{who} met a singular problem{when}: {NO_SOLUTION}"
    elif (status == "no minimum").all():
        message = (
            f"{who} lost its minimum{when}: the push away from the target is stronger than what "
            "holds the outputs. Use a smaller beta, or the variant 'positive'."
        )
    if known and status[known.blamed] in VERBS:
        places = np.unravel_index(known.blamed, [len(each) for each in swept.values()])
        labels = ", ".join(f"{dim}={swept[dim][k]}" for dim, k in zip(swept, places, strict=True))
        count = f"{failures:,} of {status.size:,} members failed. The one with {labels}"
        verb = VERBS[status[known.blamed]]
        message = f"{count if status.size > 1 else 'the run'} {verb} {known.cause}"
    if failures == status.size:
        raise RunError(message, store.dataset())
    log.warning("%s", message)
