"""YAML text to a tree and back.

PyYAML does the parsing. The tree is built from its events, which keeps line numbers, follows
YAML 1.2 (`1e-3` is a number; `no` and `010` are what they look like) and changes no loader
that other code uses.
"""

import hashlib
import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from pydantic import BaseModel

from clengine.errors import SpecError
from clengine.plugin.options import Text, composed, resolve
from clengine.plugin.values import OMITTED, TIE, Parameter
from clengine.spec.tree import DEEPEST, Section

MOST_BYTES = 20_000_000
MOST_NODES = 2_000_000
LARGEST_STORED_ARRAY = 100_000

BACKSLASHES = "Write a Windows path with / for \\, or put it in single quotes."
HINTS = {
    "start any token": "Indent with spaces, not tabs, and quote text that starts with ` or @.",
    "nesting depth": f"A spec may be nested {DEEPEST} deep.",
    "escape": BACKSLASHES,
    "hexdecimal": BACKSLASHES,
    "mapping values": "Check the indentation, and that a plain space follows each key's colon.",
}
SCALARS: list[tuple[re.Pattern[str], Callable[[str], Any]]] = [
    (re.compile(r"[-+]?[0-9](_?[0-9]){0,40}"), int),
    (re.compile(r"[-+]?(\.[0-9]+|[0-9](_?[0-9])*(\.[0-9]*)?)([eE][-+]?[0-9]+)?"), float),
    (re.compile(r"[-+]?\.(inf|nan)", re.I), lambda text: float(text.replace(".", ""))),
    (re.compile("true|false", re.I), lambda text: text.lower() == "true"),
    (re.compile("null|~|", re.I), lambda text: None),
]


def read(source: bytes | str, origin: Callable[[int], str], folder: Path) -> Any:
    """The tree of one document. `origin` names a line, and paths are relative to `folder`."""
    if len(source) > MOST_BYTES:
        message = f"a spec may have {MOST_BYTES:,} bytes. Put large arrays in .npy files."
        raise SpecError(message, origin=origin(1))
    return _read(source, origin, folder, MOST_NODES)


def read_stored(source: str) -> Any:
    """The spec in a result. One from Python may be of any size, but it has no aliases."""
    return _read(source, lambda _: "the spec in the result", Path.cwd(), len(source))


def _read(source: bytes | str, origin: Callable[[int], str], folder: Path, most_nodes: int) -> Any:
    try:
        return _Builder(yaml.parse(source, yaml.CSafeLoader), origin, folder, most_nodes).document()
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        begun = f" ({error.context} in line {m.line + 1})" if (m := error.context_mark) else ""
        hint = "".join(f" {text}" for words, text in HINTS.items() if words in str(error.problem))
        raise SpecError(f"{error.problem}{begun}.{hint}", origin=origin(line)) from None
    except yaml.reader.ReaderError as error:
        encoded = source if isinstance(source, bytes) else source.encode()
        line = encoded.count(b"\n", 0, error.position) + 1
        message = f"this is not UTF-8 text ({error.reason}). Save the file as UTF-8."
        raise SpecError(message, origin=origin(line)) from None
    except (yaml.YAMLError, UnicodeError):
        raise SpecError("this is not UTF-8 text.", origin=origin(1)) from None


