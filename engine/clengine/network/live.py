"""`Network`: the weights, the rule's memory and the step count, and what can be done with them.

Those three are all its state. Kernels only hold copies, so whatever a call does, or fails to do,
the next one starts from the arrays that are kept here.
"""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from clengine.errors import RunError, SpecError, unknown
from clengine.job.cohorts import Cohort
from clengine.network import learning, scoring
from clengine.network.arguments import Form, Rows, check_real, check_whole, entry
from clengine.network.learning import REPORTED, DataReader, Stepper, failure_text
from clengine.network.origin import Origin
from clengine.network.parameters import Parameters
from clengine.network.relaxing import Relaxer
from clengine.network.state import TROUBLE, State
from clengine.network.stopping import Referee
from clengine.plan.integration.verdicts import Trouble
from clengine.plan.routines.routine import Name
from clengine.plan.routines.training import SCALE
from clengine.plugin.learning import ContinuousRule, Rule
from clengine.plugin.sources import Data, Patterns
from clengine.restoring.opening import Labels
from clengine.result.shards import Arrays, weights_in
from clengine.result.windows import OBSERVED
from clengine.running import misses
from clengine.running.driver import backend_for, load_backend
from clengine.running.stopping import EPOCH_SUM, Watch
from clengine.running.trainer import Trainer
from clengine.spec.load import Settings
from clengine.system.data import encoded
from clengine.system.refusals.sizes import MOST_PRESENTATIONS

if TYPE_CHECKING:
    import xarray as xr
    from scipy.sparse import csr_array

log = logging.getLogger("clengine")
ByGroup = Mapping[str, Any]
ADRIFT = (
    "A relaxation ended far from settled, with a residual of {:.2g}. Raise the duration, or set "
    "dynamics.tolerance to 0 if it is not meant to settle."
)


