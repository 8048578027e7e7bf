"""What a run will execute: the statements of its routines, and their kernels."""

from collections.abc import Iterator

from clengine.checking import Checked
from clengine.errors import SpecError, Worded
from clengine.plan.ir.listing import INDENT, lines_of, quoted
from clengine.plan.ir.statements import Assign, Buffer, walk
from clengine.plan.routines.routine import Routine
from clengine.plugin.dynamics import External
from clengine.running.driver import load_backend
from clengine.running.preview import Use, kernel_listing, uses


def plan_text(checked: Checked) -> str:
    listings = ["\n".join(_routine(use.routine)) + "\n" for use in _uses(checked)]
    return _joined(checked, listings)


def kernel_text(checked: Checked) -> str:
    system = checked.job.cohorts[0].system
    if isinstance(system.integrator, External):
        problem = "this is Python code, so the run has no kernel. It has a plan:"
        message = Worded.of(f"{problem} see --plan.", f"{problem} see explain(spec).plan.")
        raise SpecError(message, "dynamics", "integrator")
    listings = [
        f"# routine {use.routine.name}\n{kernel_listing(use, system.dtype)}"
        for use in _uses(checked)
    ]
    return _joined(checked, listings)


def _uses(checked: Checked) -> list[Use]:
    return uses(checked.job.cohorts[0], load_backend("numba"))


def _joined(checked: Checked, listings: list[str]) -> str:
    if not listings:
        return "# This run takes no step and records no trajectory, so it needs no routine."
    if (count := len(checked.job.cohorts)) > 1:
        listings = [f"# The sweep runs in {count:,} parts. This is the first.\n", *listings]
    return "\n".join(listings).rstrip()


def _routine(routine: Routine) -> Iterator[str]:
    yield f"routine {routine.name}:"
    for port in routine.ports.values():
        owner = "of each member" if port.is_by_member else "shared"
        yield f"{INDENT}{port.role.value} {_declared(port.buffer)}, {owner}"
    assignments = (each for each in walk(routine.body) if isinstance(each, Assign))
    axes = {axis for each in assignments for axis in (*each.axes, *each.over)}
    for axis in sorted(axes, key=lambda axis: (axis.name, axis.size)):
        yield f"{INDENT}axis {quoted(axis.name)} < {axis.size}"
    yield ""
    yield from lines_of(routine.body, depth=1)


def _declared(buffer: Buffer) -> str:
    extents = ", ".join(str(extent or "*") for extent in buffer.shape)
    return f"{quoted(buffer.name)}: {buffer.kind}" + (f"[{extents}]" if extents else "")
