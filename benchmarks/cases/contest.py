"""One job, done by clengine and by a script."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

import clengine

Spec = dict[str, Any]
Arrays = Mapping[str, np.ndarray]
Work = Callable[[int], Arrays]
"""Does so many more units of work, and returns what is to be compared."""
Training = Callable[[Arrays, np.ndarray, np.ndarray], Iterator[Arrays]]
"""From parameters, inputs and targets, it yields the learned parameters after each epoch."""


@dataclass(frozen=True)
class Contest:
    ours: Work
    script: Work
    tolerance: float = 1e-6
    plans: bool = False
    """Whether each call of `ours` plans anew, as `clengine.run` does."""


def calls(ours: Callable[[], Arrays], script: Callable[[], Arrays], **options: Any) -> Contest:
    """A unit is one call."""

    def repeated(call: Callable[[], Arrays]) -> Work:
        def work(units: int) -> Arrays:
            for _ in range(units):
                arrays = call()
            return arrays

        return work

    return Contest(repeated(ours), repeated(script), **options)


def training(spec: Spec, script: Training, plugins: Iterable[Path] = (), **options: Any) -> Contest:
    """A unit is one epoch of `Network.train`. The changes of the parameters are compared."""
    net = clengine.Network(spec, plugins=plugins)
    first = parameters_of(net)
    (inputs,) = spec["data"]["inputs"].values()
    (targets,) = spec["data"].get("targets", {"none": ()}).values()
    rows = (np.asarray(each, spec.get("dtype", float)) for each in (inputs, targets))
    epochs = script(parameters_of(net), *rows)

    def changes(parameters: Arrays) -> Arrays:
        return {name: parameters[name] - first[name] for name in net.parameters.learned}

    def ours(units: int) -> Arrays:
        net.train(units)
        return changes(net.parameters)

    def theirs(units: int) -> Arrays:
        for _ in range(units):
            parameters = next(epochs)
        return changes(parameters)

    return Contest(ours, theirs, **options)


def parameters_of(net: clengine.Network) -> dict[str, np.ndarray]:
    return {name: np.array(net.parameters[name]) for name in net.parameters}
