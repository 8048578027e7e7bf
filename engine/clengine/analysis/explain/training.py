"""The section on what is done to the rows, which sets are scored, and when a run ends."""

from collections.abc import Iterator

from clengine.analysis.explain.document import (
    Block,
    Heading,
    Line,
    Name,
    counted,
    enumerated,
    joined,
    say,
)
from clengine.job.cohorts import Cohort
from clengine.spec.stop import Stop
from clengine.system.augmentation import Augmentation


def training(cohort: Cohort) -> Iterator[Block]:
    """A run that only goes through its rows for all its epochs needs no such section."""
    data, stop = cohort.setup.data, cohort.stop
    if not cohort.system.learning or not (data.augmentation or data.validation or stop):
        return
    yield Heading("Training")
    if data.augmentation:
        yield _augmentation(data.augmentation)
    if sets := cohort.scored_sets.items():
        each = (say("the {} set of {}", name, counted(len(rows), "pattern")) for name, rows in sets)
        yield say("At the start and after each epoch, it scores {}.", enumerated(each))
    if stop:
        yield from _stop(stop, cohort.keeps_best)


def _augmentation(augmentation: Augmentation) -> Line:
    changes = [say("mirrored left to right half of the time")] if augmentation.flip else []
    if augmentation.shift:
        pixels = counted(augmentation.shift, "pixel")
        changes.append(say("shifted by up to {} along each axis, with 0 filling in", pixels))
    return say(
        "In each epoch anew, each training image of {} is {}. Scores see the plain images.",
        *(enumerated(map(Name, augmentation.images)), enumerated(changes)),
    )


def _stop(stop: Stop, keeps_best: bool) -> Iterator[Block]:
    watched = say("{}" if stop.scored_set else "the epoch's mean {}", Name(stop.watch))
    side, best = ("above", "largest") if stop.is_accuracy else ("below", "smallest")
    conditions = [] if stop.goal is None else [say("is {} {}", side, stop.goal)]
    if stop.patience:
        conditions.append(
            say("has had no new {} value for {}", best, counted(stop.patience, "epoch"))
        )
    if conditions:
        yield say("It ends after an epoch at which {} {}.", watched, joined(conditions, ", or "))
    if keeps_best:
        yield say("It also keeps the weights at which {} is {}.", watched, best)
