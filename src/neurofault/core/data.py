"""Labelled inputs, kept as the user stored them."""

from __future__ import annotations

import copy
import zlib
from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from neurofault.core.columns import Columns, from_frame
from neurofault.core.errors import InputError, brief
from neurofault.core.frames import TableCells
from neurofault.core.guess import Guess
from neurofault.core.other_reading import OtherReading
from neurofault.core.sources import DataSource
from neurofault.core.strings import compact

if TYPE_CHECKING:
    from neurofault.core.annotations import Annotations
    from neurofault.core.model import Model
    from neurofault.core.normalisation import Normalisation

NO_GROUP = "(empty)"
MOST_GROUP_VALUES = 20  # a column of groups with more distinct numbers than this is cut into ranges
GROUP_RANGES = 5


class Files(ABC):
    """Inputs that stay on disk until their rows are asked for."""

    shape: tuple[int, ...]
    dtype: np.dtype

    @property
    def paths(self) -> Sequence[Path]:
        """Each row's own file, if it has one."""
        return getattr(self, "files", ())

    @abstractmethod
    def __getitem__(self, rows: np.ndarray) -> np.ndarray: ...

    @abstractmethod
    def forms(self, model: Model) -> Sequence[Files]:
        """The ways to decode the files that might suit the model, likeliest first."""

    @abstractmethod
    def fingerprint(self) -> str:
        """A text that changes whenever a file does. No file is decoded for it."""

    def other_readings(self, places: np.ndarray) -> list[OtherReading]:
        """Of some of these rows, where common loaders would decode the files in another way."""
        return []

    def stored_sizes(self, rows: np.ndarray) -> np.ndarray | None:
        """(rows, 2): the width and the height of image files, before any resizing."""
        return None


@dataclass(frozen=True, eq=False)
class WholeTable:
    """A table before it was cut down to `fitted`, the columns that a transformer reads. It serves checksums."""

    x: np.ndarray
    columns: Columns
    fitted: np.ndarray
    as_cells: bool  # it has categories, of its own or for the transformer


