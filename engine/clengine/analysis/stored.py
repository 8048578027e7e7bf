"""What the analysis functions share: one member of a result, as a live network."""

from pathlib import Path

import xarray as xr

from clengine.errors import SpecError
from clengine.network import Network
from clengine.network.arguments import check_whole
from clengine.network.origin import Origin
from clengine.plugin.sources import Patterns
from clengine.restoring.member import Member, Step
from clengine.spec.load import Settings

Result = str | Path | xr.Dataset


def network_of(member: Member, step: Step, settings: Settings = ()) -> Network:
    """With the weights and the schedules of this step."""
    origin = Origin.of_member(member, step)
    return Network(origin.changed(settings) if settings else origin)


def last_step(member: Member) -> int:
    history, status = member.history, member.selection.status
    step = history.last_step
    has_failed = status not in ("done", "interrupted") and history.goes_past_the_end
    if has_failed or history.at(step) is None:
        message = f"this run has no final weights: its status is {status!r}."
        if (earlier := history.up_to(step)) is not None:
            message += f" For earlier ones, select them, as in result.sel(snapshot={earlier})."
        raise SpecError(message)
    return step


def training_row(member: Member, pattern: int) -> Patterns:
    train = member.cohort.setup.data.train
    check_whole("pattern", pattern, 0, len(train) - 1)
    return train.taken([pattern])
