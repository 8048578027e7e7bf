"""Each integrator, under the contrastive rule. The size is that of `specs.additive`."""

import numpy as np
from scipy.integrate import RK45

from cases.additive import epochs
from cases.contest import training
from cases.specs import CLAMP, DESCENT, additive
from cases.steps import euler, heun, rk4


def contrastive(integrate):
    def step(net, x, y):
        drive = net.drive(x)
        ends = [integrate(flow, net.rest) for flow in (net.free(drive), net.forced(drive, y))]
        net.learn(x, np.tanh(ends))

    return epochs(step)


def runge_kutta(n):
    return training(additive(n), contrastive(rk4))


def forward_euler(n):
    return training(additive(n, dynamics__integrator="euler"), contrastive(euler))


def heun_with_clamp(n):
    def step(net, x, y):
        drive = net.drive(x)
        among, held = net.w[:-2, :-2], drive[:-2] + y @ net.w[-2:, :-2]
        free = heun(net.free(drive), net.rest)
        clamped = heun(lambda u: np.tanh(u) @ among + held - u, net.rest[:-2])
        net.learn(x, np.array([np.tanh(free), np.append(np.tanh(clamped), y)]))

    spec = additive(n, dynamics__integrator="heun", energy__teacher=CLAMP)
    return training(spec, epochs(step))


def dormand_prince(duration, tolerance):
    """SciPy's pair of orders 5 and 4, with the same error allowed in a step as clengine's."""

    def integrate(velocity, u):
        solver = RK45(lambda _, u: velocity(u), 0, u, duration, rtol=1e-6, atol=1e-9)
        while solver.status == "running" and np.abs(solver.f).max() > tolerance:
            solver.step()
        return solver.y

    return integrate


def tsit5(n):
    spec = additive(n, dynamics__integrator="tsit5")
    return training(spec, contrastive(dormand_prince(2, 0)), tolerance=1e-4)


def defaults(n):
    """No `dynamics` at all: `auto`, until the phase has settled."""
    spec = additive(n, dynamics=None)
    return training(spec, contrastive(dormand_prince(100, 1e-8)), tolerance=1e-3)


def descent(n):
    """Units within a group move one by one, so the script cannot be vectorised over them."""

    def step(net, x, y):
        drive, v = net.drive(x), np.zeros((2, n + 2))
        v[1, -2:] = y
        for _ in range(DESCENT["duration"]):
            for i in range(n):
                v[:, i] = np.tanh(v @ net.w[i] + drive[i])
            v[0, -2:] = np.tanh(net.w[-2:] @ v[0] + drive[-2:])
        net.learn(x, v)

    return training(additive(n, dynamics=DESCENT, energy__teacher=CLAMP), epochs(step))


CASES = {
    "rk4, contrastive": (runge_kutta, 5, 300),
    "euler": (forward_euler, 5, 300),
    "heun, clamp": (heun_with_clamp, 5, 300),
    "tsit5": (tsit5, 5, 300),
    "auto, until settled": (defaults, 5, 300),
    "block_descent within a group": (descent, 5, 300),
}
