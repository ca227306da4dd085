"""Audio files, as mono waveforms of one rate and length, decoded only when their rows are used."""

from __future__ import annotations

import copy
import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import mode

import numpy as np

from neurofault.base.errors import reading, require
from neurofault.base.limits import within
from neurofault.core import Data, Files, Guess, Model

# The endings of soundfile's formats. They are spelled out, so that audio is recognised without the extra too.
SUFFIXES = {".wav", ".wave", ".w64", ".rf64", ".flac", ".mp3", ".ogg", ".oga", ".opus", ".aif", ".aiff", ".aifc"}
SUFFIXES |= {".au", ".snd", ".caf", ".sph", ".nist", ".voc", ".avr", ".paf", ".pvf", ".ircam", ".svx", ".8svx", ".wve"}
USUAL_SECONDS = 1.0


@dataclass(frozen=True, repr=False)
class Clips(Files):
    """Rows of samples from -1 to 1: each file's start, with silence after a file that is too short."""

    files: Sequence[Path]
    stamps: str
    sample_rate: int
    samples: int
    given_rate: int | None
    given_seconds: float | None
    dtype = np.dtype(np.float32)

    @classmethod
    def open(cls, files: Sequence[Path], stamps: str, sample_rate: int | None, seconds: float | None) -> Clips:
        soundfile, rates = require("soundfile", "audio"), []
        for file in files[:100]:
            with reading(file, "audio"):
                rates.append(soundfile.info(file).samplerate)
        rate = sample_rate or mode(rates)
        return cls(files, stamps, rate, round(rate * (seconds or USUAL_SECONDS)), sample_rate, seconds)

    def guesses(self) -> Iterator[Guess]:
        if self.given_rate is None:
            sentence = f"Audio is read at the model's rate, or else at the files' commonest, {self.sample_rate} Hz."
            yield Guess("layout", sentence, "--sample-rate")
        if self.given_seconds is None:
            sentence = f"Each clip is cut or padded to the model's input length, or else to {USUAL_SECONDS:g} second."
            yield Guess("layout", sentence, "--seconds")

    @property
    def shape(self) -> tuple[int, ...]:  # type: ignore[override]
        return len(self.files), self.samples

    def fingerprint(self) -> str:
        return repr((self.stamps, self.shape, self.sample_rate))

    def forms(self, model: Model) -> list[Clips]:
        rate = self.given_rate or model.origin.sample_rate or self.sample_rate
        samples = round(rate * (self.given_seconds or USUAL_SECONDS))
        if self.given_seconds is None and model.input_shape and None not in model.input_shape:
            samples = math.prod(filter(None, model.input_shape))
        return [replace(self, sample_rate=rate, samples=samples)]

    def __getitem__(self, rows: np.ndarray) -> np.ndarray:
        soundfile, soxr = require("soundfile", "audio"), require("soxr", "audio")
        within("DECODED_BYTES", 4 * len(rows) * self.samples, "A batch of audio")
        out = np.zeros((len(rows), self.samples), np.float32)
        for place, row in enumerate(rows):
            with reading(self.files[row], "audio"), soundfile.SoundFile(self.files[row]) as file:
                frames = min(file.frames, math.ceil(self.samples * file.samplerate / self.sample_rate) + 256)
                within("DECODED_BYTES", 4 * frames * file.channels, self.files[row])
                wave = file.read(frames, dtype="float32", always_2d=True).mean(1)
                if file.samplerate != self.sample_rate:
                    wave = soxr.resample(wave, file.samplerate, self.sample_rate).clip(-1, 1)  # it can overshoot
            out[place, : len(wave)] = wave[: self.samples]
        return out


def resampled(data: Data, rate: int | None) -> Data:
    """Waveforms in an array, at another rate. An array that has no rate of its own is only marked with this one."""
    own, data = data.sample_rate, copy.copy(data)
    data.sample_rate = rate or own
    if own and rate and own != rate and isinstance(data.x, np.ndarray):
        from scipy.signal import resample_poly

        within("DECODED_BYTES", 4 * data.x.size * rate // own, "The resampled audio")
        waves = resample_poly(data.x.astype(np.float32), rate, own, axis=1 + int(np.argmax(data.x.shape[1:])))
        data.x = waves.clip(data.x.min(), data.x.max()).astype(data.x.dtype)  # the filter can overshoot
    return data
