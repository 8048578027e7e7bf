"""Parameters that start at the distances between the initial states of their edges' ends."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from clengine.errors import SpecError, within
from clengine.plugin.values import InitialDistance, Parameter, by_component
from clengine.system.edges import EdgeSource
from clengine.system.parts import Group
from clengine.system.setup import Bindings
from clengine.system.symbols import Array
from clengine.system.values import Derived, Source


@dataclass(frozen=True, eq=False)
class _End:
    initial: Source
    units: np.ndarray
    """Of its group, within the group that has their state."""

    def positions(self, seeds: np.ndarray, indices: np.ndarray) -> np.ndarray:
        """By seed, edge and component. `indices` are by seed and edge."""
        states = self.initial.draw(seeds).reshape(len(seeds), self.initial.shape[0], -1)
        return np.take_along_axis(states, self.units[indices][..., None], axis=1)


@dataclass(frozen=True, eq=False)
class Distances(Derived):
    ends: tuple[_End, ...]
    edges: EdgeSource
    period: list[float] | None

    def of(self, seeds: np.ndarray) -> np.ndarray:
        edges = np.stack([self.edges(int(seed)) for seed in seeds])
        one, other = (end.positions(seeds, edges[..., k]) for k, end in enumerate(self.ends))
        apart = one - other
        if self.period:
            apart -= np.multiply(self.period, np.rint(apart / self.period))
        return np.linalg.norm(apart, axis=-1)


def measured(
    parameter: Parameter, ends: Sequence[Group], edges: EdgeSource | None, bindings: Bindings
) -> Parameter:
    """With `Distances` in place of an `InitialDistance`, if these are edges with two ends.

    One that stays is refused where it is bound.
    """
    given = parameter.init
    if not isinstance(given, InitialDistance) or not edges or len(ends) != 2 or parameter.shared:
        return parameter
    with within("init"):
        period = (
            None if given.period is None else by_component(given.period, ends[0].width, "period")
        )
        if ends[0].width != ends[1].width:
            raise SpecError("the ends of these edges differ in their number of components.")
        distances = Distances(tuple(_end(each, bindings) for each in ends), edges, period)
    return parameter.model_copy(update={"init": distances})


def _end(group: Group, bindings: Bindings) -> _End:
    root = group.root or group.name
    if not isinstance(group.initial, Array):
        raise SpecError(
            f"this starts at the distances between the 'initial' states of {root!r}, which has "
            "none for each unit. Give them, or a value here."
        )
    initial = bindings.sources[group.initial.name]
    if initial.axes[0].name != root:
        raise SpecError(f"the 'initial' of {root!r} changes along the path, so give a value here.")
    return _End(initial, np.array(group.units) if group.root else np.arange(group.axis.size))
