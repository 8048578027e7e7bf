"""The sections on how much there is: the members of a sweep, the state and the result."""

import math
from collections import Counter
from collections.abc import Iterator

import numpy as np
from rich.filesize import decimal

from clengine.analysis.explain.document import Block, Heading, Name, Table, counted, joined, say
from clengine.checking import Checked
from clengine.system.values import Source

MOST_LABELS = 8


def sweep(checked: Checked) -> Iterator[Block]:
    first, dimensions = checked.job.cohorts[0].setup, checked.job.experiment.dimensions
    if not dimensions:
        return
    differ = any(cohort.setup.system != first.system for cohort in checked.job.cohorts)
    yield say(
        "This is the first of {} in a sweep. {}",
        counted(checked.members, "member"),
        "Some of the others have other equations or sizes."
        if differ
        else "All share its equations.",
    )
    rows = []
    for dimension in dimensions:
        labels = [Name(str(label)) for label in dimension.labels[:MOST_LABELS]]
        count = len(dimension.labels)
        more = [say("... ({} in all)", count)] if count > MOST_LABELS else []
        sets = say(" (sets {})", joined(map(Name, dimension.paths))) if dimension.paths else ""
        shown = labels[first.variant.position.get(dimension.name, 0)]
        rows.append([Name(dimension.name), shown, say("{}{}", joined(labels + more), sets)])
    yield Table(["sweep", "shown", "values"], rows)


def sizes(checked: Checked) -> Iterator[Block]:
    setup, layout = checked.job.cohorts[0].setup, checked.layout
    system = setup.system
    state = sum(math.prod(axis.size for axis in system.state_axes(g.name)) for g in system.free)
    learned = sum(_distinct(setup.bindings.sources[quantity.name]) for quantity in system.learned)
    alike: dict[tuple[str, ...], list[str]] = {}
    total = 0
    for name, variable in layout.variables.items():
        alike.setdefault(variable.dims, []).append(name)
        total += math.prod(layout.shape(name)) * np.dtype(variable.dtype).itemsize
    of_members = f", with these variables for each of the {checked.members:,} members"
    yield Heading("Sizes")
    yield say(
        "The state of one pattern is {} in {}, and {} can learn. The result holds {}{}:",
        *(counted(state, "number"), system.dtype, counted(learned, "distinct number")),
        decimal(total * checked.members),
        of_members if checked.members > 1 else "",
    )
    rows = [
        [
            joined(layout.shape(names[0]), " by ") or "1",
            say(
                "{}{}",
                joined(map(Name, names)),
                say(" ({})", joined(map(Name, dims))) if dims else "",
            ),
        ]
        for dims, names in alike.items()
    ]
    yield Table(["shape", "variables (dimensions)"], rows)


def _distinct(source: Source) -> int:
    """The entries of a parameter, with those that are tied counted once."""
    if not source.symmetry:
        return math.prod(source.shape)
    term = source.symmetry.term
    if len(source.shape) > len(term.groups):  # delays, of which a middle one mirrors itself
        return (math.prod(source.shape) + source.shape[0] % 2 * source.shape[1]) // 2
    counts = Counter(zip(term.groups, source.shape, strict=True))
    return math.prod(math.comb(size + term.diagonal, count) for (_, size), count in counts.items())
