"""The files and large arrays that a result was made from, which it knows by their hashes.

A file is looked for wherever it would be had it moved together with the result: each tail of its
old path, below each folder that the result now lies in. The hash decides which is the right one.
What is not found stays in the spec as `Missing`, and is an error only where it is needed.
"""

import hashlib
import itertools
import json
import os
from collections.abc import Iterator, Mapping
from functools import cached_property
from pathlib import Path, PurePath, PurePosixPath, PureWindowsPath
from typing import Any, Self

import numpy as np

from clengine.errors import Fault, Place, SpecError
from clengine.plugin.options import Text, resolve
from clengine.plugin.values import OMITTED
from clengine.spec import yaml_text
from clengine.spec.leaves import leaves, with_texts
from clengine.spec.tree import Section

NOT_DATA = (".yaml", ".yml", ".json", ".py", ".nc")
"""Specs, plugins and results may lie in a folder of data, and may change without it."""


class Missing(str):
    """Stands for a path or an array of a stored spec that is not at hand."""

    reason: str
    has_changed: bool
    """Whether another file has taken the path."""

    @classmethod
    def of(cls, stored: str, reason: str, has_changed: bool = False) -> Self:
        missing = cls(stored)
        missing.reason, missing.has_changed = reason, has_changed
        return missing


def missing_in(tree: Any) -> dict[Place, Missing]:
    return {place: leaf for place, leaf in leaves(tree) if isinstance(leaf, Missing)}


def refuse(missing: Mapping[Place, Missing], advice: str = "") -> None:
    """Raise `SpecError` if there are any."""
    if missing:
        raise SpecError.of(
            Fault(f"{leaf.reason} {advice}".strip(), place) for place, leaf in missing.items()
        )


def spelling(text: str) -> str:
    """Of a path, in which it matters how an accent is written."""
    return text.written if isinstance(text, Text) else text


def stored_path(text: str) -> PurePath:
    """A result may have been made on Windows and be opened elsewhere, or the other way round."""
    return PureWindowsPath(text) if PureWindowsPath(text).drive else PurePosixPath(text)


def stored_tree(of_run: Mapping[Any, Any]) -> Section:
    """The spec as it was given, with the paths that it had then."""
    tree = yaml_text.read_stored(of_run["spec_as_given"])
    if of_run["format_version"] > 1 and "begun_by" not in of_run:  # a migration keeps the text
        return tree
    files = [Path(path) for path in json.loads(of_run["file_hashes"])]

    def absolute(place: Place, text: str) -> str:
        """Format 1 kept the paths of a dict as they were, relative to an unknown folder."""
        is_folder, given = place[-1] == "path", Path(spelling(text))
        if given.is_absolute() or not (is_folder or given.suffix):
            return text
        known = [folder for file in files for folder in file.parents] if is_folder else files
        tail = tuple(part for part in given.parts if part != "..")
        found = [path for path in known if tail and path.parts[-len(tail) :] == tail]
        if len(found) != 1 and Path(os.path.realpath(given)) in known:
            found = [Path(os.path.realpath(given))]
        return str(min(found, key=lambda path: len(path.parts))) if found else text

    return with_texts(tree, absolute)


def contents(path: str, hashes: Mapping[str, str]) -> dict[str, str]:
    """The hashes of what a run read at a path: of a file as `.`, or of the files in a folder."""
    if path in hashes:
        return {".": hashes[path]}
    if not (folder := stored_path(path)).is_absolute():
        return {}
    read = {stored_path(file): digest for file, digest in hashes.items()}
    return {
        file.relative_to(folder).as_posix(): digest
        for file, digest in read.items()
        if folder in file.parents and file.suffix.lower() not in NOT_DATA
    }


class Sources:
    def __init__(self, of_run: Mapping[Any, Any], result: Path | None, offered: Any) -> None:
        """`offered` is any part of a spec, whose files and arrays may be those of the run."""
        self.hashes: dict[str, str] = json.loads(of_run["file_hashes"])
        self.offered = [leaf for _, leaf in leaves(offered)]
        self.folders = [Path.cwd(), *Path.cwd().parents]
        if result:
            self.folders = [*result.resolve().parents, *self.folders]
        self._digests: dict[Path, str | None] = {}

    def restored(self, tree: Any) -> Any:
        """With each path where its file is now, and each large array that is on offer."""
        return with_texts(tree, lambda _, text: self._found(text))

    def check_read(self, hashes: Mapping[str, str]) -> None:
        """A source of data may read files that its spec does not name."""
        for path, digest in hashes.items():
            if self.hashes.get(path, digest) != digest:
                raise SpecError(f"{path} has changed since this result was made.")

    def _found(self, text: str) -> Any:
        if text.startswith(OMITTED):
            reason = "this array was too large for the result to keep."
            return self._arrays.get(text, Missing.of(text, reason))
        path = Path(spelling(text))
        if not (wanted := contents(spelling(text), self.hashes)):
            return text
        near = [*self._places(stored_path(spelling(text))), path]
        for place in [*near, *self._paths]:
            if all(self._digest(place / name) == digest for name, digest in wanted.items()):
                return Text.of(str(place), place.parent)
        for place, name in itertools.product([path, *near], wanted):
            if self._digest(place / name) not in (None, wanted[name]):
                reason = f"{place / name} has changed since this result was made."
                return Missing.of(text, reason, has_changed=place == path)
        return Missing.of(text, f"{path} is no longer there, nor in its place beside the result.")

    def _places(self, path: PurePath) -> Iterator[Path]:
        for folder in dict.fromkeys(self.folders):
            for start in range(1, len(path.parts) + 1):
                yield folder.joinpath(*path.parts[start:])

    @cached_property
    def _arrays(self) -> dict[str, np.ndarray]:
        arrays = (leaf for leaf in self.offered if isinstance(leaf, np.ndarray))
        return {yaml_text.omitted(array): array for array in arrays}

    @cached_property
    def _paths(self) -> list[Path]:
        return [resolve(leaf) for leaf in self.offered if isinstance(leaf, str)]

    def _digest(self, path: Path) -> str | None:
        if path not in self._digests:
            self._digests[path] = None
            if os.path.isfile(path) and os.access(path, os.R_OK):
                with path.open("rb") as file:
                    self._digests[path] = hashlib.file_digest(file, "sha256").hexdigest()
        return self._digests[path]
