"""Segmentation: the model returns a class for each pixel. A unit is a class in an image's mask.

The model's map is resized to each mask's own size, and judged there. What is kept of it is a coarse map, and the
counts of pixels that IoU is made of.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image as Pillow
from PIL import ImageDraw
from PIL.Image import Image
from torch import Tensor

from neurofault.core import Arrays, Data, Evaluation, Model, Reading, Subject, Units, masks
from neurofault.core.anatomy import Anatomy
from neurofault.core.annotations import has_ruler
from neurofault.core.region_task import NO_CLASS, Doubts
from neurofault.core.task import Head, Wording
from neurofault.tasks.regions.base import Regions
from neurofault.tasks.regions.colours import colour_of, tag
from neurofault.tasks.regions.numbering import Outputs
from neurofault.tasks.segmentation import labels
from neurofault.tasks.segmentation.heads import MapHead

SIDE = 96  # of the map that is kept of each answer
COMPARED_SIDE = 48  # at which masks are held against other images
AT_ONCE = 2**24  # scores that are resized together
FOUND = 0.5  # the IoU from which a class counts as found in an image
SURE = 0.7  # and that from which a search starts from it
LEAST_SHARE = 0.01  # of an image, that a class must cover to make the image wrong
NEAR_CHANCE = 0.07  # of the way from chance to a perfect score
DIFFERENT = 0.02  # of an image's pixels, on which two models must differ for their answers to count as different
SHARED, TRUE, GIVEN = range(3)  # the counts of pixels for each class


@dataclass(frozen=True, kw_only=True)
class Segmentation(Regions):
    head: MapHead

    name = "segmentation"
    metric = "mean IoU"
    outcomes = ("all classes found", "a class is missed", "a class is misplaced")
    unit_noun = "regions"
    compared = "sampled pixels"
    half_size = 0.25
    usual_resize = "squeeze"
    usual_side = 512
    labels_wanted = "a folder of images, and their masks with --masks"
    wording = Wording(
        heading="Mean IoU",
        nature="the model gives a class for each pixel",
        obstacle="the model gives masks",
        about_mistakes=f"A region is all of one class in one mask. It counts as found from an IoU of {FOUND}, and an "
        f"image as right if all regions that cover {LEAST_SHARE:.0%} of it are found.",
        kinds_of_mistake="The commonest kinds of mistake",
        wrong_outcome="Outcome",
    )

    # Making the task.

    @classmethod
    def decoder(cls, reading: Reading, data: Data, result: Any, x: Tensor) -> MapHead:
        height, width, _ = reading.space.shape
        return MapHead.of(reading.model, result, x, (height, width), has_ruler(data))

    @classmethod
    def of(cls, model: Model, head: Head) -> Segmentation:
        assert isinstance(head.decoder, MapHead)
        return cls(head.example.shape[1], head=head.decoder)

    def with_head(self, reading: Reading) -> Self:
        assert isinstance(reading.decoder, MapHead)
        return replace(self, head=reading.decoder, width=int(np.prod(reading.decoder.shape)))

    @property
    def shown_classes(self) -> Outputs:
        return Outputs(self.head.classes, by_id=True)

    def describe(self, anatomy: Anatomy) -> str:
        _, height, width = self.head.shape
        of_classes = f" for {self.head.classes} classes" if self.head.classes else ""
        size = "each image's size" if self.head.has_ruler else f"{height}x{width}"
        return f"a map of {self.head.values}{of_classes}, at {size}"

    def frames(self, y: np.ndarray) -> np.ndarray:
        return y[:, masks.FRAME]

    # From outputs to units, and from those to the score.

    def _resized(self, maps: Tensor, frame: Sequence[int], shape: Sequence[int]) -> Tensor:
        """One image's outputs, for the part of the canvas in `frame`, at this height and width."""
        left, top, width, height = frame

        def middles(start: int, length: int, count: int, side: int) -> Tensor:
            return 2 * (start + (torch.arange(count, device=maps.device) + 0.5) * length / count) / side - 1

        across = middles(left, width, shape[1], self.canvas[1])
        down = middles(top, height, shape[0], self.canvas[0])
        grid = torch.stack(torch.meshgrid(across, down, indexing="xy"), -1)[None]
        if self.head.values == "classes":
            return F.grid_sample(maps[None], grid, "nearest", "border", align_corners=False)[0, 0].nan_to_num(0).long()
        parts = maps.split(max(AT_ONCE // (shape[0] * shape[1]), 1))
        best = [F.grid_sample(part[None], grid, "bilinear", "border", align_corners=False)[0].max(0) for part in parts]
        outputs = torch.stack([one.indices + number * len(parts[0]) for number, one in enumerate(best)])
        return outputs.gather(0, torch.stack([one.values for one in best]).max(0, keepdim=True).indices)[0]

    def _counts(self, out: Tensor, y: Tensor) -> np.ndarray:
        """(rows, 3, classes): the pixels that are SHARED, TRUE and GIVEN."""
        counts = np.zeros((len(out), 3, len(self.classes.names)), np.int64)
        for row, maps, targets in zip(counts, self.head.maps(out.detach()), y, strict=True):
            truth = masks.mask_of(targets).cpu().numpy()
            given = self.places_of(self._resized(maps, targets[masks.FRAME].tolist(), truth.shape).cpu().numpy())
            given = given[truth != masks.IGNORED]
            truth = truth[truth != masks.IGNORED]
            for place, classes in enumerate((truth[truth == given], truth, given[given != NO_CLASS])):
                row[place] = np.bincount(classes, minlength=row.shape[1])
        return counts

    def answer(self, out: Tensor, outcome: Tensor) -> Tensor:
        whole = (0, 0, self.canvas[1], self.canvas[0])
        answers = [self._resized(maps, whole, (SIDE, SIDE)) for maps in self.head.maps(out.detach())]
        return torch.stack(answers).short() if answers else out.new_zeros(0, SIDE, SIDE).short()

    def observe(self, out: Tensor, y: Tensor) -> dict[str, Tensor]:
        counts = self._counts(out, y)
        margins = _margins(counts)
        worst = counts[np.arange(len(counts)), :, margins.argmax(1)]
        is_missed = worst[:, SHARED] < FOUND * worst[:, TRUE]
        outcome = np.where(margins.max(1) > 0, np.where(is_missed, 1, 2), 0)
        present = counts[:, TRUE] > 0
        loss = torch.tensor(((1 - _ious(counts)) * present).sum(1) / present.sum(1).clip(1))
        loss = loss.where(self.answered(out).cpu(), torch.nan)
        return self.observed(outcome, margins.max(1), answer=self.answer(out, y), loss=loss, outputs=counts)

    def units(self, evaluation: Evaluation, y: np.ndarray) -> Units:
        row, label = np.nonzero(evaluation.outputs[:, TRUE])
        iou = _ious(evaluation.outputs)[row, label]
        return Units(row, label, np.ones(len(row), bool), iou >= FOUND, 1 - iou, FOUND - iou, iou)

    def class_scores(self, evaluation: Evaluation, y: np.ndarray) -> np.ndarray:
        counts = evaluation.outputs.sum(0)
        return np.where(counts[TRUE] > 0, _ious(counts), np.nan)

    def score(self, evaluation: Evaluation, y: np.ndarray) -> float:
        scores = self.class_scores(evaluation, y)
        return float(np.nanmean(scores)) if np.isfinite(scores).any() else 0.0

    def near_chance(self, evaluation: Evaluation, y: np.ndarray) -> float | None:
        """By chance, every pixel gets the commonest class."""
        pixels = evaluation.outputs[:, TRUE].sum(0)
        if np.count_nonzero(pixels) < 2:
            return None
        chance = float(pixels.max() / pixels.sum() / np.count_nonzero(pixels))
        return chance if self.score(evaluation, y) <= chance + NEAR_CHANCE * (1 - chance) else None

    def members(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        present = np.zeros((len(y), len(self.classes.names) + 1), bool)  # the last serves the ignored pixels
        np.put_along_axis(present, masks.classes_of_runs(y), True, 1)
        rows, classes = np.nonzero(present[:, :-1])
        return rows, classes

    # Judging one row alone.

    def _log_probabilities(self, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """Of the data's classes, as (rows, classes, pixels), and each pixel's class. Both are at the map's own size."""
        logits = self.head.logits(out)
        truth = torch.stack([masks.on_canvas(targets, self.canvas, logits.shape[2:]) for targets in y]).flatten(1)
        places = torch.tensor(self.places, device=out.device)
        logits = logits.flatten(2).log_softmax(1)
        lacking = logits.new_full((len(out), logits.shape[2]), -30)
        classes = range(len(self.classes.names))
        return torch.stack(
            [logits[:, places == one].logsumexp(1) if one in self.places else lacking for one in classes], 1
        ), truth

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        """The mean cross-entropy of the pixels that are judged. A map of classes has only the loss of its IoU."""
        if self.head.values == "classes":
            return self.observe(out, y)["loss"].to(out)
        logs, truth = self._log_probabilities(out, y)
        return F.nll_loss(logs, truth, ignore_index=masks.IGNORED, reduction="none").sum(1) / (truth >= 0).sum(
            1
        ).clamp_min(1)

    def scores(self, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        """How far the IoU of the worst class lies under FOUND. The gradient is that of its pixels' loss."""
        margins = out.new_tensor(_margins(self._counts(out, y))).max(1)
        lost = 20 * margins.values
        if out.requires_grad and self.head.values != "classes":
            logs, truth = self._log_probabilities(out, y)
            own = truth == margins.indices[:, None]
            kept = logs[torch.arange(len(out)), margins.indices].exp().clamp(1e-6, 1 - 1e-6)
            smooth = -((-kept).log1p().neg() * own).sum(1) / own.sum(1).clamp_min(1)
            lost = lost + smooth - smooth.detach()
        return F.pad(lost[:, None], (1, 0)), self.right(y)

    def _sure(self, counts: np.ndarray) -> np.ndarray:
        """(rows, classes): those that are found well and cover enough, in images that have more than one."""
        is_large = counts[:, TRUE] >= LEAST_SHARE * counts[:, TRUE].sum(1, keepdims=True)
        sure = is_large & (_ious(counts) >= SURE)
        return sure & (sure.sum(1, keepdims=True) > 1)

    def seeds(self, evaluation: Evaluation, y: np.ndarray) -> np.ndarray:
        return self._sure(evaluation.outputs).sum(1) > 0

    def aims(self, y: np.ndarray, run: Callable[[], Tensor]) -> np.ndarray:
        """The classes that the model finds well. The pixels of the others are ignored."""
        if not len(y):
            return y
        sure = self._sure(self._counts(run().cpu(), torch.from_numpy(y)))
        classes = masks.classes_of_runs(y)
        kept = np.where(np.take_along_axis(sure, classes, 1), classes, masks.IGNORED)
        return np.c_[y[:, : masks.RUNS.start], masks.packed(y[:, masks.RUNS] // masks.CODES, kept)]

    # For the causes.

    def _truth(self, y: np.ndarray) -> np.ndarray:
        """The masks, in the form of the answers."""
        return np.stack([masks.on_canvas(targets, self.canvas, (SIDE, SIDE)).numpy() for targets in torch.tensor(y)])

    def confusion(self, evaluation: Evaluation, y: np.ndarray) -> np.ndarray:
        truth = self._truth(y)
        judged = (truth != masks.IGNORED) & (evaluation.answer >= 0)
        width = max(len(self.places), int(evaluation.answer.max()) + 1)
        cells = truth[judged] * width + evaluation.answer[judged]
        counts = np.bincount(cells, minlength=len(self.classes.names) * width).reshape(-1, width)
        return counts * 16 / SIDE**2  # a sixteenth of an image counts as one object

    def blind_score(self, evaluation: Evaluation, y: np.ndarray) -> float:
        """The mean over the classes of the IoU with the output that fits each best."""
        shared = self.confusion(evaluation, y)
        sizes = shared.sum(1, keepdims=True)
        ious = shared / (sizes + shared.sum(0) - shared).clip(1e-9)
        return float(ious.max(1)[sizes[:, 0] > 0].sum() / max(np.count_nonzero(sizes), 1))

    def unjudged(self, evaluation: Evaluation, y: np.ndarray, places: Sequence[int]) -> list[int]:
        """The classes that the model has no output for, and mere borders that it never gives."""
        truth = self._truth(y)
        confusion = self.confusion(evaluation, y)
        given = {place for place, pixels in zip(places, confusion.sum(0), strict=False) if pixels}
        found = []
        for label in np.flatnonzero(confusion.sum(1)).tolist():
            marks = truth[(truth == label).any((1, 2))] == label
            in_patches = sum((mark & masks.in_patches(mark.astype(np.uint8), SIDE // 10)).sum() for mark in marks)
            is_border = len(marks) >= len(y) / 2 and in_patches < marks.sum() / 3
            if label not in places or (label not in given and is_border):
                found.append(label)
        return found

    def unit_traits(self, y: np.ndarray) -> Arrays:
        """Its aspect is that of the box around a region, and its crowding the share of the other classes' pixels."""
        traits = []
        for targets in torch.tensor(y):
            mask = masks.mask_of(targets).numpy()
            sizes = np.bincount(mask[mask != masks.IGNORED])
            for label in np.flatnonzero(sizes):
                down, across = ((mask == label).any(axis).sum() for axis in (1, 0))
                others = sizes.sum() - sizes[label] - (sizes.max() if sizes.argmax() != label else 0)
                traits.append((np.sqrt(sizes[label] / mask.size), across / down, others / mask.size))
        _, classes = self.members(y)
        is_background = classes == np.bincount(classes, minlength=1).argmax()
        size, aspect, crowding = np.where(is_background, np.nan, np.reshape(traits, (-1, 3)).T)
        return {"size": size, "aspect": aspect, "crowding": crowding}

    def doubts(self, subject: Subject) -> Doubts:
        frames = self.frames(subject.y)
        maps = (self._truth(subject.y), self.places_of(subject.evaluation.answer))
        truth, answers = (labels.cut_to_frames(one, frames, self.canvas, COMPARED_SIDE) for one in maps)
        files = [subject.data.paths[place].name for place in subject.index]
        return labels.doubts(truth, answers, files)

    # Comparing two models.

    def disagreement(self, first: Evaluation, second: Evaluation, y: np.ndarray) -> np.ndarray:
        one, other = (labels.cut_to_frames(each.answer, self.frames(y), self.canvas, SIDE) for each in (first, second))
        return np.stack([(one != other).sum((1, 2)), np.full(len(y), SIDE**2)])

    def differ(self, first: Evaluation, second: Evaluation, y: np.ndarray) -> np.ndarray:
        changed, total = self.disagreement(first, second, y)
        return changed > DIFFERENT * total

    def gaps(self, first: Evaluation, second: Evaluation) -> np.ndarray:
        return (first.answer != second.answer).mean((1, 2))

    # Telling the user.

    def summary(self, evaluation: Evaluation, y: np.ndarray) -> str:
        counts = evaluation.outputs.sum(0)
        return (
            f"Mean IoU is {self.score(evaluation, y):.1%} on {len(y):,} images, over the "
            f"{np.count_nonzero(counts[TRUE]):,} classes in their masks. "
            f"{counts[SHARED].sum() / max(counts[TRUE].sum(), 1):.1%} of the pixels are right."
        )

    def texts(self, answers: np.ndarray, names: Sequence[str]) -> list[str]:
        """The classes that cover some of an image, the largest first. Targets have one axis fewer than answers."""
        are_targets = answers.ndim == 2
        texts = []
        for one in self._truth(answers) if are_targets and len(answers) else answers:
            numbers, sizes = np.unique(one[one >= 0], return_counts=True)
            shown = [int(numbers[place]) for place in np.argsort(-sizes) if sizes[place] >= LEAST_SHARE * sizes.sum()]
            texts.append(", ".join(self.classes.names[n] if are_targets else self.output_name(n) for n in shown))
        return texts

    def draw_labels(self, picture: Image, targets: np.ndarray, scale: float) -> Image:
        classes = masks.on_canvas(torch.tensor(targets), self.canvas, picture.size[::-1]).numpy()
        return self._tinted(
            picture, classes, dict(enumerate(self.classes.names)), self.frames(targets[None])[0] * scale
        )

    def draw_answer(self, picture: Image, answer: np.ndarray, targets: np.ndarray, scale: float) -> Image:
        outputs = np.asarray(Pillow.fromarray(answer.astype(np.int32)).resize(picture.size, Pillow.Resampling.NEAREST))
        places = self.places_of(outputs)
        count = len(self.classes.names)
        classes = np.where(places == NO_CLASS, count + outputs, places)
        names = {count + number: self.output_name(number) for number in np.unique(outputs).tolist()}
        return self._tinted(
            picture, classes, names | dict(enumerate(self.classes.names)), self.frames(targets[None])[0] * scale
        )

    def _tinted(self, picture: Image, classes: np.ndarray, names: dict[int, str], frame: np.ndarray) -> Image:
        """The background, and what is not judged, keep their own colours."""
        from scipy.ndimage import distance_transform_edt

        pixels = np.array(picture)
        left, top, width, height = frame.round().astype(int)
        tags = []
        for label in np.unique(classes).tolist():
            if label < 0 or names[label].casefold() in ("background", "0"):
                continue
            pixels[classes == label] = 0.45 * pixels[classes == label] + 0.55 * np.array(colour_of(label))
            region = classes[top : top + height, left : left + width] == label
            if region.mean() >= LEAST_SHARE:
                down, across = np.unravel_index(
                    distance_transform_edt(np.pad(region, 1)).argmax(), np.add(region.shape, 2)
                )
                tags.append(((left + max(across - 12, 0), top + max(down - 6, 0)), names[label], colour_of(label)))
        tinted = Pillow.fromarray(pixels)
        for place, name, colour in tags:
            tag(ImageDraw.Draw(tinted), place, name, colour)
        return tinted


def _ious(counts: np.ndarray) -> np.ndarray:
    shared, true, given = np.moveaxis(counts, -2, 0)
    return shared / (true + given - shared).clip(1)


def _margins(counts: np.ndarray) -> np.ndarray:
    """(rows, classes): how far each IoU lies under FOUND. It is -1 for a class that covers too little to count."""
    counted = counts[:, TRUE] >= np.maximum(LEAST_SHARE * counts[:, TRUE].sum(1, keepdims=True), 1)
    return np.where(counted, FOUND - _ious(counts), -1)
