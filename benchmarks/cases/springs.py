"""Networks of springs in the plane. The size is the number of nodes, or of discs in a packing.

`newton` leaves a zero mode where it starts, and the scripts pin it. So where there is one, the
stretches of the springs are compared, or what they have learned, and not the positions.
"""

import numpy as np

import clengine
from cases.banded import Banded
from cases.contest import calls, training
from cases.specs import RATE, changed, rows
from cases.steps import DT, STEPS, euler
from clengine_builtin.jamming import jammed

NUDGE, TOLERANCE = 0.01, 1e-8


class Springs:
    """Forces and Newton steps in NumPy. The unknowns are x and y of each node in turn."""

    def __init__(self, edges, n):
        self.i, self.j = edges.T
        self.size = 2 * n
        self.ends = (2 * edges[:, :, None] + np.arange(2)).reshape(-1, 4)
        self.banded = Banded(np.repeat(self.ends, 4), np.tile(self.ends, 4).ravel(), self.size)

    def bonds(self, x):
        return x.take(self.i, axis=0) - x.take(self.j, axis=0)

    def lengths(self, x):
        return norms(self.bonds(x))

    def on_nodes(self, pulls):
        """The sum over the bonds of a node, with the sign of its end."""
        return np.bincount(self.ends.ravel(), np.hstack([pulls, -pulls]).ravel(), self.size)

    def forces(self, x, k, rest):
        bonds = self.bonds(x)
        return self.on_nodes((k * (rest / norms(bonds) - 1))[:, None] * bonds).reshape(x.shape)

    def solve(self, blocks, pinned, sides):
        row = np.concatenate([blocks, -blocks], axis=2)
        return self.banded.solve(np.concatenate([row, -row], axis=1).ravel(), pinned, sides)

    def relax(self, x, k, rest, pinned):
        while True:
            slopes, blocks = linearised(self.bonds(x), k, rest)
            step = self.solve(blocks, pinned, self.on_nodes(slopes))
            x = x - step.reshape(x.shape)
            if np.abs(step).max() < TOLERANCE:
                return x


def norms(bonds):
    return np.sqrt(np.einsum("ea,ea->e", bonds, bonds))


def linearised(bonds, k, rest):
    """The slope and the curvature of each spring's energy in its bond."""
    lengths = norms(bonds)
    across = k * (1 - rest / lengths)
    blocks = np.einsum("ea,eb->eab", ((k - across) / lengths**2)[:, None] * bonds, bonds)
    blocks[:, 0, 0] += across
    blocks[:, 1, 1] += across
    return across[:, None] * bonds, blocks


def sheet(n, **changes):
    """A triangular lattice whose rest lengths are up to 2% off. Its spec, positions and springs."""
    side = round(n**0.5)
    row, column = np.divmod(np.arange(n), side)
    places = np.column_stack([column + row / 2, row * 0.75**0.5])
    ahead = {1: column < side - 1, side: row < side - 1, side - 1: (row < side - 1) & (column > 0)}
    edges = np.vstack([np.flatnonzero(has)[:, None] + [0, k] for k, has in ahead.items()])
    rest = {"init": 1 + rows(len(edges)) / 40, "learn": True}
    spec = {
        "groups": {"nodes": {"size": n, "components": 2, "initial": places}},
        "energy": {
            "springs": {"type": "spring", "groups": ["nodes"] * 2, "edges": edges, "length": rest}
        },
        "dynamics": {"integrator": "newton"},
    }
    return changed(spec, **changes), places, Springs(edges, n)


def taught(n, relax, **changes):
    """Three corners are held, one of them aside, and the middle node is to move."""
    side = round(n**0.5)
    held, tip = np.array([0, side - 1, n - side]), n // 2 + side // 2
    spec, places, springs = sheet(
        n,
        groups__held={"of": "nodes", "units": held.tolist()},
        groups__tip={"of": "nodes", "units": [tip]},
        learning={
            "rule": {"type": "coupled_learning", "nudge": NUDGE},
            "optimizer": {"rate": RATE},
        },
        **changes,
    )
    pushed = places[held] + [[0, 0], [0, 0], [0.1, 0]]
    spec["data"] = {"inputs": {"held": [pushed]}, "targets": {"tip": [places[[tip]] + 0.1]}}
    pinned = (2 * np.append(held, tip)[:, None] + np.arange(2)).ravel()

    def script(p, inputs, targets):
        rest, first = p["springs_length"], places.copy()
        first[held] = inputs[0]
        while True:
            x = relax(springs, first, 1.0, rest, pinned[:-2])
            free = springs.lengths(x)
            x[tip] += NUDGE * (targets[0, 0] - x[tip])
            rest += RATE / NUDGE * (springs.lengths(relax(springs, x, 1.0, rest, pinned)) - free)
            yield p

    return training(spec, script, tolerance=1e-5)


