"""Pictures and sounds as data URIs, so that the page is one file."""

import base64
import io
import wave

import numpy as np
from PIL import Image

# Colours that a picture of one channel runs through, from 0 to 255.
HEAT = ("#0b0a1f", "#4a1a78", "#b3367a", "#f6835c", "#fcf6c0")
SIGNED = ("#4a6fdc", "#eef0f5", "#ee8f74")


def uri(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def picture(pixels: np.ndarray, colours: tuple[str, ...] = ()) -> str:
    """`pixels` are bytes, (height, width) or (height, width, 3)."""
    image, file = Image.fromarray(pixels), io.BytesIO()
    if colours and pixels.ndim == 2:
        stops = np.array([list(bytes.fromhex(colour[1:])) for colour in colours])
        ramp = [np.interp(np.arange(256), np.linspace(0, 255, len(stops)), channel) for channel in stops.T]
        image.putpalette(np.stack(ramp, 1).astype(np.uint8).tobytes())
    if pixels.ndim == 3 and max(pixels.shape) > 48:
        image.save(file, "JPEG", quality=88, subsampling=0)
        return uri("image/jpeg", file.getvalue())
    image.save(file, "PNG")
    return uri("image/png", file.getvalue())


def sound(samples: np.ndarray, rate: int) -> str:
    file = io.BytesIO()
    with wave.open(file, "wb") as writer:
        writer.setparams((1, 2, rate, len(samples), "NONE", ""))
        writer.writeframes(samples.astype(np.int16).tobytes())
    return uri("audio/wav", file.getvalue())
