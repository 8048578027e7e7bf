"""Finding all the faults of a spec, although each stage of checking stops at its own.

What is faulty is set aside, and the rest is checked again. A later fault is reported only if it
rests on nothing that was set aside, so none merely follows from another.
"""

import math
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from difflib import SequenceMatcher
from typing import Any, ClassVar, TypeVar

from clengine.errors import Fault, Place, SpecError
from clengine.plugin.sources import Patterns
from clengine.plugin.values import Parameter
from clengine.spec.sweep import dimensions
from clengine.spec.tree import Section, distinct

T = TypeVar("T")
MOST_ROUNDS = 40
MOST_SET_ASIDE = 200
MOST_RECHECKED_VARIANTS = 100
ANY_ROWS = 0.5
"""It fits every group, and lies within the range of every activation."""
PARTS = tuple(vars(Patterns()))
SIZING = ("size", "shape", "of", "units", "components")
SECTIONS = ("groups", "energy", "path", "dynamics", "data", "learning")
LIKENESS = 0.7
SUGGESTION = re.compile(r"unknown key .*\. Did you mean '(\w+)'\?")


class Conflict(SpecError):
    """Faults of the whole. They hold only if what is in `rests_on` is as the user wrote it."""

    rests_on: ClassVar[tuple[Place, ...]] = (
        ("groups",),
        ("energy",),
        ("path",),
        ("data",),
        ("dynamics", "flow"),
        ("dynamics", "integrator"),
        ("dynamics", "beta"),
        ("learning", "rule"),
    )


def with_all_faults(attempt: Callable[[Section], T], tree: Section) -> T:
    """`attempt(tree)`. If it refuses the spec, the error has the later stages' faults too."""
    remains, found = _Remains(tree), []
    for _ in range(MOST_ROUNDS):
        try:
            outcome = attempt(remains.tree)
        except SpecError as error:
            rests_on = error.rests_on if isinstance(error, Conflict) else ()
            found += [fault for fault in error.faults if remains.is_sound(fault, rests_on)]
            if len(error.faults) > MOST_SET_ASIDE or not remains.set_aside(error.faults):
                break
        else:
            if not found:
                return outcome
            break
    raise SpecError.of(sorted(distinct(found), key=_in_reading_order))


def _in_reading_order(fault: Fault) -> tuple[str, int]:
    file, _, line = fault.origin.rpartition(":")
    return (file, int(line)) if line.isdecimal() and len(line) < 10 else ("", 0)


