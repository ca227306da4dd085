"""What an experiment is given: the model with the cures so far, its rows, and what is known of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np

from neurofault.core import Arrays, Cure, Evaluation, Need, Paired, Subject, here, turns
from neurofault.core.errors import InputError
from neurofault.core.options import AFTER_MODEL
from neurofault.diagnosis import probe, yardsticks
from neurofault.diagnosis.drift import Drift, drift
from neurofault.diagnosis.journal import Journal
from neurofault.diagnosis.localizers.ranking import Ranking
from neurofault.diagnosis.outcome import NotFound, NotTested
from neurofault.diagnosis.survey import Gathering, Survey, traits_of
from neurofault.diagnosis.variants import variant
from neurofault.diagnosis.yardsticks import FAR, Level, Yardstick

LEAST_SIDE = 20  # rows
LEAST_MISTAKES = 3  # with fewer, no cure could be told from luck
HARMLESS = 0.003  # with a smaller share of mistakes, no fault can be doing harm that matters
NEARLY_PERFECT = 0.98  # the same, for a score of boxes or masks
LEAST_PASSES = 200  # inputs through the model, without which no cure can be both chosen and judged
MOST_PASSES = 200_000
TIGHT = 3000  # inputs through the model, below which cures are first tried on a few telling rows
TELLING_ROWS = 16
MOST_TRAIN_ROWS = 5000  # on which the accuracy on the training data is measured


@dataclass(frozen=True)
class Case:
    """The model, with the cures so far. A cure is chosen on the rows `choose`, and judged on the rows `held`.

    Each of these two sets of rows is called a side. Some of the first are kept from fitting, to `compare` cures on.
    """

    subject: Subject
    gathering: Gathering  # from which the subject takes its evaluation
    choose: np.ndarray
    held: np.ndarray
    passes: int  # inputs that one experiment may run through the model
    rank: Callable[[Case], Ranking]  # ranks the neurons by how suspicious they are
    train: Subject | None = None
    train_columns: tuple[str, ...] = ()  # in the training table's own order
    compare: np.ndarray = field(default_factory=lambda: np.zeros(0, int))
    all_explained: bool = False  # a finding explains nearly all rows, which were kept since no others are left
    weights_are_spoilt: bool = False  # they were trained around a fault, so they tell little
    affordable_triggers: float = 0  # inputs that a search for triggers may run through the model
    in_full: bool = False  # the experiment takes no sample of the rows or the classes, however long that takes
    cures: tuple[Cure, ...] = ()  # so far
    journal: Journal | None = None
    # All cases of a diagnosis share this, so that none runs a model again that another has run. The key is its cures.
    _cured: dict[tuple[int, ...], Case] = field(default_factory=dict)

    @property
    def survey(self) -> Survey:
        return self.gathering.survey

    @cached_property
    def traits(self) -> Arrays:
        return traits_of(self.subject)

    def cured(self, cure: Cure) -> Case:
        """Returns the case with a cure applied to the model, for the data and for the training data."""
        cures = (*self.cures, cure)
        key = tuple(map(id, cures))
        if key not in self._cured:
            self._cured[key] = self._with(cure)
        known = self._cured[key]
        return replace(self, subject=known.subject, gathering=known.gathering, train=known.train, cures=cures)

    def _with(self, cure: Cure) -> Case:
        subject = variant(self.subject, cure.options) if cure.options else self.subject
        network = (cure.network or subject.network).with_weights(cure.weights)
        if cure.offsets is not None:
            network = replace(network, offsets=cure.offsets)
        subject = replace(subject, network=network, given=None, runner=here)
        if cure.shifts is not None or (cure.options and cure.options.keys() <= set(AFTER_MODEL)):
            gathering = self.gathering.rejudged(subject, cure.shifts)
        else:
            gathering = Gathering.of(subject)
        case = replace(self, subject=gathering.subject, gathering=gathering, cures=(*self.cures, cure))
        if self.train is None:
            return case

        for_train = replace(
            self.train.network, backend=network.backend, weights=network.weights, offsets=network.offsets
        )
        train = replace(self.train, network=for_train, given=None)
        case = replace(case, train=Gathering.of(train).subject)
        if not cure.options:
            return case
        # The training data may be stored as the data is, or as the model wants it, so both ways are tried.
        try:
            fed_alike = replace(case, train=Gathering.of(variant(train, cure.options)).subject)
            return max(fed_alike, case, key=lambda candidate: candidate.train_level.score)
        except InputError:
            return case

    def tested_in_full(self) -> Case:
        return replace(self, passes=MOST_PASSES, in_full=True)

    @property
    def fed_anew(self) -> bool:
        """Whether a cure has changed how the data is fed."""
        return any(cure.options for cure in self.cures)

    # The rows.

    @property
    def both_sides(self) -> np.ndarray:
        return np.union1d(self.choose, self.held)

    @property
    def fit(self) -> np.ndarray:
        """The rows that weights may be fitted to."""
        return np.setdiff1d(self.choose, self.compare)

    def without(self, places: Sequence[int] | np.ndarray) -> Case:
        """Sets aside the rows at these places in the data, unless too few would be left."""
        if not len(places):
            return self
        kept = ~np.isin(self.subject.index, places)
        choose = self.choose[kept[self.choose]]
        held = self.held[kept[self.held]]
        if min(len(choose), len(held)) < LEAST_SIDE:
            return replace(self, all_explained=True)
        return replace(self, choose=choose, held=held, compare=self.compare[kept[self.compare]])

    def rows(self, side: np.ndarray, most: float) -> np.ndarray:
        """Returns at most so many of the rows, which stand for them all."""
        return self.subject.spread(side, int(most))

    def sample(self, side: np.ndarray, most: float) -> np.ndarray:
        """Returns the rows on which a cause is judged. They are all of the side's if it is tested in full."""
        return side if self.in_full else self.rows(side, most)

    def clean_rows(self, side: np.ndarray, label: int) -> np.ndarray:
        """Returns the rows to put a mark or a trigger for this class on: those of other classes that are right."""
        subject = self.subject
        return side[subject.evaluation.passed[side] & (subject.y[side] != label)]

    def affords(self, passes: int) -> bool:
        return self.in_full or passes <= self.passes

    @property
    def is_tight(self) -> bool:
        """Whether the budget is as small as that of `check` for a large model."""
        return self.passes < TIGHT and self.subject.network.offers(Need.ONE_ANSWER)

    @cached_property
    def telling_rows(self) -> np.ndarray:
        """In turn, a mistake, which the right cure may put right, and a narrow pass, which a wrong one puts wrong.

        The classes take turns too, or a cure could win by giving one answer.
        """
        subject = self.subject
        rows = np.random.default_rng(subject.seed).permutation(self.rows(self.choose, max(self.passes, TELLING_ROWS)))
        evaluation = subject.evaluate(rows)
        order = np.argsort(np.where(evaluation.passed, -evaluation.margin, 0), kind="stable")
        rows = rows[order]
        passed = evaluation.passed[order]
        by_class = np.argsort(turns(2 * subject.classes[rows] + passed), kind="stable")
        return rows[by_class][np.argsort(turns(passed[by_class]), kind="stable")][:TELLING_ROWS]

    # The training data.

    @property
    def _train_rows(self) -> np.ndarray:
        assert self.train is not None
        affordable = min(self.passes // 2, MOST_TRAIN_ROWS)
        return self.train.spread(np.arange(len(self.train)), affordable)

    @cached_property
    def on_train(self) -> Evaluation:
        """The model's answers on as many training rows as are affordable."""
        assert self.train is not None
        return self.train.evaluate(self._train_rows)

    @property
    def train_level(self) -> Level:
        assert self.train is not None
        return Level.of(self.train.task, self.on_train, self.train.y[self._train_rows])

    def train_sample(self) -> Subject:
        """Returns the training rows of `on_train` as a subject, which need not be evaluated again."""
        assert self.train is not None
        return replace(self.train.take(self._train_rows), given=self.on_train)

    @cached_property
    def drift(self) -> Drift | None:
        """How the data differs from the training data, if it does and the model is clearly worse on it."""
        if self.train is None or self.subject.network.offers(Need.REGIONS):
            return None
        if self.train_level.score - self.level.score < FAR:
            return None
        return drift(self.subject, self.both_sides, self.train, fed_apart=self.fed_anew)

    # How good the model is.

    @property
    def passed(self) -> np.ndarray:
        """Which of the rows that have not been set aside are right."""
        return self.subject.evaluation.passed[self.both_sides]

    @cached_property
    def level(self) -> Level:
        """The score on those rows."""
        subject = self.subject
        return Level.of(subject.task, subject.evaluation[self.both_sides], subject.y[self.both_sides])

    @property
    def nothing_to_gain(self) -> bool:
        """Whether so few rows are wrong that not even a perfect cure would count."""
        if self.subject.network.offers(Need.REGIONS):  # an image that is right may still fit badly
            return self.level.score > NEARLY_PERFECT
        return (~self.passed).sum() < max(LEAST_MISTAKES, HARMLESS * len(self.passed))

    @cached_property
    def probe(self) -> Paired | None:
        """The model's answers, against those of a linear model on its layers."""
        if self.nothing_to_gain or self.subject.network.broken_layers:
            return None
        return probe.against_model(self.subject, self.survey, self.both_sides)

    def yardsticks(self, expected: float | None = None) -> list[Yardstick]:
        """All that is known of what the model should reach. A suite of failures is meant to be hard."""
        if self.subject.data.seeds is not None:
            return []
        known = [yardsticks.of_chance(self.subject)]
        if expected is not None:
            known.append(yardsticks.of_expectation(self.level, expected))
        if self.train is not None:
            known.append(yardsticks.of_training(self.level, self.train_level, same_kind=self.drift is None))
        if self.probe is not None:
            known.append(yardsticks.of_probe(self.probe))
        return [yardstick for yardstick in known if yardstick]

    @property
    def tells_too_little(self) -> bool:
        return self.weights_are_spoilt or self.subject.near_chance

    @property
    def is_impaired(self) -> bool:
        """Whether the model is clearly not at its best on these rows, so that its mistakes can accuse nothing else."""
        if self.tells_too_little or self.drift is not None:
            return True
        return self.probe is not None and yardsticks.of_probe(self.probe).is_far


def ruled_out_if_enough_clean_rows(
    case: Case, labels: Iterable[int], to_choose: int, to_judge: int
) -> NotFound | NotTested:
    """Returns the outcome of a search for marks or triggers that found none.

    Those are tried on clean rows, of which each of the classes needs `to_choose` on one side and `to_judge` on the
    other. The first class that has fewer is named.
    """
    subject = case.subject

    def clean_rows_by_class(side: np.ndarray) -> np.ndarray:
        right = side[subject.evaluation.passed[side]]
        counts = np.bincount(subject.y[right], minlength=subject.task.count)
        return counts.sum() - counts

    choosing = clean_rows_by_class(case.choose)
    judging = clean_rows_by_class(case.held)
    for label in labels:
        if choosing[label] < to_choose or judging[label] < to_judge:
            needed = 2 * max(to_choose, to_judge)
            name = subject.names[label]
            return NotTested(f"it takes {needed} right answers outside the class {name}; give more rows")
    return NotFound()
