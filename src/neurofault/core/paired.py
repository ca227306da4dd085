"""Compares two models' answers row by row."""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np

from neurofault.core.statistics import design_effect, mean_test, sign_test
from neurofault.core.subject import Subject


@dataclass(frozen=True)
class Paired:
    """Which `rows` are right without a change, and with it. Rows of one of the `groups` are not independent evidence.

    `weights` have a mean of 1.
    """

    rows: np.ndarray
    without: np.ndarray
    changed: np.ndarray
    groups: np.ndarray
    weights: np.ndarray | float = 1.0
    metric: str = "accuracy"

    @classmethod
    def of(cls, subject: Subject, rows: np.ndarray, without: np.ndarray, changed: np.ndarray) -> Paired:
        groups = subject.groups[rows].independent(subject.classes[rows])
        return cls(rows, without, changed, groups, metric=subject.task.metric)

    def __len__(self) -> int:
        return len(self.without)

    def __getitem__(self, rows: np.ndarray) -> Paired:
        return Paired(self.rows[rows], self.without[rows], self.changed[rows], self.groups[rows], metric=self.metric)

    def weighted(self, weights: np.ndarray) -> Paired:
        return replace(self, weights=weights / weights.mean())

    @property
    def before(self) -> float:
        return float(np.mean(self.without * self.weights))

    @property
    def after(self) -> float:
        return float(np.mean(self.changed * self.weights))

    @property
    def gain(self) -> float:
        return float(self._steps.mean())

    @property
    def fixed(self) -> int:
        return int((self.changed & ~self.without).sum())

    @property
    def broken(self) -> int:
        return int((self.without & ~self.changed).sum())

    @property
    def _steps(self) -> np.ndarray:
        """For each row, its weight if it was fixed, minus its weight if it was broken, and else 0."""
        return (self.changed.astype(float) - self.without) * self.weights

    @property
    def design_effect(self) -> float:
        return design_effect(self._steps, self.groups)

    @property
    def p_value(self) -> float:
        """The sign test, on as many independent rows as these are worth. It takes no account of weights."""
        return sign_test(self.fixed / self.design_effect, self.broken / self.design_effect)

    @property
    def error(self) -> float:
        """The standard error of the gain. One more changed row is counted, since a few rows may show none by luck."""
        squares = np.square(self._steps - self.gain).sum() * self.design_effect + np.max(self.weights) ** 2
        return math.sqrt(squares) / len(self)

    def __str__(self) -> str:
        return f"{self.metric} goes from {self.before:.1%} to {self.after:.1%} on {len(self):,} held-out rows"


@dataclass(frozen=True, kw_only=True)
class PairedScores(Paired):
    """For a metric that is no share of the rows, such as AP. `row_gains` has what each row gains in credit."""

    scores: tuple[float, float]
    row_gains: np.ndarray

    @property
    def before(self) -> float:
        return self.scores[0]

    @property
    def after(self) -> float:
        return self.scores[1]

    @property
    def gain(self) -> float:
        return self.after - self.before

    @property
    def _steps(self) -> np.ndarray:
        return self.row_gains

    @property
    def p_value(self) -> float:
        return mean_test(self.row_gains, self.design_effect)

    @property
    def error(self) -> float:
        return float(self.row_gains.std() * math.sqrt(self.design_effect / len(self)))