def overdamped(n):
    def relax(springs, x, k, rest, pinned):
        def velocity(x):
            forces = springs.forces(x, k, rest)
            forces.flat[pinned] = 0
            return forces

        return euler(velocity, x)

    dynamics = {"integrator": "euler", "duration": STEPS * DT, "tolerance": 0}
    return taught(n, relax, dynamics=dynamics)


def ringing(n):
    """The motion of unit masses from rest, as a path of stationary action."""
    motion = {"type": "action", "group": "nodes", "lagrangian": "v_dot**2 / 2"}
    path = {"points": STEPS + 1, "dt": DT, "ends": "initial"}
    spec, places, springs = sheet(n, energy__motion=motion, path=path, dynamics=None)
    net, rest = clengine.Network(spec), spec["energy"]["springs"]["length"]["init"]

    def script():
        path = [places, places + DT**2 / 2 * springs.forces(places, 1.0, rest)]
        for _ in range(STEPS - 1):
            path.append(2 * path[-1] - path[-2] + DT**2 * springs.forces(path[-1], 1.0, rest))
        return {"moved": np.array(path) - places}

    return calls(lambda: {"moved": net.relax({}, forces=False).v["nodes"] - places}, script)


def pinned(n):
    return taught(n, Springs.relax)


def gauge(n):
    """Unknowns whose pinning only stops a sheet from moving and turning."""
    return [0, 1, 2 * round(n**0.5) - 1]


def floating(n):
    spec, places, springs = sheet(n)
    net, rest = clengine.Network(spec), spec["energy"]["springs"]["length"]["init"]
    return calls(
        lambda: {"stretch": springs.lengths(net.relax({}, forces=False).v["nodes"]) - rest},
        lambda: {"stretch": springs.lengths(springs.relax(places, 1.0, rest, gauge(n))) - rest},
        tolerance=1e-5,
    )


def held_bond(n, strain=0.05):
    """One bond of a floating sheet is held at a strain, by a Lagrange multiplier."""
    spec, places, springs = sheet(n)
    rest, rod = spec["energy"]["springs"]["length"]["init"], n // 2
    ends = [[int(springs.i[rod]), int(springs.j[rod])]]
    spec["fields"] = {"rod": {"type": "stretch", "of": "nodes", "edges": ends}}
    net = clengine.Network(spec)

    def script():
        x, loaded = places, rest.copy()  # at a stiffness of 1, a tension is a shorter rest length
        while True:
            bonds, sides = springs.bonds(x), np.zeros((springs.size, 2))
            slopes, blocks = linearised(bonds, 1.0, loaded)
            length = np.hypot(*bonds[rod])
            sides[:, 0] = springs.on_nodes(slopes)
            sides[springs.ends[rod], 1] = np.append(bonds[rod], -bonds[rod]) / length
            solved = springs.solve(blocks, gauge(n), sides)
            shortening, compliance = sides[:, 1] @ solved
            tension = (length - 1 - strain - shortening) / compliance
            step = solved @ [1, tension]
            x = x - step.reshape(x.shape)
            loaded[rod] -= tension
            if np.abs(step).max() < TOLERANCE:
                return {"stretch": springs.lengths(x) - rest}

    def ours():
        state = net.relax({"rod": [strain]}, forces=False)
        return {"stretch": springs.lengths(state.v["nodes"]) - rest}

    return calls(ours, script, tolerance=1e-5)


