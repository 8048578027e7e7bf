"""`result.cl`. Importing this module registers it, and loads nothing that draws."""

from collections.abc import Callable
from functools import partial, update_wrapper
from importlib import import_module
from typing import Any

import xarray as xr

from clengine.errors import unknown

HOMES = {
    "learning": "curves",
    "sweep": "sweeps",
    "trajectories": "motion",
    "energy": "motion",
    "observed": "observed",
    "maps": "images",
    "patterns": "images",
    "oscillators": "angles",
    "order": "angles",
    "weights": "parameters",
    "images": "parameters",
    "kernels": "parameters",
    "graph": "network",
    "basins": "terrain",
    "landscape": "terrain",
}


@xr.register_dataset_accessor("cl")
class Pictures:
    """Each method draws on `ax`, or on a new pyplot figure, and returns the axes."""

    def __init__(self, result: xr.Dataset) -> None:
        self._result = result

    def __getattr__(self, name: str) -> Callable[..., Any]:
        if name not in HOMES:
            raise AttributeError(unknown("picture", name, HOMES))
        draw = getattr(import_module(f"{__package__}.{HOMES[name]}"), name)
        method = update_wrapper(partial(draw, self._result), draw)
        del method.__wrapped__  # or help() would list the result among the arguments
        return method

    def __dir__(self) -> list[str]:
        return list(HOMES)
