"""What a live network is made from: a spec, or one member of a result.

Either way it is a spec without a sweep, which can be built again with other values, and written
into a result. That of a result is built without its rows, which only `train` needs.
"""

from __future__ import annotations

import json
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from clengine.checking import Checked, check
from clengine.errors import SpecError, within
from clengine.job import attributes
from clengine.job.cohorts import Cohort
from clengine.job.prepare import Job, prepare
from clengine.job.schema import constants, layout_of
from clengine.plugin.files import Files
from clengine.plugin.loading.registry import Registry
from clengine.restoring.member import Member, Step, with_values
from clengine.restoring.opening import Labels, labels_and_step, member_of
from clengine.result.collect import Collector, InMemory
from clengine.result.files import is_dataset
from clengine.result.history import Weights
from clengine.result.provenance import of_plugins
from clengine.result.shards import DONE, Record
from clengine.spec.load import Settings, apply_settings, read_settings, validate_experiment
from clengine.spec.tree import Section, assign
from clengine.system.data import Prepared

if TYPE_CHECKING:
    import xarray as xr

KEEP_THE_STRUCTURE = {"dynamics", "learning", "metrics", "record", "dtype", "name"}
"""Under these keys, no setting changes which units a stored value belongs to."""


def is_result(source: Any) -> bool:
    is_named_so = isinstance(source, str | Path) and Path(source).suffix.lower() == ".nc"
    return is_named_so or is_dataset(source)


@dataclass(frozen=True)
class Origin:
    tree: Section
    """With its model written out."""
    stored: Section
    """The same as a result is to have it, with files and arrays that may not be at hand."""
    registry: Registry
    files: Files
    cohort: Cohort
    data: Prepared | None = None
    """It stands in for that of `tree`."""
    member: Member | None = None
    weights: Weights = field(default_factory=dict)
    """They take the place of the spec's first values."""
    steps: int = 0

    @classmethod
    def of(
        cls, source: Any, at: Labels, settings: Settings, plugins: Iterable[object], sources: Any
    ) -> Origin:
        if is_result(source):
            return cls._of_result(source, at, settings, list(plugins), sources)
        if not isinstance(source, str | Path | Mapping | Checked):
            raise SpecError(f"expected a spec or a result, not {source!r:.60}.", "source")
        for name, given in (("at", at or None), ("sources", sources)):
            if given is not None:
                raise SpecError("this applies to a result, and not to a spec.", name)
        if isinstance(source, Checked):
            checked = source
        else:
            checked, settings = check(source, set=settings, plugins=plugins), ()
        if checked.members > 1:
            raise SpecError(
                f"a Network is one network, and this spec is a sweep of {checked.members:,}. "
                "Leave that out with set={'sweep': None}, or run it and choose a member of its "
                "result with 'at'."
            )
        origin = cls.of_first_member(checked)
        return origin.changed(settings) if settings else origin

    @classmethod
    def of_first_member(cls, checked: Checked) -> Origin:
        cohort = checked.job.cohorts[0]
        tree = cohort.setup.variant.tree
        if checked.job.experiment.dimensions:
            tree = assign(tree, ["seed"], int(cohort.seeds[0]), tree.origin)
        origin = cls(tree, tree, checked.registry, checked.job.files, cohort)
        return origin.changed({}) if checked.job.experiment.dimensions else origin

    @classmethod
    def of_member(cls, member: Member, step: Step) -> Origin:
        """With the weights of this step, or the last that it holds."""
        weights, steps = member.weights(step), member.step_of(step)
        tree, data = member.spec_without_data(), member.selection.outline
        origin = cls(tree, member.stored_spec, member.registry, Files(), member.outline, data)
        origin = replace(origin, member=member, weights=weights, steps=steps)
        return origin if member.has_all_values else origin.changed({})

    @classmethod
    def _of_result(
        cls, result: Any, at: Labels, settings: Settings, plugins: list[object], sources: Any
    ) -> Origin:
        labels, step = labels_and_step(at)
        member = member_of(result, labels, plugins, sources)
        settings = settings if isinstance(settings, Mapping) else list(settings)
        keys = {path.partition(".")[0] for path, _, _ in read_settings(settings)}
        if keys <= KEEP_THE_STRUCTURE:
            with within("at"):
                origin = cls.of_member(member, step)
            return origin.changed(settings) if keys else origin
        # `from` lets each value follow its own edge, unit or class.
        step = member.history.last_step if step is None else step
        start = {"from": {"file": member.result, "at": {"step": step}}}
        checked = check(start, set=settings, plugins=plugins)
        return replace(cls.of(checked, (), (), (), None), steps=member.step_of(step))

    def changed(self, settings: Settings) -> Origin:
        tree, stored = apply_settings(self.tree, settings), apply_settings(self.stored, settings)
        (cohort,) = self._prepared(tree).cohorts
        return replace(self, tree=tree, stored=stored, cohort=cohort)

    def with_rows(self) -> Origin:
        """With the training, validation and test sets of its result."""
        assert self.member
        return replace(self, data=self.member.data()).changed({})

    def job(self, values: Weights) -> Job:
        """With these values for some parameters."""
        return self._prepared(with_values(self.tree, self.cohort.setup.spec, values))

    def result(
        self, fixed: Weights, learned: Weights, steps: int, backend: str, best: list[Record]
    ) -> xr.Dataset:
        """A result of one snapshot. `fixed` has the fixed parameters that have been edited."""
        job = self.job(fixed)
        (cohort,) = job.cohorts
        cohort = replace(
            cohort,
            counts=replace(cohort.counts, epochs=0),
            recording=replace(cohort.recording, patterns=0, evaluate=()),
        )
        layout = layout_of(replace(job, cohorts=[cohort]))
        collector = Collector(layout, InMemory(layout))
        records = [Record(name, values[None, None]) for name, values in learned.items()]
        records += [Record("status", np.array([DONE])), Record("steps_done", np.array([steps]))]
        for record in (*constants(cohort), *records, *best):
            collector.put(layout.parts[0], range(1), record)
        stored = with_values(self.stored, self.cohort.setup.spec, fixed)
        of_run = attributes.of_run(
            job, backend, of_plugins(self.registry, job.experiment, job.files), stored
        )
        if self.member:
            of_run["file_hashes"] = json.dumps(self.member.sources.hashes | job.files.hashes)
        result = collector.dataset(of_run | {"thinned": ""}).drop_dims("step", errors="ignore")
        if not learned:
            return result
        return result.assign_coords(snapshot=("snapshot", [steps], result["snapshot"].attrs))

    def _prepared(self, tree: Section) -> Job:
        return prepare(validate_experiment(tree, self.registry.catalogue), self.files, self.data)
