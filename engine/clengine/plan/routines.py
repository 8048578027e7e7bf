"""The routines of a system. Each is planned when it is first needed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from clengine.plan import frozen
from clengine.plan.blame import blame
from clengine.plan.continuous import train_continuously
from clengine.plan.ir import Buffer, Statement
from clengine.plan.lowering import Lowering, Table
from clengine.plan.passes import optimise
from clengine.plan.ports import Port, ports_of
from clengine.plan.training import estimate, train
from clengine.plugin.learning import ContinuousRule
from clengine.system.parts import System

Name = Literal["train", "score", "replay", "estimate", "cost", "blame"]


@dataclass(frozen=True, eq=False)
class Routine:
    name: str
    body: list[Statement]
    tables: dict[str, Table]
    """How to fill the buffers that follow from the system and its edges."""
    transposed: frozenset[str] = frozenset()
    """The buffers whose last two axes are stored in another order than the spec's."""

    @cached_property
    def ports(self) -> dict[str, Port]:
        return ports_of(self.body, self.transposed)

    @cached_property
    def externals(self) -> dict[str, Buffer]:
        """The buffers of its ports, by name."""
        return {name: port.buffer for name, port in self.ports.items()}


def plan(system: System, name: Name, patterns: int = 1) -> Routine:
    """`patterns` is a hint for the backends: about how many a frozen routine is called for."""
    lowering = Lowering(system, patterns)
    if name == "train" and system.learning and isinstance(system.learning.rule, ContinuousRule):
        train_continuously(lowering, system.learning.rule)
    else:
        writers = {"train": train, "estimate": estimate, "blame": blame}
        writers |= {"score": frozen.score, "replay": frozen.replay, "cost": frozen.cost}
        writers[name](lowering)
    return Routine(
        name, optimise(lowering.builder), lowering.tables, frozenset(lowering.transposed)
    )
