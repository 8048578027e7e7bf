"""The building blocks of a spec: strict option sets, and the types of their fields."""

import re
import unicodedata
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    PlainValidator,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    WithJsonSchema,
    field_validator,
    model_validator,
)
from pydantic_core import InitErrorDetails, PydanticCustomError

from clengine.errors import Place, SpecError, nearest, unknown
from clengine.formula.parse import parse_update, parse_with_vectors

LONGEST_NAME = 84
NAME = re.compile(r"(\w|[^\x00-\xa0\ud800-\udfff])[^\x00-\x1f\x7f./\\=\ud800-\udfff]*(?<!\s)")
WRITTEN_AS = "x-written-as"


class Text(str):
    """A string from a spec file, which knows the folder that a path in it is relative to."""

    folder: Path
    written: str
    """As it was spelt, which matters in a path."""
    is_path = False

    @classmethod
    def of(cls, written: str, folder: Path) -> Self:
        text = cls(composed(written))
        text.written, text.folder = written, folder
        return text


def composed(text: str) -> str:
    """With each accent joined to its letter, as netCDF stores a name."""
    return unicodedata.normalize("NFC", text)


class Options(BaseModel):
    """A frozen set of typed options that refuses unknown keys and suggests the nearest."""

    model_config = ConfigDict(
        strict=True,
        frozen=True,
        extra="forbid",
        allow_inf_nan=False,
        arbitrary_types_allowed=True,
        defer_build=True,
    )

    @model_validator(mode="wrap")
    @classmethod
    def _suggest_keys(cls, given: Any, handler: ValidatorFunctionWrapHandler) -> Self:
        try:
            return handler(given)
        except ValidationError as error:
            found = error.errors()
        # A key that is missing because it is misspelt is one mistake, not two.
        strays = [e["loc"][-1] for e in found if e["type"] == "extra_forbidden"]
        meant = {(nearest(key, _keys(cls)),) for key in strays}
        kept = (e for e in found if e["type"] != "missing" or e["loc"] not in meant)
        raise invalid(*((e["loc"], _explain(cls, e)) for e in kept))

    @field_validator("*")
    @classmethod
    def _complete_from_default(cls, value: Any, info: ValidationInfo) -> Any:
        """`w: {rate: 0.1}` keeps the rest of the default that its term declares for `w`."""
        default = cls.model_fields[str(info.field_name)].default
        if isinstance(value, Options) and type(default) is type(value):
            given = {key: getattr(value, key) for key in value.model_fields_set}
            return default.model_copy(update=given)
        return value


def float_options(options: Options) -> dict[str, float]:
    """Those that become symbols while equations are derived."""
    return {key: value for key, value in options if isinstance(value, float)}


def invalid(*faults: tuple[Place, str]) -> ValidationError:
    """An error that pydantic reports at the given places below the field being validated."""
    details = [
        InitErrorDetails(
            type=PydanticCustomError("explained", "{text}", {"text": text}), loc=place, input=None
        )
        for place, text in faults
    ]
    return ValidationError.from_exception_data("spec", details)


def written_as(form: str) -> WithJsonSchema:
    """Stands for one of the definitions in `spec/json_schema.py`, such as `value` or `term`."""
    return WithJsonSchema({WRITTEN_AS: form})


def one_or_list(item: Any) -> BeforeValidator:
    """Annotates a list of `item`, of which a single one may be written without brackets."""
    return BeforeValidator(
        lambda given: given if isinstance(given, list) else [given], item | list[item]
    )


def _keys(options: type[Options]) -> list[str]:
    return [field.alias or name for name, field in options.model_fields.items()]


def untyped(given: dict[str, Any], keys: list[str], otherwise: str) -> Exception:
    """The error for a mapping that has none of the `keys` that would say what it is."""
    for key in given:
        if key not in keys and nearest(key, keys):
            return invalid(((key,), unknown("key", key, keys)))
    return ValueError(otherwise)


def _explain(options: type[Options], error: Any) -> str:
    given = error["input"]
    match error["type"]:
        case "explained":  # the text as it was given, which may be `Worded`
            return error["ctx"]["text"]
        case "value_error":
            return str(error["ctx"]["error"])
        case "extra_forbidden" | "invalid_key":
            key = str(error["loc"][-1])
            if given is None and ":" in key:
                return "put a space after the colon."
            if given is None and not key.isidentifier():
                return (
                    f"{key!r} was read as a key, as a comma inside {{...}} ends the value before "
                    "it. Write decimals with a point, and put a formula in quotes."
                )
            return unknown("key", key, _keys(options))
        case "string_type" if isinstance(given, int | float):
            return f"expected a name. Put {given} in quotes."
        case "bool_type":
            return f"expected true or false, not {given!r:.60}."
        case "missing":
            return "this key is required."
        case "literal_error":
            return unknown("choice", given, re.findall("'([^']*)'", error["ctx"]["expected"]))
        case "model_type" | "dict_type":
            return f"expected keys and values, not {given!r:.60}."
    return f"{error['msg'].replace('Input should', 'should')}, not {given!r:.60}."


def _whole(given: Any) -> Any:
    return int(given) if isinstance(given, float) and given.is_integer() else given


def _name(text: str) -> str:
    # netCDF takes 256 bytes, and a variable is named after a term, a group and a parameter.
    is_short = len(text) <= 64 and len(text.encode(errors="replace")) <= LONGEST_NAME
    if not (is_short and NAME.fullmatch(text)):
        raise ValueError(
            f"{text!r:.80} cannot be a name. Start with a letter or a digit, use at most 64 "
            f"characters or {LONGEST_NAME} bytes, and leave out . / \\ and =."
        )
    return str(text)


def _formula(given: Any, parse: Callable[[str], object] = parse_with_vectors) -> str:
    if isinstance(given, bool) or not isinstance(given, str | int | float):
        raise ValueError(f"expected a formula, not {given!r:.60}.")
    try:
        parse(str(given))
    except SpecError as error:
        raise ValueError(str(error)) from None
    return str(given)


def _path(given: Any) -> Path:
    if not isinstance(given, str | Path) or "\0" in str(given):
        raise ValueError(f"expected a path, not {given!r:.60}.")
    if isinstance(given, Text):
        given.is_path = True
    return resolve(given)


def resolve(path: str | Path) -> Path:
    folder, path = (path.folder, path.written) if isinstance(path, Text) else (Path.cwd(), path)
    return folder / (Path(path).expanduser() if str(path).startswith("~/") else path)


Whole = Annotated[int, BeforeValidator(_whole), Field(ge=0, lt=2**63)]
Count = Annotated[Whole, Field(ge=1)]
Positive = Annotated[float, Field(gt=0)]
Name = Annotated[str, AfterValidator(_name)]
Formula = Annotated[str, PlainValidator(lambda given: _formula(given)), written_as("formula")]
UpdateFormula = Annotated[
    str, PlainValidator(lambda given: _formula(given, parse_update)), written_as("formula")
]
SpecPath = Annotated[Path, PlainValidator(_path, str)]
