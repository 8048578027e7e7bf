"""A short letter for each group, parameter and number of a system."""

import itertools
import re
import string
import unicodedata
from collections import Counter
from collections.abc import Iterable

import sympy
from sympy import Expr

from clengine.analysis.explain.letters import Letter, Rank, Stem, phrase
from clengine.formula.functions import exact
from clengine.formula.indices import Table
from clengine.system.fold import agreed
from clengine.system.setup import CLOCK, Setup
from clengine.system.symbols import BETA, PATH_DT, Array, Number, Schedule

GREEK = {
    unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda"): letter
    for letter in "αβγδεζηθικλμνξπρστυφχψω"
}
GREEK |= {name.title(): c.upper() for name, c in GREEK.items() if c.upper() in "ΓΔΘΛΞΠΣΦΨΩ"}
# What a key of the spec is called in print, where that is not its own name.
CUSTOMARY = {"gain": "lambda", "lam": "lambda", "rate": "eta", "temperature": "Theta"}
# These mean the same in every explanation.
RESERVED = [*"uvtdETFCDLXβπΣ", "u_i", "v_i", "v_j", "T_i", "F_i"]
LONGEST_WORD = 10


def stem_of(name: str) -> Stem:
    """`tau_s` is τ with the mark s. A name that would not read as a symbol is p."""
    return _spelt_out(CUSTOMARY.get(name, name))


def _spelt_out(name: str) -> Stem:
    spelt = {letter: word for word, letter in GREEK.items()}
    name = spelt.get(name[0], name[0]) + name[1:]
    parts = re.fullmatch(r"([A-Za-z]+)(?:_([A-Za-z0-9]+)|([0-9]*))", name)
    if not parts or len(name) > LONGEST_WORD:
        return Stem("p", "p")
    base, mark = parts[1], parts[2] or parts[3]
    if base in GREEK:
        return Stem(GREEK[base], f"\\{base}", mark)
    return Stem(base, base if len(base) == 1 else rf"\mathrm{{{base}}}", mark)


U, V, T, F = (Stem(letter, letter) for letter in "uvTF")
ENERGY, TEACHING = Letter("E", "E"), Letter("β", r"\beta")
UNIT = Letter("i", "i", Rank.ARRAY)
TIME, DELAY = Letter("t", "t", Rank.STATE), Letter("d", "d", Rank.ARRAY)


