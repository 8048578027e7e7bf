"""The steps of a rule that compares phases."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace

import sympy
from sympy import Expr

from clengine.plan.energy import gradient
from clengine.plan.ir import Ref, Scope
from clengine.plan.network import Activity, Network, View
from clengine.plan.phases import measure, relax
from clengine.plan.setting import Ending, Pattern
from clengine.plan.update import snapshot, update
from clengine.system.symbols import Axis


def train(network: Network) -> None:
    learning = network.system.learning
    assert learning
    with network.script.loop("step", network.count("count:steps")) as network.step:
        phases = learning.rule.random_phases(network.series("coin", Scope.MEMBER).at(network.step))
        batch = _Batch(network, learning.batch)
        kept: dict[str, Ending] = {}
        for turn in sorted({phase.update for phase in phases}):
            mine = [phase for phase in phases if phase.update == turn]
            with batch.patterns() as slot:
                position = network.step * learning.batch + slot
                pattern = Pattern.fetch(network, position)
                if kept:
                    earlier = {name: batch.recalled(ending, slot) for name, ending in kept.items()}
                    endings = relax(network, pattern, mine, earlier)
                else:  # the metrics want every phase at the step's first weights
                    endings = relax(network, pattern, phases)
                    measure(network, phases, endings, position)
                kept |= {phase.name: batch.kept(endings[phase.name], slot) for phase in mine}
            weighted = [
                (phase.weight * batch.share, kept[phase.name].signal_view) for phase in mine
            ]
            weighted = [(weight, view) for weight, view in weighted if weight != 0]
            update(network, lambda quantity: gradient(network, quantity, weighted, batch.axes))  # noqa: B023
        snapshot(network)


@dataclass
class _Batch:
    """Carries the states of each pattern over to the update. A batch of one needs no carrying."""

    network: Network
    size: int
    copies: dict[Expr, Expr] = field(default_factory=dict)

    @property
    def axes(self) -> tuple[Axis, ...]:
        return (Axis(".slot", self.size),) if self.size > 1 else ()

    @property
    def share(self) -> Expr:
        """A short batch is filled with repeats, whose share in the mean is 0."""
        if not self.axes:
            return sympy.S.One
        shares = self.network.series("share", Scope.SHARED)
        return shares.at(self.network.step * self.size + self.axes[0])

    @contextmanager
    def patterns(self) -> Iterator[Expr]:
        if self.axes:
            with self.network.script.loop("slot", self.size, independent=True) as slot:
                yield slot
        else:
            yield sympy.S.Zero

    def kept(self, ending: Ending, slot: Expr) -> Ending:
        def keep(value: Expr, group: str) -> Expr:
            if value not in self.copies:
                script, axes = self.network.script, self.network.system.state_axes(group)
                kind = value.buffer.kind if isinstance(value, Ref) else "real"
                copy = self.copies[value] = script.declare(
                    "kept", self.axes + axes, Scope.BATCH, kind
                )
                script.assign(copy.xreplace({self.axes[0]: slot}), value)
            return self.copies[value]

        return _mapped(ending, keep) if self.axes else ending

    def recalled(self, ending: Ending, slot: Expr) -> Ending:
        return _mapped(ending, lambda value, _: value.xreplace(dict.fromkeys(self.axes, slot)))


def _mapped(ending: Ending, change: Callable[[Expr, str], Expr]) -> Ending:
    def activities(given: dict[str, Activity]) -> dict[str, Activity]:
        return {name: Activity(change(a.v, name), change(a.x, name)) for name, a in given.items()}

    def view(given: View) -> View:
        targets = {name: change(target, name) for name, target in given.targets.items()}
        return replace(given, seen=activities(given.seen), targets=targets)

    return Ending(view(ending.view), view(ending.signal_view), activities(ending.own))
