"""A table's columns. Its rows are stored as numbers: a category as its place in a list, and a missing value as NaN."""

from __future__ import annotations

from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import pandas as pd

# What pandas reads as missing, and the mark of the UCI repository's tables.
MISSING = {"", "?", "#N/A", "#NA", "<NA>", "N/A", "n/a", "NA", "NULL", "null", "NaN", "nan", "None"}


@dataclass(frozen=True)
class Columns:
    """What each feature of a table may be. Every array has one entry per column."""

    names: np.ndarray
    low: np.ndarray
    high: np.ndarray
    whole: np.ndarray
    frozen: np.ndarray
    categories: Mapping[str, tuple[str, ...]] = field(default_factory=dict)  # by name, of the columns that have them
    complaint: str = ""  # about the first cell that is no number, for a model that takes only numbers

    @classmethod
    def of(
        cls, names: Sequence[str], x: np.ndarray, categories: Mapping[str, tuple[str, ...]], frozen: Collection[str]
    ) -> Columns:
        low, high = (np.nan_to_num(end.reduce(x, 0, initial=np.nan)) for end in (np.fmin, np.fmax))
        whole = ((x == np.rint(x)) | np.isnan(x)).all(0)
        return cls(np.array(names), low, high, whole, np.isin(names, list(frozen)), categories)

    @property
    def categorical(self) -> np.ndarray:
        return np.isin(self.names, list(self.categories))

    def __getitem__(self, order: np.ndarray) -> Columns:
        return replace(self, **{key: getattr(self, key)[order] for key in ("names", "low", "high", "whole", "frozen")})

    def cell(self, column: int, value: float) -> str:
        """A value as the user writes it. It reads back exactly."""
        if np.isnan(value):
            return ""
        own = self.categories.get(str(self.names[column]))
        return repr(float(value)).removesuffix(".0") if own is None else own[int(value)]

    def cells(self, x: np.ndarray) -> np.ndarray:
        return np.array([[self.cell(*one) for one in enumerate(row)] for row in x], str).reshape(x.shape)


def coded(cells: pd.Series, known: Sequence[str] = ()) -> tuple[np.ndarray, tuple[str, ...]]:
    """Each cell's place among the categories, which are the `known` ones and then any others. Empty cells are NaN."""
    text = cells.astype(str).where(cells.notna() & (cells != ""))
    categories = tuple(dict.fromkeys([*known, *sorted(set(text.dropna()))]))
    return text.map(dict(zip(categories, range(len(categories)), strict=True))).to_numpy(
        float, na_value=np.nan
    ), categories


def from_frame(frame: pd.DataFrame) -> tuple[np.ndarray, Columns]:
    """Columns of any other type than a number have categories."""
    import pandas as pd

    values, categories = [], {}
    for name, cells in frame.items():
        if pd.api.types.is_numeric_dtype(cells):
            values.append(cells.to_numpy(float, na_value=np.nan))
        else:
            codes, categories[str(name)] = coded(cells)
            values.append(codes)
    x = np.stack(values, 1)
    return x, Columns.of(list(map(str, frame.columns)), x, categories, ())


def recoded(x: np.ndarray, columns: Columns, known: Mapping[str, Sequence[str]]) -> tuple[np.ndarray, Columns]:
    """The table, with the columns in `known` as categories that start with the given ones."""
    import pandas as pd

    x, categories, names = np.array(x, float), dict(columns.categories), columns.names.tolist()
    for place in np.flatnonzero(np.isin(names, list(known))):
        cells = pd.Series([columns.cell(int(place), value) for value in x[:, place]], dtype=object)
        x[:, place], categories[names[place]] = coded(cells, known[names[place]])
    fresh = Columns.of(names, x, categories, columns.names[columns.frozen].tolist())
    ends = {key: np.where(fresh.categorical, getattr(fresh, key), getattr(columns, key)) for key in ("low", "high")}
    return x, replace(columns, categories=categories, whole=columns.whole | fresh.categorical, **ends)
