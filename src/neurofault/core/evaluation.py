"""A model's answers on rows of data. They are worked out once, and never changed."""

from __future__ import annotations

from dataclasses import dataclass, fields
from functools import cached_property
from typing import Protocol

import numpy as np

KEPT = 16  # scores per row, so that memory does not grow with rows times classes
NEAR_CHANCE = 0.15  # a score is near chance up to this share of the way from chance to a perfect score
CALIBRATION_ROWS = 5000  # the most rows that the temperature is fitted on


@dataclass(frozen=True)
class Evaluation:
    """Every array has one entry per row. `label` and `predicted` are outcomes of the task."""

    label: np.ndarray
    predicted: np.ndarray
    answer: np.ndarray  # in the form of the targets
    margin: np.ndarray  # above 0 where the model is wrong
    loss: np.ndarray
    top: np.ndarray  # (rows, KEPT at most): the outcomes with the highest scores, best first
    scores: np.ndarray  # the scores of the outcomes in `top`
    outputs: np.ndarray  # (rows, outputs) where the task needs them later, and else (rows, 0)

    @property
    def passed(self) -> np.ndarray:
        return self.label == self.predicted

    @property
    def accuracy(self) -> float:
        """The share of the rows that are right."""
        return float(self.passed.mean())

    @property
    def confidence(self) -> np.ndarray:
        """The probability that a classifier gives its own answer."""
        return np.exp(np.maximum(self.margin, 0) - self.loss).clip(0, 1)

    @cached_property
    def temperature(self) -> float:
        """The divisor of the scores, from 1/900 to 30, at which the model is as sure as it is right."""
        grid = 30 ** (np.arange(-58, 30) / 29)
        losses = np.logaddexp(0, self.margin[:CALIBRATION_ROWS, None] / grid).sum(0)
        return float(grid[losses.argmin()])

    def same_outcome(self, other: Evaluation) -> np.ndarray:
        """(rows, our scores, its scores): marks the pairs of scores that are for the same outcome.

        Each evaluation keeps only a row's best scores, in its own order.
        """
        return self.top[:, :, None] == other.top[:, None]

    def __getitem__(self, rows: np.ndarray) -> Evaluation:
        return Evaluation(*(getattr(self, name)[rows] for name in FIELDS))


class Answered(Protocol):
    """The evaluation of any rows. Unlike an `Evaluation`, it may run them only when they are asked for."""

    def __getitem__(self, rows: np.ndarray, /) -> Evaluation: ...


@dataclass(frozen=True)
class Part:
    """The evaluation of some `rows` of a whole, numbered anew. It runs none of them until they are asked for."""

    whole: Answered
    rows: np.ndarray

    def __getitem__(self, rows: np.ndarray) -> Evaluation:
        return self.whole[self.rows[rows]]


def part_of(whole: Answered, rows: np.ndarray) -> Answered:
    return whole[rows] if isinstance(whole, Evaluation) else Part(whole, rows)


FIELDS = tuple(item.name for item in fields(Evaluation))


def chance(label: np.ndarray, count: int) -> float:
    """The accuracy of always giving the commonest class; for data of one class, that of guessing among `count`."""
    share = float(np.bincount(label).max() / len(label))
    return share if share < 1 else 1 / count


def near_chance(label: np.ndarray, passed: np.ndarray, count: int) -> bool:
    """Whether accuracy is hardly above chance, and so is the mean of the classes' own accuracies."""
    sizes = np.bincount(label)
    right = np.bincount(label, passed)
    recalls = right[sizes > 0] / sizes[sizes > 0]
    return hardly_above(passed.mean(), chance(label, count)) and hardly_above(recalls.mean(), 1 / len(recalls))


def hardly_above(score: float, by_chance: float) -> bool:
    return bool(score <= by_chance + NEAR_CHANCE * (1 - by_chance))
