"""A probe as text."""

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
    return f"[{shown}{' ...' * (values.size > 8)}]"
