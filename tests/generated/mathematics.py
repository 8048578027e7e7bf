"""Holds a result's trajectories, metrics and updates against the reference energy."""

import math
from collections import Counter
from dataclasses import replace

import numpy as np
import yaml
from reference import COSINE_LOSS, Network
from reference_formulas import summed, value_of
from reference_motion import TABLEAUS, Phase, fixed_step, phases_of
from reference_updates import exact_gradients, stated_direction

# Central differences with a step of 1e-6 are right to about 1e-9.
SLOPES, VALUES = 1e-7, 1e-10
# An adaptive step may be off by 1e-6 of the state, and an interval has a few.
MOTION = 1e-5
# The exact gradient is found from slopes of slopes.
EXACT = 1e-4
# These rules update between or within their phases, which no replay shows.
WITHIN_A_STEP = ["alternating", "continual_propagation"]


def assert_near(found, expected, allowed, what):
    error = np.abs(found - expected)
    assert np.all(error <= allowed), f"{what}: off by {np.max(error):.3g}\n{found}\n{expected}"


class Judge:
    """`compared` counts the comparisons of each kind."""

    def __init__(self, result):
        self.spec, self.result = yaml.safe_load(result.attrs["spec"]), result
        self.network = Network(self.spec, result)
        self.learning = self.spec.get("learning")
        self.rows = result.sizes["pattern"]
        self.batch = min(self.learning["batch"], self.rows) if self.learning else 1
        self.steps_per_epoch = math.ceil(self.rows / self.batch)
        self.compared = Counter()

    def near(self, kind, found, expected, allowed, where):
        self.compared[kind] += 1
        assert_near(found, expected, allowed, f"{kind} at {where}")

    def phases(self, step, pattern):
        epoch = step // self.steps_per_epoch
        return [Phase(self.network, step, epoch, pattern, name) for name in phases_of(self.spec)]

    def judge(self):
        for phase in self.phases(0, self.rows - 1):
            self.energies(phase)
            self.held_values(phase)
            self.fields(phase)
            if self.can_follow(phase):
                self.motion(phase)
            else:
                self.inertia(phase)
        if self.learning and self.learning["rule"]["type"] not in WITHIN_A_STEP:
            self.updates()
        return self.compared

    def can_follow(self, phase):
        """A result has no bounds that were drawn, and no speeds."""
        has_mass = any(self.network.groups[root].get("mass") for root in phase.moving)
        return phase.moving and not has_mass and all(map(self.network.limits, phase.moving))

    def fields(self, phase):
        for time in phase.times[[0, -1]]:
            expected = self.network.with_fields(phase.seen(time), phase.values).v
            for name in self.spec["record"].get("observe", []):
                found = phase.recorded(name, "v", time)
                self.near("field", found, expected[name], VALUES, f"{phase.label}, {name}")

    def energies(self, phase):
        for time in phase.times[[0, -1]]:
            expected = self.network.energy(phase.seen(time), phase.values)
            found = phase.replay["trajectory_energy"].values[time]
            self.near("energy", found, expected, VALUES, phase.label)

    def held_values(self, phase):
        if phase.held_fields and not phase.is_at_rest:
            return
        network = self.network
        end = network.with_fields(phase.seen(phase.times[-1]), phase.values).v
        held = {name: rows for name, rows in phase.inputs.items() if name not in network.roots}
        held |= {n: phase.targets[n] for n, mode in phase.holds.items() if mode != "relaxing"}
        for name, expected in held.items():
            if phase.nudge and name in phase.targets:
                free = self.phases(0, self.rows - 1)[0]
                start = network.of(
                    name, network.with_fields(free.seen(free.times[-1]), free.values).v
                )
                expected = start + phase.nudge * (expected - start)
            self.near("held value", network.of(name, end), expected, VALUES, phase.label)

    def motion(self, phase):
        integrator = self.spec["dynamics"]["integrator"]
        if integrator["type"] in TABLEAUS:
            self.fixed_steps(phase, integrator)
        elif integrator["type"] == "verlet":
            self.stationary(phase, slice(1, -1), SLOPES)
        elif "dt" in integrator:
            self.first_interval(phase, integrator["dt"])
            rates, doubt = phase.unblocked(phase.state(phase.times[-1]))
            expected = max(np.abs(rate).max() for rate in rates.values())
            found = phase.replay["trajectory_residual"].values
            self.near("residual", found, expected, SLOPES + doubt, phase.label)
        elif phase.is_at_rest:
            self.stationary(phase, slice(None), 10 * SLOPES)

    def fixed_steps(self, phase, integrator):
        for time in np.unique(phase.times[[0, -2]]):
            before, after = phase.state(time), phase.state(time + 1)
            if self.spec["dynamics"]["tolerance"] and _are_equal(before, after):
                continue  # it may have stopped
            expected, doubt = phase.fixed_step(
                before, phase.time_of(time), integrator["type"], integrator["dt"]
            )
            for root, x in after.items():
                x = np.where(phase.is_held(root), expected[root], x)
                allowed = integrator["dt"] * (SLOPES + 4 * doubt)
                self.near("step", x, expected[root], allowed, f"{phase.label}, {root}")

    def inertia(self, phase):
        """The first fixed steps of a phase from rest, where no bound takes a speed away."""
        network, integrator = self.network, self.spec["dynamics"]["integrator"]
        masses = {root: network.groups[root].get("mass", 0) for root in phase.moving}
        is_known = not any(isinstance(mass, dict) for mass in masses.values())
        is_open = not any("bounds" in group for group in network.groups.values())
        is_plain = phase.name in (None, "free") and not phase.holds and is_known and is_open
        if not (masses and is_plain and integrator["type"] in TABLEAUS):
            return

        def rates(x, time):
            """`x` has the states and their speeds, by group."""
            pulled, doubt = phase.velocity({root: u for root, (u, _) in x.items()}, time)
            found = {}
            for root, (u, speed) in x.items():
                lag = np.reshape(masses[root], (-1, 1)) * value_of(
                    network.groups[root]["mobility"], u=u
                )
                found[root] = np.array(
                    [speed, (pulled[root] - speed) / lag] if lag.any() else [pulled[root], speed]
                )
            return found, doubt

        x = {root: np.array([u, 0 * u]) for root, u in phase.state(0).items()}
        allowed = 0
        for time in phase.times[1:4]:
            if self.spec["dynamics"]["tolerance"] and _are_equal(
                phase.state(time - 1), phase.state(time)
            ):
                return  # it may have stopped
            x, doubt = fixed_step(
                rates, x, phase.time_of(time - 1), integrator["type"], integrator["dt"]
            )
            allowed += SLOPES + 4 * doubt
            for root, u in phase.state(time).items():
                self.near("inertia", u, x[root][0], allowed, f"{phase.label}, {root}")

    def first_interval(self, phase, dt):
        """Against short fixed steps, whose own error shows in halving them."""
        start, after = phase.state(0), phase.state(1)
        if self.spec["dynamics"]["tolerance"] > 1e-6:
            return  # it may have stopped on the way
        coarse, fine = start, start
        for time in np.arange(4) * dt / 4:
            coarse, doubt = phase.fixed_step(coarse, time, "rk4", dt / 4)
            for later in (time, time + dt / 8):
                fine, _ = phase.fixed_step(fine, later, "rk4", dt / 8)
        unsure = max(np.abs(fine[root] - coarse[root]).max() for root in fine) + dt * doubt
        for root, x in after.items():
            x = np.where(phase.is_held(root), fine[root], x)
            self.near("interval", x, fine[root], MOTION + 4 * unsure, f"{phase.label}, {root}")

    def stationary(self, phase, points, allowed):
        rates, doubt = phase.unblocked(phase.state(phase.times[-1]))
        for root, rate in rates.items():
            self.near("rest", rate[points], 0, allowed + doubt, f"{phase.label}, {root}")

    def updates(self):
        network = self.network
        learned = [name for name, parameter in network.parameters.items() if parameter["learn"]]
        memory = {name: [0, 0] for name in learned}
        for step in range(min(3, self.result.sizes["step"])):
            first = step % self.steps_per_epoch * self.batch
            rows = range(first, min(first + self.batch, self.rows))
            patterns = [self.phases(step, row) for row in rows]
            self.metrics(step, patterns)
            is_exact = self.learning["rule"]["type"] == "recurrent_backprop"
            estimate = self.exact if is_exact else self.estimated
            estimates = [estimate(step, phases, learned) for phases in patterns]
            if None in estimates:
                return
            for name in learned:
                gradient, doubt = np.mean([each[name] for each in estimates], axis=0)
                kind = "stated update" if "update" in network.parameters[name] else "update"
                kind = "exact update" if is_exact else kind
                self.update(kind, name, step, gradient, doubt, memory[name])

    def estimated(self, step, phases, learned):
        """For one pattern: what each parameter hands to the optimizer, and its doubt."""
        network, found = self.network, {}
        if not all(phase.is_at_rest for phase in phases if phase.held_fields):
            return None  # only a balance shows the multiplier
        ends = {phase.name: (phase.seen_by_the_rule(), phase.values) for phase in phases}
        stored = {name: network.stored(name, step)[None] for name in learned}
        clock = network.clock(step, step // self.steps_per_epoch)
        for name in learned:
            gradient = np.zeros(stored[name].shape[1:])
            doubt = gradient + VALUES
            for phase in (phase for phase in phases if phase.weight):
                signal, unsure = network.signal(name, *ends[phase.name])
                gradient = gradient + phase.weight * signal
                doubt = doubt + abs(phase.weight) * (SLOPES + unsure)
            if "update" in network.parameters[name]:
                gradient = -stated_direction(network, name, ends, stored, clock, gradient)
            found[name] = gradient, doubt
        return found

    def exact(self, step, phases, learned):
        """Likewise, or None unless the network has come to a smooth rest."""
        (phase,), network = phases, self.network
        if (
            step
            or self.result["unconverged"][0]
            or not (phase.is_at_rest and self.can_follow(phase))
        ):
            return None
        if not 0 < self.spec["dynamics"]["tolerance"] <= 1e-8:
            return None  # the adjoint is only as good as this
        teachers = [term for term in network.terms if term.is_teacher]
        if any(term.forces for term in teachers):
            return None  # the manual does not say what the cost then is

        def cost(state, values):
            if teachers:
                return network.energy(replace(state, beta=1), values, teachers)
            return sum(self.loss(name, state, values) for name in state.targets)

        if gradients := exact_gradients(phase, learned, cost):
            return {name: (each, EXACT + 0 * each) for name, each in gradients.items()}
        return None

    def update(self, kind, name, step, gradient, doubt, memory):
        optimizer, parameter = self.learning["optimizer"], self.network.parameters[name]
        clock = self.network.clock(step, step // self.steps_per_epoch)
        gradient = gradient + optimizer["weight_decay"] * self.network.stored(name, step)
        rate = parameter.get("rate", optimizer["rate"])
        for owner in (optimizer, parameter):
            rate = rate * value_of(owner.get("schedule", 1), **clock)
        if optimizer["type"] == "sgd":
            memory[0] = change = optimizer["momentum"] * memory[0] + gradient
        else:
            beta1, beta2, epsilon = (optimizer[key] for key in ("beta1", "beta2", "epsilon"))
            memory[0] = beta1 * memory[0] + (1 - beta1) * gradient
            memory[1] = beta2 * memory[1] + (1 - beta2) * gradient**2
            size = np.sqrt(memory[1] / (1 - beta2 ** (step + 1))) + epsilon
            change, doubt = memory[0] / (1 - beta1 ** (step + 1)) / size, doubt / size
        expected = self.network.stored(name, step) - rate * change
        found = self.network.stored(name, step + 1)
        sides = parameter.get("bounds") or [None, None]
        if any(isinstance(side, dict) for side in sides):
            return  # a result does not have a bound that was drawn
        bounded = np.fmin(np.fmax(expected, np.array(sides[0], float)), np.array(sides[1], float))
        expected = np.where((found == 0) & (expected == 0), 0, bounded)  # an unused diagonal
        self.near(kind, found, expected, rate * doubt, f"step {step}, {name}")

    def metrics(self, step, patterns):
        expected = Counter()
        for phases in patterns:
            ends = [phase.end() for phase in phases]
            energies = [self.network.energy(end, phases[0].values) for end in ends]
            contrast = sum(p.weight * energy for p, energy in zip(phases, energies, strict=True))
            loss = sum(self.loss(name, ends[0], phases[0].values) for name in ends[0].targets)
            expected.update(energy=energies[0], contrast=contrast)
            expected.update({"loss": loss} if ends[0].targets else {})
            seen = self.network.with_fields(ends[0], phases[0].values).v
            for name in self.spec["record"].get("observe", []):
                if self.network.shape(name)[1:] == (1, 1):
                    expected[name] += seen[name].ravel() @ self.network.weights
        for name, total in expected.items():
            found = self.result[name].values[step]
            kind = "observed" if name in self.network.fields else name
            self.near(kind, found, total / len(patterns), 10 * VALUES, f"step {step}, {name}")

    def loss(self, name, state, values):
        network = self.network
        given = (self.learning.get("metrics") or self.spec.get("metrics") or {}).get("loss")
        teachers = [t for t in network.terms if t.groups == [name] and t.is_teacher]
        teachers = [term for term in teachers if not term.forces]
        kind = teachers[0].kind if teachers else None
        if kind in ("site", "cross_entropy") and not given:
            return network.energy(replace(state, beta=1), values, teachers)
        usual = COSINE_LOSS if kind == "cosine_teacher" else "(target - v)**2 / 2"
        names = {
            "v": network.of(name, network.with_fields(state, values).v),
            "target": state.targets[name],
        }
        return summed(given or usual, names).sum(-1) @ network.weights


def _are_equal(one, other):
    return all(np.array_equal(one[root], other[root]) for root in one)
