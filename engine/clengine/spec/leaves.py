"""Going through the texts and arrays of a spec. Its plain numbers, often millions, are skipped."""

from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from clengine.errors import Place
from clengine.spec.tree import Section

Leaf = str | np.ndarray
VISITED = (Section, list, str, np.ndarray)


def leaves(tree: Any, place: Place = ()) -> Iterator[tuple[Place, Leaf]]:
    if isinstance(tree, Leaf):
        yield place, tree
    elif isinstance(tree, Section | list):
        children = tree.items() if isinstance(tree, Section) else enumerate(tree)
        for key, child in children:
            if isinstance(child, VISITED):
                yield from leaves(child, (*place, key))


def with_texts(tree: Any, change: Callable[[Place, str], Any], place: Place = ()) -> Any:
    """A copy with `change(place, text)` for each text. Every key keeps its origin."""
    if isinstance(tree, str):
        return change(place, tree)
    if not isinstance(tree, Section | list):
        return tree
    changed: Any = tree.copy()
    children = tree.items() if isinstance(tree, Section) else enumerate(tree)
    for key, child in children:
        if isinstance(child, VISITED):
            changed[key] = with_texts(child, change, (*place, key))
    return changed


def value_at(tree: Any, place: Place) -> Any:
    """None if there is no such place."""
    for key in place:
        if isinstance(tree, list) and isinstance(key, int) and key < len(tree):
            tree = tree[key]
        elif isinstance(tree, dict):
            tree = tree.get(key)
        else:
            return None
    return tree
