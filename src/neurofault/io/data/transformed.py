"""Image files that go through the user's own transform, as in torchvision's ImageFolder."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from PIL import Image
from torch.utils.data import Dataset

from neurofault.core import Data, revised
from neurofault.core.errors import InputError, brief
from neurofault.core.other_reading import MOST_ROWS, OtherReading
from neurofault.io.data import loaders
from neurofault.io.data.image_files import Images, exif_sentence

Transform = Callable[[Image.Image], Any]
ONLY_FOR_FILES = "transform= is for image files. For other data, apply it in a Dataset and give that."


@dataclass
class _Transformed(Dataset):
    images: Images
    rows: np.ndarray
    transform: Transform

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, place: int) -> tuple[Any, int]:
        row = self.rows[place]
        image = self.images.image(row)
        try:
            return self.transform(image), 0
        except Exception as error:  # the user's own code, which can raise anything
            raise InputError(
                f"The transform failed on {self.images.files[row]} with {type(error).__name__}: {brief(error)}. It "
                "must take a PIL image, and return a tensor or an array."
            ) from error


def transformed(data: Data, transform: Transform) -> Data:
    images = data.x
    if not isinstance(images, Images):
        raise InputError(ONLY_FOR_FILES)
    made = loaders.read(_Transformed(images, np.arange(len(data)), transform), None, None)
    others = made.other_readings
    turned = np.array(sorted(row for row in images.turned if row < len(data)), int)
    if len(turned):
        as_stored = _Transformed(replace(images, upright=False), turned[:MOST_ROWS], transform)
        x = np.asarray(loaders.read(as_stored, None, None).x)
        others += (OtherReading(turned[:MOST_ROWS], x, exif_sentence(len(turned), len(data))),)
    return revised(data, x=made.x, files=images.files, other_readings=others)
