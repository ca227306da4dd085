"""NumPy's files: NPZ, and NPY, which is mapped instead of read."""

import math
import re
import zipfile
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import IO, Any, cast

import numpy as np

from neurofault.base.errors import InputError, listing, reading
from neurofault.base.files import Ours
from neurofault.base.limits import within
from neurofault.base.result import Json
from neurofault.core import Arrays, Columns, Data, Guess, MultiLabel, SeveralSpace, Subject, revised
from neurofault.core.columns import coded

FAILURES = "failures.npz"
PAIRS = [("x", "y"), ("images", "labels"), ("inputs", "labels"), ("inputs", "targets"), ("features", "labels")]
PAIRS += [("data", "labels"), ("data", "target"), ("x", "labels"), ("arr_0", "arr_1")]
LABELS = ("y", "label", "labels", "target", "targets")
OF_COLUMNS = ("names", "low", "high", "whole", "frozen")
COLUMNS = [f"column_{name}" for name in OF_COLUMNS]
SAID = ("classes", "source", "sample_rate", "kind", "max_value", "multi_label", "input_names", "column_categorical")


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


def read(path: Path, split: str, labels: Path | None, label: str | None, inputs: Sequence[str] = ()) -> Data:
    if path.suffix.lower() == ".npy":
        x, beside = read_npy(path), labels or _labels_beside(path)
        guess = Guess("labels", f"The labels are {beside.name}, beside the inputs.", "--labels")
        return revised(Data(x, np.array(read_npy(beside))), files=(path, beside), guesses=() if labels else (guess,))
    with reading(path, "NPZ"), zipfile.ZipFile(path) as archive:
        keys = [name[:-4] for name in archive.namelist()]
    inputs, y, guess = _several(path, keys, split, label, inputs)
    saved = [key for key in keys if key.startswith("input_") and "input_names" in keys]
    found = read_npz(path, [*inputs, y, *SAID, *COLUMNS, *saved])
    with reading(path, "NPZ"):
        return revised(described(found, inputs, y), files=(path,), guesses=(guess,))


def _several(
    path: Path, keys: list[str], split: str, label: str | None, inputs: Sequence[str]
) -> tuple[Sequence[str], str, Guess]:
    """The names of the inputs and the labels. Where no array is plainly the input, all beside the labels are."""
    labels = [key for key in keys if key.lower() in ([label.lower()] if label else LABELS)]
    if not inputs:
        try:
            (x, y), guess = _chosen(path, keys, split, label)
            return [x], y, guess
        except InputError:
            inputs = [key for key in keys if key not in (*labels, *SAID)]
            if len(labels) != 1 or len(inputs) < 2:
                raise
    if len(labels) != 1 or not set(inputs) <= set(keys):
        raise InputError(
            f"{path} holds {listing(keys, 30)}. Name its inputs with --inputs, and its labels with --label."
        )
    sentence = f"The inputs are the arrays {listing(inputs, 30)}, and the labels {labels[0]!r}."
    return inputs, labels[0], Guess("labels", sentence, "--inputs, --label")


def described(found: Mapping[str, np.ndarray], inputs: Sequence[str], y: str) -> Data:
    """The inputs and labels under these keys, read as the other arrays say."""
    x: Any = {name: found[name] for name in inputs} if len(inputs) > 1 else found[inputs[0]]
    if "input_names" in found:
        x = {name: found.get(f"input_{place}", found[inputs[0]]) for place, name in enumerate(found["input_names"])}
    table = (
        Columns(**cast(Any, {name: found[f"column_{name}"] for name in OF_COLUMNS})) if COLUMNS[0] in found else None
    )
    if table and "column_categorical" in found:
        x, table = _from_cells(found[inputs[0]], table, found["column_categorical"])
    data = Data(x, found[y], classes=found["classes"].tolist() if "classes" in found else None)
    data.sample_rate = int(found["sample_rate"]) if "sample_rate" in found else None
    seeds = found["source"] if found.get("source", np.empty(())).shape == (len(data),) else None
    said = {
        key: found[key].item() for key in ("kind", "max_value", "multi_label") if key in found and seeds is not None
    }
    return revised(data, seeds=seeds, columns=table, **said)


def _from_cells(cells: np.ndarray, table: Columns, categorical: np.ndarray) -> tuple[np.ndarray, Columns]:
    import pandas as pd

    x, categories = np.zeros(cells.shape), {}
    for place, name in enumerate(table.names.tolist()):
        if categorical[place]:
            x[:, place], categories[name] = coded(pd.Series(cells[:, place], dtype=object))
        else:
            x[:, place] = [float(cell or "nan") for cell in cells[:, place]]
    high = np.array([len(categories.get(name, ())) for name in table.names])
    low, high = np.where(categorical, 0, table.low), np.where(categorical, high, table.high)
    return x, replace(table, categories=categories, low=low, high=high)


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


def description(subject: Subject, x: np.ndarray) -> Arrays:
    """What an NPZ must hold besides `y`, for these stored rows to be read back as the subject's data was read."""
    data, whole, columns = subject.data, subject.network.space, subject.data.origin.columns
    space = whole.main
    found: Json = {"x": x, "kind": space.kind, "max_value": space.max_value or 0, "sample_rate": data.sample_rate}
    found |= {f"column_{key}": getattr(columns, key) for key in OF_COLUMNS if columns}
    if isinstance(whole, SeveralSpace):
        named = whole.unpacked(x)
        found["x"], names = (
            named.pop(whole.parts[0].name),
            [n for n in data.origin.inputs if n in whole.unpacked(x[:0])],
        )
        found |= {"input_names": names} | {f"input_{names.index(name)}": values for name, values in named.items()}
    if columns and columns.categories:
        found |= {"x": columns.cells(found["x"]), "column_categorical": columns.categorical}
    if isinstance(subject.network.task, MultiLabel):
        found |= {"multi_label": True, "classes": subject.names[1:]}
    called = subject.network.model.classes or subject.names != tuple(map(str, range(len(subject.names))))
    if subject.network.task.has_classes and called:
        found["classes"] = subject.names
    return {key: np.asarray(value) for key, value in found.items() if value is not None}


def write_npz(path: Path, arrays: Mapping[str, np.ndarray], compress: bool = False) -> None:
    with path.open("wb") as file:
        (np.savez_compressed if compress else np.savez)(file, allow_pickle=False, **arrays)
