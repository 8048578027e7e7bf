"""Earlier results that a new run has replaced: `xor.nc` becomes `xor.1.nc`, then `xor.2.nc`."""

import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from clengine.plugin.tables import plain_name
from clengine.result.files import CHECKPOINT, checkpoint_of

MOST_NAMED = 5
"""How many backups a message lists."""


@dataclass(frozen=True)
class Backup:
    path: Path
    of: str
    """The name that the result had."""
    number: int


def back_up(path: Path, with_checkpoint: bool) -> Path | None:
    """Give a result that is to be replaced the next number. A reader of it is not disturbed."""
    # On Windows and macOS, `A.1.nc` would take the place of `a.1.nc`.
    taken = [each.number for each in _beside(path) if plain_name(each.of) == plain_name(path.name)]
    number = 1 + max(taken, default=0)
    backup = path.with_name(f"{path.stem}.{number}{path.suffix}")
    had_result = path.exists()
    if had_result:
        try:
            backup.hardlink_to(path)  # so that there is no moment without a result
        except OSError:
            path.rename(backup)
    if with_checkpoint and checkpoint_of(path).exists():
        checkpoint_of(path).rename(checkpoint_of(backup))
    return backup if had_result else None


def room_taken(path: Path) -> str:
    """For a message about a full disk: the backups in the folder of `path`, largest first.

    It is empty if there are none, and otherwise begins with a space.
    """
    sizes: dict[Path, int] = {}
    with suppress(OSError):  # the folder may not be there yet
        for each in _beside(path):
            if each.of == path.name or path.with_name(each.of).exists():
                sizes[each.path] = _size(each.path)
    if not sizes:
        return ""
    largest = sorted(sizes, key=lambda backup: (-sizes[backup], backup))
    names = ", ".join(backup.name for backup in largest[:MOST_NAMED])
    if len(largest) > MOST_NAMED:
        names += f" and {len(largest) - MOST_NAMED} more"
    return (
        f" Backups of earlier results take {sum(sizes.values()) / 1e9:.3g} GB in "
        f"{path.parent.absolute()}: {names}. Delete those that you no longer need."
    )


def _beside(path: Path) -> Iterator[Backup]:
    """The backups in its folder that have its suffix, and their checkpoints."""
    suffix, checkpoint = re.escape(path.suffix), re.escape(CHECKPOINT)
    pattern = re.compile(rf"(.+)\.([0-9]+){suffix}({checkpoint})?", re.IGNORECASE)
    for other in path.parent.iterdir():
        if match := pattern.fullmatch(other.name):
            yield Backup(other, match[1] + path.suffix, int(match[2]))


def _size(backup: Path) -> int:
    files = backup.iterdir() if backup.is_dir() else [backup]
    return sum(file.stat().st_size for file in files)
