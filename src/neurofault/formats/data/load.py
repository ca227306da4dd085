"""Chooses the reader for data."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

from torch.utils.data import DataLoader, Dataset

from neurofault.base.errors import InputError, choose
from neurofault.base.limits import existing
from neurofault.base.options import at_least
from neurofault.core import Data, head, revised
from neurofault.formats.data import arrays, cifar, downloads, folders, idx, loaders, tables


def load_data(
    name: str | PathLike[str] | Dataset | DataLoader,
    *,
    split: str | None = None,
    limit: int | None = None,
    labels: str | PathLike[str] | None = None,
    label: str | None = None,
    freeze: Sequence[str] = (),
    drop: Sequence[str] = (),
    size: int | tuple[int, int] | None = None,
    sample_rate: int | None = None,
    seconds: float | None = None,
) -> Data:
    """Data from a file, a folder, a name such as "mnist", or a torch Dataset or DataLoader.

    split: "test" (the default) or "train", where the data has both. limit: keep the first rows.
    labels: the file of labels, for NPY, IDX or a flat folder. label: the column of labels in a table or CSV.
    freeze, drop: a table's columns that never change, and those that are not inputs.
    size: of decoded images. sample_rate, seconds: of decoded audio. Each defaults to what the model takes.
    """
    at_least("limit", limit, 1)
    at_least("sample_rate", sample_rate, 1)
    at_least("seconds", seconds, 0.001)
    choose({"test": 0, "train": 0}, split or "test", "--split")
    if isinstance(name, Dataset | DataLoader):
        return loaders.read(name, limit)
    path = Path(name).expanduser()
    if str(name) in downloads.PUBLISHED and not path.exists():
        path = downloads.fetch(str(name), split or "test")
    label_file = None if labels is None else existing(Path(labels).expanduser())
    suffix = path.suffix.lower()
    if suffix in tables.SUFFIXES and path.is_file() and (drop or not folders.lists_files(path, label)):
        data = tables.read(existing(path), label, freeze, drop)
    elif freeze or drop:
        raise InputError(f"--freeze and --drop name columns, and {path} is not a table. Leave them out.")
    elif cifar.holds(path):
        data = cifar.read(path, split or "test")
    elif file := arrays.find(path, split or "test"):
        data = arrays.read(existing(file), split or "test", label_file)
    elif file := idx.find(path, split or "test"):
        data = idx.read(existing(file), label_file)
    elif path.is_dir() or (suffix in tables.SUFFIXES and path.is_file()):
        decoding = folders.Decoding((size, size) if isinstance(size, int) else size, sample_rate, seconds)
        data = folders.read(path, split or "test", label_file, label, decoding)
    else:
        raise InputError(
            (f"{path} is of no known data format." if path.exists() else f"There is no file or folder {path}.")
            + " Give NPZ, NPY, IDX, CSV, Parquet, a folder of images or audio, or one of: "
            + f"{', '.join(downloads.PUBLISHED)}."
        )
    data.sample_rate = data.sample_rate or sample_rate
    return head(revised(data, name=str(name)), limit)


def as_data(given: Any) -> Data:
    """Whatever the verbs accept as data."""
    if isinstance(given, Data):
        return given
    if isinstance(given, tuple) and len(given) == 2:
        return Data(*given)
    if isinstance(given, str | PathLike | Dataset | DataLoader):
        return load_data(given)
    raise InputError(
        f"A {type(given).__name__} is not labelled data. Give Data(x, y), a path, a Dataset or a DataLoader."
    )
