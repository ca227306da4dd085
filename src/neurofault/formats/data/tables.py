"""A table of features: one column of labels, and numbers in the others."""

from __future__ import annotations

import unicodedata
from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from neurofault.base.errors import InputError, counted, listing
from neurofault.core import Columns, Data, Guess, revised
from neurofault.formats.data.cells import Table, plain

if TYPE_CHECKING:
    import pandas as pd

_TRUTH = {"true": "1", "false": "0"}


def read(table: Table, freeze: Sequence[str], drop: Sequence[str]) -> Data:
    """An empty name in `drop` stands for none: it keeps the columns without a name, which are otherwise left out."""
    frame = table.frame
    unused = {table.label, *table.groups, *(table.column(name) for name in drop if name)}
    frozen = {table.column(name) for name in freeze}
    unnamed = [name for name in table.unnamed if name not in unused and "" not in drop]
    features = [name for name in frame.columns if name not in unused and name not in unnamed]
    if not features:
        raise InputError(f"{table.name} has no named column besides the labels. Give at least one column of inputs.")
    x = np.stack([_numbers(frame[feature], table) for feature in features], 1)
    _refuse_mixed_marks(frame[[*features, table.label]], table)
    columns = Columns(np.array(features), x.min(0), x.max(0), (x == np.rint(x)).all(0), np.isin(features, list(frozen)))
    y, guesses = labels(table)
    if unnamed:
        row_names = unnamed == [frame.columns[0]] and frame[unnamed[0]].is_unique  # as pandas and R write them
        sentence = f"{counted(len(unnamed), 'column')} left out for having no name or being the index: "
        guesses += (Guess("layout", f"{sentence}{listing(unnamed)}.", "--drop ''", doubtful=not row_names),)
    return revised(Data(x, y, groups=table.groups), columns=columns, guesses=guesses)


def labels(table: Table) -> tuple[np.ndarray, tuple[Guess, ...]]:
    """Numbers if all are, else names; and all that was guessed about the table up to here."""
    cells = table.frame[table.label]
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
