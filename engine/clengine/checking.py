"""From a spec to a run that is ready to start."""

from collections.abc import Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from clengine.errors import Fault, SpecError, Worded
from clengine.job.prepare import Job, job_of, prepare
from clengine.job.schema import layout_of
from clengine.job.stopping import check_watched
from clengine.plugin.files import Files
from clengine.plugin.loading.registry import Registry, discover
from clengine.restoring.inherit import Inheritance
from clengine.restoring.member import Member
from clengine.result.attributes import Attributes
from clengine.result.files import is_dataset, read
from clengine.result.layout import Layout
from clengine.result.opening import check_fits
from clengine.result.provenance import changed_class, of_plugins
from clengine.result.resume import EPOCHS, earlier_epochs
from clengine.spec.findings import ROWS, Findings, collecting
from clengine.spec.load import (
    Settings,
    Source,
    StoredStart,
    apply_settings,
    read_settings,
    read_tree,
    validate_experiment,
)
from clengine.spec.tree import Section, assign, located
from clengine.system.build import build
from clengine.system.refusals.ignored import check_ignored


@dataclass(frozen=True)
class Checked:
    """A spec that is ready to run."""

    job: Job
    layout: Layout
    registry: Registry
    of_plugins: Attributes
    spec_files: frozenset[str]

    @property
    def name(self) -> str:
        return self.job.experiment.name

    @property
    def members(self) -> int:
        return self.layout.members

    @property
    def steps(self) -> int:
        return max(cohort.counts.steps for cohort in self.job.cohorts)

    def _repr_markdown_(self) -> str:
        """A notebook shows its equations."""
        return import_module("clengine").explain(self)._repr_markdown_()

    def check_fits(self, output: Path | None) -> None:
        """Raise `SpecError` unless the result has room there, or with `None` in memory."""
        check_fits(self.layout, output)

    def earlier_layout(self, now: Attributes, path: Path, earlier: Attributes) -> Layout:
        """That of a result which this spec may go on from."""
        with located(self.job.experiment.tree):
            epochs = earlier_epochs(earlier, now, self.spec_files, path)
        if change := changed_class(earlier, self.registry):
            raise SpecError(f"{path} cannot be resumed: {change}")
        if epochs is None:
            return self.layout
        self._check_can_grow(path, epochs)
        tree = assign(self.job.experiment.tree, list(EPOCHS), epochs, str(path))
        return layout_of(
            prepare(validate_experiment(tree, self.registry.catalogue), self.job.files)
        )

    def _check_can_grow(self, path: Path, epochs: int) -> None:
        problem = (
            f"{path} cannot be extended: this reads 'steps' or 'epochs', so its {epochs} epochs "
            "would have gone otherwise in a longer run."
        )
        message = Worded.of(
            f"{problem} Run without --resume, or start 'from' it.",
            f"{problem} Run without resume=True, or start 'from' it.",
        )
        for setup, _ in (part for cohort in self.job.cohorts for part in cohort.parts):
            if places := setup.bindings.schedules_by_length():
                with located(setup.variant.tree):
                    raise SpecError.of([Fault(message, place) for place in places])


def check(spec: Source, *, set: Settings = (), plugins: Iterable[object] = ()) -> Checked:
    """Raise `SpecError` for anything that `run` would refuse, and run nothing.

    `spec` is a path or a dict. `set` maps dotted paths to values, or lists `path=value` texts.
    `plugins` are classes, modules or `.py` files, in addition to the installed ones.
    """
    registry, files = discover(plugins), Files()
    spec, dataset = _without_dataset(spec)
    settings = set if isinstance(set, Mapping) else list(set)
    inheritance: Inheritance | None = None

    def restore(start: StoredStart, layers: list[Section]) -> Section:
        nonlocal inheritance
        at = {name: label for name, label in start.at.items() if name != "step"}
        offered = [*layers, *(value for _, value, _ in read_settings(settings))]
        with ExitStack() as opened:
            if dataset is None:
                result = opened.enter_context(read(start.file))
                files.note(start.file)
            else:
                result = read(dataset)
            inheritance = Inheritance(Member(result, at, registry, offered), start.at.get("step"))
        return inheritance.tree

    tree = apply_settings(read_tree(spec, files, restore), settings)
    spec_files = frozenset(files.hashes)
    if inheritance:
        inheritance.check_at_hand(tree)

    with collecting() as findings:
        if inheritance:
            job = inheritance.job(tree, registry.catalogue, files)
            setups = dict.fromkeys(setup for cohort in job.cohorts for setup, _ in cohort.parts)
            check_ignored(list(setups), findings)
        else:
            job = _job(tree, registry, files, findings)
        if findings.has(ROWS, ("learning", "stop")):
            for cohort in job.cohorts:
                with findings.noting():
                    check_watched(cohort)
        findings.require(("record",))
        layout = layout_of(job)
    return Checked(job, layout, registry, of_plugins(registry, job.experiment, files), spec_files)


def _job(tree: Section, registry: Registry, files: Files, findings: Findings) -> Job:
    experiment = validate_experiment(tree, registry.catalogue, findings)
    setups = build(experiment, files, findings)
    check_ignored(setups, findings)
    return job_of(experiment, setups, files, findings)


def _without_dataset(spec: Source) -> tuple[Source, Any]:
    """A dict may start `from` a dataset. That is no part of a spec, so a name takes its place."""
    start = spec.get("from") if isinstance(spec, Mapping) else None
    start = {"file": start} if is_dataset(start) else start
    if not (isinstance(spec, Mapping) and isinstance(start, Mapping)):
        return spec, None
    if not is_dataset(start.get("file")):
        return spec, None
    return {**spec, "from": {**start, "file": "dataset.nc"}}, start["file"]
