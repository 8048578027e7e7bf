"""A spec that starts `from` a result: every value stays with its own edge, unit or class.

The stored spec has its arrays by position, and the spec that is laid over it may list the edges
or the units of a subset otherwise. So each inherited array is rearranged to follow them. Where an
entry has no counterpart, or names have moved to other units, the spec is refused.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from clengine.errors import Place, SpecError, within
from clengine.job.cohorts import Cohort
from clengine.job.prepare import Job, prepare
from clengine.plugin.base import Catalogue
from clengine.plugin.files import Files
from clengine.plugin.tables import plain_name
from clengine.restoring.member import Member, Step, with_init
from clengine.result.sources import missing_in, refuse
from clengine.spec.leaves import value_at
from clengine.spec.load import Experiment, Variant, validate_experiment
from clengine.spec.sweep import dimensions
from clengine.spec.tree import Section, assign, located
from clengine.spec.yaml_text import plain
from clengine.system.definition import Term
from clengine.system.encoding import Encoding
from clengine.system.parts import System
from clengine.system.setup import Setup
from clengine.system.terms import instances, option_keys

INIT, MISMATCH = ("init",), ("mismatch",)
SLOTS = (INIT, ("bounds", 0), ("bounds", 1), MISMATCH)
"""Where a parameter may have something for each of its entries."""
ANEW = "Give its 'init' anew."


@dataclass(frozen=True)
class Inherited:
    """Values for each entry of a term's parameter, which the new spec leaves as they were."""

    term: str
    option: str
    path: tuple[str, ...]
    """Of the parameter."""
    slot: Place

    @property
    def name(self) -> str:
        return f"{self.term}_{self.option}"


