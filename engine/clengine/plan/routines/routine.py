"""The routines of a system. Each is planned when it is first needed."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from clengine.plan.calculus.lowering import Lowering, Table
from clengine.plan.ir.passes import optimise
from clengine.plan.ir.ports import Port, ports_of
from clengine.plan.ir.statements import Buffer, Statement
from clengine.plan.ir.verify import is_debug_mode, verify
from clengine.plan.routines import frozen, live
from clengine.plan.routines.blame import blame
from clengine.plan.routines.continuous import train_continuously
from clengine.plan.routines.training import estimate, step_gradient, train
from clengine.plugin.learning import ContinuousRule
from clengine.system.parts import System

Name = Literal["train", "gradient", "estimate", "update", "score", "replay", "cost", "blame"]
LiveName = Literal["relax", "hessian"]


@dataclass(frozen=True, eq=False)
class Routine:
    name: str
    body: list[Statement]
    tables: dict[str, Table]
    """How to fill the buffers that follow from the system and its edges."""
    transposed: frozenset[str] = frozenset()
    """The buffers whose last two axes are stored in another order than the spec's."""
    is_incidental: bool = False
    """Whether it is a small part of any run, so that compiling it takes longer than its calls."""

    @cached_property
    def ports(self) -> dict[str, Port]:
        return ports_of(self.body, self.transposed)

    @cached_property
    def externals(self) -> dict[str, Buffer]:
        """The buffers of its ports, by name."""
        return {name: port.buffer for name, port in self.ports.items()}


def plan(system: System, name: Name, patterns: int = 1) -> Routine:
    """`patterns` is a hint for the backends: about how many a frozen routine is called for."""
    lowering = Lowering(system, patterns, augments=name == "train")
    if name == "train" and system.learning and isinstance(system.learning.rule, ContinuousRule):
        train_continuously(lowering, system.learning.rule)
    else:
        writers = {"train": train, "estimate": estimate, "blame": blame}
        writers |= {"score": frozen.score, "replay": frozen.replay, "cost": frozen.cost}
        writers |= {"gradient": step_gradient, "update": live.update_from_states}
        writers[name](lowering)
    is_incidental = name == "blame" or (name == "replay" and system.learning is not None)
    return _finished(name, lowering, is_incidental)


def plan_live(system: System, name: LiveName, request: live.Request, patterns: int = 1) -> Routine:
    """With the groups that a `request` holds, in place of the spec's inputs."""
    lowering = Lowering(request.applied_to(system), patterns)
    {"relax": live.relaxation, "hessian": live.second_derivatives}[name](lowering, request)
    return _finished(name, lowering)


def _finished(name: str, lowering: Lowering, is_incidental: bool = False) -> Routine:
    if is_debug_mode():
        verify(lowering.builder.statements, f"in the routine {name!r}, before the passes")
    body = optimise(lowering.builder)
    if is_debug_mode():
        verify(body, f"in the routine {name!r}, after the passes")
    return Routine(name, body, lowering.tables, frozenset(lowering.transposed), is_incidental)
