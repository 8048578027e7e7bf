"""The network of `specs.additive` in NumPy, for the scripts of several families."""

import numpy as np

from cases.specs import RATE

HEBB = np.array([-1.0, 1.0])
"""The weights of the free and the forced phase."""


class Additive:
    """The hidden units and the two outputs are one vector, so a force is one product."""

    def __init__(self, p):
        readout = p["readout_w"]
        self.into = p["drive_w"]
        self.w = np.block([[p["lateral_w"], readout], [readout.T, np.zeros((2, 2))]])
        self.b = np.r_[p["bias_hidden_b"], p["bias_output_b"]]
        self.rest = np.zeros(len(self.b))

    def drive(self, x):
        """Of one row of inputs, or of many."""
        drive = np.tile(self.b, (*x.shape[:-1], 1))
        drive[..., :-2] += x @ self.into
        return drive

    def free(self, drive):
        return lambda u: np.tanh(u) @ self.w + drive - u

    def forced(self, drive, y, beta=1.0):
        def velocity(u):
            v = np.tanh(u)
            force = v @ self.w + drive - u
            force[..., -2:] += beta * (y - v[..., -2:])
            return force

        return velocity

    def learn(self, x, v, weights=HEBB):
        """`v` has a row for each weight. So has `x`, unless one row serves all."""
        signed = RATE * weights[:, None] * v
        self.w += v.T @ signed
        np.fill_diagonal(self.w, 0)
        self.w[-2:, -2:] = 0
        total = signed.sum(axis=0)
        self.b += total
        self.into += np.outer(x, total[:-2]) if x.ndim == 1 else x.T @ signed[:, :-2]

    def parameters(self):
        return {
            "drive_w": self.into,
            "lateral_w": self.w[:-2, :-2],
            "readout_w": self.w[:-2, -2:],
            "bias_hidden_b": self.b[:-2],
            "bias_output_b": self.b[-2:],
        }


def epochs(step):
    """The script that calls `step(net, x, y)` for each pattern in turn."""

    def script(p, inputs, targets):
        net = Additive(p)
        while True:
            for x, y in zip(inputs, targets, strict=True):
                step(net, x, y)
            yield net.parameters()

    return script
