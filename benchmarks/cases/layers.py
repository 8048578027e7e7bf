"""Layered networks, mostly in float32. The size is that of the input and of each hidden layer."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve

import clengine
from cases.contest import calls, parameters_of, training
from cases.specs import DESCENT, PATTERNS, RATE, changed, rows, weights
from cases.steps import DT

BETA = 0.1
COARSE_RATE = 0.01
"""Smaller changes would be lost in the rounding of float32."""
WEIGHTS = ["layer1_w", "layer2_w", "layer3_w"]
BIASES = ["bias_hidden1_b", "bias_hidden2_b", "bias_output_b"]


def deep(n, patterns, **changes):
    spec = {
        "model": {"type": "hopfield", "sizes": [n, n, n, 10], "w": weights(n)},
        "dynamics": DESCENT,
        "data": {"inputs": {"input": rows(patterns, n)}, "targets": {"output": rows(patterns, 10)}},
        "learning": {
            "rule": {"type": "equilibrium_propagation", "beta": BETA},
            "optimizer": {"rate": COARSE_RATE},
            "order": "cyclic",
        },
        "dtype": "float32",
    }
    return changed(spec, **changes)


def batches(inputs, targets, size):
    return list(
        zip(*(each.reshape(-1, size, each.shape[1]) for each in (inputs, targets)), strict=True)
    )


def hopfield_phases(p, x, y):
    """The drive from the inputs, and the layers of the free, positive and negative phase."""
    (w1, w2, w3), (b1, b2, b3) = [p[k] for k in WEIGHTS], [p[k] for k in BIASES]
    drive = x @ w1 + b1

    def settled(second, output, beta):
        for _ in range(DESCENT["duration"]):
            first = np.clip(drive + second @ w2.T, 0, 1)
            second = np.clip(first @ w2 + output @ w3.T + b2, 0, 1)
            output = (second @ w3 + b3 + beta * y) / (1 + beta)
        return first, second, output

    free = settled(np.zeros_like(drive), np.zeros_like(y), 0)
    return drive, free, settled(*free[1:], BETA), settled(*free[1:], -BETA)


def propagation(n, batch=256):
    def script(p, inputs, targets):
        step = COARSE_RATE / (2 * BETA * batch)
        while True:
            for x, y in batches(inputs, targets, batch):
                _, _, plus, minus = hopfield_phases(p, x, y)
                p[WEIGHTS[0]] += x.T @ (step * (plus[0] - minus[0]))
                for k in (1, 2):
                    p[WEIGHTS[k]] += step * (plus[k - 1].T @ plus[k] - minus[k - 1].T @ minus[k])
                for k, name in enumerate(BIASES):
                    p[name] += step * (plus[k] - minus[k]).sum(axis=0)
            yield p

    return training(deep(n, batch, learning__batch=batch), script, tolerance=1e-2)


def scoring(n):
    """A unit is the loss and the contrast of 1,000 rows, for which all three phases run."""
    net = clengine.Network(deep(n, 1))
    p, x, y = parameters_of(net), rows(1000, n).astype("f4"), rows(1000, 10).astype("f4")

    def energy(drive, first, second, output, beta):
        fields = drive, first @ p["layer2_w"] + p[BIASES[1]], second @ p["layer3_w"] + p[BIASES[2]]
        layers = zip((first, second, output), fields, strict=True)
        inner = sum((v * (v / 2 - field)).sum(axis=1) for v, field in layers)
        return inner + beta / 2 * ((y - output) ** 2).sum(axis=1)

    def script():
        drive, free, plus, minus = hopfield_phases(p, x, y)
        contrast = (energy(drive, *plus, BETA) - energy(drive, *minus, -BETA)) / (2 * BETA)
        return {"loss": ((y - free[2]) ** 2).sum() / (2 * len(y)), "contrast": contrast.mean()}

    def ours():
        scores = net.score(x, y)
        return {name: scores[name] for name in ("loss", "contrast")}

    return calls(ours, script, tolerance=1e-4)


def predictive(n, batch=64, steps=10, rate=1e-4):
    """The forward pass is the free state. Adam magnifies the rounding of the least gradients."""
    names = [f"layer{k}_{part}" for k in (1, 2, 3) for part in "wb"]

    def gradients(p, x, y):
        w1, b1, w2, b2, w3, b3 = (p[name] for name in names)
        predicted = np.maximum(x @ w1 + b1, 0)
        forward = np.maximum(predicted @ w2 + b2, 0)
        # Both nudged phases go through each product together.
        v1, v2, v3 = (np.tile(v, (2, 1)) for v in (predicted, forward, forward @ w3 + b3))
        both, y, beta = v1, np.tile(y, (2, 1)), np.repeat(np.float32([[BETA], [-BETA]]), batch, 0)
        for step in range(steps + 1):
            drive = v1 @ w2 + b2
            e1, e2, e3 = v1 - both, v2 - np.maximum(drive, 0), v3 - v2 @ w3 - b3
            back = e2 * (drive > 0)
            if step < steps:
                v1, v2 = v1 + DT * (back @ w2.T - e1), v2 + DT * (e3 @ w3.T - e2)
                v3 = v3 + DT * (beta * (y - v3) - e3)
        weight = -1 / (2 * batch * beta)
        d1, d2, d3 = weight * e1 * (both > 0), weight * back, weight * e3
        layers = (x, d1[:batch] + d1[batch:]), (v1, d2), (v2, d3)
        return [each for below, d in layers for each in (below.T @ d, d.sum(axis=0))]

    def script(p, inputs, targets):
        memories, count = [(np.zeros_like(p[k]), np.zeros_like(p[k])) for k in names], 0
        while True:
            for x, y in batches(inputs, targets, batch):
                count += 1
                for name, g, (m, s) in zip(names, gradients(p, x, y), memories, strict=True):
                    m += 0.1 * (g - m)
                    s += 0.001 * (g * g - s)
                    size = np.sqrt(s / (1 - 0.999**count)) + 1e-8
                    p[name] -= rate / (1 - 0.9**count) * m / size
            yield p

    spec = deep(
        n,
        2 * batch,
        model={"type": "predictive_coding", "sizes": [n, n, n, 10]},
        dynamics={"integrator": "euler", "duration": steps * DT},
        learning__batch=batch,
        learning__optimizer={"type": "adam", "rate": rate},
    )
    return training(spec, script, tolerance=0.05)


def solved(n):
    """A linear predictive network with one hidden layer, in float64. A phase is one solve."""

    def script(p, inputs, targets):
        w1, b1, w2, b2 = (p[f"layer{k}_{part}"] for k in (1, 2) for part in "wb")
        while True:
            for x, y in zip(inputs, targets, strict=True):
                hidden = x @ w1 + b1
                miss = y - hidden @ w2 - b2
                errors = np.eye(n + 10)
                errors[n:, :n] = -w2.T
                hessian, shifts = errors.T @ errors, []
                for beta in (BETA, -BETA):
                    taught = np.diag(np.r_[np.zeros(n), np.full(10, beta)])
                    factors = cho_factor(hessian + taught, overwrite_a=True, check_finite=False)
                    shifts.append(cho_solve(factors, np.r_[np.zeros(n), beta * miss]))
                signed = RATE / (2 * BETA) * np.array([[1], [-1]]) * (shifts @ errors.T)
                total = signed.sum(axis=0)
                w1 += np.outer(x, total[:n])
                w2 += (hidden + np.array(shifts)[:, :n]).T @ signed[:, n:]
                b1 += total[:n]
                b2 += total[n:]
            yield p

    spec = deep(
        n,
        PATTERNS,
        model={"type": "predictive_coding", "sizes": [n, n, 10], "prediction": "drive + b"},
        dynamics={"integrator": "newton"},
        learning__optimizer={"rate": RATE},
        dtype="float64",
    )
    return training(spec, script)


CASES = {
    "equilibrium_propagation, deep, batch 256": (propagation, 60, 700),
    "scoring 1,000 rows": (scoring, 60, 400),
    "projection, adam, batch 64": (predictive, 30, 400),
    "newton through a projection": (solved, 10, 200),
}
