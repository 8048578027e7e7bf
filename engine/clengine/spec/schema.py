"""The keys of a spec."""

import re
from typing import Annotated, Any, Literal, Self, TypeVar

import numpy as np
from pydantic import (
    BeforeValidator,
    Field,
    PlainValidator,
    ValidationError,
    WithJsonSchema,
    model_validator,
)

from clengine.errors import Fault, SpecError, nearest, unknown
from clengine.plugin.base import Catalogue, selected
from clengine.plugin.dynamics import Activation, Flow, Integrator
from clengine.plugin.files import numbers
from clengine.plugin.learning import Optimizer, Rule
from clengine.plugin.options import (
    Count,
    Formula,
    Name,
    Options,
    Positive,
    SpecPath,
    Whole,
    invalid,
    written_as,
)
from clengine.plugin.sources import DataSource, Model
from clengine.plugin.terms import Term
from clengine.plugin.values import Bounds, Parameter, as_value

T = TypeVar("T", bound=Options)
MOST_ENTRIES = 1000
Split = Literal["train", "test"]


def _named(default: Any, description: str) -> Any:
    return Field(default, validate_default=True, description=description)


def _listed(given: Any) -> Any:
    return [given] if isinstance(given, str) else given


def _without_removed(given: Any) -> Any:
    if not isinstance(given, dict):
        return given
    return {name: entry for name, entry in given.items() if entry is not None}


def _entries(kind: str, *defining: str) -> BeforeValidator:
    """An entry without a `defining` key may be an attempt to change one of a similar name."""

    def check(given: Any) -> Any:
        if not isinstance(entries := _without_removed(given), dict):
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


def _initial(given: Any) -> Any:
    return "forward" if isinstance(given, str) and given == "forward" else as_value(given)


def _as_range(text: str) -> range:
    return range(*map(int, text.split(":")))


def _units(given: Any) -> Any:
    if (
        isinstance(given, str)
        and re.fullmatch(r"\d{1,9}:\d{1,9}(:[1-9]\d{0,8})?", given)
        and _as_range(given)
    ):
        return str(given)
    units = numbers(given) if isinstance(given, list | np.ndarray) else np.empty(0)
    if (
        units.ndim != 1
        or not units.size
        or (units % 1).any()
        or not 0 <= units.min() <= units.max() < 2**31
    ):
        raise ValueError("expected a list of indices from 0 up, or a range such as 0:512.")
    distinct, counts = np.unique(units, return_counts=True)
    if counts.max() > 1:
        raise ValueError(f"unit {distinct[counts.argmax()]:g} is listed twice.")
    return units.astype(int)


class Group(Options):
    """A set of units, with state `u` and activity `v`. It needs a `size`, a `shape` or `of`."""

    size: Count | None = Field(None, description="The number of units.")
    shape: list[Count] | None = Field(None, description="Their layout, such as `[28, 28]`.")
    activation: Annotated[Activation, selected("activation")] = _named(
        "identity", "`v = activation(gain * u)`."
    )
    gain: Parameter = Field(
        Parameter(init=1.0), description="Above 0. It can learn only through a leak."
    )
    initial: Annotated[Any, PlainValidator(_initial), written_as("initial")] = Field(
        default=0.0,
        description="`u` at the start of a phase. `forward` is the forward pass: where the "
        "projections from earlier groups are least.",
    )
    mobility: Formula = Field("1", description="A formula in `u` that scales the gradient flow.")
    bounds: Bounds | None = Field(None, description="`[low, high]` on `u`, each a value or null.")

    components: Annotated[Count, Field(le=16)] = Field(
        default=1, description="More than 1 makes each state a vector."
    )
    of: str | None = Field(default=None, description="The group that this is a subset of.")
    units: Annotated[Any, PlainValidator(_units, list[Whole] | str)] = Field(
        default=None, description="Of a subset: a list of indices, or `start:stop:step`."
    )

    @property
    def count(self) -> int:
        if self.of:
            return len(_as_range(self.units) if isinstance(self.units, str) else self.units)
        return self.size or int(np.prod(self.shape or [], dtype=object))

    def indices(self) -> np.ndarray:
        """Of its units, within the group that has their state."""
        if not self.of:
            return np.arange(self.count)
        return np.array(_as_range(self.units) if isinstance(self.units, str) else self.units)

    @model_validator(mode="after")
    def _sized(self) -> Self:
        if (self.of is None) != (self.units is None):
            raise ValueError("a subset needs both 'of' and 'units'.")
        if not (self.size or self.shape or self.of):
            raise ValueError("a group needs a 'size'.")
        if self.size not in (None, self.count):
            raise ValueError(f"'units' lists {self.count} units, not {self.size}.")
        if self.shape and np.prod(self.shape, dtype=object) != self.count:
            raise ValueError(f"the shape {self.shape} does not hold {self.count} units.")
        return self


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


