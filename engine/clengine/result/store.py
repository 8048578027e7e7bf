"""Where a run keeps its records: in memory, or in a file with checkpoints beside it.

Records reach the disk before a status or a checkpoint that relies on them. So after a kill at any
moment the file is true as far as its `steps_done`, and the checkpoint is no further than the file.
"""

from __future__ import annotations

import errno
import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from clengine.errors import RunError, Worded
from clengine.result import backups, files, reached
from clengine.result.attributes import Attributes
from clengine.result.checkpoint import Checkpoint
from clengine.result.collect import Collector, Index, InMemory, Storage
from clengine.result.layout import FORMAT_VERSION, Layout
from clengine.result.netcdf import InFile
from clengine.result.shards import STATUSES, Record, Shard, WorkResult

if TYPE_CHECKING:
    import xarray as xr

CHECKPOINT_SECONDS = 3.0
# Checkpoints are at least so many times further apart than the last one held up the run.
PATIENCE = 25
MOST_UNSAVED = 2**28
LARGEST_COPIED = 2**28
"""A larger result keeps the room of the weights reached, if that is under a tenth of it."""
KEPT = Worded.of("--resume", "resume=True").between(
    "The records so far are kept. Make room, and go on with ", "."
)


class Store:
    def __init__(self, layout: Layout, storage: Storage, of_run: Attributes) -> None:
        self.of_run = of_run
        self.collector = Collector(layout, storage)
        self.shards = [Shard(k, range(len(part.members))) for k, part in enumerate(layout.parts)]
        """Where the run begins."""

    @property
    def layout(self) -> Layout:
        return self.collector.layout

    def take(self, outcome: WorkResult) -> None:
        for record in outcome.records:
            self.collector.put(
                self.layout.parts[outcome.shard.cohort], outcome.shard.members, record
            )

    def save(self) -> None:
        """Make all that was taken last."""

    def _put_reached(
        self, shards: Iterable[Shard], records: Callable[[Shard], list[Record]]
    ) -> None:
        for shard in shards:
            part = self.layout.parts[shard.cohort]
            if reached.STEPS_REACHED in part.variables:
                for record in records(shard):
                    self.collector.put(part, shard.members, record)

    def read(self, name: str, index: Index | None = None) -> np.ndarray:
        """By member, with the sweep flattened."""
        return self.collector.storage.read(name, index)

    def finished(self) -> np.ndarray:
        """For each member, whether the result calls it done or failed."""
        return np.isin(self.read("status"), np.array(STATUSES[1:], "S"))

    def dataset(self) -> xr.Dataset:
        return self.collector.dataset(self.of_run)


class MemoryStore(Store):
    def __init__(self, layout: Layout, of_run: Attributes) -> None:
        self.memory = InMemory(layout)
        super().__init__(layout, self.memory, of_run)
        self._latest: dict[tuple[int, range], Shard] = {}
        """Oldest first: the parts of a shard that was split override the whole."""

    def take(self, outcome: WorkResult) -> None:
        super().take(outcome)
        shard = outcome.shard
        self._latest.pop((shard.cohort, shard.members), None)
        if shard.position.is_finished:
            shard = replace(shard, arrays={"/status": shard.arrays["/status"]})
        self._latest[shard.cohort, shard.members] = shard

    def save(self) -> None:
        """Only a run that stops early needs room for the weights that it has reached."""
        if self.finished().all():
            return
        layout = reached.with_reached(self.layout)
        self.memory.make_room(layout)
        self.collector = Collector(layout, self.memory)
        self._put_reached(self._latest.values(), reached.weight_records)
        self._put_reached(self._latest.values(), reached.step_records)


