"""Terms and teachers, on one layer of n units that has n inputs and a target for each unit."""

from pathlib import Path

import numpy as np

from cases.contest import training
from cases.specs import PATTERNS, RATE, WITHIN, additive, changed, rows, weights
from cases.steps import rk4

EXAMPLE_PLUGIN = Path(__file__).parents[2] / "plugins/example_plugin/clengine_example.py"


def layer(n, **changes):
    spec = additive(n, groups__output=None, energy__readout=None, energy__bias=None)
    spec["energy"]["leak"]["group"] = spec["energy"]["teacher"]["group"] = "hidden"
    spec["data"]["targets"] = {"hidden": rows(PATTERNS, n)[::-1].copy()}
    return changed(spec, **changes)


def hebb(free, forced):
    change = np.array([forced, -free]).T @ np.array([forced, free])
    np.fill_diagonal(change, 0)
    return change


def contrastive(
    force=lambda w, v: w @ v,
    change=hebb,
    teacher=lambda error: error,
    activation=np.tanh,
    name="lateral_w",
):
    """The script, from the lateral term's force and the change of its parameter."""

    def script(p, inputs, targets):
        into, w = p["drive_w"], p[name]

        def settled(drive, y=None):
            def velocity(u):
                v = activation(u)
                free = force(w, v) + drive - u
                return free if y is None else free + teacher(y - v)

            return activation(rk4(velocity, np.zeros(len(drive))))

        while True:
            for x, y in zip(inputs, targets, strict=True):
                drive = x @ into
                free, forced = settled(drive), settled(drive, y)
                into += np.outer(x, RATE * (forced - free))
                w += RATE * change(free, forced)
            yield p

    return script


def terminal(n):
    """A fixed step chatters about a terminal attractor, which magnifies the rounding."""
    script = contrastive(teacher=np.cbrt)
    return training(layer(n, energy__teacher__alpha=1 / 3), script, tolerance=1e-3)


def site(n):
    well = {"type": "site", "group": "hidden", "formula": "v**4 + cos(3 * v) / 10"}
    script = contrastive(force=lambda w, v: w @ v - 4 * v * v * v + 0.3 * np.sin(3 * v))
    return training(layer(n, energy__well=well), script)


def oscillators(n):
    def force(w, v):
        cos, sin = np.cos(v), np.sin(v)
        return cos * (w @ sin) - sin * (w @ cos)

    def change(free, forced):
        waves = np.array([np.cos(forced), np.sin(forced), np.cos(free), np.sin(free)])
        change = waves.T * [1, 1, -1, -1] @ waves
        np.fill_diagonal(change, 0)
        return change

    spec = layer(
        n,
        groups__hidden__activation="identity",
        energy__lateral__type="cosine_oscillator",
        energy__teacher__type="cosine_teacher",
    )
    return training(spec, contrastive(force, change, np.sin, activation=lambda u: u))


def gaussian(n):
    def kernel(v):
        apart = v[:, None] - v
        return np.exp(-apart * apart)

    def force(k, v):
        felt = k * kernel(v)
        return 2 * (v * felt.sum(axis=1) - felt @ v)

    pair = {"type": "pair", "formula": "k * exp(-(vi - vj)**2)", "parameters": {"k": weights(n)}}
    script = contrastive(force, lambda a, b: kernel(a) - kernel(b), name="lateral_k")
    return training(layer(n, energy__lateral=pair | WITHIN), script)


def triples(n):
    i, j, k = np.indices((n, n, n))
    distinct = (i != j) & (j != k) & (i != k)

    def change(free, forced):
        pairs = np.array([np.outer(forced, forced).ravel(), -np.outer(free, free).ravel()])
        return (pairs.T @ np.array([forced, free])).reshape(n, n, n) * distinct

    term = {"type": "higher_order", "groups": ["hidden"] * 3, "w": weights(n * n)}
    script = contrastive(lambda w, v: (w.reshape(-1, n) @ v).reshape(n, n) @ v / 2, change)
    return training(layer(n, energy__lateral=term), script)


def ring(n, reach=4):
    """A structure from a plugin, whose indices are shifted around a ring."""

    def around(v):
        return np.concatenate([v[-reach:], v, v[:reach]])

    def force(w, v):
        return np.convolve(around(v), np.concatenate([w[::-1], [0], w]), "valid")

    def overlaps(v):
        return np.correlate(around(v)[reach + 1 :], v, "valid")

    term = {"type": "ring_coupling", "reach": reach, "w": weights(reach), **WITHIN}
    spec = layer(n, energy__lateral=term, groups__input={"size": 2}, energy__drive__w=weights(2))
    spec["data"]["inputs"] = {"input": rows(PATTERNS, 2)}
    script = contrastive(force, lambda free, forced: overlaps(forced) - overlaps(free))
    return training(spec, script, plugins=[EXAMPLE_PLUGIN])


def soft_clamp(n):
    """Other units see the target of the first two, and the rule sees their own activities."""

    def script(p, inputs, targets):
        into, w = p["drive_w"], p["lateral_w"]

        def settled(drive, y):
            def velocity(u):
                v = np.tanh(u)
                v[: len(y)] = y
                return w @ v + drive - u

            return np.tanh(rk4(velocity, np.zeros(n)))

        while True:
            for x, y in zip(inputs, targets, strict=True):
                drive = x @ into
                free, forced = settled(drive, y[:0]), settled(drive, y)
                into += np.outer(x, RATE * (forced - free))
                w += RATE * hebb(free, forced)
            yield p

    spec = layer(
        n,
        groups__output={"of": "hidden", "units": [0, 1]},
        energy__teacher={"type": "clamp", "mode": "soft", "group": "output"},
        data__targets={"output": rows(PATTERNS, 2)},
    )
    return training(spec, script)


CASES = {
    "terminal teacher": (terminal, 5, 300),
    "site": (site, 5, 300),
    "cosine_oscillator, cosine_teacher": (oscillators, 5, 300),
    "pair that does not separate": (gaussian, 5, 200),
    "higher_order": (triples, 5, 50),
    "a plugin's structure, on a ring": (ring, 20, 10_000),
    "soft clamp on a subset": (soft_clamp, 5, 300),
}
