"""The public functions behind the commands."""

import importlib.metadata
import json
import logging
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path

import xarray as xr

from clengine.backend import base as backends
from clengine.errors import RunError, within
from clengine.plugin.dynamics import External
from clengine.plugin.files import Files
from clengine.plugin.registry import Registry, discover
from clengine.result.collect import Collector
from clengine.result.files import check_writable, read, save
from clengine.result.layout import Layout, layout_of
from clengine.result.restore import Member
from clengine.running.cohorts import Job, prepare
from clengine.running.session import Session
from clengine.spec.load import Settings, Source, apply_settings, read_tree, validate_experiment
from clengine.spec.schema import StoredStart
from clengine.spec.tree import Section
from clengine.system.refusals.ignored import check_ignored

log = logging.getLogger("clengine")


@dataclass(frozen=True)
class Checked:
    """A spec that is ready to run."""

    job: Job
    layout: Layout
    registry: Registry

    @property
    def name(self) -> str:
        return self.job.experiment.name

    @property
    def members(self) -> int:
        return sum(len(cohort.members) for cohort in self.job.cohorts)

    @property
    def steps(self) -> int:
        return max(cohort.timetable.steps for cohort in self.job.cohorts)


def check(spec: Source, *, set: Settings = (), plugins: Iterable[object] = ()) -> Checked:
    """Raise `SpecError` for anything that `run` would refuse, and run nothing.

    `spec` is a path or a dict. `set` maps dotted paths to values, or lists `path=value` texts.
    `plugins` are modules or `.py` files, in addition to the installed ones.
    """
    registry, files = discover(plugins), Files()

    def restore(start: StoredStart) -> Section:
        at = {name: label for name, label in start.at.items() if name != "step"}
        with read(start.file) as result, within("at"):
            files.note(start.file)
            member = Member.of(
                result, at, registry.catalogue, backends.load(result.attrs["backend"])
            )
            return member.spec_with(member.weights(start.at.get("step")))

    tree = apply_settings(read_tree(spec, files, restore), set)
    job = prepare(validate_experiment(tree, registry.catalogue), files)
    check_ignored(list(dict.fromkeys(s for cohort in job.cohorts for s, _ in cohort.parts)))
    return Checked(job, layout_of(job), registry)


def run(
    spec: Source | Checked,
    *,
    output: str | Path | None = None,
    set: Settings = (),
    plugins: Iterable[object] = (),
    backend: str = "numba",
    progress: Callable[[float, float], None] | None = None,
) -> xr.Dataset:
    """Run a spec and return its result, which is also saved if `output` names a file.

    `progress` is called now and then with the share that is done and the latest loss.
    If no member finishes, the result is saved, and `RunError` carries it as `result`.
    """
    checked = spec if isinstance(spec, Checked) else check(spec, set=set, plugins=plugins)
    job, engine = checked.job, backends.load(backend)
    if output is not None:
        check_writable(Path(output))
    if job.thinned:
        log.info("To keep the result near 100 MB, record has %s.", ", ".join(job.thinned))
    if backend != "numpy" and any(isinstance(c.system.integrator, External) for c in job.cohorts):
        log.warning("The integrator is Python code, so this runs on the numpy backend.")
        backend, engine = "numpy", backends.load("numpy")
    collector, begun = Collector(job, checked.layout), time.perf_counter()
    finished, total = 0, sum(len(c.members) * max(c.timetable.steps, 1) for c in job.cohorts)
    try:
        for cohort in job.cohorts:
            session = Session(cohort, engine)
            for piece in session.pieces():
                collector.put(cohort, piece)
                if progress and piece.name == "status":
                    progress((finished + len(cohort.members) * session.done) / total, session.loss)
            finished += len(cohort.members) * max(cohort.timetable.steps, 1)
    finally:  # after Ctrl-C or a failure too, what there is gets saved
        result = collector.dataset(
            {
                "backend": backend,
                "clengine_version": importlib.metadata.version("clengine"),
                "plugin_versions": json.dumps(checked.registry.versions),
                "seconds": time.perf_counter() - begun,
            }
        )
        if output is not None and (backup := save(result, Path(output))):
            log.info("The earlier result is now %s.", backup)
    if not (result["status"] == "done").any():
        raise RunError(_failure(result), result)
    return result


def _failure(result: xr.Dataset) -> str:
    who = "the run" if result["status"].size == 1 else "every member"
    when = f" by step {int(result['steps_done'].max())}" if "step" in result.dims else ""
    if (result["status"] == "singular").all():
        return (
            f"{who} met a singular problem{when}: dE/dv = 0 has no unique solution. On a path, a "
            "natural frequency may match a mode of the interval; elsewhere, a unit may be adrift."
        )
    if (result["status"] == "no minimum").all():
        return (
            f"{who} lost its minimum{when}: the push away from the target is stronger than what "
            "holds the outputs. Use a smaller beta, or the variant 'positive'."
        )
    return f"{who} diverged{when}. The energy may have no minimum, or dt or the rate be too large."
