"""Ranks the boxes that the model contradicts, and the objects that it sees where no box is."""

from dataclasses import replace

import numpy as np

from neurofault.core import boxes
from neurofault.core.region_task import NO_CLASS, DoubtedLabel, Doubts
from neurofault.tasks.detection.heads import SCORE
from neurofault.tasks.detection.matching import FOUND, SPARE, TOUCHES, UNCOUNTED, found_scores

FITS = 0.5  # the IoU from which a box and a detection are of one object
SUREST = 0.35  # detections for each object that is found. A model is nearly always right with so many of its surest.
USUALLY_WRONG = 0.05  # the share of those that sound labels may contradict
USUALLY_UNSEEN = 0.05  # the share of large boxes in which a sound model may see nothing at all
LARGE = 0.15  # of the image's side
P_VALUE = 0.002
LISTED_DOUBT = 0.5


def doubts(
    detections: np.ndarray, matches: np.ndarray, classes: np.ndarray, y: np.ndarray, names: tuple[str, ...]
) -> Doubts:
    trust = _trust(detections, matches)
    labels = []
    for row in range(len(y)):
        labels += _of_image(row, detections[row], trust[row], matches[row, :, 0], classes[row], y[row], names)
    labels.sort(key=lambda label: -label.doubt)
    clear = np.ones(len(y))
    for label in labels:
        clear[label.row] = min(clear[label.row], 1 - label.doubt) * (1 - label.doubt / 20)
    listed = [label for label in _each_box_once(labels) if label.doubt >= LISTED_DOUBT]
    evidence = _contradicted(detections, matches, y) or _unseen(detections, y)
    return Doubts(1 - clear, listed, "Many of the labelled boxes are wrong, or missing", evidence)


def _each_box_once(labels: list[DoubtedLabel]) -> list[DoubtedLabel]:
    """No detection bears out a misplaced or misnamed box either, which adds to its doubt but does not make it spare."""
    by_box: dict[tuple[int, ...], DoubtedLabel] = {}
    for label in labels:  # the most doubtful first
        box = (label.row, *label.details["box"])
        first = by_box.setdefault(box, label)
        if first.kind == "spare":
            by_box[box] = replace(label, doubt=first.doubt)
    return list(by_box.values())


def _trust(detections: np.ndarray, matches: np.ndarray) -> np.ndarray:
    """How often a detection with such a score is right, less a little, so that a higher score breaks ties."""
    from sklearn.isotonic import isotonic_regression

    counts = matches[..., 0] != UNCOUNTED
    scores = detections[..., SCORE]
    if not counts.any():
        return scores
    order = np.argsort(scores[counts], kind="stable")
    precision = isotonic_regression((matches[..., 0][counts] >= 0)[order].astype(float))
    return np.interp(scores, scores[counts][order], precision) * (0.8 + 0.2 * scores.clip(0, 1)) * (scores > 0)


def _sizes(targets: np.ndarray) -> np.ndarray:
    """Of each object, as a share of the image's side."""
    return np.sqrt(targets[..., 1:, boxes.AREA] / targets[..., :1, boxes.FILE_SIZE].prod(-1))


