"""Columns as CSV, in which a user's text stays text when a spreadsheet opens it."""

import csv
import io
import re

import numpy as np

from neurofault.core import Arrays

_FORMULA = re.compile(r"\s*[=+\-@\uff1d\uff0b\uff0d\uff20]|[\t\r\n]")  # how a formula can begin, by OWASP's list


def _cells(column: np.ndarray) -> list[str]:
    if column.dtype.kind == "U":
        # Where commas mark decimals, a spreadsheet begins a new cell after each semicolon instead.
        parts = (text.split(";") for text in column.tolist())
        return [";".join("'" * bool(_FORMULA.match(part)) + part for part in cell) for cell in parts]
    return ["" if value != value else str(value) for value in column]


def render(columns: Arrays) -> str:
    text = io.StringIO()
    csv.writer(text).writerows([list(columns), *zip(*map(_cells, columns.values()), strict=True)])
    return text.getvalue()
