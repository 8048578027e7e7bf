"""Relaxing a live network, and its Hessian. Nothing here changes a weight.

Each way of holding groups has a kernel of its own, which is planned when it is first asked for.
The values, the masks, β and the duration are only arguments of that kernel.
"""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from clengine.errors import SpecError
from clengine.job.cohorts import Cohort
from clengine.network.arguments import Form, Rows, blank, check_real, entry
from clengine.network.measured import MeasuredState, Pending
from clengine.network.parameters import Loader
from clengine.network.state import ENERGY, TROUBLE, State
from clengine.plan.integration.verdicts import Trouble
from clengine.plan.routines.live import FORCE_PART, PARTS, U_PART, V_PART, Request
from clengine.plugin.dynamics import Solver
from clengine.result.shards import Arrays
from clengine.running.driver import Backend, Driver, noise_keys
from clengine.running.hessian import read_hessian
from clengine.running.observers import MOST_PATTERNS, usual_patterns
from clengine.system.parts import System
from clengine.system.refusals import motion, networks
from clengine.system.refusals.fields import why_not_held
from clengine.system.refusals.sizes import MOST_STEPS
from clengine.system.symbols import BETA


@dataclass(slots=True)
class Call:
    """The arguments of a relaxation, once they are checked. Arrays are by group, then by row."""

    rows: Rows
    held: Arrays
    targets: Arrays
    beta: float
    steps: int
    """Of the integrator."""
    initial: Arrays
    start: Arrays
    """The parts of a state."""
    with_forces: bool


class _Kernel:
    """A driver for one request, which remembers what it has been given."""

    def __init__(self, cohort: Cohort, driver: Driver) -> None:
        self.cohort, self.driver, self.loader = cohort, driver, Loader(driver)
        self.has_schedules = any(name.startswith("schedule:") for name in driver.ports)
        self._settings: tuple = ()
        self._step: int | None = None

    def load(self, arrays: Arrays, step: int) -> None:
        self.loader.load(arrays)
        if self.has_schedules and step != self._step:
            schedules = self.cohort.schedules(np.array([step]))
            self.driver.offer({f"schedule:{name}": values for name, values in schedules})
            self._step = step

    def set(self, count: int, beta: float, steps: int) -> None:
        if self._settings != (count, beta, steps):
            self._settings = ()
            self.driver.offer({"count:patterns": np.array(count), "rows": np.arange(count)[None]})
            self.driver.offer({"beta": np.array([beta]), "steps:dynamics": np.array(steps)})
            self._settings = count, beta, steps


