"""A detector's head: how its outputs hold boxes, scores and classes. `recognition.py` tells which one a model has.

Every head gives *candidates* (rows, candidates, 6): a box's four numbers, its score, and its class.
"""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from neurofault.core.canvas import read_rulers
from neurofault.core.errors import InputError, brief
from neurofault.core.tensors import named_tensors
from neurofault.tasks.regions.numbering import Outputs

CANDIDATES = 3000  # the best pairs of a box and a class that go into NMS
SCORE = 4
CLASS = 5
FIELDS = 6
LARGEST_LOG_SIZE = 12  # of a box, in strides. Wrong inputs would else make it infinite.

Dense = Callable[[list[Tensor]], tuple[Tensor, Tensor]]  # from the outputs to boxes, and a score for each class


@dataclass(frozen=True, kw_only=True)
class Head(ABC):
    words: str  # for `inspect`
    box_format: str
    classes: Outputs
    size: tuple[int, int]  # the width and the height of its inputs
    has_ruler: bool = False  # then each input has a size of its own
    needs_nms: bool = False

    @abstractmethod
    def flat(self, result: Any, rows: int) -> Tensor:
        """(rows, width), of what the module returned."""

    @abstractmethod
    def candidates(self, flat: Tensor) -> Tensor: ...

    def packed(self, result: Any, x: Tensor) -> Tensor:
        """Each row ends in the width and the height of its input."""
        sizes = read_rulers(x) if self.has_ruler else torch.tensor([self.size] * len(x), device=x.device)
        return torch.cat([self.flat(result, len(x)), sizes.float()], 1)

    def steady(self, packed: Tensor) -> Tensor:
        return packed[:, :-2]


