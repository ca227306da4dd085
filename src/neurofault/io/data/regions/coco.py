"""Reads a COCO JSON file, with its images beside it or in a folder near it."""

import json
import mmap
import re
from pathlib import Path, PureWindowsPath
from typing import Any

from neurofault.core import Data
from neurofault.core.annotations import Classes
from neurofault.core.errors import InputError, reading
from neurofault.io.data.regions.records import Record, four_numbers, size_guesses, with_boxes

FILE_NAMES = re.compile(r".*(instances|coco|annotation).*\.json", re.I)  # of those that are looked for in a folder
LISTS = (rb'"images"\s*:\s*\[', rb'"(annotations|categories)"\s*:\s*\[')


def holds(path: Path) -> bool:
    """A table may end in .json too."""
    if path.suffix.lower() != ".json" or not path.is_file() or not path.stat().st_size:
        return False
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        is_wide = json.detect_encoding(content[:4]).startswith(("utf-16", "utf-32"))
        text: Any = content[:].replace(b"\0", b"") if is_wide else content
        return all(re.search(pattern, text) for pattern in LISTS)


def read(path: Path) -> Data:
    with reading(path, "COCO JSON"):
        content = json.loads(path.read_bytes())
        images, categories, annotations = (
            _entries(content, key, path) for key in ("images", "categories", "annotations")
        )
    rows = _places(images, f"In {path}, two images")
    classes = _classes(categories, path)
    files = _files(images, path)
    records = []
    for number, entry in enumerate(annotations, 1):
        where = f"The annotation {entry.get('id', f'at place {number}')} in {path}"
        image = _whole(_field(entry, "image_id", where))
        if image not in rows:
            raise InputError(f"{where} is of the image {image}, which the file does not list. Correct the record.")
        box = four_numbers(_field(entry, "bbox", where), where)
        is_crowd = str(entry.get("iscrowd", 0)).casefold() in ("1", "1.0", "true")
        records.append(Record(where, rows[image], box, _whole(_field(entry, "category_id", where)), is_crowd))
    data = with_boxes(files, records, classes, "xywh", path)
    return size_guesses(
        data, [(_whole(image.get("width", 0)), _whole(image.get("height", 0))) for image in images], path
    )


def _entries(content: Any, key: str, path: Path) -> list[dict[str, Any]]:
    entries = content.get(key) if isinstance(content, dict) else None
    if not (isinstance(entries, list) and entries and all(isinstance(entry, dict) for entry in entries)):
        raise InputError(f'{path} needs a list of "{key}" that is not empty, as a COCO file of labelled boxes has.')
    return entries


def _field(entry: dict[str, Any], key: str, where: str) -> Any:
    if entry.get(key) is None:
        raise InputError(f'{where} has no "{key}". Correct the record.')
    return entry[key]


def _whole(value: Any) -> int | str:
    """Some tools write an id as 7.0 or as "7"."""
    text = str(value or 0).removesuffix(".0")
    return int(text) if text.removeprefix("-").isdecimal() else text


def _places(entries: list[dict[str, Any]], two: str) -> dict[int | str, int]:
    places: dict[int | str, int] = {}
    for place, entry in enumerate(entries):
        key = _whole(_field(entry, "id", f"{two.rpartition(',')[0]}, the entry {str(entry)[:80]}"))
        if places.setdefault(key, place) != place:
            raise InputError(f"{two} have the id {key}. Give each its own.")
    return places


def _classes(categories: list[dict[str, Any]], path: Path) -> Classes:
    places = _places(categories, f"In {path}, two categories")
    ids = [key for key in places if isinstance(key, int)]
    if len(ids) < len(places):
        raise InputError(
            f"In {path}, the category {next(key for key in places if key not in ids)} needs a whole number as its id."
        )
    ids.sort()
    return Classes(tuple(str(categories[places[key]].get("name", key)) for key in ids), tuple(ids))


def _files(images: list[dict[str, Any]], path: Path) -> list[Path]:
    """COCO itself has annotations/instances_val2017.json beside val2017/."""
    split = path.stem.rpartition("_")[2]
    inner = ("", "images", "data", split, f"images/{split}")
    folders = [root / name for root in (path.parent, path.absolute().parent.parent) for name in inner]
    files = []
    for image in images:
        where = f"The image {image['id']} in {path}"
        name = PureWindowsPath(str(_field(image, "file_name", where)))
        candidates = (folder / one for one in (name.as_posix(), name.name) for folder in folders)
        with reading(path.parent, "a folder"):
            file = next((candidate for candidate in candidates if candidate.is_file()), None)
        if file is None:
            raise InputError(f"{where} is the file {name.as_posix()}, which lies neither beside it nor in images/.")
        files.append(file)
    return files
