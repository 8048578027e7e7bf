"""The steps of a live network. They run the kernel of `run`, and so give its numbers.

A step takes the network's arrays and returns new ones. It changes nothing by itself, so one that
fails, or that Ctrl-C breaks into, leaves the network as it was.
"""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from clengine.errors import RunError, SpecError
from clengine.job.cohorts import Cohort
from clengine.job.prepare import check_schedules
from clengine.network.arguments import Form, Rows, entry, is_finite
from clengine.network.parameters import Loader
from clengine.network.stopping import Referee
from clengine.plan.integration.verdicts import Trouble
from clengine.plan.routines.routine import Name
from clengine.plugin.sources import Patterns
from clengine.result.shards import Arrays, weights_in
from clengine.running.blame import advice_for, explain
from clengine.running.driver import Backend
from clengine.running.health import Health, serious
from clengine.running.observers import AT_ONCE
from clengine.running.singular import reason_for
from clengine.running.stopping import GOES_ON, Watch
from clengine.running.trainer import NO_STEPS, Learner, Trainer
from clengine.system.augmentation import MOVES
from clengine.system.data import encoded
from clengine.system.setup import Setup

REPORTED = ("contrast", "loss", "energy", "residual", "unconverged")
STEPS_AHEAD = 512
"""Schedules and random keys are computed for so many steps at a time."""
CHUNK_SECONDS = 0.5
"""Of `train`. Ctrl-C waits for the end of a chunk."""
FAILURES = {
    Trouble.NO_MINIMUM: "lost its minimum: the push away from the target is stronger than what "
    "holds the outputs. Use a smaller beta.",
}


def failure_text(cohort: Cohort, trouble: Trouble, drift: Arrays | None = None) -> str:
    """What follows "the relaxation" or "step 7" in a message."""
    if trouble >= Trouble.SINGULAR:
        return f"{_verb(trouble)}: {reason_for(cohort.setup, trouble, drift or {})}"
    return FAILURES.get(trouble) or f"{_verb(trouble)}. {advice_for(cohort, trouble)}"


def traced_failure_text(
    cohort: Cohort, backend: Backend, trouble: Trouble, arrays: Arrays, step: int, rows: Patterns
) -> str:
    """As `failure_text`, with the cause that a run would name. It goes through the step again."""
    if trouble in FAILURES:
        return FAILURES[trouble]
    weights, every = weights_in(arrays), np.arange(len(rows))
    return f"{_verb(trouble)} {explain(cohort, backend, trouble, weights, step, every, given=rows)}"


def _verb(trouble: Trouble) -> str:
    if trouble >= Trouble.SINGULAR:
        return "met a singular problem"
    return "had unstable steps" if trouble is Trouble.BAD_STEPS else "diverged"


class DataReader:
    """Reads the rows of a step, which must be for the groups that the spec's data is for."""

    def __init__(self, cohort: Cohort, forms: Mapping[str, Form]) -> None:
        self.forms, self.system = forms, cohort.system
        self.groups = {
            part: {name: _constant_row(cohort.setup, part, name) for name in groups}
            for part, groups in vars(cohort.setup.data.train).items()
        }
        """By part and group: its row, if the spec gives a single number for all rows."""

    def read(self, **given: Any) -> tuple[Arrays, int]:
        """The rows of `inputs`, `targets` and `initial` by port, and their number."""
        rows, found = Rows(self.forms), {}
        for part, groups in self.groups.items():
            if not groups and given[part] is None:
                continue
            own = rows.by_group(part, self.by_group(part, given[part]))
            for name in own:
                if name not in groups:
                    message = f"the spec's data has {part} for {list(groups)}, and not for this."
                    raise SpecError(message, entry(part, name))
            for name, constant in groups.items():
                values = own.get(name, constant)
                if values is None:
                    raise SpecError(f"the rows of {name!r} are missing.", part)
                is_held = part == "inputs" or (part == "targets" and self.system.groups[name].hold)
                if is_held and self.forms[name].needs_u:
                    self.forms[name].check_limits(values, part)
                found[f"{part}:{name}"] = values
        if rows.is_many:
            found = {name: rows.filled(values) for name, values in found.items()}
        return found, rows.count

    def patterns(self, **given: Any) -> Patterns:
        """The same rows as a data set."""
        found, _ = self.read(**given)
        return Patterns(
            **{
                part: {name: found[f"{part}:{name}"] for name in groups}
                for part, groups in self.groups.items()
            }
        )

    def by_group(self, part: str, given: Any) -> Any:
        """A bare array is for the only group that takes rows."""
        if isinstance(given, dict):
            return given
        if given is None:
            return {}
        open_groups = [name for name, constant in self.groups[part].items() if constant is None]
        if len(open_groups) == 1 and not isinstance(given, Mapping):
            return {open_groups[0]: given}
        return given


