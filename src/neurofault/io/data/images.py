"""Brings images to the size and the framing that the user or the model asks for."""

from dataclasses import replace
from typing import cast

import numpy as np

from neurofault.core import Data, Files, Guess, Model, revised
from neurofault.core.errors import InputError, choose
from neurofault.io.data.image_arrays import Resized
from neurofault.io.data.image_files import Images
from neurofault.io.data.pixels import Processor, Size, check_size, size_text
from neurofault.io.fitting.layouts import channels_last
from neurofault.io.fitting.scale import kind_of

RESIZE_MODES = ("crop", "squeeze")
ROWS_SAMPLED_FOR_SCALE = 256


def resized(data: Data, size: int | Size) -> Data:
    """An array of images at another size, resized as image files are. Files have been given their size already."""
    size = (size, size) if isinstance(size, int) else (size[0], size[1])
    check_size(size)
    if isinstance(data.x, Files):
        return data
    row_shape = data.x.shape[1:]
    kind = kind_of(data)
    may_be_grey_images = kind == "array" and len(row_shape) == 2
    if kind != "image" and not may_be_grey_images:
        raise InputError(
            f"--size resizes images, but the rows of this {kind} data have shape {row_shape}. Leave it out, or "
            "save them as (rows, height, width), with or without an axis of 1 or 3 channels."
        )
    *own_size, channels = channels_last(np.empty(row_shape, bool)).shape
    if tuple(own_size) == size:
        return data
    return revised(data, x=Resized(data.x, size, channels))


def framed(data: Data, crop: float | None, resize: str | None) -> Data:
    """Images of which only a share about the middle is kept, or which are squeezed to their size and not cropped."""
    if crop is None and resize is None:
        return data
    choose(dict.fromkeys(RESIZE_MODES), resize or "crop", "--resize")
    if crop is None:
        crop = 1.0
    if kind_of(data) != "image" or not 0 < crop <= 1:
        raise InputError(
            "--crop and --resize are for images, and --crop is a share above 0 and at most 1, such as 0.875."
        )
    if isinstance(data.x, np.ndarray):
        height, width, channels = channels_last(data.x[0]).shape
        images: Images | Resized = Resized(data.x, (height, width), channels)
    else:
        images = cast(Images | Resized, data.x)
    return revised(data, x=replace(images, crop=crop, squeeze=resize == "squeeze"))


def fitted(data: Data, model: Model) -> Data:
    """The data as this model's users feed it, with a doubtful guess where it cannot be. Call it before fitting."""
    if len(data) == 0 or data.columns is not None or data.annotations is not None:
        return data
    processor = model.preprocessor.resize
    stored = data.x.array if isinstance(data.x, Resized) else data.x
    if data.seeds is not None:  # Failures are the model's inputs already.
        return revised(data, x=stored) if processor else data
    if isinstance(stored, np.ndarray) and _is_scaled_twice(stored, model):
        return _with_guess(data, _doubt_about_scale(model))
    if processor is None or kind_of(data) != "image":
        return data

    if isinstance(data.x, Images | Resized) and (data.x.crop != 1 or data.x.squeeze):
        raise InputError("The model's own image processor resizes and crops the images. Leave out --crop and --resize.")
    given_size = _given_size(data.x)
    if isinstance(stored, np.ndarray):
        processed_shape = _processed_shape(stored, processor)
        if processed_shape is None:
            return data
        if stored.dtype.kind == "f" and stored[:ROWS_SAMPLED_FOR_SCALE].min() < 0:  # the user's pipeline has run
            return data
        if not _holds_bytes(stored):
            return _with_guess(data, _doubt_about_dtype(stored.dtype))
        height, width, channels = processed_shape
        data = revised(data, x=Resized(stored, given_size or (height, width), channels, processor))
    if given_size and model.preprocessor.image_size not in (None, given_size):
        return _with_guess(data, _doubt_about_size(given_size))
    return data


def _is_scaled_twice(array: np.ndarray, model: Model) -> bool:
    """Whether the model's bounds were taken from layers that scale its input, and the data runs to 1 all the same."""
    if array.dtype.kind != "f" or not model.bounds:
        return False
    if not any(guess.option == "--bounds" for guess in model.guesses):
        return False
    step = max(len(array) // ROWS_SAMPLED_FOR_SCALE, 1)
    return bool(array[::step].max() <= 1)


def _given_size(x: np.ndarray | Files) -> Size | None:
    """The size that the user's options gave the images, if any."""
    if isinstance(x, Resized):
        return x.size
    if isinstance(x, Images) and x.size_given:
        return x.size
    return None


def _processed_shape(array: np.ndarray, processor: Processor) -> tuple[int, ...] | None:
    """The (height, width, channels) that the processor gives these images. It is None if it leaves them as they are."""
    shape = channels_last(array[0]).shape
    noise = np.random.default_rng(0).integers(256, size=shape, dtype=np.uint8)
    processed = processor(noise)
    return None if np.array_equal(processed, noise) else processed.shape


def _holds_bytes(array: np.ndarray) -> bool:
    if array.dtype == np.uint8:
        return True
    return bool(array.dtype.kind in "iu" and array.min() >= 0 and 1 < array.max() <= 255)


def _with_guess(data: Data, guess: Guess) -> Data:
    distinct = dict.fromkeys((*data.guesses, guess))
    return revised(data, guesses=tuple(distinct))


def _doubt_about_scale(model: Model) -> Guess:
    sentence = (
        f"The data runs from 0 to 1, but the model scales pixels of 0 to {max(model.bounds or ()):g} itself, and "
        "so sees nearly black images. Give the pixels unscaled, or pass --bounds 0 1 if it was trained on these."
    )
    return Guess("scale", sentence, "--bounds", doubtful=True)


def _doubt_about_dtype(dtype: np.dtype) -> Guess:
    sentence = (
        f"The model's image processor takes bytes, so these {dtype} images are not resized and cropped "
        "as transformers would. Unless that was done already, save them as uint8, from 0 to 255."
    )
    return Guess("layout", sentence, "--size", doubtful=True)


def _doubt_about_size(size: Size) -> Guess:
    sentence = (
        f"The images are resized to {size_text(size)} after the model's image processor, so the model does not get "
        "the pixels that transformers gives it. For those, leave out --size."
    )
    return Guess("layout", sentence, "--size", doubtful=True)
