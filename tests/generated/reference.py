"""The energy as the manual defines it, in plain NumPy, and its slopes by finite differences.

It imports nothing from clengine. It reads the spec and the drawn numbers from a result.

An activity has the axes (..., point, unit, component), whether or not there is a path or a vector.
"""

import itertools
import re
from collections import Counter
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
from reference_fields import OF_ONE_SOURCE
from reference_formulas import by_element, entrywise, summed, value_of
from scipy.special import expit, logit, xlogy

STEP = 1e-6

COSINE_LOSS = "abs(1 - cos(target - v))"  # with abs, the 1 counts for each component
BUILT_IN = {
    "quadratic_coupling": "-w * vi * vj",
    "delayed_cyclic": "-w * vi * vj",
    "cosine_oscillator": "-w * cos(vi - vj)",
    "resistor": "g * (vi - vj)**2 / 2",
    "spring": "k * (norm(vi - vj) - length)**2 / 2",
    "bias": "-b * v",
    "integral_leak": "integral / (tau * gain)",
    "teacher_forcing": "gamma * abs(target - v)**(alpha + 1) / (alpha + 1)",
    "cosine_teacher": f"gamma * {COSINE_LOSS}",
    "cross_entropy": "target * (logsumexp(v) - v)",
    "harmonic": "k * v**2 / 2",
}
CURRENT = "strength / 2 * (max(gate - threshold - vj, 0)**2 - max(gate - threshold - vi, 0)**2)"
FORCES = {
    "directed_coupling": ["0", "w * vi"],
    "transistor": [f"-{CURRENT}", CURRENT],
    "lag": ["-w * sin(vi - vj + lag)", "-w * sin(vj - vi + lag)"],
}


@dataclass
class Activation:
    function: object
    inverse: object = np.asarray
    integral: object = lambda v: v**2 / 2


ACTIVATIONS = {
    "identity": Activation(np.asarray),
    "relu": Activation(lambda x: np.maximum(x, 0)),
    "hard_sigmoid": Activation(lambda x: np.clip(x, 0, 1)),
    "tanh": Activation(
        np.tanh, np.atanh, lambda v: (xlogy(1 + v, 1 + v) + xlogy(1 - v, 1 - v)) / 2
    ),
    "sigmoid": Activation(expit, logit, lambda v: xlogy(v, v) + xlogy(1 - v, 1 - v) + np.log(2)),
}


def slopes(function, x):
    """Central differences of a function of a batch of `x`, and how far off a kink may put them."""
    steps = STEP * np.eye(x.size).reshape(x.size, *x.shape)
    values = function(x + np.concatenate([steps, -steps, 0 * steps[:1]]))
    values = np.broadcast_to(values, (2 * x.size + 1,))
    ahead, behind, here = values[: x.size], values[x.size : -1], values[-1]
    bend = np.abs(ahead + behind - 2 * here) / STEP
    # Without a kink, the one-sided slopes differ only by the curvature times the step.
    doubt = np.where(bend > 100 * STEP, bend, 0)
    return ((ahead - behind) / (2 * STEP)).reshape(x.shape), doubt.reshape(x.shape)


@dataclass
class Term:
    name: str
    kind: str
    groups: list
    formula: str
    parameters: dict
    elements: np.ndarray = None
    """For each pair, tuple or edge: a row of units."""
    shares: object = 1
    is_listed: bool = False
    entry: dict = None
    forces: list = None
    """In place of an energy: one formula for each of its groups."""

    @property
    def is_teacher(self):
        return "target" in self.formula


@dataclass
class State:
    """Activities by group, for whole groups only. `with_fields` adds those of the fields."""

    v: dict
    targets: dict
    beta: float
    t: object = 0
    integrals: dict = field(default_factory=dict)
    """Stand-ins for the integral of the inverse activation."""
    sources: dict = field(default_factory=dict)
    """Stand-ins for the activities inside a drive or a field."""
    multipliers: dict = field(default_factory=dict)
    """The force that holds a field."""