class Data:
    """Inputs `x`, one per row, and their labels `y`: class numbers, names, one-hot rows or regression targets.

    `x` is an array, a DataFrame, a list of strings or of pairs of them, or a mapping from names to several inputs.
    Rows of 0 and 1 that are not one-hot give each row several labels.

    `classes` names the class numbers. `sample_rate` marks the rows as waveforms. `kind` (image, audio, table or array)
    and `max_value` (the stored whole number that stands for the top of the bounds, or 0 for none) are else guessed.
    `groups` gives each row's group under some headings, as in {"site": sites}. Accuracy is then reported by group.
    """

    x: np.ndarray | Files
    # The rest is set by the readers.
    source = DataSource()
    guesses: tuple[Guess, ...] = ()
    normalisation: Normalisation | None = None  # of images, once it has been looked for
    files: Sequence[Path] = ()  # each row's own, where `x` has been made from them
    other_readings: tuple[OtherReading, ...] = ()
    # These describe a table.
    columns: Columns | None = None
    cells: TableCells | None = None  # the cells as they were given, until the table is fitted to a transformer
    whole: WholeTable | None = None  # all its columns, once it is fitted to a transformer
    headings: tuple[str, ...] = ()  # the column names of a DataFrame of numbers
    # By name and in the user's order: all inputs of a row, where it has several. `x` is the one that is None here.
    inputs: Mapping[str, np.ndarray | Files | None] = {}
    # These describe the labels.
    multi_label = False
    annotations: Annotations | None = None  # boxes or masks. `y` then has only a checksum of each row's.
    spellings: Mapping[float, str] = {}  # how a table's text wrote the labels that were read as numbers
    all_labels: np.ndarray | None = None  # after --limit: how labels are counted is still decided on all rows
    # These describe the rows.
    groups: Mapping[str, np.ndarray]  # by column, each row's group as text
    group_numbers: Mapping[str, np.ndarray]  # by column, a number for its own value, which `groups` may put in a range
    seeds: np.ndarray | None = None  # in a failure suite, the seed that each row came from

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
        self._take_inputs(x)
        if classes is None and self.y.ndim == 2 and self.y.shape[1] > 1 and _headings(y):
            classes = _headings(y)
        self.classes = None if classes is None else tuple(map(str, classes))
        self.sample_rate = sample_rate
        self.kind = kind
        self.max_value = max_value
        self._validate()
        self.groups, self.group_numbers = _groups(groups or {}, len(self))

    def _validate(self) -> None:
        shape = self.x.shape
        least_axes = 1 if holds_text(self) else 2
        if len(shape) < least_axes or 0 in shape[1:]:
            raise InputError(f"The inputs have shape {shape}. Give one row per input, as (rows, features...).")
        if self.x.dtype.kind not in "buif" and not holds_text(self):
            raise InputError(f"The inputs have type {self.x.dtype}. Convert them to numbers.")
        if self.y.shape[:1] != shape[:1]:
            raise InputError(f"There are {shape[0]} inputs, but the labels have shape {self.y.shape}. Give one each.")

    def _take_inputs(self, x: Any) -> None:
        """Keeps the inputs as they are stored, with what their form says of them."""
        if isinstance(x, Files):
            self.x = x
        elif isinstance(x, Mapping):
            self._take_several(x)
        elif hasattr(x, "columns") and hasattr(x, "select_dtypes"):
            self._take_frame(x)
        else:
            self._take_array(x)

    def _take_several(self, x: Mapping[Any, Any]) -> None:
        rows = len(self.y) if self.y.ndim else 0
        named: dict[str, np.ndarray | Files] = {}
        for name, values in x.items():
            named[str(name)] = values if isinstance(values, Files) else _array(values, f"inputs {name}")
        if not named:
            raise InputError("The mapping of inputs is empty. Give at least one array.")
        for name, values in named.items():
            if values.shape[:1] != (rows,) or values.dtype.kind not in "buif":
                raise InputError(f"The input {name} must have numbers for each of the {rows} labels. Correct it.")
        main = max(named, key=lambda name: _bulk(named[name]))
        self.x = named[main]
        if len(named) > 1:
            self.inputs = {**named, main: None}

    def _take_frame(self, frame: Any) -> None:
        has_words = frame.select_dtypes(exclude=["number", "bool"]).shape[1] > 0
        if has_words or frame.isna().any().any() or frame.to_numpy().dtype == object:
            self.x, self.columns = from_frame(frame)
            self.cells = TableCells(frame.rename(columns=str).copy())
            return
        self.x = _array(frame, "inputs")
        self.headings = _headings(frame)
        names = self.headings or list(map(str, range(frame.shape[1])))
        self.cells = TableCells(frame.set_axis(names, axis=1).copy())

    def _take_array(self, x: Any) -> None:
        array = np.array(x, object) if _starts_with_text(x) else _array(x, "inputs")
        if _mixes_types(array):
            import pandas as pd

            self._take_frame(pd.DataFrame(array).infer_objects())
        elif array.dtype.kind in "UTO" and array.shape[1:] in ((), (1,), (2,)):
            self.x = _texts(array)
        else:
            self.x = array

    @property
    def paths(self) -> Sequence[Path]:
        """Each row's own file, if it has one."""
        return self.x.paths if isinstance(self.x, Files) and self.x.paths else self.files

    def __len__(self) -> int:
        return len(self.y)

    def __repr__(self) -> str:
        return f"Data({len(self)} rows of {self.x.shape[1:]}, {self.x.dtype})"


def holds_text(data: Data) -> bool:
    """Whether each row is a string or a pair of strings.

    Text is kept as Python's strings, since NumPy's own would all be as wide as the longest.
    """
    return data.x.dtype == object and data.kind in (None, "text") and data.x.shape[1:] in ((), (2,))


def _bulk(values: np.ndarray | Files) -> tuple[bool, float]:
    """Among several inputs, the main one is the largest that holds no codes. Files are larger than any array."""
    if isinstance(values, Files):
        return True, np.inf
    return values.ndim > 1 and values.size > 0 and not may_be_codes(values), values.size


def may_be_codes(values: np.ndarray | Files) -> bool:
    """Whether it has a row of whole numbers for each input, as categories and tokens do. Pixels come as bytes."""
    return values.dtype.kind in "iub" and values.dtype != np.uint8 and len(values.shape) <= 2


def _headings(frame: Any) -> tuple[str, ...]:
    names = tuple(getattr(frame, "columns", ()))
    return names if all(isinstance(name, str) for name in names) else ()


def _starts_with_text(x: Any) -> bool:
    """Whether it is a list of strings, or of lists that start with one."""
    for _ in range(2):
        if not (isinstance(x, list | tuple) and x):
            return False
        x = x[0]
        if isinstance(x, str):
            return True
    return False


def _texts(array: np.ndarray) -> np.ndarray:
    """One string for each row, or a pair."""
    texts = array.astype(object)
    if not all(isinstance(text, str) for text in texts.flat):
        raise InputError("The inputs are objects, and not all are strings. Give numbers, or text in every row.")
    return texts.reshape(-1) if texts.shape[1:] == (1,) else texts