class Dynamics(Options):
    """How a phase moves."""

    flow: Annotated[Flow, selected("flow")] = _named("gradient", "Turns forces into motion.")
    integrator: Annotated[Integrator, selected("integrator", "rk4")] = _named(
        "rk4", "Follows the motion."
    )
    duration: float = Field(100.0, ge=0, description="The longest a phase may last.")
    tolerance: float | None = Field(
        None,
        ge=0,
        description="A pattern stops at this residual, by default 1e-8, or 1e-5 in float32. "
        "At 0 it runs to the end, and `unconverged` is 0.",
    )
    beta: float = Field(0.0, description="Without learning, the phase to simulate.")
    temperature: float = Field(
        default=0.0, ge=0, description="Adds `sqrt(2 T mobility) dW` to the motion."
    )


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
    reset: Literal["initial", "fresh", "previous", "pattern"] = Field(
        default="initial",
        description="Where a step's phases start. `fresh`: a new draw of a random `initial`. "
        "`previous`: where the same place in the last batch ended its last phase. "
        "`pattern`: the pattern's own last free state. Scoring and replays carry no state.",
    )
    measurement_noise: float = Field(
        default=0.0,
        ge=0,
        description="The spread of normal noise on each free `v` that the rule reads.",
    )
    metrics: Metrics | None = Field(
        default=None, description="In place of the teacher's loss and score."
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
    evaluate: Annotated[list[Split], BeforeValidator(_listed, Split | list[Split])] = Field(
        ["test"], description="The sets to score after each epoch, where they exist."
    )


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
        match given:
            case {"path": {"ends": "initial"}} if isinstance(given.get("dynamics", {}), dict):
                return given | {"dynamics": {"integrator": "verlet", **given.get("dynamics", {})}}
        return given

    @property
    def tolerance(self) -> float:
        if self.dynamics.tolerance is None and self.dynamics.temperature:
            return 0.0  # a thermal motion never comes to rest
        default = 1e-8 if self.dtype == "float64" else 1e-5
        return default if self.dynamics.tolerance is None else self.dynamics.tolerance


class ModelChoice(Options):
    model: Annotated[Model, selected("model")] = Field(
        description="Supplies groups and terms, which the spec adds to or overrides."
    )


class StoredStart(Options):
    """One member of a result, with its weights at one step."""

    file: SpecPath = Field(description="A result (`.nc`), or a spec.")
    at: dict[str, Any] = Field({}, description="A label for each sweep dimension, and a `step`.")


class SweepEntry(Options):
    """One dimension of a sweep."""

    set: Annotated[list[str], BeforeValidator(_listed, str | list[str])] = Field(
        default=[], description="The dotted path to change, or a list of them."
    )
    values: Annotated[Any, WithJsonSchema({"type": ["array", "object"]})] = Field(
        default=None, description="A list, or `{label: value, ...}`."
    )
    count: Count | None = Field(
        default=None, description="For `seed` only: so many, from the spec's seed up."
    )

    @model_validator(mode="before")
    @classmethod
    def _has_keys(cls, given: Any) -> Any:
        if not isinstance(given, dict):
            raise ValueError("expected {set: path, values: [...]}, or {count: n} for the seed.")
        return given


class SweepChoice(Options):
    sweep: Annotated[dict[Name, SweepEntry], BeforeValidator(_without_removed)] = Field(
        description="The dimensions of a grid of runs, by name."
    )


def validate(options: type[T], tree: Any, catalogue: Catalogue | None = None) -> T:
    try:
        return options.model_validate(tree, context=catalogue)
    except ValidationError as error:
        faults = (
            Fault(e["msg"], tuple(key for key in e["loc"] if key != "[key]"))
            for e in error.errors()
        )
        raise SpecError.of(faults) from None
