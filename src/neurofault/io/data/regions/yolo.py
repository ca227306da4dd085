"""Reads a YOLO data.yaml, with a text file of boxes for each image."""

from collections.abc import Iterator
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from neurofault.core import Data, Guess, revised, sourced
from neurofault.core.annotations import Classes
from neurofault.core.errors import InputError, reading, require
from neurofault.core.options import SHARES
from neurofault.io.data import media
from neurofault.io.data.folder_contents import walk
from neurofault.io.data.regions.records import Record, four_numbers, with_boxes

SUFFIXES = (".yaml", ".yml")
SPLITS = {None: ("val", "valid", "test"), "test": ("test", "val", "valid"), "train": ("train",)}
LEAST_OUTLINE = 6  # numbers


def read(path: Path, split: str | None) -> Data:
    yaml = require("yaml", "detection")
    with reading(path, "YAML"):
        settings = yaml.safe_load(path.read_bytes())
    if not isinstance(settings, dict) or not (settings.get("names") or settings.get("nc")):
        raise InputError(
            f'{path} has no "names". A YOLO data.yaml names its classes there, and its images under "val".'
        )
    key = next((key for key in SPLITS[split] if settings.get(key)), None)
    if key is None:
        raise InputError(
            f'{path} has no "{SPLITS[split][0]}", which names the folder of the images. '
            "Add it, or choose another --split."
        )
    with reading(path, "a YOLO data.yaml"):
        classes = _classes(settings)
        entries = settings[key] if isinstance(settings[key], list) else [settings[key]]
        files = [file for entry in entries for file in _images(path, str(settings.get("path") or ""), str(entry))]
    if not files:
        raise InputError(f'{path} has no image under "{key}". Check that folder.')

    label_files = [_label_file(file) for file in files]
    has_points = "kpt_shape" in settings
    records = [one for row, file in enumerate(label_files) if file for one in _records(file, row, has_points)]
    if not any(label_files):
        raise InputError(f"No image of {path} has a file of labels, as labels/{files[0].stem}.txt beside its images/.")
    data = with_boxes(files, records, classes, f"cxcywh{SHARES}", path)
    sentence = f'The images under "{key}" were read.'
    if None in label_files:
        sentence += f" {label_files.count(None):,} have no file of labels, and so no objects."
    read_files = tuple(file for file in label_files if file)
    guesses = (Guess("files", sentence, "--split"), *data.guesses)
    return sourced(revised(data, guesses=guesses), files=read_files)


def _classes(settings: dict[str, Any]) -> Classes:
    names = settings.get("names") or range(settings["nc"])
    by_id = {int(key): name for key, name in names.items()} if isinstance(names, dict) else dict(enumerate(names))
    ids = sorted(by_id)
    return Classes(tuple(str(by_id[key]) for key in ids), tuple(ids), first_id=0)


def _images(path: Path, root: str, entry: str) -> list[Path]:
    """`root` is often that of another machine, and Roboflow writes ../valid/images for valid/images."""
    entry = PureWindowsPath(entry).as_posix()
    roots = (path.parent / Path(root).expanduser(), path.parent)
    candidates = [folder / name for name in (entry, entry.removeprefix("../")) for folder in roots]
    found = next((candidate for candidate in candidates if candidate.exists()), None)
    if found is None:
        raise InputError(f"{path} has its images in {entry}, and there is no {candidates[0]}. Correct it, or its path.")
    if found.is_dir():
        return [file for file in walk(found) if media.is_image(file)]
    lines = found.read_text("utf-8-sig").splitlines()
    return [found.parent / PureWindowsPath(line.strip()).as_posix() for line in lines if line.strip()]


def _label_file(image: Path) -> Path | None:
    parts = image.absolute().with_suffix(".txt").parts
    last = max((place for place, part in enumerate(parts) if part == "images"), default=None)
    candidates = [] if last is None else [Path(*parts[:last], "labels", *parts[last + 1 :])]
    return next((file for file in (*candidates, Path(*parts)) if file.is_file()), None)


def _records(file: Path, row: int, has_points: bool) -> Iterator[Record]:
    """An empty file stands for an image without objects."""
    with reading(file.parent, "a folder of YOLO labels"):
        lines = file.read_bytes().decode("utf-8-sig", "replace").splitlines()
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        where = f"Line {number} of {file}"
        label, *values = line.split()
        digits, _, decimals = label.partition(".")
        if not digits.removeprefix("-").isdecimal() or decimals.strip("0"):
            raise InputError(f"{where} starts with {label[:40]!r}. It needs a class's number, and then its box.")
        if has_points:
            values = values[:4]
        is_outline = len(values) >= LEAST_OUTLINE and len(values) % 2 == 0
        yield Record(where, row, _around(values, where) if is_outline else four_numbers(values, where), int(digits))


def _around(outline: list[str], where: str) -> tuple[float, ...]:
    pairs = zip(outline[::2], outline[1::2], strict=True)
    points = np.array([four_numbers([*pair, *pair], where)[:2] for pair in pairs])
    return *((points.min(0) + points.max(0)) / 2), *np.ptp(points, axis=0)
