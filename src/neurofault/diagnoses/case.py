"""What an experiment is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from neurofault.base.statistics import sign_test
from neurofault.core import Evaluation, Network, Subject, Weights
from neurofault.localizers.ranking import Ranking
from neurofault.repairs.request import patched

P_VALUE = 0.002  # of one experiment's test. A healthy model faces about ten, and fewer than 1 in 50 should be accused.
LEAST_GAIN = 0.02  # of accuracy. Healthy models gain a point or so from a lucky crop or from fresh statistics.


class NotTested(Exception):
    """Why a cause cannot be tested, and how it could be."""


@dataclass(frozen=True)
class Case:
    """The model, with the cures so far. A cure is chosen on the rows `choose`, and judged on the rows `held`."""

    subject: Subject
    choose: np.ndarray
    held: np.ndarray
    passes: int  # inputs that one experiment may run through the model
    rank: Callable[[Subject], Ranking]
    train: Subject | None = None
    train_columns: tuple[str, ...] = ()  # in the training table's own order
    options: Mapping[str, Any] = field(default_factory=dict)
    weights: Weights = field(default_factory=dict)

    def rows(self, side: np.ndarray, most: float) -> np.ndarray:
        return self.subject.spread(side, int(most))

    @cached_property
    def on_train(self) -> Evaluation:
        """On as many training rows as are affordable."""
        assert self.train is not None
        return self.train.evaluate_with({}, self.train.spread(np.arange(len(self.train)), min(self.passes // 2, 5000)))

    def afford(self, passes: int) -> None:
        if passes > self.passes:
            raise NotTested("it would take long with this model; `neurofault diagnose` tests it")

    def effect(self, cured: Subject, weights: Weights | None = None) -> Effect:
        """A cure's effect on the held-out rows, as many as are affordable."""
        rows = self.rows(self.held, min(self.passes / 4, 2500))
        with patched(cured, weights or {}, self.subject.evaluation):
            after = cured.evaluate_with({}, rows)
        return Effect(self.subject.evaluation.passed[rows], after.passed)


@dataclass(frozen=True)
class Effect:
    """Which held-out rows are right without a cure, and with it."""

    without: np.ndarray
    cured: np.ndarray

    @property
    def before(self) -> float:
        return float(self.without.mean())

    @property
    def after(self) -> float:
        return float(self.cured.mean())

    @property
    def gain(self) -> float:
        return self.after - self.before

    @property
    def p_value(self) -> float:
        return sign_test((self.cured & ~self.without).sum(), (self.without & ~self.cured).sum())

    @property
    def helps(self) -> bool:
        return self.gain >= LEAST_GAIN and self.p_value < P_VALUE

    def __str__(self) -> str:
        return f"accuracy goes from {self.before:.1%} to {self.after:.1%} on {len(self.cured):,} held-out rows"


@dataclass(frozen=True)
class Proof:
    """A cause that an experiment has shown. Its cure is options, or weights, or another network, if it has one."""

    cause: str
    summary: str
    evidence: str
    effect: Effect | None = None
    details: Mapping[str, Any] = field(default_factory=dict)  # the cause's own keys
    options: Mapping[str, Any] = field(default_factory=dict)
    weights: Weights = field(default_factory=dict)
    network: Network | None = None
    advice: str = ""  # what to do, where no command of ours cures it

    @property
    def after(self) -> float:
        return self.effect.after if self.effect else 0.0
