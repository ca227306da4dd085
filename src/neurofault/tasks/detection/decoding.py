"""From a detector's candidates to its detections: the boxes' convention and frame, the score threshold, and NMS."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Model
from neurofault.core.boxes import corners
from neurofault.core.errors import InputError
from neurofault.core.options import BOX_FORMATS, FRAMINGS, Options
from neurofault.tasks.detection.heads import CLASS, FIELDS, SCORE, Head

DETECTIONS = 300  # the most of one image. COCO's AP then takes 100 of each class.
USUAL_THRESHOLD = 0.01
USUAL_NMS = 0.65
USUAL_SIDES = (256, 300, 320, 384, 416, 448, 512, 544, 608, 640, 672, 768, 800, 896, 960, 1024, 1280)
OWN_FRAME = "input"  # of boxes that need nothing undone


@dataclass(frozen=True)
class Frame:
    """The square onto which a model has brought its input. Without a `side`, that is the input's longer one."""

    framing: str
    side: int | None

    @classmethod
    def named(cls, text: str | None) -> Frame | None:
        if text in (None, OWN_FRAME):
            return None
        framing, _, side = str(text).partition(":")
        if framing not in FRAMINGS or (side and not (side.isdecimal() and int(side))):
            raise InputError(
                f"--output-frame is {text!r}. Give one of {', '.join(FRAMINGS)}, with the side that the model resizes "
                "its inputs to, as in letterbox:640."
            )
        return cls(framing, int(side) if side else None)

    def undone(self, boxes: Tensor, size: Tensor) -> Tensor:
        """`size` has the width and the height of each row's input."""
        longer = size.amax(-1, keepdim=True)
        side = self.side or longer
        if self.framing == "squeeze":
            return boxes * (size / side).repeat(1, 1, 2)
        padding = (longer - size) / 2 * (self.framing == "letterbox-middle")
        return boxes * longer / side - padding.repeat(1, 1, 2)


@dataclass(frozen=True)
class Decoding:
    box_format: str
    frame: Frame | None
    threshold: float
    nms: float

    @classmethod
    def of(cls, model: Model, head: Head) -> Decoding:
        """A head that needs no NMS has made its own choice of boxes, so all are kept."""
        threshold, nms = (USUAL_THRESHOLD, USUAL_NMS) if head.needs_nms else (0, 1)
        return cls(
            model.output_boxes or head.box_format,
            Frame.named(model.output_frame),
            threshold if model.score_threshold is None else model.score_threshold,
            nms if model.nms is None else model.nms,
        )

    def candidates(self, out: Tensor) -> Tensor:
        """(rows, candidates, 6), with corners on the canvas. The last entry of a row of `out` has its input's size."""
        entries = out.view(len(out), out.shape[1] // FIELDS, FIELDS)
        size = entries[:, -1:, :2].detach()
        boxes = corners(entries[:, :-1, :4], self.box_format, size)
        if self.frame:
            boxes = self.frame.undone(boxes, size)
        scores = entries[:, :-1, SCORE:CLASS]
        return torch.cat([boxes, scores.where(scores >= self.threshold, 0), entries[:, :-1, CLASS:]], 2).nan_to_num(0)

    def detections(self, out: Tensor) -> np.ndarray:
        """(rows, DETECTIONS, 6), the best first, and zeros after the last."""
        found = np.zeros((len(out), DETECTIONS, FIELDS), np.float32)
        for row, candidates in zip(found, self.candidates(out.detach()).cpu().numpy(), strict=True):
            kept = _suppressed(candidates[candidates[:, SCORE] > 0], self.nms)
            row[: len(kept)] = kept
        return found

    def others(self) -> Iterator[Options]:
        """The options that undo the common mistakes, the likeliest first."""
        if self.threshold > USUAL_THRESHOLD:
            yield {"score_threshold": USUAL_THRESHOLD}
        if self.nms != USUAL_NMS:
            yield {"nms": USUAL_NMS}
        yield from ({"output_boxes": other} for other in BOX_FORMATS if other != self.box_format)
        if self.frame:
            yield {"output_frame": OWN_FRAME}
        yield {"output_frame": "letterbox-middle"}
        yield from ({"output_frame": f"{framing}:{side}"} for framing in FRAMINGS for side in USUAL_SIDES)


def _suppressed(candidates: np.ndarray, most_overlap: float) -> np.ndarray:
    """Greedy non-maximum suppression within each class. The candidates come with the best first."""
    if most_overlap >= 1:
        return candidates[:DETECTIONS]
    kept = np.zeros(len(candidates), bool)
    for label in np.unique(candidates[:, CLASS]):
        places = np.flatnonzero(candidates[:, CLASS] == label)
        left, top, right, bottom = candidates[places, :4].T.astype(float)
        areas = (right - left).clip(0) * (bottom - top).clip(0)
        free = np.arange(len(places))
        for _ in range(DETECTIONS):
            best, free = free[0], free[1:]
            kept[places[best]] = True
            width = np.minimum(right[free], right[best]) - np.maximum(left[free], left[best])
            height = np.minimum(bottom[free], bottom[best]) - np.maximum(top[free], top[best])
            shared = width.clip(0) * height.clip(0)
            free = free[shared <= most_overlap * (areas[free] + areas[best] - shared)]
            if not len(free):
                break
    return candidates[kept][:DETECTIONS]
