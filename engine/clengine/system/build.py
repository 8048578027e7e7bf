"""From a validated spec to a system and its numbers."""

from collections.abc import Iterator
from contextlib import contextmanager

from sympy import S

from clengine.errors import Fault, SpecError, within
from clengine.plugin.files import Files
from clengine.plugin.sources import Patterns
from clengine.plugin.terms import GroupTerm
from clengine.spec.faults import Conflict
from clengine.spec.load import Variant
from clengine.spec.schema import Spec
from clengine.spec.tree import located
from clengine.system.data import Prepared, load_data
from clengine.system.groups import group_of, subset_of, with_data, with_metrics
from clengine.system.parts import Learning, System, TimePath
from clengine.system.refusals import motion, networks, sizes, teaching
from clengine.system.setup import Ledger, Setup
from clengine.system.symbols import PATH_DT, SIMULATED_BETA, TOLERANCE, Axis
from clengine.system.terms import TermBuilder, instances


def build(variant: Variant, files: Files, first_seed: int, data: Prepared | None = None) -> Setup:
    """`data` stands in for that of the spec."""
    with located(variant.tree):
        networks.check_groups(variant.spec)
        sizes.check_sizes(variant.spec)
        data = data or load_data(variant, files)
        ledger = Ledger(files)
        setup = Setup(variant, _system(variant.spec, data.train, ledger, first_seed), ledger, data)
        for kinds in ((networks,), (teaching, motion, sizes)):  # the first cause many of the rest
            if faults := [fault for kind in kinds for fault in kind.faults(setup)]:
                raise Conflict.of(faults)
    return setup


def _system(spec: Spec, train: Patterns, ledger: Ledger, first_seed: int) -> System:
    ledger.numbers[TOLERANCE] = spec.tolerance
    ledger.numbers[SIMULATED_BETA] = spec.dynamics.beta
    temperature = ledger.number(("dynamics", "temperature"), spec.dynamics.temperature)
    path = None
    if spec.path:
        ledger.numbers[PATH_DT] = spec.path.dt
        path = TimePath(Axis("point", spec.path.points), PATH_DT, spec.path.ends)
    learning = _learning(spec, len(train), ledger)
    faults: list[Fault] = []
    groups = {}
    for name in (name for name, given in spec.groups.items() if not given.of):
        with _noting(faults, "groups", name):
            groups[name] = group_of(name, spec, path, ledger)
    if faults:
        raise SpecError.of(faults)
    groups = {
        name: with_data(
            subset_of(name, given, groups[given.of]) if given.of else groups[name], train
        )
        for name, given in spec.groups.items()
    }
    builder = TermBuilder(spec, ledger, groups, path, first_seed)
    terms, names = [], set()
    for key, entry in spec.energy.items():
        for name, members in instances(key, entry):
            with _noting(faults, "energy", key):
                if name in names:
                    raise SpecError(f"two terms are called {name!r}.")
                names.add(name)
                terms.append(builder.build(key, name, entry, members))
    if faults:
        raise SpecError.of(faults)
    teaching.check_teaching(spec, groups)
    for name, group in groups.items():
        if group.has_target and group.loss is None:
            groups[name] = with_metrics(group, GroupTerm.loss, GroupTerm.score)
        for owner, place in ((spec, ()), (spec.learning, ("learning",))):
            if group.has_target and owner and owner.metrics:
                with within(*place, "metrics"):
                    groups[name] = with_metrics(
                        groups[name], owner.metrics.loss, owner.metrics.score
                    )
    return System(
        spec.dtype,
        groups,
        tuple(term for term in terms if term),
        ledger.quantities,
        path,
        ledger.symbolic(spec.dynamics.flow, "dynamics", "flow"),
        ledger.symbolic(spec.dynamics.integrator, "dynamics", "integrator"),
        # At 0, each of these three gives other equations, so such members form a family apart.
        TOLERANCE if spec.tolerance else S.Zero,
        SIMULATED_BETA if spec.dynamics.beta else S.Zero,
        temperature if spec.dynamics.temperature else S.Zero,
        learning,
    )


def _learning(spec: Spec, patterns: int, ledger: Ledger) -> Learning | None:
    if spec.learning is None:
        return None
    place = ("learning", "optimizer")
    optimizer = ledger.symbolic(spec.learning.optimizer, *place)
    with within(*place):
        ledger.learning_rate = optimizer.rate * ledger.schedule(place, optimizer.schedule)
    # Neither the text of a schedule nor the length of a phase shapes the equations.
    rule = spec.learning.rule.model_copy(update={"duration": None})
    return Learning(
        ledger.symbolic(rule, "learning", "rule"),
        optimizer.model_copy(update={"schedule": None}),
        min(spec.learning.batch, patterns),
        spec.learning.rule.duration is not None,
        spec.learning.reset,
        ledger.number(("learning", "measurement_noise"), spec.learning.measurement_noise),
    )


@contextmanager
def _noting(faults: list[Fault], *place: str) -> Iterator[None]:
    """Collect faults instead of stopping, so that they are reported together."""
    try:
        with within(*place):
            yield
    except SpecError as error:
        faults += error.faults
