"""Integrators that draw discrete units."""

from clengine.plugin import MarkovChain, Sampler


class Gibbs(Sampler):
    """In each time unit, each free group in turn is drawn from its exact distribution.

    Groups are drawn in the order of the spec, and need `values`. The `temperature` is 1 by default.
    At 0, each unit takes the value with the lower energy.
    """

    def sweep(self, chain: MarkovChain) -> None:
        for group in chain.groups:
            chain.draw(group)
