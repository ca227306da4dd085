"""The layout and the size of one image's pixels."""

from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image

from neurofault.core.errors import InputError
from neurofault.core.limits import within
from neurofault.io.fitting.layouts import channels_last

ROUNDING_SLACK = 1e-6  # This keeps a length such as 255.9999999 from being rounded down.

Size = tuple[int, int]  # The height comes first, as in NumPy and unlike in Pillow.
Processor = Callable[[np.ndarray], np.ndarray]  # A model's own way to resize and crop an image of bytes.


def check_size(size: Size) -> None:
    if min(size) < 1:
        raise InputError(f"--size is {size}. Give a height and width of at least 1.")
    within("IMAGE_PIXELS", size[0] * size[1], "A decoded image")


def size_text(shape: Sequence[int]) -> str:
    return f"{shape[0]}x{shape[1]}"


def picture(pixels: np.ndarray) -> Image.Image:
    """One image of bytes, in any layout."""
    pixels = channels_last(pixels)
    if pixels.shape[2] == 1:
        return Image.fromarray(pixels[..., 0])
    return Image.fromarray(pixels)


def resize_and_crop(
    pixels: np.ndarray, size: Size, *, crop: float, squeeze: bool, resample: int = Image.Resampling.BILINEAR
) -> np.ndarray:
    """(height, width, channels) of any dtype, scaled to cover `size` / `crop`, and cut to `size` about the middle."""
    if pixels.shape[:2] == size and crop == 1:
        return pixels
    height, width = _size_before_crop(pixels, size, crop, squeeze)
    within("IMAGE_PIXELS", height * width, "A resized image")
    top = (height - size[0]) // 2
    left = (width - size[1]) // 2
    box = (left, top, left + size[1], top + size[0])

    def transform(image: Image.Image) -> np.ndarray:
        return np.asarray(image.resize((width, height), resample).crop(box))

    if pixels.dtype == np.uint8:
        return np.atleast_3d(transform(picture(pixels)))
    return _by_channel(pixels, transform)


def _size_before_crop(pixels: np.ndarray, size: Size, crop: float, squeeze: bool) -> Size:
    height, width = pixels.shape[:2]
    vertical_scale = _rounded_down(size[0] / crop) / height
    horizontal_scale = _rounded_down(size[1] / crop) / width
    if squeeze:
        return _rounded_down(height * vertical_scale), _rounded_down(width * horizontal_scale)
    scale = max(vertical_scale, horizontal_scale)
    return _rounded_down(height * scale), _rounded_down(width * scale)


def _rounded_down(length: float) -> int:
    return int(length + ROUNDING_SLACK)


def _by_channel(pixels: np.ndarray, transform: Callable[[Image.Image], np.ndarray]) -> np.ndarray:
    """Pillow's images of floats have one channel, so the channels of any dtype but bytes are taken one by one."""
    channels = [Image.fromarray(channel.astype(np.float32)) for channel in pixels.transpose(2, 0, 1)]
    result = np.dstack([transform(channel) for channel in channels])
    if pixels.dtype.kind != "f":
        result = np.rint(result)
    return result.astype(pixels.dtype).clip(pixels.min(), pixels.max())
