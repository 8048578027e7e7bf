"""Circuits that learn as hardware does. The size is the number of nodes."""

import numpy as np
from scipy import sparse
from scipy.linalg import cho_factor, cho_solve, solve_banded

import clengine
from cases.banded import PINNED
from cases.contest import Contest, calls, training
from cases.flows import (
    BOUNDS,
    NUDGE,
    RATE,
    Pipes,
    flow_network,
    lattice,
    nudged,
    random_graph,
    terminals,
)
from cases.specs import PATTERNS, rows
from cases.steps import DT

THRESHOLD = 0.62
MOST_DENSE = 100
"""With more nodes, the script for transistors solves a band for each pattern."""


def transistors(n):
    """The answer is the drop between two nodes, which the nudge holds."""
    sources, (plus, minus, _) = terminals(n)
    update = "free((vi - vj)**2) - positive((vi - vj)**2)"
    gate = {"init": {"type": "uniform", "low": 1.1, "high": 1.4}, "update": update}
    channels = {"type": "transistor", "groups": ["nodes"] * 2, "edges": lattice(n), "gate": gate}
    spec = {
        "groups": {"nodes": {"size": n}, "sources": {"of": "nodes", "units": sources.tolist()}},
        "fields": {"answer": {"type": "difference", "of": "nodes", "edges": [[plus, minus]]}},
        "energy": {"channels": channels},
        "dynamics": {"integrator": "newton", "duration": 30},
        "data": {
            "inputs": {"sources": np.abs(rows(PATTERNS, 6)) / 2},
            "targets": {"answer": rows(PATTERNS, 1) / 10},
        },
        "learning": {
            "rule": {"type": "coupled_learning", "nudge": NUDGE},
            "optimizer": {"rate": RATE},
            "batch": PATTERNS,
        },
    }
    layout = clengine.Network(spec).result()
    i, j = layout["channels_i"].values, layout["channels_j"].values
    edges, half = np.arange(len(i)), np.abs(i - j).max()
    incidence = sparse.csr_array(
        (np.repeat([1.0, -1.0], len(i)), (np.r_[i, j], np.r_[edges, edges]))
    )
    incidence = incidence.toarray() if n <= MOST_DENSE else incidence
    is_free, battery = ~np.isin(np.arange(n), sources), np.zeros(n)
    battery[[plus, minus]] = 1, -1
    row, column = np.r_[i, j, i, j], np.r_[i, j, j, i]
    signs = np.repeat([1, 1, -1, -1], len(i)) * is_free[row]
    slots = row * n + column if n <= MOST_DENSE else (half + row - column) * n + column
    size = n * (n if n <= MOST_DENSE else 2 * half + 1)
    slots = (slots + size * np.arange(PATTERNS)[:, None]).ravel()

    def solved(entries, sides):
        matrices = np.bincount(slots, entries.ravel(), PATTERNS * size).reshape(PATTERNS, -1, n)
        if n <= MOST_DENSE:
            matrices[:, sources, sources] = 1
            return np.linalg.solve(matrices, sides)
        matrices[:, half, sources] = 1
        both = zip(matrices, sides, strict=True)
        return np.array([solve_banded((half, half), *each, check_finite=False) for each in both])

    def balanced(gate, v, drop=None):
        sides = np.zeros((PATTERNS, n, 1 if drop is None else 2))
        sides[..., -1] = battery
        while True:
            at_i, at_j = (np.maximum(gate - THRESHOLD - v[:, end], 0) for end in (i, j))
            sides[..., 0] = (incidence @ (at_i**2 - at_j**2).T).T * is_free / 2
            found = solved(np.hstack([at_i, at_j, at_j, at_i]) * signs, sides)
            step = found[..., 0]
            if drop is not None:
                current = (drop - (v + step) @ battery) / (found[..., 1] @ battery)
                step = step + current[:, None] * found[..., 1]
            v = v + step
            if np.abs(step).max() < 1e-8:
                return v

    def script(p, inputs, targets):
        start = np.zeros((PATTERNS, n))
        start[:, sources] = inputs
        while True:
            free = balanced(p["channels_gate"], start)
            answer = free @ battery
            held = balanced(p["channels_gate"], free, answer + NUDGE * (targets[:, 0] - answer))
            squares = (free[:, i] - free[:, j]) ** 2 - (held[:, i] - held[:, j]) ** 2
            p["channels_gate"] += RATE * squares.mean(axis=0)
            yield p

    return training(spec, script, tolerance=1e-4)


