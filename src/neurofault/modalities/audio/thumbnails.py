"""Recordings in the report: a spectrogram, and a sound to play."""

from __future__ import annotations

from dataclasses import dataclass, replace

import numpy as np
from PIL import Image

from neurofault.core import Arrays, Subject
from neurofault.core.thumbnails import Look
from neurofault.modalities.pictures import SIDE, Pictures, as_bytes

# The most that a sound keeps, so that a page of them stays under 10 MB.
RATE = 16_000
SAMPLES = 24_000
DECIBELS = 70  # from the darkest colour of a spectrogram to the brightest
WINDOW = 192  # samples


@dataclass(frozen=True)
class Spectrograms(Pictures):
    sample_rate: int
    sounds: bool = True

    look = Look(
        "audio",
        element="sample",
        colours="heat",
        change_colours="heat",
        photographic=True,
        about_failures=f"{Look.about_failures} These are spectrograms: time runs to the right and pitch upward.",
    )

    @property
    def rate(self) -> int:
        return min(self.sample_rate, RATE)

    def description(self) -> Arrays:
        return {"sample_rate": np.array(self.rate), "clip_seconds": np.array(max(self.shape) / self.sample_rate)}

    def for_lists(self) -> Spectrograms:
        return replace(self, sounds=False)

    def draw(self, shares: np.ndarray, resample: Image.Resampling) -> np.ndarray:
        return _spectrogram(2 * _mono(shares) - 1)

    def draw_change(self, change: np.ndarray) -> np.ndarray:
        return _spectrogram(_mono(change))

    def of_rows(self, stored: np.ndarray, usual: Subject) -> Arrays:
        arrays = super().of_rows(stored, usual)
        if self.sounds:
            arrays["sound"] = np.stack([self._sound(2 * _mono(row) - 1) for row in self.shares(stored)])
        return arrays

    def _sound(self, wave: np.ndarray) -> np.ndarray:
        wave = wave[: SAMPLES * self.sample_rate // self.rate]
        if self.rate < self.sample_rate:
            from scipy.signal import resample_poly

            wave = resample_poly(wave, self.rate, self.sample_rate)
        return np.rint(wave.clip(-1, 1) * 32767).astype(np.int16)


def _mono(clip: np.ndarray) -> np.ndarray:
    return np.moveaxis(clip, int(np.argmax(clip.shape)), 0).reshape(max(clip.shape), -1).mean(1)


def _spectrogram(wave: np.ndarray) -> np.ndarray:
    """Low pitches at the bottom. The loudest point is 255."""
    starts = np.linspace(0, len(wave) - 1, SIDE).astype(int)
    frames = np.pad(wave, WINDOW // 2)[starts[:, None] + np.arange(WINDOW)] * np.hanning(WINDOW)
    loudness = 20 * np.log10(np.abs(np.fft.rfft(frames))[:, :0:-1].T + 1e-9)
    return as_bytes(1 + (loudness - max(loudness.max(), -100)) / DECIBELS)
