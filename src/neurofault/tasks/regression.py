"""Regression: the model gives numbers, and an answer is right if all are within --tolerance of their targets."""

from __future__ import annotations

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from neurofault.core import Arrays, Data, Evaluation, Model, Need, Reading, Subject, Task, all_labels
from neurofault.core.anatomy import Anatomy
from neurofault.core.errors import InputError, counted
from neurofault.core.evaluation import hardly_above
from neurofault.core.objective import SQUARED_ERROR, Marks, Objective
from neurofault.core.target_scale import TargetScale
from neurofault.core.task import Head, Rejudged, Targets, Wording

LEAST_TARGETS = 20  # Fewer rows miss a quarter of the range by chance.
PLOTTED = 500  # rows in the report's plot of answers against targets


@dataclass(frozen=True)
class Regression(Task):
    """An answer is within the tolerance, too high or too low. A wrong outcome's score is the error beyond it."""

    tolerance: float
    target_scale: TargetScale = field(default_factory=TargetScale)

    name = "regression"
    flag = "--tolerance"
    offers = frozenset({Need.QUANTITIES, Need.LONE_ROWS, Need.ONE_ANSWER})
    wording = Wording(
        heading="Within tolerance",
        nature="--tolerance makes this a regression",
        obstacle="that test is not available for a regression",
        about_mistakes="An answer counts as wrong when it is more than {tolerance:.4g} from its target.",
        kinds_of_mistake="The largest errors",
        wrong_outcome="Error",
    )

    @classmethod
    def asked_by(cls, model: Model) -> bool:
        return model.tolerance is not None

    @classmethod
    def prepared(cls, model: Model) -> Model:
        if model.tolerance is None:
            raise InputError("A regression needs --tolerance, the largest error that still counts as right. Give it.")
        return model

    @classmethod
    def of(cls, model: Model, head: Head) -> Regression:
        assert model.tolerance is not None
        width = head.example.shape[1]
        return cls(width, model.tolerance, TargetScale.of(model, width))

    def with_options(self, reading: Reading, data: Data) -> Regression:
        return replace(self, target_scale=TargetScale.of(reading.model, self.width))

    def outputs(self, raw: Tensor) -> Tensor:
        return self.target_scale.answers(raw)

    def targets(self, data: Data, model: Model) -> Targets:
        y = data.y
        if y.dtype.kind == "U":  # a table keeps numbers as text if it writes one of them in two ways
            y = np.strings.replace(y, ",", ".")
        try:
            y = y.astype(np.float32).reshape(len(data), -1)
        except ValueError:
            raise InputError("--tolerance asks for regression, but the labels are not numbers. Leave it out.") from None
        if y.shape[1] != self.width or not np.isfinite(y).all():
            raise InputError(
                f"The model has {self.width} outputs, so each row needs {self.width} finite targets. Check the labels."
            )
        return Targets(y, ("within tolerance", "too high", "too low"))

    def describe(self, anatomy: Anatomy) -> str:
        return f"regression of {counted(self.width, 'value')}"

    @property
    def count(self) -> int:
        return 3

    @property
    def scale(self) -> float:
        return self.tolerance

    def scores(self, out: Tensor, y: Tensor) -> tuple[Tensor, Tensor]:
        error = out - y
        beyond = torch.stack([error.amax(1), -error.amin(1)], 1) - self.tolerance
        return F.pad(beyond, (1, 0)), self.right(y)

    def loss(self, out: Tensor, y: Tensor) -> Tensor:
        return (out - y).square().mean(-1)

    def summary(self, evaluation: Evaluation, y: np.ndarray) -> str:
        error = np.abs(evaluation.answer - y).mean()
        rule = f"An answer counts as right within {self.tolerance:,.6g} of its target"
        return f"{super().summary(evaluation, y)} {rule}, and the mean absolute error is {error:,.6g}."

    def near_chance(self, evaluation: Evaluation, y: np.ndarray) -> float | None:
        """Chance gives every row the median target."""
        variance = float(y.var(0).mean())
        if not variance:
            return None
        by_chance = float(self._near(np.median(y, 0), y).mean())
        explained = 1 - float(evaluation.loss.mean()) / variance
        return by_chance if hardly_above(explained, 0) and hardly_above(evaluation.accuracy, by_chance) else None

    @property
    def objective(self) -> Objective:
        return Objective(self.width, "", SQUARED_ERROR, "values")

    def marks(self, out: Tensor, y: np.ndarray, probabilities: bool) -> Marks:
        """The skill is the share of the variance that is explained, since a narrow tolerance fails a good model too."""
        values = self.outputs(out).nan_to_num(1e30, 1e30, -1e30).double().numpy()
        unexplained = float(np.square(values - y).mean()) / max(float(y.var(0).mean()), 1e-30)
        return Marks(self._near(values, y), max(1 - unexplained, 0))

    def is_even(self, subject: Subject) -> bool:
        """Not if the rows leave out part of the range of the file's targets, as --limit on sorted rows does."""
        if len(subject) < LEAST_TARGETS:
            return True
        everyone = all_labels(subject.data).astype(np.float32).reshape(-1, self.width)
        low, high = np.quantile(everyone, [0.25, 0.75], axis=0)
        return not ((subject.y.min(0) > low).any() or (subject.y.max(0) < high).any())

    def blind_spot(self, subject: Subject) -> str | None:
        if self.is_even(subject):
            return None
        return "the rows cover only part of the targets' range, so harm elsewhere could not be seen. Leave out --limit"

    def differ(self, first: Evaluation, second: Evaluation, y: np.ndarray) -> np.ndarray:
        """The values lie more than the tolerance apart, or only one of them is within it of the target."""
        one_is_right = self._near(first.answer, y) != self._near(second.answer, y)
        return ~self._near(first.answer, second.answer) | one_is_right

    def _near(self, values: np.ndarray, others: np.ndarray) -> np.ndarray:
        with np.errstate(invalid="ignore"):  # infinity less infinity
            return abs(values - others).max(1) <= self.tolerance

    def gaps(self, first: Evaluation, second: Evaluation) -> np.ndarray:
        return abs(first.answer - second.answer).max(1) / (10 * self.tolerance or 1)

    def record(self, subject: Subject) -> Arrays:
        return {"answer": subject.evaluation.answer, "tolerance": np.array(self.tolerance)}

    def require_comparable(self, recorded: Arrays, subject: Subject, baseline: str) -> None:
        tolerance = float(recorded.get("tolerance", self.tolerance))
        if not math.isclose(tolerance, self.tolerance):
            raise InputError(
                f"The baseline {baseline} was judged with another tolerance. Give --tolerance {tolerance:g}."
            )

    def rejudged(self, recorded: Arrays, then: np.ndarray, subject: Subject, now: np.ndarray) -> Rejudged:
        y = subject.y[now]
        relabelled = (recorded["label"][then] != y).any(1)
        right = self._near(recorded["answer"][then], y) if "answer" in recorded else True
        passed = np.where(relabelled, right, recorded["passed"][then])
        return Rejudged(passed, passed, relabelled, np.zeros(1, int))

    def texts(self, answers: np.ndarray, names: Sequence[str]) -> list[str]:
        texts = [", ".join(f"{value:.4g}" for value in row[:3]) for row in answers]
        return [f"{text}, …" for text in texts] if self.width > 3 else texts

    def predictions(self, subject: Subject) -> Arrays:
        """Of several outputs, the one that is furthest off is given."""
        evaluation = subject.evaluation
        rows = np.arange(len(subject))
        output = abs(evaluation.answer - subject.y).argmax(1)
        return {
            "label": subject.y[rows, output],
            "predicted": evaluation.answer[rows, output],
            "confidence": np.full(len(rows), np.nan),
            "loss": evaluation.loss,
        }

    def exhibits(self, subject: Subject) -> Arrays:
        return {"fit": np.stack([subject.y[:PLOTTED, 0], subject.evaluation.answer[:PLOTTED, 0]], 1)}
