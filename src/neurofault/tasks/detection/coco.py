"""COCO's average precision and TIDE's kinds of error (Bolya et al., 2020), from the library hotcoco."""

from functools import cached_property

import numpy as np

from neurofault.core.boxes import Objects
from neurofault.core.errors import require
from neurofault.core.region_task import NO_CLASS
from neurofault.tasks.detection.heads import SCORE

RECALLS = 101  # at which the precision is read
ERRORS = {
    "Miss": "Missed",
    "Cls": "Wrong class",
    "Loc": "Misplaced",
    "Both": "Wrong class and misplaced",
    "Dupe": "Duplicate",
    "Bkg": "On the background",
}


def _with_sizes(corners: np.ndarray) -> np.ndarray:
    corners = corners.astype(float)
    return np.c_[corners[:, :2], (corners[:, 2:4] - corners[:, :2]).clip(0)]


class Scored:
    """`classes` has the place of each detection's class among the data's, of which there are `count`."""

    def __init__(self, detections: np.ndarray, classes: np.ndarray, y: np.ndarray, count: int) -> None:
        hotcoco = require("hotcoco", "detection")
        objects = Objects.of(y, with_ignored=True)
        row, place = np.nonzero((detections[..., SCORE] > 0) & (classes != NO_CLASS))
        found = detections[row, place]
        truth = hotcoco.COCO.from_arrays(
            [{"id": number, "width": 1, "height": 1} for number in range(len(y))],
            [{"id": number, "name": str(number)} for number in range(count)],
            objects.row,
            objects.label,
            _with_sizes(objects.boxes),
            iscrowd=objects.ignored,
        )
        answers = truth.load_res(np.c_[row, _with_sizes(found), found[:, SCORE], classes[row, place]])
        self._scoring = hotcoco.COCOeval(truth, answers, "bbox")
        self._scoring.evaluate()

    @cached_property
    def precisions(self) -> np.ndarray:
        """(thresholds of overlap, RECALLS, classes). A class without objects has NaN."""
        self._scoring.accumulate()
        precisions = np.asarray(self._scoring.eval["precision"])[..., 0, -1]
        return np.where(precisions < 0, np.nan, precisions)

    @property
    def by_class(self) -> np.ndarray:
        return self.precisions.mean((0, 1))

    def average(self, thresholds: slice = slice(None)) -> float:
        """Over the classes that have objects. It is 0 if none has."""
        known = self.precisions[thresholds]
        return float(np.nanmean(known)) if np.isfinite(known).any() else 0.0

    def errors(self) -> np.ndarray:
        """(ERRORS, 2): how many there are of each kind, and the AP at an IoU of 0.5 that they cost."""
        found = self._scoring.tide_errors()
        return np.array([(found["counts"][kind], found["delta_ap"][kind]) for kind in ERRORS])
