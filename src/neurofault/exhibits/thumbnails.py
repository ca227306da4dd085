"""Inputs as small arrays that a page can show: a `picture`, for audio a `sound` too, or `columns` and `values`."""

import math
from dataclasses import dataclass

import numpy as np
from PIL import Image, ImageDraw

from neurofault.core import Arrays, Space

SIDE = 128  # the most pixels along a picture's side
RATE, SAMPLES = 16_000, 24_000  # the most that a sound keeps, so that a page of them stays under 10 MB
COLUMNS = 64  # an array of more numbers is drawn as a line
DECIBELS = 70


@dataclass(frozen=True)
class Thumbnails:
    """Every method takes a batch in the data's own layout and dtype."""

    space: Space
    form: str  # image, audio, text, columns, line or grid
    shape: tuple[int, ...]  # of one input, as it is drawn
    sample_rate: int
    sounds: bool = True  # recordings can be played, beside their pictures

    @classmethod
    def of(cls, space: Space, model_shape: tuple[int, ...], sample_rate: int | None) -> "Thumbnails":
        size, form, shape = math.prod(space.shape), space.kind, space.shape
        side = math.isqrt(size)
        if form == "table" or (form == "array" and max(shape) == size <= COLUMNS):
            form, shape = "columns", (size,)
        elif form == "array" and max(shape) == size:
            square = side * side == size and (space.max_value or size == 784 or model_shape.count(side) == 2)
            form, shape = ("image", (side, side)) if square else ("line", (size,))
        elif form == "array":
            first = next(length for length in shape if length > 1)
            form, shape = "grid", (first, size // first)
        return cls(space, form, shape, sample_rate or RATE)

    @property
    def small(self) -> bool:
        """Whether an input takes little of a page's room and bytes."""
        return self.form == "image" and max(self.shape) <= 48

    @property
    def abreast(self) -> int:
        """How many examples make a row."""
        return 5 if self.small else 3

    @property
    def rate(self) -> int:
        return min(self.sample_rate, RATE)

    def inputs(self, stored: np.ndarray) -> Arrays:
        space = self.space
        unit = (stored / space.max_value if space.max_value else (stored - space.low) / space.span).reshape(
            -1, *self.shape
        )
        if self.form == "audio":
            waves = [2 * _mono(row) - 1 for row in unit]
            sounds = {"sound": np.stack([*map(self._sound, waves)])} if self.sounds else {}
            return {"picture": np.stack(list(map(_spectrogram, waves)))} | sounds
        if self.form != "image":  # such numbers seldom fill their bounds
            unit = (unit - unit.min()) / (np.ptp(unit) or 1)
        return {"picture": np.stack([self._draw(row, Image.Resampling.LANCZOS) for row in unit])}

    def changes(self, seeds: np.ndarray, stored: np.ndarray) -> np.ndarray:
        """Pictures of the changes, each magnified to fill the range. Mid-grey is no change."""
        moved = self.space.change(seeds, stored).reshape(-1, *self.shape)
        if self.form == "audio":
            return np.stack([_spectrogram(_mono(row)) for row in moved])
        # Averaging neighbours would cancel a change that differs from pixel to pixel.
        return np.stack([self._draw(0.5 + row / (2 * abs(row).max() or 1), Image.Resampling.NEAREST) for row in moved])

    def _draw(self, unit: np.ndarray, resample: Image.Resampling) -> np.ndarray:
        if self.form == "line":
            image = Image.new("L", (4 * SIDE, 3 * SIDE), 255)
            points = np.stack([np.linspace(0, 4 * SIDE, len(unit)), 3 * SIDE * (0.95 - 0.9 * unit)], 1)
            ImageDraw.Draw(image).line(points.ravel().tolist(), 40, 5)
            return np.asarray(image.reduce(4))
        if unit.ndim == 3:
            unit = np.moveaxis(unit, self.space.channel_axis or 0, -1)
            unit = unit[..., 0] if unit.shape[-1] == 1 else unit
        image = Image.fromarray(_bytes(unit))
        if self.form == "grid":
            return np.asarray(image.resize((min(image.width, SIDE), min(image.height, SIDE)), resample))
        image.thumbnail((SIDE, SIDE), resample, reducing_gap=None)
        return np.asarray(image)

    def _sound(self, wave: np.ndarray) -> np.ndarray:
        wave = wave[: SAMPLES * self.sample_rate // self.rate]
        if self.rate < self.sample_rate:
            from scipy.signal import resample_poly

            wave = resample_poly(wave, self.rate, self.sample_rate)
        return np.rint(wave.clip(-1, 1) * 32767).astype(np.int16)


def _bytes(unit: np.ndarray) -> np.ndarray:
    return np.rint(unit.clip(0, 1) * 255).astype(np.uint8)


def _mono(clip: np.ndarray) -> np.ndarray:
    return np.moveaxis(clip, int(np.argmax(clip.shape)), 0).reshape(max(clip.shape), -1).mean(1)


def _spectrogram(wave: np.ndarray, size: int = 192) -> np.ndarray:
    """Low pitches at the bottom. The loudest point is 255."""
    starts = np.linspace(0, len(wave) - 1, SIDE).astype(int)
    frames = np.pad(wave, size // 2)[starts[:, None] + np.arange(size)] * np.hanning(size)
    loudness = 20 * np.log10(np.abs(np.fft.rfft(frames))[:, :0:-1].T + 1e-9)
    return _bytes(1 + (loudness - max(loudness.max(), -100)) / DECIBELS)
