"""Setting up the store of a run: a new result, an earlier one to go on with, or a longer copy."""

import importlib.metadata
import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from clengine.errors import SpecError
from clengine.result import files
from clengine.result.attributes import Attributes
from clengine.result.collect import InMemory
from clengine.result.extend import extend
from clengine.result.layout import Layout
from clengine.result.netcdf import InFile
from clengine.result.store import FileStore, Store, writing
from clengine.running.timetable import weights_size
from clengine.spec.tree import located
from clengine.system.refusals.sizes import check_memory, check_room

log = logging.getLogger("clengine")
EarlierLayout = Callable[[Attributes], Layout]
"""Gives the layout of the result with these attributes, or refuses to go on from it."""


def check_fits(layout: Layout, path: Path | None) -> None:
    """On the disk of `path`, with its checkpoints, or else in memory."""
    sizes = layout.sizes()
    largest = max(layout.variables, key=sizes.__getitem__)
    what, size = f"the result, whose largest part is {largest},", sum(sizes.values())
    with located(layout.cohorts[0].setup.variant.tree):
        if path is None:
            check_memory(size, f"without an output file, {what}", "record")
            return
        for cohort in layout.cohorts:
            if learning := cohort.system.learning:
                copies = 2 * (1 + len(learning.optimizer.memory))  # an old and a new one
                each = weights_size(cohort.system) * np.dtype(cohort.system.dtype).itemsize
                size += copies * each * len(cohort.members)
        free = shutil.disk_usage(files.nearest_folder(path)).free
        free += _draft_of(path).stat().st_size if _draft_of(path).exists() else 0
        check_room(size, free, what, f"on disk, and that of {path}", "record")


def in_memory(layout: Layout, of_run: Attributes) -> Store:
    check_fits(layout, None)
    return Store(layout, InMemory(layout), of_run)


@contextmanager
def in_file(
    path: Path, layout: Layout, of_run: Attributes, resume: EarlierLayout | None
) -> Iterator[FileStore]:
    files.check_writable(path)
    path = path.resolve() if path.is_symlink() else path
    if not path.exists():  # before any folder is made
        check_fits(layout, path)
    with ExitStack() as held:
        with writing(path, "Nothing was run, and nothing is lost."):
            path.parent.mkdir(parents=True, exist_ok=True)
            lease = held.enter_context(files.claimed(path))
            _draft_of(path).unlink(missing_ok=True)
            earlier = _reopened(path, resume, lease, held) if resume and path.exists() else None
            if earlier and earlier.layout is layout:
                store = earlier
            else:
                store = _created(path, layout, of_run, lease, earlier, held)
        yield store


def _draft_of(path: Path) -> Path:
    return path.with_name(f".{path.name}.draft")


def _reopened(path: Path, resume: EarlierLayout, lease: Any, held: ExitStack) -> FileStore:
    with files.read(path) as result:
        of_run = result.attrs
    layout = resume(of_run)
    if (version := of_run["clengine_version"]) != importlib.metadata.version("clengine"):
        log.warning("clengine %s began %s, so the last digits may differ.", version, path)
    try:
        file = held.enter_context(closing(InFile.of(held.enter_context(path.open("r+b")), layout)))
    except ValueError as error:
        raise SpecError(f"{path} cannot be resumed: {error}.") from None
    store = FileStore(layout, file, of_run, path, lease)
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
    check_fits(layout, path)
    draft = _draft_of(path)
    try:
        file = held.enter_context(closing(InFile.create(draft, layout, of_run)))
        store = FileStore(layout, file, of_run, path, lease)
        if shorter:
            extend(shorter, store)
        backup = files.back_up(path, with_checkpoint=not shorter)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    if backup:
        log.info("The earlier result is now %s.", backup)
    return store
