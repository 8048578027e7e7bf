"""What discrete units, samplers and averages cannot be combined with."""

from collections.abc import Iterator

import numpy as np

from clengine.errors import Fault
from clengine.formula.evaluate import evaluate
from clengine.plugin.dynamics import Sampler
from clengine.plugin.learning import ContinuousRule
from clengine.system.data import place_of
from clengine.system.refusals.sizes import usable_memory
from clengine.system.setup import Setup
from clengine.system.symbols import TIME

MOST_TIMES_CHECKED = 10**6


def faults(setup: Setup) -> Iterator[Fault]:
    is_sampled = isinstance(setup.system.integrator, Sampler)
    yield from _sampler(setup) if is_sampled else _without_sampler(setup)
    yield from _data(setup)
    yield from _average(setup)


def _without_sampler(setup: Setup) -> Iterator[Fault]:
    name = setup.system.integrator.type
    for group in setup.system.free:
        if group.values:
            yield Fault(
                f"these units have only two values, and {name} moves units continuously. Use the "
                "integrator gibbs. At temperature 0 it descends.",
                ("groups", group.name, "values"),
            )
    if isinstance(setup.spec.dynamics.temperature, str):
        yield Fault("only under gibbs may this be a formula.", ("dynamics", "temperature"))


def _sampler(setup: Setup) -> Iterator[Fault]:
    system, learning, name = setup.system, setup.system.learning, setup.system.integrator.type
    for group in system.free:
        if not group.values:
            message = f"{name} draws discrete units. Give this group 'values', such as [0, 1]."
            yield Fault(message, ("groups", group.name))
    for group in system.groups.values():
        if group.hold and system.keeps_state(group.hold):
            yield Fault("a discrete unit cannot have a soft clamp.", ("groups", group.name))
    if system.path:
        yield Fault(f"{name} draws states, not paths.", ("path",))
    if system.has_forces:
        message = f"{name} draws by the energy, and a network with a stated force has none."
        yield Fault(message, ("dynamics", "integrator"))
    if learning and (learning.rule.is_exact or learning.records_angles):
        yield Fault(
            "the exact gradient is that of a stationary state, and discrete units have none.",
            ("learning", "rule") if learning.rule.is_exact else ("record", "gradient_angle"),
        )
    if isinstance(setup.spec.dynamics.temperature, str):
        yield from _annealing(setup)


def _annealing(setup: Setup) -> Iterator[Fault]:
    spec = setup.spec
    longest = max(spec.dynamics.duration, (spec.learning and spec.learning.rule.duration) or 0)
    times = np.linspace(1, round(longest), min(round(longest), MOST_TIMES_CHECKED))
    with np.errstate(all="ignore"):
        values = evaluate(setup.system.temperature, {TIME: times}) + 0 * times
    is_wrong = ~((values > -1e-9) & np.isfinite(values))
    if is_wrong.any():
        value, time = values[is_wrong][0], times[is_wrong][0]
        message = f"this is {value:.3g} at t = {time:g}. It must be a number from 0 up."
        yield Fault(message, ("dynamics", "temperature"))


def _data(setup: Setup) -> Iterator[Fault]:
    for label, patterns in setup.data.sets.items():
        for part, by_group in vars(patterns).items():
            for name, rows in by_group.items():
                if stranger := setup.system.groups[name].stranger_in(rows):
                    message = f"{stranger} A 'data.transform' such as x > 0.5 can make it so."
                    yield Fault(message, ("data", *place_of(label), part, name))


def _average(setup: Setup) -> Iterator[Fault]:
    spec, place = setup.spec, ("dynamics", "average")
    if not (spec.learning and setup.system.sample_axes):
        return
    rule = spec.learning.rule
    shortest = min(spec.dynamics.duration, rule.duration or np.inf)
    if spec.dynamics.average > shortest:
        yield Fault(f"this is longer than a phase, which lasts {shortest:g}.", place)
    if isinstance(rule, ContinuousRule) or any(p.continual or p.backward for p in rule.phases()):
        yield Fault(f"the rule {rule.type} does not learn from the ends of phases.", place)
    size = sum(group.axis.size * group.width for group in setup.system.free)
    size *= len(rule.phases()) * spec.learning.batch * setup.system.sample_axes[0].size
    if (needed := 32 * size * (spec.path.points if spec.path else 1)) > usable_memory():
        yield Fault(f"the states of so many steps need {needed / 1e9:.3g} GB of memory.", place)
    if rule.is_exact or spec.record.gradient_angle is not None:
        yield Fault("the exact gradient is that of a stationary state, not of a mean.", place)
