"""The keys of a spec, once `from`, `model` and `sweep` are applied."""

import math
from typing import Annotated, Any, Literal, Self

import numpy as np
from pydantic import BeforeValidator, Field, PlainValidator, model_validator

from clengine.errors import SpecError, nearest, unknown
from clengine.formula.evaluate import evaluate
from clengine.formula.parse import parse
from clengine.plugin.base import selected
from clengine.plugin.dynamics import Flow, Integrator, Sampler
from clengine.plugin.fields import FieldEntry
from clengine.plugin.learning import Optimizer, Rule
from clengine.plugin.options import (
    Count,
    Formula,
    Name,
    Options,
    Positive,
    Whole,
    invalid,
    one_or_list,
)
from clengine.plugin.sources import DataSource
from clengine.plugin.terms import Term
from clengine.spec.group import Group
from clengine.spec.stop import Stop
from clengine.spec.validation import without_removed

MOST_ENTRIES = 1000
Split = Literal["train", "validation", "test"]


def _named(default: Any, description: str) -> Any:
    return Field(default, validate_default=True, description=description)


def _entries(kind: str, *defining: str) -> BeforeValidator:
    """An entry without a `defining` key may be an attempt to change one of a similar name."""

    def check(given: Any) -> Any:
        if not isinstance(entries := without_removed(given), dict):
            return entries
        if len(entries) > MOST_ENTRIES:
            raise ValueError(f"a spec may have {MOST_ENTRIES:,} {kind}s.")
        partial = [
            name
            for name, entry in entries.items()
            if isinstance(entry, dict) and not any(nearest(key, defining) for key in entry)
        ]
        whole = entries.keys() - set(partial)
        for name in (name for name in partial if nearest(name, whole)):
            hint = f"A new {kind} needs a {defining[0]!r}."
            raise invalid(((name,), f"{unknown(kind, name, whole)} {hint}"))
        return entries

    return BeforeValidator(check)


