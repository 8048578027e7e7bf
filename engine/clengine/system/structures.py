"""From the class of a term to its indexed definition, still without its energy.

`SiteTerm`, `PairTerm` and the rest are shorthand for the sums that `definition.py` lists. An
`IndexedTerm` writes its own, which is checked here.
"""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import sympy
from sympy import Expr

from clengine.errors import SpecError
from clengine.formula.functions import Remainder
from clengine.formula.indices import Axis, Lookup, Table, extent
from clengine.formula.parse import parse_with_vectors
from clengine.plugin import terms as declared
from clengine.plugin.options import float_options
from clengine.plugin.terms import Access, Definition, Units
from clengine.system.definition import Mirror, Term
from clengine.system.parts import Group, TimePath
from clengine.system.symbols import INTEGRAL, PATH_DT, TARGET, TIME, V, Variable, leg, twin

V_DOT = Variable("v_dot")


@dataclass(frozen=True)
class Structure:
    term: Term
    variables: dict[str, Expr]
    """What its formula may name, beside its options."""
    parameter_axes: dict[str, tuple[Axis, ...]] = field(default_factory=dict)
    """Of the parameters that do not have all axes."""
    drive: str | None = None
    """The summand of the variable `drive`."""


def structure_of(
    name: str,
    entry: declared.Term,
    groups: list[Group],
    path: TimePath | None,
) -> Structure:
    names = [group.name for group in groups]
    axes = tuple(twin(group.axis, names[:k].count(group.name)) for k, group in enumerate(groups))
    units = [Units(g.name, axis, g.shape) for g, axis in zip(groups, axes, strict=True)]
    dense = Term(name, tuple(each.at(each.axis) for each in units), axes, tuple(names))
    match entry:
        case declared.SiteTerm():
            gain = groups[0].gain
            return Structure(dense, {"v": V, "target": TARGET, "gain": gain, "integral": INTEGRAL})
        case declared.PairTerm() | declared.TupleTerm():
            return _tuples(dense, entry)
        case declared.ProjectionTerm():
            if entry.w.shared:
                raise SpecError("a projection has a weight for each pair.", "w", "shared")
            per_unit = {option: axes[1:] for option in entry.declared_parameters() if option != "w"}
            variables = {"v": leg(1), "v_source": V}
            return Structure(replace(dense, summed=axes[:1]), variables, per_unit, "w * v_source")
        case declared.ActionTerm():
            if not path:
                raise SpecError("this term needs a 'path'.", "type")
            legs = (*dense.legs, units[0].at(axes[0], lag=-1))
            action = replace(dense, legs=legs, measure=PATH_DT, is_action=True)
            return Structure(action, {"v": V, "v_dot": V_DOT, "t": TIME})
        case declared.DelayTerm():
            return _delays(dense, units, path)
        case declared.IndexedTerm():
            return _indexed(name, entry, entry.definition(units), units, path)
    raise SpecError("a term must subclass one of the structures, such as SiteTerm.", "type")


def _tuples(dense: Term, entry: declared.PairTerm | declared.TupleTerm) -> Structure:
    names = [f"v{k}" for k in range(len(dense.legs))]
    diagonal = False
    if isinstance(entry, declared.PairTerm):
        names, diagonal = ["vi", "vj"], entry.has_diagonal()
        if diagonal and entry.is_directed:
            raise SpecError("a directed term joins no unit to itself.", "diagonal")
    if diagonal and (dense.groups[0] != dense.groups[1] or entry.edges is not None):
        raise SpecError("only a term within one group, without edges, has one.", "diagonal")
    variables: dict[str, Expr] = {variable: leg(k) for k, variable in enumerate(names)}
    if entry.edges is not None:  # `on_edges` follows, once they have been read
        return Structure(dense, variables)
    if isinstance(entry, declared.PairTerm) and entry.is_directed:
        is_within = dense.groups[0] == dense.groups[1]
        return Structure(replace(dense, is_ordered=is_within), variables)
    pairs = itertools.combinations(range(len(names)), 2)
    # In this order the swaps form a sorting network, so one pass over them settles every entry.
    mirrors = [Mirror((a, b)) for a, b in pairs if dense.groups[a] == dense.groups[b]][::-1]
    return Structure(replace(dense, mirrors=tuple(mirrors), diagonal=diagonal), variables)


def on_edges(dense: Term, edge: Axis) -> Term:
    """The same legs, on the ends of each of the term's edges."""
    legs = tuple(
        replace(access, indices=(Lookup(Table(dense.name, k), edge),))
        for k, access in enumerate(dense.legs)
    )
    return replace(dense, legs=legs, axes=(edge,), owners=(None,))


def _delays(dense: Term, units: list[Units], path: TimePath | None) -> Structure:
    if not path or path.ends != "periodic":
        raise SpecError("this term needs a periodic 'path'.", "type")
    delay = Axis("delay", path.axis.size - 1)
    term = replace(
        dense,
        legs=(dense.legs[0], units[1].at(units[1].axis, lag=delay + 1)),
        axes=(delay, *dense.axes),
        owners=(None, *dense.owners),
        measure=sympy.S.One,
    )
    if dense.groups[0] == dense.groups[1]:  # seen from the other unit, the delay is the rest
        term = replace(term, mirrors=(Mirror((1, 2), reversed=0),))
    return Structure(term, {"vi": V, "vj": leg(1)})


