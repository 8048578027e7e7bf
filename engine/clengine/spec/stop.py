"""The keys of `learning.stop`."""

from typing import Literal, Self

from pydantic import Field, model_validator

from clengine.plugin.options import Count, Options, invalid

Watched = Literal[
    "loss",
    "train_loss",
    "train_accuracy",
    "validation_loss",
    "validation_accuracy",
    "test_loss",
    "test_accuracy",
]


class Stop(Options):
    """Early stopping. Training ends after the first epoch at which any condition holds.

    Each member of a sweep is judged by itself.
    """

    watch: Watched = Field(
        description="The quantity to judge: the loss or accuracy of a data set, or `loss`, which "
        "is the mean over the steps of the epoch."
    )
    below: float | None = Field(None, description="Stop once the watched loss is less than this.")
    above: float | None = Field(
        None, ge=0, lt=1, description="Stop once the watched accuracy is more than this."
    )
    patience: Count | None = Field(
        None,
        description="Stop once this many epochs in a row have brought no smaller loss, or no "
        "larger accuracy.",
    )

    @property
    def scored_set(self) -> str:
        """Empty if it watches the steps themselves."""
        return self.watch.rpartition("_")[0]

    @property
    def is_accuracy(self) -> bool:
        return self.watch.endswith("accuracy")

    @property
    def goal(self) -> float | None:
        return self.above if self.is_accuracy else self.below

    @model_validator(mode="after")
    def _in_its_direction(self) -> Self:
        if self.is_accuracy and self.below is not None:
            raise invalid((("below",), "a larger accuracy is better. Write 'above'."))
        if not self.is_accuracy and self.above is not None:
            raise invalid((("above",), "a smaller loss is better. Write 'below'."))
        return self
