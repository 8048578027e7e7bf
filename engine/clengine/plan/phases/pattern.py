"""One presentation: its row of the data, its random draws, and the state that it starts from."""

from dataclasses import dataclass, field

from sympy import Expr

from clengine.formula.functions import Where
from clengine.plan.calculus.lowering import Activity, Lowering
from clengine.plan.calculus.subsets import spread
from clengine.plan.ir.builder import external
from clengine.plan.ir.statements import Ref, Scope
from clengine.plan.phases.augmenting import augmented
from clengine.plan.phases.noise import Noise
from clengine.system.parts import Group
from clengine.system.symbols import NORMAL_DRAW, UNIFORM_DRAW


@dataclass(frozen=True)
class Pattern:
    inputs: dict[str, Ref]
    targets: dict[str, Expr]
    initial: dict[str, Ref]
    noise: Noise
    carried: dict[str, tuple[Expr, Expr]] = field(default_factory=dict)
    """Whether an earlier step has left a `u` to start from, and that `u`."""
    own_ends: dict[str, dict[str, tuple[Expr, Expr]]] = field(default_factory=dict)
    """The same by phase, where each goes on from its own end, whatever the rule starts it from."""
    masks: dict[str, tuple[Expr, Activity]] = field(default_factory=dict)
    """For a group of which this presentation holds some units: which, and at what."""

    @classmethod
    def fetch(cls, lowering: Lowering, position: Expr) -> "Pattern":
        system, builder = lowering.system, lowering.builder
        row = lowering.series("rows", Scope.MEMBER, "index").at(position)

        def part(name: str, groups: list[Group]) -> dict:
            found = {}
            for group in groups:
                axes = system.state_axes(group.name)
                data = external(f"{name}:{group.name}", Scope.SHARED, axes, row)
                if name == "inputs" and group.is_augmented and lowering.augments:
                    data = augmented(lowering, group, data, position)
                copy = builder.declare(
                    name, axes, Scope.TEMPORARY, "sparse" if group.is_sparse else "real"
                )
                found[group.name] = builder.assign(copy, data)
            return found

        groups = system.groups.values()
        return cls(
            part("inputs", [group for group in groups if group.is_input]),
            part("targets", [group for group in groups if group.has_target]),
            part("initial", [group for group in groups if group.starts_from_data]),
            Noise.at(lowering, position),
        )

    def first_u(self, lowering: Lowering, group: Group, default: Expr | None = None) -> Expr:
        """`default` stands in for the group's `initial`."""
        u = lowering.resolve(group.initial) if default is None else default
        if group.fresh is not None:
            where = f"initial {group.name}", lowering.system.state_axes(group.name)
            draws = {
                NORMAL_DRAW: self.noise.normal(*where),
                UNIFORM_DRAW: self.noise.uniform(*where),
            }
            u = group.fresh.xreplace(draws)
        for alias in lowering.system.aliases(group.name):
            if given := self.initial.get(alias.name):
                u = spread(lowering, alias, given, u) if alias.root else given
        return Where(*self.carried[group.name], u) if group.name in self.carried else u