def _indexed(
    name: str,
    entry: declared.IndexedTerm,
    given: Definition,
    units: list[Units],
    path: TimePath | None,
) -> Structure:
    """Its own axes are named after the term, as they become dimensions of the result."""
    for problem in _problems(entry, given, units, path):
        raise SpecError(f"the definition of {entry.type!r} is at fault: {problem}", "type")
    owners = {each.axis: each.name for each in units}
    used = [axis for access in given.activities.values() for axis in _axes_of(access)]
    listed = [axis for axes in given.parameters.values() for axis in axes]
    axes = list(dict.fromkeys(used + listed))
    named = {a: a if a in owners else Axis(f"{name}_{a.name}", a.size) for a in axes}
    legs = tuple(
        replace(
            access,
            indices=tuple(index.xreplace(named) for index in access.indices),
            lag=access.lag.xreplace(named),
        )
        for access in given.activities.values()
    )
    summed = tuple(named[axis] for axis in given.summed)
    term = Term(name, legs, tuple(named.values()), tuple(map(owners.get, axes)), summed=summed)
    outer = [axis for axis in axes if axis not in given.summed]
    parameter_axes = {}
    for option in entry.declared_parameters():
        default = axes if option in _names_in(given.drive) else outer
        parameter_axes[option] = tuple(named[a] for a in given.parameters.get(option, default))
    variables: dict[str, Expr] = {variable: leg(k) for k, variable in enumerate(given.activities)}
    return Structure(term, variables, parameter_axes, given.drive)


def _axes_of(access: Access) -> list[Axis]:
    indices = (*access.indices, access.lag)
    return [axis for index in indices for axis in sorted(index.atoms(Axis), key=str)]


def _names_in(formula: str | None) -> set[str]:
    return {symbol.name for symbol in parse_with_vectors(formula or "0").free_symbols}


def _problems(
    entry: declared.IndexedTerm, given: Definition, units: list[Units], path: TimePath | None
) -> Iterator[str]:
    options = entry.declared_parameters()
    used = {axis for access in given.activities.values() for axis in _axes_of(access)}
    every = used.union(*given.parameters.values())
    if len({axis.name for axis in every}) < len(every):
        yield "two axes of different sizes have one name."
    if any(not isinstance(axis.size, int) or axis.size < 1 for axis in every):
        yield "the size of an axis must be a whole number from 1 up."
    if {access.group for access in given.activities.values()} != {each.name for each in units}:
        yield "it must read each of its groups, and no other."
    for variable, access in given.activities.items():
        yield from problems_of_indices(variable, access)
        if not _is_linear(access.lag):
            yield f"{access.lag} is no lag. Add whole multiples of axes."
        if access.lag != 0 and not (path and path.ends == "periodic"):
            yield f"the lag of {variable} needs a periodic 'path'."
    for option, axes in given.parameters.items():
        if option not in options:
            yield f"it has no Parameter {option!r}."
        if len(set(axes)) < len(axes):
            yield f"{option} has one axis twice."
    yield from _problems_of_drive(entry, given, used)


def problems_of_indices(variable: str, access: Access) -> Iterator[str]:
    for index, size in zip(access.indices, access.shape, strict=True):
        if isinstance(index, Lookup) and len(access.indices) == 1:
            if not 0 <= extent(index)[0] <= extent(index)[1] < size:
                yield f"the table of {variable} has an entry beyond its {size} units."
        elif isinstance(index, Remainder) and index.args[1] != size:
            yield f"{variable} must wrap around all {size} places of its axis."
        elif not _is_linear(index.args[0] if isinstance(index, Remainder) else index):
            yield f"{index} is no index. Add whole multiples of axes, or use wrap or lookup."


def _problems_of_drive(
    entry: declared.IndexedTerm, given: Definition, used: set[Axis]
) -> Iterator[str]:
    """A derivative picks one summand of the drive, so nothing may stand both in it and outside."""
    if (given.drive is None) != (not given.summed) or not used.issuperset(given.summed):
        yield "a drive needs axes that are summed, and those must be the indices of its units."
    inner, outer = _names_in(given.drive), _names_in(entry.energy_formula())
    for symbol in sorted(inner & outer - float_options(entry).keys()):
        yield f"{symbol} stands both in the drive and outside it. Give it two names."
    axes = {variable: _axes_of(access) for variable, access in given.activities.items()}
    for symbol, own in (axes | given.parameters).items():
        if symbol not in inner and not set(own).isdisjoint(given.summed):
            yield f"{symbol} has an axis that is summed, so it belongs in the drive."
    if inner.issuperset(given.activities):
        yield "at least one unit must stand outside the drive."
    for option, parameter in entry.declared_parameters().items():
        if option in inner and (parameter.shared or given.parameters.get(option) == []):
            yield f"{option} is in the drive, so it cannot be one shared number."


def _is_linear(index: Expr) -> bool:
    parts = index.as_coefficients_dict().items()
    return all(
        (part == 1 or isinstance(part, Axis)) and factor.is_Integer for part, factor in parts
    )
