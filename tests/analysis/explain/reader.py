"""Reads the plain text of an explanation as a person would, and computes what it says.

It shares no code with the engine. All it knows is the printed page and the arrays of a result.
"""

import itertools
import math
import re
from functools import cache

import numpy as np
from scipy.integrate import quad

NAME = r"[A-Za-zα-ωΔΘ][A-Za-z0-9]*'*"
FUNCTIONS = {name: getattr(math, name) for name in ("sin", "cos", "tanh", "atanh", "log", "exp")}
FUNCTIONS |= {"max": max, "min": min, "clip": np.clip, "sgn": np.sign, "√": math.sqrt}
FUNCTIONS |= {"sigmoid": lambda x: 1 / (1 + math.exp(-x))}
COMPARISONS = {"<": np.less, ">": np.greater, "≤": np.less_equal, "≥": np.greater_equal}


def section(text, title):
    return re.split(r"\n\n(?=\w+\n-+\n)", text.split(f"\n{title}\n---")[1])[0]


def equations(text):
    """Each as its left side, its right side, and the note on its first row."""
    found = []
    for line in text.splitlines():
        formula, _, note = line.strip().partition("    ")
        if line.startswith("  ") and formula.startswith(("+ ", "− ")):
            found[-1][1] += f" {formula}"
        elif line.startswith("  ") and " = " in formula:
            left, _, right = formula.rpartition(" = ")
            found.append([left, right, note.strip()])
    return found


def table(text):
    return [re.split(r"\s{2,}", line.strip()) for line in re.findall(r"^  \S.*", text, re.M)[1:]]


class Page:
    """A unit is a pair of its group and its index. `at` gives the indices, phase and moment."""

    def __init__(self, text, result, groups, dt=1.0):
        self.text, self.result, self.dt = text, result.isel(trace=0, pattern=0), dt
        self.units = {
            name: [(given.get("of", name), k) for k in given.get("units") or range(given["size"])]
            for name, given in groups.items()
        }
        self.sets = {row[0]: self.units[row[1]] for row in table(section(text, "Units"))}
        self.symbols = {row[0].split("_")[0]: row[1:] for row in table(section(text, "Symbols"))}
        self.beta = {row[0]: row[1] for row in table(section(text, "Phases")) if row[2:]}
        self.edges, self.entry, self._course = map(cache, (self.edges, self.entry, self._course))
        self.defined = {left: right for left, right, _ in equations(text)}

    def __call__(self, formula, **at):
        parser = Parser(self, formula)
        function = parser.total()
        assert not parser.rest, f"cannot read {parser.rest!r} in {formula!r}"
        return function(at)

    def edges(self, letter):
        term = self.symbols[letter][0]
        groups = re.findall(r"\b[A-Z]\d*\b", self.symbols[letter][1])
        columns = [self.result[f"{term}_{end}"].values for end in "ijk"[: len(groups)]]
        return [
            tuple(self.sets[group][k] for group, k in zip(groups, row, strict=True))
            for row in zip(*columns, strict=True)
        ]

    def ranging(self, ranges, at):
        """Every way to give values to the indices, as `i<j∈H, k∈O` describes them."""
        found = [at]
        for clause in ranges.split(", "):
            found = [known | more for known in found for more in self._clause(clause, known)]
        return found

    def _clause(self, clause, at):
        if clause in ("t", "d", "b"):
            dim = {"t": "point", "d": "delay", "b": "component"}[clause]
            return [{clause: value} for value in self.result[dim].values]
        if "≠" in clause:
            return [{}] * (at[clause[0]] != at[clause[2]])
        left, letter = clause.split("∈")
        if letter in self.sets:
            names = left.split("<")
            sets = itertools.combinations(self.sets[letter], len(names))
            return [dict(zip(names, units, strict=True)) for units in sets]
        names, edges = re.findall("[i-q]", left.rpartition(":")[2]), self.edges(letter)
        edges = edges + [edge[::-1] for edge in edges if "{" in left]
        ends = [dict(zip(names, edge, strict=True)) for edge in edges]
        return [each for each in ends if ":" not in left or each["i"] == at["i"]]

    def state(self, kind, unit, at, time=None):
        values = self._course(kind, unit, at.get("phase"), at.get("moment"))
        return values if time is None else values[round(time / self.dt) % len(values)]

    def _course(self, kind, unit, phase, moment):
        for group, units in self.units.items():
            names = {"v": ["input", "v"], "u": ["u"], "T": ["target"]}[kind]
            for name in (f"{group}_{name}" for name in names if unit in units):
                if name in self.result:
                    array = self.result[name].isel({group: units.index(unit)})
                    if "phase" in array.dims:
                        array = array.sel(phase=phase).isel(time=moment)
                    return array.values
        raise KeyError((kind, unit))

    def entry(self, symbol, units, delay=None, snapshot=0):
        array = self.result[self.symbols[symbol][0]]
        array = array.isel(snapshot=snapshot, delay=round(delay or 0), missing_dims="ignore")
        if array.dims and array.dims[0].endswith("_edge"):
            letter = next(k for k, row in self.symbols.items() if row[0] == array.dims[0][:-5])
            edges = self.edges(letter)
            return array.values[edges.index(units if units in edges else units[::-1])]
        groups = (self.units[dim.removesuffix("_2").removesuffix("_3")] for dim in array.dims)
        return array.values[tuple(g.index(unit) for g, unit in zip(groups, units, strict=True))]

    def letter(self, name, indices, argument, at):
        units = tuple(at[index] for index in indices)
        if name in at or name == "π":
            return at.get(name, math.pi)
        if name == "β":
            return self(self.beta[at["phase"]])
        if name in ("u", "v", "T"):
            return self.state(name, units[0], at, argument)
        if name in ("v'", "v''"):
            now = at.get("interval", argument)
            before, here, after = (
                self.state("v", units[0], at, now + k * self.dt) for k in (-1, 0, 1)
            )
            return (
                (after - here) / self.dt
                if name == "v'"
                else (after - 2 * here + before) / self.dt**2
            )
        if name in self.symbols and re.search("learned|fixed", self.symbols[name][1]):
            return self.entry(name, units, argument)
        if name in self.symbols:
            return self(self.symbols[name][1], epoch=0, step=0)
        key = next(k for k in (name, f"{name}_j", f"{name}_j(t)") if k in self.defined)
        return self(self.defined[key], **at | ({"j": units[0]} if units else {}))

    def contrast(self, inside, at):
        ends = {f"X{phase}": inside(at | {"phase": phase, "moment": -1}) for phase in self.beta}
        return self(self.defined["D[X]"].replace("X_", "X"), **ends)

    def along(self, body, at):
        times = self.result["point"].values
        ends = ((start, time) for start, end in itertools.pairwise(times) for time in (start, end))
        return sum(body(at | {"t": time, "interval": start}) for start, time in ends) * self.dt / 2


