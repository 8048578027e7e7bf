"""The public plugin API. Everything that ships with clengine is written against this alone."""

from clengine.errors import SpecError, within
from clengine.formula.functions import AtMost, Below, Where, absolute, clip
from clengine.plugin.dynamics import (
    Activation,
    AdaptiveStep,
    External,
    FixedStep,
    Flow,
    Integrator,
    Landscape,
    Solver,
    State,
    Unit,
    Velocity,
)
from clengine.plugin.files import Files
from clengine.plugin.hooks import hookimpl
from clengine.plugin.learning import ContinuousRule, Optimizer, Phase, Rule
from clengine.plugin.options import Count, Formula, Name, Options, Positive, SpecPath, Whole
from clengine.plugin.sources import OR_HELD_OUT, About, Data, DataSource, HeldOut, Model, Patterns
from clengine.plugin.tables import Labels
from clengine.plugin.terms import (
    ActionTerm,
    DelayTerm,
    Graph,
    Hold,
    HoldTerm,
    PairTerm,
    ProjectionTerm,
    SiteTerm,
    Term,
    TupleTerm,
)
from clengine.plugin.values import File, Normal, Parameter, Uniform, Value, as_value

__all__ = [
    "OR_HELD_OUT",
    "About",
    "ActionTerm",
    "Activation",
    "AdaptiveStep",
    "AtMost",
    "Below",
    "ContinuousRule",
    "Count",
    "Data",
    "DataSource",
    "DelayTerm",
    "External",
    "File",
    "Files",
    "FixedStep",
    "Flow",
    "Formula",
    "Graph",
    "HeldOut",
    "Hold",
    "HoldTerm",
    "Integrator",
    "Labels",
    "Landscape",
    "Model",
    "Name",
    "Normal",
    "Optimizer",
    "Options",
    "PairTerm",
    "Parameter",
    "Patterns",
    "Phase",
    "Positive",
    "ProjectionTerm",
    "Rule",
    "SiteTerm",
    "Solver",
    "SpecError",
    "SpecPath",
    "State",
    "Term",
    "TupleTerm",
    "Uniform",
    "Unit",
    "Value",
    "Velocity",
    "Where",
    "Whole",
    "absolute",
    "as_value",
    "clip",
    "hookimpl",
    "within",
]
