"""Activations."""

from clengine.plugin import Activation


class Identity(Activation):
    function = "x"
    inverse = "v"
    integral = "v**2 / 2"


class Relu(Identity):
    function = "max(x, 0)"
    limits = (0, None)


class HardSigmoid(Identity):
    function = "clip(x, 0, 1)"
    limits = (0, 1)


# The two integrals below are written in abs(x), so that saturated units overflow nowhere.


class Tanh(Activation):
    function = "tanh(x)"
    inverse = "atanh(v)"
    integral = "log(2) - log1p(exp(-2 * abs(x))) - 2 * abs(x) * sigmoid(-2 * abs(x))"
    limits = (-1, 1)


class Sigmoid(Activation):
    function = "sigmoid(x)"
    inverse = "log(v / (1 - v))"
    integral = "log(2) - log1p(exp(-abs(x))) - abs(x) * sigmoid(-abs(x))"
    limits = (0, 1)
