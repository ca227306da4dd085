"""Image files, decoded as a person sees them, and only when their rows are used."""

from __future__ import annotations

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from neurofault.base.errors import InputError, reading
from neurofault.base.limits import within
from neurofault.core import Files, Model

SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".gif", ".tif", ".tiff", ".webp", ".ppm", ".pgm"}
USUAL_SIZE = (224, 224)


def _open(path: Path) -> Image.Image:
    """Reads the header alone. Our limit, which users can raise, takes the place of Pillow's."""
    before, Image.MAX_IMAGE_PIXELS = Image.MAX_IMAGE_PIXELS, None
    try:
        image = Image.open(path)
    finally:
        Image.MAX_IMAGE_PIXELS = before
    try:
        within("IMAGE_PIXELS", image.width * image.height, path)
    except InputError:
        image.close()
        raise
    return image


@dataclass(frozen=True, repr=False)
class Images(Files):
    """Rows of (height, width, channels) bytes."""

    files: Sequence[Path]
    stamps: str
    size: tuple[int, int]
    channels: int
    size_given: bool
    crop: float = 1.0
    squeeze: bool = False
    resample: int = Image.Resampling.BILINEAR
    dtype = np.dtype(np.uint8)

    @classmethod
    def open(cls, files: Sequence[Path], stamps: str, size: tuple[int, int] | None) -> Images:
        if size is not None and min(size) < 1:
            raise InputError(f"--size is {size}. Give a height and width of at least 1.")
        sizes, grey = set(), True
        for file in files:
            with reading(file, "an image"), _open(file) as image:
                turned = "exif" in image.info and image.getexif().get(ExifTags.Base.Orientation, 1) > 4
                sizes.add(image.size if turned else image.size[::-1])
                grey &= Image.getmodebase(image.mode) == "L"
        chosen = size or (sizes.pop() if len(sizes) == 1 else USUAL_SIZE)
        return cls(files, stamps, chosen, 1 if grey else 3, size is not None)

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return len(self.files), *self.size, self.channels

    def fingerprint(self) -> str:
        return repr((self.stamps, self.shape, self.crop, self.squeeze, self.resample))

    def forms(self, model: Model) -> list[Images]:
        origin, wanted = model.origin, tuple(model.input_shape or ())
        size = origin.image_size
        sides = [length for length in wanted if length not in (1, 3)]
        if size is None and len(sides) == 2 and sides[0] and sides[1]:
            size = (sides[0], sides[1])
        size = self.size if self.size_given else size or self.size
        base = replace(self, size=size, crop=origin.crop, squeeze=origin.squeeze, resample=origin.resample)
        within("IMAGE_PIXELS", base.size[0] * base.size[1], "A decoded image")
        return [base, replace(base, channels=4 - base.channels)]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for place, row in enumerate(rows):
            with (
                reading(self.files[row], "an image"),
                warnings.catch_warnings(action="ignore"),
                _open(self.files[row]) as image,
            ):
                out[place] = np.asarray(self._fitted(self._seen(image))).reshape(out.shape[1:])
        return out

    def _seen(self, image: Image.Image) -> Image.Image:
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to 255 instead of scaling
            levels = np.asarray(image) * (255 if image.mode == "F" else 1 / 257)
            image = Image.fromarray(np.rint(levels).clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("L" if self.channels == 1 else "RGB")

    def _fitted(self, image: Image.Image) -> Image.Image:
        height, width = self.size
        if image.size == (width, height):  # such as a saved failure, which must not be cropped again
            return image
        scales = [int(width / self.crop + 1e-6) / image.width, int(height / self.crop + 1e-6) / image.height]
        across, down = scales if self.squeeze else [max(scales)] * 2
        resized = int(image.width * across + 1e-6), int(image.height * down + 1e-6)
        within("IMAGE_PIXELS", resized[0] * resized[1], "A resized image")
        image = image.resize(resized, self.resample)
        left, top = (image.width - width) // 2, (image.height - height) // 2
        return image.crop((left, top, left + width, top + height))


def picture(pixels: np.ndarray) -> Image.Image:
    """One image of bytes, in any layout."""
    if pixels.ndim == 3 and pixels.shape[2] not in (1, 3):
        pixels = pixels.transpose(1, 2, 0)
    return Image.fromarray(pixels[..., 0] if pixels.ndim == 3 and pixels.shape[2] == 1 else pixels)
