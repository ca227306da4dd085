"""Finds the header, the rows and the column of labels in a CSV, a workbook, a Parquet file or JSON Lines."""

from __future__ import annotations

import codecs
import csv
import itertools
import json
import re
import unicodedata
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, TextIO

from neurofault.base.errors import InputError, counted, listing, reading
from neurofault.base.limits import existing, within
from neurofault.core import Guess

if TYPE_CHECKING:
    import numpy as np
    import pandas as pd

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".xlsb", ".ods")
PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson")
SUFFIXES = (".csv", ".tsv", *WORKBOOKS, *PARQUET, *JSON_LINES)
USUAL_LABELS = ("label", "class", "target", "labels")
SEPARATORS = ",;\t|"
TOP = 50  # rows that are searched for the header
CELL_BYTES = 64  # a short Python string and the pointer to it

Row = tuple[int, tuple[str, ...]]  # the line on which it starts, and its cells without the spaces around them


@dataclass(frozen=True)
class Choices:
    """What the user said about a table."""

    label: str | None = None
    sheet: str | None = None
    encoding: str | None = None
    group: Sequence[str] = ()


@dataclass(frozen=True)
class Table:
    frame: pd.DataFrame  # indexed by line or row number; the cells are text, except in Parquet
    name: str
    unit: str = "Row"
    label: str = ""
    unnamed: tuple[str, ...] = ()  # columns whose header cell is empty, and a stored index
    guesses: tuple[Guess, ...] = ()
    group: Sequence[str] = ()
    more_labels: tuple[str, ...] = ()  # columns, where each row has several

    @property
    def labels(self) -> tuple[str, ...]:
        return self.label, *self.more_labels

    @property
    def groups(self) -> dict[str, np.ndarray]:
        return {name: self.frame[name].to_numpy() for name in map(self.column, self.group)}

    def place(self, row: object) -> str:
        return f"{self.unit} {row} of {self.name}"

    def column(self, name: str) -> str:
        known = list(self.frame.columns)
        matches = [name] if name in known else [other for other in known if plain(other) == plain(name)]
        if len(matches) != 1:
            raise InputError(f"{self.name} has no column {name!r}. Name one of: {listing(known, 30)}.")
        return matches[0]


def plain(name: str) -> str:
    return " ".join(unicodedata.normalize("NFC", name).split()).casefold()


def read(path: Path, choices: Choices) -> Table:
    suffix = existing(path).suffix.lower()
    if suffix in (*PARQUET, *JSON_LINES):
        table = _parquet(path) if suffix in PARQUET else _json_lines(path, choices)
    else:
        table = (_workbook if suffix in WORKBOOKS else _csv)(path, choices)
    frame = table.frame
    if frame.columns.duplicated().any():
        twice = frame.columns[frame.columns.duplicated()][0]
        raise InputError(f"{table.name} has two columns named {twice!r}. Rename one.")
    if not len(frame):
        raise InputError(f"{table.name} has no rows below its header. Give at least one labelled input.")
    if choices.label:
        whole = plain(choices.label) in map(plain, frame.columns)
        first, *more = map(table.column, [choices.label] if whole else choices.label.split(","))
        table = replace(table, label=first, more_labels=tuple(more))
    else:
        table = _with_usual_label(table)
    blank = frame[table.label].isna() | (frame[table.label].astype(str) == "")
    if blank.any():
        row = blank.idxmax()
        held = listing([repr(str(cell)[:40]) for cell in frame.loc[row] if str(cell)])
        raise InputError(f"{table.place(row)} has no {table.label!r}, only {held}. Fill it in, or remove the row.")
    return replace(table, group=choices.group)


def _with_usual_label(table: Table) -> Table:
    found = [name for usual in USUAL_LABELS for name in table.frame.columns if plain(name) == usual]
    if not found:
        raise _no_label(table.name, None, f"its columns are {listing(list(table.frame.columns), 30)}")
    sentence = f"The labels are the column {found[0]!r}" + "".join(f", not {name!r}" for name in found[1:]) + "."
    guess = Guess("labels", sentence, "--label", doubtful=len(found) > 1)
    return replace(table, label=found[0], guesses=(*table.guesses, guess))


def _no_label(name: object, label: str | None, found: str) -> InputError:
    wanted = repr(label) if label else "'label', 'class' or 'target'"
    return InputError(f"{name} has no column {wanted}; {found}. Name the column of labels with --label.")


