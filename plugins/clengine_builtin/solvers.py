"""Integrators that go straight for a stationary state."""

from clengine.plugin import Landscape, Solver


class BlockDescent(Solver):
    """Each free group in turn moves to its nearest minimum."""

    def sweep(self, landscape: Landscape) -> None:
        for point in landscape.points():
            for group in landscape.groups:
                landscape.minimise(group, point)


class Newton(Solver):
    """Newton's method, which also finds the saddles that actions have."""

    keeps_bounds = False
    finds_saddles = True

    def sweep(self, landscape: Landscape) -> None:
        landscape.newton_step()


class Verlet(Solver):
    """The motion from rest that makes the discrete action stationary: velocity Verlet."""

    marches = True
    keeps_bounds = False
    finds_saddles = True

    def sweep(self, landscape: Landscape) -> None:
        landscape.march()