class _Builder:
    def __init__(
        self, events: Iterator[Any], origin: Callable[[int], str], folder: Path, most_nodes: int
    ) -> None:
        self.events, self.origin, self.folder, self.most_nodes = events, origin, folder, most_nodes
        self.anchors: dict[str, tuple[Any, int, int]] = {}
        self.nodes = 0
        self.deepest = 0

    def document(self) -> Any:
        trees = []
        for event in self.events:
            if isinstance(event, yaml.NodeEvent):
                trees.append(self.node(event, 0))
                if len(trees) > 1 and trees[-1] is not None:
                    raise self.fault(event, "a spec is one document. Remove the '---' above.")
        return trees[0] if trees else None

    def node(self, event: Any, depth: int) -> Any:
        if isinstance(event, yaml.AliasEvent):
            if event.anchor not in self.anchors:
                raise self.fault(event, f"no anchor &{event.anchor} is complete above this line.")
            tree, nodes, height = self.anchors[event.anchor]
            self.count(event, nodes, depth + height)
            return tree
        if event.tag:
            raise self.fault(event, f"a spec is plain data, with no tag such as {event.tag}.")
        nodes, deepest, self.deepest = self.nodes, self.deepest, 0
        self.count(event, 1, depth)
        if isinstance(event, yaml.ScalarEvent):
            tree = self.scalar(event)
        elif isinstance(event, yaml.SequenceStartEvent):
            tree = [self.node(item, depth + 1) for item in self.children()]
        else:
            tree = self.section(event, depth + 1)
        if event.anchor:
            self.anchors[event.anchor] = tree, self.nodes - nodes, self.deepest - depth
        self.deepest = max(self.deepest, deepest)
        return tree

    def count(self, event: Any, nodes: int, depth: int) -> None:
        self.nodes += nodes
        self.deepest = max(self.deepest, depth)
        if depth > DEEPEST:
            raise self.fault(event, f"a spec may be nested {DEEPEST} deep.")
        if self.nodes > self.most_nodes:
            raise self.fault(
                event, f"a spec may have {self.most_nodes:,} values, aliases expanded."
            )

    def children(self) -> Iterator[Any]:
        while not isinstance(event := next(self.events), yaml.CollectionEndEvent):
            yield event

    def scalar(self, event: Any) -> Any:
        for pattern, convert in () if event.style else SCALARS:
            if pattern.fullmatch(event.value):
                return convert(event.value)
        return Text.of(event.value, self.folder)

    def section(self, start: Any, depth: int) -> Section:
        section = Section(self.where(start))
        written: dict[str, str] = {}
        for event in self.children():
            if not isinstance(event, yaml.ScalarEvent):
                raise self.fault(event, "a key must be a name.")
            key, value = composed(event.value), self.node(next(self.events), depth)
            if key in written:
                raise self.fault(event, f"the key {key!r} is repeated. See {written[key]}.")
            written[key] = self.where(event)
            if key != "<<":
                section.put(key, value, written[key])
                continue
            for base in value if isinstance(value, list) else [value]:
                if not isinstance(base, Section):
                    raise self.fault(event, "'<<' merges keys and values, such as *anchor.")
                for name in (name for name in base if name not in section):
                    section.put(name, base[name], base.origins[name])
        return section

    def where(self, event: Any) -> str:
        return self.origin(event.start_mark.line + 1)

    def fault(self, event: Any, message: str) -> SpecError:
        return SpecError(message, origin=self.where(event))


class _Dumper(yaml.CSafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _represent_text(dumper: Any, text: str) -> Any:
    ambiguous = any(pattern.fullmatch(text) for pattern, _ in SCALARS)
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, '"' if ambiguous else None)


_Dumper.add_representer(str, _represent_text)


def write(tree: Any) -> str:
    """Text that `read` turns into the same tree from any folder, but for very large arrays."""
    options: dict[str, Any] = {"sort_keys": False, "default_flow_style": None, "width": 100}
    return yaml.dump(plain(tree), Dumper=_Dumper, allow_unicode=True, **options)


def omitted(array: np.ndarray) -> str:
    """What a stored spec has in place of a large array."""
    entries = array.astype(str) if array.dtype == object else array  # not their addresses
    digest = hashlib.sha256(np.ascontiguousarray(entries).data).hexdigest()
    return f"{OMITTED} of shape {array.shape}, sha256 {digest}"


def plain(tree: Any) -> Any:
    if isinstance(tree, Parameter) and tree.same_as is not None:
        return {key: plain(value) for key, value in tree if key in TIE and value is not None}
    if isinstance(tree, BaseModel):
        fields = type(tree).model_fields
        return {
            fields[name].alias or name: plain(value)
            for name, value in tree
            if value is not None or fields[name].default is not None
        }
    if isinstance(tree, dict):
        return {str(key): plain(value) for key, value in tree.items()}
    if isinstance(tree, list):
        return [plain(item) for item in tree]
    if isinstance(tree, np.ndarray):
        return tree.tolist() if tree.size <= LARGEST_STORED_ARRAY else omitted(tree)
    if isinstance(tree, Path) or (isinstance(tree, Text) and tree.is_path):
        return str(resolve(tree).resolve())
    return str(tree) if isinstance(tree, str) else tree