class Inheritance:
    def __init__(self, member: Member, step: Step) -> None:
        with within("at"):
            weights = member.weights(step)
        self.tree = member.spec_with(weights)
        """What the new spec is laid over."""
        self.outline, self.sources = member.outline, member.sources
        self.names = _names_of_data(member.selection.encodings)
        for group in self.outline.setup.sizes.groups:
            stored = member.result.get(f"{group}_name")
            if stored is not None and stored.dtype.kind in "OU":  # and not a parameter `name`
                names = stored.sortby(group).values.ravel().tolist()
                self.names["nodes", group] = [name for name in names if name]
        self._tried: list[Experiment] = []
        """Kept alive, as loaded data is remembered by the identity of its section."""

    def check_at_hand(self, tree: Section) -> None:
        """`tree` is the whole new spec, which may have replaced what is missing."""
        with located(tree):
            swept = [dimension for dimension in dimensions(tree) if dimension.paths]
            needed = {
                place: missing
                for place, missing in missing_in(tree).items()
                if not any(each.overwrites(".".join(map(str, place))) for each in swept)
            }
            refuse(needed, "Give it, or another, in this spec.")

    def job(self, tree: Section, catalogue: Catalogue, files: Files) -> Job:
        experiment, spec_files = validate_experiment(tree, catalogue), set(files.hashes)
        inherited = [list(self._inherited(variant)) for variant in experiment.variants]
        moving = [
            [each for each in own if self._is_rewired(each, variant)]
            for variant, own in zip(experiment.variants, inherited, strict=True)
        ]
        for variant in experiment.variants:
            with located(variant.tree):
                self._check_bounds_of_subsets(variant)
                self._check_sources_of_fields(variant)
        # The new edges are known only once the spec is built, for which the shapes must fit.
        if any(moving):
            stand_ins = {each: self._stand_in(each) for own in moving for each in own}
            experiment = validate_experiment(_with(tree, stand_ins), catalogue)
        self._tried.append(experiment)
        job = prepare(experiment, files)
        if tree.get("data") is self.tree.get("data"):
            read = files.hashes.items()
            self.sources.check_read({path: each for path, each in read if path not in spec_files})
        numbers = {id(variant): k for k, variant in enumerate(experiment.variants)}
        carried: dict[Inherited, np.ndarray] = {}
        for cohort in (own for whole in job.cohorts for own in whole.by_graph()):
            for setup, _ in cohort.parts:
                with located(setup.variant.tree):
                    self._check_names(setup, inherited[numbers[id(setup.variant)]])
                    for each in moving[numbers[id(setup.variant)]]:
                        with within(*each.path):
                            _agree_on(carried, each, self._carried(each, cohort))
        if not carried:
            return job
        return prepare(validate_experiment(_with(tree, carried), catalogue), files)

    def _inherited(self, variant: Variant) -> Iterator[Inherited]:
        parameters = self.outline.setup.bindings.parameters
        for key, term in variant.spec.energy.items():
            for option in term.declared_parameters():
                path = ("energy", key, *option_keys(term, option))
                for slot in SLOTS:
                    stored = _given(self.tree, path, slot)
                    if stored is None or stored is not _given(variant.tree, path, slot):
                        continue
                    for name, _ in instances(key, term):
                        source = parameters.get(f"{name}_{option}")
                        if source is None or source.axes:
                            yield Inherited(name, option, path, slot)

    def _is_rewired(self, each: Inherited, variant: Variant) -> bool:
        """Whether the new spec has a say in which units the entries belong to."""
        key = each.path[1]
        places: list[Place] = [("energy", key, word) for word in ("group", "groups", "edges")]
        for group in dict(instances(key, variant.spec.energy[key]))[each.term]:
            places += [("groups", group, "of"), ("groups", group, "units")]
        return any(value_at(self.tree, p) is not value_at(variant.tree, p) for p in places)

    def _values(self, each: Inherited) -> np.ndarray:
        source = self.outline.setup.bindings.parameters.get(each.name)
        if source is None:
            with located(self.tree):
                message = f"the result has no term {each.term!r}. Give this anew."
                raise SpecError(message, *each.path)
        if each.slot == MISMATCH:  # each factor is drawn for its position
            return np.arange(np.prod(source.shape)).reshape(source.shape)
        given = _given(self.tree, each.path, each.slot)
        if isinstance(given, np.ndarray):
            return given.reshape(source.shape)
        if each.slot == INIT:
            return np.asarray(source.value)
        bound = source.bounds[int(each.slot[1])]
        assert bound
        return bound.draw(self.outline.seeds)[0]

    def _stand_in(self, each: Inherited) -> np.ndarray | None:
        return np.array(self._values(each).max()) if each.slot == INIT else None

    def _carried(self, each: Inherited, cohort: Cohort) -> np.ndarray:
        values, old = self._values(each), self.outline
        before, now = (_term(own.setup.system, each.term) for own in (old, cohort))
        was, is_now = (
            [own.system.root_of(group).name for group in term.groups]
            for own, term in ((old, before), (cohort, now))
        )
        if was != is_now:
            raise SpecError(f"the result has this for the groups {was}, not {is_now}. {ANEW}")
        if each.term in cohort.edges:
            found = _by_edge(values, before, old, now, cohort)
        elif each.term in old.edges:
            raise SpecError(f"the result has this only for its edges, not for all pairs. {ANEW}")
        else:
            found = _by_unit(values, each, old, cohort)
        if each.slot == MISMATCH and not np.array_equal(found.ravel(), np.arange(found.size)):
            message = "its factors are drawn by position, so they cannot follow this order."
            raise SpecError(f"{message} Give it again to draw them anew.", "mismatch")
        return found

    def _check_bounds_of_subsets(self, variant: Variant) -> None:
        for name, group in variant.spec.groups.items():
            before = self.outline.setup.spec.groups.get(name)
            if not (before and group.of) or np.array_equal(before.indices(), group.indices()):
                continue
            path = ("groups", name)
            for slot in SLOTS[1:3]:
                stored = _given(self.tree, path, slot)
                if stored is not None and stored is _given(variant.tree, path, slot):
                    message = "the result has these for other units. Give them anew."
                    raise SpecError(message, *path, "bounds")

    def _kept_by_fields(self, variant: Variant) -> Iterator[tuple[str, Place]]:
        """Each field, with the path of each parameter that has the result's values."""
        for name, entry in (variant.spec.fields or {}).items():
            for option in entry.declared_parameters():
                path = ("fields", name, *option_keys(entry, option))
                stored = _given(self.tree, path, INIT)
                if stored is not None and stored is _given(variant.tree, path, INIT):
                    yield name, path

    def _check_sources_of_fields(self, variant: Variant) -> None:
        """The values of a field's parameter are by position, so what it reads must stay."""
        for name, path in self._kept_by_fields(variant):
            places = [("fields", name, "of"), ("fields", name, "edges")]
            for group in self.outline.system.upstream([name]):
                places += [("groups", group, "units"), ("fields", group, "edges")]
            for place in places:
                before, now = (plain(value_at(tree, place)) for tree in (self.tree, variant.tree))
                if before != now:
                    changed = ".".join(place)
                    raise SpecError(f"the result has this for another {changed}. {ANEW}", *path)

    def _check_names(self, setup: Setup, inherited: list[Inherited]) -> None:
        system, terms = setup.system, {each.term for each in inherited}
        groups = [group for term in system.terms if term.name in terms for group in term.groups]
        groups += [name for name, _ in self._kept_by_fields(setup.variant)]
        roots = {system.root_of(group).name for group in system.upstream(groups)}
        names = _names_of_data(setup.data.encodings)
        for group, own in setup.bindings.unit_names.items():
            names["nodes", group] = own
        for (kind, group), now in names.items():
            if system.root_of(group).name in roots:
                _check_same_units(kind, group, self.names.get((kind, group), []), now)


