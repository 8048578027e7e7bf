"""Jammed packings of soft discs in a periodic square, with the energy `Σ overlap**2 / 2`.

A result keeps only the options of its packing, so they must give the same one on every machine.
A quench turns one changed digit into other contacts. It therefore uses only operations that IEEE
754 rounds one way, in a fixed order: no BLAS, and so none of SciPy's minimisers.
"""

import math
from dataclasses import dataclass

import numpy as np

from clengine.plugin import SpecError

BALANCED = 1e-12
"""The largest force that is left."""
LEAST_OVERLAP = 1e-8
"""Of a contact. A rattler comes to rest just touching its neighbours."""
MOST_STEPS = 100_000
SKIN = 0.4
"""How much farther than the largest diameter the list of neighbours reaches."""


@dataclass(frozen=True, eq=False)
class Discs:
    positions: np.ndarray
    radii: np.ndarray
    side: float

    def moved(self, by: np.ndarray) -> "Discs":
        return Discs(self.positions + by, self.radii, self.side)

    def wrapped(self) -> np.ndarray:
        # The first remainder of a tiny negative number rounds to the side itself.
        return self.positions % self.side % self.side

    def neighbours(self) -> np.ndarray:
        """Sorted pairs, among which are all that can touch before a disc moves by half the skin."""
        from scipy.spatial import KDTree

        tree = KDTree(self.wrapped(), boxsize=self.side)
        pairs = tree.query_pairs(2 * self.radii.max() + SKIN, output_type="ndarray")
        return pairs[np.lexsort(pairs.T[::-1])]

    def overlaps(self, pairs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Of each pair, and the unit vector from its second disc to its first."""
        i, j = pairs.T
        apart = self.positions.take(i, axis=0) - self.positions.take(j, axis=0)
        apart -= self.side * np.rint(apart / self.side)
        distance = np.sqrt(apart[:, 0] * apart[:, 0] + apart[:, 1] * apart[:, 1])
        return np.maximum(self.radii[i] + self.radii[j] - distance, 0), apart / distance[:, None]

    def forces(self, pairs: np.ndarray) -> np.ndarray:
        overlaps, normals = self.overlaps(pairs)
        (i, j), count = pairs.T, len(self.radii)
        pushes = overlaps * normals.T
        return np.column_stack(
            [np.bincount(i, f, count) - np.bincount(j, f, count) for f in pushes]
        )


def jammed(count: int, fraction: float, ratio: float, seed: int) -> tuple[Discs, np.ndarray]:
    """The discs that bear load, and their contacts. The small ones have a diameter of 1."""
    radii = np.where(np.arange(count) % 2, ratio / 2, 0.5)
    side = math.sqrt(math.pi * _dot(radii, radii) / fraction)
    discs = _quenched(Discs(side * np.random.default_rng(seed).random((count, 2)), radii, side))
    pairs = discs.neighbours()
    contacts = _without_rattlers(pairs[discs.overlaps(pairs)[0] > LEAST_OVERLAP])
    if not len(contacts):
        raise SpecError("at this fraction the discs do not jam. Most do above 0.85.", "fraction")
    kept = np.unique(contacts)
    return Discs(discs.wrapped()[kept], radii[kept], side), np.searchsorted(kept, contacts)


def _quenched(discs: Discs) -> Discs:
    """At a minimum, by FIRE: inertial motion that is steered downhill, and stops if it climbs."""
    velocity, dt, steering, downhill = np.zeros_like(discs.positions), 0.05, 0.1, 0
    listed, pairs = discs, discs.neighbours()
    for _ in range(MOST_STEPS):
        # In two components, a third of the skin each is less than half of it in all.
        if np.abs(discs.positions - listed.positions).max() > SKIN / 3:
            listed, pairs = discs, discs.neighbours()
        force = discs.forces(pairs)
        if np.abs(force).max() < BALANCED:
            return discs
        if _dot(force, velocity) < 0:
            velocity, dt, steering, downhill = 0 * velocity, dt / 2, 0.1, 0
        elif (downhill := downhill + 1) > 5:
            dt, steering = min(1.1 * dt, 0.5), 0.99 * steering
        velocity = velocity + dt * force
        along_force = math.sqrt(_dot(velocity, velocity) / _dot(force, force)) * force
        velocity = (1 - steering) * velocity + steering * along_force
        discs = discs.moved(dt * velocity)
    raise SpecError(
        f"the discs did not come to rest in {MOST_STEPS:,} steps. They are slowest near 0.84, "
        "where they jam, so raise this.",
        "fraction",
    )


def _without_rattlers(contacts: np.ndarray) -> np.ndarray:
    """It takes three contacts to hold a disc, and each rattler that goes may free another."""
    while not (are_held := (np.bincount(contacts.ravel())[contacts] >= 3).all(axis=1)).all():
        contacts = contacts[are_held]
    return contacts


def _dot(one: np.ndarray, other: np.ndarray) -> float:
    """A running sum has one order, which `np.sum` and `np.dot` do not promise."""
    return float(np.cumsum(one * other)[-1])
