"""The path of a result: who may write there, how a file takes its place, and opening it."""

from __future__ import annotations

import gc
import io
import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import psutil

from clengine.errors import SpecError
from clengine.result.layout import FORMAT_VERSION
from clengine.result.reached import STEPS_REACHED, reached_name

if TYPE_CHECKING:
    import xarray as xr

LEASE_SECONDS = 10
LONGEST_INDEX = 2**22
LARGEST_LOADED = 2**27
"""The most bytes of a result that are loaded unasked."""
CHECKPOINT = ".checkpoint"


def nearest_folder(path: Path) -> Path:
    return next(parent for parent in path.absolute().parents if parent.exists())


def output_path(given: str | Path, name: str) -> Path:
    """A folder, or a path that ends in a slash, stands for the file called `name` in it."""
    is_folder = str(given).endswith(("/", os.sep)) or Path(given).is_dir()
    return Path(given, name) if is_folder else Path(given)


def check_writable(path: Path) -> None:
    """Found out before the run, not after it."""
    try:
        os.fsencode(path)
    except UnicodeEncodeError as error:
        raise SpecError(
            f"cannot write {path}: file names are {error.encoding} here. "
            "Choose another output, or set PYTHONUTF8=1."
        ) from None
    if path.is_dir():
        raise SpecError(f"{path} is a folder. Name a file, such as {path / 'result.nc'}.")
    folder = nearest_folder(path)
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise SpecError(f"cannot write {path}: {folder} is not a folder that you can write in.")
    if path.exists() and not path.is_file():
        raise SpecError(f"{path} is not a regular file.")


def checkpoint_of(path: Path) -> Path:
    return path.with_name(path.name + CHECKPOINT)


def draft_of(path: Path) -> Path:
    """Where a file is made that is to take the place of `path`."""
    return path.with_name(f".{path.name}.draft")


def check_replaceable(path: Path) -> None:
    if _is_held_open(path):
        gc.collect()  # a dataset that nothing uses any more keeps its file open until then
        if _is_held_open(path):
            raise SpecError(
                f"{path} cannot be replaced while a program has it open. Close it there, in "
                "Python with result.close(), or choose another output."
            )


def _is_held_open(path: Path) -> bool:
    """Windows renames no file that a program has open, not even to the name that it has."""
    try:
        with suppress(FileNotFoundError):
            path.replace(path)
    except PermissionError:
        return True
    return False


def publish(draft: Path, path: Path) -> None:
    """Rename a file, so that a crash of the machine cannot undo it.

    Its content must be on the disk already. For Windows, neither file may be open.
    """
    draft.replace(path)
    # A name is part of its folder, and reaches the disk only with that.
    with suppress(OSError):  # Windows opens no folder, and some network file systems sync none
        descriptor = os.open(path.parent, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


@contextmanager
def claimed(path: Path) -> Iterator[Any]:
    """Keep other runs away, by a file that is touched every two seconds. It needs no locks."""
    from filelock import SoftFileLease, Timeout

    marker = path.with_name(f".{path.name}.lock")
    lease = SoftFileLease(
        marker, lease_duration=LEASE_SECONDS, heartbeat_interval=LEASE_SECONDS / 5
    )
    try:
        try:
            lease.acquire(timeout=0)
        except Timeout:  # only time can tell whether a run on another machine is alive
            lease.acquire(timeout=0 if _is_alive_here(lease.owner) else LEASE_SECONDS + 1)
    except Timeout:
        who = f" (process {owner.pid} on {owner.hostname})" if (owner := lease.owner) else ""
        raise SpecError(f"another run{who} is writing {path}. Choose another with -o.") from None
    try:
        yield lease
    finally:
        lease.release()


def _is_alive_here(owner: Any) -> bool:
    with suppress(psutil.Error):
        if owner and owner.hostname == socket.gethostname():
            return psutil.Process(owner.pid).status() != psutil.STATUS_ZOMBIE
    return False


def is_dataset(given: object) -> bool:
    """Without importing xarray, which is loaded already if it is one."""
    return hasattr(given, "data_vars")


def read(result: str | Path | xr.Dataset) -> xr.Dataset:
    """A result, opened lazily and without a lock, even while its run goes on.

    All records up to `steps_done` are final. Call it again to see later ones.
    """
    if isinstance(result, str | Path):
        path = Path(result)
        try:
            result = _open(path)
        except MemoryError:
            raise
        except Exception as error:  # HDF5 has many kinds of error for a damaged file
            raise SpecError(f"cannot open {path}: {_why_unreadable(path, error)}.") from None
    if not {"spec_as_given", "format_version"} <= set(getattr(result, "attrs", ())):
        raise SpecError("this is not a result of clengine.")
    if result.attrs["format_version"] > FORMAT_VERSION:
        raise SpecError("this result was written by a later version of clengine.")
    return result


def _why_unreadable(path: Path, error: Exception) -> str:
    if path.suffix.lower() in (".yaml", ".yml"):
        return "it is a spec. Run it, and give its result"
    if isinstance(error, OSError) and error.strerror:
        return error.strerror
    return "it is not a whole netCDF-4 file. It may be damaged, or a copy of it was cut short"


class _Picklable(io.FileIO):
    def __reduce__(self) -> tuple:
        return _Picklable, (self.name,)


def _close(*opened: Any) -> None:
    for each in opened:
        each.close()


def _open(path: Path) -> xr.Dataset:
    import h5py
    import xarray as xr

    # Given a name, HDF5 would lock it, and share stale caches with earlier readers in this process.
    with ExitStack() as opened:
        file = opened.enter_context(_Picklable(path.absolute()))
        # h5netcdf would print a traceback of its own if the root of the file were damaged.
        with h5py.File(file, "r") as root:
            list(root.attrs)
        stored = opened.enter_context(
            xr.open_dataset(file, engine="h5netcdf", create_default_indexes=False)
        )
        # The index of a very long axis would take more memory than all the rest.
        short = [dim for dim in stored.coords if stored[dim].size <= LONGEST_INDEX]
        result = stored.assign_coords({dim: stored[dim].variable for dim in short})
        for name in ("status", "steps_done"):
            if name in result:
                result.variables[name].load().encoding = {}
        if STEPS_REACHED in result:
            _load_reached(result)
        result.encoding["source"] = str(path.absolute())
        result.set_close(partial(_close, stored, file))
        opened.pop_all()
    return result


def _load_reached(result: xr.Dataset) -> None:
    """A run overwrites these weights, so read later they would no longer be those of their step."""
    names = [reached_name(str(name)) for name in result if reached_name(str(name)) in result]
    steps = result.variables[STEPS_REACHED]
    before = steps[...].values  # a selection is read afresh each time
    if sum(result[name].nbytes for name in names) <= LARGEST_LOADED:
        for name in names:
            result.variables[name].load()
    steps.values = np.where(steps[...].values == before, before, np.nan)