def _constant_row(setup: Setup, part: str, name: str) -> np.ndarray | None:
    constant = setup.data.encodings[part][name].constant
    if constant is None:
        return None
    one = encoded(Patterns(**{part: {name: constant}}), setup.data.encodings, setup.sizes)
    return getattr(one, part)[name]


def batch_for(cohort: Cohort, count: int) -> int:
    """The size of the kernel for so many rows: the spec's where it may be, or a power of two."""
    counts = cohort.counts
    if counts.batch // 2 < count <= counts.batch or count == counts.patterns % counts.batch:
        return counts.batch
    return 1 << (count - 1).bit_length()


def make_room(arrays: Arrays, learner: Learner) -> None:
    """Give the network the memory that a routine needs and that it does not have yet."""
    for name in learner.memory:
        zeros, known = learner.driver.read(name), arrays.get(name)
        if known is None:
            arrays[name] = zeros
        elif known.shape != zeros.shape and known.shape[1] < zeros.shape[1]:  # a larger batch
            arrays[name] = np.concatenate([known, zeros[:, known.shape[1] :]], axis=1)


class Stepper(Learner):
    """Runs one step at a time, on rows that its caller gives."""

    def __init__(self, cohort: Cohort, backend: Backend, name: Name, begun: int) -> None:
        super().__init__(cohort, backend, name, begun)
        self.loader = Loader(self.driver)
        self.is_sound = True
        """Whether its last step was. One that failed may have left NaN in the kernel's padding."""
        self.largest = float(np.finfo(cohort.system.dtype).max)
        self.bind_records(np.zeros(1, int), NO_STEPS, NO_STEPS)
        self.bind_moves(np.zeros((len(MOVES), 1, cohort.counts.batch), int))  # images stay plain
        self._metric_ports = [f"out:{name}" for name in self.metric_names]
        self.target_ports = [port for port in self.driver.ports if port.startswith("targets ")]
        """Of `update`."""
        self._ahead, self._clock = range(0), dict[str, np.ndarray]()
        self._count, self._shares = 0, np.empty(0)

    def run(
        self, arrays: Arrays, step: int, data: Arrays, count: int, training_rows: Any = None
    ) -> Arrays:
        """The new value of each state port, after a step on `count` rows of `data`."""
        self.loader.load(arrays)
        self._bind_clock(step)
        if count != self._count or training_rows is not None:
            self._bind_rows(count, training_rows)
        self.driver.offer(data)
        self.is_sound = False
        self.driver.run()
        state = self.state()
        self.loader.loaded.update(state)
        return state

    def outcome(self) -> tuple[dict[str, float], Trouble]:
        """The metrics of the last step, and how its phases ended."""
        if self.cohort.counts.batch == 1:
            values = [self.driver.read(name).item() for name in self._metric_ports]
            found = dict(zip(self.metric_names, values, strict=True))
        else:
            found = self._over_batch()
        trouble = found.pop("trouble")
        if trouble <= Trouble.ADRIFT and not math.isfinite(sum(found[n] for n in REPORTED)):
            trouble = Trouble.DIVERGED
        return found, Trouble(int(trouble)) if trouble else Trouble.NONE

    def accept(self, state: Arrays, step: int, result: Any = None) -> None:
        """Raise `RunError` with this `result`, unless all that the step has left is finite."""
        for name, values in state.items():
            if not is_finite(values, self.largest):
                what = name.partition(":")[2]
                message = f"step {step:,} gives {what} no finite value. Nothing was learned."
                raise RunError(message, result)
        self.is_sound = True

    def _over_batch(self) -> dict[str, float]:
        """As `Learner.metrics` has them, in fewer calls of NumPy."""
        rows = np.concatenate([self.driver.read(name) for name in self._metric_ports])
        by_name = dict(zip(self.metric_names, rows.tolist(), strict=True))
        with np.errstate(all="ignore"):
            means = (rows * self._shares).sum(axis=-1, dtype=float).tolist()
        found = dict(zip(self.metric_names, means, strict=True))
        found["residual"], found["trouble"] = max(by_name["residual"]), max(by_name["trouble"])
        found["unconverged"] = sum(by_name["unconverged"][: self._count])
        if found["trouble"] == Trouble.BAD_STEPS and Trouble.NO_MINIMUM not in by_name["trouble"]:
            is_rare = not serious(np.array(by_name["trouble"][: self._count]))
            found["trouble"] = Trouble.ADRIFT if is_rare else Trouble.BAD_STEPS
        return found

    def _bind_clock(self, step: int) -> None:
        if step not in self._ahead:
            steps = np.arange(step, step + STEPS_AHEAD)
            try:
                check_schedules(self.cohort, steps)
            except SpecError:  # only the step that is taken need be sound
                steps = steps[:1]
                check_schedules(self.cohort, steps)
            self._clock = {
                name: np.moveaxis(values.reshape(*values.shape[:-1], len(steps), -1), -2, 0)
                for name, values in self.clock(steps).items()
            }
            self._ahead = range(step, step + len(steps))
        for name, by_step in self._clock.items():
            self.driver.bind(name, by_step[step - self._ahead.start])

    def _bind_rows(self, count: int, training_rows: Any) -> None:
        """A short batch is filled with repeats, as in a run."""
        slots = np.arange(self.cohort.counts.batch)
        rows, self._shares = np.minimum(slots, count - 1), (slots < count) / count
        places = rows if training_rows is None else training_rows[rows]
        self._count = 0
        self.bind_batches(rows[None, None], self._shares[None], places[None, None])
        self._count = count


