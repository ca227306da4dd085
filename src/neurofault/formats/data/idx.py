"""IDX, the format of MNIST, gzipped or not."""

import gzip
import math
import re
import struct
from pathlib import Path

import numpy as np

from neurofault.base.errors import InputError, reading
from neurofault.base.limits import within
from neurofault.core import Data, Guess, revised

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
NAME = re.compile(r"idx\d?([-.]\w+)?(\.gz)?$|ubyte")


def find(path: Path, split: str) -> list[Path]:
    """The files of images, likeliest first. Torchvision keeps them in MNIST/raw."""
    if not path.is_dir():
        return [path] if NAME.search(path.name) else []
    files = sorted(
        file for pattern in ("*images*", "raw/*images*", "*MNIST/raw/*images*") for file in path.glob(pattern)
    )
    files = [file for file in files if NAME.search(file.name) and file.is_file() and not file.name.startswith(".")]
    chosen = [file for file in files if ("train" in file.name) == (split == "train")]
    if files and not chosen:
        raise InputError(f"{path} has no {split} split, only {files[0].name}. Name that file, or change --split.")
    return [file for file in chosen if file.suffix != ".gz" or file.with_suffix("") not in chosen]


def read(images: Path, labels: Path | None) -> Data:
    guesses = []
    if labels is None:
        name = images.name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz")
        labels = next(
            (file for file in map(images.with_name, (name, name + ".gz")) if file.exists() and file != images), None
        )
        if labels is None:
            raise InputError(f"There is no labels file beside {images}. Name it with --labels.")
        guesses.append(Guess("labels", f"The labels are {labels.name}, beside the images.", "--labels"))
    return revised(Data(_array(images), _array(labels)), files=(images, labels), guesses=tuple(guesses))


def _array(path: Path) -> np.ndarray:
    with reading(path, "IDX"), gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
        zero, code, rank = struct.unpack(">HBB", file.read(4))
        if zero or code not in DTYPES or not rank:
            raise ValueError("it does not start with an IDX header")
        shape, dtype = struct.unpack(f">{rank}I", file.read(4 * rank)), np.dtype(DTYPES[code])
        size = math.prod(shape) * dtype.itemsize
        within("DECODED_BYTES", size, path)
        most = path.stat().st_size * (1032 if path.suffix == ".gz" else 1)  # deflate's greatest ratio
        content = file.read(size + 1) if size <= most else b""
        if len(content) < size:
            raise InputError(f"{path} promises {size:,} bytes but holds fewer. It is cut off: copy or save it again.")
        if len(content) > size:
            raise ValueError(f"it holds more than the {size:,} bytes that its header promises")
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
