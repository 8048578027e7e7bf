"""From the entries of `fields` to indexed definitions."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

from sympy import Expr

from clengine.errors import SpecError, unknown, within
from clengine.formula.indices import Lookup, Table
from clengine.formula.parse import parse_with_vectors
from clengine.formula.reductions import Reduction
from clengine.plugin import fields as declared
from clengine.plugin.options import float_options
from clengine.plugin.terms import Access, Units
from clengine.system.arrays import Arrays, names_in, names_outside_reductions
from clengine.system.definition import Field, Term
from clengine.system.edges import Ends
from clengine.system.meanings import bind, formula_in
from clengine.system.parts import Group
from clengine.system.structures import problems_of_indices
from clengine.system.symbols import Axis, V, leg, shape_of
from clengine.system.terms import TermBuilder, option_keys

EDGES = ".edges"
"""After a term's name, among the builders: it declares that term."""


@dataclass
class FieldBuilder:
    arrays: Arrays
    terms: TermBuilder

    def build(self, name: str, entry: declared.FieldType) -> Group:
        if name in self.arrays.groups:
            raise SpecError(f"a group is called {name!r} too.")
        match entry:
            case declared.FormulaField():
                return self._of_formula(name, entry)
            case declared.IndexedField():
                return self._of_indices(name, entry)
            case declared.EdgeField():
                return self._of_edges(name, entry)
        raise SpecError("a field must subclass one of the kinds, such as IndexedField.", "type")

    def _check_earlier(self, name: str, read: str) -> None:
        order = self.arrays.field_names
        if read == name:
            raise SpecError("a field cannot read itself. It has no state, as a group has.")
        if read in order[order.index(name) :]:
            raise SpecError(f"the field {read!r} comes later. List it before {name!r}.")

    def _source(self, name: str, of: str) -> Group:
        with within("of"):
            self._check_earlier(name, of)
            return self.arrays.group(of)

    def _own_names(
        self,
        name: str,
        entry: declared.FieldType,
        axes: dict[str, tuple[Axis, ...]],
        summed: tuple[Axis, ...] = (),
    ) -> dict[str, Expr]:
        bindings = self.arrays.bindings
        names: dict[str, Expr] = {
            option: bindings.number(("fields", name, option), value)
            for option, value in float_options(entry).items()
        }
        for option, parameter in entry.declared_parameters().items():
            fan_in = math.prod(axis.size for axis in axes[option] if axis in summed)
            with within(*option_keys(entry, option)):
                place = ("fields", name, option)
                names[option] = bindings.parameter(
                    f"{name}_{option}", place, parameter, axes[option], fan_in=fan_in
                )
        return names

    def _of_formula(self, name: str, entry: declared.FormulaField) -> Group:
        arrays, options = self.arrays, {*entry.declared_parameters(), *float_options(entry)}
        key = ["formula"] if "formula" in type(entry).model_fields else []
        with within(*key):
            formula = arrays.parsed(entry.field_formula(), options)
            for read in names_in(formula):
                if read not in options:
                    self._check_earlier(name, read)
            scopes = [formula, *(each.args[0] for each in formula.atoms(Reduction))]
            named = [names_outside_reductions(scope) for scope in scopes]
            widest = [arrays.widest(n for n in names if n not in options) for names in named]
        axis = Axis(name, widest[0].axis.size if widest[0] else 1)
        # A parameter has the size of what it stands beside, and is one number if that differs.
        along = [each.axis if each else Axis(name, 1) for each in widest]
        along[0] = axis
        axes: dict[str, tuple[Axis, ...]] = {}
        for option in entry.declared_parameters():
            beside = [each for each, names in zip(along, named, strict=True) if option in names]
            if not beside:
                raise SpecError(f"the parameter {option!r} is not in the formula.")
            first = min(beside, key=lambda each: (each != axis, each.name))
            is_alike = set(shape_of(beside)) == {first.size}
            axes[option] = (first,) if is_alike and first.size > 1 else ()
        own = self._own_names(name, entry, axes)
        with within(*key):
            formula = arrays.without_reductions(
                name, formula, own, lambda option: arrays.option(name, option, own[option])
            )
            read_names = [each for each in names_in(formula) if each not in own]
            legs, formula = arrays.with_legs(formula, read_names, axis)
            formulas = arrays.by_component(bind(formula, own), legs)
        definition = Field(Term(name, legs, (axis,), (name,)), (axis,), formulas)
        return arrays.add(name, axis, definition, widest[0].layout if widest[0] else ())

    def _of_indices(self, name: str, entry: declared.IndexedField) -> Group:
        source = self._source(name, entry.of)
        if source.component:
            message = f"{source.name!r} has components. Make a field of one, as in {entry.of}[0]."
            raise SpecError(message, "of")
        given = entry.definition(Units(source.name, source.axis, source.shape))
        for problem in _problems(entry, given, source):
            raise SpecError(f"the definition of {entry.type!r} is at fault: {problem}", "type")
        axis = Axis(name, math.prod(shape_of(given.axes)))
        # Its axes are named after it, as they become dimensions of the result.
        named = {a: Axis(f"{name}_{a.name}", a.size) for a in (*given.axes, *given.summed)}
        if source.axis in given.summed:
            named[source.axis] = source.axis
        if len(given.axes) == 1:
            named[given.axes[0]] = axis
        axes, summed = (tuple(named[a] for a in each) for each in (given.axes, given.summed))
        legs = tuple(
            replace(access, indices=tuple(index.xreplace(named) for index in access.indices))
            for access in given.activities.values()
        )
        parameter_axes = {
            option: tuple(named[a] for a in given.parameters.get(option, given.axes))
            for option in entry.declared_parameters()
        }
        own = self._own_names(name, entry, parameter_axes, summed)
        variables = {variable: leg(k) for k, variable in enumerate(given.activities)}
        owners = {source.axis: source.name, axis: name}
        term = Term(name, legs, axes + summed, tuple(map(owners.get, axes + summed)))
        formula, offset = (
            formula_in(given.formula, **own | variables),
            formula_in(given.offset, **own),
        )
        definition = Field(term, axes, (formula,), given.reduce if summed else "sum", offset)
        layout = shape_of(axes) if len(axes) > 1 else tuple(given.shape or ())
        return self.arrays.add(name, axis, definition, layout)

    def _of_edges(self, name: str, entry: declared.EdgeField) -> Group:
        source = self._source(name, entry.of)
        size = source.axis.size
        with within("edges"):
            if isinstance(entry.edges, declared.EdgesOfTerm):
                with within("same_as"):
                    term = self._term_with_edges(entry.edges.same_as, source)
                owner, axis = term.name, Axis(name, term.axes[0].size)
            else:
                ends = Ends((source.name,) * 2, (size, size), is_directed=True, loops_act=True)
                place = ("fields", name, "edges")
                owner, axis = name, self.terms.enter_edges(name, name, place, entry.edges, ends)
        legs = tuple(Access(source.name, (Lookup(Table(owner, k), axis),), (size,)) for k in (0, 1))
        own = self._own_names(name, entry, dict.fromkeys(entry.declared_parameters(), (axis,)))
        names = own | {"vi": V, "vj": leg(1)}
        formula = bind(parse_with_vectors(entry.field_formula(), names), names)
        # Its tables are kept apart from those of a term of the same name.
        term = Term(f"{name}.field", legs, (axis,), (name,))
        formulas = self.arrays.by_component(formula, legs)
        return self.arrays.add(name, axis, Field(term, (axis,), formulas))

    def _term_with_edges(self, name: str, source: Group) -> Term:
        builders = self.arrays.builders
        if name + EDGES not in builders:
            known = [each.removesuffix(EDGES) for each in builders if each.endswith(EDGES)]
            raise SpecError(unknown("term with edges", name, known))
        builders[name + EDGES]()
        term = self.terms.declarations[name].structure.term
        sizes = [self.arrays.groups[group].axis.size for group in term.groups]
        if len(set(term.groups)) > 1 or sizes != [source.axis.size] * 2:
            raise SpecError(
                f"the edges of {name!r} join {' and '.join(term.groups)}, of the sizes {sizes}, "
                f"and these must join two of the {source.axis.size} units of {source.name!r}."
            )
        return term


