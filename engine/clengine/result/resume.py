"""Whether a run may go on from a result: only `epochs` may have changed, and only grown."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clengine.errors import Fault, Place, SpecError, Worded
from clengine.result.attributes import Attributes
from clengine.result.sources import contents, spelling, stored_path, stored_tree
from clengine.spec import yaml_text
from clengine.spec.leaves import leaves, value_at
from clengine.spec.schema import Learning
from clengine.spec.sweep import dimensions
from clengine.spec.tree import assign

EPOCHS = ("learning", "epochs")
ADVICE = Worded.of("--resume", "resume=True").between(
    "Undo that, or run without ", " to start again."
)
ORDERED = [("groups",), ("fields",), ("energy",), ("sweep",)]


def earlier_epochs(
    earlier: Attributes, now: Attributes, spec_files: frozenset[str], path: Path
) -> int | None:
    """The epochs of the `earlier` run, if there were fewer.

    Spec files count by what they say, and other files by their hashes, wherever they are.
    """
    old, new = stored_tree(earlier), stored_tree(now)
    hashes = json.loads(earlier["file_hashes"])
    read = {f: each for f, each in json.loads(now["file_hashes"]).items() if f not in spec_files}
    named: dict[str, bool] = {}  # whether each file that the spec names is as it was
    swept = [dimension for dimension in dimensions(new) if dimension.paths]
    for place, text in leaves(new):
        was = value_at(old, place)
        if not (isinstance(text, str) and isinstance(was, str)):
            continue
        # Where both specs name files, their contents are compared and not their paths.
        is_now, then = contents(spelling(text), read), contents(spelling(was), hashes)
        keys = list(map(str, place))
        if any(dimension.overwrites(".".join(keys)) for dimension in swept):
            old = assign(old, keys, text, old.origin)  # no member reads it
        elif is_now and then:
            old = assign(old, keys, text, old.origin)
            for name, digest in is_now.items():
                file = str(Path(spelling(text), name))
                named[file] = named.get(file, True) and then.get(name) == digest
    faults = [
        Fault(ADVICE.between(f"{path} was made with {before} here, not {after}. "), place)
        for place, before, after in _differences(yaml_text.plain(old), yaml_text.plain(new), ())
        if place not in (EPOCHS, ("name",))
    ]
    before, after = (
        (tree.get("learning") or {}).get("epochs", Learning.model_fields["epochs"].default)
        for tree in (old, new)
    )
    if after < before:
        faults.append(Fault(f"{path} has {before} epochs, and a run cannot shrink.", EPOCHS))
    if earlier["backend"] != now["backend"]:
        problem = f"{path} was made on the backend {earlier['backend']}. "
        faults.append(Fault(ADVICE.between(problem)))
    if not faults:
        faults = [
            Fault(ADVICE.between(f"{file} is not as it was when {path} was made. "))
            for file, digest in read.items()
            if not named.get(file, _was_read(file, digest, hashes))
        ]
    if faults:
        raise SpecError.of(faults)
    return int(before) if before < after else None


def _was_read(file: str, digest: str, hashes: dict[str, str]) -> bool:
    """A file that no spec names, such as a plugin's, may have moved but not been renamed."""
    if file in hashes:
        return hashes[file] == digest
    earlier = {(stored_path(old).name, each) for old, each in hashes.items()}
    return (Path(file).name, digest) in earlier


def _differences(old: Any, new: Any, place: Place) -> Iterator[tuple[Place, str, str]]:
    if isinstance(old, dict) and isinstance(new, dict):
        for key in old | new:
            yield from _differences(old.get(key, ...), new.get(key, ...), (*place, key))
        is_ordered = place in ORDERED or place[::2] == ("sweep", "values")
        if is_ordered and old.keys() == new.keys() and list(old) != list(new):
            yield place, f"the order {', '.join(old)}", ", ".join(new)
    elif isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        unequal = (k for k in range(len(old)) if old[k] != new[k])
        if (k := next(unequal, None)) is not None:
            yield from _differences(old[k], new[k], (*place, k))
    elif old != new:
        yield place, _shown(old), _shown(new)


def _shown(value: Any) -> str:
    return "nothing" if value is ... else "null" if value is None else f"{value!r:.100}"
