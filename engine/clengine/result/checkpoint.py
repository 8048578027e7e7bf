"""Checkpoints: numbered `.npz` files, each with the shards that had moved since the last.

Of a member, the latest file that has it counts. A file belongs to one result, whose records it
relies on. Without a checkpoint a member starts again, which costs time and changes no digit.
"""

import hashlib
import itertools
import json
import logging
import os
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np

from clengine.errors import SpecError
from clengine.result.attributes import Attributes
from clengine.result.files import publish
from clengine.result.layout import FORMAT_VERSION, Part
from clengine.result.shards import STEPS_DONE, Position, Shard

log = logging.getLogger("clengine")
TYING = ("spec_as_given", "file_hashes", "backend")
"""The attributes by which a checkpoint knows its result."""
DAMAGE = (zipfile.BadZipFile, EOFError, FileNotFoundError, KeyError, ValueError)


class Checkpoint:
    def __init__(self, folder: Path, parts: list[Part], of_run: Attributes) -> None:
        self.folder, self.parts = folder, parts
        self.result = _digest(of_run)
        self._latest = np.zeros(sum(len(part.members) for part in parts), np.int64)
        """For each member, the number of its file."""

    def _files(self) -> dict[int, Path]:
        return _numbered(self.folder)

    def save(self, shards: list[Shard]) -> None:
        """Later shards override earlier ones."""
        if not shards:
            return
        number, entries, arrays = 1 + max(self._files(), default=0), [], {}
        for k, shard in enumerate(shards):
            place = {"cohort": shard.cohort, "first": shard.members.start}
            entries.append(place | {"arrays": list(shard.arrays)} | vars(shard.position))
            arrays[f"{k} members"] = shard.places(self.parts)
            arrays |= {f"{k} {j}": array for j, array in enumerate(shard.arrays.values())}
        contents = {"format_version": FORMAT_VERSION, "result": self.result, "shares": entries}
        self.folder.mkdir(exist_ok=True)
        draft = self.folder / "draft"
        try:
            with draft.open("wb") as file:
                np.savez(file, contents=json.dumps(contents).encode(), **arrays)  # type: ignore[arg-type]
                file.flush()
                os.fsync(file.fileno())
            publish(draft, self.folder / f"{number}.npz")
        finally:
            draft.unlink(missing_ok=True)
        for shard in shards:
            self._latest[shard.places(self.parts)] = number

    def tidy(self) -> None:
        """Remove the files that later ones have made needless."""
        needed = set(np.unique(self._latest).tolist())
        for number, path in self._files().items():
            if number not in needed:
                with suppress(PermissionError):  # on Windows, under a reader; a later call does it
                    path.unlink()

    def remove(self) -> None:
        self._latest[:] = 0
        self.tidy()
        if self.folder.exists() and not any(self.folder.iterdir()):
            self.folder.rmdir()

    def load(self) -> list[Shard]:
        """Shards that cover every member once. Those that no file has are at their start."""
        found = [Shard(k, range(len(part.members))) for k, part in enumerate(self.parts)]
        owners = np.zeros(len(self._latest), np.int64)
        for k, shard in enumerate(found):
            owners[shard.places(self.parts)] = k
        for number, path in self._files().items():
            for shard in self._read(path):
                owners[shard.places(self.parts)] = len(found)
                self._latest[shard.places(self.parts)] = number
                found.append(shard)
        shards = []
        for part in self.parts:
            own = owners[part.members]
            cuts = [0, *(1 + np.diff(own).nonzero()[0]).tolist(), len(own)]
            shards += [found[own[a]].part(range(a, b)) for a, b in itertools.pairwise(cuts)]
        return shards

    @cached_property
    def _homes(self) -> np.ndarray:
        """For each member: its cohort, and its place there."""
        homes = np.zeros((len(self._latest), 2), np.int64)
        for k, part in enumerate(self.parts):
            homes[part.members, 0], homes[part.members, 1] = k, np.arange(len(part.members))
        return homes

    def _stretches(self, places: np.ndarray) -> Iterator[tuple[int, int, range]]:
        """Of saved members that stand together: their cohort, the first one's place there, and
        their rows. The version that saved them may have divided the sweep in another way."""
        if places.max() >= len(self._homes):
            return
        homes = self._homes[places]
        breaks = 1 + np.flatnonzero((np.diff(homes, axis=0) != (0, 1)).any(axis=1))
        for first, stop in itertools.pairwise([0, *breaks.tolist(), len(places)]):
            yield int(homes[first, 0]), int(homes[first, 1]), range(first, stop)

    def _read(self, path: Path) -> list[Shard]:
        with _unless_damaged(path), np.load(path, allow_pickle=False) as file:
            contents = json.loads(file["contents"].item())
            if contents["format_version"] > FORMAT_VERSION:
                raise SpecError(f"{path} was written by a later version of clengine.")
            entries = contents["shares"] if contents["result"] == self.result else []
            shards = []
            for k, entry in enumerate(entries):
                del entry["cohort"], entry["first"]
                keys = {name: f"{k} {j}" for j, name in enumerate(entry.pop("arrays"))}
                light = {name: file[key] for name, key in keys.items() if name == STEPS_DONE}
                places = file[f"{k} members"]
                for cohort, first, rows in self._stretches(places):
                    # As if all the saved members stood here, of which only these rows do.
                    members = range(first - rows.start, first - rows.start + len(places))
                    saved = Shard(cohort, members, Position(**entry), light)
                    saved = replace(saved, source=partial(_in_full, path, saved, keys))
                    shards.append(saved.part(range(first, first + len(rows))))
            return shards
        return []


def _digest(of_run: Mapping[Any, Any]) -> str:
    return hashlib.sha256(json.dumps([of_run[key] for key in TYING]).encode()).hexdigest()


def _numbered(folder: Path) -> dict[int, Path]:
    numbered = (path for path in folder.glob("*.npz") if path.stem.isdecimal())
    return dict(sorted((int(path.stem), path) for path in numbered))


def latest_shard(folder: Path, of_run: Mapping[Any, Any], member: int) -> Shard | None:
    """Of one member, by its place in the flattened sweep. This needs neither spec nor data."""
    for path in reversed(_numbered(folder).values()):
        with suppress(*DAMAGE), np.load(path, allow_pickle=False) as file:
            contents = json.loads(file["contents"].item())
            if contents["result"] != _digest(of_run):
                continue
            for k, entry in reversed(list(enumerate(contents["shares"]))):
                if (is_own := file[f"{k} members"] == member).any():
                    names = enumerate(entry.pop("arrays"))
                    arrays = {name: file[f"{k} {j}"][is_own] for j, name in names}
                    cohort, first = entry.pop("cohort"), entry.pop("first") + int(is_own.argmax())
                    return Shard(cohort, range(first, first + 1), Position(**entry), arrays)
    return None


def _in_full(path: Path, shard: Shard, keys: dict[str, str], members: range) -> Shard:
    with _unless_damaged(path), np.load(path, allow_pickle=False) as file:
        return replace(shard, arrays={name: file[key] for name, key in keys.items()}).part(members)
    return Shard(shard.cohort, members)


@contextmanager
def _unless_damaged(path: Path) -> Iterator[None]:
    try:
        yield
    except DAMAGE:
        log.warning("%s is damaged, so its part of the run is done again.", path)
