"""Activations."""

from clengine.plugin import Activation


class Identity(Activation):
    """A linear unit: `v = x`, where `x = gain * u`."""

    function = "x"
    inverse = "v"
    integral = "v**2 / 2"


class Relu(Identity):
    """A rectified linear unit: `v = max(x, 0)`."""

    function = "max(x, 0)"
    limits = (0, None)


class HardSigmoid(Identity):
    """A clipped unit: `v = clip(x, 0, 1)`."""

    function = "clip(x, 0, 1)"
    limits = (0, 1)


# The two integrals below are written in abs(x), so that saturated units overflow nowhere.


class Tanh(Activation):
    """The hyperbolic tangent: `v = tanh(x)`."""

    function = "tanh(x)"
    inverse = "atanh(v)"
    integral = "log(2) - log1p(exp(-2 * abs(x))) - 2 * abs(x) * sigmoid(-2 * abs(x))"
    limits = (-1, 1)


class Sigmoid(Activation):
    """The logistic function: `v = 1 / (1 + exp(-x))`."""

    function = "sigmoid(x)"
    inverse = "log(v / (1 - v))"
    integral = "log(2) - log1p(exp(-abs(x))) - abs(x) * sigmoid(-abs(x))"
    limits = (0, 1)
