"""scikit-learn's 8 by 8 digits, collected by Alpaydin and Kaynak."""

from importlib.util import find_spec
from typing import Annotated

import numpy as np
from pydantic import Field

from clengine.plugin import (
    OR_HELD_OUT,
    About,
    Count,
    Data,
    Files,
    HeldOut,
    Patterns,
    SpecError,
    Whole,
)
from clengine_builtin.images import LabelledImages


class Digits(LabelledImages):
    """scikit-learn's 8 by 8 digits: pixels in 0..16 and one-hot targets.

    It needs the extra `[digits]`.
    """

    classes: list[Annotated[int, Field(ge=0, le=9)]] = Field(
        default=list(range(10)), min_length=2, description="The digits to tell apart."
    )
    train: Count = Field(
        100, description="The number of training images, which are the first of each class."
    )
    test: Annotated[Whole, OR_HELD_OUT] = Field(
        70,
        description="The number of test images, which are the next of each class, or a fraction "
        "to hold out.",
    )
    validation: Annotated[Whole | None, OR_HELD_OUT] = Field(  # type: ignore[assignment]
        None,
        description="How many of the last training images of each class to keep for validation, "
        "or a fraction to hold out.",
    )

    def load(self, files: Files, dtype: np.dtype) -> Data:
        if find_spec("sklearn") is None:
            raise SpecError("this needs scikit-learn. Install clengine with its extra [digits].")
        from sklearn.datasets import load_digits

        pixels, labels = load_digits(return_X_y=True)
        if len(set(self.classes)) < len(self.classes):
            raise SpecError("a digit is listed twice.", "classes")
        is_wanted = np.isin(labels, self.classes)
        pixels, one_hot = pixels[is_wanted], np.eye(10)[labels[is_wanted]][:, self.classes]
        rank = (one_hot.cumsum(axis=0) * one_hot).sum(axis=1) - 1  # within its class
        last = self.train + (0 if isinstance(self.test, HeldOut) else self.test)
        if last > (fewest := int(one_hot.sum(axis=0).min())):
            raise SpecError(f"one class has only {fewest} images, not {last}.", "train")
        learned = self.train - (self.validation if isinstance(self.validation, int) else 0)
        if learned < 1:
            message = f"of {self.train} images of each class, this leaves none to learn from."
            raise SpecError(message, "validation")
        every = self.patterns(pixels, one_hot)

        def ranked(first: int, stop: int) -> Patterns | None:
            return every.taken((first <= rank) & (rank < stop)) if first < stop else None

        about = self.by_role(
            About(limits=[0.0, 16.0], image=[1, 8, 8]), About(classes=list(map(str, self.classes)))
        )
        train = every.taken(rank < learned)
        return Data(train, ranked(self.train, last), about, ranked(learned, self.train))
