"""A Hugging Face image processor, split in two: its resizing and cropping, and its arithmetic on each pixel.

Searches change the cropped image, and need gradients through the arithmetic, which becomes the model's `mean` and
`std`. Each class of processor has rules of its own, so none is copied: the arithmetic is measured on flat images, and
undoing it on the processor's output leaves the cropped image.
"""

import hashlib
from typing import Any

import numpy as np
from PIL import Image

from neurofault.base.errors import InputError, brief

TRIAL_SHAPES = ((224, 224), (97, 150), (301, 203))
SLACK = 0.02  # grey levels: float32's rounding stays far below this


class Processor:
    """Maps bytes of (height, width, channels) to the bytes that the model sees, as `ModelOrigin.processor`."""

    def __init__(self, processor: Any, channels: int, model: str) -> None:
        self.processor, self.channels, self.model = processor, channels, model
        if channels not in (1, 3):
            raise self._refusal(f"serves a model of {channels} channels, where images have 1 or 3")
        black, white, red = (self._flat(colour) for colour in (0, 255, (255, 0, 0)[:channels]))
        self.blue_first = bool(red[0] == black[0] and red[-1] != black[-1])
        if (white <= black).any():
            raise self._refusal("does not give white a greater value than black")
        order = slice(None, None, -1 if self.blue_first else 1)
        # For pixels from 0 to 1, in the order red, green, blue. Six digits are what float32 has measured.
        self.mean, self.std = (
            [float(f"{value:.6g}") + 0.0 for value in values[order]]
            for values in (-black / (white - black), 1 / (white - black))
        )
        self.size = self._verified_size()

    def __repr__(self) -> str:
        digest = hashlib.sha256(self.processor.to_json_string().encode()).hexdigest()
        return f"{type(self.processor).__name__}({digest})"

    def __call__(self, pixels: np.ndarray) -> np.ndarray:
        values = self._run(pixels)[..., :: -1 if self.blue_first else 1]
        levels = (values * np.array(self.std, np.float32) + np.array(self.mean, np.float32)) * 255
        whole = np.rint(levels).clip(0, 255)
        if not np.abs(levels - whole).max() <= SLACK:
            raise self._refusal("gives values that are no 8-bit image after a shift and a scale of each channel")
        return whole.astype(np.uint8)

    def _run(self, pixels: np.ndarray) -> np.ndarray:
        image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
        try:
            result = self.processor(image.convert("L" if self.channels == 1 else "RGB"), return_tensors="pt")
        except Exception as error:  # each class raises its own
            raise self._refusal(f"fails on an image of {image.height}x{image.width} ({brief(error)})") from error
        values = result.get("pixel_values")
        if values is None or values.ndim != 4 or values.shape[:2] != (1, self.channels):
            given = ", ".join(f"{key} of shape {tuple(np.shape(value))}" for key, value in result.items())
            raise self._refusal(f"gives {given}, not one image of {self.channels} channels")
        return values[0].permute(1, 2, 0).float().numpy()

    def _flat(self, colour: int | tuple[int, ...]) -> np.ndarray:
        """What becomes of a colour. It is read in the middle, since the edges may be padding."""
        values = self._run(np.full((*TRIAL_SHAPES[0], self.channels), colour, np.uint8))
        return values[len(values) // 2, values.shape[1] // 2].astype(np.float64)

    def _verified_size(self) -> tuple[int, int] | None:
        """The size of every result, or None if it depends on the image."""
        colour, random = np.array([40, 130, 220][: self.channels], np.uint8), np.random.default_rng(0)
        flat = self(np.tile(colour, (*TRIAL_SHAPES[0], 1)))
        if not np.array_equal(flat[len(flat) // 2, flat.shape[1] // 2], colour):
            raise self._refusal("changes colours by more than a shift and a scale of each channel")
        trials = [random.integers(256, size=(*shape, self.channels), dtype=np.uint8) for shape in TRIAL_SHAPES]
        results = [self(trial) for trial in trials]
        if not np.array_equal(self(trials[-1]), results[-1]):
            raise self._refusal("gives different results for one image")
        sizes = {(result.shape[0], result.shape[1]) for result in results}
        return sizes.pop() if len(sizes) == 1 else None

    def _refusal(self, reason: str) -> InputError:
        return InputError(
            f"The image processor of {self.model} ({type(self.processor).__name__}) {reason}, so neurofault cannot "
            "feed the model as transformers does. Give file.py:name for a torch module that does that step itself."
        )
