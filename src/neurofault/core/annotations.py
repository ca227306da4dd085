"""The boxes or masks of some images, as their files have them. Options say how those are to be read."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import torch

from neurofault.core import boxes, masks
from neurofault.core.canvas import Canvases
from neurofault.core.data import Data
from neurofault.core.errors import InputError
from neurofault.core.limits import within
from neurofault.core.masks import Runs
from neurofault.core.options import BOX_FORMATS, Options, flag

USUAL_IGNORED = 255
OUTSIDE = 0.02  # of an image's side, by which a sound box may reach beyond it
LEAST_ODD = 0.1  # of the boxes, that must be impossible for their convention to be seen as wrong
LEAST_SMOOTHED = 0.5  # of the masks with several values, that must have values which lie only in thin lines
EXAMINED_MASKS = 40


@dataclass(frozen=True)
class Classes:
    """The classes that the data names. `ids` has the numbers by which its files refer to them, if they do."""

    names: tuple[str, ...]
    ids: tuple[int, ...] | None = None
    first_id: int | None = None  # where the format fixes it, as YOLO's does. Its ids then say no more than the order.

    @property
    def written(self) -> list[str]:
        """How --classes names each of them: by its id, unless that could be taken for a name."""
        ids = list(map(str, self.ids or ()))
        is_clear = all(
            number == name or number not in self.names for number, name in zip(ids, self.names, strict=False)
        )
        return ids if ids and is_clear else list(self.names)


@dataclass(frozen=True)
class Rereading:
    """Another way to read the labels. `evidence` is a sentence, if the files themselves speak for it."""

    options: Options
    summary: str
    evidence: str = ""


class Annotations(ABC):
    @property
    @abstractmethod
    def task(self) -> str:
        """The task that such labels are for."""

    @property
    @abstractmethod
    def classes(self) -> Classes: ...

    @abstractmethod
    def targets(self, canvases: Canvases, rows: int) -> np.ndarray:
        """Of the first rows, in the form that `core.boxes` or `core.masks` describes."""

    def read_with(self, options: Options) -> Annotations:
        """The same files, read with these options of the labels."""
        if options:
            raise InputError(f"{flag(next(iter(options)))} is not for labels of {self.task}. Leave it out.")
        return self

    def rereadings(self, canvases: Canvases) -> list[Rereading]:
        """The other conventions in which such files are commonly written."""
        return []


@dataclass(frozen=True, eq=False)
class Boxes(Annotations):
    """Each array has one entry per object, in the order of the rows."""

    known: Classes
    row: np.ndarray
    numbers: np.ndarray  # (objects, 4), as they are written
    label: np.ndarray  # a place among the classes
    ignored: np.ndarray
    box_format: str

    task = "detection"

    @property
    def classes(self) -> Classes:
        return self.known

    def read_with(self, options: Options) -> Annotations:
        super().read_with({name: value for name, value in options.items() if name != "box_format"})
        return replace(self, **options)

    def corners(self, file_sizes: np.ndarray) -> np.ndarray:
        return boxes.corners(torch.tensor(self.numbers), self.box_format, torch.tensor(file_sizes[self.row])).numpy()

    def targets(self, canvases: Canvases, rows: int) -> np.ndarray:
        frames = canvases.frames
        sizes = canvases.file_sizes
        corners = self.corners(sizes)
        placed = corners * np.tile(frames[:, 2:] / sizes, 2)[self.row] + np.tile(frames[self.row, :2], 2)
        entries = np.c_[placed, self.label, self.ignored, boxes.areas(torch.tensor(corners)).numpy()]
        kept = self.row < rows
        place = np.arange(len(self.row)) - np.searchsorted(self.row, self.row)
        shape = (rows, 2 + place.max(initial=0), boxes.FIELDS)
        within("DECODED_BYTES", 4 * int(np.prod(shape)), "The table of boxes")
        y = np.zeros(shape, np.float32)
        y[:, 1:, boxes.CLASS] = boxes.NO_CLASS
        y[:, 0] = np.c_[frames, np.ones(len(frames)), sizes][:rows]
        y[self.row[kept], 1 + place[kept]] = entries[kept]
        return y

    def impossible(self, file_sizes: np.ndarray) -> np.ndarray:
        """Marks the boxes that reach beyond their image, or cover less than two of its pixels."""
        corners = self.corners(file_sizes)
        shares = corners / np.tile(file_sizes[self.row], 2)
        is_outside = (abs(shares - 0.5) > 0.5 + OUTSIDE).any(1)
        return is_outside | (boxes.areas(torch.tensor(corners)).numpy() < 2)

    def rereadings(self, canvases: Canvases) -> list[Rereading]:
        sizes = canvases.file_sizes
        as_read = int(self.impossible(sizes).sum())
        found = []
        for box_format, words in BOX_FORMATS.items():
            count = int(replace(self, box_format=box_format).impossible(sizes).sum())
            if box_format == self.box_format or count > max(as_read, LEAST_ODD * len(self.row)):
                continue
            summary = f"The labelled boxes are written as {words}, and were read as {BOX_FORMATS[self.box_format]}"
            evidence = (
                f"As they were read, {as_read:,} of the {len(self.row):,} boxes are empty or reach beyond their "
                f"image. Read the other way, {count:,} do."
            )
            is_seen = as_read >= LEAST_ODD * len(self.row) and count <= as_read / 10
            found.append(Rereading({"box_format": box_format}, summary, evidence if is_seen else ""))
        return found


@dataclass(frozen=True, eq=False)
class Masks(Annotations):
    stored: Sequence[Runs]
    names: Mapping[int, str] = field(default_factory=dict)  # of the values
    ignore: Sequence[int] | None = None  # these values are not judged
    smoothed_masks: bool = False  # the values that lie only in thin lines came from resizing, and are not judged

    task = "segmentation"

    def read_with(self, options: Options) -> Annotations:
        super().read_with({name: value for name, value in options.items() if name not in ("ignore", "smoothed_masks")})
        return replace(self, **options)

    @cached_property
    def runs(self) -> Sequence[Runs]:
        if not self.smoothed_masks:
            return self.stored
        whole = (one.mask().astype(np.int32) for one in self.stored)
        return [Runs.of(np.where(masks.in_patches(mask), mask, masks.IGNORED)) for mask in whole]

    @cached_property
    def values(self) -> np.ndarray:
        """All that occur."""
        return np.unique(np.concatenate([one.values for one in self.runs]))

    @property
    def ignored(self) -> list[int]:
        """By default that is 255, unless the masks are black and white."""
        if self.ignore is not None:
            return list(self.ignore)
        pixels = np.bincount(
            np.concatenate([one.values for one in self.stored]),
            np.concatenate([one.lengths for one in self.stored]),
            USUAL_IGNORED + 1,
        )
        others = pixels[1:].sum() - pixels[USUAL_IGNORED]
        is_black_and_white = others < pixels[USUAL_IGNORED] and (not others or self._is_smoothed)
        return [] if is_black_and_white else [USUAL_IGNORED]

    @cached_property
    def classes(self) -> Classes:
        ids = sorted({*self.values.tolist(), *self.names} - {*self.ignored, masks.IGNORED})
        return Classes(tuple(self.names.get(value, str(value)) for value in ids), tuple(ids))

    def targets(self, canvases: Canvases, rows: int) -> np.ndarray:
        ids = list(self.classes.ids or ())
        places = np.full(max(int(self.values.max()), *ids, 0) + 2, masks.IGNORED)  # the last serves IGNORED itself
        places[ids] = np.arange(len(ids))
        shape = (rows, masks.RUNS.start + max(len(one.ends) for one in self.runs))
        within("DECODED_BYTES", 8 * int(np.prod(shape)), "The table of masks")
        y = np.empty(shape, np.int64)
        y[:, masks.FRAME] = canvases.frames[:rows]
        for targets, one in zip(y, self.runs, strict=False):
            targets[masks.SIZE] = one.shape
            runs = masks.packed(one.ends, places[one.values])
            targets[masks.RUNS] = np.pad(runs, (0, len(targets[masks.RUNS]) - len(runs)), "edge")
        return y

    @cached_property
    def _thin_values(self) -> np.ndarray:
        """For some of the masks that have several values: how many of those lie only in thin lines."""
        mixed = [one for one in self.stored if len(one.ends) > 1]
        counts = []
        for one in mixed[:: len(mixed) // EXAMINED_MASKS + 1]:
            mask = one.mask()
            thin = np.setdiff1d(one.values, mask[masks.in_patches(mask)])
            counts.append(np.count_nonzero(~np.isin(thin, self.ignore or (USUAL_IGNORED,))))
        return np.array(counts)

    @property
    def _is_smoothed(self) -> bool:
        return len(self._thin_values) > 0 and (self._thin_values > 0).mean() >= LEAST_SMOOTHED

    def rereadings(self, canvases: Canvases) -> list[Rereading]:
        if self.smoothed_masks or not self._is_smoothed:
            return []
        counts = self._thin_values
        evidence = (
            f"{np.count_nonzero(counts)} of {len(counts)} masks have values that lie only in thin lines between other "
            f"values, up to {counts.max()} in one mask."
        )
        summary = "The masks were resized with interpolation, which made up classes along their edges"
        return [Rereading({"smoothed_masks": True}, summary, evidence)]


@dataclass(frozen=True, eq=False)
class Saved(Annotations):
    """Those of a suite of failures, whose labels are targets already."""

    of_task: str
    known: Classes
    y: np.ndarray
    has_ruler: bool

    @property
    def task(self) -> str:
        return self.of_task

    @property
    def classes(self) -> Classes:
        return self.known

    def targets(self, canvases: Canvases, rows: int) -> np.ndarray:
        return self.y[:rows]

    def read_with(self, options: Options) -> Annotations:
        return self


def has_ruler(data: Data) -> bool:
    """Whether the model gets each image at a size of its own, as `core.canvas` describes."""
    carrier = data.annotations if isinstance(data.annotations, Saved) else data.x
    return isinstance(carrier, Saved | Canvases) and carrier.has_ruler
