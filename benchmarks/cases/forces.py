"""Stated forces, stated updates and the exact gradient. The size is that of the hidden group."""

import numpy as np

import clengine
from cases.contest import calls, training
from cases.specs import PATTERNS, RATE, changed, rows, weights
from cases.steps import DT, STEPS, euler

BETA, OUTPUTS = 0.1, 10
SETTLED = 1e-8


def directed(n, batch, update=None, **changes):
    """Inputs drive the hidden units, which drive the outputs and get their feedback."""

    def coupling(*groups):
        w = weights(n) | ({"update": update} if update else {})
        return {"type": "directed_coupling", "groups": list(groups), "w": w}

    spec = {
        "groups": {
            "input": {"size": n},
            "hidden": {"size": n, "activation": "tanh"},
            "output": {"size": OUTPUTS},
        },
        "energy": {
            "drive": coupling("input", "hidden"),
            "readout": coupling("hidden", "output"),
            "feedback": coupling("output", "hidden"),
            "leak": {"type": "integral_leak", "group": ["hidden", "output"]},
            "teacher": {"type": "teacher_forcing", "group": "output"},
        },
        "dynamics": {"integrator": "euler", "duration": STEPS * DT, "tolerance": 0},
        "data": {"inputs": {"input": rows(batch, n)}, "targets": {"output": rows(batch, OUTPUTS)}},
        "learning": {"optimizer": {"rate": RATE}, "batch": batch},
    }
    return changed(spec, **changes)


def vector_field(n, batch=10):
    rule = {"type": "equilibrium_propagation", "beta": BETA}
    update = f"free(vi) * (positive(vj) - negative(vj)) / {2 * BETA}"

    def script(p, x, y):
        def relaxed(drive, u, output, beta):
            for _ in range(STEPS):
                force = np.tanh(u) @ p["readout_w"] - output + beta * (y - output)
                u, output = u + DT * (drive + output @ p["feedback_w"] - u), output + DT * force
            return u, output

        while True:
            drive = x @ p["drive_w"]
            u, output = relaxed(drive, np.zeros_like(drive), np.zeros_like(y), 0)
            (u1, output1), (u2, output2) = (relaxed(drive, u, output, b) for b in (BETA, -BETA))
            step = RATE / (2 * BETA * batch)
            moved = step * (np.tanh(u1) - np.tanh(u2))
            p["drive_w"] += x.T @ moved
            p["feedback_w"] += output.T @ moved
            p["readout_w"] += np.tanh(u).T @ (step * (output1 - output2))
            yield p

    return training(directed(n, batch, update, learning__rule=rule), script)


def exact(n, batch=10):
    """Both sides iterate the state, and then the adjoint, until they have settled."""

    def settled(function, state):
        while np.abs((following := function(state)) - state).max() > SETTLED:
            state = following
        return following

    def gradient(p, x, y):
        drive, up, down = x @ p["drive_w"], p["readout_w"], p["feedback_w"]
        output = settled(lambda output: np.tanh(drive + output @ down) @ up, np.zeros_like(y))
        v = np.tanh(drive + output @ down)
        slope = 1 - v * v
        back = settled(lambda b: y - output + (b @ up.T * slope) @ down.T, y - output)
        back *= RATE / batch
        return v, output, back @ up.T * slope, back

    def script(p, x, y):
        while True:
            v, output, hidden, back = gradient(p, x, y)
            p["drive_w"] += x.T @ hidden
            p["feedback_w"] += output.T @ hidden
            p["readout_w"] += v.T @ back
            yield p

    dynamics = {"integrator": "block_descent", "duration": 100, "tolerance": SETTLED}
    spec = directed(n, batch, dynamics=dynamics, learning__rule="recurrent_backprop")
    return training(spec, script, tolerance=1e-5)


def oja(n, outputs=10):
    """The rule `local`, with no teacher."""
    w = weights(n) | {"update": "free(vj * (vi - w * vj))"}
    spec = {
        "groups": {"input": {"size": n}, "output": {"size": outputs}},
        "energy": {
            "link": {"type": "directed_coupling", "groups": ["input", "output"], "w": w},
            "leak": {"type": "integral_leak", "group": "output"},
        },
        "dynamics": {"integrator": "block_descent", "duration": 1, "tolerance": 0},
        "data": {"inputs": {"input": rows(PATTERNS, n)}},
        "learning": {"rule": "local", "optimizer": {"rate": RATE}, "order": "cyclic"},
    }

    def script(p, inputs, _):
        while True:
            for x in inputs:
                y = x @ p["link_w"]
                p["link_w"] *= 1 - RATE * y * y
                p["link_w"] += np.outer(x, RATE * y)
            yield p

    return training(spec, script)


def driven(n, mass=0.5, w=0.5, lag=0.3):
    """A ring of oscillators with a lag, inertia and a periodic drive."""
    first = rows(n)
    links = {"groups": ["ring"] * 2, "edges": "ring", "w": w, "lag": lag}
    net = clengine.Network(
        {
            "groups": {"ring": {"size": n, "mass": mass, "initial": first}},
            "energy": {
                "links": {"type": "cosine_oscillator", **links},
                "drive": {"type": "site", "group": "ring", "force": "1 + 0.2 * sin(0.8 * t - v)"},
            },
            "dynamics": {"integrator": "euler", "duration": STEPS * DT, "tolerance": 0},
        }
    )

    def script():
        times = iter(DT * np.arange(STEPS))

        def velocity(state):
            v, speed = state
            gap = np.roll(v, -1) - v
            force = w * (np.sin(gap - lag) - np.roll(np.sin(gap + lag), 1))
            force += 1 + 0.2 * np.sin(0.8 * next(times) - v)
            return np.array([speed, (force - speed) / mass])

        return {"v": euler(velocity, np.array([first, np.zeros(n)]))[0]}

    return calls(lambda: {"v": net.relax({}, forces=False).v["ring"]}, script)


CASES = {
    "directed_coupling, a stated update": (vector_field, 10, 500),
    "recurrent_backprop": (exact, 10, 500),
    "local, Oja's rule": (oja, 10, 20_000),
    "mass, lag and a periodic drive": (driven, 8, 50_000),
}
