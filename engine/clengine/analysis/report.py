"""What the analysis commands print, and what a notebook shows of their functions."""

import csv
import html
import io
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np
import xarray as xr

MOST_SHOWN = 20


@dataclass(frozen=True)
class ReportTable:
    """Cells of text, with sentences above and below them."""

    above: list[str]
    rows: list[list[str]]
    """The first has the headings."""
    below: list[str]
    line: str
    """The format of a row in plain text."""

    def __str__(self) -> str:
        lines = (self.line.format(*row).rstrip() for row in self.rows)
        return "\n".join([*self.above, *lines, *self.below])

    def html(self) -> str:
        headings, *rows = self.rows
        head = f"<tr>{_tagged('th', headings)}</tr>"
        body = "".join(f"<tr>{_tagged('td', row)}</tr>" for row in rows)
        table = f"<table><thead>{head}</thead><tbody>{body}</tbody></table>"
        return f"{_tagged('p', self.above)}{table}{_tagged('p', self.below)}"


def _tagged(tag: str, texts: list[str]) -> str:
    return "".join(f"<{tag}>{html.escape(text)}</{tag}>" for text in texts)


# xarray keeps a subclass through selections and arithmetic. So each of these two shows its table
# only while it has all that the table needs, and else looks like any dataset.


class Attractors(xr.Dataset):
    """What `probe` returns: a dataset that a notebook shows as a table."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        columns = dict.fromkeys(["energy", "share", "usual"], ("attractor",))
        is_whole = _has(self, columns) and "starts" in self.attrs
        return attractor_table(self).html() if is_whole else super()._repr_html_()


class GradientCheck(xr.Dataset):
    """What `gradcheck` returns: a dataset that a notebook shows as a table."""

    __slots__ = ()

    def _repr_html_(self) -> str:
        columns = dict.fromkeys(["angle", "error", "loose"], ("parameter", "push"))
        is_whole = _has(self, columns | {"entries": ("parameter",)}) and "remarks" in self.attrs
        return gradient_table(self).html() if is_whole else super()._repr_html_()


def _has(dataset: xr.Dataset, columns: Mapping[str, tuple[str, ...]]) -> bool:
    """Whether it has these variables, each with these dimensions."""
    return all(name in dataset and dataset[name].dims == dims for name, dims in columns.items())


def attractor_table(probed: xr.Dataset) -> ReportTable:
    about, count = probed.attrs, probed.sizes["attractor"]
    above = []
    if "spike_step" in about:
        above.append(
            f"The first spike is at step {about['spike_step']:,}: the answer to pattern "
            f"{about['pattern']} jumps by {about['spike_size']:.3g}."
        )
    above.append(
        f"Pattern {about['pattern']} at step {about['step']:,}: {count} attractor(s) from "
        f"{about['starts']:,} starts, of which {about['unsettled']:,} did not settle."
    )
    rows = [["", "energy", "share", "state (* is where the usual start ends)"]]
    for k in np.sort(np.argsort(-probed["share"].values)[:MOST_SHOWN]):
        one = probed.isel(attractor=k)
        states = "  ".join(f"{name} {_brief(v.values)}" for name, v in one.items() if v.ndim)
        mark = "*" if one["usual"] else ""
        rows.append([mark, f"{one['energy'].item():.6g}", f"{one['share'].item():.1%}", states])
    below = [f"and {count - MOST_SHOWN:,} with smaller shares."] if count > MOST_SHOWN else []
    return ReportTable(above, rows, below, "{:1} {:>12} {:>7}  {}")


def _brief(values: np.ndarray) -> str:
    shown = " ".join(f"{value:.3f}" for value in values.ravel()[:8])
    return f"[{shown} ...]" if values.size > 8 else f"[{shown}]"


def gradient_table(checked: xr.Dataset) -> ReportTable:
    rows = [["parameter", "entries", "push", "angle", "rel. error", ""]]
    for k, name in enumerate(checked["parameter"].values):
        for place, push in enumerate(checked["push"].values):
            row = checked.isel(parameter=k, push=place)
            figures = [f"{row['angle'].item():.3g}°", f"{row['error'].item():.2e}"]
            mark = "*" if row["loose"].item() else ""
            rows.append([str(name), str(row["entries"].item()), f"{push:.3g}", *figures, mark])
    below = []
    if checked["loose"].any():
        below.append(
            "* The tolerance is too loose for this push, or the duration too short, or the dtype "
            "too coarse: fully settled phases in float64 give an estimate that differs by over 10%."
        )
    below += checked.attrs["remarks"].splitlines()
    width = max(len(row[0]) for row in rows)
    return ReportTable([], rows, below, f"{{:<{width}}} " + "{:>7} {:>9} {:>9} {:>10} {}")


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
