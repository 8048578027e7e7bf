"""Random specs that the manual calls valid. The same seed always gives the same spec.

The networks are tiny and tame: every unit has a leak, and couplings are weak.

To add a feature, draw it in the method for its part of the spec, behind `self.has(name, chance)`
or among the options of `self.pick`. A check that cannot judge it puts its name in `without`.
"""

import itertools
import math
import re
from dataclasses import dataclass

import formulas
import numpy as np

FIXED_STEPS = ["euler", "heun", "rk4"]
ADAPTIVE = ["auto", "tsit5", "scipy"]
SOLVERS = ["block_descent", "newton"]
ACTIVATIONS = ["identity", "tanh", "sigmoid", "relu", "hard_sigmoid"]
RULES = [
    "contrastive",
    "alternating",
    "equilibrium_propagation",
    "continual_propagation",
    "coupled_learning",
    "oscillating",
]
SCHEDULES = ["1 / (1 + step)", "0.9**epoch", "where(step < 1, 1, 0.8)", "1 - epoch / 10"]
FACTORS = ["1 + step / 20", "0.9**(epoch + 1)", "where(step < 1, 0.9, 1.1)"]


def draw(seed, without=(), always=()):
    """A spec as plain data. The features named in `always` are drawn wherever they may be."""
    return Generator(seed, without, always).spec()


@dataclass
class Units:
    """A group or a subset, as the generator knows it."""

    name: str
    root: str
    indices: list
    components: int
    is_input: bool = False

    @property
    def size(self):
        return len(self.indices)

    @property
    def shape(self):
        return (self.size, self.components) if self.components > 1 else (self.size,)

    def overlaps(self, other):
        return self.root == other.root and not set(self.indices).isdisjoint(other.indices)


