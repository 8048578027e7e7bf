"""The hooks. Each returns classes by the name that a spec gives as their `type`."""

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
    """Families of networks, for `model`."""


@hookspec
def clengine_terms() -> dict[str, type[Term]]:
    """Summands of the energy, for the entries of `energy`."""


@hookspec
def clengine_fields() -> dict[str, type[FieldType]]:
    """Computed arrays, for the entries of `fields`."""


@hookspec
def clengine_graphs() -> dict[str, type[Graph]]:
    """Generators, for a term's `edges`."""


@hookspec
def clengine_activations() -> dict[str, type[Activation]]:
    """For a group's `activation`."""


@hookspec
def clengine_flows() -> dict[str, type[Flow]]:
    """For `dynamics.flow`."""


@hookspec
def clengine_integrators() -> dict[str, type[Integrator]]:
    """For `dynamics.integrator`."""


@hookspec
def clengine_rules() -> dict[str, type[Rule]]:
    """For `learning.rule`."""


@hookspec
def clengine_optimizers() -> dict[str, type[Optimizer]]:
    """For `learning.optimizer`."""


@hookspec
def clengine_data_sources() -> dict[str, type[DataSource]]:
    """For `data`."""


def bases() -> dict[str, type[Plugin]]:
    """For each hook above, the class whose subclasses it returns."""
    return {
        name: get_args(get_args(hook.__annotations__["return"])[1])[0]
        for name, hook in globals().items()
        if name.startswith("clengine_")
    }
