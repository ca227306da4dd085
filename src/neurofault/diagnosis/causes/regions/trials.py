"""Tries options on a detector or a segmenter. All get a few images, and the better ones go on to more."""

from collections.abc import Sequence
from dataclasses import replace
from typing import cast

import numpy as np

from neurofault.core import Cure, Subject
from neurofault.core.errors import InputError
from neurofault.core.options import AFTER_MODEL, Options
from neurofault.core.progress import track
from neurofault.core.region_task import RegionTask
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.effect import Answers, Effect

MOST_ROWS = 100
# For each round before the last: its images, how many challengers go on, and the least share of the current quality.
ROUNDS = ((3, 5, 0.8), (10, 2, 1.0))
TELLING_UNITS = 6  # An image with more is no more telling, since they are mostly small.
BETTER = 1.02  # times the current quality


def task_of(subject: Subject) -> RegionTask:
    return cast(RegionTask, subject.task)


class Trials:
    """`rows` are those that choose, the most telling first. No image is run twice with the same feeding."""

    def __init__(self, case: Case) -> None:
        subject = case.subject
        rows = case.rows(case.choose, min(max(case.passes / 8, ROUNDS[-1][0]), MOST_ROWS))
        units = np.bincount(Answers.of(subject, rows).units.row, minlength=len(rows))
        self.rows = rows[np.argsort(-units.clip(max=TELLING_UNITS), kind="stable")]
        self._cases: dict[str, Case | None] = {_key({}): replace(case, train=None, _cured={})}

    def case(self, options: Options) -> Case | None:
        """None if the model refuses the data in that form."""
        if _key(options) not in self._cases:
            after = {name: value for name, value in options.items() if name in AFTER_MODEL}
            feeding = {name: value for name, value in options.items() if name not in after}
            start = self.case(feeding if after else {})
            try:
                self._cases[_key(options)] = start and start.cured(Cure(options=after or feeding))
            except InputError:
                self._cases[_key(options)] = None
        return self._cases[_key(options)]

    def answers(self, options: Options, count: int | None = None) -> Answers:
        case = self.case(options)
        assert case is not None
        return Answers.of(case.subject, self.rows[:count])

    def effect(self, without: Options, options: Options) -> Effect:
        return Effect.of(self.answers(without), self.answers(options))

    def blind_score(self, options: Options, count: int | None = None) -> float:
        answers = self.answers(options, count)
        return task_of(answers.subject).blind_score(answers.evaluation, answers.subject.y[answers.rows])

    def quality(self, options: Options, count: int | None = None) -> float:
        """Half of it ignores the classes, so that a fault in their order does not hide another."""
        if self.case(options) is None:
            return -1
        try:
            credit = self.answers(options, count).units.credit
        except InputError:
            return -1
        assert credit is not None
        return (float(credit.sum()) / max(len(credit), 1) + self.blind_score(options, count)) / 2

    def winner(self, current: Options, changes: Sequence[Options], what: str) -> Options:
        """The current options, with the best of the changes if that is better. Of equals, the earliest wins."""
        running = [{**current, **change} for change in changes]
        for count, most, least in ROUNDS:
            bar = least * self.quality(current, count)
            qualities = [self.quality(options, count) for options in track(running, f"trying {len(running)} {what}")]
            best_first = sorted(range(len(running)), key=lambda place: -qualities[place])
            bar = max(bar, max(qualities, default=0) / 2)
            running = [running[place] for place in sorted(best_first[:most]) if qualities[place] > bar]
        best = current
        for options in running:
            if self.quality(options) > BETTER * self.quality(best):
                best = options
        return best


def _key(options: Options) -> str:
    return repr(sorted(options.items()))
