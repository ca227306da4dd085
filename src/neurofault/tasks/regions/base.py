"""The part of the protocol of a task that boxes and masks answer in the same way."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Arrays, Data, Evaluation, Guess, Model, Reading, Subject
from neurofault.core.anatomy import Anatomy
from neurofault.core.annotations import Annotations, has_ruler
from neurofault.core.errors import InputError
from neurofault.core.region_task import NO_CLASS, UNNAMED, Numbering, RegionTask
from neurofault.core.sketches import narrowed
from neurofault.core.task import Rejudged, Targets
from neurofault.tasks.regions.numbering import Outputs, numbered, usual_numberings

MOST_SAMPLED = 2**19
FEATURES = 2048
ROUNDING_SCALE = 20  # of the scores of a search, in which a lead must show


@dataclass(frozen=True, kw_only=True)
class Regions(RegionTask):
    canvas: tuple[int, int] = (0, 0)  # height and width
    guess: Guess | None = field(default=None, compare=False)  # on the classes

    labels_wanted = ""  # completes "Give ..."

    @property
    @abstractmethod
    def shown_classes(self) -> Outputs: ...

    @abstractmethod
    def with_head(self, reading: Reading) -> Self:
        """With the reading's decoder and options."""

    @classmethod
    def suggested_by(cls, model: Model, data: Data, out: Tensor | None) -> bool:
        return data.annotations is not None and data.annotations.task == cls.name

    @classmethod
    def prepared(cls, model: Model) -> Model:
        """A file that takes bytes gets the pixels as they are. Transformers and Ultralytics name their classes."""
        names = getattr(getattr(model.module, "config", None), "id2label", getattr(model.module, "names", None))
        if model.classes is None and isinstance(names, dict) and names.get(0) not in (None, "LABEL_0", "0"):
            model = replace(model, classes=[str(names.get(number, UNNAMED)) for number in range(max(names) + 1)])
        is_scaled = any(option is not None for option in (model.bounds, model.mean, model.std))
        return model if is_scaled else replace(model, bounds=model.preprocessor.bounds)

    @classmethod
    def require_labels(cls, data: Data) -> None:
        cls.annotations_of(data)

    @classmethod
    def annotations_of(cls, data: Data) -> Annotations:
        if data.annotations is None or data.annotations.task != cls.name:
            raise InputError(f"The task is {cls.name}, and the data has no labels for that. Give {cls.labels_wanted}.")
        return data.annotations

    def with_options(self, reading: Reading, data: Data) -> Self:
        task = self.with_head(reading)
        classes = self.annotations_of(data).classes
        places, own_names, guess = numbered(reading.model.classes, task.shown_classes, classes)
        names = [*own_names, *[""] * len(places)]
        output_names = tuple(
            classes.names[place] if place != NO_CLASS else name.strip(UNNAMED) or f"class {number}"
            for number, (place, name) in enumerate(zip(places, names, strict=False))
        )
        height, width, _ = reading.space.shape
        return replace(
            task, classes=classes, places=places, output_names=output_names, canvas=(height, width), guess=guess
        )

    def targets(self, data: Data, model: Model) -> Targets:
        canvases: Any = data.x
        y = self.annotations_of(data).targets(canvases, len(data))
        return Targets(y, (*self.outcomes, *self.classes.names), (self.guess,) if self.guess else ())

    @property
    def output_count(self) -> int | None:
        return self.shown_classes.count

    def numberings(self) -> list[Numbering]:
        return list(usual_numberings(self.output_count, self.classes))

    def places_of(self, outputs: np.ndarray) -> np.ndarray:
        """The data's classes that these numbers of outputs stand for."""
        known = (outputs >= 0) & (outputs < len(self.places))
        return np.array([*self.places, NO_CLASS])[np.where(known, outputs, -1).astype(int)]

    def row_scores(self, evaluation: Evaluation, y: np.ndarray) -> np.ndarray:
        units = self.units(evaluation, y)
        assert units.credit is not None
        return units.by_row(units.credit, len(y))

    def observed(self, outcome: np.ndarray, margin: np.ndarray, **others: Any) -> dict[str, Tensor]:
        """The arrays of an `Evaluation`."""
        none = np.zeros((len(outcome), 0), np.float32)
        arrays = {"label": np.zeros_like(outcome), "predicted": outcome, "margin": margin, "top": none, "scores": none}
        return {name: torch.as_tensor(values) for name, values in (arrays | others).items()}

    # A search has one way to fail: a unit that was surely right is lost.

    @property
    def count(self) -> int:
        return 2

    def magnitude(self, out: Tensor) -> Tensor:
        return out.new_full((len(out),), ROUNDING_SCALE)

    def filed_under(self, answers: np.ndarray, y: np.ndarray) -> np.ndarray:
        return np.ones(len(y), int)

    def changeable(self, y: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
        """The padding is no part of an image."""
        marks = np.zeros((len(y), *shape[:2], 1), bool)
        for row, (left, top, width, height) in zip(marks, self.frames(y).astype(int), strict=True):
            row[top : top + height, left : left + width] = True
        return marks

    # Classes.

    def class_names(self, names: Sequence[str]) -> Sequence[str]:
        return names[len(self.outcomes) :]

    def written(self, subject: Subject) -> list[str]:
        return self.classes.written

    def missing_classes(self, subject: Subject) -> np.ndarray:
        """Few data sets of this kind have all classes, so none is missed."""
        return np.zeros(0, int)

    def spread(self, y: np.ndarray) -> np.ndarray:
        return np.random.default_rng(0).permutation(len(y))

    def distances(self, parts: Sequence[np.ndarray], y: np.ndarray) -> np.ndarray:
        """Two images count as labelled differently if they share no class."""
        present = [set(self.members(part)[1].tolist()) for part in parts]
        return np.array([[float(bool(one or other) and not one & other) for other in present] for one in present])

    # Comparing two models.

    def differ(self, first: Evaluation, second: Evaluation, y: np.ndarray) -> np.ndarray:
        return self.disagreement(first, second, y)[0] > 0

    def gaps(self, first: Evaluation, second: Evaluation) -> np.ndarray:
        return abs(first.loss - second.loss) / np.maximum(first.loss + second.loss, 1e-6)

    def features(self, prediction: Tensor, anatomy: Anatomy) -> Tensor:
        """`diff` keeps them for every layer and row, so they are a projection of a sample of the outputs."""
        return narrowed(prediction[:, :: prediction.shape[1] // MOST_SAMPLED + 1], FEATURES)[0]

    def record(self, subject: Subject) -> Arrays:
        units = subject.units
        assert units.credit is not None
        return {
            "score": np.array(subject.score),
            "class_scores": self.class_scores(subject.evaluation, subject.y),
            "unit_row": units.row,
            "unit_label": units.label,
            "unit_passed": units.passed,
            "unit_credit": units.credit,
        }

    def require_comparable(self, recorded: Arrays, subject: Subject, baseline: str) -> None:
        """The baseline keeps no boxes or masks of its own, which could be judged by other labels."""
        units = subject.units
        same_rows = np.array_equal(recorded["rows"], subject.index)
        if not (same_rows and np.array_equal(recorded["unit_row"], units.row)) or any(
            recorded["unit_label"] != units.label
        ):
            raise InputError(
                f"The baseline {baseline} has other {'labels' if same_rows else 'images'}, and {self.metric} depends "
                "on them all. Give the same data, or make a new baseline with the earlier model on this data."
            )

    def rejudged(self, recorded: Arrays, then: np.ndarray, subject: Subject, now: np.ndarray) -> Rejudged:
        of_shared = np.isin(recorded["unit_row"], then)
        classes = np.arange(len(self.classes.names))
        return Rejudged(recorded["passed"][then], recorded["unit_passed"][of_shared], np.zeros(len(now), bool), classes)

    # Telling the user.

    def sole_answer(self, subject: Subject) -> str | None:
        return None

    def advice_near_chance(self, subject: Subject) -> str:
        return f"Check {subject.modality.feeding_options} and --classes, or let `neurofault diagnose` find them."

    def cells(self, answers: np.ndarray, names: Sequence[str]) -> list[object]:
        return list(self.texts(answers, names))

    def predictions(self, subject: Subject) -> Arrays:
        evaluation = subject.evaluation
        return {
            "label": np.array(self.texts(subject.y, subject.names)),
            "predicted": np.array(self.texts(evaluation.answer, subject.names)),
            "confidence": np.full(len(subject), np.nan),
            "loss": evaluation.loss,
            "outcome": np.array(self.outcomes)[evaluation.predicted],
            "score": self.row_scores(evaluation, subject.y),
        }

    def suite_description(self, subject: Subject) -> Arrays:
        data = subject.data
        arrays = {
            "task": np.array(self.name),
            "classes": np.array(self.classes.names),
            "ruler": np.array(has_ruler(data)),
        }
        if self.classes.ids:
            arrays["class_ids"] = np.array(self.classes.ids)
        if self.classes.first_id is not None:
            arrays["first_id"] = np.array(self.classes.first_id)
        return arrays
