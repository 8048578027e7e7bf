"""Reads a page that has fields, where an index is a number that may be computed."""

import math
import re
from functools import cache

import numpy as np
from reader import FUNCTIONS, NAME, Page, Parser, equations, section, table
from scipy.special import logsumexp

MORE_FUNCTIONS = {"floor": math.floor, "mod": np.mod, "softplus": lambda x: np.logaddexp(0, x)}
REDUCTIONS = {"max": max, "mean": np.mean, "logsumexp": logsumexp}


class Beyond(Exception):
    """An index is outside its array."""


class Index(int):
    """It knows the group or field that it runs over."""

    home = None

    @classmethod
    def within(cls, home, size):
        found = [cls(k) for k in range(size)]
        for each in found:
            each.home = home
        return found


def flat(indices, shape):
    indices = [round(index) for index in indices]
    shape = shape if indices[1:] else [math.prod(shape)]
    if not all(0 <= index < size for index, size in zip(indices, shape, strict=True)):
        raise Beyond
    return int(np.ravel_multi_index(indices, shape))


class FieldPage(Page):
    def __init__(self, text, result, dt=1.0):
        self.text, self.result, self.dt = text, result.isel(trace=0, pattern=0), dt
        self.names, self.shapes, self.homes = {}, {}, {}
        for letter, name, size, role in table(section(text, "Units")):
            self.names[letter] = name
            self.shapes[name] = self._shape(role) or [int(size)]
        for letter, symbol, name, role in table(section(text, "Fields").split("A field has")[0]):
            self.names[letter] = self.homes[re.match(NAME, symbol)[0]] = name
            self.shapes[name] = self._shape(role)
        self.symbols = {row[0].split("_")[0]: row[1:] for row in table(section(text, "Symbols"))}
        self.beta = {row[0]: row[1] for row in table(section(text, "Phases")) if row[2:]}
        self.defined = {left: right for left, right, _ in equations(text)}
        self.parsed, self.field = cache(self.parsed), cache(self.field)

    @staticmethod
    def _shape(role):
        found = re.match(r"\d+( by \d+)*", role)
        return found and list(map(int, found[0].split(" by ")))

    def parsed(self, formula):
        parser = FieldParser(self, formula)
        function = parser.total()
        assert not parser.rest, f"cannot read {parser.rest!r} in {formula!r}"
        return function

    def __call__(self, formula, **at):
        return self.parsed(formula)(at)

    def entries(self, name):
        """For each: its index i, and its coordinates."""
        shape = self.shapes[name]
        for i in Index.within(name, math.prod(shape)):
            place = zip("cyx"[-len(shape) :], np.unravel_index(i, shape), strict=True)
            yield {"i": i} | (dict(place) if shape[1:] else {})

    def _clause(self, clause, at):
        if clause == "t":
            return [{"t": value} for value in self.result["point"].values]
        if clause == "b":
            return [{"b": value} for value in self.result["component"].values]
        if counted := re.fullmatch(r"0≤(\w+)<(\d+)", clause):
            return [{counted[1]: k} for k in range(int(counted[2]))]
        if "≠" in clause or "=" in clause:
            left, relation, right = re.split("([≠=])", clause)
            return [{}] * (bool(self(left, **at) == self(right, **at)) == (relation == "="))
        left, letter = clause.split("∈")
        if letter not in self.names:
            return self._edges(left, letter, at)
        name, (first, *later) = self.names[letter], left.split("<")
        units = Index.within(name, math.prod(self.shapes[name]))
        if later:
            return [{first: a, later[0]: b} for a in units for b in units if a < b]
        return [{first: unit} for unit in units]

    def _edges(self, left, letter, at):
        term, ends = self.symbols[letter]
        name = self.names[re.search(r"between (\w+)", ends)[1]]
        units = Index.within(name, self.shapes[name][0])
        pairs = list(zip(*(self.result[f"{term}_{end}"].values for end in "ij"), strict=True))
        found = [{"i": units[a], "j": units[b], "edge": e} for e, (a, b) in enumerate(pairs)]
        if ":" not in left:
            return found
        found += [each | {"i": each["j"], "j": each["i"]} for each in found]
        return [each for each in found if each["i"] == at["i"]]

    def stored(self, name, kind, at, time):
        names = {"v": ["input", "v"], "u": ["u"], "T": ["target"]}[kind]
        array = next(self.result[f"{name}_{n}"] for n in names if f"{name}_{n}" in self.result)
        if "phase" in array.dims:
            array = array.sel(phase=at["phase"]).isel(time=at["moment"])
        values = array.values if time is None else array.values[round(time / self.dt)]
        return values if name in array.dims else values[None]

    def field(self, symbol, index, phase, moment, time):
        """Or its adjoint."""
        at = list(self.entries(self.homes[symbol.removeprefix("δ")]))[index]
        at |= {"phase": phase, "moment": moment, "t": time}
        (left,) = (k for k in self.defined if re.fullmatch(rf"{symbol}(_i)?(\[a\])?(\(t\))?", k))
        if "[a]" in left:
            return np.array([self(self.defined[left], a=a, **at) for a in range(2)])
        return self(self.defined[left], **at)

    def parameter(self, symbol, indices, at, snapshot=0):
        array = self.result[self.symbols[symbol][0]].isel(snapshot=snapshot, missing_dims="ignore")
        if indices[1:] and array.dims[0].endswith("_edge"):
            indices = [at["edge"]]
        shape = (*array.shape, 1)[: max(len(indices), array.ndim)]  # a metric has no dimension
        return array.values.flat[flat(indices, shape) if shape else 0]

    def letter(self, name, home, indices, time, at):
        if name in at and not indices:
            return at[name]
        if name == "β":
            return self(self.beta[at["phase"]])
        if name in ("u", "v", "T"):
            group = self.names[home] if home else indices[0].home
            return self.stored(group, name, at, time)[flat(indices, self.shapes[group])]
        if field := self.homes.get(name.removeprefix("δ")):
            index = flat(indices or [0], self.shapes[field])
            return self.field(name, index, at["phase"], at["moment"], time)
        if re.search("learned|fixed|the unit at", self.symbols[name][1]):
            return self.parameter(name, indices, at)
        if same := re.search(r"the same as (\w+)", self.symbols[name][1]):
            stored = next(k for k, row in self.symbols.items() if row[0] == same[1])
            return self.parameter(stored, indices, at)
        return self(self.symbols[name][1], epoch=0, step=0)


