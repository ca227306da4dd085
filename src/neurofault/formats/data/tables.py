"""Tables in CSV or Parquet: one column of labels, and numbers in the others."""

from __future__ import annotations

import csv
import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from neurofault.base.errors import InputError, reading
from neurofault.base.limits import within
from neurofault.core import Columns, Data, revised

if TYPE_CHECKING:
    import pandas as pd

SUFFIXES = (".csv", ".tsv", ".parquet", ".pq")
USUAL_LABELS = ("label", "class", "target")
_TRUTH = {"true": "1", "false": "0"}


def _plain(name: object) -> str:
    return " ".join(str(name).split()).casefold()


def header(path: Path, label: str | None) -> tuple[int, str, list[str]]:
    """The line, separator and cells of the first row that names the label column. Titles may stand above it."""
    wanted = {_plain(label)} if label else set(USUAL_LABELS)
    with reading(path, "CSV in UTF-8"), path.open(encoding="utf-8-sig", newline="") as file:
        lines = list(itertools.islice(file, 50))
        for number, line in enumerate(lines):
            for separator in ",;\t|":
                cells = next(csv.reader([line], delimiter=separator, skipinitialspace=True), [])
                if sum(bool(cell.strip()) for cell in cells) > 1 and wanted & set(map(_plain, cells)):
                    return number, separator, cells
    raise InputError(
        f"{path} has no column {label or 'label'!r}; it starts with {''.join(lines[:1]).strip()[:200]!r}. "
        "Name the column of labels with --label."
    )


def read_frame(path: Path, label: str | None) -> tuple[pd.DataFrame, str]:
    """The table, indexed by line number, and the name of its label column. A CSV's cells are left as text."""
    import pandas as pd

    if path.suffix.lower() in (".parquet", ".pq"):
        import pyarrow.parquet

        with reading(path, "Parquet"):
            about = pyarrow.parquet.read_metadata(path)
            within("DECODED_BYTES", 8 * about.num_rows * about.num_columns, path)
            frame = pd.read_parquet(path).rename(columns=str)
        frame.index = pd.RangeIndex(1, len(frame) + 1)
    else:
        within("DECODED_BYTES", 8 * path.stat().st_size, path)
        line, separator, names = header(path, label)
        with reading(path, "CSV in UTF-8"):
            frame = pd.read_csv(
                path, sep=separator, skiprows=line, header=None, dtype=str, encoding="utf-8-sig",
                keep_default_na=False, skip_blank_lines=False, skipinitialspace=True,
            )  # fmt: skip
        frame = frame.fillna("").apply(lambda cells: cells.str.strip())
        frame = frame.set_axis([name.strip() for name in names], axis=1).set_axis(frame.index + line + 1)
        # Blank rows and repeated headers hold no data, nor does a column without a name: pandas writes its index so.
        frame = frame.loc[:, frame.columns != ""]
        frame = frame[(frame != "").any(axis=1) & (frame != frame.iloc[0]).any(axis=1)]
    if frame.columns.duplicated().any():
        raise InputError(f"{path} has two columns named {frame.columns[frame.columns.duplicated()][0]!r}. Rename one.")
    usual = next((name for name in USUAL_LABELS if name in map(_plain, frame.columns)), "label")
    name = column(frame, label or usual, path)
    blank = frame[name].isna() | (frame[name] == "")
    if blank.any():
        raise InputError(f"Line {blank.idxmax()} of {path} has no {name!r}. Fill it in, or remove the row.")
    return frame, name


def column(frame: pd.DataFrame, name: str, path: Path) -> str:
    matches = [name] if name in frame.columns else [known for known in frame.columns if _plain(known) == _plain(name)]
    if len(matches) != 1:
        raise InputError(f"{path} has no column {name!r}. Its columns: {', '.join(frame.columns[:30])}.")
    return matches[0]


def _numbers(cells: pd.Series, path: Path) -> np.ndarray:
    import pandas as pd

    text = cells
    if not pd.api.types.is_numeric_dtype(cells):
        text = cells.astype(str).str.lower().str.replace("\N{MINUS SIGN}", "-").replace(_TRUTH)
        commas = text[text.str.contains(",", regex=False)]
        if len(commas) and not text.str.contains(".", regex=False).any():
            if commas.str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+").all():
                raise InputError(
                    f"Line {commas.index[0]} of {path} has {commas.iloc[0]!r} in {cells.name!r}, where the comma may "
                    "mark decimals or thousands. Write numbers with a decimal point and no grouping."
                )
            text = text.str.replace(",", ".")
    bad = ~np.isfinite(pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan))
    if bad.any():
        raise InputError(
            f"Line {cells.index[bad][0]} of {path} has {str(cells[bad].iloc[0])!r} in {cells.name!r}, where a "
            "plain number is needed. Correct it, or leave the column out with --drop if the model does not take it."
        )
    return text.to_numpy().astype(np.float64)


def _refuse_mixed_marks(frame: pd.DataFrame, path: Path) -> None:
    """Where commas mark decimals, 1.200 may well be twelve hundred."""
    texts = frame.select_dtypes(exclude="number").astype(str)
    if not any(texts[name].str.fullmatch(r"[-+]?\d+,\d+").any() for name in texts):
        return
    for name in texts:
        grouped = texts[name][texts[name].str.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")]
        if len(grouped):
            raise InputError(
                f"Line {grouped.index[0]} of {path} has {grouped.iloc[0]!r} in {name!r}, where the point may mark "
                "decimals or thousands. Write numbers with a decimal point and no grouping."
            )


def labels(cells: pd.Series, path: Path) -> np.ndarray:
    """Numbers if all are, else names."""
    try:
        return _numbers(cells, path)
    except InputError:
        return cells.to_numpy(dtype=str)


def read(path: Path, label: str | None, freeze: Sequence[str], drop: Sequence[str]) -> Data:
    frame, name = read_frame(path, label)
    unused = {name, *(column(frame, other, path) for other in drop)}
    frozen = {column(frame, other, path) for other in freeze}
    features = [other for other in frame.columns if other not in unused]
    if not len(frame) or not features:
        raise InputError(f"{path} has no rows, or no column besides the labels. Give at least one labelled input.")
    _refuse_mixed_marks(frame[[*features, name]], path)
    x = np.stack([_numbers(frame[feature], path) for feature in features], 1)
    columns = Columns(np.array(features), x.min(0), x.max(0), (x == np.rint(x)).all(0), np.isin(features, list(frozen)))
    return revised(Data(x, labels(frame[name], path)), columns=columns)
