"""Folders of images or audio: a folder per class, or a flat folder with a CSV of file and label."""

import hashlib
import itertools
import os
import re
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurofault.base.errors import InputError
from neurofault.core import Data
from neurofault.formats.data import audio, images, tables

MEDIA = images.SUFFIXES | audio.SUFFIXES
NAMES_FILE = re.compile(rf"({'|'.join(map(re.escape, sorted(MEDIA)))})\b", re.IGNORECASE)


@dataclass(frozen=True)
class Decoding:
    size: tuple[int, int] | None = None
    sample_rate: int | None = None
    seconds: float | None = None


def lists_files(table: Path, label: str | None) -> bool:
    """Whether a CSV names files, instead of holding features."""
    if table.suffix.lower() not in (".csv", ".tsv"):
        return False
    start = tables.header(table, label)[0] + 1
    with table.open(encoding="utf-8", errors="replace") as file:
        return any(map(NAMES_FILE.search, itertools.islice(file, start, start + 10)))


def read(path: Path, split: str, table: Path | None, label: str | None, decoding: Decoding) -> Data:
    folder, table = (path, table) if path.is_dir() else (path.parent, path)
    for inner in (
        split,
        *(("val", "valid", "validation") if split == "test" else ()),
        "wav48_silence_trimmed",
        "wav48",
    ):
        if table is None and (folder / inner).is_dir() and any(entry.is_dir() for entry in _visible(folder / inner)):
            folder = folder / inner
            break
    listed = [] if table else _by_folder(folder)
    lists = [file for file in _visible(folder) if file.suffix.lower() in (".csv", ".tsv")]
    if table or (len(lists) == 1 and len({name for _, name in listed}) < 2):
        files, y = _by_table(folder, table or lists[0], label)
    else:
        files, y = [file for file, _ in listed], np.array([name for _, name in listed])
    if not files:
        raise InputError(
            f"{folder} holds no labelled images, audio, IDX or NPZ files. "
            "Give a folder per class, or a CSV of file and label with --labels."
        )
    order = _interleaved(y)
    files = [files[row] for row in order]
    stamps = hashlib.sha256(
        repr([(str(f), (s := f.stat()).st_size, s.st_mtime_ns) for f in files]).encode()
    ).hexdigest()
    sounds = sum(file.suffix.lower() in audio.SUFFIXES for file in files)
    if not sounds:
        return Data(images.Images.open(files, stamps, decoding.size), y[order])
    if sounds < len(files):
        raise InputError(f"{folder} holds both images and audio. Keep one kind in it.")
    clips = audio.Clips.open(files, stamps, decoding.sample_rate, decoding.seconds)
    return Data(clips, y[order], sample_rate=clips.sample_rate)


def _hidden(name: str) -> bool:
    return name.startswith((".", "__MACOSX"))


def _visible(folder: Path) -> list[Path]:
    return sorted(entry for entry in folder.iterdir() if not _hidden(entry.name))


def _by_folder(folder: Path) -> list[tuple[Path, str]]:
    listed = []
    for top in filter(Path.is_dir, _visible(folder)):
        for root, inner, names in os.walk(top):
            inner[:] = sorted(name for name in inner if not _hidden(name))
            for file in (Path(root, name) for name in sorted(names) if not _hidden(name)):
                # VCTK has each sentence from two microphones.
                if file.suffix.lower() in MEDIA and not file.name.endswith("_mic2.flac"):
                    listed.append((file, top.name))
    return listed


def _by_table(folder: Path, table: Path, label: str | None) -> tuple[list[Path], np.ndarray]:
    frame, name = tables.read_frame(table, label)
    column = next((c for c in frame.columns if any(NAMES_FILE.search(str(cell)) for cell in frame[c][:10])), None)
    if column is None:
        raise InputError(f"No column of {table} names image or audio files. Write the names with their endings.")
    files = [folder / str(cell).replace("\\", "/") for cell in frame[column]]
    for line, file in zip(frame.index, files, strict=True):
        if not file.is_file():
            raise InputError(
                f"Line {line} of {table} names {file}, which is not there. Correct the name, or remove the row. "
                f"If the other columns are the inputs, pass --drop {column}."
            )
    return files, tables.labels(frame[name], table)


def _interleaved(y: np.ndarray) -> np.ndarray:
    """The first of each class, then the second of each, so that the first rows are a fair sample."""
    seen: Counter[object] = Counter()
    turns = []
    for label in y:
        turns.append(seen[label])
        seen[label] += 1
    return np.argsort(turns, kind="stable")