class Network:
    """One network, in your own loop.

        net = Network("specs/allostery.yaml")
        free = net.relax({"ground": [0], "sources": x})
        net.parameters["pipes_g"][3] = 0
        net.step({"sources": x}, {"targets": y})

    An array for a group is one row or many, of activities: the spec's `transform` is not applied
    (see `encode`). Bad input raises `SpecError`, and a relaxation that fails `RunError`. Neither
    changes the network.
    """

    def __init__(
        self,
        source: Any,
        *,
        at: Labels = (),
        set: Settings = (),
        plugins: Iterable[object] = (),
        backend: str | None = None,
        sources: Any = None,
        threads: int | None = None,
    ) -> None:
        """`source` is a spec or a result, as a path or an object.

        Of a result, `at` names a member of its sweep and perhaps a `step`, or is "best". `sources`
        has files and large arrays that it cannot find. The backend is by default the result's, or
        numba. `threads` limits the cores that it uses.
        """
        is_origin = isinstance(source, Origin)
        origin = source if is_origin else Origin.of(source, at, set, plugins, sources)
        cohort, member = origin.cohort, origin.member
        backend = backend or (member.result.attrs["backend"] if member else "numba")
        self._backend = load_backend(backend_for(backend, [cohort]), threads)
        self._origin, self._steps = origin, origin.steps
        self._begun = origin.steps
        """The step at which the memory of the rule and the optimizer was 0."""
        self._draws = 0
        """How many rows `relax` has had, each with a random draw of its own."""
        self._has_warned = False
        self._arrays: Arrays = {}
        """By port: the learned and the edited parameters, and the memory."""
        self._fixed: dict[str, np.ndarray] = {}
        """The fixed parameters that have been edited."""
        self._trainer: Trainer | None = None
        self._referee: Referee | None = None
        self._watched: Arrays = {}
        """What `learning.stop` has seen in `train`. It is replaced, and never changed."""
        self._has_stopped = False
        self._reported: dict[str, str] = {}
        """The metrics that a step has, each with its name in a kernel's output."""
        self._forms = {
            name: Form(cohort.setup, name)
            for name, group in cohort.system.groups.items()
            if not group.is_hidden
        }
        self._use(cohort)
        learned = {
            quantity.name: cohort.drawn(quantity.name)[0] for quantity in cohort.system.learned
        }
        for name, values in (learned | origin.weights).items():
            self._set_parameter(name, np.array(values, cohort.system.dtype))
        self._parameters = Parameters(cohort, self._arrays, self._set_parameter)

    @property
    def parameters(self) -> Parameters:
        """NumPy arrays with the names and axes of the result, which may be edited in place."""
        return self._parameters

    @property
    def steps(self) -> int:
        """How many steps it has learned. Schedules stand at this step."""
        return self._steps

    @property
    def has_stopped(self) -> bool:
        """Whether `learning.stop` ended the last `train`."""
        return self._has_stopped

    @property
    def data(self) -> Data:
        """The spec's rows as the network sees them, such as `data.train.inputs[group]`."""
        self._load_rows()
        data = self._cohort.setup.data
        sets = {name: _read_only(rows) for name, rows in data.sets.items()}
        return Data(sets["train"], sets.get("test"), validation=sets.get("validation"))

    def relax(
        self,
        held: ByGroup,
        targets: ByGroup | None = None,
        beta: float = 0,
        start: State | ByGroup | None = None,
        duration: float | None = None,
        *,
        forces: bool = True,
        check: bool = True,
    ) -> State:
        """Hold the groups in `held` at these activities, and let all other units settle.

        Of a masked array, the masked units are free. At a `beta` other than 0, the teachers of the
        groups in `targets` act. `start` is an earlier state, or the first `u` of some groups.
        `duration` stands in for the spec's, and at 0 nothing moves. Without `forces`, these are
        NaN. Without `check`, a row that fails is NaN, and nothing is raised or logged.
        """
        self._parameters.take_edits()
        call = self._relaxer.call_of(held, targets, beta, start, duration, forces)
        state = self._relaxer.relax(call, self._arrays, self._steps, self._draws)
        if call.steps:
            self._draws += call.rows.count
        if check:
            self._check_state(state, "the relaxation", is_meant_to_settle=duration is None)
        return state

    def state(self, v: ByGroup, targets: ByGroup | None = None, beta: float = 0) -> State:
        """The state with these activities, such as those measured on a device. Nothing moves.

        Every unit needs a value. The spec's inputs count as held. The energy and the forces are
        those at the present weights, and are computed when the state is first read.
        """
        self._parameters.take_edits()
        return self._relaxer.measured(v, targets, beta, self._arrays, self._steps)

    def hessian(self, state: State) -> csr_array:
        """d²E/dv² in the free units of one state: group by group, in the order of each `v`."""
        self._parameters.take_edits()
        return self._relaxer.hessian(state, self._arrays, self._steps)

    def step(
        self, inputs: Any = None, targets: Any = None, *, initial: Any = None, patterns: Any = None
    ) -> dict[str, float]:
        """One step of the spec's rule on these rows. Returns its metrics, from before the update.

        The arguments are by group, as in the spec's `data`, or bare arrays where only one group
        takes rows. Under `reset: pattern`, `patterns` tells which training rows they are.
        """
        self._check_length(1)
        stepper, state = self._stepped("train", inputs, targets, initial, patterns)
        metrics, trouble = stepper.outcome()
        if trouble > Trouble.ADRIFT:
            rows = self._reader.patterns(inputs=inputs, targets=targets, initial=initial)
            reason = learning.traced_failure_text(
                self._cohort, self._backend, trouble, self._arrays, self._steps, rows
            )
            raise RunError(f"step {self._steps:,} {reason} Nothing was learned.")
        metrics = self._reported_metrics(metrics, trouble)
        stepper.accept(state, self._steps)
        self._advance(state, self._steps + 1)
        return metrics

    def gradient(
        self,
        inputs: Any = None,
        targets: Any = None,
        *,
        initial: Any = None,
        patterns: Any = None,
        scale: float | None = None,
    ) -> dict[str, np.ndarray]:
        """What `step` would hand to the optimizer, by learned parameter. Nothing changes.

        `scale` multiplies the rule's β or nudge. A random sign is then averaged over.
        """
        if isinstance(self._rule(), ContinuousRule):
            raise SpecError("this rule learns during one unbroken motion, and has no gradient.")
        if scale is not None:
            check_real("scale", scale)
            if scale <= 0:
                raise SpecError(f"expected a number above 0, not {scale!r}.", "scale")
        stepper, state = self._stepped(
            "gradient" if scale is None else "estimate", inputs, targets, initial, patterns, scale
        )
        found = {name: state[f"gradient:{name}"][0, ...] for name in self._parameters.learned}
        metrics, trouble = stepper.outcome()
        if trouble > Trouble.ADRIFT:
            reason = failure_text(self._cohort, trouble)
            raise RunError(f"a phase of step {self._steps:,} {reason} Nothing was learned.", found)
        self._reported_metrics(metrics, trouble)
        stepper.accept(state, self._steps, found)
        return found

    def update(self, **states: State) -> None:
        """One step from given states, by the names of the rule's phases, with no relaxation."""
        self._check_length(1)
        self._parameters.take_edits()
        if (names := tuple(states)) not in self._phases:
            self._phases[names] = self._checked_phases(states)
        rows, data = Rows(self._forms), {}
        for name in self._phases[names]:
            state = states[name]
            for group, parts in self._relaxer.parts_for_rule(name, state, rows).items():
                data[f"state {name}:{group}"] = parts
            for group, values in state.targets.items():
                data[f"targets {name}:{group}"] = values
        stepper = self._stepper("update", rows.count)
        for port in stepper.target_ports:
            if port not in data:
                phase, _, group = port.removeprefix("targets ").partition(":")
                raise SpecError(f"the rule needs this state's 'targets' for {group!r}.", phase)
        if rows.is_many:
            data = {port: rows.filled(values) for port, values in data.items()}
        arrays = stepper.run(self._arrays, self._steps, data, rows.count)
        stepper.accept(arrays, self._steps)
        self._advance(arrays, self._steps + 1)

    def train(self, epochs: int | None = None, *, steps: int | None = None) -> Arrays:
        """Go on with the spec's own data, by default for its `epochs`. Returns each step's metrics.

        It ends where `learning.stop` would end a run. After a failure or Ctrl-C, the network has
        done the steps that `steps` tells of.
        """
        self._rule()
        if epochs is not None and steps is not None:
            raise SpecError("give either 'epochs' or 'steps'.")
        counts = self._cohort.counts
        if steps is None:
            epochs = counts.epochs if epochs is None else epochs
            check_whole("epochs", epochs, 0, int(MOST_PRESENTATIONS))
            steps = epochs * counts.steps_per_epoch
        check_whole("steps", steps, 0, int(MOST_PRESENTATIONS))
        self._check_length(int(steps))
        self._parameters.take_edits()
        self._load_rows()
        if self._referee is None and self._cohort.stop:
            self._referee = Referee(self._cohort, self._backend)
        if self._trainer is None:
            self._trainer = Trainer(self._cohort, self._backend, {}, begun=self._begun)
            learning.make_room(self._arrays, self._trainer)
        # A trainer that has failed is not used again, as NaN may be left in its padding.
        trainer, self._trainer = self._trainer, None
        first = trainer.done = self._steps
        tally = np.zeros((1, 4))
        found: dict[str, list[np.ndarray]] = {name: [np.empty(0)] for name in self._reported}
        stop, self._has_stopped = self._steps + int(steps), False
        for progress in learning.train(trainer, self._arrays, stop, self._referee, self._watched):
            self._advance(progress.state, progress.done)
            self._watched, self._has_stopped = progress.watched, progress.has_stopped
            if not progress.metrics:
                continue
            for name, chunks in found.items():
                chunks.append(progress.metrics[self._reported[name]])
            troubles = (progress.metrics[name][None] for name in ("adrift", "misses", "residual"))
            misses.count(tally, 0, *troubles)
        self._trainer = None if self._has_stopped else trainer  # it may have failed further on
        tally[:, misses.SHOWN] = counts.shown(self._steps) - counts.shown(first)
        if note := misses.described(tally, [self._cohort], np.ones(1, bool)):
            self._warn(note)
        return {name: np.concatenate(chunks) for name, chunks in found.items()}

    def score(
        self,
        inputs: Any = None,
        targets: Any = None,
        *,
        initial: Any = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """The mean loss and contrast on these rows, or on the training set. Nothing changes.

        There is an accuracy too, if the targets are classes. `parameters` has several values of
        some learned parameters, along a first axis. Each score is then an array, with NaN where
        the relaxations fail.
        """
        return self._judged(scoring.scores, inputs, targets, initial, parameters)

    def cost(
        self,
        inputs: Any = None,
        targets: Any = None,
        *,
        initial: Any = None,
        parameters: Mapping[str, Any] | None = None,
    ) -> dict[str, Any]:
        """As `score`, for what a weak push descends, with the worst `residual` of the free phase.

        That `cost` is the teachers' energy at the free state, or the loss if they have none.
        """
        return self._judged(scoring.costs, inputs, targets, initial, parameters)

    def encode(self, inputs: Any = None, targets: Any = None) -> tuple[Arrays, Arrays]:
        """Rows of data as activities, by the spec's classes and `transform`. Both are by group."""
        encodings, given = self._cohort.setup.data.encodings, {}
        for part, rows in (("inputs", inputs), ("targets", targets)):
            by_group = self._reader.by_group(part, rows)
            if not isinstance(by_group, Mapping):
                raise SpecError(f"expected a dict for {list(encodings.get(part, ()))}.", part)
            for name in by_group.keys() - encodings.get(part, {}).keys():
                raise SpecError(unknown(f"group with {part}", name, encodings.get(part, ())), part)
            given[part] = {name: np.atleast_1d(values) for name, values in by_group.items()}
        found = encoded(Patterns(**given), encodings, self._cohort.setup.sizes)
        return found.inputs, found.targets

    def result(self) -> xr.Dataset:
        """A result with the weights reached, for `from`, `predict`, `Network` or `to_netcdf`."""
        self._parameters.take_edits()
        weights = weights_in(self._arrays)
        learned = {name: weights[name][0] for name in self._parameters.learned}
        best = Watch(self._cohort, self._watched).news() if self._watched else []
        return self._origin.result(self._fixed, learned, self._steps, self._backend.name, best)

    def copy(self) -> Network:
        """Another network that goes on exactly as this one would. They share their kernels."""
        self._parameters.take_edits()
        twin = object.__new__(type(self))
        vars(twin).update(vars(self), _arrays=dict(self._arrays), _fixed=dict(self._fixed))
        twin._use(self._cohort)
        twin._parameters = Parameters(self._cohort, twin._arrays, twin._set_parameter)
        return twin

    __copy__ = copy

    def __deepcopy__(self, memo: dict) -> Network:
        return self.copy()

    def __reduce__(self) -> Any:
        raise TypeError("a Network holds machine code, and cannot be pickled. Keep its result().")

    def __repr__(self) -> str:
        own = (g for g in self._cohort.system.groups.values() if not g.field)
        groups = ", ".join(f"{group.name}: {group.axis.size}" for group in own)
        name = self._cohort.setup.spec.name
        return f"<Network {name} ({groups}) after {self._steps:,} steps, on {self._backend.name}>"

    def _use(self, cohort: Cohort) -> None:
        self._cohort = cohort
        self._relaxer = Relaxer(cohort, self._backend, self._forms)
        self._reader = DataReader(cohort, self._forms)
        self._steppers: dict[tuple[str, int], Stepper] = {}
        self._trainer = self._referee = None
        self._phases: dict[tuple[str, ...], list[str]] = {}
        """By the keywords of a call of `update`: the phases whose states the rule reads."""
        self._learned = {quantity.name for quantity in cohort.system.learned}
        has_targets = bool(cohort.setup.data.train.targets)
        self._reported = {name: name for name in REPORTED if has_targets or name != "loss"}
        self._reported |= {name: OBSERVED + name for name in cohort.system.metrics}

    def _set_parameter(self, name: str, values: np.ndarray) -> None:
        """The array is kept, so nothing may change it."""
        if name not in self._learned:
            self._set_fixed(name, values)
        self._arrays[f"array:{name}"] = values[None]

    def _set_fixed(self, name: str, values: np.ndarray) -> None:
        system, source = self._cohort.system, self._cohort.setup.bindings.parameters[name]
        allowed = source.tied(source.clipped(values[None], self._cohort.seeds))
        if not np.allclose(allowed, values, rtol=np.sqrt(system.epsilon), atol=0):
            message = "this parameter is fixed, and must stay within its bounds."
            raise SpecError(message, entry("parameters", name))
        if name not in system.quantities:  # it was one number, and compiled in as such
            self._rebuild(self._fixed | {name: values})
        elif name not in self._fixed:  # a state that is yet to be computed needs the spec's value
            self._relaxer = Relaxer(self._cohort, self._backend, self._forms)
        self._fixed[name] = values

    def _load_rows(self) -> None:
        """Those of a result are read only once they are needed."""
        if self._cohort.setup.data.is_outline:
            self._origin = self._origin.with_rows()
            self._rebuild(self._fixed)

    def _rebuild(self, fixed: dict[str, np.ndarray]) -> None:
        (cohort,) = self._origin.job(fixed).cohorts
        if cohort.system == self._cohort.system:
            cohort = replace(cohort, family=self._cohort.family)  # and so its kernels
        self._use(cohort)

    def _advance(self, state: Arrays, steps: int) -> None:
        self._arrays.update(state)
        self._steps = steps
        # `train` has the loss of its own steps only, so it passes over an epoch that has others.
        if EPOCH_SUM in self._watched:
            self._watched = {n: each for n, each in self._watched.items() if n != EPOCH_SUM}
        self._parameters.show_updates()

    def _check_state(self, state: State, subject: str, is_meant_to_settle: bool) -> None:
        troubles = state.summary[:, TROUBLE].tolist()
        if not (worst := max(troubles)):
            return
        if worst > Trouble.ADRIFT:
            if state.is_many:
                others = int(state.failed.sum()) - 1
                subject += f" of row {troubles.index(worst)}"
                subject += f", like that of {others:,} other(s)," if others else ""
            reason = failure_text(self._cohort, Trouble(int(worst)), state.drift)
            raise RunError(f"{subject} {reason}", state)
        if worst == Trouble.ADRIFT and is_meant_to_settle:
            self._warn(ADRIFT.format(np.max(state.residual)))

    def _warn(self, text: str) -> None:
        if not self._has_warned:
            log.warning("%s This network warns only once.", text)
            self._has_warned = True

    def _rule(self) -> Rule:
        if not (declared := self._cohort.setup.spec.learning):
            raise SpecError("this spec has no 'learning', and so no rule.")
        return declared.rule

    def _check_length(self, steps: int) -> None:
        """Past its end, a schedule such as a cosine would silently rise again."""
        last = self._cohort.counts.steps
        if self._steps + steps <= last or not self._cohort.system.learning:
            return
        for place in self._cohort.setup.bindings.schedules_by_length():
            raise SpecError(
                f"this reads 'steps' or 'epochs', so it ends after {last:,} steps, and the network "
                f"would come to {self._steps + steps:,}. Set more 'learning.epochs'.",
                *place,
            )

    def _stepper(self, name: Name, count: int) -> Stepper:
        key = name, learning.batch_for(self._cohort, count)
        if key not in self._steppers or not self._steppers[key].is_sound:
            if isinstance(self._rule(), ContinuousRule) and count > 1:
                raise SpecError("a continuous rule sees one row at a time.", "inputs")
            if self._origin.member and name in ("train", "update"):
                self._origin.member.check_has_bounds()
            stepper = Stepper(self._cohort.with_batch(key[1]), self._backend, name, self._begun)
            learning.make_room(self._arrays, stepper)
            self._steppers[key] = stepper
        return self._steppers[key]

    def _stepped(
        self,
        name: Name,
        inputs: Any,
        targets: Any,
        initial: Any,
        patterns: Any,
        scale: float | None = None,
    ) -> tuple[Stepper, Arrays]:
        self._rule()
        self._parameters.take_edits()
        data, count = self._reader.read(inputs=inputs, targets=targets, initial=initial)
        stepper = self._stepper(name, count)
        if scale is not None:
            data[f"number:{SCALE.name}"] = np.array([scale])
        rows = self._training_rows(stepper, patterns, count)
        return stepper, stepper.run(self._arrays, self._steps, data, count, rows)

    def _training_rows(self, stepper: Stepper, given: Any, count: int) -> np.ndarray | None:
        if stepper.learning.reset != "pattern":
            if given is not None:
                raise SpecError("this applies only under 'reset: pattern'.", "patterns")
            return None
        rows, known = np.ravel(given), self._cohort.counts.patterns
        if (
            rows.dtype.kind not in "iu"
            or len(rows) != count
            or not 0 <= rows.min() <= rows.max() < known
        ):
            raise SpecError(
                "under 'reset: pattern' each row starts where it last ended. Say which training "
                f"rows these {count} are, by numbers from 0 to {known - 1}.",
                "patterns",
            )
        return rows

    def _reported_metrics(self, metrics: dict[str, float], trouble: Trouble) -> dict[str, float]:
        if trouble:
            self._warn(ADRIFT.format(metrics["residual"]))
        return {name: metrics[key] for name, key in self._reported.items()}

    def _checked_phases(self, states: Mapping[str, State]) -> list[str]:
        """Those whose states the rule reads."""
        rule = self._rule()
        phases = rule.phases()
        if isinstance(rule, ContinuousRule) or any(phase.continual for phase in phases):
            raise SpecError("this rule learns along a motion, and not from the ends of phases.")
        for name in states.keys() - {phase.name for phase in phases}:
            raise SpecError(unknown("phase", name, [phase.name for phase in phases]), name)
        stated = (each.update for each in self._cohort.system.learned if each.update)
        named = {name for update in stated for name in update.phases}
        needed = [phase.name for phase in phases if phase.weight != 0 or phase.name in named]
        if any(name not in states for name in needed):
            call = ", ".join(f"{name}=..." for name in needed)
            raise SpecError(f"this rule compares several phases. Write update({call}).")
        return needed

    def _judged(
        self, judge: Callable[..., Arrays], inputs: Any, targets: Any, initial: Any, stack: Any
    ) -> dict[str, Any]:
        self._rule()
        self._parameters.take_edits()
        if inputs is None and targets is None and initial is None:
            self._load_rows()
            patterns = self._cohort.setup.data.train
        else:
            patterns = self._reader.patterns(inputs=inputs, targets=targets, initial=initial)
        found = judge(self._cohort, self._backend, patterns, self._arrays, self._steps, stack)
        if stack is not None:
            return found
        numbers = {name: float(values[0]) for name, values in found.items()}
        if np.isnan(list(numbers.values())).any():
            raise RunError("the relaxations of these rows fail. 'relax' tells how.", numbers)
        return numbers


def _read_only(patterns: Patterns) -> Patterns:
    """A kernel may have a copy of a data set, which an edit would not reach."""
    return patterns.mapped(lambda _, __, rows: np.broadcast_to(rows, rows.shape))
