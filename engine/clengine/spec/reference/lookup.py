"""Finding the keys and types that a name or a dotted path stands for."""

from collections.abc import Iterable
from dataclasses import dataclass

from clengine.errors import SpecError, Worded, nearest, unknown
from clengine.spec.reference.contents import Contents, Key, Section


@dataclass(frozen=True)
class Found:
    part: Key | Section
    owner: str = ""
    """The title of the section that has this key, or that offers this type."""

    @property
    def name(self) -> str:
        """As it is typed in a path."""
        name = self.part.name if isinstance(self.part, Key) else self.part.title
        return name.replace(" ", "_")


def lookup(contents: Contents, topic: str) -> list[Found]:
    """All that `topic` names. It is a path such as `learning.rule.beta`, or any end of one."""
    first, *rest = topic.replace(" ", "_").split(".")
    found = _anywhere(contents, first)
    for place, name in enumerate(rest):
        inside = _inside(contents, found)
        if matches := [each for each in inside if each.name == name]:
            found = matches
        elif _has_named_entries(found) and place < len(rest) - 1:
            # The user's own name, as `hidden` is in `groups.hidden.size`.
            found = [Found(section) for section in _held(contents, found)]
        elif inside:
            raise SpecError(unknown("key or type", name, {each.name for each in inside}))
        else:
            raise SpecError(f"{found[0].name!r} has no keys, so {name!r} cannot follow it.")
    return found


def _anywhere(contents: Contents, name: str) -> list[Found]:
    top = _members([contents.top])
    sections = contents.sections.values()
    others = [Found(section) for section in sections] + _members(sections)
    # `groups` is also a key of many terms, and it is the top one that a reader means.
    for candidates in (top, others):
        if matches := [each for each in candidates if each.name == name]:
            return matches
    close = nearest(name, (each.name for each in top + others))
    suggestion = f" Did you mean {close!r}?" if close else ""
    advice = Worded.of(
        "`clengine plugins` lists the types, and one of your own needs --plugin. For a command, "
        "write `clengine COMMAND --help`.",
        "clengine.plugins() lists the types, and one of your own needs 'plugins'.",
    )
    raise SpecError(advice.between(f"unknown key or type {name!r}.{suggestion} "))


def _inside(contents: Contents, found: list[Found]) -> list[Found]:
    """What may come next in a path."""
    sections = [each.part for each in found if isinstance(each.part, Section)]
    return _members(dict.fromkeys(sections + _held(contents, found)))


def _held(contents: Contents, found: list[Found]) -> list[Section]:
    keys = [each.part for each in found if isinstance(each.part, Key)]
    return [contents.sections[title] for key in keys for title in key.linked_titles]


def _has_named_entries(found: list[Found]) -> bool:
    return any(isinstance(each.part, Key) and each.part.has_named_entries for each in found)


def _members(sections: Iterable[Section]) -> list[Found]:
    """The keys and types of these sections, and the keys of those types."""
    members = []
    for section in sections:
        members += [Found(key, section.title) for key in section.keys]
        members += [Found(choice, section.title) for choice in section.types]
        members += _members(section.types)
    return members
