"""From a part of the tree to typed options, with a fault for each thing that is wrong."""

from typing import Any, TypeVar

from pydantic import ValidationError
from pydantic_core import ErrorDetails

from clengine.errors import Fault, SpecError
from clengine.plugin.base import Catalogue
from clengine.plugin.options import Options

T = TypeVar("T", bound=Options)


def validate(options: type[T], tree: Any, catalogue: Catalogue | None = None) -> T:
    try:
        return options.model_validate(tree, context=catalogue)
    except ValidationError as error:
        faults = (
            Fault(_message(e), tuple(key for key in e["loc"] if key != "[key]"))
            for e in error.errors()
        )
        raise SpecError.of(faults) from None


def _message(error: ErrorDetails) -> str:
    """The text that `invalid` was given may be worded for each caller, and pydantic's is not."""
    return error["ctx"]["text"] if error["type"] == "explained" else error["msg"]


def without_removed(given: Any) -> Any:
    """An entry is removed by setting it to null."""
    if not isinstance(given, dict):
        return given
    return {name: entry for name, entry in given.items() if entry is not None}
