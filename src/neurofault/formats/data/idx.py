"""IDX, the format of MNIST, gzipped or not."""

import gzip
import math
import re
import struct
from pathlib import Path

import numpy as np

from neurofault.base.errors import InputError, reading
from neurofault.base.limits import within
from neurofault.core import Data

DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}
NAME = re.compile(r"idx\d?([-.]\w+)?(\.gz)?$|ubyte")


def find(path: Path, split: str) -> Path | None:
    """The images file. Torchvision keeps it in MNIST/raw."""
    if not path.is_dir():
        return path if NAME.search(path.name) else None
    files = sorted(
        file for pattern in ("*images*", "raw/*images*", "*MNIST/raw/*images*") for file in path.glob(pattern)
    )
    files = [file for file in files if NAME.search(file.name) and file.is_file() and not file.name.startswith(".")]
    chosen = [file for file in files if ("train" in file.name) == (split == "train")]
    if files and not chosen:
        raise InputError(f"{path} has no {split} split, only {files[0].name}. Name that file, or change --split.")
    return chosen[0] if chosen else None


def read(images: Path, labels: Path | None) -> Data:
    if labels is None:
        name = images.name.replace("images", "labels").replace("idx3", "idx1").removesuffix(".gz")
        labels = next(
            (file for file in map(images.with_name, (name, name + ".gz")) if file.exists() and file != images), None
        )
        if labels is None:
            raise InputError(f"There is no labels file beside {images}. Name it with --labels.")
    return Data(_array(images), _array(labels))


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
        if len(content) != size:
            raise ValueError(f"its header promises {size:,} bytes, which is not what it holds")
        return np.frombuffer(content, dtype).reshape(shape).astype(dtype.newbyteorder("="), copy=False)
