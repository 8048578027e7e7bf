"""From a result back to a spec, with the weights of any step.

Weights come from a snapshot where there is one, and else from a replay that starts at an earlier
one. Only a replay needs the training data: all else is built on `outline`, which knows which groups
had data and how many rows.
"""

from __future__ import annotations

from collections.abc import Container, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from clengine.errors import Place, SpecError, within
from clengine.job.cohorts import Cohort
from clengine.job.prepare import prepare
from clengine.plugin.files import Files
from clengine.plugin.loading.registry import Registry
from clengine.plugin.sources import HELD_OUT, Fitted, Patterns
from clengine.plugin.values import Distribution, Parameter
from clengine.result.best import BEST, STEPS_BEST
from clengine.result.history import History, Weights
from clengine.result.migrate import other_maker
from clengine.result.provenance import changed_class
from clengine.result.selection import Selection, chosen
from clengine.result.shards import state_of
from clengine.result.sources import Missing, Sources, missing_in, refuse
from clengine.running.driver import Backend, load_backend
from clengine.running.trainer import Trainer
from clengine.spec.leaves import value_at
from clengine.spec.load import expand_model, validate_experiment
from clengine.spec.schema import Spec
from clengine.spec.tree import Section, assign, from_python
from clengine.system.data import Prepared
from clengine.system.terms import instances, option_keys
from clengine.system.values import Derived

if TYPE_CHECKING:
    import xarray as xr

ROUNDING = {"float64": 1e-9, "float32": 1e-4}
"""How far a replay may be from a snapshot, as a share of the parameter's largest entry."""
MOST_COMPARED = 16
Step = int | str | None
"""Chooses weights: those after so many steps, the `BEST`, or those where the selection ends."""
GIVE_AGAIN = "Give it again, as 'sources' in Python or in the spec that starts 'from' the result."