class FieldParser(Parser):
    def summands(self, ranges, body, at):
        """Those that would read beyond an array are left out."""
        for each in self.page.ranging(ranges, at):
            try:
                yield body(each)
            except Beyond:
                continue

    def total(self):
        """A lone index stays what it is, and so keeps its home."""
        if lone := self.take(r"[i-q](?=[,}]|$)"):
            return lambda at: at[lone[0]]
        return super().total()

    def factor(self):
        if found := self.take(r"Σ_\{(.*?)\} "):
            body = self.product()
            return lambda at: sum(self.summands(found[1], body, at))
        if found := self.take(r"(max|mean|logsumexp)_\{(.*?)\}\("):
            body = self.closed(r"\)")
            return lambda at: REDUCTIONS[found[1]](list(self.summands(found[2], body, at)))
        return super().factor()

    def listed(self, end):
        found = [self.total()]
        while self.take(", "):
            found.append(self.total())
        assert self.take(end), self.rest
        return found

    def named(self):
        name, home, indices = self.take(rf"{NAME}|√")[0], None, []
        if opening := self.take(r"_\{(?:([A-Z]\d*): )?"):
            home, indices = opening[1], self.listed(r"\}")
        elif plain := self.take(r"_([a-z0]+)"):
            indices = [self.page.parsed(letter) for letter in plain[1]]
        component = self.take(r"\[(\w)\]")
        arguments = self.listed(r"\)") if self.take(r"\(") else []

        def value(at):
            given = [argument(at) for argument in arguments]
            if function := (FUNCTIONS | MORE_FUNCTIONS).get(name):
                return function(*given)
            places = [index(at) for index in indices]
            whole = self.page.letter(name, home, places, given[0] if given else None, at)
            return whole[int(at.get(component[1], component[1]))] if component else whole

        return value
