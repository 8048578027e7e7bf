"""The weights that a result holds of one member: its snapshots, its best, and those reached."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from clengine.errors import SpecError
from clengine.result.best import STEPS_BEST, best_name
from clengine.result.checkpoint import latest_shard
from clengine.result.files import checkpoint_of
from clengine.result.reached import STEPS_REACHED, reached_name, weights_of
from clengine.result.selection import Selection
from clengine.system.parts import Quantity
from clengine.system.symbols import Axis

Weights = dict[str, np.ndarray]


class History:
    """Nothing here trains. A selection along `snapshot` holds only the weights that it names."""

    def __init__(self, selection: Selection, learned: Sequence[Quantity]) -> None:
        self.selection, self.learned = selection, learned
        self.labels = np.zeros(1, int)
        if learned:
            if "snapshot" not in selection.result.coords:
                raise SpecError("this selection has dropped the label of 'snapshot'.")
            self.labels = np.atleast_1d(selection.result["snapshot"].values)
        if not len(self.labels):
            raise SpecError("this selection has no snapshot.")

    def at(self, step: int) -> Weights | None:
        if self._reached and self._reached[0] == step:
            return self._reached[1]
        return self._snapshot(step)

    def each_of(self, steps: np.ndarray) -> Weights | None:
        """Along a new first axis, if there is a snapshot of each of these consecutive steps."""
        first = int(steps[0])
        places = slice(first, first + len(steps))
        if len(self.labels) == 1 or not np.array_equal(self.labels[places], steps):
            return None
        found = self._snapshots(places, (Axis("snapshot", len(steps)),))
        return found if _are_finite(found) else None

    @cached_property
    def steps(self) -> np.ndarray:
        """Those that it may have weights of, in order. In a sweep, some are other members'."""
        steps = self.labels[self.labels <= self.selection.steps_done]
        return np.union1d(steps, [self._reached[0]]) if self._reached else np.sort(steps)

    def up_to(self, step: float) -> int | None:
        """The last step with weights that is no later than this."""
        earlier = self.steps[self.steps <= step]
        return next((int(k) for k in earlier[::-1] if self.at(k) is not None), None)

    def from_on(self, step: int) -> int | None:
        later = self.steps[self.steps >= step]
        return next((int(k) for k in later if self.at(k) is not None), None)

    @cached_property
    def goes_past_the_end(self) -> bool:
        """Whether the selection includes steps that the member did not come to."""
        done, last = self.selection.steps_done, self.labels.max()
        if self.selection.status == "done" or last < done:
            return False
        return last > done or self.at(done) is None

    @cached_property
    def last_step(self) -> int:
        """Where the selection ends. There are weights of it, unless the run ended without them."""
        if not self.learned or (self.goes_past_the_end and not self._reached):
            return self.selection.steps_done
        if (step := self.up_to(np.inf)) is None:
            raise SpecError("this selection holds no weights of this member.")
        return step

    @cached_property
    def best(self) -> tuple[int, Weights]:
        """Their step, and the weights."""
        if STEPS_BEST not in self.selection.result:
            raise SpecError("this holds no best weights. A run keeps them by 'keep: best'.")
        if not (found := self._beside_snapshots(STEPS_BEST, best_name)):
            raise SpecError("this member has no best weights: it keeps none, or ended too soon.")
        return found

    def _snapshot(self, step: int) -> Weights | None:
        if step > self.selection.steps_done:
            return None
        if not self.learned:
            return {}
        if step not in self.labels:
            return None
        found = self._snapshots(int((self.labels == step).argmax()), ())
        return found if _are_finite(found) else None

    def _snapshots(self, places: int | slice, leading: tuple[Axis, ...]) -> Weights:
        found = {}
        for quantity in self.learned:
            stored = self.selection.variable(quantity.name)
            stored = stored.isel(snapshot=places, missing_dims="ignore").drop_vars("snapshot")
            found[quantity.name] = self.selection.values(stored, (*leading, *quantity.axes))
        return found

    @cached_property
    def _reached(self) -> tuple[int, Weights] | None:
        """They stand for the snapshots still to come, so a selection of earlier ones lacks them."""
        if self.selection.status == "done" and self.learned:
            return self._stopped_with()
        if self.selection.status != "interrupted" or not self.learned:
            return None
        found = self._beside_snapshots(STEPS_REACHED, reached_name) or self._reached_in_checkpoint()
        if found and found[0] <= self.labels.max() and _are_finite(found[1]):
            return found
        return None

    def _stopped_with(self) -> tuple[int, Weights] | None:
        """A member that met `learning.stop` has its last weights in each of its later snapshots."""
        done = self.selection.steps_done
        later = np.flatnonzero(self.labels > done)
        if not len(later) or self._snapshot(done):
            return None
        every = (self._snapshots(int(place), ()) for place in later[::-1])
        return next(((done, weights) for weights in every if _are_finite(weights)), None)

    def _beside_snapshots(
        self, steps: str, name_of: Callable[[str], str]
    ) -> tuple[int, Weights] | None:
        """One set of weights in variables of their own, and their step."""
        selection = self.selection
        if steps not in selection.result:
            return None
        if np.isnan(step := selection.values(selection.variable(steps), ())):
            return None
        return int(step), {
            q.name: selection.values(selection.variable(name_of(q.name)), q.axes)
            for q in self.learned
        }

    def _reached_in_checkpoint(self) -> tuple[int, Weights] | None:
        """For a result of format 1, and one whose run was killed while it overwrote them."""
        selection = self.selection
        if not selection.path or self._snapshot(selection.steps_done):
            return None
        folder = checkpoint_of(selection.path.resolve())
        shard = latest_shard(folder, selection.result.attrs, selection.place)
        if not shard or shard.steps_recorded.item() > selection.steps_done:
            return None
        return shard.steps_reached.item(), {n: w[0] for n, w in weights_of(shard.arrays).items()}


def _are_finite(weights: Weights) -> bool:
    return all(np.isfinite(values).all() for values in weights.values())
