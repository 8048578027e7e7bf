"""From the entries of `energy` to terms."""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import sympy
from sympy import Expr

from clengine.errors import Place, SpecError, within
from clengine.formula.parse import parse_update, parse_with_vectors
from clengine.formula.phases import phase_and_name
from clengine.plugin import terms as declared
from clengine.plugin.base import Plugin
from clengine.plugin.options import float_options
from clengine.spec.findings import collecting
from clengine.system import symbols, symmetry
from clengine.system.arrays import Arrays, names_in
from clengine.system.definition import Term
from clengine.system.derive import Drive
from clengine.system.distances import measured
from clengine.system.edges import Ends, generated_edges, listed_edges
from clengine.system.groups import with_metrics
from clengine.system.meanings import bind, formula_in, in_components
from clengine.system.parts import Group, Hold, TimePath
from clengine.system.setup import Bindings
from clengine.system.structures import V_DOT, Structure, on_edges, structure_of
from clengine.system.symbols import (
    BETA,
    INTEGRAL,
    PATH_DT,
    TARGET,
    TIME,
    Axis,
    V,
    leg,
    shift,
)
from clengine.system.updates import Owner
from clengine.system.values import Symmetry

MOST_ORDERS = 24
"""Of the units of one element, over which a formula is averaged."""


def instances(key: str, term: declared.Term) -> Iterator[tuple[str, list[str]]]:
    """The name and groups of each term that an entry of `energy` stands for."""
    if not isinstance(term, declared.GroupTerm):
        yield key, getattr(term, "groups", [])
    elif isinstance(term.group, str):
        yield key, [term.group]
    else:
        yield from ((f"{key}_{group}", [group]) for group in term.group)


def option_keys(term: Plugin, option: str) -> tuple[str, ...]:
    """Where a parameter stands within its entry of `energy` or `fields`."""
    return (option,) if option in type(term).model_fields else ("parameters", option)


@dataclass(frozen=True)
class Declared:
    """A term with its edges and parameters, and still without its energy."""

    structure: Structure
    own: dict[str, Expr]
    """Its parameters and `float` options."""
    bare: Expr | None
    """See `_bare_formula`."""


