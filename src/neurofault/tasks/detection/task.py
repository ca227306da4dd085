"""Detection: the model returns boxes with scores and classes. A unit is a labelled object.

`out` has a row's best candidates before NMS, so other thresholds, conventions and classes need no further pass.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import ImageDraw
from PIL.Image import Image
from torch import Tensor

from neurofault.core import Arrays, Data, Evaluation, Model, Reading, Subject, Units, boxes
from neurofault.core.anatomy import Anatomy
from neurofault.core.annotations import has_ruler
from neurofault.core.boxes import Objects
from neurofault.core.errors import InputError, require
from neurofault.core.options import Options
from neurofault.core.region_task import NO_CLASS, Doubts
from neurofault.core.task import Head as LastStep
from neurofault.core.task import Wording
from neurofault.tasks.detection import labels, matching
from neurofault.tasks.detection.coco import ERRORS, Scored
from neurofault.tasks.detection.decoding import Decoding
from neurofault.tasks.detection.heads import CANDIDATES, CLASS, FIELDS, SCORE, DenseHead, Head
from neurofault.tasks.detection.matching import FOUND, OVERLAPS, SURE, TOUCHES
from neurofault.tasks.detection.recognition import recognised
from neurofault.tasks.regions.base import Regions
from neurofault.tasks.regions.colours import colour_of, tag
from neurofault.tasks.regions.numbering import Outputs

NEAR_NOTHING = 0.02  # AP
LEAST_SCORE = 1e-4  # in a logit or a logarithm
HIGH_THRESHOLD = 0.2  # A model that gives no box with a lower score has dropped those itself.
DRAWN = 25  # the most detections in one picture
GREY = (190, 190, 190)


@dataclass(frozen=True, kw_only=True)
class Detection(Regions):
    head: Head
    decoding: Decoding

    name = "detection"
    metric = "AP"
    outcomes = matching.OUTCOMES
    unit_noun = "objects"
    compared = "objects that either is sure of"
    half_size = 0.1
    usual_resize = "letterbox"
    usual_side = 640
    labels_wanted = "a COCO JSON file, a YOLO data.yaml or a VOC folder"
    wording = Wording(
        heading="AP",
        nature="the model finds boxes",
        obstacle="the model finds boxes",
        about_mistakes="An object counts as found if a box of its class overlaps it by an IoU of 0.5, with a score of "
        f"at least {FOUND}. An image counts as right if all its objects are found, and no other box has a "
        f"score of {SURE}.",
        kinds_of_mistake="The commonest kinds of mistake",
        wrong_outcome="Outcome",
    )

    # Making the task.

    @classmethod
    def prepared(cls, model: Model) -> Model:
        require("hotcoco", "detection")
        return super().prepared(model)

    @classmethod
    def decoder(cls, reading: Reading, data: Data, result: Any, x: Tensor) -> Head:
        height, width, _ = reading.space.shape
        classes = cls.annotations_of(data).classes
        head = recognised(reading.model, result, len(x), (width, height), len(classes.names))
        if has_ruler(data) and head.needs_nms:
            raise InputError("The model's number of boxes follows the size of its input. Give one size with --size.")
        return replace(head, has_ruler=has_ruler(data))

    @classmethod
    def of(cls, model: Model, head: LastStep) -> Detection:
        assert isinstance(head.decoder, Head)
        return cls(head.example.shape[1], head=head.decoder, decoding=Decoding.of(model, head.decoder))

    def with_head(self, reading: Reading) -> Self:
        assert isinstance(reading.decoder, Head)
        return replace(self, head=reading.decoder, decoding=Decoding.of(reading.model, reading.decoder))

    @property
    def shown_classes(self) -> Outputs:
        return self.head.classes

    def describe(self, anatomy: Anatomy) -> str:
        decoding = self.decoding
        parts = [self.head.words, f"written as {decoding.box_format}"]
        if decoding.threshold:
            parts.append(f"kept from a score of {decoding.threshold:g}")
        if decoding.nms < 1:
            parts.append(f"with NMS at an IoU of {decoding.nms:g}")
        return ", ".join(parts)

    def decodings(self, model: Model) -> list[Options]:
        """A head that we decode ourselves has its boxes in its input's frame."""
        others = list(self.decoding.others())
        is_ours = isinstance(self.head, DenseHead) and not (model.decode or self.decoding.frame)
        return [options for options in others if not (is_ours and "output_frame" in options)]

    def frames(self, y: np.ndarray) -> np.ndarray:
        return y[:, 0, :4]

    # From outputs to units, and from those to the score.

    @property
    def output_size(self) -> int:
        return (CANDIDATES + 1) * FIELDS

    def outputs(self, raw: Tensor) -> Tensor:
        if not len(raw):
            return raw.new_zeros(0, self.output_size)
        candidates = self.head.candidates(raw[:, :-2])
        return torch.cat([candidates.flatten(1), F.pad(raw[:, -2:], (0, FIELDS - 2))], 1)

    def answer(self, out: Tensor, outcome: Tensor) -> Tensor:
        return torch.from_numpy(self.decoding.detections(out)).to(out.device)

    def observe(self, out: Tensor, y: Tensor) -> dict[str, Tensor]:
        detections = self.decoding.detections(out)
        images = list(zip(detections, self._classes(detections), y.cpu().numpy(), strict=True))
        matches = np.stack([matching.matched(*image) for image in images])
        errors = np.stack([matching.errors(one, its, *rest) for its, (one, *rest) in zip(matches, images, strict=True)])
        objects = (y[:, 1:, boxes.CLASS] != NO_CLASS).sum(1).cpu().numpy()
        margin = errors.sum(1) / (objects + 1) - ~errors.any(1)
        loss = self.loss(out, y).where(self.answered(out), torch.nan)
        return self.observed(errors.argmax(1), margin, answer=detections, loss=loss, outputs=matches)

    def _classes(self, detections: np.ndarray) -> np.ndarray:
        """Among the data's."""
        return self.places_of(detections[..., CLASS])

    def units(self, evaluation: Evaluation, y: np.ndarray) -> Units:
        objects = Objects.of(y)
        places = (objects.row, objects.place)
        scores = matching.found_scores(evaluation.answer, evaluation.outputs, y.shape[1])[places]
        credit = matching.credits(evaluation.answer, evaluation.outputs, y.shape[1])[places]
        member = np.ones(len(objects), bool)
        return Units(objects.row, objects.label, member, scores >= FOUND, 1 - credit, FOUND - scores, credit)

    def _scored(self, evaluation: Evaluation, y: np.ndarray) -> Scored:
        return Scored(evaluation.answer, self._classes(evaluation.answer), y, len(self.classes.names))

    def score(self, evaluation: Evaluation, y: np.ndarray) -> float:
        return self._scored(evaluation, y).average()

    def class_scores(self, evaluation: Evaluation, y: np.ndarray) -> np.ndarray:
        return self._scored(evaluation, y).by_class

    def near_chance(self, evaluation: Evaluation, y: np.ndarray) -> float | None:
        return 0.0 if self.score(evaluation, y) < NEAR_NOTHING else None

    def members(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        objects = Objects.of(y)
        rows, classes = np.unique(np.c_[objects.row, objects.label], axis=0).T
        return rows, classes

    # Judging one row alone.

    def _pairs(self, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """The candidates' scores, (rows, candidates, objects) of the IoU within a class, and the objects that count."""
        candidates = self.decoding.candidates(out)
        classes = torch.from_numpy(self._classes(candidates.detach().cpu().numpy())).to(out.device)
        objects = y[:, 1:]
        overlaps = boxes.overlaps(candidates, objects) * (classes[..., None] == objects[:, None, :, boxes.CLASS])
        counts = (objects[..., boxes.CLASS] != NO_CLASS) & (objects[..., boxes.IGNORED] == 0)
        return candidates[..., SCORE] * (classes != NO_CLASS), overlaps, counts

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """The mean over the objects of minus the log of their best score times IoU, plus the surest spare boxes'."""
        scores, overlaps, counts = self._pairs(out, y)
        best = (scores[..., None] * overlaps).amax(1).clamp(0, 1)
        of_objects = (-(best + LEAST_SCORE).log() * counts).sum(1)
        spare = scores * (overlaps.amax(2) < TOUCHES) * y[:, :1, boxes.COMPLETE]
        of_spare = spare.topk(min(DRAWN, spare.shape[1])).values.square().sum(1)
        return (of_objects + of_spare) / counts.sum(1).clamp_min(1)

    def scores(self, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """By how many log odds the weakest object has vanished: none of its candidates is sure enough to be shown."""
        scores, overlaps, counts = self._pairs(out, y)
        logits = scores.logit(LEAST_SCORE)[..., None].where(overlaps >= OVERLAPS[0], -30)
        # The gradient lowers all of an object's candidates at once, or the next would take the place of the best.
        smooth = logits.logsumexp(1)
        best = (logits.amax(1).clamp_min(-10) - smooth).detach() + smooth
        vanished = (np.log(FOUND / (1 - FOUND)) - best).where(counts, -10).amax(1)
        return F.pad(vanished[:, None], (1, 0)), self.right(y)

    def seeds(self, evaluation: Evaluation, y: np.ndarray) -> np.ndarray:
        return matching.found_scores(evaluation.answer, evaluation.outputs, y.shape[1]).max(1) >= SURE

    def aims(self, y: np.ndarray, run: Callable[[], Tensor]) -> np.ndarray:
        """The objects that the model is sure of. The others are left out, and no box is spare."""
        if not len(y):
            return y
        observed = self.observe(run().cpu(), torch.from_numpy(y))
        scores = matching.found_scores(observed["answer"].numpy(), observed["outputs"].numpy(), y.shape[1] - 1)
        aims = y.copy()
        aims[:, 0, boxes.COMPLETE] = 0
        aims[:, 1:, boxes.CLASS][scores < SURE] = NO_CLASS
        return aims

    # For the causes.

    def _best_fits(self, evaluation: Evaluation, y: np.ndarray) -> tuple[Objects, np.ndarray]:
        """For each object the surest detection that fits it, whatever its class, or zeros."""
        objects = Objects.of(y)
        fits = np.zeros((len(objects), FIELDS))
        for row, detections in enumerate(evaluation.answer):
            own = objects.row == row
            overlaps = boxes.iou(detections, objects.boxes[own])
            fitting = overlaps >= OVERLAPS[0]
            best = fitting.argmax(0)
            fits[own] = detections[best] * fitting.any(0)[:, None]
            fits[own, SCORE] *= overlaps[best, np.arange(len(best))]
        return objects, fits

    def confusion(self, evaluation: Evaluation, y: np.ndarray) -> np.ndarray:
        objects, fits = self._best_fits(evaluation, y)
        sure = (fits[:, SCORE] >= FOUND / 2) & (fits[:, CLASS] >= 0)
        outputs = fits[sure, CLASS].astype(int)
        counts = np.zeros((len(self.classes.names), max(len(self.places), outputs.max(initial=0) + 1)))
        np.add.at(counts, (objects.label[sure], outputs), 1)
        return counts

    def blind_score(self, evaluation: Evaluation, y: np.ndarray) -> float:
        """The mean credit of the objects, if all classes were one."""
        alike = y.copy()
        alike[:, 1:, boxes.CLASS] = alike[:, 1:, boxes.CLASS].clip(max=0)
        one_class = np.zeros(evaluation.answer.shape[1], int)
        pairs = zip(evaluation.answer, alike, strict=True)
        matches = np.stack([matching.matched(detections, one_class, targets) for detections, targets in pairs])
        return float(matching.credits(evaluation.answer, matches, y.shape[1]).sum() / max(len(Objects.of(y)), 1))

    def unit_traits(self, y: np.ndarray) -> Arrays:
        objects = Objects.of(y)
        frames = y[objects.row, 0]
        sides = (objects.boxes[:, 2:] - objects.boxes[:, :2]) * frames[:, boxes.FILE_SIZE] / frames[:, 2:4]
        crowding = np.zeros(len(objects))
        for row in np.unique(objects.row):
            own = objects.boxes[objects.row == row]
            crowding[objects.row == row] = (boxes.iou(own, own) * (1 - np.eye(len(own)))).max(1)
        return {
            "size": np.sqrt(objects.area / frames[:, boxes.FILE_SIZE].prod(1)),
            "aspect": sides[:, 0].clip(1) / sides[:, 1].clip(1),
            "crowding": crowding,
        }

    def doubts(self, subject: Subject) -> Doubts:
        detections = subject.evaluation.answer
        matches = subject.evaluation.outputs
        return labels.doubts(detections, matches, self._classes(detections), subject.y, self.classes.names)

    def symptoms(self, evaluation: Evaluation, y: np.ndarray) -> list[str]:
        scores = evaluation.answer[..., SCORE]
        scores = scores[scores > 0]
        if not len(scores):
            return ["The model finds no box in any image."]
        if self.head.needs_nms or self.decoding.threshold or not HIGH_THRESHOLD <= scores.min() < 1:
            return []
        is_cut_off = (scores < scores.min() + 0.1).mean() >= 0.1 and not self.units(evaluation, y).passed.all()
        sentence = (
            f"No box has a score under {scores.min():.2f}, so the model seems to drop those itself. Published figures "
            "of AP count all boxes from a score of 0.01 or less."
        )
        return [sentence] if is_cut_off else []

    # Comparing two models.

    def disagreement(self, first: Evaluation, second: Evaluation, y: np.ndarray) -> np.ndarray:
        """They differ on an object that one is sure of, and the other does not show."""
        counts = np.zeros((2, len(y)))
        for row, pair in enumerate(zip(first.answer, second.answer, strict=True)):
            one, other = (detections[detections[:, SCORE] >= FOUND] for detections in pair)
            same = (boxes.iou(one, other) >= OVERLAPS[0]) & (one[:, None, CLASS] == other[:, CLASS])
            sure, other_sure = one[:, SCORE] >= SURE, other[:, SCORE] >= SURE
            counts[0, row] = (sure & ~same.any(1)).sum() + (other_sure & ~same.any(0)).sum()
            counts[1, row] = sure.sum() + (other_sure & ~same[sure].any(0)).sum()
        return counts

    # Telling the user.

    def summary(self, evaluation: Evaluation, y: np.ndarray) -> str:
        scored = self._scored(evaluation, y)
        passed = self.units(evaluation, y).passed
        return (
            f"AP is {scored.average():.1%} on {len(y):,} images, and {scored.average(slice(1)):.1%} at an IoU of 0.5. "
            f"The model finds {passed.sum():,} of the {len(passed):,} objects with a score of at least {FOUND}."
        )

    def texts(self, answers: np.ndarray, names: Sequence[str]) -> list[str]:
        """Targets and answers are told apart by their number of fields."""
        if answers.shape[2] == boxes.FIELDS:
            objects = Objects.of(answers)
            lists = [
                [self.classes.names[one] for one in objects.label[objects.row == row]] for row in range(len(answers))
            ]
        else:
            lists = [[self.output_name(int(one)) for one in row[row[:, SCORE] >= FOUND, CLASS]] for row in answers]
        counted = (
            [name if count == 1 else f"{count} {name}" for name, count in Counter(one).most_common()] for one in lists
        )
        return [", ".join(parts) or "no object" for parts in counted]

    def exhibits(self, subject: Subject) -> Arrays:
        scored = self._scored(subject.evaluation, subject.y)
        return {
            "error_names": np.array(list(ERRORS.values())),
            "errors": scored.errors(),
            "class_curves": np.nan_to_num(scored.precisions[0].T).astype(np.float16),
        }

    def draw_labels(self, picture: Image, targets: np.ndarray, scale: float) -> Image:
        objects = Objects.of(targets[None], with_ignored=True)
        names = [
            self.classes.names[label] + " (crowd)" * int(crowd)
            for label, crowd in zip(objects.label, objects.ignored, strict=True)
        ]
        return _with_boxes(picture, objects.boxes * scale, objects.label, names)

    def draw_answer(self, picture: Image, answer: np.ndarray, targets: np.ndarray, scale: float) -> Image:
        shown = answer[answer[:, SCORE] >= FOUND][:DRAWN][::-1]
        names = [f"{self.output_name(int(one[CLASS]))} {one[SCORE]:.2f}" for one in shown]
        return _with_boxes(picture, shown[:, :4] * scale, self._classes(shown), names)


def _with_boxes(picture: Image, corners: np.ndarray, classes: np.ndarray, names: Sequence[str]) -> Image:
    pen = ImageDraw.Draw(picture)
    limits = np.tile(picture.size, 2) - 1
    for box, label, name in zip(corners.clip(0, limits), classes.tolist(), names, strict=True):
        left, right = sorted(box[[0, 2]].tolist())
        top, bottom = sorted(box[[1, 3]].tolist())
        colour = GREY if label == NO_CLASS else colour_of(label)
        pen.rectangle((left, top, right, bottom), outline=colour, width=2)
        if right - left >= 24:
            tag(pen, (left, top), name, colour)
    return picture
