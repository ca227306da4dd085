"""Pictures and sounds as data URIs, so that the page is one file."""

import base64
import io
import wave

import numpy as np
from PIL import Image

# Colours that a picture of one channel runs through, from 0 to 255.
COLOURS = {
    "plain": (),
    "heat": ("#0b0a1f", "#4a1a78", "#b3367a", "#f6835c", "#fcf6c0"),
    "signed": ("#4a6fdc", "#eef0f5", "#ee8f74"),
}
LARGEST_PNG = 48  # a colour picture with a longer side becomes a JPEG


def uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _palette(colours: tuple[str, ...]) -> bytes:
    """256 RGB colours that run evenly through the given ones."""
    stops = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
    places = np.linspace(0, 255, len(stops))
    channels = [np.interp(np.arange(256), places, channel) for channel in stops.T]
    return np.stack(channels, 1).astype(np.uint8).tobytes()


def as_jpeg(image: Image.Image, quality: int = 75) -> bytes:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality, subsampling=0)
    return file.getvalue()


def _image(pixels: np.ndarray, colours: tuple[str, ...]) -> Image.Image:
    image = Image.fromarray(pixels)
    if colours and pixels.ndim == 2:
        image.putpalette(_palette(colours))
    return image


def compressed(pictures: np.ndarray, colours: tuple[str, ...]) -> np.ndarray:
    """The content of a JPEG file for each picture."""
    return np.array([as_jpeg(_image(pixels, colours).convert("RGB"), quality=70) for pixels in pictures])


def picture(pixels: np.ndarray | bytes, colours: tuple[str, ...] = ()) -> str:
    """`pixels` are bytes, (height, width) or (height, width, 3), or else the content of a JPEG file."""
    if isinstance(pixels, bytes):
        return uri("image/jpeg", pixels)
    image = _image(pixels, colours)
    if pixels.ndim == 3 and max(pixels.shape) > LARGEST_PNG:
        return uri("image/jpeg", as_jpeg(image, quality=88))
    file = io.BytesIO()
    image.save(file, "PNG")
    return uri("image/png", file.getvalue())


def sound(samples: np.ndarray, rate: int) -> str:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, len(samples), "NONE", ""))
        writer.writeframes(samples.astype(np.int16).tobytes())
    return uri("audio/wav", file.getvalue())
