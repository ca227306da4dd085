"""What an experiment is given, and what it gives back."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from neurofault.base.statistics import sign_test
from neurofault.core import Arrays, Evaluation, Network, Subject, Weights, answers
from neurofault.diagnoses.survey import Survey
from neurofault.localizers.ranking import Ranking
from neurofault.repairs.request import patched

P_VALUE = 0.002  # of one experiment's test. A healthy model faces about ten, and fewer than 1 in 50 should be accused.
LEAST_ROWS = 20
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
    surveyed: Survey | None = None  # where the subject was surveyed as it is

    @cached_property
    def survey(self) -> Survey:
        return self.surveyed or Survey.of(self.subject)

    def without(self, places: Sequence[int]) -> Case:
        """With the rows at these places in the data set aside, if enough are left."""
        choose, held = (side[~np.isin(self.subject.index[side], places)] for side in (self.choose, self.held))
        return replace(self, choose=choose, held=held) if min(len(choose), len(held)) >= LEAST_ROWS else self

    def rows(self, side: np.ndarray, most: float) -> np.ndarray:
        return self.subject.spread(side, int(most))

    @property
    def train_rows(self) -> np.ndarray:
        """As many as are affordable."""
        assert self.train is not None
        return self.train.spread(np.arange(len(self.train)), min(self.passes // 2, 5000))

    @cached_property
    def on_train(self) -> Evaluation:
        assert self.train is not None
        return self.train.evaluate_with({}, self.train_rows)

    def afford(self, passes: int) -> None:
        if passes > self.passes:
            raise NotTested("it would take long with this model; `neurofault diagnose` tests it")

    def effect(self, cured: Subject, weights: Weights | None = None) -> Effect:
        """A cure's effect on the held-out rows, as many as are affordable."""
        rows = self.rows(self.held, min(self.passes / 4, 2500))
        with patched(cured, weights or {}, self.subject.evaluation):
            after = cured.evaluate_with({}, rows)
        return Effect(self.subject.evaluation.passed[rows], after.passed, rows)


@dataclass(frozen=True)
class Effect:
    """Which held-out rows are right without a cure, and with it."""

    without: np.ndarray
    cured: np.ndarray
    rows: np.ndarray | None = None  # which those are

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
class Examples:
    """A few rows to picture. `stored` has their inputs where the experiment changed them."""

    caption: str
    subject: Subject
    stored: np.ndarray | None = None

    @classmethod
    def changed(cls, caption: str, subject: Subject, x: Tensor) -> Examples:
        network, batch = subject.network, subject.batch(np.arange(len(subject)))
        span = network.tensor(np.where(network.space.span > 0, network.space.span, 1.0))
        stored = network.space.encode(batch.stored, ((x - network.decode(batch.stored)) / span).nan_to_num(0))
        return cls.of(caption, subject, stored)

    @classmethod
    def of(cls, caption: str, subject: Subject, stored: np.ndarray) -> Examples:
        network, batch = subject.network, subject.batch(np.arange(len(subject)))
        evaluation = Evaluation.join([answers(network, network.logits(network.decode(stored)), batch)])
        return cls(caption, replace(subject, given=evaluation), stored)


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
    examples: Sequence[Examples] = ()
    triggers: Sequence[Any] = ()  # of a backdoor: the one that the finding describes, and then other kinds
    arrays: Arrays = field(default_factory=dict)  # its part of trigger.npz

    @property
    def after(self) -> float:
        return self.effect.after if self.effect else 0.0
