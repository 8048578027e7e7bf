"""What a result says about its origin. Nothing here changes during a run, or between two."""

import importlib.metadata
import json
from typing import Any

from clengine.job.prepare import Job
from clengine.result.attributes import HELD_OUT_KEYS, Attributes
from clengine.result.layout import FORMAT_VERSION
from clengine.spec import yaml_text
from clengine.spec.tree import Section
from clengine.system.data import Prepared


def of_run(
    job: Job, backend: str, of_plugins: Attributes, given: Section | None = None
) -> Attributes:
    """`given` is the spec to store, if the job was built from one without its data."""
    experiment = job.experiment
    resolved = yaml_text.plain(experiment.variants[0].spec)
    if "evaluate" not in experiment.variants[0].spec.record.model_fields_set:
        del resolved["record"]["evaluate"]  # spelt out, it would demand a test set
    if given is not None and given.get("data") is not None:
        resolved.setdefault("data", given["data"])
    if experiment.dimensions:
        resolved["sweep"] = experiment.tree["sweep"]
    resolved["dynamics"]["tolerance"] = experiment.variants[0].spec.tolerance
    return {
        "name": experiment.name,
        "format_version": FORMAT_VERSION,
        "spec": yaml_text.write(resolved),
        "spec_as_given": yaml_text.write(experiment.tree if given is None else given),
        "encodings": _encodings(job),
        "sweep_labels": json.dumps(
            {d.name: d.labels.tolist() for d in experiment.dimensions if d.paths}
        ),
        "thinned": ", ".join(job.thinned),
        "file_hashes": json.dumps(job.files.hashes),
        "backend": backend,
        "clengine_version": importlib.metadata.version("clengine"),
        **of_plugins,
    }


def _encodings(job: Job) -> str:
    """Column names, class names and statistics, for the variants in the order of the grid."""
    data = {id(s.variant): s.data for cohort in job.cohorts for s, _ in cohort.parts}
    distinct = {each: k for k, each in enumerate(dict.fromkeys(data.values()))}
    return json.dumps(
        {
            "distinct": [_described(each) for each in distinct],
            "by_variant": [distinct[data[id(v)]] for v in job.experiment.variants],
        },
        default=vars,
    )


def _described(data: Prepared) -> dict[str, Any]:
    held_out = {key: data.held_out.get(label, []) for label, key in HELD_OUT_KEYS.items()}
    return {"patterns": len(data.train)} | held_out | data.encodings
