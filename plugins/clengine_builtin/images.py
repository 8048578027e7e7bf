"""What the sources of labelled images share: their options, and how their sets are divided."""

from abc import abstractmethod
from typing import Annotated, Any, ClassVar, Self, TypeVar

import numpy as np
from pydantic import Field, model_validator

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

T = TypeVar("T")


class LabelledImages(DataSource):
    """Gives the pixels and the classes of some images to the groups that its options name."""

    input: Name | None = Field(default="input", description="The group that gets the pixels.")
    target: Name | None = Field(default="output", description="The group that gets the classes.")
    reconstruct: Name | None = Field(
        default=None, description="A group whose target is the image itself."
    )

    @model_validator(mode="after")
    def _named_apart(self) -> Self:
        if not (self.input or self.target or self.reconstruct):
            raise ValueError("no group gets any data. Give 'input', 'target' or 'reconstruct'.")
        if self.reconstruct and self.reconstruct == self.target:
            raise ValueError(f"{self.target!r} would get the classes too. Write 'target: null'.")
        return self

    def by_role(self, pixels: T, classes: T) -> dict[tuple[str, str], T]:
        """By part and group."""
        roles = [("inputs", self.input, pixels), ("targets", self.target, classes)]
        roles.append(("targets", self.reconstruct, pixels))
        return {(part, group): value for part, group, value in roles if group}

    def patterns(self, pixels: np.ndarray, one_hot: np.ndarray) -> Patterns:
        parts: dict[str, dict[str, Any]] = {"inputs": {}, "targets": {}}
        for (part, group), rows in self.by_role(pixels, one_hot).items():
            parts[part][group] = rows
        return Patterns(**parts)


class Images(LabelledImages):
    """Pixels in 0..1 and one-hot targets, from a training set and a test set of bytes."""

    classes: ClassVar[list[str]]
    by_channel: ClassVar[bool] = False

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
        return Data(train, test, self.by_role(pixels, About(classes=self.classes)), validation)

    def _split(self, key: str, files: Files, dtype: np.dtype) -> tuple[Patterns, list[int]]:
        with within("path"):
            images, labels = self.images(key, files)
        count = getattr(self, key) or len(images)
        if count > len(images):
            raise SpecError(f"there are only {len(images)} images.", key)
        pixels = np.divide(images[:count].reshape(count, -1), 255, dtype=dtype)
        one_hot = np.eye(len(self.classes), dtype=dtype)[labels[:count]]
        return self.patterns(pixels, one_hot), list(images.shape[1:])
