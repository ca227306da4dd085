"""NumPy's files: NPZ, and NPY, which is mapped instead of read."""

import math
import re
import zipfile
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import asdict, fields
from pathlib import Path
from typing import IO

import numpy as np

from neurofault.base.errors import InputError, listing, reading
from neurofault.base.files import Ours
from neurofault.base.limits import within
from neurofault.base.result import Json
from neurofault.core import Arrays, Columns, Data, Guess, Subject, revised

FAILURES = "failures.npz"
PAIRS = [("x", "y"), ("images", "labels"), ("inputs", "labels"), ("inputs", "targets"), ("features", "labels")]
PAIRS += [("data", "labels"), ("data", "target"), ("x", "labels"), ("arr_0", "arr_1")]
COLUMNS = [f"column_{item.name}" for item in fields(Columns)]


def _pairs(split: str) -> list[tuple[str, str]]:
    return [(form.format(x), form.format(y)) for form in ("{}", "{}_" + split, split + "_{}") for x, y in PAIRS]


def _swapped(name: str, old: str, new: str) -> str:
    """The name with one word replaced: x_test becomes y_test."""
    return re.sub(rf"(?<![a-z]){old}(?![a-z])", new, name, count=1, flags=re.I)


def find(path: Path, split: str) -> list[Path]:
    """The files of inputs, likeliest first."""
    if not path.is_dir():
        return [path] if path.suffix.lower() in (".npz", ".npy") else []
    files = {file.name.lower(): file for file in path.iterdir()}
    names = dict.fromkeys([f"{split}.npz", FAILURES, *(f"{x}.npy" for x, _ in _pairs(split))])
    return [files[name] for name in names if name in files]


def _size(file: IO[bytes], available: int, what: str) -> int:
    """The bytes that an NPY header promises, once they are known to be there and to be no pickle."""
    version = np.lib.format.read_magic(file)
    header = np.lib.format.read_array_header_1_0 if version == (1, 0) else np.lib.format.read_array_header_2_0
    shape, _, dtype = header(file)
    if dtype.hasobject:
        raise InputError(
            f"{what} is an array of Python objects, which is a pickle. Save it as numbers, or with .astype(str)."
        )
    size = math.prod(shape) * dtype.itemsize
    if size > available - file.tell():
        raise InputError(
            f"{what} promises {size:,} bytes but holds {available - file.tell():,}. It is cut off: save it again."
        )
    return size


def read_npz(path: Path, keys: list[str] | None = None) -> dict[str, np.ndarray]:
    with reading(path, "NPZ"), zipfile.ZipFile(path) as archive:
        members = [member for member in archive.infolist() if keys is None or member.filename[:-4] in keys]
        total = 0
        for member in members:
            with archive.open(member) as file:
                total += _size(file, member.file_size, f"{member.filename[:-4]!r} in {path}")
        within("DECODED_BYTES", total, path)
        return {member.filename[:-4]: np.lib.format.read_array(archive.open(member)) for member in members}


def holding(*keys: str) -> Ours:
    """Recognises an NPZ file by some of its arrays."""

    def ours(path: Path) -> bool:
        with suppress(zipfile.BadZipFile), zipfile.ZipFile(path) as archive:
            return {f"{key}.npy" for key in keys} <= set(archive.namelist())
        return False

    return ours


is_suite = holding("y", "predicted", "source", "distance")


def read_npy(path: Path) -> np.ndarray:
    with reading(path, "NPY"), path.open("rb") as file:
        return np.load(path, mmap_mode="r" if _size(file, path.stat().st_size, str(path)) else None)


def read(path: Path, split: str, labels: Path | None, label: str | None) -> Data:
    if path.suffix.lower() == ".npy":
        x, beside = read_npy(path), labels or _labels_beside(path)
        guess = Guess("labels", f"The labels are {beside.name}, beside the inputs.", "--labels")
        return revised(Data(x, np.array(read_npy(beside))), files=(path, beside), guesses=() if labels else (guess,))
    with reading(path, "NPZ"), zipfile.ZipFile(path) as archive:
        keys = [name[:-4] for name in archive.namelist()]
    pair, guess = _chosen(path, keys, split, label)
    found = read_npz(path, [*pair, "classes", "source", "sample_rate", "kind", "max_value", *COLUMNS])
    with reading(path, "NPZ"):
        return revised(described(found, *pair), files=(path,), guesses=(guess,))