@dataclass
class TermBuilder:
    """Builds terms. A teacher also gives its group a loss, a score and perhaps a hold."""

    bindings: Bindings
    arrays: Arrays
    path: TimePath | None
    first_seed: int
    declarations: dict[str, Declared] = field(default_factory=dict)

    @property
    def groups(self) -> dict[str, Group]:
        return self.arrays.groups

    def declare(self, key: str, name: str, term: declared.Term, groups: list[str]) -> Declared:
        """A field may need a term's edges or parameters, before the term can name that field."""
        if name in self.declarations:
            return self.declarations[name]
        structure = structure_of(name, term, self._members(term, groups), self.path)
        shell = structure.term
        # Its parameters are plain symbols here, as their shapes depend on what is proved of it.
        with within(*self._formula_key(term)):
            bare = self._bare_formula(shell, term, structure.variables)
        if isinstance(term, declared.PairTerm | declared.TupleTerm) and term.edges is not None:
            with within("edges"):
                shell = on_edges(shell, self._edge_axis(key, shell, term, bare))
        structure = replace(structure, term=shell)
        own = self._own_names(structure, term, bare)
        if taken := sorted(
            own.keys() & (structure.variables.keys() - {"gain", "integral"} | {"pi"})
        ):
            raise SpecError(f"{taken[0]!r} is a variable here, so it cannot name a parameter.")
        self.declarations[name] = Declared(structure, own, bare)
        return self.declarations[name]

    def _members(self, term: declared.Term, groups: list[str]) -> list[Group]:
        with within("group" if isinstance(term, declared.GroupTerm) else "groups"):
            with collecting() as strays:
                for name in groups:
                    with strays.noting():
                        self.arrays.group(name)
            return [self.groups[name] for name in groups]

    def build(self, key: str, name: str, term: declared.Term, groups: list[str]) -> Term | None:
        members = self._members(term, groups)
        if isinstance(term, declared.HoldTerm):
            self._teach(term, groups[0], _hold(term.hold()))
            return None
        found = self.declare(key, name, term, groups)
        structure, shell, bare = found.structure, found.structure.term, found.bare
        names = structure.variables | found.own
        # A site finds `t` among the arrays. Mirrored delays would disagree about the time.
        if not (isinstance(term, declared.SiteTerm) or any(m.reversed == 0 for m in shell.mirrors)):
            names = {TIME.name: TIME} | names
        summand = parse_with_vectors(structure.drive or "0", names)
        inner = {symbol.name for symbol in summand.free_symbols}
        if structure.drive:
            drive = Drive(bind(summand, names))
            outside = names.keys() - inner | float_options(term).keys()
            names = {key: names[key] for key in names if key in outside} | {"drive": drive}
        is_site = isinstance(term, declared.SiteTerm)
        with within(*self._formula_key(term)):
            parse = self.arrays.parsed if is_site else parse_with_vectors
            written = _written(shell, term, names, lambda text: parse(text, names))
        used = {symbol.name for symbol in written.free_symbols}
        if "drive" in used:
            used |= inner
        for unused in term.declared_parameters().keys() - used - _in_updates(term):
            raise SpecError(f"the parameter {unused!r} is not in the formula.")
        if _has_fixed_formulas(term):  # nothing else can read one
            for unused in float_options(term).keys() - used - _in_updates(term):
                raise SpecError(f"the option {unused!r} is not in the formula of {term.type!r}.")
        if is_site:
            with within(*self._formula_key(term)):
                shell, written = self.arrays.on_site(shell, written, names, found.own)
        energy = bind(written, names)
        is_stated = bool(term.force_formulas())
        activities = (leg(k) for k in range(len(shell.legs)))
        if not (is_stated or energy.has(*activities, INTEGRAL, V_DOT)):
            raise SpecError("the formula depends on no unit's activity.")
        is_teacher = is_site and "target" in used
        if shell.is_action:
            with within(*self._formula_key(term)):
                shell = replace(shell, momenta_at_rest=_momenta_at_rest(energy, members[0]))
            energy = self._on_link(energy)
        with within(*self._formula_key(term)):
            energy = in_components(energy, [self.groups[name] for name in shell.groups])
        if isinstance(term, declared.SiteTerm) and is_teacher:
            is_first = self.groups[groups[0]].loss is None
            self._teach(term, groups[0], None)
            is_loss = term.loss_is_energy and not is_stated
            if is_loss and (is_first or self.groups[groups[0]].loss_terms):
                self.groups[groups[0]] = _with_loss_term(self.groups[groups[0]], name, energy)
            energy = BETA * energy
        if is_stated:
            with within(*self._formula_key(term)):
                return _with_forces(
                    shell, -energy, bare is not None and _is_alike(term, bare, shell)
                )
        if isinstance(term, declared.IndexedTerm):
            return replace(shell, energy=energy)
        if bare is None or (
            _is_alike(term, bare, shell) and symmetry.has_symmetric_slopes(bare, shell.groups)
        ):
            return replace(shell, energy=energy, symmetric=True)
        if shell.repeats == 1:
            return replace(shell, energy=energy, symmetric=False)
        if shell.repeats > MOST_ORDERS or not symmetry.has_symmetric_values(bare, shell.groups):
            raise SpecError(
                "within one group the formula must not change when its units are swapped, and no "
                "proof of that was found. For a formula with a direction, list the 'edges'. Write "
                "one without as the mean of itself and its mirror image.",
                *self._formula_key(term),
            )
        # The two units of a pair have no order, so at a tie, as in max(vi, vj), they share a force.
        return replace(shell, energy=symmetry.symmetrised(energy, shell.groups), symmetric=True)

    def owner(self, term: Term) -> Owner:
        """What an update of one of its parameters may name."""
        structure = self.declarations[term.name].structure
        names = structure.variables | self.declarations[term.name].own
        if TIME.name not in self.groups:
            names = {TIME.name: TIME} | names
        if structure.drive:
            names["drive"] = Drive(bind(parse_with_vectors(structure.drive), names))
        if term.is_action:
            names["v_dot"] = (leg(1) - V) / PATH_DT
        return Owner(term, names)

    def _bare_formula(
        self, shell: Term, term: declared.Term, names: dict[str, Expr]
    ) -> Expr | None:
        """The formula in the components of its legs, if two of them on one group may be swapped."""
        has_twins = len(set(shell.groups)) < len(shell.groups)
        if not (
            has_twins
            and isinstance(term, declared.PairTerm | declared.TupleTerm | declared.DelayTerm)
        ):
            return None
        formula = bind(_written(shell, term, names, parse_with_vectors), names)
        return in_components(formula, [self.groups[name] for name in shell.groups])

    def _edge_axis(self, key: str, shell: Term, term: Any, bare: Expr | None) -> Axis:
        ends = Ends(
            shell.groups,
            symbols.shape_of(shell.axes),
            is_directed=bare is not None and not _is_alike(term, bare, shell),
            loops_act=bare is None or bool(symmetry.symbols_acting_on_diagonal(bare, shell.groups)),
        )
        place = ("energy", key, "edges")
        return self.enter_edges(shell.name, f"{shell.name}_edge", place, term.edges, ends)

    def enter_edges(self, owner: str, axis_name: str, place: Place, given: Any, ends: Ends) -> Axis:
        """Of a term or a field, in the bindings. Returns the axis along them."""
        bindings = self.bindings
        if owner in bindings.edges:
            raise SpecError(f"a term and a field with edges are both called {owner!r}.")
        if isinstance(given, declared.Graph):
            source = bindings.edges[owner] = generated_edges(given, ends, place, bindings.files)
            return Axis(axis_name, len(source(self.first_seed)))
        edges = listed_edges(given, ends, bindings.files, bindings.unit_names)
        self._check_named_once()
        axis = Axis(axis_name, len(edges.units))
        bindings.edges[owner], bindings.edge_lists[axis] = lambda seed: edges.units, edges
        return axis

    def _check_named_once(self) -> None:
        """Names are given out group by group, so one unit could get two."""
        named = [self.groups[name] for name in self.bindings.unit_names if name in self.groups]
        for one, other in itertools.combinations(named, 2):
            is_one_state = (one.root or one.name) == (other.root or other.name)
            are_apart = one.root and other.root and set(one.units).isdisjoint(other.units)
            if is_one_state and not are_apart:
                raise SpecError(
                    f"{one.name!r} and {other.name!r} share units, so only one of them can have "
                    "node names."
                )

    def _own_names(
        self, structure: Structure, term: declared.Term, bare: Expr | None
    ) -> dict[str, Expr]:
        shell = structure.term
        names: dict[str, Expr] = {
            option: self.bindings.number(("energy", shell.name, option), value)
            for option, value in float_options(term).items()
        }
        for option, parameter in term.declared_parameters().items():
            with within(*option_keys(term, option)):
                place = ("energy", shell.name, option)
                axes = structure.parameter_axes.get(option, shell.axes)
                tie = self._tie(shell, term, bare, option)
                ends = [self.groups[name] for name in shell.groups]
                edges = self.bindings.edges.get(shell.name)
                parameter = measured(parameter, ends, edges, self.bindings)
                names[option] = self.bindings.parameter(
                    f"{shell.name}_{option}", place, parameter, axes, tie
                )
        return names

    def _tie(
        self, shell: Term, term: declared.Term, bare: Expr | None, option: str
    ) -> Symmetry | None:
        """Which entries of a parameter are one number."""
        if bare is None or not (shell.mirrors or shell.is_ordered):
            return None
        acting = symmetry.symbols_acting_on_diagonal(bare, shell.groups)
        has_key = "diagonal" in type(term).model_fields
        return Symmetry(shell, sympy.Symbol(option) in acting, has_key)

    @staticmethod
    def _formula_key(term: declared.Term) -> list[str]:
        """The option that its formula is written in, if there is one."""
        if forces := term.force_formulas():
            return [
                key
                for key, text in term
                if isinstance(text, str | list) and text in (forces, *forces)
            ][-1:]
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
        if self.path and self.path.ends == "periodic":
            return first
        later = {V: leg(1), V_DOT: (leg(1) - V) / PATH_DT, TIME: TIME + PATH_DT}
        return (first + energy.xreplace(later)) / 2


