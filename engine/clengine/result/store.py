"""Where a run keeps its records: in memory, or in a file with checkpoints beside it."""

import logging
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import xarray as xr

from clengine.errors import RunError, SpecError
from clengine.result import files
from clengine.result.attributes import Attributes
from clengine.result.checkpoint import Checkpoint
from clengine.result.collect import Arrays, Collector, InMemory
from clengine.result.extend import carried_over
from clengine.result.layout import Layout
from clengine.result.netcdf import InFile
from clengine.running.shares import STATUSES, Piece, Share, Turn
from clengine.running.timetable import weights_size
from clengine.system.refusals.sizes import check_memory, check_room

log = logging.getLogger("clengine")

CHECKPOINT_SECONDS = 3.0
# Checkpoints are at least so many times further apart than the last one held up the run.
PATIENCE = 25
MOST_UNSAVED = 2**28
LARGEST_LOADED = 2**27
"""A larger result is returned lazily."""


def check_fits(layout: Layout, path: Path | None) -> None:
    sizes = layout.sizes()
    largest = max(layout.variables, key=sizes.__getitem__)
    what, size = f"the result, whose largest part is {largest},", sum(sizes.values())
    if path is None:
        check_memory(size, f"without an output file, {what}", "record")
        return
    for cohort in (cohort for cohort in layout.parts if cohort.system.learning):
        assert cohort.system.learning
        copies = 2 * (1 + len(cohort.system.learning.optimizer.memory))  # an old and a new one
        each = weights_size(cohort.system) * np.dtype(cohort.system.dtype).itemsize
        size += copies * each * len(cohort.members)
    free = shutil.disk_usage(files.nearest_folder(path)).free
    check_room(size, free, what, f"on disk, and that of {path}", "record")


class Store:
    def __init__(self, layout: Layout, arrays: Arrays, of_run: Attributes) -> None:
        self.layout, self.cohorts, self.of_run = layout, list(layout.parts), of_run
        self.collector = Collector(layout, arrays)
        self.shares = [Share(k, range(len(c.members))) for k, c in enumerate(self.cohorts)]
        """Where the run begins."""

    def take(self, turn: Turn) -> None:
        for piece in turn.pieces:
            self.collector.put(self.cohorts[turn.share.cohort], turn.share.members, piece)

    def save(self) -> None:
        """Make all that was taken last."""

    def dataset(self) -> xr.Dataset:
        return self.collector.dataset(self.of_run)


def in_memory(layout: Layout, of_run: Attributes) -> Store:
    check_fits(layout, None)
    return Store(layout, InMemory(layout), of_run)


class FileStore(Store):
    def __init__(
        self, layout: Layout, file: InFile, of_run: Attributes, path: Path, lease: Any
    ) -> None:
        super().__init__(layout, file, of_run)
        self.file, self.path, self.lease = file, path, lease
        self.checkpoint = Checkpoint(files.checkpoint_of(path), self.cohorts, of_run)
        self._unsaved: dict[tuple[int, range], Share] = {}
        self._unsaved_bytes = 0
        self._due = time.monotonic() + CHECKPOINT_SECONDS

    def take(self, turn: Turn) -> None:
        share = turn.share
        with _writing(self.path, KEPT):
            self._check_claim()
            super().take(turn)
        self._unsaved.pop((share.cohort, share.members), None)
        self._unsaved[share.cohort, share.members] = share
        if share.position.is_finished:
            self._unsaved_bytes += sum(array.nbytes for array in share.arrays.values())
        if time.monotonic() >= self._due or self._unsaved_bytes > MOST_UNSAVED:
            self.save()

    def save(self) -> None:
        if not self._unsaved:
            return
        begun, busy = time.monotonic(), time.thread_time()
        with _writing(self.path, KEPT):
            self._check_claim()
            if self.is_finished() and not any(cohort.system.learning for cohort in self.cohorts):
                self.checkpoint.remove()  # a simulation cannot be extended
            else:
                self.file.sync()  # so that no checkpoint outlives the records that it relies on
                self.checkpoint.save(self._unsaved.values())
                self.checkpoint.tidy()
        self._unsaved, self._unsaved_bytes = {}, 0
        # The workers go on for a turn while this waits for the disk.
        cost = max(time.thread_time() - busy, time.monotonic() - begun - 0.5)
        self._due = begun + max(CHECKPOINT_SECONDS, PATIENCE * cost)

    def _check_claim(self) -> None:
        if self.lease.compromise:
            raise RunError(f"another run has taken over {self.path}, so this one stops.")

    def is_finished(self) -> bool:
        return bool(np.isin(self.file.read("status"), np.array(STATUSES[1:], "S")).all())

    def recover(self) -> None:
        """Begin where the checkpoints are, as far as the file has the records before them."""
        recorded, self.shares = self.file.read("steps_done"), self.checkpoint.load()
        for k, share in enumerate(self.shares):
            done = np.minimum(share.arrays.get("/steps_done", 0), share.position.recorded)
            if (recorded[share.places(self.cohorts)] < done).any():
                self.shares[k] = Share(share.cohort, share.members)

    def dataset(self) -> xr.Dataset:
        is_large = sum(self.layout.sizes().values()) > LARGEST_LOADED
        return files.read(self.path) if is_large else super().dataset()