class Member:
    """One member of a stored run. Only `cohort`, and so a replay, reads its training data."""

    def __init__(
        self, result: xr.Dataset, at: Mapping[str, Any], registry: Registry, offered: Any = None
    ) -> None:
        """Among the files and arrays that are `offered`, those of the run are known by hash."""
        self.registry = registry
        self.obstacle = changed_class(result.attrs, registry)
        """Why its steps cannot be replayed."""
        with within("at"):
            self.selection = chosen(result, at)
        self.result = self.selection.result
        self.sources = Sources(result.attrs, self.selection.path, offered)
        # The lines of the text that a result holds are in no file that a user could open.
        given = from_python(self.selection.tree, str(self.selection.path or "the result"))
        for key in given.keys() - {"data", "sweep"}:
            given[key] = self.sources.restored(given[key])
        refuse({place: each for place, each in missing_in(given).items() if each.has_changed})
        self.tree = _with_stored_structure(expand_model(given, registry.catalogue), self.selection)
        """Its `data` is as the result has it, and other parts may be `Missing`."""
        self._standing, self._lost = _with_stand_ins(self.tree, self.selection)
        self.outline = self._prepared(_without_data(self._standing), self.selection.outline)
        """It has the member's system, edges and step counts, but no rows."""
        if any(place[::2][:2] == ("groups", "initial") for place in missing_in(self.tree)):
            self._lost += self._parameters_from(Derived)
        self.history = History(self.selection, self.outline.system.learned)

    @cached_property
    def backend(self) -> Backend:
        return load_backend(self.result.attrs["backend"])

    @property
    def spec(self) -> Spec:
        """Without its data."""
        return self.outline.setup.spec

    @property
    def stored_spec(self) -> Section:
        """For a result of the present format. Parts of it may be `Missing`."""
        return _with_integrator_of_its_time(self.tree, self.result.attrs)

    @property
    def has_all_values(self) -> bool:
        """Whether `outline` has the true values of all parameters, and no stand-ins."""
        return not self._lost

    @cached_property
    def cohort(self) -> Cohort:
        """As it ran, but without rows that were given only to be scored, which no replay reads."""
        tree = self._with_values(self.tree, self._lost_values())
        for label in HELD_OUT:
            if any(value_at(tree, ("data", label, part)) for part in vars(Patterns())):
                tree = assign(tree, ["data", label], None, tree.origin)
        tree = self._with_data_found(tree)
        refuse(missing_in(tree), GIVE_AGAIN)
        return self._prepared(tree)

    def data(self) -> Prepared:
        """With its validation and test sets, if those are at hand."""
        tree = self._with_data_found(self._with_values(self.tree, self._lost_values()))
        return (self.cohort if missing_in(tree) else self._prepared(tree)).setup.data

    def spec_without_data(self) -> Section:
        """For relaxing. Nothing in it is `Missing`, but a parameter may have lost its bounds."""
        # The result has each parameter, within its bounds, but not the start or bounds of a group.
        missing = missing_in(self.tree).items()
        refuse({p: each for p, each in missing if not _parameter_at(p, self.tree)}, GIVE_AGAIN)
        tree = _without_data(self._with_values(self._standing, self._lost_values()))
        return _with_integrator_of_its_time(tree, self.result.attrs)

    def check_has_bounds(self) -> None:
        """An update needs them."""
        missing = missing_in(self.tree).items()
        refuse({place: each for place, each in missing if "bounds" in place[2:]}, GIVE_AGAIN)

    def step_of(self, step: Step) -> int:
        history = self.history
        if _is_best(step):
            return history.best[0]
        step = history.last_step if step is None else step
        step = int(step) if isinstance(step, np.integer) else step
        done = max(self.selection.steps_done, history.steps.max(initial=0))
        if type(step) is not int or not 0 <= step <= done:
            best = f" or {BEST!r}" if STEPS_BEST in self.result else ""
            raise SpecError(f"expected a step from 0 to {done}{best}, not {step!r}.", "step")
        return step

    def weights(self, step: Step) -> Weights:
        """They are replayed if the selection lacks them."""
        history = self.history
        if _is_best(step):
            return history.best[1]
        step = self.step_of(step)
        if (stored := history.at(step)) is not None:
            return stored
        trainer = self._trainer_before(step)
        self.check_replay(trainer.done, step)
        return _of_the_member(trainer.weights_at(step))

    def trainer(self, step: int) -> Trainer:
        """It goes on from the weights that the result holds of this step."""
        if self.obstacle:
            raise SpecError(f"this step has no snapshot, and {self.obstacle}", "step")
        if (stored := self.history.at(step)) is None:
            message = f"a replay would start at step {step}, of which this holds no weights."
            raise SpecError(message, "step")
        weights = {name: values[None] for name, values in stored.items()}
        return Trainer(self.cohort, self.backend, state_of(weights), step)

    def check_replay(self, first: int, last: int) -> None:
        """Another version may have had other numerics, so its snapshots must bear out a replay."""
        if not (maker := other_maker(self.result.attrs)):
            return
        history = self.history
        end = history.from_on(last)
        problem = f"clengine {maker} made this result, and step {last} has to be replayed."
        advice = f"Choose a step that has a snapshot, such as {history.up_to(last)}."
        if end is None:
            message = f"{problem} No later snapshot can confirm that the replay is right."
            raise SpecError(f"{message} {advice}", "step")
        between = history.steps[(first < history.steps) & (history.steps < end)]
        trainer = self.trainer(first)
        for step in [*between[:: len(between) // MOST_COMPARED + 1].tolist(), end]:
            stored = history.at(step)
            if stored and not self._agree(_of_the_member(trainer.weights_at(step)), stored):
                message = f"{problem} The replay differs from the snapshot of step {step}."
                raise SpecError(f"{message} {advice}", "step")

    def spec_with(self, weights: Weights) -> Section:
        """The member's spec, with these as the first values. Parts of it may be `Missing`."""
        values = self._drawn() | self._lost_values() | weights
        tree = self._with_data_found(self._with_drawn_bounds(self._with_values(self.tree, values)))
        # The weights belong to these scalings and classes, whatever rows they are given next.
        for part, groups in self.selection.encodings.items():
            for name, encoding in groups.items():
                known = {key: getattr(encoding, key) for key in Fitted.model_fields}
                if kept := {key: value for key, value in known.items() if value}:
                    path = ["data", "fitted", part, name]
                    tree = assign(tree, path, from_python(kept, tree.origin), tree.origin)
        return tree

    def _trainer_before(self, step: int) -> Trainer:
        trainer = self.trainer(self.history.up_to(step) or 0)
        return self.trainer(0) if trainer.memory else trainer

    def _agree(self, replayed: Weights, stored: Weights) -> bool:
        rounding = ROUNDING[self.outline.system.dtype]
        return all(
            np.abs(replayed[name] - values).max() <= rounding * np.abs(values).max()
            for name, values in stored.items()
        )

    def _drawn(self) -> Weights:
        """What was drawn belongs to the trained network, whatever seed it is given next."""
        names = self._parameters_from(Distribution, Derived)
        return {name: self.outline.drawn(name)[0] for name in names}

    def _with_drawn_bounds(self, tree: Section) -> Section:
        """Another seed would draw other bounds, and clip the trained weights to them."""
        parameters, seeds = self.outline.setup.bindings.parameters, self.outline.seeds
        names = {
            name
            for name, source in parameters.items()
            if any(bound and isinstance(bound.value, Distribution) for bound in source.bounds)
        }
        tree = _with_own_entries(tree, self.spec, names)
        for name, path in _parameter_paths(self.spec):
            if name in names:
                low, high = (b.draw(seeds)[0] if b else None for b in parameters[name].bounds)
                if low is not None and high is not None:
                    low = np.minimum(low, high)  # draws may cross, and then the upper one holds
                bounds = [None if b is None else np.array(b, float) for b in (low, high)]
                tree = assign(tree, [*path, "bounds"], bounds, tree.origin)
        return tree

    def _parameters_from(self, *kinds: type) -> list[str]:
        parameters = self.outline.setup.bindings.parameters
        return [name for name, source in parameters.items() if isinstance(source.value, kinds)]

    def _lost_values(self) -> Weights:
        """From the result, for the parameters whose file or array is not at hand."""
        selection, found = self.selection, {}
        learned = {quantity.name for quantity in self.history.learned}
        for name in self._lost:
            stored = selection.variable(name)
            if name in learned:  # any will do, as the weights of some step take their place
                stored = stored.isel(snapshot=[0], missing_dims="ignore").fillna(0)
            found[name] = selection.values(
                stored, self.outline.setup.bindings.parameters[name].axes
            )
        return found

    def _with_values(self, tree: Section, values: Weights) -> Section:
        return with_values(tree, self.spec, values)

    def _with_data_found(self, tree: Section) -> Section:
        tree = tree.copy()
        if "data" in tree:
            tree["data"] = self.sources.restored(tree["data"])
        return tree

    def _prepared(self, tree: Section, data: Prepared | None = None) -> Cohort:
        tree, files = _with_integrator_of_its_time(tree, self.result.attrs), Files()
        (cohort,) = prepare(validate_experiment(tree, self.registry.catalogue), files, data).cohorts
        self.sources.check_read(files.hashes)
        return cohort


def _is_best(step: Step) -> bool:
    return isinstance(step, str) and step == BEST


def _of_the_member(weights: Weights) -> Weights:
    return {name: values[0] for name, values in weights.items()}


def _without_data(tree: Section) -> Section:
    return assign(tree, ["data"], None, tree.origin)


def _with_integrator_of_its_time(tree: Section, of_run: Mapping[Any, Any]) -> Section:
    """In format 1, a spec that names none ran with `rk4`, unless it is a motion from rest."""
    given = value_at(tree, ("dynamics", "integrator"))
    is_named = isinstance(given, str) or value_at(given, ("type",))
    if of_run["format_version"] > 1 or is_named or value_at(tree, ("path", "ends")) == "initial":
        return tree
    return assign(tree, ["dynamics", "integrator", "type"], "rk4", tree.origin)


def _with_stored_structure(tree: Section, selection: Selection) -> Section:
    """With the result's own edges and subsets, where the spec generates them or has lost them."""
    # Lost edges take their node names with them, and so the meaning of those names elsewhere.
    entries = (*tree["energy"].values(), *(tree.get("fields") or {}).values())
    has_lost_edges = any(missing_in(value_at(entry, ("edges",))) for entry in entries)
    unnamed = [g for g in tree["groups"] if has_lost_edges and f"{g}_name" in selection.result]
    # Until a run has begun, all its edges are 0. Afterwards, its only edge may be [0, 0].
    has_begun = selection.steps_done > 0 or selection.status != "interrupted"
    for key, term in tree["energy"].items():
        given = value_at(term, ("edges",))
        is_generated = isinstance(given, str | dict) and not value_at(given, ("file",))
        has_lost_names = given is not None and any(group in unnamed for group in term["groups"])
        if is_generated or has_lost_names or missing_in(given):
            edges = selection.edges(key, len(term["groups"]))
            if edges is not None and (has_begun or edges.any()):
                tree = assign(tree, ["energy", key, "edges"], edges, tree.origin)
    for name, entry in (tree.get("fields") or {}).items():
        given = value_at(entry, ("edges",))
        is_listed = isinstance(given, list) or any(
            value_at(given, (k,)) for k in ("file", "same_as")
        )
        has_lost_names = value_at(entry, ("of",)) in unnamed and not value_at(given, ("same_as",))
        if given is not None and (missing_in(given) or has_lost_names or not is_listed):
            edges = selection.edges(name, 2, name)
            if edges is not None and (has_begun or edges.any()):
                tree = assign(tree, ["fields", name, "edges"], edges, tree.origin)
    for name, group in tree["groups"].items():
        is_lost = isinstance(value_at(group, ("units",)), Missing)
        is_lost |= value_at(group, ("of",)) in unnamed
        if is_lost and (units := selection.indices(f"{name}_unit", name)) is not None:
            tree = assign(tree, ["groups", name, "units"], units, tree.origin)
    return tree


def _parameter_at(place: Place, tree: Section) -> tuple[list[str], list[str]] | None:
    """The path of the parameter that a place may belong to, and its names in the result."""
    match place:
        case ("groups", str(group), "gain", *_):
            return ["groups", group, "gain"], [f"{group}_gain"]
        case ("energy" | "fields" as section, str(key), "parameters", str(option), *_):
            path = [section, key, "parameters", option]
        case ("energy" | "fields" as section, str(key), str(option), *_) if option != "edges":
            path = [section, key, option]
        case _:
            return None
    groups = value_at(tree, (section, key, "group"))
    terms = [f"{key}_{group}" for group in groups] if isinstance(groups, list) else [key]
    return path, [f"{term}_{option}" for term in terms]


def _with_stand_ins(tree: Section, selection: Selection) -> tuple[Section, list[str]]:
    """A spec of the same structure with nothing `Missing`, and the parameters that it changes."""
    lost, origin = [], tree.origin
    for place, missing in missing_in(tree).items():
        path, names = _parameter_at(place, tree) or ([], [])
        if names and names[0] in selection.result:
            lost += names
            if place[len(path) : len(path) + 1] == ("bounds",):
                tree = assign(tree, [*path, "bounds"], None, origin)
            else:
                tree = with_init(tree, path, _any_entry(selection.result[names[0]]))
        elif place[0] == "groups" and place[2] in ("initial", "bounds"):
            # One number for all units would have no distances to start a parameter from.
            default = from_python({"type": "uniform"}, origin) if place[2] == "initial" else None
            tree = assign(tree, list(map(str, place[:3])), default, origin)
        else:
            refuse({place: missing}, GIVE_AGAIN)
    return tree, lost


def _any_entry(stored: xr.DataArray) -> np.ndarray:
    values = stored.isel(snapshot=0, missing_dims="ignore").values
    return np.array(values[np.isfinite(values)].max() if np.isfinite(values).any() else 1)


def _split(tree: Section, key: str, terms: dict[str, list[str]]) -> Section:
    """One entry for each group of a term on a list of groups, as each now has its own values."""
    energy = Section(tree.origin)
    for other, entry in tree["energy"].items():
        if other != key:
            energy.put(other, entry, tree.origin)
            continue
        for name, (group,) in terms.items():
            energy.put(name, assign(entry, ["group"], group, tree.origin), tree.origin)
    return assign(tree, ["energy"], energy, tree.origin)


def _with_own_entries(tree: Section, spec: Spec, parameters: Container[str]) -> Section:
    """Each of these parameters then has an entry of `energy` that no other term shares."""
    for key, term in spec.energy.items():
        names, options = dict(instances(key, term)), term.declared_parameters()
        is_shared = key not in names and key in tree["energy"]
        if is_shared and any(f"{n}_{o}" in parameters for n in names for o in options):
            tree = _split(tree, key, names)
    return tree


def _parameter_paths(spec: Spec) -> Iterator[tuple[str, list[str]]]:
    """Each parameter's name in the result, and its path once it has an entry of its own."""
    for key, term in spec.energy.items():
        for name, _ in instances(key, term):
            for option in term.declared_parameters():
                yield f"{name}_{option}", ["energy", name, *option_keys(term, option)]
    for name, entry in (spec.fields or {}).items():
        for option in entry.declared_parameters():
            yield f"{name}_{option}", ["fields", name, *option_keys(entry, option)]
    for name in spec.groups:
        yield f"{name}_gain", ["groups", name, "gain"]


def with_values(tree: Section, spec: Spec, values: Weights) -> Section:
    """Parameters start from these values. They are by their names in the result of `spec`."""
    tree = _with_own_entries(tree, spec, values)
    for name, path in _parameter_paths(spec):
        tree = with_init(tree, path, values.get(name))
    return tree


def with_init(tree: Section, path: list[str], values: np.ndarray | None) -> Section:
    """The parameter at `path` starts from these values, and keeps its other options."""
    if values is None:
        return tree
    given, entry = value_at(tree, tuple(path)), Section(tree.origin)
    for key in Parameter.model_fields:
        if key != "init" and isinstance(given, dict) and key in given:
            entry.put(key, given[key], tree.origin)
    entry.put("init", np.array(values, float), tree.origin)
    return assign(tree, path, entry, tree.origin)
