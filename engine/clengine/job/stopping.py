"""Whether a run has what `learning.stop` is to watch."""

from clengine.errors import SpecError, within
from clengine.job.accuracy import classes_of
from clengine.job.cohorts import Cohort
from clengine.spec.tree import located


def check_watched(cohort: Cohort) -> None:
    """It needs the rows, so a member of a result is checked only when it is to train."""
    setup, stop = cohort.setup, cohort.stop
    with located(setup.variant.tree), within("learning"):
        if not stop:
            if cohort.keeps_best:
                message = "say what is best, as in 'stop: {watch: validation_loss}'."
                raise SpecError(message, "keep")
            return
        with within("stop", "watch"):
            if not setup.data.train.targets:
                raise SpecError("a run without targets has no loss and no accuracy.")
            if stop.scored_set and stop.scored_set not in setup.data.sets:
                raise SpecError(
                    f"'data' has no {stop.scored_set!r} set. Give it one, as in "
                    f"'{stop.scored_set}: {{fraction: 0.1}}'."
                )
            if stop.is_accuracy and not classes_of(setup):
                raise SpecError(
                    "the targets are not classes, so there is no accuracy. Watch "
                    f"'{stop.scored_set}_loss'."
                )
