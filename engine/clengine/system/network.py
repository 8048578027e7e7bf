"""Building the groups, fields and terms of a spec, each when it is first needed.

A term may name a field, and a field may name a term's parameters and edges. So a term is built in
two stages: it is declared, with its edges and parameters, and later gets its energy. A part that
needs one that is at fault is left out, with no message of its own.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from clengine.errors import Place, SpecError, unknown
from clengine.plugin import terms as declared
from clengine.plugin.fields import FieldType
from clengine.plugin.values import Parameter
from clengine.spec.findings import Findings, collecting
from clengine.spec.schema import Spec
from clengine.system.arrays import Arrays, LeftOut
from clengine.system.data import Prepared
from clengine.system.definition import Term
from clengine.system.fields import EDGES, FieldBuilder
from clengine.system.groups import group_of, subset_of, with_data
from clengine.system.parts import TimePath
from clengine.system.refusals import sizes
from clengine.system.setup import Bindings, with_fields_as_groups
from clengine.system.symbols import V
from clengine.system.terms import TermBuilder, instances, option_keys
from clengine.system.updates import Owner, check_symmetric, update_of
from clengine.system.values import Source


class NetworkBuilder:
    def __init__(
        self,
        spec: Spec,
        bindings: Bindings,
        path: TimePath | None,
        first_seed: int,
        findings: Findings,
    ) -> None:
        self.spec, self.bindings, self.path, self.findings = spec, bindings, path, findings
        self.fields = spec.fields or {}
        self.arrays = Arrays(
            bindings,
            findings,
            field_names=[name for name in self.fields if name not in spec.groups],
        )
        self.groups = self.arrays.groups
        self.term_builder = TermBuilder(bindings, self.arrays, path, first_seed)
        self.field_builder = FieldBuilder(self.arrays, self.term_builder)
        self._begun: set[tuple[Place, str]] = set()
        self._done: set[tuple[Place, str]] = set()
        self._list_builders()

    def _list_builders(self) -> None:
        builders = self.arrays.builders
        for key, term in self.spec.energy.items():
            for name, groups in instances(key, term):
                declare = partial(self._declare, key, name, groups)
                names = [f"{name}_{option}" for option in term.declared_parameters()]
                if getattr(term, "edges", None) is not None:
                    names.append(name + EDGES)
                builders |= dict.fromkeys(
                    names, partial(self._once, ("energy", key), name, declare)
                )
        for name, entry in self.fields.items():
            names = [name, *(f"{name}_{option}" for option in entry.declared_parameters())]
            build = partial(self._once, ("fields", name), name, partial(self._add_field, name))
            builders |= dict.fromkeys(names, build)

    def _once(self, place: Place, name: str, build: Callable[[], object]) -> None:
        if (place, name) in self._done:
            return
        if (place, name) in self._begun and self.findings.has(place):
            raise SpecError(f"this and {name!r} each need the size of the other.")
        self._begun.add((place, name))
        if not self._is_built(place, build):
            raise LeftOut
        self._done.add((place, name))

    def _is_built(self, place: Place, build: Callable[[], object]) -> bool:
        if self.findings.has(place):
            try:
                with self.findings.part(*place):
                    build()
            except LeftOut:
                self.findings.leave_out(*place)
        return self.findings.has(place)

    def add_groups_and_fields(self) -> None:
        roots = {}
        for name, given in self.spec.groups.items():
            if not given.of:
                with self.findings.part("groups", name):
                    roots[name] = group_of(name, self.spec, self.path, self.bindings)
        for name, given in self.spec.groups.items():
            if name in roots:
                self.groups[name] = roots[name]
            elif given.of in roots:
                self.groups[name] = subset_of(name, given, roots[given.of])
            else:
                self.findings.leave_out("groups", name)
        for name in self.fields:
            self._is_built(("fields", name), self.arrays.builders[name])
        for name in self.spec.record.observe or []:
            if name in self.fields and name in self.groups:
                self.groups[name] = replace(self.groups[name], is_observed=True)
            elif name not in self.fields and self.findings.has(("fields",)):
                with self.findings.noting("record", "observe"):
                    raise SpecError(unknown("field", name, self.fields))

    def _add_field(self, name: str) -> None:
        self.field_builder.build(name, self.fields[name])
        group = self.groups.pop(name)  # until it is known to fit
        points = self.path.axis.size if self.path else 1
        sizes.check_memory(64 * points * group.axis.size, "this field")
        for option in self.fields[name].declared_parameters():
            if source := self.bindings.parameters.get(f"{name}_{option}"):
                sizes.check_memory(16 * math.prod(source.shape), "this parameter", option)
        self.groups[name] = group

    def _declare(self, key: str, name: str, groups: list[str]) -> None:
        sizes.check_term(key, with_fields_as_groups(self.spec, self.groups))
        self.term_builder.declare(key, name, self.spec.energy[key], groups)

    def add_terms(self, data: Prepared) -> list[Term]:
        train = data.train
        for name, group in self.groups.items():
            self.groups[name] = with_data(group, train, data.augmentation)
            if group.field and name in train.initial:
                with self.findings.noting("data", "initial", name):
                    raise SpecError("a field has no state to start from.")
        terms: list[Term] = []
        names: set[str] = set()
        sized = with_fields_as_groups(self.spec, self.groups)
        for key in self.spec.energy:
            self._is_built(("energy", key), partial(self._add_entry, key, sized, names, terms))
        if self.findings.has(("groups",), ("fields",), ("energy",)):
            self._tie_parameters()
            self._add_updates({term.name: term for term in terms})
        return terms

    def _add_entry(self, key: str, sized: Spec, names: set[str], terms: list[Term]) -> None:
        entry: declared.Term = self.spec.energy[key]
        sizes.check_term(key, sized)
        with collecting() as of_entry:
            for name, groups in instances(key, entry):
                with of_entry.noting():
                    if name in names:
                        raise SpecError(f"two terms are called {name!r}.")
                    names.add(name)
                    if term := self.term_builder.build(key, name, entry, groups):
                        terms.append(term)

    def _tie_parameters(self) -> None:
        places = {name: place for name, (place, _) in parameters_of(self.spec).items()}
        for name in self.bindings.ties:
            with self.findings.part(*places[name], "same_as"):
                self.bindings.tie(name)

    def _add_updates(self, terms: dict[str, Term]) -> None:
        learning, quantities = self.spec.learning, self.bindings.quantities
        if not (learning and self.findings.has(("learning", "rule"))) or learning.rule.is_exact:
            return
        for name, (place, parameter) in parameters_of(self.spec).items():
            if not (parameter.update and parameter.learn):
                continue
            source = self.bindings.parameters[name]
            with self.findings.part(*place, "update"):
                owner = self._owner(source, terms)
                own_place = (*source.place, "update")
                update = update_of(parameter.update, own_place, owner, self.arrays, learning.rule)
                if source.symmetry and owner.elements.mirrors:
                    check_symmetric(update, owner.elements.groups)
                quantities[name] = replace(quantities[name], update=update)

    def _owner(self, source: Source, terms: dict[str, Term]) -> Owner:
        section, name, option = map(str, source.place)
        if section == "energy":
            return self.term_builder.owner(terms[name])
        own = {option: self.bindings.symbols[f"{name}_{option}"]}
        if source.axes == (self.groups[name].axis,) or section == "groups":
            return Owner(Term.on_units(name, name, self.groups[name].axis), own | {"v": V})
        return Owner(Term(name, (), source.axes, (None,) * len(source.axes)), own)


def parameters_of(spec: Spec) -> dict[str, tuple[Place, Parameter]]:
    """By their names in the result, with where they stand in the spec."""
    found: dict[str, tuple[Place, Parameter]] = {
        f"{name}_gain": (("groups", name, "gain"), group.gain)
        for name, group in spec.groups.items()
        if not group.of
    }
    owners: list[tuple[Place, str, FieldType | declared.Term]]
    owners = [(("fields", name), name, entry) for name, entry in (spec.fields or {}).items()]
    for key, term in spec.energy.items():
        owners += [(("energy", key), name, term) for name, _ in instances(key, term)]
    for place, name, entry in owners:
        for option, parameter in entry.declared_parameters().items():
            found[f"{name}_{option}"] = (*place, *option_keys(entry, option)), parameter
    return found
