"""The hooks through which a plugin adds types.

A plugin defines any of these functions under `@hookimpl`. Each takes no argument, and returns
classes by the name that a spec gives as their `type`. Hooks are called whenever a spec is loaded,
and a name that is already in use is an error.

    @hookimpl
    def clengine_terms():
        return {"double_well": DoubleWell}
"""

from typing import get_args

import pluggy

from clengine.plugin.base import Plugin
from clengine.plugin.dynamics import Activation, Flow, Integrator
from clengine.plugin.fields import FieldType
from clengine.plugin.learning import Optimizer, Rule
from clengine.plugin.sources import DataSource, Model
from clengine.plugin.terms import Graph, Term

hookspec = pluggy.HookspecMarker("clengine")
hookimpl = pluggy.HookimplMarker("clengine")

# mypy: disable-error-code="empty-body"


@hookspec
def clengine_models() -> dict[str, type[Model]]:
    """Return families of networks, which a spec selects under `model`."""


@hookspec
def clengine_terms() -> dict[str, type[Term]]:
    """Return summands of the energy, which a spec selects in the entries of `energy`."""


@hookspec
def clengine_fields() -> dict[str, type[FieldType]]:
    """Return computed arrays, which a spec selects in the entries of `fields`."""


@hookspec
def clengine_graphs() -> dict[str, type[Graph]]:
    """Return generators of edges, which a term or a field selects under `edges`."""


@hookspec
def clengine_activations() -> dict[str, type[Activation]]:
    """Return activation functions, which a group selects under `activation`."""


@hookspec
def clengine_flows() -> dict[str, type[Flow]]:
    """Return equations of motion, which a spec selects under `dynamics.flow`."""


@hookspec
def clengine_integrators() -> dict[str, type[Integrator]]:
    """Return steppers, solvers and samplers, which a spec selects under `dynamics.integrator`."""


@hookspec
def clengine_rules() -> dict[str, type[Rule]]:
    """Return learning rules, which a spec selects under `learning.rule`."""


@hookspec
def clengine_optimizers() -> dict[str, type[Optimizer]]:
    """Return optimizers, which a spec selects under `learning.optimizer`."""


@hookspec
def clengine_data_sources() -> dict[str, type[DataSource]]:
    """Return loaders of data sets, which a spec selects under `data`."""


def bases() -> dict[str, type[Plugin]]:
    """For each hook above, the class whose subclasses it returns."""
    return {
        name: get_args(get_args(hook.__annotations__["return"])[1])[0]
        for name, hook in globals().items()
        if name.startswith("clengine_")
    }
