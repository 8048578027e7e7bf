"""Parts of the reference, as plain text for a terminal."""

import re
import textwrap

from clengine.spec.reference.contents import Contents, Key, Section
from clengine.spec.reference.lookup import Found

WIDTH = 100
INDENT = "    "
HINT = """\
To see more, name a key or a type, as in `clengine help learning`, `clengine help learning.reset`
or `clengine help resistor`. `clengine --help` lists the commands."""


def overview(contents: Contents) -> str:
    keys = [_key(key.name, key) for key in contents.top.keys]
    return "\n\n".join(["A spec has these keys at its top level.", *keys, HINT])


def text(contents: Contents, found: list[Found]) -> str:
    # Many types inherit the same key, which is then printed once.
    paths: dict[Key, list[str]] = {}
    sections = []
    for each in found:
        if isinstance(each.part, Section):
            sections.append(_section(each.part, each.owner))
        elif each.owner == contents.top.title:
            paths[each.part] = [each.name]
        else:
            paths.setdefault(each.part, []).append(f"{each.owner.replace(' ', '_')}.{each.name}")
    if len(paths) == 1 and not sections:
        (key,) = paths
        sections = [_section(contents.sections[title]) for title in key.linked_titles]
    keys = [_key(", ".join(names), key) for key, names in paths.items()]
    return "\n\n".join(keys + sections)


def _section(section: Section, kind: str = "") -> str:
    title = f"{section.title} ({kind})" if kind else section.title
    blocks = [f"{title}\n{'-' * len(title)}", section.description]
    blocks += [_key(key.name, key) for key in section.keys]
    for choice in section.types:
        summary = choice.description.split("\n\n")[0]
        blocks.append(f"{choice.title}\n{_wrapped(summary, INDENT)}".strip())
    if section.types:
        blocks.append(f"`clengine help {section.types[0].title}` gives the options of one type.")
    return "\n\n".join(block for block in blocks if block)


def _key(name: str, key: Key) -> str:
    without_links = re.sub(r"\[([^][]+)\]\([^)]*\)", r"\1", key.holds)
    head = f"{name}: {without_links.replace('`', '')}"
    if key.is_required:
        head += " (required)"
    elif key.default:
        head += f" (default: {key.default})"
    return f"{_wrapped(head)}\n{_wrapped(key.meaning, INDENT)}".strip()


def _wrapped(paragraph: str, indent: str = "") -> str:
    return textwrap.fill(
        paragraph, WIDTH, initial_indent=indent, subsequent_indent=indent, break_on_hyphens=False
    )
