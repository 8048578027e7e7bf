"""Where a run keeps its records: in memory, or in a file with checkpoints beside it."""

from __future__ import annotations

import shutil
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from clengine.errors import RunError
from clengine.result import files, reached
from clengine.result.attributes import Attributes
from clengine.result.checkpoint import Checkpoint
from clengine.result.collect import Collector, Index, InMemory, Storage
from clengine.result.layout import FORMAT_VERSION, Layout
from clengine.result.netcdf import InFile
from clengine.running.shares import STATUSES, Piece, Share, Turn

if TYPE_CHECKING:
    import xarray as xr

CHECKPOINT_SECONDS = 3.0
# Checkpoints are at least so many times further apart than the last one held up the run.
PATIENCE = 25
MOST_UNSAVED = 2**28
LARGEST_COPIED = 2**28
"""A larger result keeps the room of the weights reached, if that is under a tenth of it."""
KEPT = "The records so far are kept. Make room, and go on with --resume."


class Store:
    def __init__(self, layout: Layout, storage: Storage, of_run: Attributes) -> None:
        self.cohorts, self.of_run = layout.cohorts, of_run
        self.collector = Collector(layout, storage)
        self.shares = [Share(k, range(len(c.members))) for k, c in enumerate(self.cohorts)]
        """Where the run begins."""

    @property
    def layout(self) -> Layout:
        return self.collector.layout

    def take(self, turn: Turn) -> None:
        for piece in turn.pieces:
            self.collector.put(self.cohorts[turn.share.cohort], turn.share.members, piece)

    def save(self) -> None:
        """Make all that was taken last."""

    def _put_reached(self, shares: Iterable[Share], pieces: Callable[[Share], list[Piece]]) -> None:
        for share in shares:
            cohort = self.cohorts[share.cohort]
            if reached.STEPS_REACHED in self.layout.parts[cohort].variables:
                for piece in pieces(share):
                    self.collector.put(cohort, share.members, piece)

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
        self._latest: dict[tuple[int, range], Share] = {}
        """Oldest first: the parts of a share that was split override the whole."""

    def take(self, turn: Turn) -> None:
        super().take(turn)
        share = turn.share
        self._latest.pop((share.cohort, share.members), None)
        if share.position.is_finished:
            share = replace(share, arrays={"/status": share.arrays["/status"]})
        self._latest[share.cohort, share.members] = share

    def save(self) -> None:
        """Only a run that stops early needs room for the weights that it has reached."""
        if self.finished().all():
            return
        layout = reached.with_reached(self.layout)
        self.memory.make_room(layout)
        self.collector = Collector(layout, self.memory)
        self._put_reached(self._latest.values(), reached.weight_pieces)
        self._put_reached(self._latest.values(), reached.step_pieces)


class FileStore(Store):
    def __init__(
        self, layout: Layout, file: InFile, of_run: Attributes, path: Path, lease: Any
    ) -> None:
        """`layout` is that of the finished result."""
        has_reached = reached.STEPS_REACHED in file.slots
        super().__init__(reached.with_reached(layout) if has_reached else layout, file, of_run)
        self.final_layout, self.file, self.path, self.lease = layout, file, path, lease
        self.checkpoint = Checkpoint(files.checkpoint_of(path), self.cohorts, of_run)
        self._unsaved: dict[tuple[int, range], Share] = {}
        self._unsaved_bytes = 0
        self._verdicts: list[Turn] = []
        self._due = time.monotonic() + CHECKPOINT_SECONDS

    def take(self, turn: Turn) -> None:
        share = turn.share
        # A final status, which is the last piece, waits until the records are on the disk.
        pieces = turn.pieces[:-1] if share.position.is_finished else turn.pieces
        with writing(self.path, KEPT):
            self._check_claim()
            super().take(replace(turn, pieces=pieces))
        if share.position.is_finished:
            self._verdicts.append(replace(turn, pieces=turn.pieces[-1:]))
            self._unsaved_bytes += share.nbytes
        self._unsaved.pop((share.cohort, share.members), None)
        self._unsaved[share.cohort, share.members] = share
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
            if not any(cohort.system.learning for cohort in self.cohorts) and self.finished().all():
                self.checkpoint.remove()  # a simulation cannot be extended
            else:
                for is_finished in (False, True):  # apart, as only the latter files will stay
                    shares = self._unsaved.values()
                    self.checkpoint.save(
                        [s for s in shares if s.position.is_finished == is_finished]
                    )
                self.checkpoint.tidy()
        self._unsaved, self._unsaved_bytes, self._verdicts = {}, 0, []
        # The workers go on for a turn while this waits for the disk.
        cost = max(time.thread_time() - busy, time.monotonic() - begun - 0.5)
        self._due = begun + max(CHECKPOINT_SECONDS, PATIENCE * cost)
        self.drop_reached()

    def sync_records(self, shares: list[Share]) -> None:
        """Weights have no step while they are overwritten, so a kill cannot mislabel them."""
        self._put_reached(shares, reached.void_pieces)
        self.file.sync()
        self._put_reached(shares, reached.weight_pieces)
        for verdict in self._verdicts:
            super().take(verdict)
        self.file.sync()
        self._put_reached(shares, reached.step_pieces)

    def drop_reached(self) -> None:
        """Replace a finished result by a copy without the weights reached, which are NaN by now."""
        if self.layout is self.final_layout or not self.finished().all():
            return
        size, needed = (sum(each.sizes().values()) for each in (self.layout, self.final_layout))
        if needed > max(LARGEST_COPIED, 0.9 * size):
            return
        draft = files.draft_of(self.path)
        with ExitStack() as undo, suppress(OSError):  # the result is whole as it is
            undo.callback(draft.unlink, missing_ok=True)
            copy = InFile.create(draft, self.final_layout, self.of_run, self.file)
            undo.callback(copy.close)
            copy.sync()
            shutil.copymode(self.path, draft)
            self._check_claim()
            draft.replace(self.path)
            undo.pop_all()
            self.file.close()
            self.file, self.collector = copy, Collector(self.final_layout, copy)

    def close(self) -> None:
        self.file.close()

    def _check_claim(self) -> None:
        if self.lease.compromise:
            raise RunError(f"another run has taken over {self.path}, so this one stops.")

    def recover(self) -> None:
        """Begin where the checkpoints are, as far as the file has the records before them."""
        recorded, finished = self.read("steps_done"), self.finished()
        self.shares = self.checkpoint.load()
        for k, share in enumerate(self.shares):
            places = share.places(self.cohorts)
            is_ahead = share.position.is_finished and not finished[places].all()
            if is_ahead or (recorded[places] < share.steps_recorded).any():
                self.shares[k] = Share(share.cohort, share.members)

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
        raise RunError(f"could not write {path}: {error.strerror or error}. {advice}") from None
