"""Images in the report."""

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from neurofault.core.thumbnails import Look
from neurofault.modalities.image.layout import channel_axis
from neurofault.modalities.pictures import SIDE, Pictures, as_bytes

SMALL = 48  # pixels along the longer side
ENLARGED = 256
LEAST_ENLARGED = 56


@dataclass(frozen=True)
class ImageThumbnails(Pictures):
    side: int = SIDE

    look = Look("image", element="pixel", photographic=True)

    @property
    def small(self) -> bool:
        return max(self.shape) <= SMALL

    @property
    def for_a_finding(self) -> int:
        return 2 * self.abreast

    def enlarged(self, share: float = 1) -> "ImageThumbnails":
        return replace(self, side=max(round(ENLARGED * share**0.5), LEAST_ENLARGED))

    def draw(self, shares: np.ndarray, resample: Image.Resampling) -> np.ndarray:
        if shares.ndim == 3:
            shares = np.moveaxis(shares, channel_axis(self.space) or 0, -1)
        if shares.shape[2:] == (1,):
            shares = shares[..., 0]
        image = Image.fromarray(as_bytes(shares))
        image.thumbnail((self.side, self.side), resample, reducing_gap=None)
        return np.asarray(image)