def clipped(n):
    """Linear forces with no energy, between bounds. The script pivots all wrong units at once."""
    w, bias = np.random.default_rng(0).normal(0, 0.6 / n**0.5, (n, n)), rows(n)
    np.fill_diagonal(w, 0)
    spec = {
        "groups": {"units": {"size": n, "bounds": [-0.5, 0.5]}},
        "energy": {
            "links": {"type": "directed_coupling", "groups": ["units"] * 2, "w": w},
            "leak": {"type": "integral_leak", "group": "units"},
            "bias": {"type": "bias", "group": "units", "b": bias},
        },
        "dynamics": {"integrator": "newton"},
    }
    net, matrix = clengine.Network(spec), np.eye(n) - w.T

    def script():
        walls = np.zeros(n)
        while True:
            is_free, v = walls == 0, walls.copy()
            left = (bias - matrix @ walls)[is_free]
            v[is_free] = np.linalg.solve(matrix[np.ix_(is_free, is_free)], left)
            pushed = v + bias - matrix @ v
            before, walls = walls, np.where(np.abs(pushed) > 0.5, np.sign(pushed) / 2, 0)
            if (walls == before).all():
                return {"v": v}

    return calls(lambda: {"v": net.relax({}, forces=False).v["units"]}, script)


def on_edges(n, batch=30):
    """A fifth as many drops as nodes are inputs, and three are outputs. No node is held."""
    pairs = np.random.default_rng(0).permutation(n)[: 2 * (n // 5 + 3)].reshape(-1, 2)
    spec = flow_network(
        n,
        {"type": "random", "count": 5 * n, "connected": True},
        groups={"nodes": {"size": n}},
        fields={
            "input": {"type": "difference", "of": "nodes", "edges": pairs[3:].tolist()},
            "output": {"type": "difference", "of": "nodes", "edges": pairs[:3].tolist()},
        },
        data={"inputs": {"input": rows(batch, n // 5)}, "targets": {"output": rows(batch, 3)}},
        learning__batch=batch,
    )
    pipes, batteries = Pipes(clengine.Network(spec)), np.zeros((n, len(pairs)))
    batteries[pairs.T, np.arange(len(pairs))] = [[1], [-1]]
    slots, i, j = np.ravel_multi_index(pipes.places, (n, n)), pipes.i, pipes.j

    def script(_, inputs, targets):
        while True:
            matrix = np.bincount(slots, pipes.entries(), n * n).reshape(n, n)
            matrix[0, 0] += 1  # it grounds one node
            factors = cho_factor(matrix.T, overwrite_a=True, check_finite=False)
            responses = cho_solve(factors, batteries, check_finite=False)
            drops = responses[pairs[:, 0]] - responses[pairs[:, 1]]
            currents = np.linalg.solve(drops[3:, 3:], inputs.T)
            answers = drops[:3, 3:] @ currents
            wanted = np.vstack([answers + NUDGE * (targets.T - answers), inputs.T])
            free, held = responses[:, 3:] @ currents, responses @ np.linalg.solve(drops, wanted)
            squares = ((held[i] - held[j]) ** 2 - (free[i] - free[j]) ** 2).mean(axis=1)
            pipes.g = np.clip(pipes.g - RATE / (2 * NUDGE) * squares, *BOUNDS)
            yield {"pipes_g": pipes.g}

    return training(spec, script)


def low_power(n, penalty=0.01):
    """A stated update also lowers the power, which is observed in each step."""
    spec = flow_network(
        n,
        lattice(n),
        fields={
            "drops": {"type": "difference", "of": "nodes", "edges": {"same_as": "pipes"}},
            "power": "sum(pipes_g * drops**2)",
        },
        energy__pipes__g__update=f"-gradient - {penalty} * free((vi - vj)**2)",
        record={"observe": ["power"]},
    )

    def script(_, inputs, targets):
        pipes, powers = Pipes(clengine.Network(spec)), []
        while True:
            free, held = pipes.phases(inputs[0], targets[0])
            squares = (free[pipes.i] - free[pipes.j]) ** 2
            powers.append(pipes.g @ squares)
            pipes.g = pipes.g - RATE * penalty * squares
            pipes.update(free, held)
            yield {"pipes_g": pipes.g}

    return training(spec, script)


def out_of_equilibrium(n):
    """Each phase takes one step of the motion, from its own end in the step before."""
    spec = flow_network(
        n,
        random_graph(n),
        dynamics={"integrator": {"type": "euler", "dt": DT / 2}, "duration": DT / 2},
        dynamics__tolerance=0,
        learning__reset="each_phase",
    )

    def script(_, inputs, targets):
        pipes = Pipes(clengine.Network(spec))
        free, held = np.zeros(n), None
        free[pipes.sources] = inputs[0]
        while True:
            free = free - DT / 2 * pipes.outflow(free)
            free[pipes.sources] = inputs[0]
            answers = free[pipes.targets] + NUDGE * (targets[0] - free[pipes.targets])
            held = free.copy() if held is None else held
            held[pipes.targets] = answers
            held -= DT / 2 * pipes.outflow(held)
            held[pipes.sources], held[pipes.targets] = inputs[0], answers
            pipes.update(free, held)
            yield {"pipes_g": pipes.g}

    return training(spec, script)


def exact(n):
    """The exact gradient takes one more solve, with the error as currents into the targets."""
    spec = flow_network(n, lattice(n), learning__rule="recurrent_backprop")

    def script(_, inputs, targets):
        pipes, sides = Pipes(clengine.Network(spec)), np.zeros((n, 4))
        sides[pipes.sources, 0], sides[pipes.targets, [1, 2, 3]] = PINNED * inputs[0], 1
        while True:
            solved = pipes.banded.solve(pipes.entries(), pipes.sources, sides)
            v = solved[:, 0]
            adjoint = solved[:, 1:] @ (v[pipes.targets] - targets[0])
            change = (v[pipes.i] - v[pipes.j]) * (adjoint[pipes.i] - adjoint[pipes.j])
            pipes.g = np.clip(pipes.g + RATE * change, *BOUNDS)
            yield {"pipes_g": pipes.g}

    return training(spec, script)


def angles(n):
    """Each step also records the angle between the rule's gradient and the exact one."""
    record = {"gradient_angle": 1, "weights": "ends", "trajectories": "none"}
    spec = flow_network(n, lattice(n), record=record)
    (x,), (y,) = spec["data"]["inputs"]["sources"], spec["data"]["targets"]["targets"]
    pipes = Pipes(clengine.Network(spec))
    first, sides, i, j = pipes.g, np.zeros((n, 4)), pipes.i, pipes.j
    sides[pipes.sources, 0], sides[pipes.targets, [1, 2, 3]] = PINNED * x, 1

    def ours(units):
        return {"angle": clengine.run(spec, set={"learning.epochs": units})["pipes_g_angle"].values}

    def script(units):
        pipes.g, found = first, []
        for _ in range(units):
            solved = pipes.banded.solve(pipes.entries(), pipes.sources, sides)
            v, responses = solved[:, 0], solved[:, 1:]
            held = nudged(v, responses, pipes.targets, y)
            adjoint = responses @ (y - v[pipes.targets])
            drops = v[i] - v[j]
            rule, exact = (held[i] - held[j]) ** 2 - drops**2, drops * (adjoint[i] - adjoint[j])
            found.append(rule @ exact / np.sqrt((rule @ rule) * (exact @ exact)))
            pipes.g = np.clip(pipes.g - RATE / (2 * NUDGE) * rule, *BOUNDS)
        return {"angle": np.degrees(np.arccos(found))}

    return Contest(ours, script, plans=True)


CASES = {
    "newton, transistors with a held drop": (transistors, 16, 900),
    "newton, stated forces within bounds": (clipped, 12, 400),
    "newton, resistors with inputs on edges": (on_edges, 40, 600),
    "newton, a stated update with a power penalty": (low_power, 64, 6400),
    "newton, recurrent_backprop on flows": (exact, 64, 6400),
    "newton, gradient_angle on flows": (angles, 64, 6400),
    "euler, reset: each_phase": (out_of_equilibrium, 64, 20_000),
}
