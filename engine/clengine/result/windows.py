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

OBSERVED = "observed:"
"""Before the name of a field that is a metric. Its windows hold its mean."""


class Windows:
    """Steps are folded strictly in order, so no digit depends on where a chunk ends."""

    def __init__(self, length: int, unfinished: dict[str, np.ndarray]) -> None:
        self.length, self.unfinished = length, unfinished

    def add(self, first: int, metrics: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Take the steps from `first` on. Returns each window that they touch, as it stands now."""
        count = metrics["loss"].shape[1]
        starts = np.arange(first - first % self.length, first + count, self.length)
        sizes = np.minimum(starts + self.length, first + count) - starts
        folded = {n: self.fold(n, first, metrics[source]) for n, (source, _) in FOLDS.items()}
        found = {name: each / sizes if name in MEANS else each for name, each in folded.items()}
        for name, values in metrics.items():
            if name.startswith(OBSERVED):
                found[name.removeprefix(OBSERVED)] = self.fold(name, first, values) / sizes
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
        accumulate = (FOLDS[name][1] if name in FOLDS else np.add).accumulate
        with np.errstate(all="ignore"):
            folded = np.hstack([accumulate(b, axis=-1)[..., -1] for b in blocks if b.size])
        self.unfinished[name] = folded[:, -1:].copy()
        return folded
