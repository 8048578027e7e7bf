"""The JSON Schema of a spec, for editors and the manual.

It requires no key, since a spec may be laid over another one or over a model.
"""

from typing import Any

from pydantic.json_schema import GenerateJsonSchema, models_json_schema

from clengine.plugin.base import Catalogue, Plugin
from clengine.plugin.fields import EdgesOfTerm
from clengine.plugin.options import WRITTEN_AS, Options
from clengine.plugin.sources import HeldOut
from clengine.plugin.sparse import SparseMatrix
from clengine.plugin.terms import EdgeFile
from clengine.plugin.values import DISTANCE, File, InitialDistance, Normal, Parameter, Uniform
from clengine.spec.load import ModelChoice, StoredStart
from clengine.spec.schema import Spec
from clengine.spec.sweep import SweepChoice
from clengine.spec.yaml_text import plain

Json = dict[str, Any]
NULL = {"type": "null"}
VALUE_FORMS = (Normal, Uniform, File, SparseMatrix)
BOUNDS = {"ge": "minimum", "gt": "exclusiveMinimum", "le": "maximum", "lt": "exclusiveMaximum"}


class _Generator(GenerateJsonSchema):
    def encode_default(self, dft: Any) -> Any:
        if not isinstance(dft, Options):
            return super().encode_default(plain(dft))
        shown = dft.model_fields_set | {"type"}
        return {key: self.encode_default(value) for key, value in dft if key in shown}

    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> Json:
        return {}  # an option of a type that only Python has

    def sort(self, value: Json, parent_key: str | None = None) -> Json:
        return value


def json_schema(catalogue: Catalogue) -> Json:
    plugins = [each for types in catalogue.values() for each in types.values()]
    kinds: list[Any] = [next(c for c in each.__mro__ if "kind" in vars(c)) for each in plugins]
    own: list[type[Options]] = [
        Spec,
        StoredStart,
        ModelChoice,
        SweepChoice,
        Parameter,
        HeldOut,
        EdgeFile,
        EdgesOfTerm,
        InitialDistance,
        *VALUE_FORMS,
    ]
    references, generated = models_json_schema(
        [(each, "validation") for each in (*own, *kinds, *plugins)], schema_generator=_Generator
    )
    homes = {each: found["$ref"].rpartition("/")[2] for (each, _), found in references.items()}
    aliases = {homes[Parameter]: "parameter"} | {homes[each]: each.kind for each in kinds}
    defs = {name: _tidied(each, aliases) for name, each in generated["$defs"].items()}
    spec, model, sweep = (defs.pop(homes[each]) for each in (Spec, ModelChoice, SweepChoice))
    spec["properties"] |= model["properties"] | sweep["properties"]
    spec["properties"]["from"] = {
        "anyOf": [{"type": "string"}, _ref(homes[StoredStart])],
        "description": "Another spec, or a result, to start from. This spec changes it key by key.",
    }
    fields = spec["properties"]["fields"]["anyOf"][0]
    fields["additionalProperties"] = {"anyOf": [{"type": "string"}, _ref("field"), NULL]}
    for key in ("groups", "energy", "sweep"):
        entries = spec["properties"][key]
        entries["additionalProperties"] = _or_null(entries["additionalProperties"])
        entries.pop("minLength", None)
    for key in ("from", "model", "sweep"):
        spec["properties"][key] = _or_null(spec["properties"][key])
    numbers = {"type": ["number", "array"], "items": _ref("numbers")}
    node = {"type": ["number", "string"]}
    parameter = defs[homes[Parameter]]
    beside = {key: each for key, each in parameter["properties"].items() if key != "init"}
    forms = [defs[homes[each]] for each in (*VALUE_FORMS, InitialDistance)]
    defs |= {
        "numbers": numbers,
        "formula": {"type": ["string", "number"]},
        "value": {"anyOf": [_ref("numbers"), *(_ref(homes[each]) for each in VALUE_FORMS)]},
        "init": {"anyOf": [_ref("value"), {"const": DISTANCE}, _ref(homes[InitialDistance])]},
        "parameter": {
            "anyOf": [
                _ref("numbers"),
                parameter,
                {"const": DISTANCE},
                *(form | {"properties": form["properties"] | beside} for form in forms),
            ]
        },
        "initial": {"anyOf": [_ref("value"), {"const": "forward"}]},
        "held_out": _ref(homes[HeldOut]),
        "field_edges": {"anyOf": [_ref("edges"), _ref(homes[EdgesOfTerm])]},
        "edges": {
            "anyOf": [
                {"type": "array", "items": {"type": "array", "items": node}},
                _ref(homes[EdgeFile]),
                _ref("graph"),
                _ref(homes[SparseMatrix]),
            ]
        },
        # JSON has no infinity, so an editor may pass one on as its text.
        "bound": {
            "type": ["number", "null", "string", "array"],
            "pattern": r"^[-+]?\.(inf|Inf|INF)$",
            "items": _ref("bound"),
        },
        "bounds": {
            "type": "array",
            "items": {"anyOf": [_ref("bound"), _ref("value")]},
            "minItems": 2,
            "maxItems": 2,
        },
    }
    for kind, types in catalogue.items():
        options = {name: _plugin(name, each, defs[homes[each]]) for name, each in types.items()}
        defs |= _choice(kind, options)
    for home in (*aliases, *(homes[each] for each in plugins), "Distribution"):
        defs.pop(home, None)
    head = {"$schema": "http://json-schema.org/draft-07/schema#", "title": "clengine spec"}
    return head | spec | {"description": "One experiment.", "definitions": defs}


