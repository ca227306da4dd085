"""The binary version of CIFAR-10: the archive, its folder, or one batch."""

import tarfile
from fnmatch import fnmatch
from pathlib import Path

import numpy as np

from neurofault.base.errors import InputError, reading
from neurofault.base.limits import existing, within
from neurofault.core import Data, Guess, revised

CLASSES = ("airplane", "automobile", "bird", "cat", "deer", "dog", "frog", "horse", "ship", "truck")
BATCHES = {"test": "test_batch.bin", "train": "data_batch_*.bin"}


def _files(folder: Path, pattern: str) -> list[Path]:
    return sorted([*folder.glob(pattern), *folder.glob(f"cifar-10-batches-bin/{pattern}")])


def holds(path: Path) -> bool:
    return bool(_files(path, "*_batch*.bin")) if path.is_dir() else path.name.endswith((".tar.gz", ".tgz", ".bin"))


def read(path: Path, split: str) -> Data:
    with reading(path, "binary CIFAR-10"):
        if path.is_dir() or path.suffix == ".bin":
            files = _files(path, BATCHES[split]) if path.is_dir() else [existing(path)]
            within("DECODED_BYTES", sum(file.stat().st_size for file in files), path)
            batches = [file.read_bytes() for file in files]
        else:
            with tarfile.open(existing(path)) as archive:
                members = sorted(
                    (m for m in archive if fnmatch(Path(m.name).name, BATCHES[split])), key=lambda m: m.name
                )
                within("DECODED_BYTES", sum(member.size for member in members), path)
                batches = [file.read() for file in map(archive.extractfile, members) if file]
        if not batches:
            raise InputError(
                f"{path} has no {BATCHES[split]}. Give cifar-10-binary.tar.gz; the Python version is a pickle."
            )
        if any(not batch or len(batch) % 3073 for batch in batches):
            raise ValueError("a batch is not made of whole records of 3,073 bytes")
        records = np.concatenate([np.frombuffer(batch, np.uint8).reshape(-1, 3073) for batch in batches])
    x = np.ascontiguousarray(records[:, 1:].reshape(-1, 3, 32, 32).transpose(0, 2, 3, 1))
    data = Data(x, records[:, 0].astype(np.int64), classes=CLASSES)
    guess = Guess("files", f"The {split} split was read: {BATCHES[split]}.", "--split")
    return data if path.suffix == ".bin" else revised(data, guesses=(guess,))