class Generator:
    def __init__(self, seed, without, always):
        self.random = np.random.default_rng(seed)
        self.without, self.always = set(without), set(always)
        self.groups, self.energy, self.units = {}, {}, []
        self.targets = []
        self.something_learns = False

    # Chance

    def has(self, feature, chance):
        coin = self.random.random() < chance
        return feature not in self.without and (coin or feature in self.always)

    def pick(self, options):
        options = [o for o in options if not (isinstance(o, str) and o in self.without)]
        options = [o for o in options if isinstance(o, str) and o in self.always] or options
        return options[self.random.integers(len(options))]

    def number(self, low, high):
        return round(float(self.random.uniform(low, high)), 3)

    def array(self, low, high, shape):
        return self.random.uniform(low, high, shape).round(3)

    def some(self, chance, **options):
        """Each of these keys, with this chance."""
        return {key: value for key, value in options.items() if self.has(key, chance)}

    # The whole

    def spec(self):
        spec = {"name": "drawn", "seed": int(self.random.integers(1000))}
        spec["dtype"] = "float32" if self.has("float32", 0.3) else "float64"
        is_model = self.has("model", 0.06)
        self.choose_methods(is_model)
        if is_model:
            spec["model"] = self.model()
        else:
            self.add_groups()
            self.add_terms()
            spec |= {"groups": self.groups, "energy": self.energy}
        if self.path:
            spec["path"] = self.path
        spec["dynamics"] = self.dynamics()
        if data := self.data():
            spec["data"] = data
        if self.rule:
            spec["learning"] = self.learning()
        if self.targets and self.has("metrics", 0.1):
            owner = spec["learning"] if self.rule and self.has("learning.metrics", 0.5) else spec
            owner["metrics"] = self.some(0.7, loss="sqrt(1 + (v - target)**2)", score="-v")
        spec["record"] = self.record("test" in data)
        return spec

    def choose_methods(self, is_model):
        """The choices that limit all the others."""
        self.path = None
        if not is_model and self.has("path", 0.22):
            ends = self.pick(["periodic", "periodic", "free", "fixed", "fixed_start", "initial"])
            self.path = {"points": self.pick([3, 4, 5]), "dt": self.pick([0.5, 1]), "ends": ends}
        self.from_rest = bool(self.path) and self.path["ends"] == "initial"
        self.rule = None
        if self.has("learning", 0.75):
            self.rule = "echo" if self.from_rest else self.pick([*RULES, "contrastive"])
        integrators = [*FIXED_STEPS, "euler", "euler", "euler", "auto", *ADAPTIVE]
        if self.rule != "oscillating" and not is_model:
            integrators += 2 * SOLVERS
        self.integrator = "verlet" if self.from_rest else self.pick(integrators)
        self.is_solved = self.integrator in [*SOLVERS, "verlet"]
        may_move_v = not (self.is_solved or is_model)
        self.flow = "rate" if may_move_v and self.has("rate flow", 0.15) else "gradient"
        may_heat = self.flow == "gradient" and not self.is_solved and self.integrator != "scipy"
        self.is_thermal = may_heat and self.has("temperature", 0.12)
        self.is_rough = self.integrator in FIXED_STEPS and self.has("kinks", 0.4)
        self.has_saddle = self.from_rest or (
            bool(self.path) and self.integrator == "newton" and self.has("saddle", 0.4)
        )
        # On a path there may be an action, with which these keep no bounds.
        self.keeps_bounds = not (self.path and self.integrator in ("newton", "verlet"))
        # The leaky form of `oscillating` has no optimizer.
        self.drifts = self.rule == "oscillating" and self.has("tau_s", 0.5)
        self.beta = 0 if self.rule else self.pick([0, 1, 0.4, -0.1])
        self.rows = self.pick([1, 2, 3, 4]) if self.has("rows", 1) else 1
        self.has_random_start = False

    # Values and parameters

    def value(self, low, high, shape, tie=None, may_be_random=True):
        """`shape` is None where a list will not do. `tie` makes a list symmetric."""
        forms = ["number", *["list"] * (shape is not None), *["random"] * 2 * may_be_random]
        form = self.pick(forms)
        if form == "number":
            return self.number(low, high)
        if form == "list":
            array = self.array(low, high, shape)
            return (tie(array) if tie else array).tolist()
        if self.has("normal", 0.3):
            return {"type": "normal", "mean": (low + high) / 2, "std": round((high - low) / 8, 3)}
        return {"type": "uniform", "low": low, "high": high}

    def bounds(self, low, high, shape, may_be_random=True):
        """Tight enough to be met by values from `low` to `high`."""
        third = round((high - low) / 3, 3)
        sides = []
        for start, infinity in ((low, -math.inf), (high - third, math.inf)):
            side = self.value(start, start + third, shape, may_be_random=may_be_random)
            if self.has("open side", 0.3):
                side = self.pick([None, infinity])
            elif isinstance(side, list) and len(shape) == 1 and self.has("open entry", 0.6):
                side[self.random.integers(len(side))] = self.pick([None, infinity])
            sides.append(side)
        return sides

    def parameter(self, low, high, shape, tie=None, may_learn=True, may_share=True):
        is_shared = may_share and self.has("shared", 0.2)
        init = self.value(low, high, None if is_shared else shape, tie)
        if isinstance(init, dict) and low < 0 and len(shape or ()) == 2 and not is_shared:
            init |= self.some(0.2, scale=self.pick(["fan_in", "fan_sum"]))
        learns = may_learn and self.has("learn", 0.6)
        given = {"init": init, "learn": learns} | ({"shared": True} if is_shared else {})
        self.something_learns |= learns
        if self.has("parameter bounds", 0.15):
            given["bounds"] = self.bounds(low, high, None if is_shared or tie else shape)
        if learns and not self.drifts:
            given |= self.some(0.1, rate=self.number(0.01, 0.1), schedule=self.pick(SCHEDULES))
            given |= self.some(0.05, update_quantum=0.002)
        elif not learns:
            given |= self.some(0.07, schedule=self.pick(FACTORS))
        return given | self.some(0.05, quantum=0.0437, mismatch=0.05)

    # Groups

    def add_groups(self):
        width = self.pick([2, 3]) if self.has("components", 0.2) else 1
        names = ["x"] * self.has("input", 0.6) + ["p", "q", "r"][: self.pick([1, 1, 1, 2, 2, 3])]
        for name in names:
            size = self.pick([1, 2, 2, 3, 3, 4, 4, 9] if not self.path else [1, 2, 3])
            components = self.pick([width, width, 1])
            units = Units(name, name, list(range(size)), components, is_input=name == "x")
            self.units.append(units)
            self.groups[name] = self.group(units)
        for root in list(self.units):
            for name in (f"{root.name}1", f"{root.name}2"):
                if root.size > 1 and self.has("subset", 0.22):
                    self.add_subset(name, root)
        if self.rule or self.beta:
            self.choose_targets()

    def group(self, units):
        group = {"size": units.size}
        if units.size == 4 and self.has("shape", 0.3):
            group = {"shape": [2, 2]}
        if units.components > 1:
            group["components"] = units.components
        if units.is_input:
            return group
        if not self.from_rest:
            group["activation"] = self.pick(["identity", *ACTIVATIONS])
        if self.has("gain", 0.25):
            group["gain"] = self.parameter(0.7, 1.4, (units.size,))
        # From 0, the chatter of a fixed step at a kink is all that moves, and counts as unstable.
        if self.has("initial", 0.85) or self.is_rough:
            along = (self.path["points"],) if self.path and self.has("initial path", 0.5) else ()
            group["initial"] = self.value(-0.8, 0.9, along + units.shape)
            self.has_random_start |= isinstance(group["initial"], dict)
        if self.flow == "gradient" and not self.is_solved and self.has("mobility", 0.25):
            varying = [] if self.is_thermal else ["1 / (1 + u**2)", "1 + sin(u) / 2"]
            group["mobility"] = self.pick(["0.5", "1.5", *varying])
        if self.keeps_bounds and self.has("bounds", 0.25):
            group["bounds"] = self.bounds(-0.5, 0.7, (units.size,))
        return group

    def add_subset(self, name, root):
        count = int(self.random.integers(1, root.size))
        if self.has("range", 0.4):
            start = int(self.random.integers(root.size - count + 1))
            indices, written = list(range(start, start + count)), f"{start}:{start + count}"
        else:
            indices = written = self.random.permutation(root.size)[:count].tolist()
        units = Units(name, root.name, indices, root.components)
        self.groups[name] = {"of": root.name, "units": written}
        is_first = name.endswith("1")  # one held subset leaves some units to move
        if is_first and not (root.is_input or self.from_rest) and self.has("held subset", 0.35):
            units.is_input = True
        elif self.keeps_bounds and not root.is_input and self.has("subset bounds", 0.3):
            sides = self.groups[root.name].get("bounds", [])
            if not any(isinstance(side, dict) for side in sides):
                self.groups[name]["bounds"] = self.bounds(-0.5, 0.7, (count,), may_be_random=False)
        self.units.append(units)

    @property
    def roots(self):
        return [u for u in self.units if u.name == u.root and not u.is_input]

    @property
    def movable(self):
        """The groups and subsets of which some unit moves."""
        inputs = [u for u in self.units if u.is_input]
        held = {(u.root, k) for u in inputs for k in u.indices}
        return [u for u in self.units if any((u.root, k) not in held for k in u.indices)]

    def choose_targets(self):
        for _ in range(self.pick([1, 1, 1, 2])):
            given = [u for u in self.units if u.is_input] + self.targets
            if free := [u for u in self.units if not any(map(u.overlaps, given))]:
                self.targets.append(self.pick(free))
        if not self.targets:  # each group has a held subset, so name the rest of one
            root = self.roots[0]
            (held,) = (u for u in self.units if u.is_input and u.root == root.name)
            rest = [k for k in root.indices if k not in held.indices]
            self.groups["rest"] = {"of": root.name, "units": rest}
            self.targets.append(Units("rest", root.name, rest, root.components))
            self.units += self.targets

    # Terms

    def add(self, term):
        self.energy[f"e{len(self.energy)}"] = term

    def add_terms(self):
        self.add_leaks()
        for units in self.roots if self.path else []:
            if self.from_rest or self.has("action", 0.5):
                self.add(self.action(units))
        kinds = {"site": self.site, "higher_order": self.higher_order}
        kinds |= {"coupling": self.pair, "projection": self.projection, "window": self.window}
        names = ["coupling", "coupling", "coupling", *kinds]
        if self.path:
            kinds["load"] = lambda: self.action(self.pick(self.movable))
            names.append("load")
        if self.path and self.path["ends"] == "periodic":
            kinds["delay"] = self.delay
            names += ["delay"] * 3
        for _ in range(self.pick([1, 2, 2, 3])):
            self.add(kinds[self.pick(names)]() or self.site())
        for units in self.targets:
            if self.rule != "coupled_learning" or self.has("idle teacher", 0.3):
                self.add(self.teacher(units))
        if self.rule and not self.something_learns:
            self.add({"type": "bias", "group": self.roots[0].name})

    def add_leaks(self):
        if len(self.roots) > 1 and self.has("list of groups", 0.3):
            tau = self.parameter(0.5, 1, None)
            self.add({"type": "integral_leak", "group": [u.name for u in self.roots], "tau": tau})
            return
        for units in self.roots:
            scale = self.parameter(0.5, 1, (units.size,))
            if self.has("own leak", 0.15):
                leak = {"formula": "integral / (c * gain)", "parameters": {"c": scale}}
                self.add({"type": "site", "group": units.name, **leak})
            else:
                self.add({"type": "integral_leak", "group": units.name, "tau": scale})

    def formula(self, templates, shape, tie=None, low=-0.25):
        """The keys `formula` and `parameters`."""
        functions = formulas.SMOOTH + 2 * formulas.ROUGH * self.is_rough
        text = formulas.filled(self.pick(templates), self.pick(functions), self.pick(functions))
        names = sorted(set(re.findall(r"\b[ab]\b", text)))
        parameters = {name: self.parameter(low, 0.25, shape, tie) for name in names}
        return {"formula": text, "parameters": parameters}

    def site(self):
        units = self.pick(self.movable)
        if self.has("bias", 0.4):
            b = self.parameter(-0.5, 0.5, (units.size,))
            return {"type": "bias", "group": units.name, "b": b}
        templates = formulas.SITE + 2 * formulas.VECTOR_SITE * (units.components > 1)
        if units.name != units.root and self.has("gain on a subset", 0.2):
            templates = [text for text in templates if "gain" in text]
        return {"type": "site", "group": units.name, **self.formula(templates, (units.size,))}

    def legs(self, count):
        """Groups that are the same or share no unit, of which one moves. None if there are none."""
        legs = [self.pick(self.movable)]
        while len(legs) < count:
            fitting = [
                units
                for units in self.units
                if legs.count(units) < units.size
                and not any(units is not leg and units.overlaps(leg) for leg in legs)
            ]
            if not fitting:
                return None
            legs.insert(self.random.integers(len(legs) + 1), self.pick(fitting))
        return legs

    def structure(self, legs, is_directed=False, diagonal=False):
        """The keys `groups` and perhaps `edges`, the shape of a parameter, and its symmetry."""
        keys = {"groups": [units.name for units in legs]}
        is_within = len(set(keys["groups"])) < len(legs)
        if not diagonal and ((is_directed and is_within) or self.has("edges", 0.4)):
            keys["edges"] = self.edges(legs, is_directed)
            return keys, (len(keys["edges"]),) if isinstance(keys["edges"], list) else None, None
        shape = tuple(units.size for units in legs)
        if not is_within:
            return keys, shape, None
        if len(legs) > 2:
            return keys, None, None
        return keys, shape, lambda w: np.triu(w, 1 - diagonal) + np.triu(w, 1).T

    def edges(self, legs, is_directed):
        size, is_within = legs[0].size, len(legs) == 2 and legs[0] is legs[1]
        distinct = {}
        for row in itertools.product(*(range(units.size) for units in legs)):
            ends = frozenset(zip((units.name for units in legs), row, strict=True))
            if len(ends) == len(legs):
                distinct.setdefault(ends, []).append(list(row))
        count = int(self.random.integers(1, min(len(distinct), 7) + 1))
        kinds = ["listed", "listed", "random"] + ["lattice"] * is_within
        kind = self.pick(kinds + ["ring"] * (is_within and size > 2))
        if kind == "random":
            may_connect = is_within and count >= size - 1
            return {"type": kind, "count": count} | self.some(0.7 * may_connect, connected=True)
        if kind == "ring":
            return {"type": kind, "neighbours": self.pick([1, (size - 1) // 2])}
        if kind == "lattice":
            shape = {4: [2, 2], 9: [3, 3]}.get(size, [size])
            lattice = {"type": kind, "shape": shape}
            lattice |= self.some(0.5 * (min(shape) > 2), periodic=True)
            return lattice | self.some(0.5 * (len(shape) == 2), triangular=True)
        rows = [self.pick(orders) for orders in distinct.values()]
        if is_directed:
            rows = [row for orders in distinct.values() for row in orders]
        return [rows[k] for k in self.random.permutation(len(rows))[:count]]

    def pair(self):
        if not (legs := self.legs(2)):
            return None
        widths = [units.components for units in legs]
        built_in = ["quadratic_coupling", "cosine_oscillator", "resistor"]
        # Where the ends of a spring meet, its force jumps on a line, and has no value in a plane.
        if all(map(self.stays_apart, legs)) if max(widths) > 1 else self.is_rough:
            built_in.append("spring")
        kind = self.pick([*built_in, "quadratic_coupling", "pair", "pair", "pair"])
        if kind == "pair":
            is_directed = self.has("direction", 0.4)
            templates = formulas.UNDIRECTED + formulas.ROUGH_UNDIRECTED * self.is_rough
            templates = templates + 3 * formulas.VECTOR_UNDIRECTED * (min(widths) > 1)
            if is_directed:  # with a parameter in one leg, no choice of functions is symmetric
                templates = formulas.DIRECTED + 2 * formulas.VECTOR_DIRECTED * (min(widths) > 1)
            keys, shape, tie = self.structure(legs, is_directed)
            return {"type": kind, **keys, **self.formula(templates, shape, tie)}
        may_pair_with_itself = kind == "quadratic_coupling" and legs[0] is legs[1]
        diagonal = may_pair_with_itself and self.has("diagonal", 0.3)
        keys, shape, tie = self.structure(legs, diagonal=diagonal)
        ranges = {"resistor": {"g": (0.05, 0.3)}, "spring": {"k": (0.05, 0.3), "length": (0.3, 1)}}
        for name, (low, high) in ranges.get(kind, {"w": (-0.3, 0.3)}).items():
            keys[name] = self.parameter(low, high, shape, tie)
        return {"type": kind, **keys} | ({"diagonal": True} if diagonal else {})

    def stays_apart(self, units):
        """Whether its units start at distinct places, and nothing clips or holds two at one."""
        aliases = [each for each in self.units if each.root == units.root]
        root = self.groups[units.root]
        return units.root == "x" or (
            isinstance(root.get("initial"), dict | list)
            and root.get("activation") not in ("relu", "hard_sigmoid")
            and not any("bounds" in self.groups[each.name] for each in aliases)
            and not any(each.is_input or each in self.targets for each in aliases)
        )

    def higher_order(self):
        if not (legs := self.legs(self.pick([3, 3, 4]))) or math.prod(u.size for u in legs) > 100:
            return None
        keys, shape, _ = self.structure(legs)
        return {"type": "higher_order", **keys, "w": self.parameter(-0.1, 0.1, shape)}

    def projection(self):
        pairs = [
            (source, driven)
            for source, driven in itertools.permutations(self.units, 2)
            if driven in self.movable and not source.overlaps(driven)
        ]
        if not pairs:
            return None
        source, driven = self.pick(pairs)
        is_first = not any(term["type"] == "projection" for term in self.energy.values())
        predicts = self.has("prediction", 0.7)
        if is_first and predicts and source.root == "x" and driven in self.roots:
            if not self.has_random_start and self.has("forward", 0.7):
                self.groups[driven.name]["initial"] = "forward"
        elif self.groups[driven.root].get("initial") == "forward":
            return None
        w = self.parameter(-0.4, 0.4, (source.size, driven.size), may_share=False)
        templates = formulas.PREDICTION if predicts else formulas.PROJECTION
        if not predicts and min(source.components, driven.components) > 1:
            templates = templates + 2 * formulas.VECTOR_PROJECTION
        keys = self.formula(templates, (driven.size,))
        return {"type": "projection", "groups": [source.name, driven.name], "w": w, **keys}

    def window(self):
        """The `IndexedTerm` of `window.py`."""
        if not (legs := self.legs(2)) or any("shape" in self.groups[u.name] for u in legs):
            return None
        first, second = legs
        # Under a soft clamp, the manual does not say what a unit feels of itself on another leg.
        is_taught = any(units.root == first.root for units in self.targets)
        if first is second and is_taught:
            return None
        width = self.pick([1, 2, 3])
        term = {"type": "window", "groups": [first.name, second.name], "width": width}
        term["reading"] = self.pick(["line", "ring", "table"])
        if term["reading"] == "table":
            term["table"] = self.random.integers(first.size, size=width).tolist()
        else:
            term |= {"stride": self.pick([1, 1, 2, -1]), "offset": self.pick([-1, 0, 1])}
        templates = formulas.WINDOW
        if self.has("drive", 0.6):
            templates = formulas.DRIVEN_WINDOW
            term["summand"] = "w * vi" if is_taught else self.pick(["w * vi", "sin(vi + w) / 4"])
        f, g = self.pick(formulas.SMOOTH), self.pick(formulas.SMOOTH)
        term["formula"] = formulas.filled(self.pick(templates), f, g)
        term["w"] = self.parameter(-0.2, 0.2, (width,), may_share="summand" not in term)
        return term | {"a": self.parameter(-0.25, 0.25, (second.size,))}

    def delay(self):
        one = self.pick(self.movable)
        other = self.pick([u for u in self.units if u is one or not u.overlaps(one)])
        shape = None if one is other else (self.path["points"] - 1, one.size, other.size)
        w = self.parameter(-0.08, 0.08, shape)
        return {"type": "delayed_cyclic", "groups": [one.name, other.name], "w": w}

    def action(self, units):
        keys = self.formula(
            [f"m * v_dot**2 / 2{rest}" for rest in formulas.POTENTIAL], (units.size,)
        )
        # A negative mass is a tension along the path, which has a minimum.
        masses = (2, 3) if self.from_rest else (0.02, 0.04) if self.has_saddle else (-0.2, -0.1)
        mass = self.parameter(*masses, (units.size,), may_learn=self.from_rest)
        parameters = {"m": mass, **keys["parameters"]}
        lagrangian = keys["formula"]
        return {
            "type": "action",
            "group": units.name,
            "lagrangian": lagrangian,
            "parameters": parameters,
        }

    def teacher(self, units):
        kinds = ["teacher_forcing", "teacher_forcing", "cosine_teacher", "site"]
        may_clamp = self.rule in (None, "contrastive", "alternating")
        may_clamp &= units in self.roots or not self.from_rest
        kind = self.pick(kinds + ["clamp"] * 3 * may_clamp)
        term, shape = {"type": kind, "group": units.name}, (units.size,)
        if kind == "clamp":
            modes = ["hard", "relaxing", "soft"]
            is_subset = units not in self.roots
            if is_subset and not (self.has("soft subset", 0.7) and self.flow != "rate"):
                modes = ["hard"]
            return term | {"mode": self.pick(modes[:2] if self.from_rest else modes)}
        if kind == "site":
            templates = formulas.TEACHER + formulas.VECTOR_TEACHER * (units.components > 1)
            return term | self.formula(templates, shape, low=0.1)
        term |= {"gamma": self.parameter(0.5, 1.2, shape)} if self.has("gamma", 0.6) else {}
        if kind == "teacher_forcing" and self.has("alpha", 0.3):
            term["alpha"] = self.parameter(0.6 if self.is_rough else 1.2, 2, shape)
        return term

    def model(self):
        kinds = ["layered", "hopfield", "resistive", "predictive_coding", "xy"]
        kind = self.pick(
            kinds + ["winner_take_all"] * (not (self.rule or self.beta or self.is_thermal))
        )
        if kind == "winner_take_all":
            options = self.some(0.5, alpha=self.number(0.2, 0.9), beta=self.number(0.5, 1))
            return {"type": kind, "size": 3, "b": self.parameter(0.1, 1, (3,)), **options}
        sizes = [self.pick([1, 2, 3]) for _ in range(self.pick([2, 3, 3, 4]))]
        self.units = [Units("input", "input", list(range(sizes[0])), 1, is_input=True)]
        self.targets = [Units("output", "output", list(range(sizes[-1])), 1)]
        self.has_random_start = kind == "xy"
        model = {"type": kind, "sizes": sizes}
        weight = {"init": {"type": "uniform", "low": 0.1, "high": 0.4}}
        if kind in ("layered", "hopfield"):
            activations = {
                key: self.pick(ACTIVATIONS) for key in ("activation", "output_activation")
            }
            model |= self.some(0.5, w=weight, **activations)
        if kind == "resistive":
            model |= self.some(0.5, g=weight)
        if kind == "predictive_coding":
            model["prediction"] = "max(drive + b, 0)" if self.is_rough else "tanh(drive + b)"
        if kind in ("layered", "hopfield", "predictive_coding"):
            model["teacher"] = self.pick(["teacher_forcing", "cosine_teacher"])
        return model

    # Dynamics

    def dynamics(self):
        dynamics = {"integrator": {"type": self.integrator}}
        self.dt = 1
        if not self.is_solved:
            self.dt = dynamics["integrator"]["dt"] = self.pick([0.05, 0.1, 0.125])
        if self.integrator in ADAPTIVE:
            dynamics["integrator"] |= self.some(0.3, rtol=1e-7, atol=1e-8)
        if self.integrator in ("auto", "tsit5"):
            dynamics["integrator"] |= self.some(0.2, max_step=0.07)
        if self.integrator == "scipy":
            methods = ["RK23", "RK45", "DOP853", "Radau", "BDF", "LSODA"]
            dynamics["integrator"]["method"] = self.pick(methods)
        steps = self.pick([2, 3, 5, 12] if not self.is_solved else [1, 3, 8, 15])
        dynamics["duration"] = round(steps * self.dt, 6)
        if self.flow != "gradient":
            dynamics["flow"] = self.flow
        if self.is_thermal:
            dynamics["temperature"] = self.number(0.001, 0.05)
        elif self.has("tolerance", 0.6):
            dynamics["tolerance"] = self.pick([0, 0, 1e-3 if self.is_solved else 0.3])
        return dynamics | ({"beta": self.beta} if self.beta else {})

    # Data

    def data(self):
        parts = {"inputs": [units for units in self.units if units.is_input]}
        parts["targets"] = self.targets
        starts = [units for units in self.movable if not units.is_input]
        parts["initial"] = [self.pick(starts)] if starts and self.has("data.initial", 0.15) else []
        parts = {part: groups for part, groups in parts.items() if groups}
        if not parts:
            return {}
        self.has_classes = self.has("classes", 0.3)
        data = self.split(parts, self.rows)
        if self.rule and self.has("test", 0.25):
            is_split = self.rows > 2 and self.has("fraction", 0.4)
            fraction = {"fraction": 0.3, "seed": self.pick([0, 1])}
            data["test"] = fraction if is_split else self.split(parts, self.pick([1, 3]))
        if "x" in self.groups and self.has("transform", 0.15):
            data["transform"] = {
                "x": self.pick(["(x - mean) / (1 + std)", "tanh((x - mean) / std)"])
            }
        return data

    def split(self, parts, count):
        split = {part: {} for part in parts}
        along = (self.path["points"],) if self.path else ()
        is_first = True  # one number stands for all rows, so some other group must count them
        for part, groups in parts.items():
            for units in groups:
                # Every activation reaches these values.
                rows = self.array(0.1, 0.9, (count, *along, *units.shape))
                if part == "targets" and self.has_classes:
                    rows = np.where(rows == rows.max(axis=-1, keepdims=True), 0.8, 0.2)
                is_constant = not is_first and units.name != "x" and self.has("one number", 0.1)
                split[part][units.name] = self.number(0.1, 0.9) if is_constant else rows.tolist()
                is_first = False
        return split

    # Learning

    def learning(self):
        learning = {"rule": self.rule_options(), "epochs": self.pick([1, 2, 2, 3])}
        learning["order"] = self.pick(["cyclic", "shuffled", "random order"]).split()[0]
        if not self.drifts:
            learning["optimizer"] = self.optimizer()
        if self.rule != "oscillating":
            learning["batch"] = self.pick([1, 2, 3]) if self.has("batch", 0.8) else 1
            if self.has("reset", 0.35):
                resets = ["previous", "pattern"] + ["fresh"] * self.has_random_start
                learning["reset"] = self.pick(resets)
        return learning | self.some(0.1, measurement_noise=0.02)

    def rule_options(self):
        rule = {"type": self.rule} | self.some(0.2, duration=round(4 * self.dt, 6))
        if self.rule in ("contrastive", "alternating"):
            rule["start"] = self.pick(["initial", "free"])
        if self.rule in ("equilibrium_propagation", "continual_propagation"):
            rule["beta"] = self.number(0.1, 0.3)
        if self.rule == "coupled_learning":
            rule["nudge"] = self.number(0.1, 0.3)
        if self.rule in ("equilibrium_propagation", "coupled_learning"):
            rule["variant"] = self.pick(["centred", "positive", "negative", "random_sign"])
        roots = [self.groups.get(units.root, {"activation": "sigmoid"}) for units in self.targets]
        if "nudge" in rule and any(root["activation"] in ("tanh", "sigmoid") for root in roots):
            rule["variant"] = "positive"  # beyond the range of these, a leak has no energy
        if self.rule == "oscillating":
            rule |= {"period": round(4 * self.dt, 6), "wave": self.pick(["square", "sine"])}
            rule |= self.some(0.3, periods_per_pattern=2)
            rule |= self.some(0.4 * (rule["wave"] == "square"), duty=0.25)
            rule |= {"tau_s": 0.7, "tau_w": 20} if self.drifts else {"window": 1}
        return rule

    def optimizer(self):
        optimizer = {"type": self.pick(["sgd", "sgd", "adam"]), "rate": self.number(0.005, 0.03)}
        if optimizer["type"] == "sgd":
            optimizer |= self.some(0.4, momentum=0.5)
        else:
            # With a tiny epsilon, a gradient that is only rounding error makes a full step.
            optimizer |= {"epsilon": 0.01} | self.some(0.5, beta1=0.7, beta2=0.9)
        return optimizer | self.some(0.2, schedule=self.pick(SCHEDULES))

    def record(self, has_test):
        record = self.some(0.2, patterns=self.pick([1, 2]), stride=2)
        if not self.rule:
            return record
        record |= self.some(0.3, metrics=2, weights=self.pick(["ends", 1, 2]))
        record["trajectories"] = self.pick(["none", "none", "none", "ends", 2])
        if self.has("evaluate", 0.15):
            record["evaluate"] = ["train", "test"] if has_test else "train"
        return record
