"""Putting the pieces of a run together as a dataset."""

import json
from typing import Any

import numpy as np
import xarray as xr

from clengine.result.layout import FORMAT_VERSION, Layout
from clengine.running.cohorts import Cohort, Job
from clengine.running.session import STATUSES, Piece
from clengine.spec import yaml_text


class Collector:
    def __init__(self, job: Job, layout: Layout) -> None:
        self.job, self.layout = job, layout
        members = int(np.prod(job.shape))
        self.arrays = {
            name: np.full(
                (members, *layout.shape(name)), np.nan if "float" in v.dtype else 0, v.dtype
            )
            for name, v in layout.variables.items()
        }
        self._places: dict[tuple[Cohort, str], np.ndarray] = {}

    def put(self, cohort: Cohort, piece: Piece) -> None:
        own = self.layout.parts[cohort].variables[piece.name].dims
        dims = self.layout.variables[piece.name].dims
        # A dimension that this cohort lacks, such as the snapshots of a frozen weight, is filled.
        values = piece.values.transpose(0, *(1 + own.index(dim) for dim in dims if dim in own))
        values = np.expand_dims(values, tuple(k for k, dim in enumerate(dims, 1) if dim not in own))
        index = [cohort.members]
        for dim, size in zip(dims, values.shape[1:], strict=True):
            start = piece.starts.get(dim, 0)
            places = self._places_of(cohort, dim)
            index.append(places[start : start + size] if dim in own else places)
        self.arrays[piece.name][_selection(index)] = values

    def _places_of(self, cohort: Cohort, dim: str) -> np.ndarray:
        """Where a cohort's labels stand among those of all members."""
        if (cohort, dim) not in self._places:
            labels = self.layout.coordinates[dim]
            own, order = self.layout.parts[cohort].coordinates.get(dim, labels), labels.argsort()
            self._places[cohort, dim] = order[np.searchsorted(labels, own, sorter=order)]
        return self._places[cohort, dim]

    def dataset(self, attributes: dict[str, Any]) -> xr.Dataset:
        job, layout = self.job, self.layout
        swept = {dimension.name: dimension.labels for dimension in job.experiment.dimensions}
        arrays = self.arrays | {"status": np.array(STATUSES)[self.arrays["status"]]}
        variables = {
            name: (
                (*swept, *v.dims),
                arrays[name].reshape(job.shape + layout.shape(name)),
                {"long_name": v.long_name},
            )
            for name, v in layout.variables.items()
        }
        coordinates = {
            dim: (dim, labels, {"long_name": layout.long_names[dim]})
            for dim, labels in (swept | layout.coordinates).items()
        }
        for cohort in job.cohorts[:1]:
            for name, group in cohort.setup.spec.groups.items():
                if group.shape and name in coordinates:
                    coordinates[name][2]["shape"] = json.dumps(group.shape)
        return xr.Dataset(variables, coordinates, self._attributes() | attributes)

    def _encodings(self) -> str:
        """Column names, class names and statistics, for the variants in the order of the grid."""
        data = {id(s.variant): s.data for cohort in self.job.cohorts for s, _ in cohort.parts}
        distinct = {each: k for k, each in enumerate(dict.fromkeys(data.values()))}
        return json.dumps(
            {
                "distinct": [{"patterns": len(each.train), **each.encodings} for each in distinct],
                "by_variant": [distinct[data[id(v)]] for v in self.job.experiment.variants],
            },
            default=vars,
        )

    def _attributes(self) -> dict[str, Any]:
        experiment = self.job.experiment
        resolved = yaml_text.plain(experiment.variants[0].spec)
        if "evaluate" not in experiment.variants[0].spec.record.model_fields_set:
            del resolved["record"]["evaluate"]  # spelt out, it would demand a test set
        if experiment.dimensions:
            resolved["sweep"] = experiment.tree["sweep"]
        return {
            "name": experiment.name,
            "format_version": FORMAT_VERSION,
            "spec": yaml_text.write(resolved),
            "spec_as_given": yaml_text.write(experiment.tree),
            "encodings": self._encodings(),
            "thinned": ", ".join(self.job.thinned),
            "file_hashes": json.dumps(self.job.files.hashes),
        }


def _selection(index: list[np.ndarray]) -> tuple:
    """Slices where possible, as they are much faster."""
    runs = [len(k) > 0 and bool((np.diff(k) == 1).all()) for k in index]
    if runs.count(False) > 1:
        return np.ix_(*index)
    return tuple(slice(k[0], k[-1] + 1) if run else k for k, run in zip(index, runs, strict=True))