class FileStore(Store):
    def __init__(
        self, layout: Layout, file: InFile, of_run: Attributes, path: Path, lease: Any
    ) -> None:
        """`layout` is that of the finished result."""
        has_reached = reached.STEPS_REACHED in file.slots
        super().__init__(reached.with_reached(layout) if has_reached else layout, file, of_run)
        self.final_layout, self.file, self.path, self.lease = layout, file, path, lease
        self.checkpoint = Checkpoint(files.checkpoint_of(path), self.layout.parts, of_run)
        self._unsaved: dict[tuple[int, range], Shard] = {}
        self._unsaved_bytes = 0
        self._verdicts: list[WorkResult] = []
        self._due = time.monotonic() + CHECKPOINT_SECONDS

    def take(self, outcome: WorkResult) -> None:
        shard = outcome.shard
        # A final status, which is the last record, waits until the records are on the disk.
        records = outcome.records[:-1] if shard.position.is_finished else outcome.records
        with writing(self.path, KEPT):
            self._check_claim()
            super().take(replace(outcome, records=records))
        if shard.position.is_finished:
            self._verdicts.append(replace(outcome, records=outcome.records[-1:]))
            self._unsaved_bytes += shard.nbytes
        self._unsaved.pop((shard.cohort, shard.members), None)
        self._unsaved[shard.cohort, shard.members] = shard
        if time.monotonic() >= self._due or self._unsaved_bytes > MOST_UNSAVED:
            self.save()

    def save(self) -> None:
        """Records, then statuses, then the checkpoint: each is on the disk before the next."""
        if not self._unsaved:
            return
        begun, busy = time.monotonic(), time.thread_time()
        with writing(self.path, KEPT):
            self._check_claim()
            self.sync_records(list(self._unsaved.values()))
            if not any(part.learned for part in self.layout.parts) and self.finished().all():
                self.checkpoint.remove()  # a simulation cannot be extended
            else:
                for is_finished in (False, True):  # apart, as only the latter files will stay
                    shards = self._unsaved.values()
                    self.checkpoint.save(
                        [s for s in shards if s.position.is_finished == is_finished]
                    )
                self.checkpoint.tidy()
        self._unsaved, self._unsaved_bytes, self._verdicts = {}, 0, []
        # The workers go on for a turn while this waits for the disk.
        cost = max(time.thread_time() - busy, time.monotonic() - begun - 0.5)
        self._due = begun + max(CHECKPOINT_SECONDS, PATIENCE * cost)
        self.drop_reached()

    def sync_records(self, shards: list[Shard]) -> None:
        """Weights have no step while they are overwritten, so a kill cannot mislabel them."""
        self._put_reached(shards, reached.void_records)
        self.file.sync()
        self._put_reached(shards, reached.weight_records)
        for verdict in self._verdicts:
            super().take(verdict)
        self.file.sync()
        self._put_reached(shards, reached.step_records)

    def drop_reached(self) -> None:
        """Replace a finished result by a copy without the weights reached, which are NaN by now."""
        if self.layout is self.final_layout or not self.finished().all():
            return
        size, needed = (sum(each.sizes().values()) for each in (self.layout, self.final_layout))
        if needed > max(LARGEST_COPIED, 0.9 * size):
            return
        draft = files.draft_of(self.path)
        with ExitStack() as afterwards, suppress(OSError):  # the result is whole as it is
            afterwards.callback(draft.unlink, missing_ok=True)
            with closing(InFile.create(draft, self.final_layout, self.of_run, self.file)) as copy:
                copy.sync()
            shutil.copymode(self.path, draft)
            self._check_claim()
            self.file.close()
            try:
                files.publish(draft, self.path)
                self.file, self.collector = copy, Collector(self.final_layout, copy)
            finally:
                self.file.reopen(self.path)

    def close(self) -> None:
        self.file.close()

    def _check_claim(self) -> None:
        if self.lease.compromise:
            raise RunError(f"another run has taken over {self.path}, so this one stops.")

    def recover(self) -> None:
        """Begin where the checkpoints are, as far as the file has the records before them."""
        recorded, finished = self.read("steps_done"), self.finished()
        self.shards = self.checkpoint.load()
        for k, shard in enumerate(self.shards):
            places = shard.places(self.layout.parts)
            is_ahead = shard.position.is_finished and not finished[places].all()
            if is_ahead or (recorded[places] < shard.steps_recorded).any():
                self.shards[k] = Shard(shard.cohort, shard.members)

    def dataset(self) -> xr.Dataset:
        if sum(self.layout.sizes().values()) > files.LARGEST_LOADED:
            return files.read(self.path)
        if self.of_run["format_version"] != FORMAT_VERSION:  # it has other variables
            with files.read(self.path) as stored:
                return stored.load()
        result = super().dataset()
        result.encoding["source"] = str(self.path.absolute())
        return result


@contextmanager
def writing(path: Path, advice: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        problem = f"could not write {path}: {error.strerror or error}. "
        taken = backups.room_taken(path) if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
        worded = advice if isinstance(advice, Worded) else Worded.of(advice, advice)
        raise RunError(worded.between(problem, taken)) from None