def _given(tree: Section, path: Place, slot: Place) -> Any:
    """The very object that gives a slot its values, or None if they are the same for all."""
    entry = value_at(tree, path)
    is_bare = not isinstance(entry, dict) or "init" not in entry
    given = entry if slot == INIT and is_bare else value_at(entry, slot)
    if slot == MISMATCH:
        return given or None
    if isinstance(given, dict):
        return given.get("file", given.get("type"))
    return given if isinstance(given, list) or np.ndim(given) else None


def _with(tree: Section, arrays: dict[Inherited, Any]) -> Section:
    for each, values in arrays.items():
        if each.slot == INIT:
            tree = with_init(tree, list(each.path), values)
        elif each.slot != MISMATCH:
            tree = assign(tree, [*each.path, *map(str, each.slot)], values, tree.origin)
    return tree


def _agree_on(carried: dict[Inherited, np.ndarray], each: Inherited, values: np.ndarray) -> None:
    """The spec has one array for all members of a sweep, and all groups of a term."""
    for other, known in carried.items():
        if (other.path, other.slot) == (each.path, each.slot) and not np.array_equal(known, values):
            message = "the result's values cannot follow edges or units that differ within the run."
            raise SpecError(f"{message} Start one run for each.")
    carried[each] = values


def _term(system: System, name: str) -> Term:
    return next(term for term in system.terms if term.name == name)


def _units(system: System, group: str) -> np.ndarray:
    """By their indices in the group that has their state."""
    own = system.groups[group]
    return np.array(own.units) if own.root else np.arange(own.axis.size)


def _places(wanted: np.ndarray, among: np.ndarray, kind: str) -> np.ndarray:
    """Where each wanted row stands among the result's."""
    rows = np.concatenate([among, wanted])
    _, first, same = np.unique(rows, axis=0, return_index=True, return_inverse=True)
    places = first[same.ravel()[len(among) :]]
    if (is_new := places >= len(among)).any():
        example = wanted[is_new.argmax()].tolist()
        raise SpecError(
            f"the result has no value for {is_new.sum():,} new {kind}(s), such as {example}. {ANEW}"
        )
    return places


def _by_unit(values: np.ndarray, each: Inherited, old: Cohort, new: Cohort) -> np.ndarray:
    """Along each axis that runs over the units of a group."""
    before, now = (_term(own.system, each.term) for own in (old, new))
    axes = new.setup.bindings.parameters[each.name].axes
    for position, axis in enumerate(axes, -len(axes)):
        place = now.axes.index(axis)
        if (group := now.owners[place]) and (earlier := before.owners[place]):
            places = _places(_units(new.system, group), _units(old.system, earlier), "unit")
            values = values.take(places, position)
    return values


def _by_edge(values: np.ndarray, before: Term, old: Cohort, now: Term, new: Cohort) -> np.ndarray:
    wanted = _ends(now, new)
    if before.name not in old.edges:  # some of all pairs are left
        legs = zip(wanted.T, before.groups, strict=True)
        return values[tuple(_places(ends, _units(old.system, g), "unit") for ends, g in legs)]
    among = _ends(before, old)
    if before.symmetric and now.symmetric and before.groups == now.groups:
        for group in set(now.groups):  # [i, j] and [j, i] are one edge
            columns = [k for k, name in enumerate(now.groups) if name == group]
            for edges in (wanted, among):
                edges[:, columns] = np.sort(edges[:, columns], axis=1)
    return values[_places(wanted, among, "edge")]


def _ends(term: Term, cohort: Cohort) -> np.ndarray:
    legs = zip(term.groups, cohort.edges[term.name].T, strict=True)
    return np.column_stack([_units(cohort.system, group)[ends] for group, ends in legs])


def _names_of_data(encodings: dict[str, dict[str, Encoding]]) -> dict[tuple[str, str], list[str]]:
    """By kind and group."""
    names = {}
    for part, groups in encodings.items():
        for group, encoding in groups.items():
            if encoding.classes:
                names[f"classes of the {part}", group] = encoding.classes
            elif encoding.columns:
                names[f"columns of the {part}", group] = list(map(str, encoding.columns))
    return names


def _check_same_units(kind: str, group: str, before: list[str], now: list[str]) -> None:
    """Names that are all new are a new task. A column may also have been renamed."""
    spelt = str if kind == "nodes" else plain_name
    old, new = ([spelt(name) for name in names] for names in (before, now))
    shared = set(old) & set(new)
    for unit, (was, is_now) in enumerate(zip(old, new, strict=False)):
        has_moved = was in shared or is_now in shared
        if was != is_now and shared and (has_moved or not kind.startswith("columns")):
            raise SpecError(
                f"the weights of unit {unit} were learned for {before[unit]!r}, and it would now "
                f"stand for {now[unit]!r}. Keep the result's {kind}, in their order: "
                f"{', '.join(map(str, before[:12]))}.",
                *("groups", group),
            )
