"""Compares candidate options by the model's loss. The better ones go on to more and more rows."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Subject
from neurofault.core.errors import InputError
from neurofault.core.options import OF_DATA, Options
from neurofault.core.progress import track
from neurofault.diagnosis.case import TELLING_ROWS, Case
from neurofault.diagnosis.matching import matching
from neurofault.diagnosis.variants import variant

SCALE_OPTIONS = {"bounds", "mean", "std"}
BETTER = 0.97  # a candidate must lower the loss to this share, or the one before it in the list is kept
LARGE_INPUT = 500  # values in one input, beyond which fewer rows are used
MOST_VALUES = 2**26  # in all the rows together
LEAST_ROWS = 64  # for the last round
FIRST_ROUND = (4, 64)  # the least and the most rows that every candidate gets
ALIKE = 0.2  # of their size: inputs that differ by less give answers that a tight race cannot tell apart
MOST_GOING_ON = 4  # challengers after the first round of a tight race
CLEAR_LEAD = 3  # rows


class Race:
    """With `any_order`, the labels are first matched to the outputs, so that a wrong order of classes does no harm.

    A tight race, as for a large model, starts on the rows that tell the most.
    """

    def __init__(self, case: Case, any_order: bool) -> None:
        subject = case.subject
        input_size = subject.network.sample[0].size
        most_rows = 512 if input_size > LARGE_INPUT else 2000
        count = int(min(max(case.passes / 12, LEAST_ROWS), most_rows, MOST_VALUES / input_size))
        self.case = case
        self.any_order = any_order
        self.rows = _random_rows(case, count)
        if self.case.is_tight:
            first = case.telling_rows
            self.rows = np.r_[first, self.rows[~np.isin(self.rows, first)]][:count]
        self._stored = subject.batch(self.rows).stored
        self._y = subject.network.tensor(subject.y[self.rows])
        self._logits = {_key({}): case.gathering.logits(self.rows)}  # of each candidate, for the first rows
        self._usual_spread = 0.0  # of the logits, with the user's own options
        self._decoded: dict[str, Subject | None] = {}  # by the options of the data

    def subject(self, options: Options) -> Subject | None:
        """Returns the subject with these options, or None if the model refuses the data in that form."""
        data_options = {key: value for key, value in options.items() if key in OF_DATA}
        model_options = {key: value for key, value in options.items() if key not in OF_DATA}
        key = repr(data_options)
        try:
            if key not in self._decoded:
                # A resampled array is large, so only the last is kept. None stays if the data is refused.
                self._decoded = {key: None}
                self._decoded[key] = variant(self.case.subject, data_options)
            decoded = self._decoded[key]
            return None if decoded is None else variant(decoded, model_options)
        except InputError:
            return None

    def inputs(self, subject: Subject, part: slice = slice(None)) -> Tensor:
        """Returns a part of the rows, as this variant of the subject feeds them."""
        if subject.data.x is self.case.subject.data.x:
            return subject.network.decode(self._stored[part])
        x, _ = subject.tensors(self.rows[part])
        return x

    def winner(self, candidates: Sequence[Options]) -> Options:
        """The first candidate is the current options, and stays to the end. Of the others, the best quarter go on."""
        running = self._distinct(candidates) if self.case.is_tight else list(range(len(candidates)))
        least, most = FIRST_ROUND
        row_count = int(np.clip(self.case.passes / 8 / len(running), least, 4 * most if self.any_order else most))
        while True:
            label = f"trying {len(running)} ways to feed the model"
            losses = {number: self._loss(candidates[number], row_count) for number in track(running, label)}
            leads = {number: self._lead(candidates[number], candidates[0], row_count) for number in running}
            challengers = self._going_on(losses, leads, row_count, is_first=not candidates[0])
            is_decided = len(challengers) == 1 and leads[challengers[0]] >= CLEAR_LEAD
            if row_count >= len(self.rows) or not challengers or is_decided:
                break
            running = [0, *challengers]
            row_count *= 4
        running = [number for number in running if leads[number] >= CLEAR_LEAD] or running
        lowest_loss = min(losses[number] for number in running)
        nearly_best = [number for number in running if BETTER * losses[number] <= lowest_loss]
        return candidates[nearly_best[0]]

    def _going_on(self, losses: dict[int, float], leads: dict[int, float], row_count: int, is_first: bool) -> list[int]:
        """The challengers for the next round. On few rows, the right one may look a little worse than the current."""
        highest_loss = losses[0] * 1.25 + 0.02
        least_lead = -1
        kept = max(len(losses) // 4, 2)
        if self.case.is_tight:
            kept = min(kept, MOST_GOING_ON)
        if self.case.is_tight and row_count >= TELLING_ROWS:
            highest_loss = losses[0] if is_first else 0  # a further option must show in the answers
            least_lead = 1 if is_first else 2
        hopeful = [one for one in losses if one and (losses[one] < highest_loss or leads[one] >= least_lead)]
        return sorted(sorted(hopeful, key=losses.__getitem__)[:kept])

    def passed(self, options: Options, row_count: int | None = None) -> np.ndarray:
        """Which of the first rows are right with these options."""
        subject = self.case.subject
        rows = self.rows[:row_count]
        logits = self._outputs(options, len(rows))
        if logits is None:
            return np.zeros(len(rows), bool)
        observed = subject.task.observe(logits, self._y[: len(rows)])
        arrays = {name: values.cpu().numpy() for name, values in observed.items()}
        return subject.task.judge(arrays, subject.y[rows]).passed

    def _lead(self, options: Options, current: Options, row_count: int) -> float:
        """How many more rows a candidate gets right than the current options, where that counts beside the loss.

        It does in a tight race. Any change moves its rows both ways, which raises the loss even if most get better.
        """
        if not self.case.is_tight or self.any_order or np.isinf(self._loss(options, row_count)):
            return -np.inf
        return float(self.passed(options, row_count).sum() - self.passed(current, row_count).sum())

    def _distinct(self, candidates: Sequence[Options]) -> list[int]:
        """The numbers of the candidates, without the scales that are much like an earlier one."""
        numbers = []
        seen: list[Tensor] = []
        for number, options in enumerate(candidates):
            is_scale = without_scale(options) == without_scale(candidates[0])
            subject = self.subject(options) if is_scale else None
            if subject is not None:
                x = subject.network.preprocess(self.inputs(subject, slice(FIRST_ROUND[0])))
                if any((x - other).norm() < ALIKE * other.norm() for other in seen):
                    continue
                seen.append(x)
            numbers.append(number)
        return numbers

    def _outputs(self, options: Options, row_count: int) -> Tensor | None:
        """For the first rows, of which only the new ones are run. None if the model refuses them."""
        own = self._logits[_key({})]
        known = self._logits.get(_key(options), own[:0])
        if len(known) >= min(row_count, len(self.rows)):
            return known[:row_count]
        subject = self.subject(options)
        if subject is None:
            return None
        try:
            logits = subject.network.logits(self.inputs(subject, slice(len(known), row_count)))
        except InputError:
            return None
        if logits.shape[1] != own.shape[1]:  # as of a fully convolutional model, for inputs of another size
            return None
        self._logits[_key(options)] = torch.cat([known, logits])
        return self._logits[_key(options)]

    def _loss(self, options: Options, row_count: int) -> float:
        """Returns the loss at the best temperature, since a wrong scale also makes a model more or less sure."""
        subject = self.case.subject
        task = subject.task
        logits = self._outputs(options, row_count)
        if logits is None or not task.answered(logits).all():
            return np.inf
        y = self._y[:row_count]
        if self.any_order:
            order = matching(y.cpu().numpy(), logits.argmax(1).cpu().numpy(), task.count)
            y = subject.network.tensor(order)[y]
        trial = task.trial_loss(logits, y)
        if not options:
            self._usual_spread = trial.spread
        if trial.spread > max(task.widest_spread, 3 * self._usual_spread):
            return np.inf
        return trial.loss


def without_scale(options: Options) -> Options:
    return {key: value for key, value in options.items() if key not in SCALE_OPTIONS}


def _key(options: Options) -> str:
    return repr(sorted(options.items()))


def _random_rows(case: Case, count: int) -> np.ndarray:
    subject = case.subject
    rows = case.rows(case.choose, count)
    return rows[subject.task.trial_order(subject.y[rows], np.random.default_rng(subject.seed))]
