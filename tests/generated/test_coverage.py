"""Every key, choice and built-in type of the schema is drawn, or left out for a stated reason."""

from fnmatch import fnmatch

from checks import for_sweep
from generator import draw

import clengine

OF_FILES = "files are read before anything is planned; tests/plugin/test_files.py has them"
SAMPLED = "the reference draws nothing; tests/science/test_sampling.py compares with enumeration"
OF_MACHINES = "the reference lacks it; tests/science/test_boltzmann_learning.py has closed forms"
LEFT_OUT = {
    "Group values": SAMPLED,
    "integrator.gibbs *": SAMPLED,
    "Dynamics average": OF_MACHINES,
    "rule.contrastive_divergence *": OF_MACHINES,
    "File *": OF_FILES,
    "EdgeFile *": OF_FILES,
    "Selection *": OF_FILES,
    "SparseMatrix *": OF_FILES,
    "data_source.*mnist *": "it needs a download, and gives arrays",
    "data_source.cifar10 *": "it needs a download, and gives arrays",
    "data_source.digits *": "it is large, and gives arrays",
    "data_source.arrays type": "it is the default",
    "flow.gradient type": "it is the default",
    "Learning reset=initial": "it is the default",
    "Record evaluate=test": "it is the default",
    "data_source.arrays fitted": "it belongs to `from`",
    "Fitted *": "it belongs to `from`",
    "StoredStart *": "it needs an earlier result; tests/restoring/test_inheritance.py has it",
    "spec from": "it is applied to the text; tests/restoring/test_inheritance.py has it",
}


def choices(node):
    """The words that a key may have."""
    branches = node.get("anyOf", []) + ([node["items"]] if "items" in node else [])
    own = [*node.get("enum", []), *([node["const"]] if "const" in node else [])]
    return own + [word for branch in branches for word in choices(branch)]


def all_keys(owner, node):
    for key, entry in node.get("properties", {}).items():
        yield f"{owner} {key}"
        if key != "type":
            yield from (f"{owner} {key}={word}" for word in choices(entry))


def keys_in(value, node, owner, definitions):
    """Those that a value uses, in the terms of `all_keys`."""
    while "$ref" in node:
        owner = node["$ref"].rpartition("/")[2]
        node = definitions[owner]
    if f"{owner}.{value}" in definitions if isinstance(value, str) else False:  # a bare name
        yield f"{owner}.{value} type"
    for branch in (*node.get("anyOf", []), *node.get("allOf", []), node.get("else")):
        yield from keys_in(value, branch, owner, definitions) if branch else ()
    if isinstance(value, list) and "items" in node:
        for item in value:
            yield from keys_in(item, node["items"], owner, definitions)
    if not isinstance(value, dict):
        return
    if isinstance(each := node.get("additionalProperties"), dict):
        for item in value.values():
            yield from keys_in(item, each, owner, definitions)
    known = node.get("properties", {})
    is_of_this_type = value.get("type") in (None, known.get("type", {}).get("const"))
    if is_of_this_type and value.keys() <= known.keys():
        for key, item in value.items():
            yield f"{owner} {key}"
            yield from (f"{owner} {key}={word}" for word in choices(known[key]) if word == item)
            yield from keys_in(item, known[key], owner, definitions)


def test_the_generator_draws_every_key():
    schema = clengine.schema()
    definitions = schema["definitions"]
    wanted = set(all_keys("spec", schema))
    for owner, node in definitions.items():
        # A parameter is a bare value or, second, a mapping of its own keys.
        wanted |= set(all_keys(owner, node["anyOf"][1] if owner == "parameter" else node))
    specs = [draw(seed, always=["model"] * (seed % 5 == 0)) for seed in range(600)]
    # Some keys need several features at once, which chance alone seldom brings together.
    for rare in (["components", "fields", "stretch"], ["classes", "stop", "test", "validation"]):
        specs += [draw(seed, always=rare) for seed in range(100)]
    specs.append(for_sweep(0))
    drawn = {key for spec in specs for key in keys_in(spec, schema, "spec", definitions)}
    missing = wanted - drawn
    assert not {key for key in missing if not any(fnmatch(key, known) for known in LEFT_OUT)}
    assert not {known for known in LEFT_OUT if not any(fnmatch(key, known) for key in missing)}


def test_a_seed_always_gives_the_same_spec():
    assert draw(7) == draw(7) != draw(8)
