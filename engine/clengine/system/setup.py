"""A system together with its numbers, and the bindings that collect them."""

from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np
from sympy import Expr, Symbol

from clengine.errors import Place, SpecError, unknown, within
from clengine.formula.functions import Floor
from clengine.formula.parse import parse
from clengine.plugin.files import Files
from clengine.plugin.options import Options, float_options
from clengine.plugin.values import Distribution, InitialDistance, Normal, Parameter, fixed_array
from clengine.spec.group import Group as GroupEntry
from clengine.spec.load import Variant
from clengine.spec.schema import Spec
from clengine.system.data import Prepared
from clengine.system.edges import EdgeList, EdgeSource
from clengine.system.parts import Group, Quantity, System
from clengine.system.symbols import Array, Axis, Number, Schedule, V, shape_of
from clengine.system.values import Derived, Source, Symmetry

P = TypeVar("P", bound=Options)
ENTRIES = ".entries"
"""After a parameter's name: the hidden field through which a formula reads it whole."""

STEP, EPOCH, STEPS, EPOCHS = CLOCK = tuple(map(Symbol, ["step", "epoch", "steps", "epochs"]))
"""What a schedule may read. The last two are the length of the run."""


@dataclass(frozen=True)
class Tie:
    """A parameter that is `same_as` another."""

    target: str
    is_transposed: bool
    symmetry: Symmetry | None


