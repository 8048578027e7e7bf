"""Contrastive learning in energy-based dynamical systems, from a YAML spec."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from clengine.errors import RunError, SpecError

if TYPE_CHECKING:
    from clengine.analysis.explain import explain as explain
    from clengine.analysis.gradcheck import gradcheck as gradcheck
    from clengine.analysis.landscape import landscape as landscape
    from clengine.analysis.likelihood import log_likelihood as log_likelihood
    from clengine.analysis.plots.overview import plot as plot
    from clengine.analysis.predict import predict as predict
    from clengine.analysis.probe import probe as probe
    from clengine.analysis.unroll import unroll as unroll
    from clengine.authoring import init as init
    from clengine.authoring import reference as reference
    from clengine.authoring import schema as schema
    from clengine.checking import check as check
    from clengine.execution import run as run
    from clengine.network import Network as Network
    from clengine.plugin.hooks import hookimpl as hookimpl
    from clengine.plugin.loading.registry import plugins as plugins
    from clengine.result.files import read as read

# Imported on first use, so that `clengine --help` loads neither numba nor xarray.
_HOMES = {
    "Network": "network",
    "check": "checking",
    "explain": "analysis.explain",
    "gradcheck": "analysis.gradcheck",
    "hookimpl": "plugin.hooks",
    "init": "authoring",
    "landscape": "analysis.landscape",
    "log_likelihood": "analysis.likelihood",
    "plot": "analysis.plots.overview",
    "plugins": "plugin.loading.registry",
    "predict": "analysis.predict",
    "probe": "analysis.probe",
    "read": "result.files",
    "reference": "authoring",
    "run": "execution",
    "schema": "authoring",
    "unroll": "analysis.unroll",
}
__all__ = ["RunError", "SpecError", *_HOMES]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'clengine' has no attribute {name!r}")
    if _HOMES[name].startswith(("analysis", "execution", "network", "result")):
        import_module("clengine.analysis.plots.accessor")  # gives datasets their `cl`
    return getattr(import_module(f"clengine.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