def _written(
    shell: Term, term: declared.Term, names: dict[str, Expr], parse: Callable[[str], Expr]
) -> Expr:
    """Its energy, or minus the virtual work of its forces."""
    if not (texts := term.force_formulas()):
        return parse(term.energy_formula())
    if isinstance(term, declared.ActionTerm):
        raise SpecError("an action has no stated force. Add one as a term of its own.")
    legs = {leg(k) for k in range(len(shell.legs))}
    moved = {name: meaning for name, meaning in names.items() if meaning in legs}
    if len(texts) != len(moved):
        raise SpecError(f"expected a force on each of {', '.join(moved)}, not {len(texts)} forces.")
    forces = [parse(text) for text in texts]
    if any(bind(force, names).has(INTEGRAL) for force in forces):
        raise SpecError("a force cannot use 'integral'. Add an integral_leak.")
    if all(force == 0 for force in forces):
        raise SpecError("the force is always 0.")
    return -sympy.Add(*(f * shift(v) for f, v in zip(forces, moved.values(), strict=True)))


def _in_updates(term: declared.Term) -> set[str]:
    """The names that the updates of its parameters read."""
    texts = (each.update for each in term.declared_parameters().values() if each.update)
    return {phase_and_name(name)[1] for text in texts for name in names_in(parse_update(text))}