class Network:
    def __init__(self, spec, result):
        self.spec, self.result, self.groups = spec, result, spec["groups"]
        self.roots = [name for name, group in self.groups.items() if "of" not in group]
        path = spec.get("path") or {"points": 1, "dt": 1, "ends": "periodic"}
        self.points, self.dt, self.ends = path["points"], path["dt"], path["ends"]
        self.weights = np.full(self.points, float(self.dt))
        if self.ends != "periodic":
            self.weights[[0, -1]] /= 2
        self.terms, self.clamps = [], {}
        self.parameters, self.ties, self.owners = {}, {}, {}
        for name in self.roots:
            self._declare(name, {"gain": self.groups[name]["gain"]})
        self.fields = spec.get("fields", {})
        self.field_parameters = {name: self._declare(name, e) for name, e in self.fields.items()}
        self.layouts = {name: tuple(group.get("shape", ())) for name, group in self.groups.items()}
        self.field_edges = {name: self._ends(name, entry) for name, entry in self.fields.items()}
        for key, entry in spec["energy"].items():
            for name, groups in _instances(key, entry):
                if entry["type"] == "clamp":
                    self.clamps[groups[0]] = entry["mode"]
                else:
                    self.terms.append(self._term(name, entry, groups))
        ones = State({name: np.ones(self.shape(name)) for name in self.roots}, {}, 0)
        ones = self.with_fields(ones, self.effective(0, 0))
        self.field_shapes = {name: (self.points, *ones.v[name].shape[-2:]) for name in self.fields}
        for term in self.terms:
            self._find_elements(term)

    # Groups

    def root(self, name):
        return self.groups.get(name, {}).get("of", name)

    def units(self, name):
        if name in self.fields:
            return np.arange(self.field_shapes[name][1])
        group = self.groups[name]
        if "of" not in group:
            return np.arange(group.get("size") or np.prod(group["shape"]))
        units = group["units"]
        return np.arange(*map(int, units.split(":"))) if isinstance(units, str) else np.array(units)

    def shape(self, name):
        if name in self.fields:
            return self.field_shapes[name]
        return self.points, len(self.units(name)), self.groups[self.root(name)]["components"]

    def activation(self, name):
        return ACTIVATIONS[self.groups[self.root(name)]["activation"]["type"]]

    def of(self, name, by_root):
        whole = by_root[self.root(name)]
        return whole if name == self.root(name) else whole[..., self.units(name), :]

    def arrays(self, state):
        """What a formula may name."""
        names = [name for name in (*self.groups, *self.fields) if self.root(name) in state.v]
        return {name: self.of(name, state.v) for name in names} | {"t": state.t}

    def limits(self, root):
        """The bounds on `u`, or None if one is random, since a result does not have them."""
        low, high = (np.full((len(self.units(root)), 1), end) for end in (-np.inf, np.inf))
        for name in (name for name in self.groups if self.root(name) == root):
            sides, units = self.groups[name].get("bounds") or [None, None], self.units(name)
            if any(isinstance(side, dict) for side in sides):
                return None
            low[units, 0] = np.fmax(low[units, 0], np.array(sides[0], float))
            high[units, 0] = np.fmin(high[units, 0], np.array(sides[1], float))
        return low, high

    # Fields

    def _ends(self, name, entry):
        if "edges" not in entry:
            return {}
        owner = entry["edges"].get("same_as", name) if isinstance(entry["edges"], dict) else name
        return {end: self.result[f"{owner}_{end}"].values.ravel() for end in "ij"}

    def with_fields(self, state, values):
        if not self.fields:
            return state
        arrays = self.arrays(replace(state, v=state.v | state.sources))
        for name, entry in self.fields.items():
            own = {k: self.value(each, values) for k, each in self.field_parameters[name].items()}
            if entry["type"] == "formula":
                own = {key: by_element(value) for key, value in own.items()}
                arrays[name] = entrywise(entry["formula"], arrays | own)
                words = sorted(set(re.findall(r"\w+", entry["formula"])) & self.layouts.keys())
                self.layouts[name] = max((self.layouts[word] for word in words), key=len)
            else:
                names, source = arrays | own | self.field_edges[name], entry["of"]
                of_source = OF_ONE_SOURCE[entry["type"]]
                found = of_source(entry, arrays[source], self.layouts[source], names)
                arrays[name], self.layouts[name] = found
        return replace(state, v=state.v | {name: arrays[name] for name in self.fields})

    # Terms

    def _term(self, name, entry, groups):
        kind = entry["type"]
        formula = BUILT_IN.get(kind) or entry.get("formula") or entry.get("lagrangian")
        if kind == "higher_order":
            formula = " * ".join(["-w", *(f"v{k}" for k in range(len(groups)))])
        if forces := entry.get("force") or FORCES.get("lag" if "lag" in entry else kind):
            forces = [forces] if kind == "site" else forces
            formula = " ".join(forces)
        parameters = self._declare(name, entry)
        return Term(name, kind, groups, formula, parameters, entry=entry, forces=forces)

    def _find_elements(self, term):
        name, kind, groups, entry = term.name, term.kind, term.groups, term.entry
        if "edges" in entry:
            ends = [
                self.result[f"{name}_{end}"].values.ravel() for end in "ijklmnop"[: len(groups)]
            ]
            term.elements, term.is_listed = np.column_stack(ends), True
        elif len(groups) > 1 and kind not in ("projection", "delayed_cyclic", "window"):
            twins = [(a, b) for a, b in _pairs(len(groups)) if groups[a] == groups[b]]
            least = 0 if entry.get("diagonal") else 1
            rows = itertools.product(*(range(len(self.units(group))) for group in groups))
            rows = [row for row in rows if all(row[b] - row[a] >= least for a, b in twins)]
            if kind == "directed_coupling" and twins:
                rows += [row[::-1] for row in rows]
            term.elements = np.array(rows)
            if entry.get("diagonal"):
                term.shares = np.where(term.elements[:, 0] == term.elements[:, 1], 0.5, 1)

    def own(self, term, values):
        return {key: self.value(name, values) for key, name in term.parameters.items()}

    def variables(self, term, state, own, values):
        if term.kind == "projection":
            return self._projection(term, state, own, values)
        return (self._joined if len(term.groups) > 1 else self._site)(term, state, own, values)

    def energy(self, state, values, terms=None):
        """`values` has the parameters, each with a first axis for a batch."""
        state = self.with_fields(state, values)
        total = -sum(m * state.v[name].sum((-1, -2, -3)) for name, m in state.multipliers.items())
        for term in self.terms if terms is None else terms:
            if term.forces or (term.is_teacher and not state.beta):
                continue
            own = self.own(term, values)
            if term.kind == "action":
                total = total + self._action(term, state, own)
            elif term.kind == "delayed_cyclic":
                total = total + self._delayed(term, state, own)
            elif term.kind == "window":
                total = total + (self._window(term, state, own).sum(-1) * self.weights).sum(-1)
            else:
                each = summed(term.formula, self.variables(term, state, own, values)) * term.shares
                factor = state.beta if term.is_teacher else 1
                total = total + factor * (each.sum(-1) * self.weights).sum(-1)
        return total

    def work(self, fixed, moved, values):
        """That of the stated forces as they are at `fixed`, along the activities of `moved`."""
        terms = [t for t in self.terms if t.forces and (fixed.beta or not t.is_teacher)]
        if not terms:
            return 0.0
        total, states = 0.0, [self.with_fields(state, values) for state in (fixed, moved)]
        for term in terms:
            at, along = (self.variables(term, s, self.own(term, values), values) for s in states)
            legs = ["v"] if term.kind == "site" else ["vi", "vj"]
            for force, leg in zip(term.forces, legs, strict=True):
                each = (entrywise(force, at) * along[leg]).sum((-1, -2))
                total = total + (fixed.beta if term.is_teacher else 1) * each @ self.weights
        return total

    def _site(self, term, state, own, values):
        (name,), root = term.groups, self.root(term.groups[0])
        names = self.arrays(state) | {key: by_element(value) for key, value in own.items()}
        if name not in self.fields:
            gain = by_element(values[f"{root}_gain"])
            names["gain"] = gain if gain.shape[-2] == 1 else gain[..., self.units(name), :]
        names["v"], names["target"] = self.of(name, state.v), state.targets.get(name)
        if root in state.integrals:
            names["integral"] = self.of(name, state.integrals)
        elif "integral" in term.formula:
            names["integral"] = self.activation(name).integral(names["v"])
        return names

    def _joined(self, term, state, own, values):
        legs = ["vi", "vj"] if len(term.groups) == 2 else [f"v{k}" for k in range(len(term.groups))]
        names = {
            leg: self.of(group, state.v)[..., units, :]
            for leg, group, units in zip(legs, term.groups, term.elements.T, strict=True)
        }
        for key, value in own.items():
            is_matrix = value.ndim > 1 and not term.is_listed
            names[key] = by_element(value[:, *term.elements.T] if is_matrix else value)
        return names

    def _projection(self, term, state, own, values):
        source = self.of(term.groups[0], state.v | state.sources)
        names = {key: by_element(value) for key, value in own.items() if key != "w"}
        drive = own["w"].swapaxes(-1, -2)[:, None] @ source
        return names | {"v": self.of(term.groups[1], state.v), "drive": drive}

    def _window(self, term, state, own):
        """The energy of each unit of its second group."""
        entry, summand = term.entry, term.entry.get("summand")
        first = self.of(term.groups[0], state.v | state.sources if summand else state.v)
        second, a = self.of(term.groups[1], state.v), by_element(own["a"])
        size, j = first.shape[-2], np.arange(second.shape[-2])
        total = 0.0
        for k in range(entry["width"]):
            index = entry["stride"] * j + k + entry["offset"]
            if entry["reading"] != "line":
                index = index % size if entry["reading"] == "ring" else 0 * j + entry["table"][k]
            exists = (index >= 0) & (index < size)
            w = by_element(own["w"][:, k] if own["w"].ndim > 1 else own["w"])
            names = {"vi": first[..., index % size, :], "w": w}
            if summand:
                total = total + exists[:, None] * value_of(summand, **names)
            else:
                total = total + exists * summed(term.formula, names | {"vj": second, "a": a})
        return summed(term.formula, {"v": second, "drive": total, "a": a}) if summand else total

    def _action(self, term, state, own):
        v = self.of(term.groups[0], state.v)
        later, t = np.roll(v, -1, axis=-3), self.dt * np.arange(self.points)[:, None, None]
        names = {key: by_element(value) for key, value in own.items()}
        names["v_dot"] = (later - v) / self.dt
        links = summed(term.formula, names | {"v": v, "t": t})
        if self.ends != "periodic":  # the trapezoid rule, and no link from the last to the first
            links = (links + summed(term.formula, names | {"v": later, "t": t + self.dt})) / 2
            links = links[..., :-1, :]
        return -self.dt * links.sum((-1, -2))

    def _delayed(self, term, state, own):
        one, other = (self.of(group, state.v) for group in term.groups)
        total = 0.0
        for delay in range(self.points - 1):
            w = own["w"][:, delay] if own["w"].ndim > 1 else own["w"][:, None, None]
            earlier = np.roll(other, delay + 1, axis=-3)
            products = (one[..., :, None, :] * earlier[..., None, :, :]).sum((-1, -4))
            total = total - (w * products).sum((-1, -2))
        return total / (2 if term.groups[0] == term.groups[1] else 1)

    # Parameters

    def _declare(self, owner, entry):
        """Notes the parameters of an entry, and gives their names by key."""
        names = {}
        for key, given in (entry | entry.get("parameters", {})).items():
            if key != "edges" and isinstance(given, dict) and given.keys() & {"init", "same_as"}:
                names[key] = name = f"{owner}_{key}"
                (self.ties if "same_as" in given else self.parameters)[name] = given
                self.owners[name] = owner, key
        return names

    def value(self, name, values):
        if tie := self.ties.get(name):
            value = self.value(tie["same_as"], values)
            return value.swapaxes(-1, -2) if tie.get("transpose") else value
        return values[name]

    def stored(self, name, step):
        if name not in self.result:  # a gain that is just 1
            return np.array(self.parameters[name]["init"], float)
        array = self.result[name]
        value = (array.sel(snapshot=step) if "snapshot" in array.dims else array).values
        return value.reshape(self._sides(name) or value.shape)

    def _sides(self, name):
        """Of a dense array. In a result, it has no axis for an observed field of size 1."""
        (owner, key), entries = self.owners[name], self.fields | self.spec["energy"]
        entry = entries.get(owner, {})
        groups = [entry["of"], owner] if entry.get("type") == "linear" else entry.get("groups", [])
        is_by_unit = entry.get("type") in ("linear", "projection") and key != "w"
        is_listed = "edges" in entry or entry.get("type") == "window"
        if is_by_unit or is_listed or self.parameters[name]["shared"]:
            return ()
        delays = [self.points - 1] * (entry.get("type") == "delayed_cyclic")
        return (*delays, *(self.result.sizes.get(group, 1) for group in groups))

    def clock(self, step, epoch):
        """What a schedule may name."""
        epochs = self.spec["learning"]["epochs"] if "learning" in self.spec else 1
        steps = self.result.sizes.get("step", 1)
        return {"step": step, "epoch": epoch, "steps": steps, "epochs": epochs}

    def effective(self, step, epoch):
        values = {}
        for name, parameter in self.parameters.items():
            value = self.stored(name, step)
            if quantum := parameter.get("quantum"):
                value = quantum * np.round(value / quantum)
            if "schedule" in parameter and not parameter["learn"]:
                value = value * value_of(parameter["schedule"], **self.clock(step, epoch))
            values[name] = np.asarray(value, float)[None]
        return values

    def signal(self, name, state, values):
        """dE/dθ, and its doubt. Entries that are one number each get the slope by that number."""
        (value,) = values[name]
        ties = self.mirrors(name, value.shape)
        terms = [t for t in self.terms if name in t.parameters.values()]
        terms = None if self.ties or not terms else terms  # it may be read anywhere

        def energy(batch):
            tied = batch.reshape(len(batch), -1)[:, ties]
            return self.energy(state, values | {name: tied}, terms)

        return [each.ravel()[ties] for each in slopes(energy, value)]

    def mirrors(self, name, shape):
        """For each entry, the place of the entry that stands for it."""
        places = np.arange(np.prod(shape, dtype=int)).reshape(shape)
        term = next((term for term in self.terms if name in term.parameters.values()), None)
        if term and term.kind in ("window", "directed_coupling"):
            return places
        if not term or not shape or term.is_listed or max(Counter(term.groups).values()) == 1:
            return places
        if term.kind == "delayed_cyclic":
            return np.minimum(places, places[::-1].swapaxes(1, 2))
        orders = itertools.permutations(range(len(shape)))
        alike = [order for order in orders if [term.groups[k] for k in order] == term.groups]
        return np.min([places.transpose(order) for order in alike], axis=0)

    # Forces

    def slope(self, root, state, values, own):
        """dE/dv less the stated forces, per unit of path time, as `rest + leak * x`, and its doubt.

        Each unit feels its `own` activity and that of the others in `state`.
        """
        seen, none = state.v[root], np.zeros_like(own)

        def energy(v=seen, integral=none, source=None, fixed=state):
            moved = replace(state, v=state.v | {root: v}, integrals={root: integral})
            moved.sources = {} if source is None else {root: source}
            return self.energy(moved, values) - self.work(fixed, moved, values)

        # The integral is not differenced, as its slope is x even where v stands still.
        raised = np.eye(own.size).reshape(own.size, *own.shape)
        leak = np.broadcast_to(energy(integral=raised) - energy(), own.size).reshape(own.shape)
        if np.array_equal(own, seen):
            rest, doubt = slopes(energy, own)
        else:
            # A drive or a field belongs to the units that read it, so all of it is as they see it.
            rest, doubt = slopes(lambda source: energy(source=source), seen)
            for unit in np.ndindex(own.shape[:2]):
                v = seen.copy()
                v[unit] = own[unit]
                fixed = replace(state, v=state.v | {root: v}, sources={root: seen})
                slope, unsure = slopes(partial(energy, source=seen, fixed=fixed), v)
                rest[unit] += slope[unit]
                doubt[unit] += unsure[unit]
        return rest / self.dt, leak / self.dt, doubt / self.dt


def _instances(key, entry):
    if isinstance(entry.get("group"), list):
        return [(f"{key}_{group}", [group]) for group in entry["group"]]
    return [(key, entry.get("groups") or [entry["group"]])]


def _pairs(count):
    return itertools.combinations(range(count), 2)
