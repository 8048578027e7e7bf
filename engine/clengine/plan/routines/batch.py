"""Carrying the states of a step's patterns over to its update, and on to later steps."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import replace

import sympy
from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.calculus.lowering import Activity, Lowering, View
from clengine.plan.ir.builder import external
from clengine.plan.ir.statements import Ref, Scope, When, axes_of
from clengine.plan.phases.context import PhaseResult
from clengine.plan.phases.pattern import Pattern
from clengine.plugin.learning import Phase
from clengine.system.parts import SPEED
from clengine.system.symbols import Axis


class Batch:
    """A batch of one needs no copies: its states are still there at the update."""

    def __init__(self, lowering: Lowering, phases: Sequence[Phase] = ()) -> None:
        assert lowering.system.learning
        self.lowering, self.builder, self.learning = (
            lowering,
            lowering.builder,
            lowering.system.learning,
        )
        self.phases = phases
        self.size = self.learning.batch
        self.axes = (Axis(".slot", self.size),) if self.size > 1 else ()
        self.slot = self.axes[0] if self.axes else sympy.S.Zero
        self._copies: dict[Expr, Expr] = {}

    @property
    def share(self) -> Expr:
        """A short batch is filled with repeats, whose share in the mean is 0."""
        shares = self.lowering.series("share", Scope.SHARED)
        return shares.at(self._position(self.slot)) if self.axes else sympy.S.One

    def share_of_sample(self) -> Expr:
        """It is an array, so that a sum over the samples runs even where no state has any."""
        axes = self.lowering.system.sample_axes
        return self.builder.copy("share", sympy.S.One / axes[0].size, axes) if axes else sympy.S.One

    def _position(self, slot: Expr) -> Expr:
        return self.lowering.step * self.size + slot

    @contextmanager
    def patterns(self) -> Iterator[tuple[Expr, Expr, Pattern]]:
        """For each pattern: its slot in the batch, its position in the chunk, and itself."""
        with ExitStack() as loops:
            slot = self.slot
            if self.axes:
                slot = loops.enter_context(self.builder.loop("slot", self.size, patterns=self.size))
            pattern = Pattern.fetch(self.lowering, self._position(slot))
            going_on = (phase.name for phase in self.phases if self.learning.goes_on(phase))
            pattern = replace(pattern, own_ends={n: self._carried(slot, n) for n in going_on})
            if self.learning.reset in ("previous", "pattern"):
                pattern = replace(pattern, carried=self._carried(slot))
            yield slot, self._position(slot), pattern

    def kept(self, ending: PhaseResult, slot: Expr) -> PhaseResult:
        return _mapped(ending, lambda value, group: self._keep(value, group, slot))

    def _keep(self, value: Expr, group: str | None, slot: Expr) -> Expr:
        if self.axes and value not in self._copies:
            copy = self._copies[value] = self._declare(value, group)
            self.builder.assign(copy.xreplace({self.slot: slot}), value)
        return self._copies.get(value, value)

    def _declare(self, like: Expr, group: str | None) -> Ref:
        kind = like.buffer.kind if isinstance(like, Ref) else "real"
        axes = tuple(axis for axis in axes_of(like) if axis not in self.axes)
        if group is not None and group in self.lowering.system.groups:
            samples = (axis for axis in self.lowering.system.sample_axes if axis in axes)
            axes = (*samples, *self.lowering.system.state_axes(group))
        return self.builder.declare("kept", self.axes + axes, Scope.BATCH, kind)

    def recalled(self, ending: PhaseResult, slot: Expr) -> PhaseResult:
        return _mapped(ending, lambda value, _: value.xreplace(dict.fromkeys(self.axes, slot)))

    def as_variables(self, ending: PhaseResult) -> PhaseResult:
        return _mapped(
            ending, lambda value, group: self.builder.assign(self._declare(value, group), value)
        )

    def overwrite(self, variables: PhaseResult, values: PhaseResult) -> None:
        for old, new in zip(_arrays(variables), _arrays(values), strict=True):
            self.builder.assign(old, new)

    def _carried(self, slot: Expr, phase: str = "") -> dict[str, tuple[Ref, Ref]]:
        system, reset = self.lowering.system, self.learning.reset
        port = f"carried {phase}" if phase else "carried"
        rows = self.lowering.series("training rows", Scope.MEMBER, "index")
        row = rows.at(self._position(slot)) if reset == "pattern" else slot
        known = self.lowering.series("carried", Scope.MEMBER).at(row)
        found = {}
        for group in system.free:
            axes = system.state_axes(group.name)
            keys = [group.name] if group.mass is None else [group.name, group.speed_key]
            for key in keys:
                found[key] = known, external(f"{port}:{key}", Scope.MEMBER, axes, row)
        return found

    def carry(self, endings: list[PhaseResult]) -> None:
        """Leave the `u` that later steps are to start from, given the ends of the rule's phases.

        It is done after the whole batch, so that no pattern sees what another has just left. A
        repeat that only fills a short batch leaves nothing.
        """
        builder, reset = self.builder, self.learning.reset
        for phase, ending in zip(self.phases, endings, strict=True):
            if self.learning.goes_on(phase):
                self._leave(ending, phase.name)
        if reset == "previous":  # a free phase that waits for another is the last to run
            self._leave(endings[0 if self.phases[0].start else -1])
        elif reset == "pattern":
            present = self.lowering.series("present", Scope.SHARED, "index")
            with (
                builder.loop("slot", self.size) as slot,  # in order, as a row may come twice
                builder.inside(When(present.at(self._position(slot)))),
            ):
                for name, (known, state) in self._carried(slot).items():
                    builder.assign(state, self.recalled(endings[0], slot).u[name])
                    builder.assign(known, 1)

    def _leave(self, ending: PhaseResult, phase: str = "") -> None:
        for name, (known, state) in self._carried(self.slot, phase).items():
            self.builder.assign(state, Where(self.share, ending.u[name], state))
            self.builder.assign(known, Where(self.share, 1, known))


def _mapped(ending: PhaseResult, change: Callable[[Expr, str | None], Expr]) -> PhaseResult:
    """`change` gets each array, and the group that it is laid out as, if there is one."""

    def activities(given: dict[str, Activity]) -> dict[str, Activity]:
        return {
            name: Activity(change(a.v, name), change(a.x, name))
            for name, a in sorted(given.items())
        }

    def view(given: View) -> View:
        targets = {name: change(target, name) for name, target in given.targets.items()}
        inner = {key: change(value, None) for key, value in sorted(given.inner.items())}
        time = change(given.time, None) if given.time != 0 else given.time
        return replace(given, seen=activities(given.seen), targets=targets, inner=inner, time=time)

    u = {key: change(value, key.removesuffix(SPEED)) for key, value in ending.u.items()}
    return PhaseResult(view(ending.view), view(ending.signal_view), activities(ending.own), u)


def _arrays(ending: PhaseResult) -> list[Expr]:
    found: list[Expr] = []

    def note(value: Expr, group: str | None) -> Expr:
        found.append(value)
        return value

    _mapped(ending, note)
    return found
