"""Images as a person sees them, decoded and resized only when their rows are used."""

from __future__ import annotations

import copy
import hashlib
import re
import warnings
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, cast

import numpy as np
from PIL import ExifTags, Image, ImageOps

from neurofault.base.errors import InputError, choose, reading
from neurofault.base.limits import within
from neurofault.core import Data, Files, Guess, Model, revised
from neurofault.reading.scale import kind_of

USUAL_SIZE = (224, 224)
EXPORTED = re.compile(r"row\d+_as_.+\.png")  # a saved failure: it is the model's input, and is never cropped again

Processor = Callable[[np.ndarray], np.ndarray]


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


def stored_size(path: Path) -> tuple[int, int]:
    with _open(path) as image:
        return image.size


@dataclass(frozen=True, repr=False)
class Images(Files):
    """Rows of (height, width, channels) bytes. A model's `processor` takes the place of `crop` and `squeeze`."""

    files: Sequence[Path]
    stamps: str
    size: tuple[int, int]
    channels: int
    size_given: bool
    crop: float = 1.0  # share of the resized image that is kept
    squeeze: bool = False  # resizing does not keep the aspect ratio
    resample: int = Image.Resampling.BILINEAR
    processor: Processor | None = None
    dtype = np.dtype(np.uint8)

    @classmethod
    def open(cls, files: Sequence[Path], stamps: str, size: tuple[int, int] | None) -> Images:
        _check(size)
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
        return repr((self.stamps, self.shape, self.crop, self.squeeze, self.processor or self.resample))

    def forms(self, model: Model) -> list[Images]:
        origin, wanted = model.origin, tuple(model.input_shape or ())
        size = origin.image_size
        if origin.processor:
            form = replace(self, channels=1 if wanted[:1] == (1,) else 3, processor=origin.processor)
            if self.size_given:
                return [form]
            height, width = size or form.decoded(self.files[0]).shape[:2]
            return [replace(form, size=(height, width))]
        sides = [length for length in wanted if length not in (1, 3)]
        if size is None and len(sides) == 2 and sides[0] and sides[1]:
            size = (sides[0], sides[1])
        base = replace(self, size=self.size if self.size_given else size or self.size, processor=None)
        within("IMAGE_PIXELS", base.size[0] * base.size[1], "A decoded image")
        return [base, replace(base, channels=4 - base.channels)]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), *self.shape[1:]), np.uint8)
        for place, row in enumerate(rows):
            file = self.files[row]
            pixels, saved = self.decoded(file), EXPORTED.fullmatch(file.name)
            if self.processor and not (saved or self.size_given) and pixels.shape[:2] != self.size:
                raise InputError(
                    f"The model's image processor makes {_by(pixels.shape)} of {file} and {_by(self.size)} of "
                    f"{self.files[0]}, but a batch needs one size. Choose it with --size."
                )
            crop = 1.0 if saved or self.processor else self.crop
            out[place] = _resize(pixels, self.size, crop, self.squeeze, self.resample)
        return out

    def decoded(self, file: Path) -> np.ndarray:
        with reading(file, "an image"), warnings.catch_warnings(action="ignore"), _open(file) as image:
            pixels = np.atleast_3d(np.asarray(self._seen(image)))
        if self.processor is None or EXPORTED.fullmatch(file.name):
            return pixels
        shorter, longer = sorted(pixels.shape[:2])
        within("IMAGE_PIXELS", self.size[0] * self.size[1] * longer // shorter, f"{file}, once it is resized,")
        return self.processor(pixels)

    def _seen(self, image: Image.Image) -> Image.Image:
        image = ImageOps.exif_transpose(image)
        if image.mode.startswith("I") or image.mode == "F":  # Pillow would clip these to 255 instead of scaling
            levels = np.asarray(image) * (255 if image.mode == "F" else 1 / 257)
            image = Image.fromarray(np.rint(levels).clip(0, 255).astype(np.uint8))
        if image.has_transparency_data:
            image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
        return image.convert("L" if self.channels == 1 else "RGB")


@dataclass(frozen=True, repr=False, eq=False)
class Resized(Files):
    """An array of images in any layout, as rows of (height, width, channels). A `processor` comes before `size`."""

    array: np.ndarray
    size: tuple[int, int]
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
        for start in range(0, len(self.array), 256):
            digest.update(np.ascontiguousarray(self.array[start : start + 256]).data)
        return digest.hexdigest()

    def fingerprint(self) -> str:
        return repr((self._digest, self.array.shape, self.shape, self.processor, self.crop, self.squeeze))

    def forms(self, model: Model) -> list[Resized]:
        return [self]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        out = np.empty((len(rows), *self.shape[1:]), self.dtype)
        for place, row in enumerate(rows):
            pixels = _channels_last(self.array[row])
            pixels = self.processor(pixels.astype(np.uint8)) if self.processor else pixels
            out[place] = _resize(pixels, self.size, self.crop, self.squeeze)
        return out


def resized(data: Data, size: int | tuple[int, int]) -> Data:
    """An array of images at another size, resized as image files are. Files have been given their size already."""
    size = (size, size) if isinstance(size, int) else (size[0], size[1])
    _check(size)
    if isinstance(data.x, Files):
        return data
    shape = data.x.shape[1:]
    if kind_of(data) != "image" and not (kind_of(data) == "array" and len(shape) == 2):
        raise InputError(
            f"--size resizes images, but the rows of this {kind_of(data)} data have shape {shape}. Leave it out, or "
            "save them as (rows, height, width), with or without an axis of 1 or 3 channels."
        )
    *now, channels = _channels_last(np.empty(shape, bool)).shape
    return data if tuple(now) == size else _holding(data, Resized(data.x, size, channels))


def framed(data: Data, crop: float | None, resize: str | None) -> Data:
    """Images of which only a share about the middle is kept, or which are squeezed to their size and not cropped."""
    if crop is None and resize is None:
        return data
    choose(dict.fromkeys(("crop", "squeeze")), resize or "crop", "--resize")
    if kind_of(data) != "image" or not 0 < (1 if crop is None else crop) <= 1:
        raise InputError(
            "--crop and --resize are for images, and --crop is a share above 0 and at most 1, such as 0.875."
        )
    x = data.x
    if isinstance(x, np.ndarray):
        height, width, channels = _channels_last(x[0]).shape
        x = Resized(x, (height, width), channels)
    return _holding(data, replace(cast(Any, x), crop=crop or 1.0, squeeze=resize == "squeeze"))


def fitted(data: Data, model: Model) -> Data:
    """The data as this model's users feed it, with a doubtful guess where it cannot be. Call it before fitting."""
    processor, x = model.origin.processor, data.x
    array = x.array if isinstance(x, Resized) else x
    if not len(data) or data.origin.columns is not None:
        return data
    if data.origin.seeds is not None:  # failures are the model's inputs already
        return _holding(data, array) if processor else data
    if isinstance(array, np.ndarray) and array.dtype.kind == "f" and _fed_unscaled(array, model):
        return _doubting(
            data,
            f"The data runs from 0 to 1, but the model scales pixels of 0 to {max(model.bounds or ()):g} itself, and "
            "so sees nearly black images. Give the pixels unscaled, or pass --bounds 0 1 if it was trained on these.",
            "--bounds",
        )
    if processor is None or kind_of(data) != "image":
        return data
    if isinstance(x, Images | Resized) and (x.crop != 1 or x.squeeze):
        raise InputError("The model's own image processor resizes and crops the images. Leave out --crop and --resize.")
    if isinstance(array, np.ndarray):
        shape = _channels_last(array[0]).shape
        trial = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
        result = processor(trial)
        if np.array_equal(result, trial):
            return data
        if array.dtype != np.uint8 and not (array.dtype.kind in "iu" and array.min() >= 0 and 1 < array.max() <= 255):
            return _doubting(
                data,
                f"The model's image processor takes bytes, so these {array.dtype} images are not resized and cropped "
                "as transformers would. Unless that was done already, save them as uint8, from 0 to 255.",
                "--size",
            )
        height, width = x.size if isinstance(x, Resized) else result.shape[:2]
        data = _holding(data, Resized(array, (height, width), result.shape[2], processor))
    chosen = x.size if isinstance(x, Resized) or (isinstance(x, Images) and x.size_given) else None
    if chosen and model.origin.image_size not in (None, chosen):
        return _doubting(
            data,
            f"The images are resized to {_by(chosen)} after the model's image processor, so the model does not get the "
            "pixels that transformers gives it. For those, leave out --size.",
            "--size",
        )
    return data


def _fed_unscaled(array: np.ndarray, model: Model) -> bool:
    """Whether the model's bounds were taken from its layers, and the data was scaled to 0 to 1 all the same."""
    guessed = model.bounds and any(guess.option == "--bounds" for guess in model.origin.guesses)
    return bool(guessed and array[:: max(len(array) // 256, 1)].max() <= 1)


def _doubting(data: Data, sentence: str, option: str) -> Data:
    guess = Guess("scale" if option == "--bounds" else "layout", sentence, option, doubtful=True)
    return revised(data, guesses=tuple(dict.fromkeys((*data.origin.guesses, guess))))


def _holding(data: Data, x: np.ndarray | Files) -> Data:
    data = copy.copy(data)
    data.x = x
    return data


def _check(size: tuple[int, int] | None) -> None:
    if size is not None:
        if min(size) < 1:
            raise InputError(f"--size is {size}. Give a height and width of at least 1.")
        within("IMAGE_PIXELS", size[0] * size[1], "A decoded image")


def _by(shape: Sequence[int]) -> str:
    return f"{shape[0]}x{shape[1]}"


def _channels_last(pixels: np.ndarray) -> np.ndarray:
    return pixels.transpose(1, 2, 0) if pixels.ndim == 3 and pixels.shape[2] not in (1, 3) else np.atleast_3d(pixels)


def _resize(
    pixels: np.ndarray,
    size: tuple[int, int],
    crop: float = 1.0,
    squeeze: bool = False,
    resample: int = Image.Resampling.BILINEAR,
) -> np.ndarray:
    """(height, width, channels) of any dtype, scaled to cover `size` / `crop`, and cut to `size` about the middle."""
    if pixels.shape[:2] == size and crop == 1:
        return pixels
    scales = [int(want / crop + 1e-6) / have for want, have in zip(size, pixels.shape, strict=False)]
    down, across = scales if squeeze else [max(scales)] * 2
    height, width = int(pixels.shape[0] * down + 1e-6), int(pixels.shape[1] * across + 1e-6)
    within("IMAGE_PIXELS", height * width, "A resized image")
    top, left = (height - size[0]) // 2, (width - size[1]) // 2
    box = (left, top, left + size[1], top + size[0])
    if pixels.dtype == np.uint8:
        return np.atleast_3d(np.asarray(picture(pixels).resize((width, height), resample).crop(box)))
    planes = [Image.fromarray(plane.astype(np.float32)) for plane in pixels.transpose(2, 0, 1)]
    out = np.dstack([np.asarray(plane.resize((width, height), resample).crop(box)) for plane in planes])
    return (out if pixels.dtype.kind == "f" else np.rint(out)).astype(pixels.dtype).clip(pixels.min(), pixels.max())


def picture(pixels: np.ndarray) -> Image.Image:
    """One image of bytes, in any layout."""
    pixels = _channels_last(pixels)
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
