"""A table of features: its labels, and numbers, categories or text in the other columns."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from neurofault.base.errors import InputError, counted, listing
from neurofault.core import Columns, Data, Guess, revised
from neurofault.core.columns import MISSING, coded
from neurofault.formats.data.cells import Table, plain
from neurofault.reading import texts
from neurofault.reading.misfit import IDENTIFIER

if TYPE_CHECKING:
    import pandas as pd

_TRUTH = {"true": "1", "false": "0"}


def read(table: Table, freeze: Sequence[str], drop: Sequence[str], text: Sequence[str] = ()) -> Data:
    """An empty name in `drop` stands for none: it keeps the columns without a name, which are otherwise left out."""
    frame = table.frame
    if text:
        return _texts(table, [table.column(name) for name in text])
    unused = {*table.labels, *table.groups, *(table.column(name) for name in drop if name)}
    frozen = {table.column(name) for name in freeze}
    unnamed = [name for name in table.unnamed if name not in unused and "" not in drop]
    features = [name for name in frame.columns if name not in unused and name not in unnamed]
    if not features:
        raise InputError(f"{table.name} has no named column besides the labels. Give at least one column of inputs.")
    values, own, complaints = zip(*(_column(frame[feature], table) for feature in features), strict=True)
    x, categories = np.stack(values, 1), {name: one for name, one in zip(features, own, strict=True) if one}
    _refuse_mixed_marks(frame[[name for name in (*features, table.label) if name not in categories]], table)
    columns = replace(Columns.of(features, x, categories, frozen), complaint=next(filter(None, complaints), ""))
    y, guesses = labels(table)
    if unnamed:
        row_names = unnamed == [frame.columns[0]] and frame[unnamed[0]].is_unique  # as pandas and R write them
        sentence = f"{counted(len(unnamed), 'column')} left out for having no name or being the index: "
        guesses += (Guess("layout", f"{sentence}{listing(unnamed)}.", "--drop ''", doubtful=not row_names),)
    data = revised(Data(x, y, classes=label_names(table), groups=table.groups), columns=columns, guesses=guesses)
    # With other features beside it, only the model tells whether a column is its text.
    prose = texts.text_columns(data)
    alone = prose and all(name in prose or IDENTIFIER.fullmatch(name) for name in features)
    return texts.as_text(data, prose) if alone and all(_is_prose(categories[name]) for name in prose) else data


def _is_prose(cells: Sequence[str]) -> bool:
    return sum(" " in cell for cell in cells) > len(cells) / 2


def _texts(table: Table, names: Sequence[str]) -> Data:
    if len(names) > 2:
        raise InputError(f"--text names {len(names)} columns. Give one, or the two of a pair.")
    y, guesses = labels(table)
    x = table.frame[list(names)].fillna("").astype(str).to_numpy(object)
    return revised(Data(x, y, classes=label_names(table), groups=table.groups), guesses=guesses)


def _column(cells: pd.Series, table: Table) -> tuple[np.ndarray, tuple[str, ...], str]:
    """Its values, its categories if it has any, and what to tell a user whose model takes only plain numbers."""
    if any(isinstance(cell, list | dict | np.ndarray) for cell in cells.iloc[:20]):
        cells = cells.astype(str)
    try:
        return _numbers(cells, table), (), ""
    except InputError as error:
        complaint = str(error)
    given, values = ~(cells.isna() | cells.isin(MISSING)).to_numpy(), np.full(len(cells), np.nan)
    try:
        values[given] = _numbers(cells[given], table)
    except InputError:
        others = int((~cells[given].astype(str).str.fullmatch(r"[-+]?[\d.,]+(?:[eE][-+]?\d+)?")).sum())
        if others <= min(max(2, given.sum() / 100), given.sum() / 2):  # a slip among numbers, and no category
            raise
        return *coded(cells), complaint
    return values, (), complaint


def plain_numbers(table: Table, names: Sequence[str]) -> np.ndarray | None:
    """These columns, if there are any and all their cells are numbers."""
    with suppress(InputError):
        return np.stack([_numbers(table.frame[name], table) for name in names], 1) if names else None
    return None


def _lists(table: Table) -> bool:
    return isinstance(table.frame[table.label].iloc[0], list | np.ndarray)


def label_names(table: Table) -> Sequence[str] | None:
    """Of the labels, where each row has several: their columns, or what the rows' lists hold."""
    if len(table.labels) > 1 or not _lists(table):
        return table.labels if len(table.labels) > 1 else None
    rows = list(map(list, table.frame[table.label]))
    found = {one for row in rows for one in row}
    if all(isinstance(one, str) for one in found):
        return sorted(found)
    marks = len(set(map(len, rows))) == 1 and found <= {0, 1}
    return None if marks else list(map(str, range(int(max(found)) + 1)))


