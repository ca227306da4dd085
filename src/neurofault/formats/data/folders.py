"""Folders of images or audio: a folder per class, or a table of file and label."""

import os
import re
import shlex
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from neurofault.base.errors import InputError, counted, listing, reading
from neurofault.core import Data, Guess, revised
from neurofault.formats.data import cells, media, tables

SPLITS = {"test": ("test", "testing", "val", "valid", "validation"), "train": ("train", "training")}
SPLIT_NAMES = {*SPLITS["test"], *SPLITS["train"]}
VCTK = ("wav48_silence_trimmed", "wav48")
# Hidden files, and what Windows, macOS, Office, Synology and Python leave in folders.
LITTER = re.compile(r"(\.|~\$).*|__MACOSX|__pycache__|@eaDir|Icon\r|thumbs\.db|desktop\.ini|.*:Zone\.Identifier", re.I)


def read(
    path: Path, split: str, labels: Path | None, choices: cells.Choices, drop: Sequence[str], decoding: media.Decoding
) -> Data:
    if labels:
        return read_listed(path, cells.read(labels, choices), drop, decoding)
    with reading(path, "a folder"):
        folder, guesses = _split_folder(path, split)
        entries = _visible(folder)
        found = [file for entry in entries for file in _walk(entry)]
    sounds_or_images = [file for file in found if media.is_media(file.name)]
    files = [file for file in sounds_or_images if file.parent != folder and not _second_microphone(file)]
    tops = [file.parts[len(folder.parts)] for file in files]
    lists = [file for file in entries if file.suffix.lower() in cells.SUFFIXES]
    only_splits = {top.lower() for top in tops} <= SPLIT_NAMES
    if lists and (len(set(tops)) < 2 or only_splits):
        table = _list_of_split(folder, lists, split)
        guesses.append(Guess("labels", f"The files and their labels are those that {table.name} lists.", "--labels"))
        return read_listed(folder, cells.read(table, choices), drop, decoding, guesses)
    if not files:
        raise InputError(
            f"{folder} holds no labelled images, audio, IDX or NPZ files; it has "
            f"{listing([entry.name for entry in entries]) or 'nothing'}. "
            "Give a folder per class, or a CSV of file and label with --labels."
        )
    if only_splits and not guesses:
        raise InputError(
            f"{folder} has {listing(sorted(set(tops)))}, but no {split} split with a folder per class. "
            "Change --split, give the folder that holds the class folders, or give a CSV with --labels."
        )
    if drop:
        raise InputError(f"--drop names columns, and {path} is not a table. Leave it out.")
    y = np.array([unicodedata.normalize("NFC", top) for top in tops])
    guesses += [*_left_out(folder, found, files), *_classes(folder, files, tops)]
    return media.read(files, y, decoding, guesses, {})


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not LITTER.fullmatch(entry.name))


