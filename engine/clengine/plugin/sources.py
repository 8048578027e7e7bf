"""Data sources and models: plugins that supply parts of an experiment."""

from abc import abstractmethod
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from clengine.plugin.base import Plugin
from clengine.plugin.files import Files


@dataclass(frozen=True, eq=False)
class Patterns:
    """Arrays with one row per pattern, by group."""

    inputs: dict[str, np.ndarray] = field(default_factory=dict)
    targets: dict[str, np.ndarray] = field(default_factory=dict)
    initial: dict[str, np.ndarray] = field(default_factory=dict)

    def __len__(self) -> int:
        return next((len(rows) for part in vars(self).values() for rows in part.values()), 1)


@dataclass(frozen=True, eq=False)
class Data:
    train: Patterns
    test: Patterns | None = None


class DataSource(Plugin):
    kind = "data source"

    @abstractmethod
    def load(self, files: Files, dtype: np.dtype) -> Data:
        """Read every file through `files`, and raise `SpecError` for bad input."""


class Model(Plugin):
    """A named family of networks."""

    kind = "model"

    @abstractmethod
    def expand(self) -> dict[str, Any]:
        """Part of a spec, as plain data. The user's own keys add to it or override it."""
