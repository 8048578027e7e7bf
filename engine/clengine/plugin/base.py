"""What all pluggable things share, and how a spec selects one."""

from collections.abc import Mapping
from typing import Any, ClassVar

from pydantic import ConfigDict, GetPydanticSchema, ValidationInfo
from pydantic_core import core_schema

from clengine.errors import PLUGIN_OPTION, unknown
from clengine.plugin.options import Options, invalid, untyped, written_as

Catalogue = Mapping[str, Mapping[str, type["Plugin"]]]
"""Every installed class, by kind and then by name."""


class Plugin(Options):
    """The base of all that a spec selects with `{type: name, option: ...}`.

    Each annotated field of a subclass is an option, which pydantic validates. `clengine help`
    prints the class's docstring, and the `description` of each option that is a `pydantic.Field`.

    While the engine derives equations, a `float` option is a sympy symbol, so that a new value
    needs no new compilation. You may do arithmetic on it, but you cannot branch on it.
    """

    # Otherwise the default in `a: float = 1` would stay an int, and get no symbol.
    model_config = ConfigDict(validate_default=True)

    kind: ClassVar[str]
    """What it is, such as a term or a rule. Each base class sets this."""
    type: str = ""


def select(kind: str, given: Any, info: ValidationInfo, default: str | None = None) -> Plugin:
    """Validate an entry of a spec by the plugin class that it names.

    Args:
        kind: The kind of class, such as `"term"`.
        given: A bare name, or a mapping with `type` and options.
        info: Its context is the catalogue of installed classes.
        default: The type of a mapping that names none.
    """
    catalogue: Catalogue = info.context or {}
    options = {"type": given} if isinstance(given, str) else given
    if not isinstance(options, dict):
        raise ValueError(f"expected a name or {{type: name, ...}}, not {given!r:.60}.")
    name = options.get("type", default)
    if name is None:
        available = ", ".join(sorted(catalogue[kind]))
        raise untyped(options, ["type"], f"'type' is required. Available: {available}.")
    if not isinstance(name, str) or name not in catalogue[kind]:
        place = () if isinstance(given, str) else ("type",)
        problem = f"{unknown(kind, name, catalogue[kind])} One of your own needs "
        raise invalid((place, PLUGIN_OPTION.between(problem, ".")))
    return catalogue[kind][name].model_validate(options | {"type": name}, context=catalogue)


def selected(kind: str, default: str | None = None) -> GetPydanticSchema:
    """Validates a field by the installed class that it names."""
    validator = core_schema.with_info_plain_validator_function(
        lambda given, info: select(kind, given, info, default)
    )
    return GetPydanticSchema(lambda *_: validator, written_as(kind).__get_pydantic_json_schema__)
