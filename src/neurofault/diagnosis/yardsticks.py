"""What a model should reach, by each of the ways to know that, and whether it stays far below."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from neurofault.core import Evaluation, Paired, Subject, Task

STANDARD_ERRORS = 1.64
FAR = 0.1  # of the score
# A healthy model is often this much better on its training rows than on others of the same kind.
FAR_BELOW_TRAINING = 0.25
LEAST_ROWS_FOR_CHANCE = 30


@dataclass(frozen=True)
class Level:
    """A score, and its standard error."""

    score: float
    error: float

    @classmethod
    def of(cls, task: Task, evaluation: Evaluation, y: np.ndarray) -> Level:
        return replace(cls.of_rows(task.row_scores(evaluation, y)), score=task.score(evaluation, y))

    @classmethod
    def of_rows(cls, scores: np.ndarray) -> Level:
        return cls(float(scores.mean()), float(scores.std() / math.sqrt(len(scores))))


@dataclass(frozen=True)
class Yardstick:
    """A score that the model should reach, as the `gap` by which the model stays below it."""

    gap: float
    error: float  # the standard error of the gap
    far: float  # the least gap that counts as far
    words: str  # they complete "Accuracy is 41%, ..."
    from_rows: bool = False  # the rows themselves show it, and not the user or the training data

    def moved(self, by: float) -> Yardstick:
        return replace(self, gap=self.gap + by)

    @property
    def sure_gap(self) -> float:
        return self.gap - STANDARD_ERRORS * self.error

    @property
    def is_far(self) -> bool:
        return self.gap >= self.far and self.sure_gap >= self.far / 2


def of_chance(subject: Subject) -> Yardstick | None:
    """Any model should be clearly better than chance. One that is not has everything to gain."""
    if not subject.near_chance or len(subject) < LEAST_ROWS_FOR_CHANCE:
        return None
    chance = subject.task.near_chance(subject.evaluation, subject.y)
    return Yardstick(1.0, 0.0, FAR, f"which is not clearly better than chance ({chance:.1%})", from_rows=True)


def of_probe(probe: Paired) -> Yardstick:
    words = f"and a linear probe on its hidden layers gets {100 * probe.gain:.0f} points more"
    return Yardstick(probe.gain, probe.error, FAR, words, from_rows=True)


def of_training(level: Level, on_train: Level, same_kind: bool) -> Yardstick:
    """`same_kind` says that the data's inputs cannot be told from the training data's."""
    error = math.hypot(level.error, on_train.error)
    words = f"against {on_train.score:.1%} on its training data"
    return Yardstick(on_train.score - level.score, error, FAR_BELOW_TRAINING if same_kind else FAR, words)


def of_expectation(level: Level, expected: float) -> Yardstick:
    """Half as many mistakes again are far below, and so are five points."""
    far = float(np.clip((1 - expected) / 2, 0.005, FAR / 2))
    return Yardstick(expected - level.score, level.error, far, f"and you expect {expected:.1%}")


def of_cure(gain: float, error: float) -> Yardstick:
    """What the model reaches with a cure that is no finding."""
    return Yardstick(gain, error, FAR, f"and a change that was tried gets {100 * gain:.0f} points more")