@dataclass(frozen=True)
class Progress:
    """What a chunk of steps has led to."""

    done: int
    state: Arrays
    metrics: Arrays
    """By step."""
    watched: Arrays
    """Those of the `Watch`, under `learning.stop`."""
    has_stopped: bool = False


def train(
    trainer: Trainer, arrays: Arrays, stop: int, referee: Referee | None, watched: Arrays
) -> Iterator[Progress]:
    """Chunk by chunk. After a failure it gives the steps before it, and then raises `RunError`."""
    counts, length = trainer.cohort.counts, 1
    epochs = -(-(stop - trainer.done) // counts.steps_per_epoch)
    health = Health(replace(trainer.cohort, counts=replace(counts, epochs=epochs)), {})
    trainer.driver.offer(arrays)
    state = {name: arrays[name] for name in trainer.state_ports}
    watch = Watch(trainer.cohort, watched) if referee else None

    def progress(done: int, state: Arrays, metrics: Arrays, has_stopped: bool = False) -> Progress:
        by_step = {name: values[0, : done - first] for name, values in metrics.items()}
        return Progress(done, state, by_step, dict(watch.arrays) if watch else {}, has_stopped)

    first = trainer.done
    if referee and watch and not watched:
        has_stopped = referee.at_start(watch, first, weights_in(state))
        yield progress(first, state, {}, has_stopped)
        if has_stopped:
            return
    while trainer.done < stop:
        first, begun = trainer.done, time.perf_counter()
        last = min(stop, first + length, first + max(1, AT_ONCE // 4 // counts.batch))
        last = min(last, referee.end_of_chunk(watch, first)) if referee and watch else last
        check_schedules(trainer.cohort, np.arange(first, last))
        chunk = trainer.advance(last, watch.epoch_ends(first, last) if watch else NO_STEPS)
        metrics = chunk.metrics
        failures = health.failures(first, metrics, np.ones(1, bool))
        before, state = state, trainer.state()
        step = failures[0].step if failures else last
        if referee and watch:
            end = referee.after(watch, first, metrics["loss"][:, : step - first], chunk.weights)
            if end != GOES_ON:
                state = state if end == last else _last_sound(trainer, before, first, end)[1]
                yield progress(end, state, metrics, has_stopped=True)
                return
        if failures or not _are_finite(state):
            sound, state = _last_sound(trainer, before, first, step)
            yield progress(sound, state, metrics)
            if sound < step:
                reason = "gives a parameter no finite value. The rate may be too large."
            elif failures[0].blown_up:
                reason = f"has blown up. The {failures[0].blown_up}, so the rate may be too large."
            else:
                reason = failure_text(trainer.cohort, failures[0].trouble)
            raise RunError(f"step {sound:,} {reason} The network stands before that step.")
        yield progress(last, state, metrics)
        pace = CHUNK_SECONDS / (time.perf_counter() - begun)
        length = int(np.clip((last - first) * pace, 1, 32 * length))


def _last_sound(trainer: Trainer, state: Arrays, first: int, step: int) -> tuple[int, Arrays]:
    """From the `state` at `first` again, to `step`, or to the one before if that has spoilt it."""
    for stop in (step, step - 1):
        if stop <= first:
            break
        again = Trainer(trainer.cohort, trainer.backend, state, first, trainer.begun)
        again.advance(stop)
        if _are_finite(reached := again.state()):
            return stop, reached
    return first, state


def _are_finite(state: Arrays) -> bool:
    return all(np.isfinite(values).all() for values in state.values())