def described(found: Mapping[str, np.ndarray], x: str, y: str) -> Data:
    """The inputs and labels under these keys, read as the other arrays say."""
    data = Data(found[x], found[y], classes=found["classes"].tolist() if "classes" in found else None)
    data.sample_rate = int(found["sample_rate"]) if "sample_rate" in found else None
    seeds = found["source"] if found.get("source", np.empty(())).shape == (len(data),) else None
    said = {key: found[key].item() for key in ("kind", "max_value") if key in found and seeds is not None}
    table = Columns(*(found[key] for key in COLUMNS)) if COLUMNS[0] in found else None
    return revised(data, seeds=seeds, columns=table, **said)


def _chosen(path: Path, keys: list[str], split: str, label: str | None) -> tuple[tuple[str, str], Guess]:
    """The names of the inputs and the labels among an NPZ's arrays."""
    known = {key.lower(): key for key in keys}
    named = label if label in keys else known.get((label or "").lower())
    if named:
        partners = [_swapped(named.lower(), y, x) for x, y in PAIRS]
        partners += [x for x, _ in _pairs("train" if "train" in named.lower() else split)]
        others = [key for key in keys if key not in (named, "classes", "sample_rate")]
        inputs = [known[x] for x in partners if known.get(x) in others] or (others if len(others) == 1 else [])
        pairs = [(x, named) for x in inputs[:1]]
    else:
        pairs = [(known[x], known[y]) for x, y in _pairs(split) if x in known and y in known]
    if not pairs:
        other = "train" if split == "test" else "test"
        both = any(x in known and y in known for x, y in _pairs(other))
        cure = f"Pass --split {other}" if both else "Name the array of labels with --label"
        raise InputError(
            f"{path} holds {listing(keys, 30) or 'nothing'}, and it is not clear which are the inputs and labels. "
            f"{cure}, or save the two as np.savez(file, x=..., y=...)."
        )
    x, y = pairs[0]
    sentence = f"The inputs are the array {x!r} and the labels {y!r}"
    sentence += f", of {listing(keys, 10)}." if len(keys) > 2 else "."
    # Saved rows of a table are read with the table's own flags, whose --label names no array.
    missed = label is not None and not named and "column_names" not in keys
    sentence += f" There is no array {label!r}." if missed else ""
    unclear = len(pairs) > 1 or (not named and x == "arr_0" and "arr_2" in keys)
    return (x, y), Guess("labels", sentence, "--label", doubtful=missed or unclear)


def _labels_beside(path: Path) -> Path:
    for x, y in PAIRS:
        for word in (y, y.upper()):
            other = path.with_name(_swapped(path.stem, x, word) + path.suffix)
            if other != path and other.exists():
                return other
    raise InputError(f"{path} holds inputs alone. Name the NPY file of their labels with --labels.")


def description(subject: Subject) -> Arrays:
    """What an NPZ must hold besides `x` and `y`, to be read back as the subject's data was read."""
    data, space = subject.data, subject.network.space
    found: Json = {"kind": space.kind, "max_value": space.max_value or 0, "sample_rate": data.sample_rate}
    found |= {
        f"column_{key}": value for key, value in (asdict(data.origin.columns) if data.origin.columns else {}).items()
    }
    named = subject.network.model.classes or subject.names != tuple(map(str, range(len(subject.names))))
    if subject.network.task.has_classes and named:
        found["classes"] = subject.names
    return {key: np.array(value) for key, value in found.items() if value is not None}


def write_npz(path: Path, arrays: Mapping[str, np.ndarray], compress: bool = False) -> None:
    with path.open("wb") as file:
        (np.savez_compressed if compress else np.savez)(file, allow_pickle=False, **arrays)
