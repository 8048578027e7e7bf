"""Networks of resistors under `newton`. The size is the number of nodes.

clengine may keep the factors of a matrix that has not changed. So where nothing learns, both sides
change one conductance before each relaxation.
"""

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import cg

import clengine
from cases.banded import PINNED, Banded
from cases.contest import calls, training
from cases.specs import changed, rows

RATE, NUDGE, BOUNDS = 1e-4, 1e-3, (1e-4, 1e6)


def lattice(n):
    return {"type": "lattice", "shape": [round(n**0.5)] * 2}


def random_graph(n):
    return {"type": "random", "count": 9 * n // 4, "connected": True}


def terminals(n):
    """Six sources and three targets."""
    return np.split(np.random.default_rng(0).choice(n, 9, replace=False), [6])


def flow_network(n, edges, **changes):
    sources, targets = terminals(n)
    g = {"init": {"type": "uniform", "low": 0.5, "high": 1.5}, "bounds": list(BOUNDS)}
    spec = {
        "groups": {
            "nodes": {"size": n},
            "sources": {"of": "nodes", "units": sources.tolist()},
            "targets": {"of": "nodes", "units": targets.tolist()},
        },
        "energy": {"pipes": {"type": "resistor", "groups": ["nodes"] * 2, "edges": edges, "g": g}},
        "dynamics": {"integrator": "newton"},
        "data": {"inputs": {"sources": rows(1, 6)}, "targets": {"targets": rows(1, 3)}},
        "learning": {
            "rule": {"type": "coupled_learning", "nudge": NUDGE},
            "optimizer": {"rate": RATE},
        },
    }
    return changed(spec, **changes)


def nudged(free, responses, targets, y):
    """The held state, from the responses to a current into each target. It needs no new factors."""
    return free + responses @ np.linalg.solve(responses[targets], NUDGE * (y - free[targets]))


class Pipes:
    """A flow network in NumPy, on the edges and conductances of one in clengine."""

    def __init__(self, net):
        layout = net.result()
        self.i, self.j = i, j = layout["pipes_i"].values, layout["pipes_j"].values
        self.g, self.size = np.array(net.parameters["pipes_g"]), layout.sizes["nodes"]
        self.sources, self.targets = terminals(self.size)
        self.places = np.r_[i, j, i, j], np.r_[i, j, j, i]
        self.banded = Banded(*self.places, self.size)

    def entries(self):
        return np.concatenate([self.g, self.g, -self.g, -self.g])

    def relax(self, held, pressures):
        sides = np.zeros(self.size)
        sides[held] = PINNED * pressures
        return self.banded.solve(self.entries(), held, sides)

    def outflow(self, v):
        flows = self.g * (v[self.i] - v[self.j])
        return np.bincount(self.i, flows, self.size) - np.bincount(self.j, flows, self.size)

    def phases(self, x, y):
        sides = np.zeros((self.size, 4))
        sides[self.sources, 0], sides[self.targets, [1, 2, 3]] = PINNED * x, 1
        solved = self.banded.solve(self.entries(), self.sources, sides)
        return solved[:, 0], nudged(solved[:, 0], solved[:, 1:], self.targets, y)

    def step(self, x, y):
        self.update(*self.phases(x, y))

    def update(self, free, held):
        squares = (held[self.i] - held[self.j]) ** 2 - (free[self.i] - free[self.j]) ** 2
        self.g = np.clip(self.g - RATE / (2 * NUDGE) * squares, *BOUNDS)


def relaxations(net, pipes, held, script, **options):
    def ours():
        net.parameters["pipes_g"][0] += RATE
        return {"v": net.relax(held, forces=False).v["nodes"]}

    def theirs():
        pipes.g[0] += RATE
        return {"v": script()}

    return calls(ours, theirs, **options)


def learning(n):
    spec = flow_network(n, lattice(n))

    def script(_, inputs, targets):
        pipes = Pipes(clengine.Network(spec))
        while True:
            pipes.step(inputs[0], targets[0])
            yield {"pipes_g": pipes.g}

    return training(spec, script)


def all_pairs(n):
    sources, outputs = terminals(n)

    def script(p, inputs, targets):
        g, sides = p["pipes_g"], np.zeros((n, 4))
        sides[sources, 0], sides[outputs, [1, 2, 3]] = PINNED * inputs[0], 1
        while True:
            matrix = -g
            np.fill_diagonal(matrix, g.sum(axis=0))
            matrix[sources, sources] = PINNED
            factors = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
            solved = cho_solve(factors, sides, check_finite=False)
            free = solved[:, 0]
            held = nudged(free, solved[:, 1:], outputs, targets[0])
            g -= RATE / (2 * NUDGE) * ((held[:, None] - held) ** 2 - (free[:, None] - free) ** 2)
            np.clip(g, *BOUNDS, out=g)
            np.fill_diagonal(g, 0)
            yield p

    return training(flow_network(n, None, energy__pipes__edges=None), script)


def floating(n):
    """Currents go in and out, and no node is held. The mean pressure stays at 0."""
    currents = rows(n) - rows(n).mean()
    feed = {"type": "bias", "group": "nodes", "b": {"init": currents, "learn": False}}
    net = clengine.Network(flow_network(n, lattice(n), energy__feed=feed))
    pipes = Pipes(net)

    def script():
        v = pipes.banded.solve(pipes.entries(), [0], currents)
        return v - v.mean()

    return relaxations(net, pipes, {}, script)


def diodes(n, through_a_field=False):
    """A diode keeps every node at 0 or above. The script is a primal-dual active set method."""
    x, currents = np.abs(rows(6)), rows(n) - 0.1
    feed = {"type": "bias", "group": "nodes", "b": {"init": currents, "learn": False}}
    spec = flow_network(n, lattice(n), energy__feed=feed, groups__nodes__bounds=[0, None])
    net = clengine.Network(changed(spec, data__inputs={"sources": [x]}))
    pipes = Pipes(net)
    if through_a_field:
        edges = np.column_stack([pipes.i, pipes.j])
        spec["fields"] = {"drop": {"type": "difference", "of": "nodes", "edges": edges}}
        heat = {"type": "site", "group": "drop", "formula": "g * v**2 / 2"}
        heat["parameters"] = {"g": {"init": pipes.g, "learn": True}}
        net = clengine.Network(changed(spec, energy__pipes=heat))

    def script():
        sides, stopped = currents.copy(), currents < 0
        sides[pipes.sources], stopped[pipes.sources] = PINNED * x, True
        while True:
            v = pipes.banded.solve(pipes.entries(), stopped, sides)
            before, stopped = stopped, np.where(stopped, pipes.outflow(v) > currents, v < 0)
            stopped[pipes.sources] = True
            if (stopped == before).all():
                return v

    return relaxations(net, pipes, {"sources": x}, script)


def filling_in(n):
    """Factors fill in on a random graph, so the script uses conjugate gradients."""
    net, x = clengine.Network(flow_network(n, random_graph(n))), rows(6)
    pipes = Pipes(net)
    free = np.setdiff1d(np.arange(n), pipes.sources)
    edges, ones = np.arange(len(pipes.g)), np.ones(len(pipes.g))
    incidence = sparse.csc_array(
        (np.r_[ones, -ones], (np.r_[edges, edges], np.r_[pipes.i, pipes.j]))
    )
    drops, of_sources = incidence[:, free].tocsr(), incidence[:, pipes.sources] @ x
    outflows = drops.T.tocsr()

    def script():
        matrix, v = outflows @ sparse.diags_array(pipes.g) @ drops, np.empty(n)
        jacobi = sparse.diags_array(1 / matrix.diagonal())
        v[free], _ = cg(matrix, -outflows @ (pipes.g * of_sources), rtol=1e-10, M=jacobi)
        v[pipes.sources] = x
        return v

    return relaxations(net, pipes, {"sources": x}, script)


CASES = {
    "newton, flows that learn on a lattice": (learning, 64, 6400),
    "newton, flows that learn between all pairs": (all_pairs, 12, 300),
    "newton, floating flows": (floating, 64, 6400),
    "newton, flows with diodes": (diodes, 64, 2500),
    "newton, the same through a field": (lambda n: diodes(n, through_a_field=True), 64, 2500),
    "newton, flows on a random graph": (filling_in, 2000, 20_000),
}
