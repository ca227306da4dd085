"""How far the answers of two versions lie apart, and whether that is more than rounding."""

from dataclasses import dataclass

import numpy as np

from neurofault.core.region_task import RegionTask
from neurofault.core.statistics import sign_test
from neurofault.diagnosis.differences.versions import Version
from neurofault.diagnosis.effect import Answers, Effect

# The most probability that rounding moves in one row.
FLOAT32_GAP = 2e-3
FLOAT16_GAP = 0.05
FLOAT32_ROUNDING = 1e-6  # A type of number with a larger epsilon is coarser than float32.

# Shares of the rows, beyond which 8 bits do more than round.
MOST_DISAGREEMENT = 0.05
MOST_ACCURACY_CHANGE = 0.01
SIGNIFICANCE = 0.01  # of the sign test for a change in accuracy


@dataclass(frozen=True)
class AnswerGaps:
    """Both arrays have one entry for each row. The counts are of rows, or of the objects or pixels in them."""

    differ: np.ndarray  # whether the two versions give different answers
    gaps: np.ndarray  # how far their outputs lie apart
    changed: int
    total: int
    noun: str = "inputs"

    @property
    def share(self) -> float:
        return self.changed / max(self.total, 1)


def answer_gaps(first: Version, second: Version) -> AnswerGaps:
    task = first.subject.task
    first_evaluation = first.subject.evaluation
    second_evaluation = second.subject.evaluation
    gaps = np.nan_to_num(task.gaps(first_evaluation, second_evaluation), nan=1, posinf=1)
    differ = task.differ(first_evaluation, second_evaluation, first.subject.y)
    if isinstance(task, RegionTask):
        changed, total = task.disagreement(first_evaluation, second_evaluation, first.subject.y).sum(1)
        return AnswerGaps(differ, gaps, int(changed), int(total), task.compared)
    return AnswerGaps(differ, gaps, int(differ.sum()), len(differ))


def exceeds_rounding(first: Version, second: Version, answers: AnswerGaps) -> bool:
    """Whether the two differ by more than the rounding of their numbers."""
    if first.quantized or second.quantized:
        return answers.share > MOST_DISAGREEMENT or _accuracy_changes(first, second)
    is_coarse = max(first.rounding, second.rounding) > FLOAT32_ROUNDING
    allowed_gap = FLOAT16_GAP if is_coarse else FLOAT32_GAP
    return bool(answers.gaps.max() > allowed_gap)


def _accuracy_changes(first: Version, second: Version) -> bool:
    """Whether either version is right in clearly more rows than the other."""
    if isinstance(first.subject.task, RegionTask):
        worse, better = sorted((first.subject, second.subject), key=lambda subject: subject.score)
        rows = np.arange(len(worse))
        effect = Effect.of(Answers.of(worse, rows), Answers.of(better, rows))
        return effect.matters and effect.p_value < SIGNIFICANCE
    first_right = first.subject.evaluation.passed
    second_right = second.subject.evaluation.passed
    only_first = int((first_right & ~second_right).sum())
    only_second = int((second_right & ~first_right).sum())
    fewer, more = sorted([only_first, only_second])
    is_large = more - fewer > MOST_ACCURACY_CHANGE * len(first_right)
    return is_large and sign_test(more, fewer) < SIGNIFICANCE