def _of_image(
    row: int,
    detections: np.ndarray,
    trust: np.ndarray,
    matches: np.ndarray,
    classes: np.ndarray,
    targets: np.ndarray,
    names: tuple[str, ...],
) -> list[DoubtedLabel]:
    objects = targets[1:]
    label = objects[:, boxes.CLASS].astype(int)
    counts = (label != NO_CLASS) & (objects[:, boxes.IGNORED] == 0)
    overlaps = boxes.iou(detections, objects) * counts * (trust > 0)[:, None]
    same = classes[:, None] == label
    # How far the model bears each box out. A faint detection is some support too.
    support = (np.sqrt(trust)[:, None] * np.clip(overlaps / 0.7, 0, 1) ** 2 * same * (overlaps >= 0.4)).max(0)
    is_taken = np.zeros(len(objects))
    is_taken[matches[matches >= 0]] = trust[matches >= 0]

    def doubted(kind: str, doubt: float, box: np.ndarray, **classes: str) -> DoubtedLabel:
        corners = boxes.in_file(box, targets[0]).astype(float).round(1).tolist()
        return DoubtedLabel(row, kind, float(doubt), {"box": corners, **classes})

    found = []
    for place in np.flatnonzero((matches == SPARE) & (trust > 0.05)):
        seen = names[classes[place]]
        nearest = int((overlaps[place] * (1 - is_taken)).argmax())
        overlap = overlaps[place, nearest]
        is_open = is_taken[nearest] < trust[place] / 2
        if is_open and overlap >= FITS and not same[place, nearest]:
            doubt = trust[place] * (1 - 0.5 * support[nearest]) * min(overlap / 0.7, 1)
            found.append(doubted("misnamed", doubt, objects[nearest], label=names[label[nearest]], predicted=seen))
        elif is_open and overlap >= TOUCHES and same[place, nearest]:
            doubt = trust[place] * min(1.3 - overlap, 1)
            found.append(doubted("misplaced", doubt, objects[nearest], label=seen, predicted=seen))
        else:
            doubt = trust[place] * (1 - overlaps[place].max() ** 2)
            found.append(doubted("missing", doubt, detections[place], predicted=seen))

    anything = (np.sqrt(trust)[:, None] * np.clip(overlaps / 0.7, 0, 1) ** 2).max(0)
    would_be_seen = np.clip(_sizes(targets) / (2 * LARGE), 0, 1) ** 0.7
    for place in np.flatnonzero(counts & (support < 0.3)):
        doubt = 0.9 * would_be_seen[place] * (1 - support[place] / 0.3) * (1 - anything[place] / 2)
        found.append(doubted("spare", doubt, objects[place], label=names[label[place]]))
    return found


def _p_value(hits: int, total: int, usual: float) -> float:
    from scipy.stats import binom

    return float(binom.sf(hits - 1, total, usual))


def _contradicted(detections: np.ndarray, matches: np.ndarray, y: np.ndarray) -> str:
    """Labels that are wrong contradict the model's surest detections as often as its others."""
    counts = matches[..., 0] != UNCOUNTED
    order = np.argsort(-detections[..., SCORE][counts], kind="stable")
    surest = matches[counts][order[: int(SUREST * (found_scores(detections, matches, y.shape[1]) >= FOUND).sum())]]
    wrong = int((surest[:, 0] == SPARE).sum())
    if _p_value(wrong, len(surest), USUALLY_WRONG) >= P_VALUE:
        return ""
    # A weak model is wrong with sure boxes too, but then its right boxes fit loosely, and the surest are no better.
    right = surest[surest[:, 0] >= 0]
    if len(right) < len(surest) / 2 or (right[:, 5] >= 0).mean() < 0.7:
        return ""
    return (
        f"Of the model's {len(surest):,} most confident detections, {wrong:,} have no matching label, although the "
        f"others match their labels closely. With correct labels, at most about {USUALLY_WRONG:.0%} have none."
    )


def _unseen(detections: np.ndarray, y: np.ndarray) -> str:
    """Spare boxes contradict no detection. But a model sees something in nearly every large object."""
    objects = boxes.Objects.of(y)
    is_large = _sizes(y)[objects.row, objects.place] >= LARGE
    pairs = zip(objects.row[is_large], objects.boxes[is_large], strict=True)
    overlaps = np.array([boxes.iou(detections[row], box[None]).max() for row, box in pairs])
    # A model may lack a whole class, or know it badly.
    label = objects.label[is_large]
    is_known = np.bincount(label, overlaps >= FITS) >= np.bincount(label) / 2
    overlaps = overlaps[is_known[label]]
    unseen = int((overlaps < FITS).sum())
    fits_closely = (overlaps >= 0.75).sum() >= 0.75 * (len(overlaps) - unseen)
    if _p_value(unseen, len(overlaps), USUALLY_UNSEEN) >= P_VALUE or unseen > len(overlaps) / 2 or not fits_closely:
        return ""
    return (
        f"In {unseen:,} of the {len(overlaps):,} large boxes the model sees nothing, not even faintly or of another "
        f"class, although it fits the others closely. With correct labels, that happens for at most "
        f"{USUALLY_UNSEEN:.0%}."
    )
