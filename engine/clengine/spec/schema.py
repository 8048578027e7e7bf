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
    """Makes each unit a time course, and each term its integral over time."""

    points: Annotated[Count, Field(ge=2)] = Field(description="The number of points in time.")
    dt: Positive = Field(default=1.0, description="The time from one point to the next.")
    ends: Literal["periodic", "free", "fixed", "fixed_start", "initial"] = Field(
        default="periodic",
        description="`periodic`: the first point follows the last. `free`: both ends move. "
        "`fixed` and `fixed_start`: both ends, or the first, stay at `initial`. "
        "`initial`: a motion from rest, solved by `verlet` and trained by `echo`.",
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
    """How a phase moves."""

    flow: Annotated[Flow, selected("flow")] = _named("gradient", "Turns forces into motion.")
    integrator: Annotated[Integrator, selected("integrator", "auto")] = _named(
        "auto", "Follows the motion."
    )
    duration: float = Field(100.0, ge=0, description="The longest a phase may last.")
    tolerance: float | None = Field(
        None,
        ge=0,
        description="A phase stops once its residual is below this and it is near its end state. "
        "By default 1e-8, or 1e-5 in float32. At 0 it runs to the end.",
    )
    beta: float = Field(0.0, description="Without learning, the phase to simulate.")
    temperature: Annotated[
        Any, PlainValidator(_temperature, Annotated[float, Field(ge=0)] | str)
    ] = Field(
        default=0.0,
        description="Adds `sqrt(2 T mobility) dW` to the motion. Under `gibbs` it is 1 by default, "
        "and may be a formula in `t`.",
    )
    average: float = Field(
        default=0.0,
        ge=0,
        description="Signals and metrics are the mean over so much time at the end of each phase.",
    )

    @model_validator(mode="after")
    def _warm_by_default(self) -> Self:
        if isinstance(self.integrator, Sampler) and "temperature" not in self.model_fields_set:
            vars(self)["temperature"] = 1.0
        return self


class Metrics(Options):
    """How answers are judged."""

    loss: Formula | None = Field(None, description="Of one unit, in `v` and `target`.")
    score: Formula | None = Field(None, description="In `v`. The largest is the predicted class.")


class Learning(Options):
    """How the parameters change."""

    rule: Annotated[Rule, selected("rule")] = Field(
        description="Names the phases, and makes a gradient of them."
    )
    optimizer: Annotated[Optimizer, selected("optimizer", "sgd")] = _named(
        "sgd", "Applies the gradient."
    )
    epochs: Whole = Field(default=1, description="Passes over the training rows.")
    batch: Count = Field(
        default=1, description="Patterns in one step, whose gradient is their mean."
    )
    order: Literal["shuffled", "cyclic", "random"] = Field(
        default="shuffled", description="Of the patterns. `random` draws with replacement."
    )
    reset: Literal["initial", "fresh", "previous", "pattern", "each_phase"] = Field(
        default="initial",
        description="Where a step's phases start. `fresh`: a new draw of a random `initial`. "
        "`previous`: where the same place in the last batch ended its last phase. "
        "`pattern`: the pattern's own last free state. "
        "`each_phase`: each phase where it ended in the same place of the last batch, and at first "
        "as the rule says. Scoring and replays carry no state.",
    )
    measurement_noise: float = Field(
        default=0.0,
        ge=0,
        description="The spread of normal noise on each free `v` that the rule reads.",
    )
    metrics: Metrics | None = Field(
        default=None, description="In place of the teacher's loss and score."
    )
    stop: Stop | None = Field(default=None, description="Ends a member before its last epoch.")
    keep: Literal["last", "best"] = Field(
        default="last",
        description="`best` also stores the weights at the best value of what `stop` watches.",
    )


class Record(Options):
    """What the result keeps. What is left out is thinned to about 100 MB, with a note."""

    metrics: Count | None = Field(None, description="Store the mean of every n steps.")
    weights: Annotated[Count | Literal["ends"] | None, _marks("ends")] = Field(
        default=None, description="Take a snapshot at the start, every n steps and at the end."
    )
    trajectories: Annotated[Count | Literal["ends", "none"] | None, _marks("ends", "none")] = Field(
        default=None,
        description="At the same kind of marks, replay the phases with frozen weights.",
    )
    patterns: Count | None = Field(None, description="Replay the first n patterns.")
    stride: Count | None = Field(None, description="Keep every n-th state, and the last.")
    evaluate: Annotated[list[Split], one_or_list(Split)] = Field(
        ["validation", "test"], description="The sets to score after each epoch, where they exist."
    )
    gradient_angle: Count | None = Field(
        None, description="Every n steps, the angle of each estimate to the exact gradient."
    )
    observe: Annotated[list[str] | None, BeforeValidator(_names, str | list[str] | None)] = Field(
        None, description="Fields to replay. One of size 1 is also a metric along `step`."
    )


def with_integrator(given: Any) -> Any:
    """Under `path.ends: initial`, the default integrator is the one that marches from rest."""
    match given:
        case {"path": {"ends": "initial"}} if isinstance(given.get("dynamics", {}), dict):
            return given | {"dynamics": {"integrator": "verlet", **given.get("dynamics", {})}}
    return given


class Spec(Options):
    """One experiment, with `from`, `model` and the sweep already applied."""

    name: Name = Field(description="Of the result file. By default it is the spec file's stem.")
    seed: Whole = Field(
        default=0, description="With its place in the spec, the key of each random stream."
    )
    dtype: Literal["float64", "float32"] = Field(
        default="float64", description="The precision of the run."
    )
    groups: Annotated[
        dict[Name, Group], _entries("group", "size", "shape", "of", "units"), Field(min_length=1)
    ] = Field(description="Sets of units, by name. A `model` may give them.")
    fields: Annotated[dict[Name, FieldEntry] | None, _entries("field", "type")] = Field(
        default=None, description="Arrays that are computed from groups and parameters, by name."
    )
    energy: Annotated[
        dict[Name, Annotated[Term, selected("term")]],
        _entries("term", "type"),
        Field(min_length=1),
    ] = Field(description="Terms, by name. A `model` may give them.")
    path: TimePath | None = Field(default=None, description="Gives every unit a time course.")
    dynamics: Dynamics = _named({}, "The flow, the integrator and the length of a phase.")
    data: Annotated[DataSource, selected("data source", "arrays")] | None = Field(
        default=None, description="The patterns. Without it there is one, which is empty."
    )
    learning: Learning | None = Field(
        default=None, description="Without it the spec simulates, with every parameter fixed."
    )
    metrics: Metrics | None = Field(None, description="The same as `learning.metrics`.")
    record: Record = _named({}, "What the result keeps.")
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
