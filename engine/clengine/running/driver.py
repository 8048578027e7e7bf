"""The one way to a kernel. Sweeps, the live network and the analysis functions all go through it.

A kernel checks no index, so the driver sees to it that none can be out of bounds: a call is made
only if every port is bound, has its type and shape, and has the rows that the call will touch.

    driver = Driver(cohort, backend, routine)      # binds the numbers, fixed arrays and tables
    driver.bind_parameters(weights)
    driver.bind("count:patterns", np.array(4))
    driver.run()                                   # PortError: 'rows' is not bound

Arrays come and go with their axes in the spec's order, whatever order a kernel keeps them in.
"""

import logging
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from clengine.backend import base as backends
from clengine.backend.base import Backend as Backend
from clengine.errors import unknown
from clengine.formula.indices import Edges
from clengine.job.cohorts import Cohort
from clengine.plan.ir.ports import Port, Role
from clengine.plan.routines.routine import Routine
from clengine.plugin.dynamics import External
from clengine.plugin.sources import Patterns
from clengine.result.shards import Arrays
from clengine.system.streams import uniforms

log = logging.getLogger("clengine")
load_backend = backends.load


class PortError(Exception):
    """A routine and its caller disagree. That is a mistake in clengine, not in a spec."""


class Driver:
    """Runs one routine for so many `copies` of a cohort, each of which may have its own weights."""

    def __init__(
        self,
        cohort: Cohort,
        backend: Backend,
        routine: Routine,
        copies: int = 1,
        usual_copies: int = 1,
    ) -> None:
        self.routine, self.ports, self.copies = routine, routine.ports, copies
        self.members = copies * len(cohort.members)
        self._executable = backend.executable(
            routine, cohort.system.dtype, self.members, cohort.side_by_side(usual_copies)
        )
        self._unbound = set(self.names(Role.INPUT) + self.names(Role.STATE))
        self._forms: dict[str, tuple[tuple[int, ...], np.dtype]] = {}
        """The shape and dtype that a port last accepted, if its values need no look either."""
        self._rows: dict[str, int] = {}
        self._largest: dict[str, int] = {}
        """The largest value in each port that selects rows."""
        self._is_checked = False
        self.kept: dict[str, Any] = {}
        """What a reader has worked out from the graph, and keeps for the next call."""
        self._bind_constants(cohort)

    def names(self, role: Role) -> list[str]:
        return [name for name, port in self.ports.items() if port.role is role]

    def bind(self, name: str, array: np.ndarray) -> None:
        """Copy an array in. If the port is by member, it has one entry for each, or one for all."""
        port = self._accept(name, array)
        self._executable.write(name, array.swapaxes(-1, -2) if port.is_transposed else array)

    def offer(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Bind those that the routine has a port for. Planning drops what a spec does not need."""
        for name, array in arrays.items():
            if name in self.ports:
                self.bind(name, array)

    def bind_parameters(self, values: Mapping[str, np.ndarray]) -> None:
        """By their names in the result, and by member."""
        self.offer({f"array:{name}": array for name, array in values.items()})

    def bind_data(self, patterns: Patterns) -> None:
        """A data set that stays as it is. It is not copied where that can be avoided."""
        for name, rows in by_port(patterns).items():
            if name in self.ports:
                self._accept(name, rows)
                self._executable.attach(name, rows)

    def clear(self, name: str, rows: int = 0) -> None:
        """Bind zeros, in so many rows if the port has rows."""
        self._bindable(name)
        self._executable.reserve(name, rows)
        self._forms.pop(name, None)
        self._note(name, rows, 0)

    def run(self) -> None:
        if not self._is_checked:
            self._check_and_reserve()
        self._executable.run()

    def read(self, name: str) -> np.ndarray:
        """A copy, by member."""
        port = self._port(name)
        array = self._executable.read(name)
        return array.swapaxes(-1, -2) if port.is_transposed else array

    def read_all(self, names: Iterable[str]) -> Arrays:
        return {name: self.read(name) for name in names}

    def _bind_constants(self, cohort: Cohort) -> None:
        """All that learning leaves alone."""
        by_member = {}
        for number in cohort.setup.bindings.numbers:
            if (name := f"number:{number.name}") in self.ports:
                by_member[name] = cohort.each([s.bindings.numbers[number] for s, _ in cohort.parts])
        for quantity in cohort.system.quantities.values():
            if (name := f"array:{quantity.name}") in self.ports and not quantity.learn:
                by_member[name] = cohort.drawn(quantity.name)
        for name, values in by_member.items():
            self.bind(name, np.concatenate([values] * self.copies))
        self._bind_tables(cohort.graphs)
        counts = cohort.counts
        self.offer({"steps:dynamics": np.array(counts.dynamics_steps)})
        self.offer({"steps:rule": np.array(counts.rule_steps)})

    def _bind_tables(self, graphs: list[Edges]) -> None:
        makers = {n: make for n, make in self.routine.tables.items() if n in self.ports}
        # Graph by graph, as the tables of one graph are made together.
        made = [{name: make(edges) for name, make in makers.items()} for edges in graphs]
        for name in makers:
            tables = [each[name] for each in made]
            if all(table is tables[0] for table in tables):
                tables = tables[:1]
            for table in tables:
                self._accept(name, table)
            self._executable.write_tables(name, tables * self.copies if tables[1:] else tables)

    def _port(self, name: str) -> Port:
        if name not in self.ports:
            raise self._error(unknown("port", name, self.ports))
        return self.ports[name]

    def _bindable(self, name: str) -> Port:
        port = self._port(name)
        if port.role is Role.OUTPUT:
            raise self._error(f"{name!r} is an output, and cannot be bound.")
        return port

    def _accept(self, name: str, array: np.ndarray) -> Port:
        form = array.shape, array.dtype
        if self._forms.get(name) == form:
            return self.ports[name]
        port = self._bindable(name)
        rows, largest = self._checked_rows(name, port, array), 0
        if port.selects_rows:
            if not port.is_guard and array.min(initial=0) < 0:
                raise self._error(f"{name!r} selects rows, and has the value {array.min()}.")
            largest = int(array.max(initial=-1))
        else:
            self._forms[name] = form
        self._note(name, rows, largest)
        return port

    def _checked_rows(self, name: str, port: Port, array: np.ndarray) -> int:
        """How many rows an array has, once it is known to have the port's type and shape."""
        kinds = "iu" if port.buffer.kind == "index" else "fiub"
        if array.dtype.kind not in kinds:
            raise self._error(f"{name!r} is of the kind {port.buffer.kind}, not {array.dtype}.")
        found, wanted = list(array.shape), list(port.buffer.shape)
        if port.is_transposed:
            wanted[-2:] = wanted[-1], wanted[-2]
        if port.is_by_member:
            members = found.pop(0) if found else 0
            if members not in (1, self.members):
                raise self._error(f"{name!r} is for {self.members} members, not {members}.")
        if port.has_rows and found:
            wanted[0] = found[0]
        if found != wanted:
            raise self._error(f"{name!r} has the shape {tuple(wanted)}, not {tuple(found)}.")
        return found[0] if port.has_rows else 0

    def _note(self, name: str, rows: int, largest: int) -> None:
        self._unbound.discard(name)
        if (self._rows.get(name), self._largest.get(name)) != (rows, largest):
            self._rows[name], self._largest[name] = rows, largest
            self._is_checked = False

    def _check_and_reserve(self) -> None:
        if self._unbound:
            raise self._error(f"{min(self._unbound)!r} is not bound.")
        for name, port in self.ports.items():
            if not port.accesses:
                continue
            needed, rows = port.rows_needed(self._largest), self._rows.get(name, 0)
            if port.role is Role.OUTPUT and rows != needed:
                self._executable.reserve(name, needed)
                self._rows[name] = needed
            elif rows < needed:
                raise self._error(f"{name!r} has {rows} rows, and this call needs {needed}.")
        self._is_checked = True

    def _error(self, message: str) -> PortError:
        return PortError(f"in the routine {self.routine.name!r}: {message}")


def backend_for(name: str, cohorts: Iterable[Cohort]) -> str:
    """The backend that is asked for, unless only numpy can run these cohorts."""
    backends.check_name(name)
    if name != "numpy" and any(isinstance(c.system.integrator, External) for c in cohorts):
        log.warning("The integrator is Python code, so this runs on the numpy backend.")
        return "numpy"
    return name


def by_port(patterns: Patterns) -> Arrays:
    return {
        f"{part}:{group}": rows
        for part, groups in vars(patterns).items()
        for group, rows in groups.items()
    }


def noise_keys(seeds: np.ndarray, purpose: str, first: int, count: int) -> Arrays:
    """The keys of the random draws in some presentations: two words of 32 bits for each."""
    keys = {}
    for name in ("key0", "key1"):
        words = uniforms(seeds, (purpose, name), count, first) * 2**32
        keys[name] = words.astype(np.uint32).view(np.int32)
    return keys
