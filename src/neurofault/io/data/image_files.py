"""Image files as a person sees them, decoded and resized only when their rows are used."""

from __future__ import annotations

import re
import warnings
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from neurofault.core import Files, Model
from neurofault.core.errors import InputError, reading
from neurofault.core.limits import within
from neurofault.core.other_reading import MOST_ROWS, OtherReading
from neurofault.io.data.decoded_rows import DecodedRows
from neurofault.io.data.pixels import Processor, Size, check_size, resize_and_crop, size_text
from neurofault.io.fitting.layouts import IMAGE_CHANNELS

MOST_VALUES = 2**27  # in the rows that are read a second time
USUAL_SIZE = (224, 224)
SAVED_FAILURE = re.compile(r"row\d+_as_.+\.png")
LAST_UNTURNED_ORIENTATION = 4  # The EXIF orientations above this one swap the height and the width.
LEVELS_PER_BYTE_LEVEL = 257  # 65,535 / 255, for images of 16 bits.


@dataclass(frozen=True, repr=False)
class Images(Files):
    """Rows of (height, width, channels) bytes. A model's `processor` takes the place of `crop` and `squeeze`."""

    files: Sequence[Path]
    stamps: str
    size: Size
    channels: int
    size_given: bool
    crop: float = 1.0  # The share of the resized image that is kept.
    squeeze: bool = False  # If it is set, resizing does not keep the aspect ratio.
    resample: int = Image.Resampling.BILINEAR
    processor: Processor | None = None
    turned: frozenset[int] = frozenset()  # The rows whose files have an EXIF orientation.
    upright: bool = True  # If it is not set, that orientation is ignored.
    dtype = np.dtype(np.uint8)

    @classmethod
    def open(cls, files: Sequence[Path], stamps: str, size: Size | None) -> Images:
        if size is not None:
            check_size(size)
        sizes = set()
        base_modes = set()
        turned = set()
        for row, file in enumerate(files):
            with reading(file, "an image"), open_image(file) as image:
                sizes.add(_upright_size(image))
                if _orientation(image) != 1:
                    turned.add(row)
                base_modes.add(Image.getmodebase(image.mode))
        default_size = sizes.pop() if len(sizes) == 1 else USUAL_SIZE
        channels = 1 if base_modes <= {"L"} else 3
        return cls(files, stamps, size or default_size, channels, size_given=size is not None, turned=frozenset(turned))

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return len(self.files), *self.size, self.channels

    def stored_sizes(self, rows: np.ndarray) -> np.ndarray:
        return np.array([_stored_width_and_height(self.files[row]) for row in rows])

    def other_readings(self, places: np.ndarray) -> list[OtherReading]:
        turned = places[np.isin(places, list(self.turned))]
        row_values = int(np.prod(self.shape[1:]))
        some = turned[: min(MOST_ROWS, MOST_VALUES // row_values + 1)]
        if not len(some):
            return []
        as_stored = replace(self, upright=False, size_given=True)[some]
        return [OtherReading(some, as_stored, exif_sentence(len(turned), len(places)))]

    def image(self, row: int) -> Image.Image:
        """At its own size and in RGB, as torchvision's ImageFolder gives one to a transform."""
        return Image.fromarray(replace(self, channels=3, processor=None).decoded(self.files[row]))

    def fingerprint(self) -> str:
        return repr((self.stamps, self.shape, self.crop, self.squeeze, self.processor or self.resample))

    def forms(self, model: Model) -> list[Images]:
        if model.preprocessor.resize:
            return [self._with_processor(model)]
        size = self.size
        if not self.size_given:
            size = input_size(model) or self.size
        within("IMAGE_PIXELS", size[0] * size[1], "A decoded image")
        likeliest = replace(self, size=size, processor=None)
        other_channels = 3 if self.channels == 1 else 1
        return [likeliest, replace(likeliest, channels=other_channels)]

    def _with_processor(self, model: Model) -> Images:
        takes_grey = tuple(model.input_shape or ())[:1] == (1,)
        form = replace(self, channels=1 if takes_grey else 3, processor=model.preprocessor.resize)
        if self.size_given:
            return form
        height, width = model.preprocessor.image_size or form.decoded(self.files[0]).shape[:2]
        return replace(form, size=(height, width))

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        batch = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for place, row in enumerate(rows):
            batch[place] = self._decoded.get(row, partial(self._row, row))
        return batch

    @cached_property
    def _decoded(self) -> DecodedRows:
        return DecodedRows(self.shape[1:], self.dtype)

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_decoded"}

    def _row(self, row: int) -> np.ndarray:
        file = self.files[row]
        pixels = self.decoded(file)
        is_failure = _is_saved_failure(file)
        processor_sets_size = self.processor and not is_failure and not self.size_given
        if processor_sets_size and pixels.shape[:2] != self.size:
            raise InputError(
                f"The model's image processor makes {size_text(pixels.shape)} of {file} and {size_text(self.size)} of "
                f"{self.files[0]}, but a batch needs one size. Choose it with --size."
            )
        crop = 1.0 if is_failure or self.processor else self.crop
        return resize_and_crop(pixels, self.size, crop=crop, squeeze=self.squeeze, resample=self.resample)

    def decoded(self, file: Path) -> np.ndarray:
        """One file's pixels at their own size, or as the processor makes them."""
        with reading(file, "an image"), warnings.catch_warnings(action="ignore"), open_image(file) as image:
            seen = _as_seen(ImageOps.exif_transpose(image) if self.upright else image, self.channels)
            pixels = np.atleast_3d(np.asarray(seen))
        if self.processor is None or _is_saved_failure(file):
            return pixels
        shorter, longer = sorted(pixels.shape[:2])
        pixels_before_crop = self.size[0] * self.size[1] * longer // shorter
        within("IMAGE_PIXELS", pixels_before_crop, f"{file}, once it is resized,")
        return self.processor(pixels)


def _is_saved_failure(file: Path) -> bool:
    """A saved failure is the model's input already, and is never cropped again."""
    return SAVED_FAILURE.fullmatch(file.name) is not None


def input_size(model: Model) -> Size | None:
    """The size of image that the model takes, if its files or its input shape tell."""
    if model.preprocessor.image_size is not None:
        return model.preprocessor.image_size
    sides = [length for length in model.input_shape or () if length not in IMAGE_CHANNELS]
    if len(sides) == 2 and sides[0] and sides[1]:
        return sides[0], sides[1]
    return None


def open_image(path: Path) -> Image.Image:
    """Reads the header alone. Our limit, which users can raise, takes the place of Pillow's."""
    pillow_limit = Image.MAX_IMAGE_PIXELS
    Image.MAX_IMAGE_PIXELS = None
    try:
        image = Image.open(path)
    finally:
        Image.MAX_IMAGE_PIXELS = pillow_limit
    try:
        within("IMAGE_PIXELS", image.width * image.height, path)
    except InputError:
        image.close()
        raise
    return image


def _stored_width_and_height(path: Path) -> tuple[int, int]:
    with open_image(path) as image:
        return image.size


def _upright_size(image: Image.Image) -> Size:
    """The height and the width, once the image is turned as its EXIF orientation says."""
    if _orientation(image) > LAST_UNTURNED_ORIENTATION:
        return image.width, image.height
    return image.height, image.width


def _orientation(image: Image.Image) -> int:
    return (image.getexif().get(ExifTags.Base.Orientation) or 1) if "exif" in image.info else 1


def exif_sentence(turned: int, rows: int) -> str:
    return (
        f"{turned:,} of the {rows:,} photos have an EXIF rotation. We turn them upright, which gives {{ours}}. As they "
        "are stored, which is how Image.open and torchvision's ImageFolder read them, it is {theirs}. To read them "
        "as we do, call ImageOps.exif_transpose(image) first."
    )


def _as_seen(image: Image.Image, channels: int) -> Image.Image:
    """The image in bytes, and on white where it is transparent."""
    if image.mode.startswith("I") or image.mode == "F":
        image = _scaled_to_bytes(image)
    if image.has_transparency_data:
        background = Image.new("RGBA", image.size, "white")
        image = Image.alpha_composite(background, image.convert("RGBA"))
    return image.convert("L" if channels == 1 else "RGB")


def _scaled_to_bytes(image: Image.Image) -> Image.Image:
    """Pillow would clip floats and wide integers to 255 instead of scaling them."""
    scale = 255 if image.mode == "F" else 1 / LEVELS_PER_BYTE_LEVEL
    levels = np.rint(np.asarray(image) * scale)
    return Image.fromarray(levels.clip(0, 255).astype(np.uint8))