def _plugin(name: str, declared: type[Plugin], schema: Json) -> Json:
    description = schema.get("description", "")
    if energy := getattr(declared, "energy", None):
        description += f"\n\nThe energy of one element is `{energy}`."
    properties = schema["properties"] | {"type": {"const": name}}
    return schema | {"description": description.strip(), "properties": properties}


def _choice(kind: str, options: dict[str, Json]) -> Json:
    """A bare name, or options with a `type`. Without one they may be those of any type."""
    references = {name: _ref(f"{kind}.{name}") for name in options}
    names = [{"const": name, "description": each["description"]} for name, each in options.items()]
    cases = [
        {"if": {"properties": {"type": {"const": name}}}, "then": reference}
        for name, reference in references.items()
    ]
    typed = {"properties": {"type": {"anyOf": names}}, "allOf": cases}
    choice = {
        "type": "object",
        "if": {"required": ["type"]},
        "then": typed,
        "else": {"anyOf": list(references.values())},
    }
    return {_key(kind): {"anyOf": [*names, choice]}} | {
        _key(f"{kind}.{n}"): o for n, o in options.items()
    }


def _tidied(schema: Any, aliases: dict[str, str]) -> Any:
    """pydantic's schema in draft 7, which editors read, with our own forms filled in."""
    if isinstance(schema, list):
        return [_tidied(each, aliases) for each in schema]
    if not isinstance(schema, dict):
        return schema
    tidy: Json = {}
    for key, value in schema.items():
        if key in ("$ref", WRITTEN_AS):
            name = value.rpartition("/")[2]
            tidy["allOf"] = [_ref(aliases.get(name, name))]  # a $ref would hide its siblings
        elif key == "properties":
            tidy["properties"] = {name: _tidied(each, aliases) for name, each in value.items()}
        elif key not in ("title", "required"):
            tidy[BOUNDS.get(key) or key] = value if key == "default" else _tidied(value, aliases)
    return tidy


def _or_null(schema: Json) -> Json:
    inner = {key: value for key, value in schema.items() if key != "description"}
    return {key: schema[key] for key in schema.keys() - inner.keys()} | {"anyOf": [inner, NULL]}


def _ref(name: str) -> Json:
    return {"$ref": f"#/definitions/{_key(name)}"}


def _key(name: str) -> str:
    return name.replace(" ", "_")