@dataclass
class _Remains:
    tree: Section
    removed: list[Place] = field(default_factory=list)
    replaced: list[Place] = field(default_factory=list)
    """Where a stand-in keeps the structure, but not the user's numbers."""
    earlier: list[Section] = field(default_factory=list)
    """Kept alive, as loaded data is remembered by the identity of its section."""

    def is_sound(self, fault: Fault, rests_on: tuple[Place, ...]) -> bool:
        place = fault.place
        match place:
            case ("energy", _, *_):  # a term is not at fault for the lack of another
                rests_on = tuple(each for each in rests_on if each != ("energy",))
            case ("data", "transform", name, *_):
                rests_on = (*rests_on, *(("data", part, name) for part in PARTS))
        near = [place, *self._neighbours(place)]
        return not (_meet(near, self.removed + self.replaced) or _meet(rests_on, self.removed))

    def _neighbours(self, place: Place) -> Iterator[Place]:
        """What else decides whether the value at `place` is right."""
        yield (*place[:-1], "learn")
        groups: Any = []
        match place:
            case ("groups", name, *_):
                groups = [name]
            case ("energy", name, *_):
                given = (_at(self.tree, ("energy", name, key)) for key in ("group", "groups"))
                groups = next((each for each in given if isinstance(each, str | list)), "*")
            case ("data", "test", part, name, *_) | ("data", part, name, *_) if part in PARTS:
                groups = [name]
                yield "data", "transform", name
        for name in [groups] if isinstance(groups, str) else groups:
            root = _at(self.tree, ("groups", str(name), "of"))
            yield from (("groups", str(each), key) for each in (name, root) for key in SIZING)
            yield ("path",)
        match place:
            case ("data", "test", part, *below) if part in PARTS:
                yield "data", part, *below[:1]
            case ("data", "test", *_) | ("learning", "epochs"):
                yield from (("data", part) for part in PARTS)
            case (*_, "schedule"):
                yield from [("learning", "batch"), ("data", "test")]

    def set_aside(self, faults: list[Fault]) -> bool:
        """Whether anything is left to check."""
        before, gone, stood_in = self.tree, len(self.removed), list(self.replaced)
        self.earlier.append(before)
        for fault in faults:
            if any(fault.place[: len(place)] == place for place in self.removed[gone:]):
                continue
            is_mended = self._drop_sweeps(fault.place) or self._respell(fault)
            if not (is_mended or self._stand_in(fault.place, stood_in)):
                self._remove(fault)
        if self.tree is before:
            return False
        if _variants(self.tree) > MOST_RECHECKED_VARIANTS:
            self._drop_sweeps(("*",))
        return True

    def _drop_sweeps(self, place: Place) -> bool:
        """Those that are at fault, or that would put a faulty value back."""
        before, sweep = self.tree, _at(self.tree, ("sweep",))
        for name in sweep if isinstance(sweep, Section) and place else ():
            given = _at(sweep, (name, "set")) or []
            paths = [tuple(str(p).split(".")) for p in (given if type(given) is list else [given])]
            if sweep[name] is not None and _meet([place], [("sweep", name), *paths]):
                self._put(("sweep", name), None)
                for path in [("sweep", name), *paths]:
                    self._lose(path)
        return self.tree is not before

    def _respell(self, fault: Fault) -> bool:
        """Give a misspelt key the name that was suggested for it."""
        suggested = SUGGESTION.fullmatch(fault.message)
        if not (suggested and fault.place):
            return False
        above, key, meant = fault.place[:-1], str(fault.place[-1]), suggested[1]
        section = _at(self.tree, above)
        if not isinstance(section, Section) or key not in section or meant in section:
            return False
        if SequenceMatcher(a=key.lower(), b=meant).ratio() < LIKENESS:
            return False
        section = section.copy()
        section.put(meant, section.pop(key), section.origins[key])
        self._put(above, section)
        if above or meant not in SECTIONS:  # the guess may be wrong, so its value goes unjudged
            self.replaced.append((*above, meant))
        return True

    def _stand_in(self, place: Place, stood_in: list[Place]) -> bool:
        value: Any = ANY_ROWS
        match place:
            case ("data", part, _, *_) if part in PARTS:
                place = place[:3]
            case ("data", "test", part, _, *_) if part in PARTS:
                place = place[:4]
            case ("groups" | "energy", _, _, *below) if "init" in below:
                place = place[: 3 + below.index("init")]
                value = _at(self.tree, place)
                value = _only(value, Parameter.model_fields.keys() - {"init"})
            case _:
                return False
        if place in stood_in or _at(self.tree, place) is None:
            return False
        self._put(place, value)
        self.replaced.append(place)
        return True

    def _remove(self, fault: Fault) -> None:
        place, tree = fault.place[:0], self.tree
        for key in fault.place:
            if not (isinstance(tree, Section) and key in tree):
                break
            place, tree = (*place, key), tree[str(key)]
        is_stray = fault.message.startswith("unknown key")
        if len(place) > 1 and (is_stray or place[-1] == "type"):
            place = place[:-1]  # its other keys cannot be judged without this one
        elif is_stray and isinstance(tree, Section):  # it may be meant as any that is missing
            self.removed += [(key,) for key in SECTIONS if key not in self.tree]
        match fault.place:
            case ("groups" | "energy" as kind, name, *_) if _is_vital(place):
                self._put((kind, name), None)  # which also removes one that the model gives
                return self._lose((kind, name))
            case ("model", *_):
                place = place[:1]
            case ("data", "test", key, *_) if key not in PARTS:
                place = place[:2]
            case ("data", key, *_) if key not in (*PARTS, "test", "transform"):
                place = place[:1]  # with a default in its place, a source might start a download
        if place:
            section = _at(self.tree, place[:-1])
            self._put(place[:-1], _only(section, section.keys() - {place[-1]}))
            self._lose(place)

    def _lose(self, place: Place) -> None:
        self.removed += [place, ("groups",), ("energy",)] if place[0] == "model" else [place]

    def _put(self, place: Place, value: Any) -> None:
        for depth in reversed(range(len(place))):
            section, key = _at(self.tree, place[:depth]), str(place[depth])
            section = section.copy() if isinstance(section, Section) else Section(self.tree.origin)
            section.put(key, value, section.origins.get(key, section.origin))
            value = section
        self.tree = value


def _is_vital(place: Place) -> bool:
    """Whether its group or term cannot be judged without it."""
    match place:
        case ("energy", _, _) | ("energy", _, "parameters", _) | ("energy", _, "edges", *_):
            return True
    return len(place) < 3


def _variants(tree: Section) -> int:
    try:
        return math.prod(len(each.labels) for each in dimensions(tree) if each.paths)
    except SpecError:
        return 0


def _at(tree: Any, place: Place) -> Any:
    for key in place:
        tree = tree.get(str(key)) if isinstance(tree, Section) else None
    return tree


def _only(given: Any, keys: Any) -> Section:
    section = given.copy() if isinstance(given, Section) else Section()
    for key in section.keys() - keys:
        del section[key]
    return section


def _meet(places: Any, others: list[Place]) -> bool:
    """Whether one of `places` is, holds or lies within one of `others`. In them `*` is any key."""
    return any(
        all(a in (b, "*") for a, b in zip(place, other, strict=False))
        for place in places
        for other in others
    )