class Relaxer:
    def __init__(self, cohort: Cohort, backend: Backend, forms: Mapping[str, Form]) -> None:
        self.cohort, self.backend, self.forms = cohort, backend, forms
        self.system = cohort.system
        self.roots = [
            name for name, form in forms.items() if form.root == name and not form.is_field
        ]
        self.fields = [name for name, form in forms.items() if form.is_field]
        heavy = (self.system.groups[name] for name in self.roots)
        self.speeds = {g.speed_key: forms[g.name].shape for g in heavy if g.mass is not None}
        teachers = (term for term in self.system.terms if term.formula.has(BETA))
        self.taught = {term.groups[0] for term in teachers}
        self.taught |= {name for name, group in self.system.groups.items() if group.hold}
        self._kernels: dict[tuple, _Kernel] = {}
        self._pending = Pending()
        self._outputs = {n: f"out:state:{n}" for n in (*self.roots, *self.fields, *self.speeds)}

    def call_of(
        self, held: Any, targets: Any, beta: Any, start: Any, duration: Any, with_forces: bool
    ) -> Call:
        rows = Rows(self.forms)
        held = rows.by_group("held", held, masks=True)
        for name, values in held.items():
            if self.forms[name].needs_u or name in rows.masked:
                self.forms[name].check_limits(values, "held")
        targets = self._targets(rows, targets, beta)
        initial, parts = {}, {}
        if isinstance(start, State):
            parts = self.parts_of("start", start, rows)
        elif start is not None:
            initial = rows.by_group("start", start)
            for name in initial.keys() & self.fields:
                raise SpecError("a field has no state to start from.", entry("start", name))
        steps = self._steps(duration, beta)
        return Call(rows, held, targets, beta, steps, initial, parts, with_forces)

    def measured(self, v: Any, targets: Any, beta: Any, arrays: Arrays, step: int) -> State:
        rows = Rows(self.forms)
        given, targets = rows.by_group("v", v), self._targets(rows, targets, beta)
        for name, values in given.items():
            if self.forms[name].needs_u or not self.system.groups[name].is_input:
                self.forms[name].check_limits(values, "v")
        whole, parts = rows.by_root("v", given), self._at_rest(rows.count)
        for name in self.roots:
            if name not in given and (name not in whole or np.isnan(whole[name]).any()):
                message = f"a state has a value for every unit, and some of {name!r} have none."
                raise SpecError(message, "v")
            parts[name] = blank((rows.count, PARTS, *self.forms[name].shape))
            parts[name][:, V_PART] = whole[name]
        for name, values in targets.items():
            targets[name] = rows.filled(values)
        compute = partial(self._unmoved, rows, parts, targets, beta, dict(arrays), step)
        state = MeasuredState(self.forms, parts, rows.is_many, targets, beta, compute)
        if beta and self._is_clamped(targets):
            state.computed()  # a clamp on held units is refused now
        else:
            self._pending.add(state)
        return state

    def _unmoved(
        self, rows: Rows, parts: Arrays, targets: Arrays, beta: float, arrays: Arrays, step: int
    ) -> State:
        """A relaxation of no length from these activities, which holds the spec's inputs."""
        held = {
            name: parts[form.root][:, V_PART][form.place]
            for name, form in self.forms.items()
            if self.system.groups[name].is_input and not form.is_field
        }
        return self.relax(Call(rows, held, targets, beta, 0, {}, parts, True), arrays, step, 0)

    def _is_clamped(self, targets: Arrays) -> bool:
        return any(self.system.groups[name].hold for name in targets)

    def parts_for_rule(self, argument: str, state: Any, rows: Rows) -> Arrays:
        """A measured state need not be computed, unless a clamp or a held field has a part."""
        is_own = isinstance(state, MeasuredState) and state.forms is self.forms
        if not is_own or self.fields or (state.beta and self._is_clamped(state.targets)):
            return self.parts_of(argument, state, rows)
        if state.is_many:
            rows.note(argument, len(state.given[self.roots[0]]))
        return state.given

    def parts_of(self, argument: str, state: Any, rows: Rows) -> Arrays:
        """Of a state that is given as an argument."""
        if not isinstance(state, State):
            message = f"expected what 'relax' or 'state' returns, not {state!r:.60}."
            raise SpecError(message, argument)
        if state.forms is not self.forms and _shapes(state.forms) != _shapes(self.forms):
            raise SpecError("this is the state of a network with other groups.", argument)
        if max(state.summary[:, TROUBLE].tolist()) > Trouble.ADRIFT:
            raise SpecError("the relaxation that gave this state has failed.", argument)
        if state.is_many:
            rows.note(argument, len(state.summary))
        return self._at_rest(len(state.summary)) | state.parts

    def _at_rest(self, count: int) -> Arrays:
        if not self.speeds:
            return {}
        return {key: np.zeros((count, *shape)) for key, shape in self.speeds.items()}

    def relax(self, call: Call, arrays: Arrays, step: int, first_draw: int) -> State:
        """A row that fails is NaN. Each row has a random draw of its own, from `first_draw` on."""
        rows = call.rows
        held = rows.by_root("held", call.held)
        kernel = self._kernel(call, held)
        kernel.load(arrays, step)
        data = {}
        for name, values in held.items():
            port = f"inputs:{name}"
            data[port if port in kernel.driver.ports else f"held:{name}"] = values
        if call.targets or call.initial or call.start:
            roles = {"targets": call.targets, "initial": call.initial, "start": call.start}
            for role, given in roles.items():
                data |= {f"{role}:{name}": rows.filled(values) for name, values in given.items()}
        if rows.count <= MOST_PATTERNS:
            parts, summary = self._run(kernel, call, data, rows.count, first_draw)
        else:
            parts, summary = self._run_in_portions(kernel, call, data, first_draw)
        state = State(self.forms, parts, summary, rows.is_many, {}, call.beta)
        for name, values in call.targets.items():
            state.targets[name] = rows.filled(values)
        if _has_failures(summary):
            state.drift = self._drift(parts, summary)
            _blank_failures(parts, summary)
        return state

    def _drift(self, parts: Arrays, summary: np.ndarray) -> Arrays | None:
        troubles = summary[:, TROUBLE].tolist()
        if Trouble.SINGULAR not in troubles:
            return None
        row = troubles.index(Trouble.SINGULAR)
        return {name: parts[name][row, FORCE_PART].copy() for name in self.roots}

    def hessian(self, state: Any, arrays: Arrays, step: int) -> Any:
        from scipy import sparse

        parts = self.parts_of("state", state, Rows(self.forms))
        if len(state.summary) > 1:
            raise SpecError("a Hessian is of one row. Choose it, as in state[0].", "state")
        free = {name: self._is_free(name, state) for name in self.roots}
        free = {name: is_free for name, is_free in free.items() if is_free.any()}
        if not free:
            return sparse.csr_array((0, 0), dtype=self.system.dtype)
        targets = frozenset(state.targets if state.beta else ())
        request = Request(frozenset(self.roots).difference(free), targets=targets)
        if ("hessian", request) not in self._kernels:
            routine = self.cohort.family.live_routine("hessian", request)
            driver = Driver(self.cohort, self.backend, routine)
            self._kernels["hessian", request] = _Kernel(self.cohort, driver)
        kernel = self._kernels["hessian", request]
        kernel.load(arrays, step)
        kernel.set(1, state.beta, 0)
        kernel.driver.offer({f"state:{name}": values for name, values in parts.items()})
        kernel.driver.offer({f"targets:{name}": state.targets[name] for name in targets})
        kernel.driver.run()
        return read_hessian(kernel.driver, free)

    def _is_free(self, name: str, state: State) -> np.ndarray:
        is_free = ~np.isnan(state.parts[name][0, U_PART])
        if state.beta and name in state.targets and self.system.groups[name].hold:
            is_free[...] = False  # under a soft or relaxing clamp it has a u, and yet is held
        if path := self.system.path:
            is_free[path.fixed_points] = False
        return is_free

    def _targets(self, rows: Rows, given: Any, beta: Any) -> Arrays:
        """Copies, as a state keeps them."""
        check_real("beta", beta)
        targets = {}
        if given is not None:
            targets = {name: each.copy() for name, each in rows.by_group("targets", given).items()}
        if not beta:
            return targets
        if not targets:
            raise SpecError("a teacher needs 'targets'.", "beta")
        for name, values in targets.items():
            if name not in self.taught:
                message = f"{name!r} has no teacher in the spec's energy. To nudge it, hold it."
                raise SpecError(message, entry("targets", name))
            if self.system.groups[name].hold and self.forms[name].needs_u:
                self.forms[name].check_limits(values, "targets")
        return targets

    def _steps(self, duration: Any, beta: float) -> int:
        counts = self.cohort.counts
        if duration is None:
            return counts.rule_steps if beta else counts.dynamics_steps
        check_real("duration", duration)
        if duration and _marches(self.system):
            raise SpecError("a motion from rest lasts as long as its path.", "duration")
        if duration and not 0.5 < duration / counts.dt <= MOST_STEPS:
            steps = f"{duration / counts.dt:.3g} steps of {counts.dt}"
            raise SpecError(f"this is {steps}. It must be 0 to {MOST_STEPS:,}.", "duration")
        return round(duration / counts.dt)

    def _kernel(self, call: Call, held: Arrays) -> _Kernel:
        targets = tuple(call.targets) if call.beta else ()
        names = tuple(call.held), tuple(call.rows.masked), targets, tuple(call.initial)
        usual = usual_patterns(call.rows.count)
        key = names, not call.start, call.steps > 0, call.with_forces, usual
        if (kernel := self._kernels.get(key)) is None:
            unmasked = frozenset(call.held).difference(call.rows.masked)
            whole = unmasked.intersection(self.roots + self.fields)
            request = Request(
                held=whole,
                partly_held=frozenset(held) - whole,
                rows_share_masks=usual > 1 and not call.rows.masked,
                targets=frozenset(targets),
                initial=frozenset(call.initial),
                continues=bool(call.start),
                moves=call.steps > 0,
                with_forces=call.with_forces,
            )
            self._check(request, call.held, unmasked)
            routine = self.cohort.family.live_routine("relax", request, usual)
            driver = Driver(self.cohort, self.backend, routine)
            kernel = self._kernels[key] = _Kernel(self.cohort, driver)
        return kernel

    def _check(self, request: Request, held: Iterable[str], unmasked: frozenset[str]) -> None:
        """What a spec with these inputs would be refused for, and what has no meaning."""
        for name in request.initial:
            if self.forms[name].root in request.held:
                raise SpecError(f"{name!r} is held, so it has no start.", entry("start", name))
        for target in request.targets:
            for name in held:
                if self.system.groups[target].hold and self._overlap(target, name):
                    message = f"the clamp on {target!r} holds some of these units too."
                    raise SpecError(message, entry("held", name))
        if request.moves and request.partly_held and _marches(self.system):
            raise SpecError("a motion from rest can hold only whole groups.", "held")
        system = replace(request, held=unmasked).applied_to(self.system)
        for name in sorted(set(held).intersection(self.fields)):
            if reason := why_not_held(system, name):
                raise SpecError(f"this holds the field {name!r}. {reason}", entry("held", name))
        if not system.free or (request.continues and not request.moves):
            return
        setup = replace(self.cohort.setup, system=replace(system, terms=self.system.terms))
        if faults := [*networks.of_moving_groups(setup), *motion.faults(setup)]:
            free = ", ".join(repr(group.name) for group in system.free)
            message = f"this leaves {free} free, and the spec does not allow that: {faults[0]}"
            raise SpecError(message, "held")

    def _overlap(self, one: str, other: str) -> bool:
        first, second = self.system.groups[one], self.system.groups[other]
        if self.forms[one].root != self.forms[other].root:
            return False
        return not (first.root and second.root) or not set(first.units).isdisjoint(second.units)

    def _run(
        self, kernel: _Kernel, call: Call, data: Arrays, count: int, first_draw: int
    ) -> tuple[Arrays, np.ndarray]:
        driver = kernel.driver
        kernel.set(count, call.beta, call.steps)
        driver.offer(data)
        if "key0" in driver.ports:
            driver.offer(noise_keys(self.cohort.seeds, "frozen", first_draw, count))
        driver.run()
        parts = {}
        for name, port in self._outputs.items():
            parts[name] = driver.read(port)[0]
        return parts, driver.read("out:summary")[0]

    def _run_in_portions(
        self, kernel: _Kernel, call: Call, data: Arrays, first_draw: int
    ) -> tuple[Arrays, np.ndarray]:
        """The array backends keep all that they compute for all rows of a call."""
        found = []
        for first in range(0, call.rows.count, MOST_PATTERNS):
            some = {name: rows[first : first + MOST_PATTERNS] for name, rows in data.items()}
            count = min(MOST_PATTERNS, call.rows.count - first)
            found.append(self._run(kernel, call, some, count, first_draw + first))
        parts = {name: np.concatenate([each[name] for each, _ in found]) for name in found[0][0]}
        return parts, np.concatenate([summary for _, summary in found])


def _shapes(forms: Mapping[str, Form]) -> dict[str, tuple[int, ...]]:
    return {name: form.shape for name, form in forms.items()}


def _marches(system: System) -> bool:
    return isinstance(system.integrator, Solver) and system.integrator.marches


def _has_failures(summary: np.ndarray) -> bool:
    """A state without a finite energy has failed too, however it was reached."""
    if len(summary) == 1:  # plain numbers are several times as fast
        (row,) = summary.tolist()
        return not (row[TROUBLE] <= Trouble.ADRIFT and math.isfinite(row[ENERGY]))
    is_sound = summary[:, TROUBLE].max() <= Trouble.ADRIFT
    return not (is_sound and np.isfinite(summary[:, ENERGY]).all())


def _blank_failures(parts: Arrays, summary: np.ndarray) -> None:
    is_known = summary[:, TROUBLE] > Trouble.ADRIFT
    has_failed = is_known | ~np.isfinite(summary[:, [ENERGY, TROUBLE]]).all(axis=1)
    summary[has_failed & ~is_known, TROUBLE] = Trouble.DIVERGED
    summary[has_failed, ENERGY] = np.nan
    for values in parts.values():
        values[has_failed] = np.nan