def labels(table: Table) -> tuple[np.ndarray, tuple[Guess, ...]]:
    """Numbers if all are, else names; and all that was guessed about the table up to here."""
    cells = table.frame[table.label]
    if len(table.labels) > 1:
        return np.stack([_numbers(table.frame[name], table) for name in table.labels], 1), table.guesses
    if _lists(table):
        known = label_names(table)
        rows = [np.isin(known, list(map(str, row))) for row in cells] if known else list(map(list, cells))
        return np.array(rows, float), table.guesses
    try:
        return _numbers(cells, table), table.guesses
    except InputError:
        names = cells.astype(str).str.normalize("NFC").to_numpy(dtype=str)
    seen: dict[str, str] = {}
    for name in np.unique(names).tolist():
        other = seen.setdefault(plain(unicodedata.normalize("NFKC", name)).rstrip("."), name)
        if other != name:
            sentence = f"The labels {other!r} and {name!r} are nearly alike. If they are one class, spell them alike."
            return names, (*table.guesses, Guess("labels", sentence, "--classes", doubtful=True))
    return names, table.guesses


def _numbers(cells: pd.Series, table: Table) -> np.ndarray:
    import pandas as pd

    text = cells
    if not pd.api.types.is_numeric_dtype(cells):
        text = cells.astype(str).str.lower().str.replace("\N{MINUS SIGN}", "-").replace(_TRUTH)
        commas = text[text.str.contains(",", regex=False)]
        if len(commas) and not text.str.contains(".", regex=False).any():
            if commas.str.fullmatch(r"[-+]?[1-9]\d{0,2}(,\d{3})+").all():
                raise InputError(
                    f"{table.place(commas.index[0])} has {commas.iloc[0]!r} in {cells.name!r}, where the comma may "
                    "mark decimals or thousands. Write numbers with a decimal point and no grouping."
                )
            text = text.str.replace(",", ".")
    bad = ~np.isfinite(pd.to_numeric(text, errors="coerce").to_numpy(np.float64, na_value=np.nan))
    if bad.any():
        first = str(cells[bad].iloc[0])[:80]
        raise InputError(
            f"{table.place(cells.index[bad][0])} has {repr(first) if first else 'no value'} in "
            f"{cells.name!r}, where a plain number is needed. Correct it, or leave the column out with --drop if the "
            "model does not take it."
        )
    return text.to_numpy().astype(np.float64)


def _refuse_mixed_marks(frame: pd.DataFrame, table: Table) -> None:
    """Where commas mark decimals, 1.200 may well be twelve hundred."""
    texts = frame.select_dtypes(exclude="number").astype(str)
    if not any(texts[name].str.fullmatch(r"[-+]?\d+,\d+").any() for name in texts):
        return
    for name in texts:
        grouped = texts[name][texts[name].str.fullmatch(r"[-+]?[1-9]\d{0,2}(\.\d{3})+(,\d+)?")]
        if len(grouped):
            raise InputError(
                f"{table.place(grouped.index[0])} has {grouped.iloc[0]!r} in {name!r}, where the point may mark "
                "decimals or thousands. Write numbers with a decimal point and no grouping."
            )
