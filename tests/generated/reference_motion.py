"""One replayed phase of a result, and how the reference says that its state moves."""

from dataclasses import replace

import numpy as np
from reference import State
from reference_formulas import value_of

# The stages of each fixed step, and their weights.
TABLEAUS = {
    "euler": ([], [1]),
    "heun": ([1], [1 / 2, 1 / 2]),
    "rk4": ([1 / 2, 1 / 2, 1], [1 / 6, 1 / 3, 1 / 3, 1 / 6]),
}


def phases_of(spec):
    """By name: β, the nudge, and the weight in the gradient."""
    if "learning" not in spec:
        return {None: (spec["dynamics"]["beta"], None, 0)}
    rule = spec["learning"]["rule"]
    if rule["type"] in ("local", "recurrent_backprop"):
        return {"free": (0, None, 0)}
    if rule["type"] in ("contrastive", "alternating", "echo"):
        return {"free": (0, None, -1), "forced": (1, None, 1)}
    size, variant = rule.get("beta") or rule["nudge"], rule.get("variant", "positive")
    signs = {"positive": 1, "negative": -1}
    signs = {variant: signs[variant]} if variant in signs else signs
    phases = {"free": (0, None, -sum(signs.values()) / size)}
    for name, sign in signs.items():
        push = (sign * size, None) if "beta" in rule else (0, sign * size)
        phases[name] = (*push, sign / size / len(signs))
    return phases


