"""What all parts of the generator share: chance, values, parameters and the units so far."""

import math
import re
from dataclasses import dataclass, field

import formulas
import numpy as np

FIXED_STEPS = ["euler", "heun", "rk4"]
ADAPTIVE = ["auto", "tsit5", "scipy"]
SOLVERS = ["block_descent", "newton"]
ACTIVATIONS = ["identity", "tanh", "sigmoid", "relu", "hard_sigmoid"]
SCHEDULES = ["1 / (1 + step)", "0.9**epoch", "where(step < 1, 1, 0.8)", "1 - epoch / 10"]
SCHEDULES += ["(1 + cos(pi * step / steps)) / 2", "1 - epoch / epochs / 2"]
FACTORS = ["1 + step / 20", "0.9**(epoch + 1)", "where(step < 1, 0.9, 1.1)"]


@dataclass
class Units:
    """A group, a subset or a field, as the generator knows it."""

    name: str
    root: str
    indices: list
    components: int
    is_input: bool = False
    layout: tuple = ()
    """The sides of an image."""
    reads: set = field(default_factory=set)
    """Of a field: the groups and fields under it, however far down."""

    @property
    def size(self):
        return len(self.indices)

    @property
    def shape(self):
        return (self.size, self.components) if self.components > 1 else (self.size,)

    def overlaps(self, other):
        return self.root == other.root and not set(self.indices).isdisjoint(other.indices)


@dataclass
class Drawn:
    """A parameter's entry in the spec, and what it was drawn to fit."""

    given: dict
    low: float
    high: float
    shape: tuple
    is_symmetric: bool


class Drawing:
    def __init__(self, seed, without, always):
        self.random = np.random.default_rng(seed)
        self.without, self.always = set(without), set(always)
        self.groups, self.fields, self.energy = {}, {}, {}
        self.units, self.targets, self.drawn = [], [], []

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
        sides, may_be_random = [], may_be_random and self.has("random bounds", 1)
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
        if self.has("parameter bounds", 0.15):
            given["bounds"] = self.bounds(low, high, None if is_shared or tie else shape)
        if learns and not self.drifts:
            given |= self.some(0.1, rate=self.number(0.01, 0.1), schedule=self.pick(SCHEDULES))
            given |= self.some(0.05, update_quantum=0.002)
        elif not learns:
            given |= self.some(0.07, schedule=self.pick(FACTORS))
        given |= self.some(0.05, quantum=0.0437, mismatch=0.05)
        self.drawn.append(Drawn(given, low, high, None if is_shared else shape, bool(tie)))
        return given

    def formula(self, templates, shape, tie=None, low=-0.25, named=None):
        """The keys `formula` and `parameters`. The array `named` takes the place of `z`."""
        functions = formulas.SMOOTH + 2 * formulas.ROUGH * self.is_rough
        text = formulas.filled(self.pick(templates), self.pick(functions), self.pick(functions))
        text = re.sub(r"\bz\b", named, text) if named else text
        names = sorted(set(re.findall(r"\b[ab]\b", text)))
        parameters = {name: self.parameter(low, 0.25, shape, tie) for name in names}
        return {"formula": text, "parameters": parameters}

    # The units so far

    @property
    def roots(self):
        """The whole groups that move."""
        return [u for u in self.units if u.name == u.root and not (u.is_input or u.reads)]

    @property
    def movable(self):
        """The groups, subsets and fields of which some unit moves."""
        inputs = [u for u in self.units if u.is_input]
        held = {(u.root, k) for u in inputs for k in u.indices}
        groups = [u for u in self.units if not u.reads]
        groups = [u for u in groups if any((u.root, k) not in held for k in u.indices)]
        names = {u.name for u in groups}
        return groups + [u for u in self.units if u.reads & names and not u.is_input]

    def is_taught(self, units):
        return any(target.root == units.root for target in self.targets)

    def nameable(self, units):
        """The arrays that a formula for each of these units may name."""
        return [
            other.name
            for other in self.units
            if other.size in (1, units.size)
            and other.components in (1, units.components)
            # Under a soft clamp, the manual does not say what a unit feels of itself by name.
            and not (other.overlaps(units) and self.is_taught(units))
        ]

    def stays_apart(self, units):
        """Whether its units start at distinct places, and nothing clips or holds two at one."""
        if units.reads:
            return False
        aliases = [each for each in self.units if each.root == units.root]
        root = self.groups[units.root]
        return units.root == "x" or (
            isinstance(root.get("initial"), dict | list)
            and root.get("activation") not in ("relu", "hard_sigmoid")
            and not any("bounds" in self.groups[each.name] for each in aliases)
            and not any(each.is_input or each in self.targets for each in aliases)
        )

    def distance(self, units, period=None):
        """A rest length from the first positions, or None if the units have none of their own."""
        initial = self.groups.get(units.root, {}).get("initial")
        if self.path or not isinstance(initial, dict | list) or not self.has("distance", 0.6):
            return None
        init = {"type": "initial_distance"} | ({"period": period} if period else {})
        return {"init": init, "learn": self.has("learn", 0.5)}
