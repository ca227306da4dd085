"""Labelled inputs, kept as the user stored them."""

from __future__ import annotations

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from neurofault.base.errors import InputError, brief
from neurofault.core.columns import from_frame
from neurofault.core.origin import DataOrigin

if TYPE_CHECKING:
    from neurofault.core.model import Model


class Files(ABC):
    """Inputs that stay on disk until their rows are asked for."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @abstractmethod
    def __getitem__(self, rows: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def forms(self, model: Model) -> Sequence[Files]:
        """The ways to decode the files that might suit the model, likeliest first."""

    @abstractmethod
    def fingerprint(self) -> str:
        """Changes when a file does, without decoding any."""


class Data:
    """Inputs `x`, one per row, and their labels `y`: class numbers, names, one-hot rows or regression targets.

    `x` is an array, a DataFrame, a list of strings or of pairs of them, or a mapping from names to several inputs.
    Rows of 0 and 1 that are not one-hot give each row several labels.

    `classes` names the class numbers. `sample_rate` marks the rows as waveforms. `kind` (image, audio, table or array)
    and `max_value` (the stored whole number that stands for the top of the bounds, or 0 for none) are else guessed.
    `groups` gives each row's group under some headings, as in {"site": sites}. Accuracy is then reported by group.
    """

    def __init__(
        self,
        x: Any,
        y: Any,
        *,
        classes: Sequence[str] | None = None,
        sample_rate: int | None = None,
        kind: str | None = None,
        max_value: int | None = None,
        groups: Mapping[str, Any] | None = None,
    ) -> None:
        self.y = _array(y, "labels")
        self.x, said = _inputs(x, len(self.y) if self.y.ndim else 0)
        if classes is None and self.y.ndim == 2 and self.y.shape[1] > 1 and _headings(y):
            classes = _headings(y)
        self.classes = None if classes is None else tuple(map(str, classes))
        self.sample_rate = sample_rate
        grouped = {str(name): grouping(values, name, len(self.y)) for name, values in (groups or {}).items()}
        self.origin = DataOrigin(kind=kind, max_value=max_value, groups=grouped, **said)
        shape = self.x.shape
        if len(shape) < 2 - is_text(self) or 0 in shape[1:]:
            raise InputError(f"The inputs have shape {shape}. Give one row per input, as (rows, features...).")
        if self.x.dtype.kind not in "buif" and not is_text(self):
            raise InputError(f"The inputs have type {self.x.dtype}. Convert them to numbers.")
        if self.y.shape[:1] != shape[:1]:
            raise InputError(f"There are {shape[0]} inputs, but the labels have shape {self.y.shape}. Give one each.")

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        return f"Data({len(self)} rows of {self.x.shape[1:]}, {self.x.dtype})"


def is_text(data: Data) -> bool:
    """Text is kept as Python's strings, since NumPy's own would all be as wide as the longest."""
    return data.x.dtype == object and data.origin.kind in (None, "text") and data.x.shape[1:] in ((), (2,))


def _headings(frame: Any) -> tuple[str, ...]:
    names = tuple(getattr(frame, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else ()


def _inputs(x: Any, rows: int) -> tuple[np.ndarray | Files, dict[str, Any]]:
    """The inputs as they are stored, and what their form says of their origin."""
    if isinstance(x, Files):
        return x, {}
    if isinstance(x, Mapping):
        named = {str(name): one if isinstance(one, Files) else _array(one, f"inputs {name}") for name, one in x.items()}
        if odd := [name for name, one in named.items() if one.shape[:1] != (rows,) or one.dtype.kind not in "buif"]:
            raise InputError(f"The input {odd[0]} must have numbers for each of the {rows} labels. Correct it.")
        if not named:
            raise InputError("The mapping of inputs is empty. Give at least one array.")
        main = max(named, key=lambda name: np.inf if isinstance(named[name], Files) else np.prod(named[name].shape))
        return named[main], {"inputs": named | {main: None}} if len(named) > 1 else {}
    if hasattr(x, "columns") and hasattr(x, "select_dtypes"):
        if x.select_dtypes(exclude=["number", "bool"]).shape[1] or x.isna().any().any() or x.to_numpy().dtype == object:
            values, columns = from_frame(x)
            return values, {"columns": columns}
        return _array(x, "inputs"), {"headings": _headings(x)}
    first = x[0] if isinstance(x, list | tuple) and x else None
    first = first[0] if isinstance(first, list | tuple) and first else first
    array = np.array(x, object) if isinstance(first, str) else _array(x, "inputs")
    if array.dtype.kind in "UTO" and array.shape[1:] in ((), (1,), (2,)):
        array = array.astype(object).reshape(-1) if array.shape[1:] == (1,) else array.astype(object)
        if not all(isinstance(one, str) for one in array.flat):
            raise InputError("The inputs are objects, and not all are strings. Give numbers, or text in every row.")
    return array, {}


def revised(data: Data, **origin: Any) -> Data:
    """A copy of the data, with these fields of its origin replaced."""
    data = copy.copy(data)
    data.origin = replace(data.origin, **origin)
    return data


def grouping(values: Any, name: str, rows: int) -> np.ndarray:
    """Each row's group, as text. Numbers of many values, such as ages, are cut into five ranges."""
    import pandas as pd

    if (values := _array(values, f"groups of {name}")).shape != (rows,):
        raise InputError(f"There are {rows} rows, but the groups of {name} have shape {values.shape}. Give one each.")
    text = pd.Series(values).astype(str).fillna("").replace({"nan": "", "None": ""})
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    if numbers.nunique() > 20 and (numbers.notna() | (text == "")).all():
        ranges = numbers.groupby(pd.qcut(numbers.rank(method="min"), 5, labels=False, duplicates="drop"))
        text = text.mask(numbers.notna(), ranges.transform(lambda one: f"{one.min():g} to {one.max():g}"))
    return text.replace("", "(empty)").to_numpy(dtype=str)


def all_labels(data: Data) -> np.ndarray:
    return data.y if data.origin.all_labels is None else data.origin.all_labels


def head(data: Data, limit: int | None) -> Data:
    """The first rows. `x` stays whole, since it may be files."""
    if limit is not None:
        data = revised(data, all_labels=all_labels(data))
        data.y = data.y[:limit]
    return data


def checksums(data: Data, rows: np.ndarray) -> np.ndarray:
    """One number for each row's input. It is taken before decoding and resizing, so no model or library changes it."""
    if files := getattr(data.x, "files", None):
        return np.array([zlib.crc32(files[row].read_bytes()) for row in rows], np.uint32)
    x = getattr(data.x, "array", data.x)
    if is_text(data):
        return np.array([zlib.crc32(ascii(np.ravel(x[row]).tolist()).encode()) for row in rows], np.uint32)
    if (columns := data.origin.columns) and columns.categories:  # their numbers depend on the other rows
        return np.array([zlib.crc32(ascii(row).encode()) for row in columns.cells(x[rows]).tolist()], np.uint32)
    return np.array([zlib.crc32(np.ascontiguousarray(x[row], np.float32).data) for row in rows], np.uint32)


def _array(values: Any, what: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        values = (values.float() if values.dtype == torch.bfloat16 else values).numpy()
    try:
        return np.asarray(values)
    except ValueError as error:
        raise InputError(f"The {what} do not form an array ({brief(error)}). Give every row one shape.") from error
