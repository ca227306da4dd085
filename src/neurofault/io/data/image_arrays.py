"""An array of images, resized only when its rows are used."""

from __future__ import annotations

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from neurofault.core import Files, Model
from neurofault.io.data.pixels import Processor, Size, resize_and_crop
from neurofault.io.fitting.layouts import channels_last

ROWS_HASHED_AT_ONCE = 256  # The array may be mapped, and too large to copy whole.


@dataclass(frozen=True, repr=False, eq=False)
class Resized(Files):
    """An array of images in any layout, as rows of (height, width, channels). A `processor` comes before `size`."""

    array: np.ndarray
    size: Size
    channels: int
    processor: Processor | None = None
    crop: float = 1.0
    squeeze: bool = False

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return len(self.array), *self.size, self.channels

    @property
    def dtype(self) -> np.dtype:  # type: ignore[override]
        return np.dtype(np.uint8) if self.processor else self.array.dtype

    @cached_property
    def _digest(self) -> str:
        digest = hashlib.sha256()
        for start in range(0, len(self.array), ROWS_HASHED_AT_ONCE):
            rows = self.array[start : start + ROWS_HASHED_AT_ONCE]
            digest.update(np.ascontiguousarray(rows).data)
        return digest.hexdigest()

    def fingerprint(self) -> str:
        return repr((self._digest, self.array.shape, self.shape, self.processor, self.crop, self.squeeze))

    def forms(self, model: Model) -> list[Resized]:
        return [self]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for place, row in enumerate(rows):
            pixels = channels_last(self.array[row])
            if self.processor:
                pixels = self.processor(pixels.astype(np.uint8))
            batch[place] = resize_and_crop(pixels, self.size, crop=self.crop, squeeze=self.squeeze)
        return batch