KEPT = "The records so far are kept. Make room, and go on with --resume."


@contextmanager
def _writing(path: Path, advice: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise RunError(f"could not write {path}: {error.strerror or error}. {advice}") from None


@contextmanager
def in_file(
    path: Path,
    layout: Layout,
    of_run: Attributes,
    earlier_layout: Callable[[Attributes], Layout] | None,
) -> Iterator[FileStore]:
    """To resume, `earlier_layout` gives that of the result at `path`, or refuses it."""
    files.check_writable(path)
    path = path.resolve() if path.is_symlink() else path
    if not (earlier_layout and path.exists()):
        check_fits(layout, path)
    with ExitStack() as held:
        with _writing(path, "Nothing was run, and nothing is lost."):
            path.parent.mkdir(parents=True, exist_ok=True)
            lease, earlier = held.enter_context(files.claimed(path)), None
            if earlier_layout and path.exists():
                earlier = _reopened(path, earlier_layout, lease, held)
            store = earlier
            if not store or store.layout is not layout:
                store = _created(path, layout, of_run, lease, earlier, held)
        yield store


def _reopened(
    path: Path, earlier_layout: Callable[[Attributes], Layout], lease: Any, held: ExitStack
) -> FileStore:
    with files.read(path) as result:
        of_run = result.attrs
    layout, file = earlier_layout(of_run), held.enter_context(path.open("r+b"))
    try:
        store = FileStore(
            layout, held.enter_context(closing(InFile.of(file, layout))), of_run, path, lease
        )
    except ValueError as error:
        raise SpecError(f"{path} cannot be resumed: {error}.") from None
    store.recover()
    return store


def _created(
    path: Path,
    layout: Layout,
    of_run: Attributes,
    lease: Any,
    shorter: FileStore | None,
    held: ExitStack,
) -> FileStore:
    draft = path.with_name(f".{path.name}.draft")
    draft.unlink(missing_ok=True)
    if shorter:
        check_fits(layout, path)
    try:
        file = held.enter_context(closing(InFile.create(draft, layout, of_run)))
        store = FileStore(layout, file, of_run, path, lease)
        if shorter:
            _extend(shorter, store)
        backup = files.back_up(path, "") if shorter else files.back_up(path, "", files.CHECKPOINT)
        draft.rename(path)
    finally:
        draft.unlink(missing_ok=True)
    if backup:
        log.info("The earlier result is now %s.", backup)
    return store


def _extend(shorter: FileStore, store: FileStore) -> None:
    carried = (carried_over(share, shorter.collector, store.collector) for share in shorter.shares)
    shares = [share for share in carried if share]
    if len(shares) < len(shorter.shares):
        log.warning("The checkpoints of %s do not suffice, so some work is done again.", store.path)
    for share in shares:
        done = np.minimum(share.arrays["/steps_done"], max(share.position.recorded, 0))
        store.collector.put(store.cohorts[share.cohort], share.members, Piece("steps_done", done))
    store.file.sync()
    store.checkpoint.save(shares)
    store.recover()