class Notation:
    """No two things get one letter. A 0 or 1 that the whole sweep agrees on is written in."""

    def __init__(self, setup: Setup, others: Iterable[Setup]) -> None:
        self.setup, self.system, self.bindings = setup, setup.system, setup.bindings
        self.constants = agreed([setup, *others])
        self.stems: dict[Expr, Stem] = {}
        self._taken = set(RESERVED)
        self._own: dict[tuple[str, object], Stem] = {}
        self._labels: dict[str, str] = {}
        self._name_parameters()
        shown = {name: group for name, group in self.system.groups.items() if not group.is_hidden}
        self.fields = {name: self._field(name) for name, group in shown.items() if group.field}
        self.sets = {name: self._set(name) for name in shown}
        listed = (term.name for term in self.system.terms if term.is_listed)
        self.edges = {name: self._set(name) for name in listed if name in self.bindings.edges}

    def _name_parameters(self) -> None:
        """They choose first, and those with one name are numbered in the order of the spec."""
        system = self.system
        formulas = [term.formula for term in system.terms] + [q.rate for q in system.learned]
        formulas += [f for group in system.free for f in (group.gain, group.activation.function)]
        formulas += [f for field in system.fields.values() for f in (*field.formulas, field.offset)]
        tied = {Array(name): q.same_as for name, q in system.quantities.items() if q.same_as}
        stored = sympy.Tuple(*formulas).xreplace(tied).xreplace(self.constants)
        used = stored.atoms(Number, Array, Schedule) - {PATH_DT}
        known = [*map(Array, system.quantities), *self.bindings.numbers, *self.bindings.schedules]
        stems = {symbol: stem_of(self._key(symbol)) for symbol in known if symbol in used}
        repeats, seen = Counter(stems.values()), Counter[Stem]()
        for symbol, stem in stems.items():
            seen[stem] += 1
            mark = f"{stem.mark}{seen[stem]}" if repeats[stem] > 1 else stem.mark
            self.stems[symbol] = self._free(Stem(stem.base, stem.latex, mark))

    def _key(self, symbol: Expr) -> str:
        if isinstance(symbol, Array) and symbol.name in self.bindings.ties:
            return symbol.name.rpartition("_")[2]
        if isinstance(symbol, Array):
            return str(self.bindings.sources[symbol.name].place[-1])
        return "a" if isinstance(symbol, Schedule) else symbol.name.rpartition(".")[2]

    def _free(self, stem: Stem) -> Stem:
        numbered = (Stem(stem.base, stem.latex, f"{stem.mark}{k}") for k in itertools.count())
        stem = next(s for s in itertools.chain([stem], numbered) if s.text not in self._taken)
        self._taken.add(stem.text)
        return stem

    def _field(self, name: str) -> Stem:
        """Its name, or the initial of one that is too long."""
        return self._free(_spelt_out(name if len(name) <= LONGEST_WORD else name[0]))

    def adjoint(self, field: str) -> Stem:
        stem = self.fields[field]
        return Stem(f"δ{stem.base}", rf"\delta {stem.latex}", stem.mark)

    def coordinates(self, count: int) -> tuple[Letter, ...]:
        """Of the entry i in an array with so many axes."""
        names = "cyx"[-count:] if count <= 3 else [f"x{k + 1}" for k in range(count)]
        return tuple(self.own(name, "coordinate")(rank=Rank.ARRAY) for name in names)

    def _set(self, name: str) -> Letter:
        """The initial of one of its words, with the number that it ends in."""
        words, digits = re.findall("[A-Z]+", name.upper()), re.findall("[0-9]{1,3}$", name)
        choices = [*(word[0] for word in words), *string.ascii_uppercase]
        mark = "".join(digits)
        letter = next((c for c in choices if c + mark not in self._taken), "S")
        return self._free(Stem(letter, rf"\mathcal{{{letter}}}", mark))()

    def own(self, name: str, key: object = None) -> Stem:
        """A letter for something that the explanation brings in."""
        if (name, key) not in self._own:
            self._own[name, key] = self._free(stem_of(name))
        return self._own[name, key]

    @property
    def tables(self) -> dict[Table, Stem]:
        """The tables of indices that have been given a letter."""
        return {key: stem for (_, key), stem in self._own.items() if isinstance(key, Table)}

    def table(self, table: Table) -> Stem:
        if table.entries:
            return self.own("a", table)
        owners = list(self.bindings.edges)
        number = owners.index(table.name) + 1 if owners[1:] else ""
        return self.own(f"{('from', 'to')[min(table.column, 1)]}{number}", table)

    def stem(self, symbol: Expr) -> Stem:
        if symbol not in self.stems:
            is_step = self._key(symbol) == "dt"
            time = self.clock.name if symbol != PATH_DT else "t"
            stem = Stem(f"Δ{time}", rf"\Delta {time}") if is_step else stem_of(self._key(symbol))
            self.stems[symbol] = self._free(stem)
        return self.stems[symbol]

    def label(self, phase: str) -> str:
        """The name of a phase if it can be a subscript, and else a number."""
        if re.fullmatch("[A-Za-z]+", phase):
            return phase
        return self._labels.setdefault(phase, str(len(self._labels) + 1))

    @property
    def time(self) -> Letter | None:
        """The argument of a state: the time along its path, if there is one."""
        return TIME if self.system.path else None

    @property
    def clock(self) -> Letter:
        """The time in which a phase relaxes. A path has a time of its own."""
        return self.own("r")() if self.system.path else Letter("t", "t")

    def rate_of(self, letter: Letter) -> Letter:
        return phrase("d#/d#", r"\frac{d#}{d#}", letter, self.clock)

    def value(self, formula: Expr | float) -> Expr:
        """With every number of the spec written in."""
        return sympy.sympify(formula).xreplace(
            {n: exact(x) for n, x in self.bindings.numbers.items()}
        )

    def __call__(self, formula: Expr | float, indices: str = "i") -> Expr:
        """`formula` in letters. Those of its arrays that have entries get these `indices`."""
        formula = sympy.sympify(formula).xreplace(self.constants)
        meanings: dict[Expr, Expr] = {BETA: TEACHING}
        meanings |= {s: Letter(s.name, rf"\mathrm{{{s.name}}}") for s in CLOCK}
        for symbol in sorted(formula.atoms(Number, Schedule, Array), key=str):
            has_entries = isinstance(symbol, Array) and self.system.quantities[symbol.name].axes
            rank = Rank.SCHEDULE if isinstance(symbol, Schedule) else None
            meanings[symbol] = self.stem(symbol)(indices if has_entries else "", rank=rank)
        return formula.xreplace(meanings)


def member(index: Iterable[str], of: Letter) -> Letter:
    """`i∈H`, or `i<j∈H` for several indices."""
    chain = "<".join(index)
    return phrase(f"{chain}∈#", rf"{chain}\in #", of)


def derivative(letter: Letter) -> Letter:
    return phrase("∂E/∂#", r"\frac{\partial E}{\partial #}", letter, rank=Rank.OPERATOR)