def _names(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _marks(*words: str) -> BeforeValidator:
    def check(given: Any) -> Any:
        if isinstance(given, str) and given not in words:
            raise ValueError(f"{unknown('choice', given, words)} Or give a number of steps.")
        if given is None or isinstance(given, str):
            return given
        if type(given) not in (int, float) or not 1 <= given < 2**63 or given % 1:
            raise ValueError(f"expected a number of steps, or {' or '.join(words)}.")
        return int(given)

    return BeforeValidator(check)


class TimePath(Options):
    """Gives each unit a whole time course in place of one state.

    Each term then counts as its integral over that time.
    """

    points: Annotated[Count, Field(ge=2)] = Field(description="The number of points in time.")
    dt: Positive = Field(default=1.0, description="The time from one point to the next.")
    ends: Literal["periodic", "free", "fixed", "fixed_start", "initial"] = Field(
        default="periodic",
        description="What happens at the ends of the path. With `periodic`, the first point "
        "follows the last. With `free`, both ends move. With `fixed` both ends stay at `initial`, "
        "and with `fixed_start` only the first does. With `initial` the path is a motion from "
        "rest, which `verlet` solves and `echo` trains.",
    )


def _temperature(given: Any) -> float | str:
    """A formula stays text, unless it is a plain number."""
    value = given
    if isinstance(given, str):
        try:
            formula = parse(given, ["t"])
        except SpecError as error:
            raise ValueError(str(error)) from None
        if formula.free_symbols:
            return str(given)
        value = float(evaluate(formula, {}))
    if (
        isinstance(value, bool)
        or not isinstance(value, int | float | np.number)
        or not 0 <= value < math.inf
    ):
        raise ValueError(f"expected a number from 0 up, or a formula in t, not {given!r:.60}.")
    return float(value)


class Dynamics(Options):
    """How the network relaxes in each phase, and when the phase ends."""

    flow: Annotated[Flow, selected("flow")] = _named(
        "gradient",
        "The equation of motion, which turns the force on a unit into its rate of change.",
    )
    integrator: Annotated[Integrator, selected("integrator", "auto")] = _named(
        "auto",
        "The numerical method that follows the motion, or that seeks its end state directly.",
    )
    duration: float = Field(
        100.0,
        ge=0,
        description="The longest time that a phase may last. Under `block_descent`, `newton` and "
        "`gibbs` it is the number of sweeps.",
    )
    tolerance: float | None = Field(
        None,
        ge=0,
        description="A phase ends early once no unit changes faster than this and all are near "
        "their end state. The default is 1e-8, or 1e-5 in float32. At 0, every phase takes its "
        "whole `duration`.",
    )
    beta: float = Field(
        0.0, description="The teaching strength β at which a spec without `learning` is simulated."
    )
    temperature: Annotated[
        Any, PlainValidator(_temperature, Annotated[float, Field(ge=0)] | str)
    ] = Field(
        default=0.0,
        description="The temperature `T` of thermal noise, which adds `sqrt(2 T mobility) dW` to "
        "the motion. Under `gibbs` it is 1 by default, and may be a formula in `t`.",
    )
    average: float = Field(
        default=0.0,
        ge=0,
        description="The learning signals and metrics of a phase are averaged over this much time "
        "at its end. At 0 they are read from its last state.",
    )

    @model_validator(mode="after")
    def _warm_by_default(self) -> Self:
        if isinstance(self.integrator, Sampler) and "temperature" not in self.model_fields_set:
            vars(self)["temperature"] = 1.0
        return self


class Metrics(Options):
    """How the network's answers are judged, in place of the way that its teacher gives."""

    loss: Formula | None = Field(
        None,
        description="The loss of one unit, as a formula in `v` and `target`. It is summed over "
        "the units.",
    )
    score: Formula | None = Field(
        None,
        description="A formula in `v`. The unit for which it is largest is the predicted class.",
    )


class Learning(Options):
    """How the parameters are trained."""

    rule: Annotated[Rule, selected("rule")] = Field(
        description="The learning rule, which says which phases to run and how they give a "
        "gradient."
    )
    optimizer: Annotated[Optimizer, selected("optimizer", "sgd")] = _named(
        "sgd", "The optimizer, which turns the gradient into a change of each parameter."
    )
    epochs: Whole = Field(default=1, description="The number of passes over the training set.")
    batch: Count = Field(
        default=1,
        description="The number of patterns (rows of data) in one step. Their gradients are "
        "averaged.",
    )
    order: Literal["shuffled", "cyclic", "random"] = Field(
        default="shuffled",
        description="The order in which the patterns are shown. `shuffled` draws a new order for "
        "each epoch, `cyclic` keeps the order of the data, and `random` draws with replacement.",
    )
    reset: Literal["initial", "fresh", "previous", "pattern", "each_phase"] = Field(
        default="initial",
        description="The state from which each step starts. With `initial`, it is each group's "
        "`initial`. With `fresh`, a random `initial` is drawn anew. With `previous`, it is the "
        "end of the last phase of the step before. With `pattern`, it is this pattern's own last "
        "free state. With `each_phase`, each phase goes on from its own end in the step before. "
        "Each place in the batch carries its own state, and scores and replays carry none.",
    )
    measurement_noise: float = Field(
        default=0.0,
        ge=0,
        description="The standard deviation of normal noise on each free activity that the rule "
        "reads. The motion itself stays exact.",
    )
    metrics: Metrics | None = Field(
        default=None,
        description="A loss and a class score of your own, in place of those of the teacher.",
    )
    stop: Stop | None = Field(default=None, description="The conditions for early stopping.")
    keep: Literal["last", "best"] = Field(
        default="last",
        description="Which weights to store. `best` also stores those of the epoch with the best "
        "value of `stop.watch`.",
    )


class Record(Options):
    """What the result keeps.

    A key that you leave out keeps everything in a small run. In a large run it is thinned, so that
    the result has about 100 MB, and a note says so.
    """

    metrics: Count | None = Field(
        None, description="Store the loss and the other metrics as their mean over every n steps."
    )
    weights: Annotated[Count | Literal["ends"] | None, _marks("ends")] = Field(
        default=None,
        description="Store the weights at the start, every n steps and at the end. With `ends`, "
        "store only the first and the last.",
    )
    trajectories: Annotated[Count | Literal["ends", "none"] | None, _marks("ends", "none")] = Field(
        default=None,
        description="Store how the units move in each phase: at the start, every n steps and at "
        "the end. For this, the phases are replayed with frozen weights. `ends` keeps the first "
        "and the last replay, and `none` keeps none.",
    )
    patterns: Count | None = Field(
        None, description="Store the trajectories of only the first n training patterns."
    )
    stride: Count | None = Field(
        None, description="Keep every n-th state of a trajectory, and its last."
    )
    evaluate: Annotated[list[Split], one_or_list(Split)] = Field(
        ["validation", "test"],
        description="The data sets to score after each epoch, if the data has them.",
    )
    gradient_angle: Count | None = Field(
        None,
        description="Every n steps, store the angle between the rule's gradient and the exact "
        "one, for each learned parameter.",
    )
    observe: Annotated[list[str] | None, BeforeValidator(_names, str | list[str] | None)] = Field(
        None,
        description="Fields to store with the trajectories. One of size 1 is also stored along "
        "`step`, as the loss is.",
    )


def with_integrator(given: Any) -> Any:
    """Under `path.ends: initial`, the default integrator is the one that marches from rest."""
    match given:
        case {"path": {"ends": "initial"}} if isinstance(given.get("dynamics", {}), dict):
            return given | {"dynamics": {"integrator": "verlet", **given.get("dynamics", {})}}
    return given


class Spec(Options):
    """One experiment, with `from`, `model` and the sweep already applied."""

    name: Name = Field(
        description="The name of the result file. By default it is that of the spec file, without "
        "its suffix."
    )
    seed: Whole = Field(
        default=0,
        description="The seed of the run's random draws, such as its first weights, its noise and "
        "the order of its patterns.",
    )
    dtype: Literal["float64", "float32"] = Field(
        default="float64", description="The floating-point precision of the run."
    )
    groups: Annotated[
        dict[Name, Group], _entries("group", "size", "shape", "of", "units"), Field(min_length=1)
    ] = Field(
        description="The sets of units (layers, or nodes), each under a name of your choice. A "
        "`model` may give them."
    )
    fields: Annotated[dict[Name, FieldEntry] | None, _entries("field", "type")] = Field(
        default=None,
        description="Arrays that are computed from groups and parameters, such as a convolution "
        "or a voltage drop, each under a name of your choice.",
    )
    energy: Annotated[
        dict[Name, Annotated[Term, selected("term")]],
        _entries("term", "type"),
        Field(min_length=1),
    ] = Field(
        description="The terms whose sum is the energy, each under a name of your choice. A "
        "`model` may give them."
    )
    path: TimePath | None = Field(
        default=None,
        description="Gives every unit a time course, for delayed networks and Lagrangians.",
    )
    dynamics: Dynamics = _named(
        {},
        "How the network relaxes: its equation of motion, the integrator, and the "
        "length of a phase.",
    )
    data: Annotated[DataSource, selected("data source", "arrays")] | None = Field(
        default=None,
        description="The inputs and targets. Without `data`, the network relaxes once with no "
        "input.",
    )
    learning: Learning | None = Field(
        default=None,
        description="The learning rule, the optimizer and the length of training. Without "
        "`learning`, the spec is simulated with every parameter fixed.",
    )
    metrics: Metrics | None = Field(
        None,
        description="A loss and a class score of your own. It means the same as "
        "`learning.metrics`.",
    )
    record: Record = _named({}, "Which metrics, weights and trajectories the result keeps.")
    # These three are applied before validation, and listed so that a slip suggests them.
    start: None = Field(None, alias="from")
    model: None = None
    sweep: None = None

    @model_validator(mode="before")
    @classmethod
    def _integrator_from_rest(cls, given: Any) -> Any:
        return with_integrator(given)

    @property
    def tolerance(self) -> float:
        if self.dynamics.tolerance is None and self.dynamics.temperature:
            return 0.0  # a thermal motion never comes to rest
        default = 1e-8 if self.dtype == "float64" else 1e-5
        return default if self.dynamics.tolerance is None else self.dynamics.tolerance
