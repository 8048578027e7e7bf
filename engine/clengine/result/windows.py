"""The metrics of single steps, gathered into the windows that a result stores."""

import numpy as np

FOLDS = {
    "contrast": ("contrast", np.add),
    "loss": ("loss", np.add),
    "energy": ("energy", np.add),
    "loss_max": ("loss", np.maximum),
    "contrast_min": ("contrast", np.minimum),
    "residual": ("residual", np.maximum),
    "unconverged": ("unconverged", np.add),
}
SOURCES = {source for source, _ in FOLDS.values()}
MEANS = ("contrast", "loss", "energy")
NEUTRAL: dict[np.ufunc, float] = {np.add: 0.0, np.maximum: -np.inf, np.minimum: np.inf}
OBSERVED = "observed:"
"""Before the name of a field that is a metric. Its windows hold its mean."""


def is_mean(name: str) -> bool:
    return name in MEANS or name.startswith(OBSERVED)


def _fold_of(name: str) -> np.ufunc:
    return np.add if is_mean(name) else FOLDS[name][1]


def sizes_of(starts: np.ndarray, length: int, ends: np.ndarray) -> np.ndarray:
    """By member and window: how many of its steps come before that member's end."""
    return (ends[:, None] - starts).clip(0, length)


def padded(name: str, values: np.ndarray, is_there: np.ndarray) -> np.ndarray:
    """With a value that changes no fold in place of each that is not there."""
    return values if is_there.all() else np.where(is_there, values, NEUTRAL[_fold_of(name)])


def as_stored(name: str, folded: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """A window without steps is NaN."""
    values = folded / np.maximum(sizes, 1) if is_mean(name) else folded
    return values if sizes.all() else np.where(sizes, values, np.nan)


class Windows:
    """Steps are folded strictly in order, so no digit depends on where a chunk ends."""

    def __init__(self, length: int, unfinished: dict[str, np.ndarray]) -> None:
        self.length, self.unfinished = length, unfinished

    def add(
        self, first: int, metrics: dict[str, np.ndarray], ends: np.ndarray
    ) -> dict[str, np.ndarray]:
        """Take the steps from `first` on. Returns each window that they touch, as it stands now.

        `ends` has the steps done by each member, or one number for all. Later steps do not count.
        """
        count = metrics["loss"].shape[1]
        starts = np.arange(first - first % self.length, first + count, self.length)
        sizes = sizes_of(starts, self.length, ends)
        is_there = np.arange(first, first + count) < ends[:, None]
        sources = {name: source for name, (source, _) in FOLDS.items()}
        sources |= {name: name for name in metrics if name.startswith(OBSERVED)}
        found = {}
        for name, source in sources.items():
            folded = self.fold(name, first, padded(name, metrics[source], is_there))
            found[name.removeprefix(OBSERVED)] = as_stored(name, folded, sizes)
        return found

    def fold(self, name: str, first: int, values: np.ndarray) -> np.ndarray:
        members, count = values.shape
        head = min(-first % self.length, count)
        whole = (count - head) // self.length * self.length
        blocks = [
            np.hstack([self.unfinished[name], values[:, :head]])[:, None]
            if head
            else values[:, :0, None],
            values[:, head : head + whole].reshape(members, -1, self.length),
            values[:, None, head + whole :],
        ]
        accumulate = _fold_of(name).accumulate
        with np.errstate(all="ignore"):
            folded = np.hstack([accumulate(b, axis=-1)[..., -1] for b in blocks if b.size])
        self.unfinished[name] = folded[:, -1:].copy()
        return folded