def held_bonds(n, strain=0.02):
    """The same for every third bond of one direction, in every other row."""
    spec, places, springs = sheet(n)
    rest, side = spec["energy"]["springs"]["length"]["init"], round(n**0.5)
    row, column = np.divmod(springs.i, side)
    rods = np.flatnonzero((springs.j == springs.i + 1) & (column % 3 == 0) & (row % 2 == 0))
    ends = np.column_stack([springs.i[rods], springs.j[rods]])
    spec["fields"] = {"rods": {"type": "stretch", "of": "nodes", "edges": ends}}
    net, columns = clengine.Network(spec), 1 + np.arange(len(rods))[:, None]

    def script():
        x, loaded = places, rest.copy()
        while True:
            bonds, sides = springs.bonds(x), np.zeros((springs.size, 1 + len(rods)))
            slopes, blocks = linearised(bonds, 1.0, loaded)
            lengths = norms(bonds[rods])
            sides[:, 0] = springs.on_nodes(slopes)
            along = bonds[rods] / lengths[:, None]
            sides[springs.ends[rods], columns] = np.hstack([along, -along])
            solved = springs.solve(blocks, gauge(n), sides)
            responses = sides[:, 1:].T @ solved
            tensions = np.linalg.solve(responses[:, 1:], lengths - 1 - strain - responses[:, 0])
            step = solved @ np.append(1, tensions)
            x = x - step.reshape(x.shape)
            loaded[rods] -= tensions
            if np.abs(step).max() < TOLERANCE:
                return {"stretch": springs.lengths(x) - rest}

    def ours():
        state = net.relax({"rods": strain}, forces=False)
        return {"stretch": springs.lengths(state.v["nodes"]) - rest}

    return calls(ours, script, tolerance=1e-5)


def periodic(n, fraction=0.92, rate=100):
    """The width of a packing is held at a strain, and its height learns to follow."""
    discs, contacts = jammed(n, fraction, 1.4, 0)
    springs = Springs(contacts, len(discs.radii))
    images = discs.side * np.rint(springs.bonds(discs.positions) / discs.side)

    def relax(x, box, k, rest, is_height_free):
        """The height couples to every node, so it is solved for beside the band."""
        while True:
            apart = springs.bonds(x) - images
            slopes, blocks = linearised(apart * box, k, rest)
            sides, rise = [springs.on_nodes(slopes * box)], 0.0
            if is_height_free:
                mixed = blocks[:, 1] * box * apart[:, 1:]
                mixed[:, 1] += slopes[:, 1]
                sides.append(springs.on_nodes(mixed))
            solved = springs.solve(blocks * np.outer(box, box), [0, 1], np.transpose(sides))
            step = solved[:, 0]
            if is_height_free:
                curvature = blocks[:, 1, 1] @ apart[:, 1] ** 2 - sides[1] @ solved[:, 1]
                rise = (sides[1] @ step - slopes[:, 1] @ apart[:, 1]) / curvature
                step = step + rise * solved[:, 1]
            x, box = x - step.reshape(x.shape), np.add(box, [0, rise])
            if np.abs(step).max() < TOLERANCE:
                return x, box, norms((springs.bonds(x) - images) * box) - rest

    def script(p, inputs, targets):
        k, rest = p["springs_k"], p["stretch_length"]
        while True:
            x, box, free = relax(discs.positions, np.array([1 + inputs[0, 0], 1]), k, rest, True)
            box[1] += NUDGE * (1 + targets[0, 0] - box[1])
            k -= rate / (2 * NUDGE) * (relax(x, box, k, rest, False)[2] ** 2 - free**2)
            yield p

    spec = {
        "model": {"type": "packing", "size": n, "fraction": fraction, "ratio": 1.4, "seed": 0},
        "energy": {"springs": {"k": {"learn": True}}},
        "data": {"inputs": {"strain_x": [[1e-3]]}, "targets": {"strain_y": [[5e-4]]}},
        "learning": {
            "rule": {"type": "coupled_learning", "nudge": NUDGE},
            "optimizer": {"rate": rate},
        },
    }
    return training(spec, script, tolerance=1e-4)


CASES = {
    "euler, springs": (overdamped, 16, 3600),
    "verlet, springs": (ringing, 16, 3600),
    "newton, pinned springs": (pinned, 16, 1600),
    "newton, floating springs": (floating, 16, 1600),
    "newton, springs with a held bond": (held_bond, 16, 1600),
    "newton, springs with many held bonds": (held_bonds, 144, 1600),
    "newton, periodic springs at a held strain": (periodic, 64, 1024),
}
