"""Matches one image's detections with its objects, as COCO does, and credits each object with its part in AP."""

import numpy as np

from neurofault.core import boxes
from neurofault.core.region_task import NO_CLASS
from neurofault.tasks.detection.heads import SCORE

OVERLAPS = np.linspace(0.5, 0.95, 10)  # COCO's thresholds of IoU
SPARE = -1  # a detection that matches no object
UNCOUNTED = -2  # it is none, lies in a crowd, or is of a class that the data does not label

FOUND = 0.25  # the score from which a detection counts as finding its object
SURE = 0.5  # and that from which it counts against the model if it is spare
TOUCHES = 0.1  # the IoU under which a box lies on the background, as in TIDE
RIGHT, MISSED, MISNAMED, MISPLACED, DUPLICATE, ON_BACKGROUND = range(6)
OUTCOMES = (
    "all objects found",
    "an object is missed",
    "an object has the wrong class",
    "a box is misplaced",
    "an object has two boxes",
    "a box lies on the background",
)


def matched(detections: np.ndarray, classes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """(detections, OVERLAPS): the place of the object that each matches. `classes` has theirs among the data's."""
    objects = targets[1:]
    is_crowd = objects[:, boxes.IGNORED] > 0
    counts = (detections[:, SCORE] > 0) & (classes != NO_CLASS)
    matches = np.full((len(detections), len(OVERLAPS)), UNCOUNTED, np.int32)
    matches[counts] = SPARE if targets[0, boxes.COMPLETE] else UNCOUNTED
    overlaps = boxes.iou(detections, objects, is_crowd) * (classes[:, None] == objects[:, boxes.CLASS])
    free = np.tile(~is_crowd, (len(OVERLAPS), 1))
    for place in np.flatnonzero(counts & (overlaps.max(1) >= OVERLAPS[0])):
        enough = overlaps[place] >= OVERLAPS[:, None]
        best = np.where(enough & free, overlaps[place], -1).argmax(1)
        is_match = (enough & free).any(1)
        matches[place, (enough & is_crowd).any(1)] = UNCOUNTED
        matches[place, is_match] = best[is_match]
        free[is_match, best[is_match]] = False
    return matches


def found_scores(detections: np.ndarray, matches: np.ndarray, objects: int) -> np.ndarray:
    """(rows, objects): the score with which each object is found at the least overlap, or 0."""
    scores = np.zeros((len(detections), objects))
    row, place = np.nonzero(matches[..., 0] >= 0)
    scores[row, matches[row, place, 0]] = detections[row, place, SCORE]
    return scores


def credits(detections: np.ndarray, matches: np.ndarray, objects: int) -> np.ndarray:
    """(rows, objects): the precision at which each object is found, as the mean over the thresholds of overlap.

    Their mean is the AP of all classes pooled, without interpolation. No scale of the scores changes it.
    """
    row, place = np.nonzero((matches != UNCOUNTED).any(2))
    order = np.argsort(-detections[row, place, SCORE], kind="stable")
    row = row[order]
    ranked = matches[row, place[order]]
    precision = (ranked >= 0).cumsum(0) / (ranked != UNCOUNTED).cumsum(0).clip(1)
    rank, threshold = np.nonzero(ranked >= 0)
    total = np.zeros((len(detections), objects))
    np.add.at(total, (row[rank], ranked[rank, threshold]), precision[rank, threshold])
    return total / len(OVERLAPS)


def errors(detections: np.ndarray, matches: np.ndarray, classes: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """How many errors of each kind one image has."""
    objects = targets[1:]
    counts = (objects[:, boxes.CLASS] != boxes.NO_CLASS) & (objects[:, boxes.IGNORED] == 0)
    is_lost = counts & (found_scores(detections[None], matches[None], len(objects))[0] < FOUND)
    shown = detections[:, SCORE] >= FOUND
    unmatched = matches[shown, 0] < 0
    overlaps = boxes.iou(detections[shown], objects) * counts
    same = classes[shown, None] == objects[:, boxes.CLASS]

    is_misnamed = is_lost & ((overlaps >= OVERLAPS[0]) & ~same)[unmatched].any(0)
    is_misplaced = is_lost & ~is_misnamed & ((overlaps >= TOUCHES) & same)[unmatched].any(0)
    is_spare = (matches[shown, 0] == SPARE) & (detections[shown, SCORE] >= SURE)
    is_spare &= ~(overlaps[:, is_misnamed | is_misplaced] >= TOUCHES).any(1)
    is_duplicate = is_spare & ((overlaps >= OVERLAPS[0]) & same).any(1)
    kinds = (is_lost & ~is_misnamed & ~is_misplaced, is_misnamed, is_misplaced, is_duplicate, is_spare & ~is_duplicate)
    return np.array([0, *(marks.sum() for marks in kinds)])
