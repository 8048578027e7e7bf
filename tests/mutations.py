"""Small real specs, and random damage to their text, their structure and their formulas."""

import copy
import re
from functools import cache
from pathlib import Path

from clengine.plugin import Files
from clengine.spec import yaml_text
from clengine.spec.load import read_tree

SPECS = Path(__file__).parents[1] / "specs"
# No data source that downloads is among these specs or their words.
NAMES = [
    "xor",
    "gains",
    "iris",
    "lagrange",
    "lagrange_echo",
    "delayed_xor",
    "oscillators",
    "oscillating",
    "springs",
    "sigma_pi",
    "boltzmann_soft",
    "lotka_volterra",
    "winner_take_all",
    "annealing",
]
NUMBERS = [0, 1, 2, 3, -1, 0.5, 1e-300, 1e300, 2**31, 2**63, 10**30, float("nan"), float("inf")]
ODD = [None, True, "", " ", "a.b", "0:2", "隠れ", "\0", "v", "absent.csv", [], {}, [[]], [None, 1]]
MORE = [
    "from",
    "model",
    "sweep",
    "set",
    "values",
    "count",
    "seed",
    "name",
    "dtype",
    "float32",
    "metrics",
    "loss",
    "score",
    "shape",
    "of",
    "units",
    "components",
    "edges",
    "diagonal",
    "shared",
    "schedule",
    "bounds",
    "quantum",
    "mismatch",
    "update_quantum",
    "fitted",
    "test",
    "fraction",
    "transform",
    "forward",
    "fresh",
    "pattern",
    "previous",
    "relu",
    "hard_sigmoid",
    "heun",
    "tsit5",
    "newton",
    "verlet",
    "block_descent",
    "rate",
    "temperature",
    "adam",
    "alternating",
    "continual_propagation",
    "projection",
    "ring",
    "random",
    "lattice",
    "layered",
    "resistive",
    "predictive_coding",
    "xy",
    "patterns",
    "stride",
    "evaluate",
    "train",
    "file",
    "scale",
]
MARKS = [*"{}[],:-#&*!|>'\"%@`?\t\n\\", ": ", "- ", "---\n", "<<: ", "*random", "\ufeff", "\u2028"]
FUNCTIONS = (
    "sin cos tan asin atan sinh tanh atanh exp log log1p sqrt erf sigmoid abs sign floor norm"
)


@cache
def trees():
    found = [yaml_text.plain(read_tree(SPECS / f"{n}.yaml", Files(), None)) for n in NAMES]
    for tree in found:
        tree.pop("record", None)
        tree["sweep"] = {"d": {"set": "dynamics.duration", "values": [1]}}
        tree.get("learning", {})["epochs"] = 1
        for place, value in list(places(tree)):
            if place[-1] == "file":
                at(tree, place[:-1])["file"] = str(SPECS / value)
    return found


def places(tree, above=()):
    for key, item in tree.items() if isinstance(tree, dict) else enumerate(tree[:2]):
        yield (*above, key), item
        if isinstance(item, dict | list):
            yield from places(item, (*above, key))


def at(tree, place):
    for key in place:
        tree = tree[key]
    return tree


@cache
def parts():
    return [each for tree in trees() for each in places(tree)]


def with_damaged_structure(random):
    tree = copy.deepcopy(random.choice(trees()))
    for _ in range(random.choice([1, 1, 2, 4])):
        place, old = random.choice(list(places(tree)))
        section, key = at(tree, place[:-1]), place[-1]
        other, part = random.choice(parts())
        akin = [value for where, value in parts() if where[-1] == key] or [part]
        word = random.choice([random.choice(MORE), str(other[-1]), str(key)[1:]])
        junk = random.choice([word, part, *(random.choice(each) for each in (NUMBERS, ODD, akin))])
        match random.randrange(5):
            case 0:
                del section[key]
            case 1 if isinstance(section, dict):
                section[word] = section.pop(key)
            case 2 if isinstance(old, dict):
                old[word] = copy.deepcopy(junk)
            case _:
                section[key] = copy.deepcopy(junk)
    return yaml_text.write(tree)


def with_damaged_text(random):
    pieces = re.findall(r"\w+|\W", yaml_text.write(random.choice(trees())))
    for _ in range(random.choice([1, 1, 2, 4])):
        start = random.randrange(len(pieces))
        new = random.choice(random.choice([MARKS, MORE, pieces, [""], NUMBERS]))
        pieces[start : start + random.choice([0, 1, 1, 3])] = [str(new)]
    return "".join(pieces)


def formula(random, names, depth=4):
    def inner():
        return formula(random, names, depth - 1)

    match random.randrange(8) if depth else 0:
        case 0 | 1:
            return random.choice([*names * 4, "0", "1", "-2", "0.5", "3", "999", "1e308", "1e-320"])
        case 2 | 3:
            return f"{random.choice(FUNCTIONS.split())}({inner()})"
        case 4:
            name, count = random.choice([("max", 2), ("min", 2), ("clip", 3), ("where", 3)])
            return f"{name}({', '.join(inner() for _ in range(count))})"
    return f"({inner()} {random.choice(['**', '**', '//', *'++--***/%<'])} {inner()})"


def with_a_random_formula(random):
    tree = copy.deepcopy(trees()[0])
    tree["dynamics"]["integrator"] = random.choice(["euler", "newton", "block_descent"])
    tree["record"] = {"trajectories": "none"}
    k = random.choice([{"init": 0.5, "learn": True}, 0, 1, -2, 0.5, 2e9])
    term = {"parameters": {"k": k}}
    match random.randrange(7):
        case 0 | 1:
            text = f"k * v + {formula(random, ['v', 'k'])}"
            tree["energy"]["x"] = term | {"type": "site", "group": "hidden", "formula": text}
        case 2 | 3:
            text = f"k * vi + {formula(random, ['vi', 'vj', 'k'])}"
            groups = ["hidden", "output"]
            tree["energy"]["x"] = term | {"type": "pair", "groups": groups, "formula": text}
        case 4:
            tree["learning"]["optimizer"]["schedule"] = formula(random, ["step", "epoch"])
        case 5:
            tree["data"]["transform"] = {"input": formula(random, ["x", "mean", "std"])}
        case 6:
            tree["dynamics"]["integrator"] = "euler"
            tree["groups"]["hidden"]["mobility"] = formula(random, ["u"])
            tree["metrics"] = {"loss": formula(random, ["v", "target"])}
    return yaml_text.write(tree)