@dataclass(frozen=True, kw_only=True)
class DenseHead(Head):
    """It has a fixed number of boxes, each with a score for every class."""

    shapes: dict[str, tuple[int, ...]]  # of the outputs that it reads, for one row
    decode: Dense

    def flat(self, result: Any, rows: int) -> Tensor:
        named = named_tensors(result)
        return torch.cat([named[name].reshape(rows, -1).float() for name in self.shapes], 1)

    def candidates(self, flat: Tensor) -> Tensor:
        parts = flat.split([math.prod(shape) for shape in self.shapes.values()], 1)
        outputs = [part.reshape(len(flat), *shape) for part, shape in zip(parts, self.shapes.values(), strict=True)]
        boxes, scores = self.decode(outputs)
        best = scores.flatten(1).topk(min(CANDIDATES, scores[0].numel()))
        classes = best.indices % scores.shape[2]
        chosen = boxes.gather(1, (best.indices // scores.shape[2])[..., None].expand(-1, -1, 4))
        return torch.cat([chosen, best.values[..., None], classes[..., None]], 2)


@dataclass(frozen=True)
class Columns:
    """Where a list of detections has its parts: each is an output's name, and a place in that output's last axis."""

    boxes: str
    scores: tuple[str, int | None]
    classes: tuple[str, int | None]
    count: str | None = None  # how many of the list's entries are used

    def detections(self, named: dict[str, Tensor]) -> Tensor:
        """Of one image."""
        length = named[self.scores[0]].numel() if self.scores[1] is None else named[self.boxes].shape[-2]
        if not length:
            return torch.zeros(0, FIELDS, device=named[self.boxes].device)
        columns = [named[self.boxes].reshape(length, -1)[:, :4]]
        for name, place in (self.scores, self.classes):
            columns.append(named[name].reshape(length, -1)[:, [place or 0]])
        found = torch.cat([column.float() for column in columns], 1)
        return found if self.count is None else found[: int(named[self.count].item())]


@dataclass(frozen=True, kw_only=True)
class ListHead(Head):
    """It gives each image a list of detections, which have one class each."""

    columns: Columns
    lengths: dict[str, int] = field(default_factory=dict)  # of each output's last axis, unless it comes as records

    def flat(self, result: Any, rows: int) -> Tensor:
        lists = []
        for row in range(rows):
            found = self.columns.detections(self._of_row(result, row))
            best = found[found[:, SCORE].argsort(descending=True, stable=True)[:CANDIDATES]]
            lists.append(F.pad(best, (0, 0, 0, CANDIDATES - len(best))))
        return torch.stack(lists).flatten(1)

    def _of_row(self, result: Any, row: int) -> dict[str, Tensor]:
        if not self.lengths:
            return named_tensors(result[row])
        named = named_tensors(result)
        return {name: named[name][row].reshape(-1, length) for name, length in self.lengths.items()}

    def candidates(self, flat: Tensor) -> Tensor:
        return flat.view(len(flat), CANDIDATES, FIELDS)

    def steady(self, packed: Tensor) -> Tensor:
        """The best scores. Boxes with nearly equal ones may change places."""
        return self.candidates(packed[:, :-2])[:, :3, SCORE]


@dataclass(frozen=True)
class Yolo:
    """Each box has its centre and size, perhaps an objectness, and then the classes' scores."""

    classes: int
    has_objectness: bool
    boxes_last: bool  # the output is (rows, numbers, boxes)
    logits: bool
    cells: Tensor | None  # (boxes, 3): the column, the line and the stride of each, if they are not decoded yet

    def __call__(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        out = outputs[0].transpose(1, 2) if self.boxes_last else outputs[0]
        boxes = out[..., :4]
        scores = out[..., 4 : 4 + self.has_objectness + self.classes]
        if self.logits:
            scores = scores.sigmoid()
        if self.has_objectness:
            scores = scores[..., :1] * scores[..., 1:]
        if self.cells is not None:
            cells = self.cells.to(out)
            sizes = boxes[..., 2:].clamp(max=LARGEST_LOG_SIZE).exp()
            boxes = torch.cat([boxes[..., :2] + cells[:, :2], sizes], 2) * cells[:, 2:]
        return boxes, scores


@dataclass(frozen=True)
class Apart:
    """One output has the boxes, and the other their scores."""

    activation: str  # sigmoid, none, or softmax, whose last class is "no object"

    def __call__(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        boxes, scores = outputs
        boxes = boxes.flatten(1, -2)
        if self.activation == "softmax":
            probabilities = scores.softmax(2)[..., :-1]
            return boxes, probabilities * (probabilities == probabilities.amax(2, keepdim=True))
        return boxes, scores.sigmoid() if self.activation == "sigmoid" else scores


@dataclass(frozen=True)
class Own:
    """The user's function. `gets` is what it can take: tensors with gradients, tensors without, or arrays."""

    function: Callable[[list[Any]], Any]
    gets: str

    def __call__(self, outputs: list[Tensor]) -> tuple[Tensor, Tensor]:
        given: list[Any] = [out.clone() if self.gets == "gradients" else out.detach().clone() for out in outputs]
        if self.gets == "arrays":
            given = [out.cpu().numpy() for out in given]
        try:
            boxes, scores = (
                part if isinstance(part, Tensor) else torch.tensor(np.asarray(part)) for part in self.function(given)
            )
        except Exception as error:  # The user's own code can raise anything.
            shapes = ", ".join(str(tuple(out.shape)) for out in outputs)
            raise InputError(
                f"The function of --decode failed with {type(error).__name__}: {brief(error)}. It gets a list of the "
                f"model's outputs, here of shape {shapes}, and must return boxes and scores."
            ) from error
        rows = len(outputs[0])
        if boxes.ndim != 3 or scores.ndim != 3 or boxes.shape != (rows, scores.shape[1], 4) or len(scores) != rows:
            raise InputError(
                f"For {rows} images, the function of --decode returned shapes {tuple(boxes.shape)} and "
                f"{tuple(scores.shape)}. It must return boxes of (images, candidates, 4), as corners in the input's "
                "pixels, and scores of (images, candidates, classes)."
            )
        return boxes.to(outputs[0]), scores.to(outputs[0])