@dataclass
class Bindings:
    """Hands out a symbol for each number or array of a spec, and keeps the value behind it."""

    files: Files
    learning_rate: Expr | None = None
    numbers: dict[Number, float] = field(default_factory=dict)
    schedules: dict[Schedule, Expr] = field(default_factory=dict)
    quantities: dict[str, Quantity] = field(default_factory=dict)
    sources: dict[str, Source] = field(default_factory=dict)
    parameters: dict[str, Source] = field(default_factory=dict)
    """Every parameter, by its name in the result."""
    symbols: dict[str, Expr] = field(default_factory=dict)
    """What stands for each parameter in a formula."""
    ties: dict[str, Tie] = field(default_factory=dict)
    edges: dict[str, EdgeSource] = field(default_factory=dict)
    edge_lists: dict[Axis, EdgeList] = field(default_factory=dict)
    """By the axis along them, for the terms whose edges need no seed."""
    unit_names: dict[str, list[str]] = field(default_factory=dict)
    """By group, where edges name its units. A unit that no edge names has the empty name."""

    def number(self, place: Place, value: float) -> Number:
        symbol = Number(_dotted(place))
        self.numbers[symbol] = value
        return symbol

    def symbolic(self, plugin: P, *place: str) -> P:
        """A copy of the plugin with symbols for its `float` options."""
        floats = float_options(plugin)
        return plugin.model_copy(update={k: self.number((*place, k), v) for k, v in floats.items()})

    def schedule(self, place: Place, formula: str | None) -> Expr | int:
        if formula is None:
            return 1
        symbol = Schedule(_dotted(place))
        with within("schedule"):
            self.schedules[symbol] = parse(formula, [each.name for each in CLOCK])
        return symbol

    def schedules_by_length(self) -> list[Place]:
        """The places of those that read `steps` or `epochs`, and so fit one length of run only."""
        found = (s for s, formula in self.schedules.items() if formula.has(STEPS, EPOCHS))
        return [(*symbol.name.split("."), "schedule") for symbol in found]

    def source(self, place: Place, axes: tuple[Axis, ...], value: Any) -> Source:
        if isinstance(value, InitialDistance):
            raise SpecError("initial_distance needs an entry for each of the 'edges' of two units.")
        if isinstance(value, Derived):
            return Source(place, axes, value)
        if isinstance(value, Distribution):
            if value.scale and (len(axes) < 2 or place[0] == "groups"):
                raise SpecError("only a parameter with an entry for every pair has a fan.", "scale")
        elif len(axes) == 1 and axes[0] in self.edge_lists:
            value = self.edge_lists[axes[0]].values(value, self.files)
        else:
            value = fixed_array(value, shape_of(axes), self.files)
        return Source(
            place, axes, value if axes or isinstance(value, Distribution) else float(value)
        )

    def constant(self, source: Source) -> Expr:
        if isinstance(source.value, float):
            return self.number(source.place, source.value)
        name = _dotted(source.place)
        self.quantities[name], self.sources[name] = Quantity(name, source.axes), source
        return Array(name)

    def bounds(
        self,
        place: Place,
        axes: tuple[Axis, ...],
        given: list[Any] | None,
        symmetry: Symmetry | None = None,
    ) -> Any:
        """The sources of a pair of bounds, and their symbols."""
        sources: list[Source | None] = []
        for side, value in enumerate(given or [None, None]):
            with within("bounds", side):
                at = (*place, "bounds", side)
                sources.append(None if value is None else self._bound(at, axes, value, symmetry))
        low, high = (source and source.value for source in sources)
        if isinstance(low, float | np.ndarray) and isinstance(high, float | np.ndarray):
            crossed = np.broadcast_to(np.greater(low, high), shape_of(axes))
            if np.any(symmetry.impose(crossed) if symmetry else crossed):
                raise SpecError("a lower bound is above its upper bound.", "bounds")
        return tuple(sources), tuple(source and self.constant(source) for source in sources)

    def _bound(
        self, place: Place, axes: tuple[Axis, ...], value: Any, symmetry: Symmetry | None
    ) -> Source:
        """Entries that are one number have one bound, or clipping would part them."""
        source = self.source(place, axes, value)
        if symmetry is None or isinstance(source.value, float):
            return source
        if isinstance(source.value, np.ndarray):
            symmetry.check_mirrored(source.value)
        return replace(source, symmetry=symmetry)

    def parameter(
        self,
        name: str,
        place: Place,
        declared: Parameter,
        axes: tuple[Axis, ...],
        symmetry: Symmetry | None = None,
        fan_in: int | None = None,
    ) -> Expr:
        """What stands for a parameter in a formula. One that is fixed and uniform is a number."""
        if name in self.symbols:
            raise SpecError(f"two parameters would be called {name!r} in the result. Rename one.")
        if declared.same_as is None:
            self.symbols[name] = self._stored(name, place, declared, axes, symmetry, fan_in)
        else:  # `tie` follows, once all parameters are there
            self.ties[name] = Tie(declared.same_as, bool(declared.transpose), symmetry)
            self.quantities[name], self.symbols[name] = Quantity(name, axes), Array(name)
        return self.symbols[name]

    def tie(self, name: str) -> None:
        """Let a parameter that is `same_as` another stand for that one."""
        tie, own = self.ties[name], self.quantities[name]
        if tie.target in self.ties:
            first = self.ties[tie.target].target
            raise SpecError(f"{tie.target!r} is the same as {first!r}. Name a stored parameter.")
        if tie.target not in self.parameters:
            raise SpecError(unknown("parameter", tie.target, self.parameters))
        source = self.parameters[tie.target]
        if tie.is_transposed and len(source.axes) != 2:
            raise SpecError(f"{tie.target!r} has the shape {source.shape}, so it has no transpose.")
        axes = source.axes[::-1] if tie.is_transposed else source.axes
        if axes and shape_of(axes) != shape_of(own.axes):
            what = f"the transpose of {tie.target!r}" if tie.is_transposed else repr(tie.target)
            hint = ""
            if len(axes) == 2 and shape_of(axes[::-1]) == shape_of(own.axes):
                hint = f" Write 'transpose: {str(not tie.is_transposed).lower()}'."
            raise SpecError(
                f"{what} has the shape {shape_of(axes)}, and this needs {shape_of(own.axes)}.{hint}"
            )
        if axes and tie.symmetry and not tie.symmetry.is_kept_by(source.symmetry):
            needed = "0 on its diagonal" if tie.symmetry.term.is_ordered else "symmetric"
            raise SpecError(f"within one group this must be {needed}, and {tie.target!r} is not.")
        for use in filter(None, (own, self.quantities.get(name + ENTRIES))):
            along = use.axes if axes else ()
            renamed = tuple(zip(axes, along, strict=True))
            same_as = self.symbols[tie.target]
            self.quantities[use.name] = replace(use, axes=along, same_as=same_as, renamed=renamed)

    def _stored(
        self,
        name: str,
        place: Place,
        declared: Parameter,
        axes: tuple[Axis, ...],
        symmetry: Symmetry | None,
        fan_in: int | None,
    ) -> Expr:
        if declared.shared:
            axes, symmetry = (), None
        with within("init"):
            value = self.source(place, axes, declared.init).value
            if symmetry and isinstance(value, np.ndarray):
                symmetry.check(value)
                value = symmetry.impose(value)
        limits, bounds = self.bounds(place, axes, declared.bounds, symmetry)
        source = self.parameters[name] = Source(place, axes, value, symmetry, limits, fan_in)
        schedule = self.schedule(place, declared.schedule)
        quantity = Quantity(name, axes, effective=self._effective(source, declared))
        if declared.learn and self.learning_rate is not None:
            rate = self.learning_rate
            if declared.rate is not None:
                own = self.number((*place, "rate"), declared.rate)
                rate = rate.xreplace(dict.fromkeys(rate.atoms(Number), own))
            quantity = replace(quantity, learn=True, rate=rate * schedule, bounds=bounds)
            if declared.update_quantum:
                step = self.number((*place, "update_quantum"), declared.update_quantum)
                quantity = replace(quantity, update_quantum=step)
        if declared.learn:
            schedule = 1  # it belongs to the rate
        if isinstance(value, float) and not (any(limits) or quantity.learn or quantity.effective):
            return self.number(place, value) * schedule
        self.quantities[name], self.sources[name] = quantity, source
        return Array(name) * schedule

    def _effective(self, source: Source, declared: Parameter) -> Expr | None:
        effective = V
        if declared.quantum:
            quantum = self.number((*source.place, "quantum"), declared.quantum)
            effective = quantum * Floor(effective / quantum + 0.5)
        if declared.mismatch is not None:
            factor = Normal(mean=1.0, std=declared.mismatch)
            effective *= self.constant(
                Source((*source.place, "mismatch"), source.axes, factor, source.symmetry)
            )
        return None if effective == V else effective


def _dotted(place: Place) -> str:
    return ".".join(map(str, place))


@dataclass(frozen=True, eq=False)
class Setup:
    """One variant of an experiment, ready to run for any seed."""

    variant: Variant
    system: System
    bindings: Bindings
    data: Prepared

    @property
    def spec(self) -> Spec:
        return self.variant.spec

    @property
    def sizes(self) -> Spec:
        return with_fields_as_groups(self.spec, self.system.groups)


def with_fields_as_groups(spec: Spec, groups: dict[str, Group]) -> Spec:
    """For what needs only their sizes, as data does."""
    entries = {
        name: GroupEntry.model_construct(
            size=group.axis.size, shape=list(group.layout) or None, components=group.width
        )
        for name, group in groups.items()
        if group.field and not group.is_hidden
    }
    return spec.model_copy(update={"groups": spec.groups | entries}) if entries else spec
