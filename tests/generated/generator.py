"""Random specs that the manual calls valid. The same seed always gives the same spec.

The networks are tiny and tame: every unit has a leak, and couplings are weak.

To add a feature, draw it in the `drawing_` module for its part of the spec, behind
`self.has(name, chance)` or among the options of `self.pick`. A check that cannot judge it puts its
name in `without`.
"""

from drawing import ACTIVATIONS, ADAPTIVE, FIXED_STEPS, SOLVERS, Units
from drawing_fields import Fields
from drawing_models import Models
from drawing_parameters import Parameters
from drawing_terms import Terms
from drawing_training import Training

RULES = [
    "contrastive",
    "alternating",
    "equilibrium_propagation",
    "continual_propagation",
    "coupled_learning",
    "oscillating",
    "recurrent_backprop",
]


def draw(seed, without=(), always=()):
    """A spec as plain data. The features named in `always` are drawn wherever they may be."""
    return Generator(seed, without, always).spec()


class Generator(Terms, Fields, Parameters, Models, Training):
    # The whole

    def spec(self):
        spec = {"name": "drawn", "seed": int(self.random.integers(1000))}
        spec["dtype"] = "float32" if self.has("float32", 0.3) else "float64"
        is_model = self.has("model", 0.06)
        self.choose_methods(is_model)
        if is_model and self.rule and "newton" not in self.without and self.has("packing", 0.1):
            return spec | self.packing()
        if is_model:
            spec["model"] = self.model()
            self.choose_variant()
        else:
            self.add_groups()
            self.add_fields()
            self.add_terms()
            self.choose_variant()
            self.finish_parameters()
            spec["groups"] = self.groups
            spec |= {"fields": self.fields} if self.fields else {}
            spec["energy"] = self.energy
        if self.path:
            spec["path"] = self.path
        spec["dynamics"] = self.dynamics()
        if data := self.data():
            spec["data"] = data
        if self.rule:
            spec["learning"] = self.learning(data)
        if self.targets and self.has("metrics", 0.1):
            owner = spec["learning"] if self.rule and self.has("learning.metrics", 0.5) else spec
            owner["metrics"] = self.some(0.7, loss="sqrt(1 + (v - target)**2)", score="-v")
        spec["record"] = self.record(data)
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
            rules = [*RULES, "contrastive", "recurrent_backprop"] + ["local"] * (not is_model)
            self.rule = "echo" if self.from_rest else self.pick(rules)
        integrators = [*FIXED_STEPS, "euler", "euler", "euler", "auto", *ADAPTIVE]
        if self.rule != "oscillating" and not is_model:
            integrators += (6 if self.rule == "recurrent_backprop" else 2) * SOLVERS
        self.integrator = "verlet" if self.from_rest else self.pick(integrators)
        # Only at rest is the exact gradient the slope of the loss, so a solver gets time for that.
        self.settles = self.rule == "recurrent_backprop" and self.integrator in SOLVERS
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

    # Groups

    def add_groups(self):
        width = self.pick([2, 3]) if self.has("components", 0.2) else 1
        names = ["x"] * self.has("input", 0.6) + ["p", "q", "r"][: self.pick([1, 1, 1, 2, 2, 3])]
        for name in names:
            size = self.pick(
                [1, 2, 2, 3, 3, 3, 4, 4, 6, 8, 9] if not self.path else [1, 2, 2, 3, 4]
            )
            components = self.pick([width, width, 1])
            units = Units(name, name, list(range(size)), components, is_input=name == "x")
            self.units.append(units)
            self.groups[name] = self.group(units)
        for root in list(self.units):
            for name in (f"{root.name}1", f"{root.name}2"):
                if root.size > 1 and self.has("subset", 0.22):
                    self.add_subset(name, root)
        if (self.rule or self.beta) and not (self.rule == "local" and self.has("no targets", 0.5)):
            self.choose_targets()

    def group(self, units):
        group = {"size": units.size}
        layouts = {4: [(2, 2), (1, 2, 2)], 6: [(2, 3)], 8: [(2, 2, 2)], 9: [(3, 3)]}
        if units.size in layouts and self.has("shape", 0.7):
            units.layout = self.pick(layouts[units.size])
            group = {"shape": list(units.layout)}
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
        if self.flow == "gradient" and not self.is_solved and self.has("mass", 0.15):
            group["mass"] = self.value(0.5, 1.5, (units.size,))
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
        if self.settles:
            return dynamics | {"duration": 40, "tolerance": 1e-10}
        if self.flow != "gradient":
            dynamics["flow"] = self.flow
        if self.is_thermal:
            dynamics["temperature"] = self.number(0.001, 0.05)
        elif self.has("tolerance", 0.6):
            dynamics["tolerance"] = self.pick([0, 0, 1e-3 if self.is_solved else 0.3])
        return dynamics | ({"beta": self.beta} if self.beta else {})
