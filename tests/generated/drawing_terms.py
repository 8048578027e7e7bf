"""The entries of `energy`."""

import itertools
import math

import formulas
import numpy as np
from drawing import Drawing


class Terms(Drawing):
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
        kinds |= {"naming": self.naming, "force": self.force}
        names += ["naming", "force", "force"]
        if self.path:
            kinds["load"] = lambda: self.action(self.pick([u for u in self.movable if not u.reads]))
            names.append("load")
        if self.path and self.path["ends"] == "periodic":
            kinds["delay"] = self.delay
            names += ["delay"] * 3
        for _ in range(self.pick([1, 2, 2, 3])):
            self.add(kinds[self.pick(names)]() or self.site())
        for units in self.units:
            if units.reads and not units.is_input and self.has("field in use", 0.6):
                self.add(self.use_of(units))
        self.add_teachers()

    def add_teachers(self):
        needs_none = self.rule in ("coupled_learning", "recurrent_backprop", "local")
        if not needs_none or self.has("idle teacher", 0.5):
            for units in self.targets:
                self.add(self.teacher(units))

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

    def use_of(self, field):
        """A term by which a field drives a group, or else one on the field itself."""
        driven = [u for u in self.movable if u is not field and field.name in self.nameable(u)]
        if driven and self.has("driven", 0.6):
            return self.naming(self.pick(driven), field.name)
        if field not in self.movable:
            return self.site()
        if self.has("harmonic", 0.4):
            k = self.parameter(0.05, 0.3, (field.size,))
            return {"type": "harmonic", "group": field.name, "k": k}
        return self.site(field)

    def naming(self, units=None, named=None):
        """A site term that names another array."""
        units = units or self.pick(self.movable)
        if not (names := self.nameable(units)):
            return None
        templates = formulas.NAMING + formulas.REDUCING * (units.components == 1)
        keys = self.formula(
            self.defined_for(units, templates), (units.size,), named=named or self.pick(names)
        )
        if self.groups.get(units.root, {}).get("initial") == "forward":
            self.groups[units.root]["initial"] = 0.3  # this term is no parabola to start from
        return {"type": "site", "group": units.name, **keys}

    def defined_for(self, units, templates):
        """Under a soft clamp, the manual does not say what a unit feels of itself in a sum."""
        if self.is_taught(units) and self.rule in (None, "contrastive", "alternating"):
            return [text for text in templates if "sum(v" not in text and "softmax(v" not in text]
        return templates

    def site(self, units=None):
        units = units or self.pick(self.movable)
        if self.has("bias", 0.4):
            b = self.parameter(-0.5, 0.5, (units.size,))
            return {"type": "bias", "group": units.name, "b": b}
        templates = formulas.SITE + 2 * formulas.VECTOR_SITE * (units.components > 1)
        if self.has("time", 0.15):
            templates = formulas.TIMED
        elif units.reads:
            templates = [text for text in templates if "gain" not in text]
        elif units.name != units.root and self.has("gain on a subset", 0.2):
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
        if kind == "spring" and "edges" in keys and legs[0] is legs[1]:
            keys["length"] = self.distance(legs[0], self.pick([None, 1.3])) or keys["length"]
        return {"type": kind, **keys} | ({"diagonal": True} if diagonal else {})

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
        is_first = not any(term["type"] in ("projection", "site") for term in self.energy.values())
        predicts = self.has("prediction", 0.7)
        if is_first and predicts and source.root == "x" and driven in self.roots:
            is_needed = self.has_random_start or "initial_distance" in str(
                [self.fields, self.energy]
            )
            if not is_needed and self.has("forward", 0.7):
                self.groups[driven.name]["initial"] = "forward"
        elif self.groups.get(driven.root, {}).get("initial") == "forward":
            return None
        w = self.parameter(-0.4, 0.4, (source.size, driven.size), may_share=False)
        templates = formulas.PREDICTION if predicts else formulas.PROJECTION
        if not predicts and min(source.components, driven.components) > 1:
            templates = templates + 2 * formulas.VECTOR_PROJECTION
        keys = self.formula(templates, (driven.size,))
        return {"type": "projection", "groups": [source.name, driven.name], "w": w, **keys}

    def window(self):
        """The `IndexedTerm` of `window.py`."""
        if not (legs := self.legs(2)) or any(units.layout for units in legs):
            return None
        first, second = legs
        # Under a soft clamp, the manual does not say what a unit feels of itself on another leg.
        is_taught = self.is_taught(first)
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
        if units.reads:  # a field can only be held as a constraint
            may_clamp &= units.name == "held"
        kinds += ["cross_entropy"] * 2 * (units.size > 1 and units.components == 1)
        kinds += ["force"] * (not self.from_rest)
        kind = self.pick(kinds + ["clamp"] * 3 * may_clamp)
        term, shape = {"type": kind, "group": units.name}, (units.size,)
        if kind == "cross_entropy":
            return term
        if kind == "force":
            return self.site_force(units, formulas.TEACHING_FORCE, low=0.1)
        if kind == "clamp":
            modes = ["hard", "relaxing", "soft"]
            is_subset = units not in self.roots
            may_be_soft = self.has("soft subset", 0.7) and self.flow != "rate"
            if units.reads or (is_subset and not may_be_soft):
                modes = ["hard"]
            return term | {"mode": self.pick(modes[:2] if self.from_rest else modes)}
        if kind == "site":
            templates = formulas.TEACHER + formulas.VECTOR_TEACHER * (units.components > 1)
            return term | self.formula(templates, shape, low=0.1)
        term |= {"gamma": self.parameter(0.5, 1.2, shape)} if self.has("gamma", 0.6) else {}
        if kind == "teacher_forcing" and self.has("alpha", 0.3):
            term["alpha"] = self.parameter(0.6 if self.is_rough else 1.2, 2, shape)
        return term

    # Stated forces

    def force(self):
        if self.from_rest:
            return None
        kind = self.pick(["site", "pair", "directed_coupling", "lag", "transistor"])
        if kind == "site":
            return self.site_force(self.pick(self.movable), formulas.FORCE)
        # The manual does not say what a vector force does to a number.
        if not (legs := self.legs(2)) or legs[0].components != legs[1].components:
            return None
        if kind == "pair":
            is_directed = self.has("direction", 0.5)
            keys, shape, tie = self.structure(legs, is_directed)
            templates = formulas.UNLIKE_FORCES if is_directed else formulas.ALIKE_FORCES
            drawn = self.formula(templates, shape, tie)
            return {"type": kind, **keys, "force": drawn.pop("formula").split("; "), **drawn}
        if kind == "directed_coupling":
            return self.directed_coupling(legs)
        keys, shape, tie = self.structure(legs)
        ranges = {"gate": (1, 1.5), "threshold": (0.4, 0.7), "strength": (0.05, 0.2)}
        if kind == "lag":
            kind, ranges = "cosine_oscillator", {"w": (-0.3, 0.3), "lag": (0.1, 0.9)}
        keys |= {name: self.parameter(*ends, shape, tie) for name, ends in ranges.items()}
        return {"type": kind, **keys}

    def site_force(self, units, templates, low=-0.25):
        named = self.pick([*self.nameable(units), "0.4"])
        keys = self.formula(self.defined_for(units, templates), (units.size,), low=low, named=named)
        return {"type": "site", "group": units.name, "force": keys.pop("formula"), **keys}

    def directed_coupling(self, legs):
        if legs[1] not in self.movable:
            legs = legs[::-1]
        term = {"type": "directed_coupling", "groups": [units.name for units in legs]}
        shape = None if legs[0] is legs[1] else (legs[0].size, legs[1].size)
        if self.has("edges", 0.4):
            term["edges"] = self.edges(legs, is_directed=True)
            shape = (len(term["edges"]),) if isinstance(term["edges"], list) else None
        return term | {"w": self.parameter(-0.3, 0.3, shape)}