class Parser:
    """Each method reads one piece of a formula, and returns it as a function of `at`."""

    def __init__(self, page, text):
        self.page, self.rest = page, text

    def take(self, pattern):
        if found := re.match(pattern, self.rest):
            self.rest = self.rest[found.end() :]
        return found

    def closed(self, end):
        inside = self.total()
        assert self.take(end), self.rest
        return inside

    def total(self):
        parts = [(-1 if self.take("−") else 1, self.product())]
        while sign := self.take(" ([+−]) "):
            parts.append((1 if sign[1] == "+" else -1, self.product()))
        return lambda at: sum(sign * part(at) for sign, part in parts)

    def product(self):
        parts = [(1, self.power())]
        while join := self.take("/| · | (?![+−<>≤≥] )"):
            parts.append((-1 if join[0] == "/" else 1, self.power()))

        def value(at):
            found = 1.0
            for exponent, part in parts:
                if np.any(found):  # what follows a false condition need not exist
                    found = found * part(at) if exponent > 0 else found / part(at)
            return found

        return value

    def power(self):
        base = self.factor()
        if digits := self.take("[²³⁴]"):
            return lambda at: base(at) ** ("²³⁴".index(digits[0]) + 2)
        if self.take(r"\^"):
            exponent = self.factor()
            return lambda at: base(at) ** exponent(at)
        return base

    def factor(self):
        page = self.page
        if number := self.take(r"[\d.]+(e-?\d+)?"):
            return lambda at: float(number[0])
        if self.take(r"\("):
            return self.closed(r"\)")
        if bar := self.take("[|‖]"):
            inside = self.closed(re.escape(bar[0]))
            return lambda at: np.linalg.norm(inside(at))
        if self.take(r"D\["):
            inside = self.closed(r"\]")
            return lambda at: page.contrast(inside, at)
        if self.take("∂E/∂θ"):
            return lambda at: page(at["signal"], **at)
        if within := self.take(r"\[i∈(\w+)\]"):
            return lambda at: at["i"] in page.sets[within[1]]
        if self.take(r"\["):
            left, relation, right = self.total(), self.take(" (.) ")[1], self.closed(r"\]")
            return lambda at: float(COMPARISONS[relation](left(at), right(at)))
        if ranges := self.take(r"Σ_\{(.*?)\} "):
            body = self.product()
            return lambda at: sum(map(body, page.ranging(ranges[1], at)))
        if self.take("∫dt "):
            body = self.product()
            return lambda at: page.along(body, at)
        if self.take(r"∫_\{"):
            low, high, body = self.closed(r"\}\^\{"), self.closed(r"\} dz "), self.product()
            return lambda at: quad(lambda z: body(at | {"z": z}), low(at), high(at))[0]
        return self.named()

    def named(self):
        found = self.take(rf"({NAME}|√)(?:_([i-q]+))?(?:\[(\w)\])?")
        assert found, self.rest
        name, indices, component = found.groups()
        arguments = []
        while self.take(", " if arguments else r"\("):
            arguments.append(self.total())
        assert not arguments or self.take(r"\)")

        def value(at):
            given = [argument(at) for argument in arguments]
            if name in FUNCTIONS:
                return FUNCTIONS[name](*given)
            whole = self.page.letter(name, indices or "", given[0] if given else None, at)
            return whole[int(at.get(component, component))] if component else whole

        return value
