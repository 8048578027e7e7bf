"""Contrastive learning in energy-based dynamical systems, from a YAML spec."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clengine.errors import RunError, SpecError

if TYPE_CHECKING:
    from clengine.analysis.gradcheck import gradcheck
    from clengine.analysis.landscape import landscape
    from clengine.analysis.predict import predict
    from clengine.analysis.probe import probe
    from clengine.analysis.unroll import unroll
    from clengine.authoring import init
    from clengine.checking import check
    from clengine.commands import run
    from clengine.plugin.hooks import hookimpl
    from clengine.result.files import read

__all__ = [
    "RunError",
    "SpecError",
    "check",
    "gradcheck",
    "hookimpl",
    "init",
    "landscape",
    "predict",
    "probe",
    "read",
    "run",
    "unroll",
]

# Imported on first use, so that `clengine --help` loads neither numba nor xarray.
_HOMES = {
    "check": "checking",
    "init": "authoring",
    "run": "commands",
    "read": "result.files",
    "hookimpl": "plugin.hooks",
    "landscape": "analysis.landscape",
    "gradcheck": "analysis.gradcheck",
    "predict": "analysis.predict",
    "probe": "analysis.probe",
    "unroll": "analysis.unroll",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'clengine' has no attribute {name!r}")
    return getattr(import_module(f"clengine.{_HOMES[name]}"), name)