def _mixes_types(array: np.ndarray) -> bool:
    """Whether it is a table with words, as `DataFrame.to_numpy` gives one, and no text or pair of texts."""
    if array.dtype.kind not in "UO" or array.ndim != 2:
        return False
    has_words = [any(isinstance(cell, str) for cell in column) for column in array.T]
    return any(has_words) and (len(has_words) > 2 or not all(has_words))


def revised(data: Data, **changes: Any) -> Data:
    """A copy of the data, with these attributes replaced."""
    data = copy.copy(data)
    for name, value in changes.items():
        assert hasattr(data, name), name
        setattr(data, name, value)
    return data


def grouped(data: Data, columns: Mapping[str, Any]) -> Data:
    """A copy of the data, with each row's group under some headings."""
    groups, numbers = _groups(columns, len(data))
    return revised(data, groups=groups, group_numbers=numbers)


def _groups(columns: Mapping[str, Any], rows: int) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    names = {str(name): _group_names(values, name, rows) for name, values in columns.items()}
    numbers = {str(name): _group_numbers(values, names[str(name)]) for name, values in columns.items()}
    return names, numbers


def _group_numbers(values: Any, names: np.ndarray) -> np.ndarray:
    """A value has the same number in any data. A row without a value gets a number of its own."""
    import pandas as pd

    texts = [str(value) for value in _array(values, "groups").tolist()]
    hashes = pd.util.hash_array(np.array(texts, object)).view(np.int64)
    unshared = -1 - np.arange(len(hashes))
    return np.where(names == NO_GROUP, unshared, hashes)


def _group_names(values: Any, name: str, rows: int) -> np.ndarray:
    """Each row's group, as text. Numbers of many values, such as ages, are cut into five ranges."""
    import pandas as pd

    values = _array(values, f"groups of {name}")
    if values.shape != (rows,):
        raise InputError(f"There are {rows} rows, but the groups of {name} have shape {values.shape}. Give one each.")
    text = pd.Series(values).astype(str).fillna("").replace({"nan": "", "None": ""})
    numbers = pd.to_numeric(text.str.replace(",", "."), errors="coerce")
    is_numeric = (numbers.notna() | (text == "")).all()
    if is_numeric and numbers.nunique() > MOST_GROUP_VALUES:
        quantiles = pd.qcut(numbers.rank(method="min"), GROUP_RANGES, labels=False, duplicates="drop")
        ranges = numbers.groupby(quantiles).transform(lambda part: f"{part.min():g} to {part.max():g}")
        text = text.mask(numbers.notna(), ranges)
    return compact(text.replace("", NO_GROUP).to_numpy(object))


def all_labels(data: Data) -> np.ndarray:
    return data.y if data.all_labels is None else data.all_labels


def head(data: Data, limit: int | None) -> Data:
    """The first rows. `x` stays whole, since it may be files."""
    if limit is not None:
        data = revised(data, all_labels=all_labels(data))
        data.y = data.y[:limit]
    return data


def checksums(data: Data, rows: np.ndarray) -> np.ndarray:
    """One number for each row's input. It is taken before decoding and resizing, so no model or library changes it.

    For a table it covers every column, whether or not the model reads it.
    """
    return np.array([zlib.crc32(content) for content in _contents(data, rows)], np.uint32)


def _contents(data: Data, rows: np.ndarray) -> Iterator[bytes | memoryview]:
    """The bytes that stand for each row's input."""
    if data.paths:
        return (data.paths[row].read_bytes() for row in rows)
    x = getattr(data.x, "array", data.x)
    if holds_text(data):
        return (ascii(np.ravel(x[row]).tolist()).encode() for row in rows)
    columns = data.columns
    as_cells = bool(columns and columns.categories)  # the numbers of categories depend on the other rows
    if data.whole is not None and data.whole.fitted is x:
        x = data.whole.x
        columns = data.whole.columns
        as_cells = data.whole.as_cells
    if columns and as_cells:
        return (ascii(cells).encode() for cells in columns.cells(x[rows]).tolist())
    return (np.ascontiguousarray(x[row], np.float32).data for row in rows)


def _array(values: Any, what: str) -> np.ndarray:
    if isinstance(values, torch.Tensor):
        values = values.detach().cpu()
        if values.dtype == torch.bfloat16:  # NumPy has no such type
            values = values.float()
        values = values.numpy()
    if isinstance(values, list | tuple) and values and all(isinstance(value, str) for value in values):
        return compact(values)
    try:
        array = np.asarray(values)
    except ValueError as error:
        raise InputError(f"The {what} do not form an array ({brief(error)}). Give every row one shape.") from error
    return np.strings.decode(array, "utf-8", "replace") if array.dtype.kind == "S" else array


def sourced(data: Data, **changes: Any) -> Data:
    """A copy of the data, with these attributes of its `source` replaced."""
    return revised(data, source=replace(data.source, **changes))
