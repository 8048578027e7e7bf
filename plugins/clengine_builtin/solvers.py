"""Integrators that go straight for a stationary state."""

from clengine.plugin import Landscape, Solver


class BlockDescent(Solver):
    """In each time unit, each free group in turn moves to its nearest minimum.

    Groups move in the order of the spec, within their bounds. Units that are coupled inside a group
    move one by one. On a path, point 0 of each group moves, then point 1, and so on.
    """

    def sweep(self, landscape: Landscape) -> None:
        for point in landscape.points():
            for group in landscape.groups:
                landscape.minimise(group, point)


class Newton(Solver):
    """One step of Newton's method per time unit, toward a minimum within the `bounds`.

    It leaves saddles, and leaves zero modes where they start. With an action it seeks a stationary
    path, and keeps no bounds. With a stated force it seeks a balance within the bounds. Only it
    can hold a field.

    The first step solves a linear network. A second refines it, unless the network is well
    conditioned, is in float64 and holds no field. With `edges` it factors a sparse matrix, or
    iterates where the factors would fill in. An action gives a banded matrix. The phases of a
    linear network share most of their factors.
    """

    finds_saddles = True
    holds_fields = True

    def sweep(self, landscape: Landscape) -> None:
        landscape.newton_step()


class Verlet(Solver):
    """Velocity Verlet: the motion from rest that makes the discrete action stationary.

    It is the default, and the only choice, for `path.ends: initial`.
    """

    marches = True
    keeps_bounds = False
    finds_saddles = True

    def sweep(self, landscape: Landscape) -> None:
        landscape.march()
