"""What the analysis commands print."""

import csv
import io

import numpy as np
import xarray as xr

MOST_SHOWN = 20


def describe(probed: xr.Dataset) -> str:
    about, count = probed.attrs, probed.sizes["attractor"]
    lines = []
    if "spike_step" in about:
        lines.append(
            f"The first spike is at step {about['spike_step']:,}: the answer to pattern "
            f"{about['pattern']} jumps by {about['spike_size']:.3g}."
        )
    lines.append(
        f"Pattern {about['pattern']} at step {about['step']:,}: {count} attractor(s) from "
        f"{about['starts']:,} starts, of which {about['unsettled']:,} did not settle."
    )
    lines.append(f"  {'energy':>12} {'share':>7}  state (* is where the usual start ends)")
    for k in np.sort(np.argsort(-probed["share"].values)[:MOST_SHOWN]):
        one = probed.isel(attractor=k)
        states = "  ".join(f"{name} {_brief(v.values)}" for name, v in one.items() if v.ndim)
        mark = "*" if one["usual"] else " "
        lines.append(f"{mark} {one['energy'].item():>12.6g} {one['share'].item():>7.1%}  {states}")
    if count > MOST_SHOWN:
        lines.append(f"and {count - MOST_SHOWN:,} with smaller shares.")
    return "\n".join(lines)


def _brief(values: np.ndarray) -> str:
    shown = " ".join(f"{value:.3f}" for value in values.ravel()[:8])
    return f"[{shown} ...]" if values.size > 8 else f"[{shown}]"


def describe_gradients(checked: xr.Dataset) -> str:
    width = max(9, *(len(name) for name in checked["parameter"].values))
    lines = [f"{'parameter':<{width}} {'entries':>7} {'push':>9} {'angle':>9} {'rel. error':>10}"]
    for name in checked["parameter"].values:
        for push in checked["push"].values:
            row = checked.sel(parameter=name, push=push)
            figures = f"{row['angle'].item():>8.3g}° {row['error'].item():>10.2e}"
            mark = " *" if row["loose"].item() else ""
            lines.append(f"{name:<{width}} {row['entries'].item():>7} {push:>9.3g} {figures}{mark}")
    if checked["loose"].any():
        lines.append(
            "* The tolerance is too loose for this push, or the duration too short, or the dtype "
            "too coarse: fully settled phases in float64 give an estimate that differs by over 10%."
        )
    if checked.attrs["remarks"]:
        lines.append(checked.attrs["remarks"])
    return "\n".join(lines)


def as_csv(predicted: xr.Dataset) -> str:
    columns = {}
    for name, values in predicted.data_vars.items():
        for index in np.ndindex(values.shape[1:]):
            labels = [values[dim].values[k] for dim, k in zip(values.dims[1:], index, strict=True)]
            columns[" ".join(map(str, [name, *labels]))] = values.values[:, *index]
    text = io.StringIO()
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    csv.writer(text, lineterminator="\n").writerows([map(_cell, row) for row in rows])
    return text.getvalue()


def _cell(value: object) -> str:
    if not isinstance(value, str):
        return f"{value:.9g}"
    # A spreadsheet would run such a name as a formula.
    is_number = value.lstrip("+-").replace(".", "", 1).isdecimal()
    return f"'{value}" if value.startswith(("=", "+", "-", "@")) and not is_number else value
