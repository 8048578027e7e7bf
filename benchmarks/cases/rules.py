"""Rules, imperfections and records. The size is that of `specs.additive`."""

import numpy as np

import clengine
from cases.additive import HEBB, Additive, epochs
from cases.contest import Contest, parameters_of, training
from cases.specs import LINEAR, PATTERNS, additive
from cases.steps import DT, STEPS, euler, rk4


def alternating(n):
    def step(net, x, y):
        net.learn(x, np.tanh([rk4(net.free(net.drive(x)), net.rest)]), HEBB[:1])
        net.learn(x, np.tanh([rk4(net.forced(net.drive(x), y), net.rest)]), HEBB[1:])

    return training(additive(n, learning__rule="alternating"), epochs(step))


def coupled_learning(n, nudge=0.1):
    def step(net, x, y):
        drive = net.drive(x)
        free = rk4(lambda v: v @ net.w + drive - v, net.rest)
        outputs = free[-2:] + nudge * (y - free[-2:])
        among, held = net.w[:-2, :-2], drive[:-2] + outputs @ net.w[-2:, :-2]
        nudged = rk4(lambda v: v @ among + held - v, free[:-2])
        net.learn(x, np.array([free, np.append(nudged, outputs)]), HEBB / nudge)

    rule = {"type": "coupled_learning", "nudge": nudge}
    return training(additive(n, learning__rule=rule, energy__teacher=None, **LINEAR), epochs(step))


def continual(n, beta=0.1):
    def script(p, inputs, targets):
        net = Additive(p)
        states = np.zeros((PATTERNS, n + 2))
        while True:
            for k, (x, y) in enumerate(zip(inputs, targets, strict=True)):
                u = states[k] = rk4(net.free(net.drive(x)), states[k])
                for _ in range(STEPS):
                    before, u = u, rk4(net.forced(net.drive(x), y, beta), u, 1)
                    net.learn(x, np.tanh([before, u]), HEBB / beta)
            yield net.parameters()

    rule = {"type": "continual_propagation", "beta": beta}
    return training(additive(n, learning__rule=rule, learning__reset="pattern"), script)