def _width(cells: tuple[str, ...]) -> int:
    return max((place + 1 for place, cell in enumerate(cells) if cell), default=0)


def _header(rows: Iterable[Row], label: str | None) -> Row | None:
    """The first of the widest rows that name the label column: a title such as "Class, 3b" may name it too."""
    wanted = {plain(label), plain(label.split(",")[0])} if label else set(USUAL_LABELS)
    naming = [row for row in itertools.islice(rows, TOP) if _width(row[1]) > 1 and wanted & set(map(plain, row[1]))]
    return max(naming, key=lambda row: _width(row[1]), default=None)


def _below(header: Row, rows: Iterable[Row], name: str, unit: str) -> Table:
    """The rows under the header. Only empty rows and columns are left out without a word."""
    import pandas as pd

    start, names = header
    width = _width(names)
    titles, repeats, body = [], [], {}
    for line, cells in rows:
        if line == start or not any(cells):
            continue
        if line < start:
            titles.append(cells)
        elif cells[:width] == names[:width]:
            repeats.append(line)
        elif any(cells[len(names) :]):
            raise InputError(
                f"{unit} {line} of {name} has {_width(cells)} cells, and the header has {len(names)}. "
                "Name every column, and put quotes around a cell that holds the separator."
            )
        else:
            body[line] = cells[: len(names)] + ("",) * (len(names) - len(cells))
    frame = pd.DataFrame(list(body.values()), list(body), range(len(names)), dtype=str)
    kept = [place for place, cell in enumerate(names) if cell or (frame[place] != "").any()]
    columns = [names[place] or f"column {place + 1}" for place in kept]
    guesses = []
    if titles:
        like_data = any(sum(map(bool, cells)) >= max(3, sum(map(bool, names))) for cells in titles)
        sentence = f"{unit} {start} is the header, and {counted(len(titles), 'row')} left out above it as a title."
        guesses.append(Guess("layout", sentence, "--label", doubtful=like_data))
    if repeats:
        sentence = f"{counted(len(repeats), 'row')} left out for repeating the header: {unit.lower()} "
        guesses.append(Guess("layout", f"{sentence}{listing(repeats)}.", "", doubtful=True))
    unnamed = tuple(column for place, column in zip(kept, columns, strict=True) if not names[place])
    return Table(frame[kept].set_axis(columns, axis=1), name, unit, unnamed=unnamed, guesses=tuple(guesses))


def _unquoted(cell: str) -> str:
    return cell[1:-1].replace('""', '"').strip() if re.fullmatch(r'"(?:[^"]|"")*+"', cell) else cell


def _records(file: TextIO, separator: str) -> Iterator[Row]:
    """They end with an empty row, unless a quote that is never closed has swallowed the rest of the file."""
    file.seek(0)
    lines = itertools.chain([file.readline().removeprefix("\ufeff")], file, ["\n"])
    if separator == "\t":
        kept = list(lines)
        lines = itertools.chain(kept)
        # Many TSV files of text quote nothing, so a quote is only a quote where it goes round a whole cell.
        if len(tabs := {line.count("\t") for line in kept if line.strip()}) == 1 and tabs != {0}:
            for number, line in enumerate(kept, 1):
                cells = [cell.strip() for cell in line.split("\t")]
                yield number, tuple(_unquoted(cell) for cell in cells) if line.strip() else ()
            return
    reader, start = csv.reader(lines, delimiter=separator, skipinitialspace=True), 1
    try:
        for cells in reader:
            yield start, tuple(map(str.strip, cells))
            start = reader.line_num + 1
    except csv.Error:  # a cell is over the parser's limit of 128 KiB
        yield start, ("",)


def _csv(path: Path, choices: Choices) -> Table:
    within("DECODED_BYTES", 8 * path.stat().st_size, path)
    try:
        codecs.lookup(choices.encoding or "utf-8")
    except LookupError:
        raise InputError(f"There is no encoding {choices.encoding!r}. Give one such as --encoding cp1252.") from None
    with reading(path, "CSV"):
        try:
            with path.open(encoding=choices.encoding or "utf-8", newline="") as file:
                found = {mark: row for mark in SEPARATORS if (row := _header(_records(file, mark), choices.label))}
                if found:
                    # A line of text can hold the word "class" between commas, but comes after the header.
                    top = min(found, key=lambda mark: (found[mark][0], -_width(found[mark][1])))
                    mark = top if top == "\t" else max(found, key=lambda mark: _width(found[mark][1]))
                    rows = list(_records(file, mark))
                    if rows[-1][1]:
                        raise InputError(
                            f"Line {rows[-1][0]} of {path} opens a quote that is not closed, or has a cell of over "
                            f"{csv.field_size_limit():,} characters. Close the quote, or remove the cell."
                        )
                    return _below(found[mark], rows, str(path), "Line")
                file.seek(0)
                first = file.read(200).strip().partition("\n")[0].strip()
        except UnicodeError as error:
            raise _not_text(path, choices, getattr(error, "reason", str(error))) from error
    if "\0" in first:
        raise _not_text(path, choices, "it has zero bytes")
    raise _no_label(path, choices.label, f"it starts with {first!r}")


