"""Networks whose state is a whole path. The size is that of `specs.additive`, or of the path."""

import numpy as np
from scipy.linalg import solve_banded

from cases.additive import HEBB, epochs
from cases.contest import training
from cases.specs import CLAMP, DESCENT, LINEAR, RATE, WITHIN, additive, weights


def cycle(n, points=8):
    earlier = (np.arange(points)[:, None] - np.arange(1, points)) % points
    # A unit's coupling to itself half a cycle ago is one entry, where every other weight is two.
    own_mirrors = (points // 2 - 1) * n + np.arange(n), np.arange(n)

    def script(p, inputs, targets):
        into, readout = p["drive_w"], p["readout_w"]
        w = p["lateral_w"].transpose(0, 2, 1).reshape(-1, n)  # a row for each delay and sender
        signs = RATE * np.repeat(HEBB, points)[:, None]
        while True:
            for x, y in zip(inputs, targets, strict=True):
                drive, v, output = x @ into + p["bias_hidden_b"], np.zeros((2, points, n)), 0 * y
                clamped = drive + y @ readout.T
                for _ in range(DESCENT["duration"]):
                    for k, past in enumerate(earlier):
                        v[0, k] = np.tanh(v[0, past].ravel() @ w + drive[k] + readout @ output[k])
                        v[1, k] = np.tanh(v[1, past].ravel() @ w + clamped[k])
                        output[k] = np.tanh(v[0, k] @ readout + p["bias_output_b"])
                signed = signs * v.reshape(-1, n)
                change = v[:, earlier].reshape(2 * points, -1).T @ signed
                change[own_mirrors] /= 2
                w += change
                into += x.T @ (RATE * (v[1] - v[0]))
                readout += signed.T @ np.concatenate([output, y])
                p["bias_hidden_b"] += signed.sum(axis=0)
                p["bias_output_b"] += RATE * (y - output).sum(axis=0)
            yield p | {"lateral_w": w.reshape(-1, n, n).transpose(0, 2, 1)}

    spec = additive(
        n,
        (points,),
        path={"points": points},
        dynamics=DESCENT,
        energy__lateral={"type": "delayed_cyclic", "w": weights(points * n), **WITHIN},
        energy__teacher=CLAMP,
    )
    return training(spec, script)


def motion(n, points, ends, **changes):
    action = {"type": "action", "group": ["hidden", "output"], "lagrangian": "v_dot**2/2 - v**4/40"}
    path = {"points": points, "dt": 4 / points, "ends": ends}
    return additive(n, (points,), path=path, energy__action=action, **LINEAR, **changes)


def echo(n, points=40):
    dt = 4 / points
    spans = np.r_[dt / 2, np.full(points - 2, dt), dt / 2]
    signs = np.outer(HEBB, spans).ravel()

    def step(net, x, y):
        drive, v = net.drive(x), np.zeros((2, points, n + 2))
        free, forced = v

        def force(v, k):
            return v @ net.w + drive[k] - v * (1 + v * v / 10)

        free[1] = dt**2 / 2 * force(free[0], 0)
        for k in range(1, points - 1):
            free[k + 1] = 2 * free[k] - free[k - 1] + dt**2 * force(free[k], k)
        forced[-2:] = free[-2:]
        forced[-2, -2:] += dt**2 / 2 * (y[-1] - forced[-1, -2:])
        for k in range(points - 2, 0, -1):
            pull = force(forced[k], k)
            pull[-2:] += y[k] - forced[k, -2:]
            forced[k - 1] = 2 * forced[k] - forced[k + 1] + dt**2 * pull
        net.learn(np.concatenate([x, x]), v.reshape(-1, n + 2), signs)

    spec = motion(n, points, "initial", dynamics=None, learning__rule="echo")
    return training(spec, epochs(step))


def periodic(points, n=3, steps=3):
    """In the order 0, -1, 1, -2, ..., the points of a closed path give a banded matrix."""
    dt, units = 4 / points, n + 2
    order = np.column_stack([np.arange(points), np.arange(points)[::-1]]).ravel()[:points]
    place, reach = np.argsort(order), 2 * units
    inertia = np.zeros((2 * reach + 1, points, units))
    for shift in (-1, 1):
        inertia[reach + units * (np.roll(place, shift) - place), place] = 1 / dt**2
    inertia[reach] = 1 - 2 / dt**2
    i, j = np.indices((units, units)).reshape(2, -1)
    signs = np.repeat(HEBB * dt, points)

    def stationary(net, linear, drive, y, beta):
        v, taught = np.zeros((points, units)), beta * (np.arange(units) >= n)
        drive = drive + taught * np.pad(y, [(0, 0), (n, 0)])
        for _ in range(steps):
            bend = (np.roll(v, 1, axis=0) - 2 * v + np.roll(v, -1, axis=0)) / dt**2
            slope = bend + v * (1 + taught + v * v / 10) - v @ net.w - drive
            band = linear.copy()
            band[reach] += taught + 0.3 * v[order] ** 2
            step = solve_banded(
                (reach, reach),
                band.reshape(len(band), -1),
                slope[order].ravel(),
                check_finite=False,
            )
            v -= step.reshape(v.shape)[place]
        return v

    def step(net, x, y):
        linear, drive = inertia.copy(), net.drive(x)
        linear[reach + i - j, :, j] -= net.w[i, j, None]
        ends = [stationary(net, linear, drive, y, beta) for beta in (0, 1)]
        net.learn(np.concatenate([x, x]), np.concatenate(ends), signs)

    newton = {"integrator": "newton", "duration": steps, "tolerance": 0}
    return training(motion(n, points, "periodic", dynamics=newton), epochs(step), tolerance=1e-5)


CASES = {
    "delayed_cyclic": (cycle, 5, 120),
    "verlet, echo": (echo, 5, 120),
    "newton, a path of so many points": (periodic, 40, 4000),
}
