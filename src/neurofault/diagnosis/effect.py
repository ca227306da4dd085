"""What a change does to a model, unit by unit: to its answers, and to a loss that its confidence cannot move."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np

from neurofault.core import Evaluation, Paired, Subject, Units
from neurofault.core.evaluation import FIELDS
from neurofault.core.paired import PairedScores
from neurofault.core.statistics import design_effect, mean_test

# Of the two losses. The smooth one tells of the many units that a fault only brings nearer to being wrong. The sharp
# one tells of a fault that moves the boundary through the hard units, and leaves the others as they are.
SMOOTH = 4
SHARP = 32
# A gain matters if it reaches so many points of the units, or else such a share of what there is to gain. Healthy
# models gain a point or so from a lucky crop or from fresh statistics.
LEAST_GAIN = 0.02
LEAST_SHARE = 0.2
LEAST_ROWS_GAINED = 2.5  # however few the mistakes are
LOSS_PER_MISTAKE = 0.6  # the smooth loss must fall by this share of those figures, as right units have some too
LEAST_RECALL_GAIN = 0.15  # for a cure of one class


@dataclass(frozen=True)
class Answers:
    """A model's answers on some rows of a subject."""

    subject: Subject
    rows: np.ndarray
    evaluation: Evaluation

    @classmethod
    def of(cls, subject: Subject, rows: np.ndarray) -> Answers:
        return cls(subject, rows, subject.evaluate(rows))

    @property
    def units(self) -> Units:
        return self.subject.task.units(self.evaluation, self.subject.y[self.rows])

    def joined(self, other: Answers) -> Answers:
        arrays = [np.concatenate([getattr(self.evaluation, name), getattr(other.evaluation, name)]) for name in FIELDS]
        return Answers(self.subject, np.r_[self.rows, other.rows], Evaluation(*arrays))


@dataclass(frozen=True)
class Effect:
    """`mistakes` and both losses are (2, rows): the mean over each row's units, without the change and with it."""

    answers: Paired
    mistakes: np.ndarray
    smooth_losses: np.ndarray
    sharp_losses: np.ndarray
    recall: Paired | None  # of the class that the change is meant for

    @classmethod
    def of(cls, without: Answers, changed: Answers, for_class: int | None = None) -> Effect:
        subject = without.subject
        rows = without.rows
        before = without.units
        after = changed.units
        if before.credit is not None:
            return cls._of_credit(without, changed)
        sizes = np.bincount(before.row, minlength=len(rows))

        def by_row(values: np.ndarray) -> np.ndarray:
            return np.bincount(before.row, values, len(rows)) / sizes

        recall = None
        if for_class is not None:
            own = before.member & (before.label == for_class)
            recall = Paired.of(subject, rows[before.row[own]], before.passed[own], after.passed[own])
        return cls(
            answers=Paired.of(subject, rows, without.evaluation.passed, changed.evaluation.passed),
            mistakes=np.stack([by_row(~before.passed), by_row(~after.passed)]),
            smooth_losses=np.stack([by_row(scale_free_loss(units, SMOOTH)) for units in (before, after)]),
            sharp_losses=np.stack([by_row(scale_free_loss(units, SHARP)) for units in (before, after)]),
            recall=recall,
        )

    @classmethod
    def _of_credit(cls, without: Answers, changed: Answers) -> Effect:
        """Where a unit can be partly right, what it lacks is both its mistake and its loss."""
        subject = without.subject
        rows = without.rows
        both = (without, changed)
        credit = np.stack([one.subject.task.row_scores(one.evaluation, one.subject.y[rows]) for one in both])
        before, after = (one.subject.task.score(one.evaluation, one.subject.y[rows]) for one in both)
        paired = Paired.of(subject, rows, without.evaluation.passed, changed.evaluation.passed)
        answers = PairedScores(**vars(paired), scores=(before, after), row_gains=credit[1] - credit[0])
        return cls(answers, 1 - credit, 1 - credit, 1 - credit, recall=None)

    @property
    def gain(self) -> float:
        """The share of the units that is put right, less the share that is put wrong."""
        return float(self.mistakes[0].mean() - self.mistakes[1].mean())

    @property
    def loss_gain(self) -> float:
        return float(self.smooth_losses[0].mean() - self.smooth_losses[1].mean())

    @property
    def p_value(self) -> float:
        """The chance of so large a gain from a change that does no good. Groups count as what they are worth."""
        if self.recall is not None:
            return self.recall.p_value if len(self.recall) else 1.0
        gains = [before - after for before, after in (self.smooth_losses, self.sharp_losses)]
        return min(mean_test(gain, design_effect(gain, self.answers.groups)) for gain in gains)

    @property
    def lowers_loss(self) -> bool:
        """Whether one of the losses falls by enough to matter."""
        before, after = self.smooth_losses.mean(1)
        sharp_before, sharp_after = self.sharp_losses.mean(1)
        return before - after >= LOSS_PER_MISTAKE * _least(before) or sharp_before - sharp_after >= _least(sharp_before)

    @property
    def matters(self) -> bool:
        """Whether enough answers are put right. A change that only makes the model surer does not matter."""
        if self.recall is not None:
            return len(self.recall) > 0 and self.recall.gain >= LEAST_RECALL_GAIN and self.gain > 0
        if isinstance(self.answers, PairedScores):  # a mean over classes hides a fault in a few common ones
            least = _least(self.mistakes[0].mean())
            return self.gain > least and self.answers.gain > (least if self.gain < 3 * LEAST_GAIN else 0)
        is_more_than_a_few = self.gain * self.mistakes.shape[1] >= LEAST_ROWS_GAINED
        return self.lowers_loss and is_more_than_a_few and self.gain >= _least(self.mistakes[0].mean())


def _least(to_gain: float) -> float:
    return min(LEAST_GAIN, LEAST_SHARE * to_gain)


def scale_free_loss(units: Units, sharpness: float) -> np.ndarray:
    """A smooth count of mistakes: near 0 for a unit that is surely right, and near 1 for one that is surely wrong.

    Margins are measured by the model's own median margin, so multiplying its logits changes nothing.
    """
    from scipy.special import expit

    margin = np.nan_to_num(units.margin.astype(float), nan=1e30, posinf=1e30, neginf=-1e30)
    usual = max(float(np.median(abs(margin))), 1e-30)
    is_lost_tie = (margin == 0) & ~units.passed
    return np.where(is_lost_tie, 1, expit(sharpness * margin / usual))
