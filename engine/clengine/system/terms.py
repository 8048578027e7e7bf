"""From the entries of `energy` to terms."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import sympy
from sympy import Expr

from clengine.errors import Fault, SpecError, unknown, within
from clengine.formula.evaluate import evaluate
from clengine.formula.parse import parse_with_vectors
from clengine.formula.vectors import Entry, written_out
from clengine.plugin import terms as declared
from clengine.plugin.options import float_options
from clengine.spec.schema import Spec
from clengine.system import symbols
from clengine.system.binding import bind, formula_in, in_components
from clengine.system.derive import Drive
from clengine.system.edges import edge_source
from clengine.system.groups import with_metrics
from clengine.system.parts import Group, Hold, Structure, Term
from clengine.system.setup import Ledger
from clengine.system.symbols import (
    BETA,
    INTEGRAL,
    PATH_DT,
    TARGET,
    TIME,
    Axis,
    Component,
    V,
    leg,
    twin,
)
from clengine.system.values import Symmetry

V_DOT = symbols.Variable("v_dot")


def instances(key: str, term: declared.Term) -> Iterator[tuple[str, list[str]]]:
    """The name and groups of each term that an entry of `energy` stands for."""
    if not isinstance(term, declared.GroupTerm):
        yield key, getattr(term, "groups", [])
    elif isinstance(term.group, str):
        yield key, [term.group]
    else:
        yield from ((f"{key}_{group}", [group]) for group in term.group)


def option_keys(term: declared.Term, option: str) -> tuple[str, ...]:
    """Where a parameter stands within its entry of `energy`."""
    return (option,) if option in type(term).model_fields else ("parameters", option)


@dataclass
class TermBuilder:
    """Builds terms. A teacher also gives its group a loss, a score and perhaps a hold."""

    spec: Spec
    ledger: Ledger
    groups: dict[str, Group]
    first_seed: int

    def build(self, key: str, name: str, term: declared.Term, groups: list[str]) -> Term | None:
        if strays := [group for group in groups if group not in self.groups]:
            field = "group" if isinstance(term, declared.GroupTerm) else "groups"
            raise SpecError.of(Fault(unknown("group", g, self.groups), (field,)) for g in strays)
        if isinstance(term, declared.HoldTerm):
            self._teach(term, groups[0], _hold(term.hold()))
            return None
        shell, names = self._structure(key, name, term, groups)
        own = self._own_names(shell, term)
        if taken := sorted(own.keys() & (names.keys() - {"gain", "integral"} | {"pi"})):
            raise SpecError(f"{taken[0]!r} is a variable here, so it cannot name a parameter.")
        names |= own
        if isinstance(term, declared.ProjectionTerm):
            names["drive"] = Drive(names.pop("w") * V)
        with within(*self._formula_key(term)):
            written = parse_with_vectors(term.energy_formula(), names)
        used = {symbol.name for symbol in written.free_symbols}
        for unused in (
            term.declared_parameters().keys() - used - ({"w"} if "drive" in used else set())
        ):
            raise SpecError(f"the parameter {unused!r} is not in the formula.")
        if type(term).energy_formula is declared.Term.energy_formula:  # nothing else can read one
            for unused in float_options(term).keys() - used:
                raise SpecError(f"the option {unused!r} is not in the formula of {term.type!r}.")
        energy = bind(written, names)
        if not energy.has(*(leg(k) for k in range(len(groups))), INTEGRAL, V_DOT):
            raise SpecError("the formula depends on no unit's activity.")
        is_teacher = isinstance(term, declared.SiteTerm) and energy.has(TARGET)
        if shell.structure is Structure.LINK:
            momentum = None
            if not self.groups[groups[0]].component:
                momentum = -written_out(energy).diff(V_DOT).xreplace({V_DOT: sympy.S.Zero})
            shell = replace(shell, groups=(groups[0],) * 2, momentum_at_rest=momentum)
            energy = self._on_link(energy)
        with within(*self._formula_key(term)):
            energy = in_components(energy, [self.groups[name] for name in shell.groups])
        if isinstance(term, declared.SiteTerm) and is_teacher:
            self._teach(term, groups[0], None)
            energy = BETA * energy
        symmetric = _is_symmetric(energy, groups)
        if not symmetric and shell.repeats > 1:
            raise SpecError(
                "within one group the formula must not change when its units are swapped. "
                "For a formula with a direction, list the 'edges'.",
                *self._formula_key(term),
            )
        return replace(shell, energy=energy, symmetric=symmetric)

    def _structure(
        self, key: str, name: str, term: declared.Term, groups: list[str]
    ) -> tuple[Term, dict[str, Expr]]:
        """The term without its energy, and the variables that its formula may use."""
        copies = [groups[:k].count(group) for k, group in enumerate(groups)]
        axes = tuple(twin(self.groups[g].axis, n) for g, n in zip(groups, copies, strict=True))
        shell = Term(name, Structure.SITE, tuple(groups), axes, sympy.S.Zero)
        path = self.spec.path
        if isinstance(term, declared.SiteTerm):
            gain = self.groups[groups[0]].gain
            return shell, {"v": V, "target": TARGET, "gain": gain, "integral": INTEGRAL}
        if isinstance(term, declared.ActionTerm):
            if not path:
                raise SpecError("this term needs a 'path'.", "type")
            return replace(shell, structure=Structure.LINK), {"v": V, "v_dot": V_DOT, "t": TIME}
        if isinstance(term, declared.DelayTerm):
            if not path or path.ends != "periodic":
                raise SpecError("this term needs a periodic 'path'.", "type")
            axes = (Axis("delay", path.points - 1), *axes)
            return replace(shell, structure=Structure.DELAY, axes=axes), {"vi": V, "vj": leg(1)}
        if isinstance(term, declared.ProjectionTerm):
            if term.w.shared:
                raise SpecError("a projection has a weight for each pair.", "w", "shared")
            return replace(shell, structure=Structure.PROJECTION), {"v": leg(1), "drive": V}
        if not isinstance(term, declared.PairTerm | declared.TupleTerm):
            raise SpecError("a term must subclass one of the structures, such as SiteTerm.", "type")
        is_pair = isinstance(term, declared.PairTerm)
        legs = ["vi", "vj"] if is_pair else [f"v{k}" for k in range(len(groups))]
        names: dict[str, Expr] = {variable: leg(k) for k, variable in enumerate(legs)}
        diagonal = isinstance(term, declared.PairTerm) and term.has_diagonal()
        if diagonal and (groups[0] != groups[1] or term.edges is not None):
            raise SpecError("only a term within one group, without edges, has one.", "diagonal")
        if term.edges is None:
            return replace(shell, structure=Structure.DENSE, diagonal=diagonal), names
        sizes = [axis.size for axis in axes]
        place, is_directed = ("energy", key, "edges"), is_pair and self._is_directed(term, groups)
        source = edge_source(term.edges, groups, sizes, is_directed, place, self.ledger.files)
        self.ledger.edges[name] = source
        with within("edges"):
            axes = (Axis(f"{name}_edge", len(source(self.first_seed))),)
        return replace(shell, structure=Structure.EDGES, axes=axes), names

    def _is_directed(self, term: declared.Term, groups: list[str]) -> bool:
        """Whether the edges from i to j and from j to i are two things."""
        formula = parse_with_vectors(term.energy_formula())
        if groups[0] != groups[1] or formula.has(Entry):
            return False
        legs = {sympy.Symbol("vi"): leg(0), sympy.Symbol("vj"): leg(1)}
        return not _is_symmetric(written_out(formula).xreplace(legs), groups)

    def _own_names(self, shell: Term, term: declared.Term) -> dict[str, Expr]:
        names: dict[str, Expr] = {
            option: self.ledger.number(("energy", shell.name, option), value)
            for option, value in float_options(term).items()
        }
        symmetry = Symmetry(shell) if shell.repeats > 1 else None
        for option, parameter in term.declared_parameters().items():
            with within(*option_keys(term, option)):
                place = ("energy", shell.name, option)
                per_unit = shell.structure is Structure.PROJECTION and option != "w"
                names[option] = self.ledger.parameter(
                    f"{shell.name}_{option}", place, parameter, shell.axes[per_unit:], symmetry
                )
        return names

    @staticmethod
    def _formula_key(term: declared.Term) -> list[str]:
        """The option that its formula is written in, if there is one."""
        formula = term.energy_formula()
        keys = [k for k, text in term if k != "type" and isinstance(text, str) and text in formula]
        return keys[-1:]

    def _teach(self, term: declared.GroupTerm, name: str, hold: Hold | None) -> None:
        group = self.groups[name]
        if group.is_input or self.groups[group.root or name].is_input:
            raise SpecError(f"{name!r} is an input, so no teacher can move it.", "group")
        if hold and group.hold:
            raise SpecError(f"another term holds {name!r} already.", "group")
        if group.loss is None:
            group = with_metrics(group, term.loss, term.score)
        self.groups[name] = replace(group, hold=hold or group.hold)

    def _on_link(self, energy: Expr) -> Expr:
        """The mean energy per unit time between two points, whose activities are the legs."""
        first = energy.xreplace({V_DOT: (leg(1) - V) / PATH_DT})
        if self.spec.path and self.spec.path.ends == "periodic":
            return first
        later = {V: leg(1), V_DOT: (leg(1) - V) / PATH_DT, TIME: TIME + PATH_DT}
        return (first + energy.xreplace(later)) / 2


def _hold(hold: declared.Hold) -> Hold:
    velocity = hold.velocity and formula_in(hold.velocity, u=symbols.U, target_u=symbols.TARGET_U)
    return Hold(hold.others_see_state, hold.rule_sees_state, velocity)


def _is_symmetric(energy: Expr, groups: list[str]) -> bool:
    """Tested at random points, as no simplifier recognises every identity."""
    swaps = [(groups.index(g), k) for k, g in enumerate(groups) if groups.index(g) != k]
    for a, b in swaps:
        other = {leg(a).name: leg(b).name, leg(b).name: leg(a).name}
        mine = (s for s in energy.atoms(symbols.Variable, Component) if s.name in other)
        swapped = energy.xreplace({s: type(s)(other[s.name], *getattr(s, "tag", ())) for s in mine})
        if swapped == energy:
            continue
        random = np.random.default_rng(0)
        scale = np.repeat([0.3, 1, 10], 100)
        variables = sorted(energy.free_symbols | swapped.free_symbols, key=sympy.default_sort_key)
        points = {symbol: scale * random.uniform(-0.5, 1, scale.size) for symbol in variables}
        with np.errstate(all="ignore"):
            one, two = evaluate(energy, points), evaluate(swapped, points)
            if not np.allclose(one, two, rtol=1e-7, atol=1e-9, equal_nan=True):
                return False
    return True
