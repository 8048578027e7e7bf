"""Writing a result without harm to an earlier one, and opening it again."""

import os
import re
import uuid
from pathlib import Path

import xarray as xr

from clengine.errors import RunError, SpecError
from clengine.result.layout import FORMAT_VERSION


def check_writable(path: Path) -> None:
    """Found out before the run, not after it."""
    if path.is_dir():
        raise SpecError(f"{path} is a folder. Name a file, such as {path / 'result.nc'}.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not folder.is_dir() or not os.access(folder, os.W_OK):
        raise SpecError(f"cannot write {path}: {folder} is not a folder that you can write in.")
    if path.exists() and not path.is_file():
        raise SpecError(f"{path} is not a regular file.")


def save(result: xr.Dataset, path: Path) -> Path | None:
    """Returns where an earlier file was moved to. A reader that has it open is not disturbed."""
    draft = path.with_name(f".{path.name}.{uuid.uuid4().hex}.tmp")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        result.to_netcdf(draft, engine="netcdf4")
        backup = _next_backup(path) if path.exists() else None
        if backup:
            path.rename(backup)
        draft.replace(path)
    except (OSError, RuntimeError) as error:
        raise RunError(f"could not write {path}: {error}") from None
    finally:
        draft.unlink(missing_ok=True)
    return backup


def _next_backup(path: Path) -> Path:
    pattern = re.compile(rf"{re.escape(path.stem)}\.(\d+){re.escape(path.suffix)}")
    taken = [
        int(found[1]) for other in path.parent.iterdir() if (found := pattern.fullmatch(other.name))
    ]
    return path.with_name(f"{path.stem}.{max(taken, default=0) + 1}{path.suffix}")


def read(result: str | Path | xr.Dataset) -> xr.Dataset:
    """A result of clengine, read lazily."""
    if not isinstance(result, xr.Dataset):
        try:
            result = xr.open_dataset(result, engine="netcdf4")
        except (OSError, ValueError) as error:
            raise SpecError(f"cannot open {result}: {getattr(error, 'strerror', error)}.") from None
    if "spec_as_given" not in result.attrs:
        raise SpecError("this is not a result of clengine.")
    if result.attrs["format_version"] > FORMAT_VERSION:
        raise SpecError("this result was written by a later version of clengine.")
    return result
