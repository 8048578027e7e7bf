"""Setting up the store of a run: a new result, an earlier one to go on with, or a longer copy."""

import logging
import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from clengine.errors import SpecError
from clengine.result import backups, files, migrate
from clengine.result.attributes import Attributes
from clengine.result.extend import extend
from clengine.result.layout import FORMAT_VERSION, Layout
from clengine.result.netcdf import InFile
from clengine.result.reached import STEPS_REACHED, with_reached
from clengine.result.store import FileStore, MemoryStore, Store, writing
from clengine.spec.tree import located
from clengine.system.refusals.sizes import check_memory, lack_of_room

log = logging.getLogger("clengine")
EarlierLayout = Callable[[Attributes], Layout]
"""Gives the layout of the result with these attributes, or refuses to go on from it."""


def check_fits(layout: Layout, path: Path | None) -> None:
    """On the disk of `path`, with its checkpoints, or else in memory."""
    with located(layout.spec):
        sizes = with_reached(layout).sizes()
    largest = max(layout.variables, key=sizes.__getitem__)
    what, size = f"the result, whose largest part is {largest},", sum(sizes.values())
    with located(layout.spec):
        if path is None:
            check_memory(size, f"without an output file, {what}", "record")
            return
        size += 2 * sum(part.state_bytes for part in layout.parts)  # an old and a new checkpoint
        free = shutil.disk_usage(files.nearest_folder(path)).free
        free += files.draft_of(path).stat().st_size if files.draft_of(path).exists() else 0
        if size > free:
            message = lack_of_room(size, free, what, f"on disk, and that of {path}")
            raise SpecError(message + backups.room_taken(path), "record")


def in_memory(layout: Layout, of_run: Attributes) -> Store:
    check_fits(layout, None)
    return MemoryStore(layout, of_run)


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
            files.draft_of(path).unlink(missing_ok=True)
            earlier = _reopened(path, resume, lease, held) if resume and path.exists() else None
            if earlier and earlier.final_layout is layout and not _needs_migration(earlier):
                store = earlier
                store.drop_reached()  # in case the run was killed just before it did so
            else:
                store = _created(path, layout, of_run, lease, earlier, held)
        yield store


def _needs_migration(store: FileStore) -> bool:
    """A finished result is left as it is, whatever its format."""
    return store.of_run["format_version"] < FORMAT_VERSION and not store.finished().all()


def _reopened(path: Path, resume: EarlierLayout, lease: Any, held: ExitStack) -> FileStore:
    with files.read(path) as result:
        of_run, has_reached = result.attrs, STEPS_REACHED in result
    layout = resume(of_run)
    stored = with_reached(layout) if has_reached else layout
    try:
        file = InFile.of(held.enter_context(path.open("r+b")), stored)
    except ValueError as error:
        raise SpecError(f"{path} cannot be resumed: {error}.") from None
    store = held.enter_context(closing(FileStore(layout, file, of_run, path, lease)))
    if maker := migrate.other_maker(of_run):
        log.warning("clengine %s began %s, and its numerics may differ.", maker, path)
    store.recover()
    return store


def _created(
    path: Path,
    layout: Layout,
    of_run: Attributes,
    lease: Any,
    earlier: FileStore | None,
    held: ExitStack,
) -> FileStore:
    """It takes over the records of an `earlier` one, which is shorter or of an older format."""
    check_fits(layout, path)
    draft, original = files.draft_of(path), None
    if earlier and earlier.final_layout is layout:
        of_run, original = migrate.migrated_attributes(earlier.of_run, of_run), earlier.file
    elif earlier:
        of_run = migrate.extended_attributes(earlier.of_run, of_run)
    try:
        with closing(InFile.create(draft, with_reached(layout), of_run, original)) as file:
            store = FileStore(layout, file, of_run, path, lease)
            is_superseded = _take_over(earlier, store) if earlier else False
            file.sync()
        if earlier:
            earlier.close()
        files.check_replaceable(path)
        backup = None if is_superseded else backups.back_up(path, with_checkpoint=not earlier)
        files.publish(draft, path)
    finally:
        draft.unlink(missing_ok=True)
    file.reopen(path)
    if backup:
        log.info("The earlier result is now %s.", backup)
    return held.enter_context(closing(store))


def _take_over(earlier: FileStore, store: FileStore) -> bool:
    """Returns whether the `earlier` result is needless now, so that it gets no backup."""
    if earlier.final_layout is store.final_layout:  # its records were copied with the file
        store.recover()
        has_all_records = True
    else:
        has_all_records = extend(earlier, store)
    if earlier.of_run["format_version"] == 1:
        migrate.drop_accuracy_of_bits(store.collector)
    # What another version has computed, this one might not compute again.
    return has_all_records and migrate.is_of_this_version(earlier.of_run)
