"""What the readers of boxes share: their records, the checks on those, and the data that they make."""

import math
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from neurofault.core import Data, Guess, revised
from neurofault.core.annotations import Annotations, Boxes, Classes
from neurofault.core.errors import InputError, listing
from neurofault.io.data import media
from neurofault.io.data.regions import photos
from neurofault.tasks.choice import task_named

# Odd records are taken for a convention, which `diagnose` can name, if there are at least so many, and such a share.
LEAST_ODD = 3
LEAST_ODD_SHARE = 0.02


@dataclass(frozen=True)
class Record:
    """One object, as its file has it."""

    where: str  # names the file and the record, for a message
    row: int
    numbers: tuple[float, ...]
    category: int | str  # an id, or a name
    ignored: bool = False


def four_numbers(values: Any, where: str) -> tuple[float, ...]:
    try:
        numbers = () if isinstance(values, str) else tuple(map(float, values))
    except (TypeError, ValueError):
        numbers = ()
    if len(numbers) != 4 or not all(map(math.isfinite, numbers)):
        raise InputError(
            f"{where} has the box {str(values)[:80]}. A box needs four finite numbers. Correct the record."
        )
    return numbers


def is_stray(odd: int, total: int) -> bool:
    """Whether so few records are odd that each is a mistake of its own."""
    return 0 < odd < max(LEAST_ODD, LEAST_ODD_SHARE * total)


def with_boxes(
    files: Sequence[Path], records: Sequence[Record], classes: Classes, box_format: str, source: Path
) -> Data:
    if not records:
        raise InputError(f"{source} labels no object in any of its {len(files):,} images, so nothing can be scored.")
    records = sorted(records, key=lambda record: record.row)
    classes, guesses = _with_unlisted(classes, records, source)
    places: dict[object, int] = {key: place for place, key in enumerate(classes.ids or classes.names)}
    numbers = np.array([record.numbers for record in records])
    sizes = numbers[:, 2:] - numbers[:, :2] * (box_format == "xyxy")
    backwards = np.flatnonzero((sizes < 0).any(1))
    if is_stray(len(backwards), len(records)):
        record = records[backwards[0]]
        raise InputError(
            f"{record.where} has the box {list(record.numbers)}, whose width or height is negative. Correct the record."
        )
    row = np.array([record.row for record in records])
    label = np.array([places[record.category] for record in records])
    ignored = np.array([record.ignored for record in records])
    contents = np.split(np.c_[numbers, label, ignored], np.searchsorted(row, np.arange(1, len(files))))
    return as_data(files, Boxes(classes, row, numbers, label, ignored, box_format), contents, guesses)


def _with_unlisted(classes: Classes, records: Sequence[Record], source: Path) -> tuple[Classes, list[Guess]]:
    """Ids that are off by one leave many records with an id that the list of classes lacks."""
    known = set(classes.ids or classes.names)
    unlisted = [record for record in records if record.category not in known]
    if not unlisted:
        return classes, []
    if is_stray(len(unlisted), len(records)) or not all(isinstance(one.category, int) for one in unlisted):
        raise InputError(
            f"{unlisted[0].where} has the class {unlisted[0].category!r}, which is not among the {len(known):,} that "
            f"{source.name} lists. Correct the record, or add the class."
        )
    ids = sorted({int(record.category) for record in unlisted})
    sentence = (
        f"{len(unlisted):,} objects have a class id that {source.name} does not list ({listing(ids)}), so its ids and "
        f"its names may not belong together. The first is {unlisted[0].where}."
    )
    widened = Classes((*classes.names, *map(str, ids)), (*(classes.ids or ()), *ids), classes.first_id)
    return widened, [Guess("labels", sentence, "--classes", doubtful=True)]


def as_data(
    files: Sequence[Path], annotations: Annotations, contents: Sequence[np.ndarray], guesses: Sequence[Guess]
) -> Data:
    """`contents` has each image's labels in any form, for their checksums."""
    task: Any = task_named(annotations.task)
    images = photos.opened(files, media.stamps_of(files), task.usual_resize, task.usual_side)
    checksums = [zlib.crc32(content.tobytes()) for content in contents]
    return revised(Data(images, checksums, kind="image"), annotations=annotations, guesses=tuple(guesses))


def size_guesses(data: Data, stated: Sequence[tuple[Any, Any]], source: Path) -> Data:
    """`stated` has the width and the height that the labels give each image, where they do."""
    assert isinstance(data.x, photos.Photos)
    pairs = zip(data.x.files, data.x.sides.tolist(), stated, strict=True)
    misfits = [(file, own, list(said)) for file, own, said in pairs if all(said) and list(said) != own]
    if not misfits:
        return data
    file, own, said = misfits[0]
    sentence = (
        f"{len(misfits):,} of the images have another size than {source.name} gives them: {file.name} is "
        f"{own[0]}x{own[1]} once it is upright, and not {said[0]}x{said[1]}. Its boxes are read in the image's own "
        "pixels, so they are wrong if it was resized or turned after it was labelled."
    )
    return revised(data, guesses=(*data.guesses, Guess("labels", sentence, "--box-format", doubtful=True)))
