"""Single calls of a `Network`. The size is the number of nodes of a lattice, or of units."""

import numpy as np
from scipy import sparse

import clengine
from cases.contest import calls
from cases.flows import Pipes, flow_network, lattice, random_graph, relaxations
from cases.specs import rows
from cases.steps import DT, STEPS, rk4

X, Y = rows(6), rows(3)


def both(n, graph=lattice, **changes):
    net = clengine.Network(flow_network(n, graph(n), **changes))
    return net, Pipes(net)


def relax(n):
    net, pipes = both(n)
    return relaxations(net, pipes, {"sources": X}, lambda: pipes.relax(pipes.sources, X))


def updates(net, pipes, ours, script):
    first = pipes.g.copy()

    def our_change():
        ours()
        return {"g": net.parameters["pipes_g"] - first}

    def their_change():
        script()
        return {"g": pipes.g - first}

    return calls(our_change, their_change)


def step(n, graph=lattice):
    net, pipes = both(n, graph)
    return updates(net, pipes, lambda: net.step(X, Y), lambda: pipes.step(X, Y))


def measured(n):
    """One update from the pressures that a device has measured."""
    (net, pipes), free = both(n), rows(n)
    held = free + 1e-6 * free[::-1]

    def ours():
        net.update(free=net.state({"nodes": free}), positive=net.state({"nodes": held}))

    return updates(net, pipes, ours, lambda: pipes.update(free, held))


def hessian(n):
    """Its product with one vector is compared."""
    (net, pipes), probe = both(n, data=None, learning=None), rows(n)
    state = net.state({"nodes": probe})
    return calls(
        lambda: {"product": net.hessian(state) @ probe},
        lambda: {"product": sparse.csr_array((pipes.entries(), pipes.places)) @ probe},
    )


def completing(n, count=32):
    """A Hopfield network completes 32 patterns, each with a mask of its own."""
    memories = 0.9 * np.sign(rows(count, n))
    w, is_free = memories.T @ memories / n, rows(n, count).T > 0
    np.fill_diagonal(w, 0)
    spec = {
        "groups": {"units": {"size": n, "activation": "tanh"}},
        "energy": {
            "memory": {"type": "quadratic_coupling", "groups": ["units", "units"], "w": w},
            "leak": {"type": "integral_leak", "group": "units"},
        },
        "dynamics": {"integrator": "rk4", "duration": STEPS * DT, "tolerance": 0},
    }
    net, halves = clengine.Network(spec), np.ma.masked_array(memories, is_free)

    def seen(u):
        return np.where(is_free, np.tanh(u), memories)

    return calls(
        lambda: {"v": net.relax({"units": halves}, forces=False).v["units"]},
        lambda: {"v": seen(rk4(lambda u: seen(u) @ w - u, np.zeros((count, n))))},
    )


CASES = {
    "Network.relax, newton": (relax, 64, 1024),
    "Network.step, newton": (step, 64, 1024),
    "Network.step, newton, as in allostery.yaml": (lambda n: step(n, random_graph), 64),
    "Network.update from measured states": (measured, 64, 22_500),
    "Network.hessian": (hessian, 64, 22_500),
    "Network.relax of 32 masked rows": (completing, 30, 500),
}
