"""Which files are images or audio, and a list of them as data."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from neurofault.core import Data, Guess, revised, turns
from neurofault.core.errors import InputError, reading
from neurofault.io.data import audio
from neurofault.io.data.image_files import Images

# Pillow registers these too, but it only identifies or only writes them, or they are documents, films or metadata.
NO_PICTURES = {"BUFR", "EPS", "FLI", "GRIB", "HDF5", "IPTC", "MPEG", "PALM", "PDF", "WMF"}


@dataclass(frozen=True)
class Decoding:
    """What the user said about the size of images and the rate and length of audio."""

    size: tuple[int, int] | None = None
    sample_rate: int | None = None
    seconds: float | None = None


@functools.cache
def _suffixes() -> set[str]:
    formats = Image.registered_extensions()
    image_suffixes = {suffix for suffix, name in formats.items() if name not in NO_PICTURES}
    return image_suffixes | audio.SUFFIXES


def is_media(name: str) -> bool:
    suffix = name[name.rfind(".") :]
    return suffix.lower() in _suffixes()


def is_image(file: Path) -> bool:
    return is_media(file.name) and not _is_audio(file)


def order_of(y: np.ndarray) -> np.ndarray:
    """The first row of each class, then the second of each, so that the first rows are a fair sample."""
    if y.ndim != 1:
        return np.arange(len(y))
    return np.argsort(turns(y), kind="stable")


def read(
    files: Sequence[Path], y: np.ndarray, decoding: Decoding, guesses: Sequence[Guess], groups: Mapping[str, np.ndarray]
) -> Data:
    """The files as data, with their rows in the order of `order_of`."""
    order = order_of(y)
    files = [files[row] for row in order]
    y = y[order]
    groups = {name: values[order] for name, values in groups.items()}
    stamps = stamps_of(files)

    sounds = [file for file in files if _is_audio(file)]
    pictures = [file for file in files if not _is_audio(file)]
    if sounds and pictures:
        raise InputError(f"The data has both images and audio, such as {pictures[-1]} and {sounds[-1]}. Keep one kind.")
    if pictures:
        images = Images.open(files, stamps, decoding.size)
        return revised(Data(images, y, groups=groups), guesses=tuple(guesses))
    clips = audio.Clips.open(files, stamps, decoding.sample_rate, decoding.seconds)
    data = Data(clips, y, sample_rate=clips.sample_rate, groups=groups)
    return revised(data, guesses=(*guesses, *clips.guesses()))


def _is_audio(file: Path) -> bool:
    return file.suffix.lower() in audio.SUFFIXES


def stamps_of(files: Sequence[Path]) -> str:
    """A digest of the files' names, sizes and times, which changes whenever a file does."""
    stamps = []
    with reading(files[0].parent, "a folder"):
        for file in files:
            stat = file.stat()
            # Copying tools set the time of modification back, but cannot do so with the time of change.
            stamps.append((str(file), stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns))
    return hashlib.sha256(repr(stamps).encode()).hexdigest()