class Phase:
    """One replayed phase of one pattern."""

    def __init__(self, network, step, epoch, pattern, name):
        self.network, self.spec, self.name = network, network.spec, name
        self.label = f"step {step}, pattern {pattern}, phase {name}"
        self.beta, self.nudge, self.weight = phases_of(self.spec)[name]
        self.values = network.effective(step, epoch)
        replay = network.result.sel(trace=step, pattern=pattern)
        self.replay = replay.sel(phase=name) if name else replay.isel(phase=0)
        # Phases of different lengths share one axis of time.
        duration = self.spec["dynamics"]["duration"]
        if name and (self.beta or self.nudge):
            duration = self.spec["learning"]["rule"].get("duration", duration)
        self.times = np.flatnonzero(self.replay["time"].values < duration + 1e-9)
        self.inputs, self.targets = self._data("input"), self._data("target")
        self.holds = {name: "hard" for name in self.targets if self.nudge}
        self.holds |= network.clamps if self.beta else {}
        if "dt" not in self.spec["dynamics"]["integrator"]:  # a solver goes straight to the end
            self.holds = {n: mode.replace("relaxing", "hard") for n, mode in self.holds.items()}
        self.free = [name for name in network.roots if name not in self.inputs]
        self.moving = [name for name in self.free if self.holds.get(name) != "hard"]
        self.held_fields = [name for name in network.fields if name in self.inputs | self.holds]
        self.is_at_rest = self.replay["trajectory_residual"] < 1e-8
        self.multipliers = {}
        if self.held_fields:
            self.multipliers = self._multipliers()

    def _multipliers(self):
        """Of the one entry that the generator holds: what best balances the group under it."""
        (name,), state = self.held_fields, self.state(self.times[-1])
        root, rates = self.network.fields[name]["of"], []
        for multiplier in (0, 1):
            self.multipliers = {name: multiplier}
            rates.append(self.velocity(state)[0][root].ravel())
        push = rates[1] - rates[0]
        return {name: -(rates[0] @ push) / (push @ push)}

    def _data(self, role):
        names = [
            n for n in (*self.network.groups, *self.network.fields) if f"{n}_{role}" in self.replay
        ]
        return {n: self.replay[f"{n}_{role}"].values.reshape(self.network.shape(n)) for n in names}

    def recorded(self, root, variable, time):
        return self.replay[f"{root}_{variable}"].values[time].reshape(self.network.shape(root))

    def gain(self, root):
        return self.values[f"{root}_gain"].reshape(-1, 1)

    def activity(self, root, u):
        return self.network.activation(root).function(self.gain(root) * u)

    def seen(self, time):
        v = {root: self.recorded(root, "v", time) for root in self.free}
        return State(self.inputs | v, self.targets, self.beta, self.clock(self.time_of(time)))

    def time_of(self, index):
        return self.replay["time"].values[index]

    def clock(self, time):
        """The `t` of a formula."""
        along_path = self.network.dt * np.arange(self.network.points)[:, None, None]
        return along_path if "path" in self.spec else time

    def end(self):
        """As the metrics see it: with every clamped group at its target."""
        state = self.seen(self.times[-1])
        for root in self.free:
            state.v[root] = np.where(self.clamped(root, "relaxing"), self.aim(root), state.v[root])
        return state

    def clamped(self, root, mode):
        """Which units of a group have a clamp of this mode, on it or on a subset."""
        found = np.zeros(self.network.shape(root), bool)
        for name in self.holds:
            if self.holds[name] == mode and self.network.root(name) == root:
                found[:, self.network.units(name)] = True
        return found

    def aim(self, root):
        """The target of each unit that has one."""
        found = np.full(self.network.shape(root), 0.5)
        for name, target in self.targets.items():
            if self.network.root(name) == root:
                found[:, self.network.units(name)] = target
        return found

    def seen_by_the_rule(self):
        state = replace(self.end(), multipliers=self.multipliers)
        for root, moved in self.state(self.times[-1]).items():
            own = self.own(root, moved)[0]
            state.v[root] = np.where(self.clamped(root, "soft"), own, state.v[root])
        return state

    def moves_v(self, root):
        return (
            self.spec["dynamics"]["flow"]["type"] == "rate" and self.holds.get(root) != "relaxing"
        )

    def state(self, time):
        """The variables that the flow moves. Those of held units are never used."""
        state = {}
        for root in self.moving:
            u, v = self.recorded(root, "u", time), self.recorded(root, "v", time)
            if self.moves_v(root):
                u = self.activity(root, u) if root in self.holds else v
            state[root] = np.where(self.is_held(root), 0, u)
        return state

    def is_held(self, root):
        held = np.zeros(self.network.shape(root), bool)
        for name in (*self.inputs, *(n for n, mode in self.holds.items() if mode == "hard")):
            if name != root and self.network.root(name) == root:
                held[:, self.network.units(name)] = True
        return held

    def is_pinned(self, root):
        pinned = self.is_held(root)
        pinned[{"fixed": [0, -1], "fixed_start": [0]}.get(self.network.ends, [])] = True
        return pinned

    def own(self, root, moved):
        """`v` and `u`, from the variable that the flow moves."""
        v = moved if self.moves_v(root) else self.activity(root, moved)
        return np.where(self.is_held(root), self.recorded(root, "v", 0), v), moved

    def limits(self, root):
        limits = self.network.limits(root)
        return [self.activity(root, side) for side in limits] if self.moves_v(root) else limits

    def bounded(self, state):
        return {root: np.clip(x, *self.limits(root)) for root, x in state.items()}

    def velocity(self, state, time=None):
        """Of each group that moves, and the largest doubt. The time is by default the last."""
        seen, found, doubts = self.seen(self.times[-1]), {}, [0]
        seen.multipliers = self.multipliers
        if time is not None:
            seen.t = self.clock(time)
        for root in self.moving:
            own = self.own(root, state[root])[0]
            seen.v[root] = np.where(self.clamped(root, "soft"), self.aim(root), own)
        for root in self.moving:
            (v, u), gain = self.own(root, state[root]), self.gain(root)
            activation = self.network.activation(root)
            rate = 0
            if self.holds.get(root) != "relaxing":
                rest, leak, doubt = self.network.slope(root, seen, self.values, v)
                doubts.append(doubt.max())
                if self.moves_v(root):
                    rate = activation.function(-rest / leak) - v
                else:
                    mobility = value_of(self.spec["groups"][root]["mobility"], u=u)
                    rate = -mobility * (rest + leak * gain * u)
            relaxing = activation.inverse(self.aim(root)) / gain - u
            rate = np.where(self.clamped(root, "relaxing"), relaxing, rate)
            found[root] = np.where(self.is_pinned(root), 0, rate)
        return found, max(doubts)

    def fixed_step(self, state, time, method, dt):
        return fixed_step(self.velocity, state, time, method, dt, self.bounded)

    def unblocked(self, state):
        """The velocity, less what only presses a unit against its bound."""
        rates, doubt = self.velocity(state)
        return {r: np.where(self.is_blocked(r, state, rates), 0, rates[r]) for r in state}, doubt

    def is_blocked(self, root, state, rates):
        (low, high), x = self.limits(root), state[root]
        return np.where(rates[root] < 0, x <= low + 1e-12, x >= high - 1e-12)


def fixed_step(velocity, state, time, method, dt, bounded=lambda state: state):
    """The state after one fixed step, and the largest doubt of its velocities."""
    stages, weights = TABLEAUS[method]
    rates = [velocity(state, time)]
    for share in stages:
        stage = {root: x + share * dt * rates[-1][0][root] for root, x in state.items()}
        rates.append(velocity(bounded(stage), time + share * dt))
    moved = {
        root: x + dt * sum(w * rate[root] for w, (rate, _) in zip(weights, rates, strict=True))
        for root, x in state.items()
    }
    return bounded(moved), max(doubt for _, doubt in rates)