def _not_text(path: Path, choices: Choices, reason: str) -> InputError:
    return InputError(
        f"{path} is not text in {choices.encoding or 'UTF-8'} ({reason}). Save it as CSV UTF-8, or name its encoding: "
        "Excel's plain CSV needs --encoding cp1252 in western Europe and America, and its Unicode text "
        "--encoding utf-16."
    )


def _workbook(path: Path, choices: Choices) -> Table:
    import pandas as pd

    sheets: dict[str, list[Row]] = {}
    with reading(path, "a workbook"):
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                within("DECODED_BYTES", sum(member.file_size for member in archive.infolist()), path)
        with pd.ExcelFile(path, engine="calamine") as book:
            names, size = [str(name) for name in book.sheet_names], 0
            for name in names:
                if choices.sheet is None or plain(name) == plain(choices.sheet):
                    # One far cell makes a huge grid of a small file. Calamine itself refuses over 10^8 cells.
                    bottom, right = book.book.get_sheet_by_name(name).end or (0, 0)
                    size += CELL_BYTES * (bottom + 1) * (right + 1)
                    within("DECODED_BYTES", size, path)
                    grid = book.parse(name, header=None, dtype=object, na_filter=False).to_numpy()
                    sheets[name] = list(enumerate((tuple(str(cell).strip() for cell in row) for row in grid), 1))
    if not sheets:
        raise InputError(f"{path} has no sheet {choices.sheet!r}. Give --sheet one of: {listing(names, 30)}.")
    found = {name: row for name, rows in sheets.items() if (row := _header(rows, choices.label))}
    if not found:
        firsts = {name: next((cells for _, cells in rows if any(cells)), ("nothing",)) for name, rows in sheets.items()}
        starts = [f"sheet {name!r} starts with {listing(list(filter(None, row)), 30)}" for name, row in firsts.items()]
        raise _no_label(path, choices.label, "; ".join(starts[:5]))
    if len(found) > 1:
        raise InputError(f"Several sheets of {path} have labels: {listing(list(found), 30)}. Name one with --sheet.")
    ((name, header),) = found.items()
    table = _below(header, sheets[name], f"{path} (sheet {name!r})", "Row")
    if len(sheets) == 1:
        return table
    sentence = f"The sheet {name!r} was read, as the only one of {len(sheets)} with the column of labels."
    return replace(table, guesses=(Guess("files", sentence, "--sheet"), *table.guesses))


def _json_lines(path: Path, choices: Choices) -> Table:
    import pandas as pd

    within("DECODED_BYTES", 8 * path.stat().st_size, path)
    records = {}
    with reading(path, "JSON Lines"), path.open(encoding=choices.encoding or "utf-8-sig") as file:
        for number, line in enumerate(file, 1):
            if line.strip():
                with suppress(ValueError):
                    records[number] = json.loads(line)
                if not isinstance(records.get(number), dict):
                    raise InputError(f"Line {number} of {path} is no JSON object. Write one object on each line.")
    return Table(pd.DataFrame(list(records.values()), list(records)), str(path), "Line")


def _parquet(path: Path) -> Table:
    import pandas as pd
    import pyarrow.parquet

    with reading(path, "Parquet"):
        about = pyarrow.parquet.read_metadata(path)
        within("DECODED_BYTES", 8 * about.num_rows * about.num_columns, path)
        stored = pd.read_parquet(path)
        numbering = isinstance(stored.index, pd.RangeIndex) and stored.index.name is None
        frame = stored if numbering else stored.reset_index(allow_duplicates=True)
    frame = frame.rename(columns=str).set_axis(pd.RangeIndex(1, len(frame) + 1))
    return Table(frame, str(path), unnamed=tuple(frame.columns[: frame.shape[1] - stored.shape[1]]))
