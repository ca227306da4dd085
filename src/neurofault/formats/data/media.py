"""Which files are images or audio, and a list of them as data."""

import functools
import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

from neurofault.base.errors import InputError, reading
from neurofault.core import Data, Guess, revised, turns
from neurofault.formats.data import audio, images

# Pillow registers these too, but it only identifies or only writes them, or they are documents, films or metadata.
NO_PICTURES = {"BUFR", "EPS", "FLI", "GRIB", "HDF5", "IPTC", "MPEG", "PALM", "PDF", "WMF"}


@dataclass(frozen=True)
class Decoding:
    size: tuple[int, int] | None = None
    sample_rate: int | None = None
    seconds: float | None = None


@functools.cache
def _suffixes() -> set[str]:
    return {
        suffix for suffix, kind in Image.registered_extensions().items() if kind not in NO_PICTURES
    } | audio.SUFFIXES


def is_media(name: str) -> bool:
    return name[name.rfind(".") :].lower() in _suffixes()


def order_of(y: np.ndarray) -> np.ndarray:
    """The first row of each class, then the second of each, so that the first rows are a fair sample."""
    return np.argsort(turns(y), kind="stable") if y.ndim == 1 else np.arange(len(y))


def read(
    files: Sequence[Path], y: np.ndarray, decoding: Decoding, guesses: Sequence[Guess], groups: Mapping[str, np.ndarray]
) -> Data:
    order = order_of(y)
    files, groups = [files[row] for row in order], {name: values[order] for name, values in groups.items()}
    # Copying tools set the time of modification back, but cannot do so with the time of change.
    with reading(files[0].parent, "a folder"):
        about = [(str(file), (stat := file.stat()).st_size, stat.st_mtime_ns, stat.st_ctime_ns) for file in files]
    stamps = hashlib.sha256(repr(about).encode()).hexdigest()
    kinds = {file.suffix.lower() in audio.SUFFIXES: file for file in files}
    if len(kinds) > 1:
        raise InputError(
            f"The data has both images and audio, such as {kinds[False]} and {kinds[True]}. Keep one kind."
        )
    if False in kinds:
        pictures = images.Images.open(files, stamps, decoding.size)
        return revised(Data(pictures, y[order], groups=groups), guesses=tuple(guesses))
    clips = audio.Clips.open(files, stamps, decoding.sample_rate, decoding.seconds)
    data = Data(clips, y[order], sample_rate=clips.sample_rate, groups=groups)
    return revised(data, guesses=(*guesses, *clips.guesses()))
