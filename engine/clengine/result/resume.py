"""Whether a run may go on from a result: only `epochs` may have changed, and only grown."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from clengine.errors import Fault, Place, SpecError
from clengine.result.attributes import Attributes
from clengine.spec import yaml_text
from clengine.spec.schema import Learning

EPOCHS = ("learning", "epochs")
ORDERED = [("groups",), ("energy",), ("sweep",)]


def earlier_epochs(
    earlier: Attributes, now: Attributes, spec_files: frozenset[str], path: Path
) -> int | None:
    """The epochs of the `earlier` run, if there were fewer. Spec files count by what they say."""
    old, new = (
        yaml_text.plain(yaml_text.read(each["spec_as_given"], lambda _: str(path), Path.cwd()))
        for each in (earlier, now)
    )
    advice = "Undo that, or run without --resume to start again."
    faults = [
        Fault(f"{path} was made with {was} here, not {is_now}. {advice}", place)
        for place, was, is_now in _differences(old, new, ())
        if place not in (EPOCHS, ("name",))
    ]
    before, after = (
        (tree.get("learning") or {}).get("epochs", Learning.model_fields["epochs"].default)
        for tree in (old, new)
    )
    if after < before:
        faults.append(Fault(f"{path} has {before} epochs, and a run cannot shrink.", EPOCHS))
    if earlier["backend"] != now["backend"]:
        faults.append(Fault(f"{path} was made with --backend {earlier['backend']}. {advice}"))
    hashes = json.loads(earlier["file_hashes"])
    for file, digest in json.loads(now["file_hashes"]).items() if not faults else ():
        if file not in spec_files and hashes.get(file) != digest:
            faults.append(Fault(f"{file} is not as it was when {path} was made. {advice}"))
    if faults:
        raise SpecError.of(faults)
    return int(before) if before < after else None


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
