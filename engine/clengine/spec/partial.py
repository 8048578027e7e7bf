"""Validating a spec part by part, so that the later stages can check what is sound.

A part is a group, a term, the rows of one group, a key of `dynamics`, `learning` or `record`, or
any other key of the spec. In place of one that is at fault, the result has its default or nothing.
"""

from collections.abc import Iterable
from functools import cache
from typing import Any

from pydantic import create_model

from clengine.errors import Fault, Place, SpecError, nearest
from clengine.plugin.base import Catalogue
from clengine.plugin.options import Options
from clengine.plugin.sources import HELD_OUT, Patterns
from clengine.spec.findings import Findings
from clengine.spec.leaves import value_at
from clengine.spec.schema import MOST_ENTRIES, Dynamics, Learning, Record, Spec, with_integrator
from clengine.spec.tree import Section, assign
from clengine.spec.validation import validate, without_removed

ENTRIES = ("groups", "fields", "energy")
SECTIONS: dict[str, type[Options]] = {"dynamics": Dynamics, "learning": Learning, "record": Record}
DATA_PARTS = tuple(vars(Patterns()))
ANY_ROWS = 0.5
"""Stands in for rows. It fits every group, and lies within the range of every activation."""


def validated(tree: Section, catalogue: Catalogue, findings: Findings) -> Spec:
    """The spec, or if it has faults, its sound parts. Those must never be run."""
    try:
        return validate(Spec, tree, catalogue)
    except SpecError as error:
        findings.add(error.faults)
        for fault in error.faults:
            findings.leave_out(*_part_of(fault))
    return _sound_parts(with_integrator(tree), catalogue, findings)


def _part_of(fault: Fault) -> Place:
    match fault.place:
        case (section, key, *_) if section in ENTRIES or section in SECTIONS:
            return section, key
        case ("data", part, group, *_) if part in DATA_PARTS:
            return "data", part, group
        case ("data", label, part, group, *_) if label in HELD_OUT and part in DATA_PARTS:
            return "data", label, part, group
    return fault.place[:1]


def _sound_parts(tree: dict[str, Any], catalogue: Catalogue, findings: Findings) -> Spec:
    _leave_out_misspelt(Spec, tree, (), findings)
    parts: dict[str, Any] = {"name": "experiment"}
    for key in Spec.model_fields:
        given = tree.get(key)
        if key in ENTRIES:
            parts[key] = _sound_entries(key, given, catalogue, findings)
        elif key == "data":
            parts[key] = _sound_data(given, catalogue, findings)
        elif key == "learning" and given is None:
            parts[key] = None
        elif key in SECTIONS:
            parts[key] = _sound_section(key, given, catalogue, findings)
        else:
            parts |= _sound_keys(Spec, [key], tree, (), catalogue, findings)
    return Spec.model_construct(**parts)


def _sound_entries(key: str, given: Any, catalogue: Catalogue, findings: Findings) -> dict:
    entries: dict[str, Any] = {}
    if not isinstance(given, dict) or len(without_removed(given)) > MOST_ENTRIES:
        return entries
    for name, entry in without_removed(given).items():
        if findings.has((key, name)):
            try:
                entries |= _value(Spec, key, {key: {name: entry}}, catalogue)
            except SpecError as error:  # a fault of all entries together had hidden it
                findings.add(error.faults)
                findings.leave_out(key, name)
    return entries


def _sound_section(key: str, given: Any, catalogue: Catalogue, findings: Findings) -> Any:
    """None if it lacks a key that has no default, as `learning` does without a rule."""
    options = SECTIONS[key]
    section = given if isinstance(given, dict) else {}
    _leave_out_misspelt(options, section, (key,), findings)
    values = _sound_keys(options, options.model_fields, section, (key,), catalogue, findings)
    if values.keys() != options.model_fields.keys():
        findings.leave_out(key)
        return None
    written = {name for name in values if name in section and findings.has((key, name))}
    return options.model_construct(written, **values)


def _sound_keys(
    options: type[Options],
    keys: Iterable[str],
    section: dict[str, Any],
    place: Place,
    catalogue: Catalogue,
    findings: Findings,
) -> dict[str, Any]:
    values = {}
    for key in keys:
        if key in section and findings.has((*place, key)):
            values[key] = _value(options, key, {key: section[key]}, catalogue)
        elif not options.model_fields[key].is_required():
            values[key] = _value(options, key, {}, catalogue)
    return values


def _sound_data(given: Any, catalogue: Catalogue, findings: Findings) -> Any:
    """A source with any other fault than in its rows is left out whole.

    With a default in place of an option, it might start a download.
    """
    for split in ((), *((label,) for label in HELD_OUT)):
        for part in DATA_PARTS:
            groups = value_at(given, (*split, part))
            if not isinstance(groups, dict):
                continue
            for name in groups:
                if not findings.has(("data", *split, part, name)):
                    given = assign(given, [*split, part, name], ANY_ROWS, "")
    try:
        return _value(Spec, "data", {"data": given}, catalogue)
    except SpecError:
        findings.leave_out("data")
        return None


def _leave_out_misspelt(
    options: type[Options], section: dict[str, Any], place: Place, findings: Findings
) -> None:
    """An unknown key stands for the missing one that it resembles, or else for any of them."""
    known = [field.alias or name for name, field in options.model_fields.items()]
    missing = [key for key in known if key not in section]
    for stray in section.keys() - known:
        meant = nearest(stray, missing)
        suspects = [meant] if meant else missing
        for key in suspects:
            findings.leave_out(*place, key)


def _value(options: type[Options], key: str, given: dict[str, Any], catalogue: Catalogue) -> Any:
    return getattr(validate(_only(options, key), given, catalogue), key)


@cache
def _only(options: type[Options], key: str) -> type[Options]:
    """The options with this one key."""
    field = options.model_fields[key]
    fields: dict[str, Any] = {key: (field.annotation, field)}
    return create_model(options.__name__, __base__=Options, **fields)