def _walk(entry: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """A folder's own files, then those of its folders. Links are followed, except back into the path."""
    if not entry.is_dir():
        yield entry
    elif (real := entry.resolve()) not in above:
        for inner in sorted(_visible(entry), key=Path.is_dir):
            yield from _walk(inner, (*above, real))


def _second_microphone(file: Path) -> bool:
    """VCTK has each sentence twice."""
    return file.name.endswith("_mic2.flac") and file.with_name(file.name.replace("_mic2", "_mic1")).exists()


def _split_folder(path: Path, split: str) -> tuple[Path, list[Guess]]:
    """The folder that holds the class folders."""
    inner = {entry.name.lower(): entry for entry in _visible(path) if entry.is_dir()}
    for name in (*SPLITS[split], *VCTK):
        if name in inner and any(entry.is_dir() for entry in _visible(inner[name])):
            others = [entry.name for key, entry in inner.items() if key != name]
            sentence = f"The folder {inner[name].name} was read" + (f", and not {listing(others)}." if others else ".")
            # "train" may also be a class, beside "car" and "bus".
            doubtful = name not in VCTK and any(other.lower() not in SPLIT_NAMES for other in others)
            return inner[name], [Guess("files", sentence, "--split", doubtful)]
    return path, []


def _list_of_split(folder: Path, lists: list[Path], split: str) -> Path:
    for name in SPLITS[split]:
        named = [file for file in lists if name in re.findall("[a-z]+", file.stem.lower())]
        if len(named) == 1:
            return named[0]
    if len(lists) > 1:
        names = listing([file.name for file in lists])
        raise InputError(f"{folder} holds several tables: {names}. Name the one of files and labels with --labels.")
    return lists[0]


def _skipped(folder: Path, files: Sequence[Path], why: str, doubtful: bool = True) -> list[Guess]:
    names = listing([os.path.relpath(file, folder) for file in files[:4]], 3)
    sentence = f"{counted(len(files), 'file')} skipped {why}: {names}."
    return [Guess("files", sentence, "--labels", doubtful)] if files else []


def _left_out(folder: Path, found: list[Path], files: list[Path]) -> list[Guess]:
    rest = sorted(set(found) - set(files))
    usable = [file for file in rest if media.is_media(file.name)]
    return [
        *_skipped(folder, [file for file in rest if not media.is_media(file.name)], "as neither image nor audio"),
        *_skipped(folder, [file for file in usable if file.parent == folder], "for lying in no class folder"),
        *_skipped(folder, [file for file in usable if file.parent != folder], "as VCTK's second microphone", False),
    ]


def _classes(folder: Path, files: list[Path], tops: list[str]) -> Iterator[Guess]:
    """How the folders became classes, where that is not plain."""
    names = set(tops)
    if empty := [entry.name for entry in _visible(folder) if entry.is_dir() and entry.name not in names]:
        sentence = f"{counted(len(empty), 'folder')} not taken for a class, having no images or audio: "
        yield Guess("labels", f"{sentence}{listing(empty)}.", "--classes", doubtful=True)
    if deep := next((file for file in files if file.parent.parent != folder), None):
        inner = deep.parent.relative_to(folder)
        sentence = f"Only the top folders are classes: the files in {inner} have the label {inner.parts[0]!r}."
        yield Guess("labels", sentence, "--labels", doubtful=len(names) == 1)


def file_columns(table: cells.Table, drop: Sequence[str]) -> list[str]:
    """The columns whose first cells name images or audio, likeliest first. A table of features has none."""
    unused = {*table.labels, *(table.column(name) for name in drop if name)}
    top = table.frame.head(10)
    counts = {name: sum(media.is_media(str(cell)) for cell in top[name]) for name in top if name not in unused}
    return sorted(filter(counts.get, counts), key=lambda name: -counts[name])


def read_listed(
    folder: Path, table: cells.Table, drop: Sequence[str], decoding: media.Decoding, guesses: Sequence[Guess] = ()
) -> Data:
    """The files that a table names. `guesses` is empty if the user chose the table."""
    columns = file_columns(table, drop)
    if not columns:
        raise InputError(
            f"No column of {table.name} names image or audio files. Write the names with their endings, "
            "or give the table itself as the data if it holds features."
        )
    files = []
    with reading(folder, "a folder"):
        for line, cell in table.frame[columns[0]].items():
            files.append(_on_disk(folder, str(cell)))
            if not files[-1].is_file():
                raise InputError(
                    f"{table.place(line)} names {str(cell)!r}, which is no file in {folder}. Correct the name, or "
                    f"remove the row. If the other columns are the inputs, pass --drop {shlex.quote(columns[0])}."
                )
        near = {other for parent in {file.parent for file in files} for other in _visible(parent)}
    unlisted = sorted(file for file in near - set(files) if media.is_media(file.name))
    y, of_table = tables.labels(table)
    sentence = f"The files are those of the column {columns[0]!r}"
    if others := [name for name in table.frame if name not in (columns[0], *table.labels, *table.groups)]:
        sentence += f"; {counted(len(others), 'column')} not used: {listing(others)}"
    dropped = {*table.unnamed, *(table.column(name) for name in drop if name)}
    beside = tables.plain_numbers(table, [name for name in others if name not in dropped])
    sentence += ", unless the model takes a second input" * (beside is not None)
    of_column = Guess("files", f"{sentence}.", "--drop", doubtful=len(columns) > 1)
    skipped = _skipped(folder, unlisted, "for not being in the table", doubtful=bool(guesses))
    data = media.read(files, y, decoding, [*guesses, *of_table, of_column, *skipped], table.groups)
    data.classes = tuple(tables.label_names(table) or ()) or data.classes
    return data if beside is None else revised(data, inputs={columns[0]: None, "columns": beside[media.order_of(y)]})


def _on_disk(folder: Path, name: str) -> Path:
    """macOS stores an accent apart from its letter, and other systems then see another name."""
    for part in Path(name.replace("\\", "/")).parts:
        forms = dict.fromkeys([part, unicodedata.normalize("NFC", part), unicodedata.normalize("NFD", part)])
        folder /= part if len(forms) == 1 else next((form for form in forms if (folder / form).exists()), part)
    return folder
