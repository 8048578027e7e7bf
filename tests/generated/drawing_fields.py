"""The entries of `fields`. Each joins the units, so that any term may act on it."""

import math
import re

import formulas
from drawing import Drawing, Units


class Fields(Drawing):
    def add_fields(self):
        if self.from_rest or not self.has("fields", 0.5):
            return
        for name in ["fa", "fb", "fc"][: self.pick([1, 2, 2, 3])]:
            source = self.pick(self.units + self.movable)
            kinds = ["formula"] * 2 + ["difference", "stretch"] * (source.size > 1)
            if source.components == 1:
                kinds += ["linear"] * 2 + ["convolution", "pool"] * 3 * bool(source.layout)
            kind = self.pick(kinds)
            make = self.formula_field if kind == "formula" else getattr(self, kind)
            self.add_field(name, *make(source))
        moving = [units for units in self.movable if units.reads]
        # A nudge would hold the field, which only the one below is fit for.
        may_teach = moving and self.targets and self.rule != "coupled_learning"
        if may_teach and self.has("taught field", 0.5):
            self.targets[-1] = self.pick(moving)
        if self.integrator == "newton" and not self.path and self.has("held field", 0.5):
            self.add_held_field()

    def add_field(self, name, entry, shape, components):
        """`shape` is None if the seed decides the size. Such a field can only be observed."""
        self.fields[name] = entry
        if shape is None:
            return
        words = set(re.findall(r"\w+", str(entry)))
        read = [units for units in self.units if units.name in words]
        reads = {units.name for units in read}.union(*(units.reads for units in read))
        layout = tuple(shape) if len(shape) > 1 else ()
        indices = list(range(math.prod(shape)))
        self.units.append(Units(name, name, indices, components, layout=layout, reads=reads))

    def add_held_field(self):
        """One constraint, on a group that nothing else keeps from meeting it."""
        for root in self.roots:
            group, is_whole = self.groups[root.name], f"'of': '{root.name}'" not in str(self.groups)
            is_open = group["activation"] == "identity" and "bounds" not in group
            if is_whole and is_open and root.components == 1 and not self.is_taught(root):
                w = self.parameter(0.4, 0.9, (root.size, 1))
                entry = {"type": "linear", "of": root.name, "size": 1, "w": w}
                entry["b"] = self.parameter(-0.2, 0.2, (1,))
                self.add_field("held", entry, (1,), 1)
                if self.targets and self.has("taught field", 0.5):
                    self.targets.append(self.units[-1])
                elif root.size > 1:
                    self.units[-1].is_input = True
                return

    # Each of these gives the entry, the shape and the components.

    def formula_field(self, source):
        # `y - y` would be the number 0, which has size 1.
        others = [name for name in self.nameable(source) if name != source.name] or ["0.4"]
        templates = formulas.SCALAR_FIELD if source.components == 1 else formulas.VECTOR_FIELD
        template = self.pick(formulas.FIELD + templates)
        if "t)" in template and not self.has("time", 1):
            template = formulas.FIELD[0]
        text = re.sub(r"\by\b", source.name, template)
        keys = self.formula(
            [text], (source.size,) if source.size > 1 else None, named=self.pick(others)
        )
        entry = {"type": "formula", **keys} if keys["parameters"] else keys["formula"]
        if template.startswith(("tanh(sum", "sum", "mean", "logsumexp")):
            return entry, (1,), 1
        is_number = template in formulas.VECTOR_FIELD[:3]
        return entry, source.layout or (source.size,), 1 if is_number else source.components

    def linear(self, source):
        shape = self.pick([(1,), (2,), (3,), (2, 2), (self.pick(self.units).size,)])
        size = math.prod(shape)
        entry = {"type": "linear", "of": source.name}
        entry |= {"shape": list(shape)} if len(shape) > 1 else {"size": size}
        reach = round(0.8 / max(source.size, size, 2), 3)
        entry["w"] = self.parameter(-reach, reach, (source.size, size))
        return entry | {"b": self.parameter(-0.3, 0.3, (size,))}, shape, 1

    def convolution(self, source):
        below, *sides = (1, *source.layout)[-3:]
        channels, stride, padding = self.pick(
            [(1, 1, 0), (2, 1, 0), (1, 2, 1), (2, 2, 1), (1, 1, 1)]
        )
        kernel = self.pick([1, 2, 2, 3] if padding else [1, min(*sides, 2)])
        padding = padding if kernel > 1 else 0
        entry = {"type": "convolution", "of": source.name, "channels": channels, "kernel": kernel}
        entry |= {"stride": stride, "padding": padding}
        entry["w"] = self.parameter(-0.25, 0.25, (channels, below, kernel, kernel))
        entry["b"] = self.parameter(-0.3, 0.3, (channels,))
        places = [(side + 2 * padding - kernel) // stride + 1 for side in sides]
        return entry, (channels, *places), 1

    def pool(self, source):
        *channels, rows, columns = source.layout
        kernel = min(rows, columns, 2)
        may_kink = self.is_rough or source not in self.movable or self.integrator == "block_descent"
        kind = self.pick(["mean", *["max"] * 3 * may_kink])
        entry = {"type": "pool", "of": source.name, "kernel": kernel, "kind": kind}
        return entry, (*channels, rows // kernel, columns // kernel), 1

    def on_edges(self, kind, source):
        edges = self.edges([source, source], is_directed=True)
        count = len(edges) if isinstance(edges, list) else edges.get("count")
        if isinstance(edges, list) and self.has("edges of a term", 0.3):
            # As a resistor has no direction, it would take two mirrored edges for one.
            edges = [list(row) for row in dict.fromkeys(tuple(sorted(row)) for row in edges)]
            count, name = len(edges), f"e{len(self.energy)}"
            g = self.parameter(0.05, 0.3, (count,))
            self.add({"type": "resistor", "groups": [source.name] * 2, "edges": edges, "g": g})
            edges = {"same_as": name}
        return {"type": kind, "of": source.name, "edges": edges}, count and (count,)

    def difference(self, source):
        entry, shape = self.on_edges("difference", source)
        return entry | self.some(0.5 * self.is_rough, period=1.13), shape, source.components

    def stretch(self, source):
        # Where the ends of an edge meet, its length has no slope.
        if not self.stays_apart(source) or not (source.components > 1 or self.is_rough):
            return self.difference(source)
        entry, shape = self.on_edges("stretch", source)
        sides = self.pick([1.13, [1.13, 1.7, 0.9][: source.components]])
        entry |= self.some(0.5 * self.is_rough, period=sides)
        numbers = [u.name for u in self.units if u.size == 1 and u.components == 1]
        strains = [f"tanh({self.pick([*numbers, '0.3'])}) / {k}" for k in (3, 4, 5)]
        entry |= self.some(0.5, strain=self.pick([strains[0], strains[: source.components]]))
        entry |= self.some(0.5 * (source.components > 1), shear=strains[2])
        entry["length"] = self.distance(source) or self.parameter(0.3, 1, shape)
        return entry, shape, 1