def _has_fixed_formulas(term: declared.Term) -> bool:
    methods = ("energy_formula", "force_formulas")
    return all(getattr(type(term), name) is getattr(declared.Term, name) for name in methods)


def _is_alike(term: declared.Term, bare: Expr, shell: Term) -> bool:
    """Whether the order of an element's units within one group does not matter."""
    is_directed = isinstance(term, declared.PairTerm) and term.is_directed
    return not is_directed and symmetry.has_symmetric_values(bare, shell.groups)


def _with_forces(shell: Term, work: Expr, is_alike: bool) -> Term:
    if shell.mirrors and not is_alike:
        raise SpecError(
            "within one group the forces must be swapped when the units are, and no proof of that "
            "was found. For forces with a direction, list the 'edges', or use directed_coupling."
        )
    return replace(shell, work=work, symmetric=is_alike)


def _momenta_at_rest(energy: Expr, group: Group) -> tuple[Expr, ...]:
    lagrangian = -in_components(energy.xreplace({V_DOT: leg(1)}), [group, group])
    speeds = group.components_of(leg(1))
    at_rest = dict.fromkeys(speeds, sympy.S.Zero)
    return tuple(lagrangian.diff(speed).xreplace(at_rest) for speed in speeds)


def _with_loss_term(group: Group, name: str, energy: Expr) -> Group:
    """Labels are told apart by the first such formula, if all units and steps share it."""
    varying = (symbols.Array, symbols.Schedule)
    shape = sympy.Mul(*(f for f in sympy.Mul.make_args(energy) if not isinstance(f, varying)))
    others = {s.name for s in shape.atoms(symbols.Variable, symbols.Component)}
    if not (group.loss_terms or shape.has(*varying) or others - {V.name, TARGET.name}):
        group = replace(group, loss=shape)
    return replace(group, loss_terms=(*group.loss_terms, name))


def _hold(hold: declared.Hold) -> Hold:
    velocity = hold.velocity and formula_in(hold.velocity, u=symbols.U, target_u=symbols.TARGET_U)
    return Hold(hold.others_see_state, hold.rule_sees_state, velocity)
