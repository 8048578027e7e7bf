"""The whole reference, as a page of the manual."""

from clengine.spec.reference.contents import Contents, Key, Section

OPENING = """\
# Spec reference

<!-- Do not edit. `clengine help --markdown > docs/reference.md` writes this page. -->

This page lists every key and type that a spec can use. [The spec](spec.md) explains how to write
one. `clengine help learning`, `clengine help learning.reset` or `clengine help resistor` prints one
part of it in a terminal, and also knows the types of your plugins.

A spec has these keys at its top level:"""


def page(contents: Contents) -> str:
    blocks = [OPENING, _table(contents.top)]
    for section in contents.sections.values():
        blocks += [f"## {section.title}", section.description, _table(section)]
        for choice in section.types:
            blocks += [f"### `{choice.title}`", choice.description, _table(choice)]
    return "\n\n".join(block for block in blocks if block)


def _table(section: Section) -> str:
    if not section.keys:
        return ""
    rows = [f"| `{k.name}` | {k.holds} | {_default(k)} | {k.meaning} |" for k in section.keys]
    return "\n".join(["| key | holds | default | meaning |", "|---|---|---|---|", *rows])


def _default(key: Key) -> str:
    if key.is_required:
        return "required"
    return f"`{key.default}`" if key.default else ""