def oscillating(n, tau_s=5, tau_w=1e7):
    """States, memories and weights are one motion. The bias is a weight from a constant unit."""
    exists = np.ones((2 * n + 3, n + 2))
    exists[:n, -2:] = exists[-2:, -2:] = 0
    np.fill_diagonal(exists[n + 1 :], 0)

    def parts(state):
        return state[: n + 2], *state[n + 2 :].reshape(2, *exists.shape)

    def flow(x, y, beta):
        def velocity(state):
            (u, s, w), change = parts(state), np.empty_like(state)
            du, ds, dw = parts(change)
            v = np.tanh(u)
            senders = np.concatenate([x, [1], v])
            du[:] = senders @ w - u
            du[-2:] += beta * (y - v[-2:])
            np.multiply(np.outer(senders, (2 * beta - 1) * v), exists, out=ds)
            ds -= s / tau_s
            np.multiply(s, 1 / (tau_s * tau_w), out=dw)
            return change

        return velocity

    def script(p, inputs, targets):
        net, state = Additive(p), np.zeros(n + 2 + 2 * exists.size)
        w = parts(state)[2]
        w[:n, :-2], w[n], w[n + 1 :] = net.into, net.b, net.w
        while True:
            for x, y in zip(inputs, targets, strict=True):
                for beta in (0, 1):
                    state = rk4(flow(x, y, beta), state, STEPS // 2)
            w = parts(state)[2]
            net.into, net.b, net.w = w[:n, :-2], w[n], w[n + 1 :]
            yield net.parameters()

    rule = {"type": "oscillating", "period": STEPS * DT, "tau_s": tau_s, "tau_w": tau_w}
    return training(additive(n, learning__rule=rule, learning__optimizer=None), script)


def imperfect(n, quantum=1e-3, update_quantum=1e-12, spread=0.002, temperature=1e-9, noise=2e-5):
    """The two sides draw different noise, so they agree only to within it."""
    random, upper = np.random.default_rng(0), np.triu_indices(n, 1)

    def script(p, inputs, targets):
        net, stored = Additive(p), p["lateral_w"][upper]
        mismatch = quantum * random.normal(1, spread, len(stored))
        while True:
            for x, y in zip(inputs, targets, strict=True):
                net.w[upper] = net.w[upper[::-1]] = felt = np.rint(stored / quantum) * mismatch
                drive, ends = net.drive(x), []
                for flow in (net.free(drive), net.forced(drive, y)):
                    u = net.rest
                    for kick in random.normal(0, (2 * temperature * DT) ** 0.5, (STEPS, n + 2)):
                        u = euler(flow, u, 1) + kick
                    ends.append(u)
                net.learn(x, np.tanh(ends) + random.normal(0, noise, (2, n + 2)))
                quanta = (net.w[upper] - felt) / update_quantum
                stored += update_quantum * np.floor(quanta + random.random(len(stored)))
            net.w[upper] = net.w[upper[::-1]] = stored
            yield net.parameters()

    spec = additive(
        n,
        dynamics__integrator="euler",
        dynamics__temperature=temperature,
        learning__measurement_noise=noise,
    )
    flaws = {"quantum": quantum, "update_quantum": update_quantum, "mismatch": spread}
    spec["energy"]["lateral"]["w"] |= flaws
    return training(spec, script, tolerance=0.1)


def recording(n):
    """Each step keeps the weights, and replays both phases of each pattern with their energies."""
    record = {"metrics": 1, "weights": 1, "trajectories": 1, "patterns": PATTERNS, "evaluate": []}
    spec = additive(n, record=record)
    inputs, targets = spec["data"]["inputs"]["input"], spec["data"]["targets"]["output"]
    first, beta = parameters_of(clengine.Network(spec)), np.array([[0.0], [1.0]])

    def ours(units):
        result = clengine.run(spec, set={"learning.epochs": units})
        w = result["lateral_w"].values
        last = result.isel(trace=PATTERNS - 1)
        return {"w": w[-1] - w[0]} | {k: last[k].values for k in ("hidden_v", "trajectory_energy")}

    def replay(net):
        drive, states = net.drive(inputs)[:, None], [np.zeros((PATTERNS, 2, n + 2))]
        flow = net.forced(drive, targets[:, None], beta)
        for _ in range(STEPS):
            states.append(rk4(flow, states[-1], 1))
        u = np.stack(states, axis=2)
        v = np.tanh(u)
        energy = (v * (u - v @ net.w / 2 - drive[:, None]) - np.log(np.cosh(u))).sum(axis=-1)
        return u, v, energy + beta / 2 * ((targets[:, None, None] - v[..., -2:]) ** 2).sum(axis=-1)

    def script(units):
        net, snapshots, traces = Additive({k: each.copy() for k, each in first.items()}), [], []
        for k in np.arange(units * PATTERNS) % PATTERNS:
            traces.append(replay(net))
            net.learn(inputs[k], traces[-1][1][k, :, -1])  # the replay has this step's phases
            snapshots.append({name: each.copy() for name, each in net.parameters().items()})
        _, v, energy = traces[PATTERNS - 1]
        change = snapshots[-1]["lateral_w"] - first["lateral_w"]
        return {"w": change, "hidden_v": v[..., :-2], "trajectory_energy": energy}

    return Contest(ours, script, plans=True)


CASES = {
    "alternating": (alternating, 5, 300),
    "coupled_learning": (coupled_learning, 5, 300),
    "continual_propagation, reset": (continual, 5, 300),
    "oscillating": (oscillating, 5, 200),
    "imperfect hardware": (imperfect, 5, 300),
    "recording everything": (recording, 5, 100),
}
