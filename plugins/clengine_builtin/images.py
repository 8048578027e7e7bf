"""What the sources of labelled images share: their options, and how their sets are divided."""

from abc import abstractmethod
from typing import Annotated, ClassVar

import numpy as np
from pydantic import Field

from clengine.plugin import (
    OR_HELD_OUT,
    About,
    Count,
    Data,
    DataSource,
    Files,
    HeldOut,
    Name,
    Patterns,
    SpecError,
    Whole,
    within,
)


class Images(DataSource):
    """Pixels in 0..1 and one-hot targets, from a training set and a test set of bytes."""

    classes: ClassVar[list[str]]
    by_channel: ClassVar[bool] = False

    input: Name = Field(default="input", description="The group that gets the pixels.")
    target: Name = Field(default="output", description="The group that gets the classes.")
    train: Count | None = Field(None, description="Use only the first so many training images.")
    test: Annotated[Whole | None, OR_HELD_OUT] = Field(
        None, description="The first so many test images (0 for none), or a fraction of the others."
    )
    validation: Annotated[Whole | None, OR_HELD_OUT] = Field(  # type: ignore[assignment]
        None, description="The last so many of the training images in use, or a fraction of them."
    )

    @abstractmethod
    def images(self, split: str, files: Files) -> tuple[np.ndarray, np.ndarray]:
        """Of `train` or `test`: bytes by image, channel, row and column, and each image's class."""

    def load(self, files: Files, dtype: np.dtype) -> Data:
        train, shape = self._split("train", files, dtype)
        is_read = self.test != 0 and not isinstance(self.test, HeldOut)
        test = self._split("test", files, dtype)[0] if is_read else None
        validation = None
        if self.validation and isinstance(self.validation, int):
            if (learned := len(train) - self.validation) < 1:
                message = f"of {len(train):,} training images, this leaves none to learn from."
                raise SpecError(message, "validation")
            train, validation = train.taken(slice(learned)), train.taken(slice(learned, None))
        pixels = About(limits=[0.0, 1.0], image=shape, by_channel=self.by_channel)
        classes = About(classes=self.classes)
        about = {("inputs", self.input): pixels, ("targets", self.target): classes}
        return Data(train, test, about, validation)

    def _split(self, key: str, files: Files, dtype: np.dtype) -> tuple[Patterns, list[int]]:
        with within("path"):
            images, labels = self.images(key, files)
        count = getattr(self, key) or len(images)
        if count > len(images):
            raise SpecError(f"there are only {len(images)} images.", key)
        pixels = np.divide(images[:count].reshape(count, -1), 255, dtype=dtype)
        one_hot = np.eye(len(self.classes), dtype=dtype)[labels[:count]]
        return Patterns({self.input: pixels}, {self.target: one_hot}), list(images.shape[1:])