def _problems(
    entry: declared.IndexedField, given: declared.FieldDefinition, source: Group
) -> Iterator[str]:
    axes = [*given.axes, *given.summed]
    if not given.axes or len({axis.name for axis in axes}) < len(axes):
        yield "it needs an axis, and each must have a name of its own."
    if any(not isinstance(axis.size, int) or axis.size < 1 for axis in axes):
        yield "the size of an axis must be a whole number from 1 up."
    if given.shape and shape_of(given.axes) != (math.prod(given.shape),):
        yield f"the shape {given.shape} needs one axis, with as many entries."
    for variable, access in given.activities.items():
        yield from problems_of_indices(variable, access)
        if access.group != source.name or access.lag != 0:
            yield f"{variable} must be a unit of {source.name!r}, with no lag."
        if not all(index.atoms(Axis) <= set(axes) for index in access.indices):
            yield f"{variable} has an axis that is neither the field's nor summed."
    in_offset = names_in(parse_with_vectors(given.offset))
    for option, own in given.parameters.items():
        if option not in entry.declared_parameters():
            yield f"it has no Parameter {option!r}."
        if len(set(own)) < len(own) or not set(own) <= set(axes):
            yield f"{option} has an axis twice, or one that is neither the field's nor summed."
        if option in in_offset and not set(own) <= set(given.axes):
            yield f"{option} has an axis that is summed, so it cannot stand in the offset."
