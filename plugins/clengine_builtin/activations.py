"""Activations."""

from clengine.plugin import Activation


class Identity(Activation):
    """`v = x`."""

    function = "x"
    inverse = "v"
    integral = "v**2 / 2"


class Relu(Identity):
    """`v = max(x, 0)`."""

    function = "max(x, 0)"
    limits = (0, None)


class HardSigmoid(Identity):
    """`x` clipped to the range from 0 to 1."""

    function = "clip(x, 0, 1)"
    limits = (0, 1)


# The two integrals below are written in abs(x), so that saturated units overflow nowhere.


class Tanh(Activation):
    """`v = tanh(x)`."""

    function = "tanh(x)"
    inverse = "atanh(v)"
    integral = "log(2) - log1p(exp(-2 * abs(x))) - 2 * abs(x) * sigmoid(-2 * abs(x))"
    limits = (-1, 1)


class Sigmoid(Activation):
    """`v = 1 / (1 + exp(-x))`."""

    function = "sigmoid(x)"
    inverse = "log(v / (1 - v))"
    integral = "log(2) - log1p(exp(-abs(x))) - abs(x) * sigmoid(-abs(x))"
    limits = (0, 1)
