"""Networks that are written with fields, in float32."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from scipy.linalg import cho_factor, cho_solve
from scipy.special import expit, softmax

import clengine
from cases.contest import calls, training
from cases.layers import BETA, COARSE_RATE, batches
from cases.specs import RATE, rows

SWEEPS, KERNEL, CLASSES = 5, 5, 10


def convolution(channels, side=28, batch=20, kind="max"):
    """One convolution is pooled, and read out by its cross-entropy. The size is its channels."""
    pooled = (side - KERNEL + 1) // 2
    spec = {
        "dtype": "float32",
        "groups": {
            "input": {"shape": [side, side]},
            "first": {"shape": [channels, pooled, pooled], "activation": "hard_sigmoid"},
        },
        "fields": {
            "filtered": {"type": "convolution", "of": "input", "channels": channels},
            "pooled": {"type": "pool", "of": "filtered", "kernel": 2, "kind": kind},
            "logits": {"type": "linear", "of": "first", "size": CLASSES},
        },
        "energy": {
            "link": {"type": "site", "group": "first", "formula": "-v * pooled"},
            "leak": {"type": "integral_leak", "group": "first"},
            "cost": {"type": "cross_entropy", "group": "logits"},
        },
        "dynamics": {"integrator": "block_descent", "duration": SWEEPS, "tolerance": 0},
        "data": {
            "inputs": {"input": rows(batch, side * side)},
            "targets": {"logits": np.eye(CLASSES)[np.arange(batch) % CLASSES]},
        },
        "learning": {
            "rule": {"type": "equilibrium_propagation", "beta": BETA},
            "optimizer": {"rate": COARSE_RATE},
            "batch": batch,
        },
    }
    spec["fields"]["filtered"]["kernel"] = KERNEL

    def script(p, x, y):
        w, step = p["logits_w"], COARSE_RATE / (2 * BETA * batch)
        kernels = p["filtered_w"].reshape(channels, -1)
        while True:
            windows = sliding_window_view(x.reshape(-1, side, side), (KERNEL, KERNEL), (1, 2))
            windows = windows.reshape(batch, pooled, 2, pooled, 2, KERNEL, KERNEL)
            windows = windows.transpose(2, 4, 0, 5, 6, 1, 3).reshape(4, batch, KERNEL**2, -1)
            filtered = kernels @ windows
            top = filtered.max(axis=0) if kind == "max" else filtered.mean(axis=0)
            drive, ends = (top + p["filtered_b"][:, None]).reshape(batch, -1), []
            for beta in (BETA, -BETA):
                v = np.clip(drive, 0, 1)
                for _ in range(SWEEPS):
                    v = np.clip(drive + beta * (y - softmax(v @ w + p["logits_b"], 1)) @ w.T, 0, 1)
                ends.append((v, step * BETA * (y - softmax(v @ w + p["logits_b"], 1))))
            (plus, miss), (minus, other_miss) = ends
            w += plus.T @ miss + minus.T @ other_miss
            p["logits_b"] += (miss + other_miss).sum(axis=0)
            moved = (step * (plus - minus)).reshape(top.shape)
            shares = filtered == top if kind == "max" else 0.25
            kernels += ((shares * moved) @ windows.swapaxes(-1, -2)).sum(axis=(0, 1))
            p["filtered_b"] += moved.sum(axis=(0, 2))
            yield p

    return training(spec, script, tolerance=1e-2)


def memory(n, cues=32):
    """A modern Hopfield network of n units and 2 n memories recalls 32 of them from a half."""
    memories = np.sign(rows(2 * n, n)).astype("f4")
    sharpness, upper = np.float32(4 / n), memories[:cues, : n // 2]
    net = clengine.Network(
        {
            "dtype": "float32",
            "groups": {"image": {"size": n}, "upper": {"of": "image", "units": f"0:{n // 2}"}},
            "fields": {
                "overlap": {"type": "linear", "of": "image", "size": 2 * n, "w": memories.T},
                "match": f"logsumexp(4 / {n} * overlap) * {n} / 4",
            },
            "energy": {
                "memory": {"type": "site", "group": "match", "formula": "-v"},
                "leak": {"type": "integral_leak", "group": "image"},
            },
            "dynamics": {"integrator": "block_descent", "duration": SWEEPS, "tolerance": 0},
        }
    )

    def script():
        v = np.zeros((cues, n), "f4")
        v[:, : n // 2] = upper
        for _ in range(SWEEPS):
            v = softmax(sharpness * (v @ memories.T), 1) @ memories
            v[:, : n // 2] = upper
        return {"v": v}

    def ours():
        return {"v": net.relax({"upper": upper}, forces=False).v["image"]}

    return calls(ours, script, tolerance=1e-4)


def autoencoder(n, batch=50, rate=1e-4, decay=0.01):
    """The decoder has the transposed weights of the encoder, whose code is an eighth as large."""
    tied = {"same_as": "encoded_w", "transpose": True}
    images = np.abs(rows(batch, n))
    spec = {
        "dtype": "float32",
        "groups": {"input": {"size": n}, "code": {"size": n // 8, "initial": "forward"}},
        "fields": {
            "encoded": {"type": "linear", "of": "input", "size": n // 8},
            "decoded": {"type": "linear", "of": "code", "size": n, "w": tied},
        },
        "energy": {
            "encode": {"type": "site", "group": "code", "formula": "(v - encoded)**2 / 2"},
            "teacher": {"type": "site", "group": "decoded", "formula": "softplus(v) - target * v"},
        },
        "dynamics": {"integrator": "block_descent", "duration": 2, "tolerance": 0},
        "data": {"inputs": {"input": images}, "targets": {"decoded": images}},
        "learning": {
            "rule": {"type": "equilibrium_propagation", "beta": BETA},
            "optimizer": {"rate": rate, "weight_decay": decay},
            "batch": batch,
        },
    }

    def script(p, x, y):
        w, step = p["encoded_w"], rate / (2 * BETA * batch)
        while True:
            encoded, ends = x @ w + p["encoded_b"], []
            back = (y - expit(encoded @ w.T + p["decoded_b"])) @ w
            for beta in (BETA, -BETA):
                code = encoded + beta * back
                code = encoded + beta * (y - expit(code @ w.T + p["decoded_b"])) @ w
                ends.append((code, step * BETA * (y - expit(code @ w.T + p["decoded_b"]))))
            (plus, miss), (minus, other_miss) = ends
            for values in p.values():
                values *= 1 - rate * decay
            w += x.T @ (step * (plus - minus)) + miss.T @ plus + other_miss.T @ minus
            p["encoded_b"] += step * (plus - minus).sum(axis=0)
            p["decoded_b"] += (miss + other_miss).sum(axis=0)
            yield p

    return training(spec, script, tolerance=1e-2)


def solved(n, outputs=10):
    """`newton` through a `linear` field, in float64: a code that explains 10 held outputs."""
    observed = rows(outputs)
    net = clengine.Network(
        {
            "groups": {"seen": {"size": outputs}, "code": {"size": n}},
            "fields": {"drive": {"type": "linear", "of": "code", "size": outputs}},
            "energy": {
                "error": {"type": "site", "group": "seen", "formula": "(v - drive)**2 / 2"},
                "prior": {"type": "site", "group": "code", "formula": "v**2 / 2 + v**4 / 4"},
            },
            "dynamics": {"integrator": "newton"},
        }
    )
    w = np.array(net.parameters["drive_w"])

    def script():
        v, gram = np.zeros(n), w @ w.T
        while True:
            slope = w @ (v @ w - observed) + v + v**3
            step = cho_solve(cho_factor(gram + np.diag(1 + 3 * v**2), check_finite=False), slope)
            v = v - step
            if np.abs(step).max() < 1e-8:
                return {"v": v}

    return calls(lambda: {"v": net.relax({"seen": observed}, forces=False).v["code"]}, script)


def augmented(patterns, side=28, batch=20, shift=2):
    """A linear read-out learns from shifted and flipped images, and is validated in each epoch.

    The two sides draw differently, so their changes agree only roughly.
    """
    images = 1 + rows(patterns, side * side) / 8
    labels = np.eye(CLASSES)[np.arange(patterns) % 2]
    held_out = {"inputs": {"input": images[: patterns // 5]}}
    held_out["targets"] = {"output": labels[: patterns // 5]}
    spec = {
        "dtype": "float32",
        "groups": {"input": {"shape": [side, side]}, "output": {"size": CLASSES}},
        "energy": {
            "link": {"type": "quadratic_coupling", "groups": ["input", "output"], "w": 0},
            "leak": {"type": "integral_leak", "group": "output"},
        },
        "dynamics": {"integrator": "block_descent", "duration": 1, "tolerance": 0},
        "data": {
            "inputs": {"input": images},
            "targets": {"output": labels},
            "validation": held_out,
            "augment": {"shift": shift, "flip": True},
        },
        "learning": {
            "rule": "recurrent_backprop",
            "optimizer": {"rate": RATE},
            "batch": batch,
            "stop": {"watch": "validation_loss", "patience": 10**6},
        },
    }
    random = np.random.default_rng(0)

    def script(p, x, y):
        padded = np.pad(x.reshape(-1, side, side), [(0, 0), (shift, shift), (shift, shift)])
        windows, losses = sliding_window_view(padded, (side, side), (1, 2)), []
        while True:
            order = random.permutation(patterns)
            moved = windows[order, *random.integers(2 * shift + 1, size=(2, patterns))]
            is_flipped = random.random(patterns) < 0.5
            moved[is_flipped] = moved[is_flipped, :, ::-1]
            for some, wanted in batches(moved.reshape(patterns, -1), y[order], batch):
                p["link_w"] += some.T @ (RATE / batch * (wanted - some @ p["link_w"]))
            losses.append(np.mean((x[: patterns // 5] @ p["link_w"] - y[: patterns // 5]) ** 2))
            yield p

    return training(spec, script, tolerance=0.1)


CASES = {
    "convolution, max pool, cross_entropy": (convolution, 4, 128),
    "convolution, mean pool, cross_entropy": (lambda n: convolution(n, kind="mean"), 4, 128),
    "logsumexp memory, 32 rows": (memory, 32, 1000),
    "newton through a linear field": (solved, 10, 600),
    "augment, validation and stop": (augmented, 200, 20_000),
    "tied autoencoder, weight_decay": (autoencoder, 64, 2000),
}
