"""shift: the data differs from the training data, and that explains the loss.

A model can be worse on other data for other reasons, as by overfitting, while the difference does no harm. So the
difference must be seen to do the harm: the model loses as much on training rows that are changed to look like the
data, or a linear model, which cannot memorise, loses as much from the one to the other.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Examples, Finding, Subject
from neurofault.core.errors import capitalised
from neurofault.core.statistics import share_test
from neurofault.diagnosis import probe
from neurofault.diagnosis.case import LEAST_PASSES, Case
from neurofault.diagnosis.drift import Drift
from neurofault.diagnosis.experiments import Experiments
from neurofault.diagnosis.outcome import P_VALUE, TOO_COSTLY, Found, NotFound, NotTested, Outcome

EXPLAINED = 0.5  # of the gap between the training data and the data
MOST_CHANGED_ROWS = 250
MOST_VALUES = 2**23  # in all the rows that are changed
SHOWN = 10


@dataclass(frozen=True)
class Harm:
    evidence: str
    examples: tuple[Examples, ...] = ()


def observe(case: Case) -> Outcome:
    drift = case.drift
    train = case.train
    if drift is None or train is None:
        return NotFound()
    if not case.affords(LEAST_PASSES):
        return TOO_COSTLY
    gap = case.on_train.accuracy - float(case.passed.mean())
    harm = _by_imitation(case, train, drift, gap) or _by_linear_model(case.subject, train, drift, gap)
    if harm is None:
        return NotTested("the data differs from the training data, but we could not show that this causes the mistakes")

    subject = case.subject
    scores = (
        f"{capitalised(subject.task.metric)} is {case.on_train.accuracy:.1%} on the training data, and "
        f"{case.passed.mean():.1%} on the data."
    )
    examples = (
        Examples("Rows of the training data", train.take(train.spread(drift.train_rows, SHOWN))),
        Examples("Rows of the data", subject.take(subject.spread(drift.rows, SHOWN))),
    )
    finding = Finding(
        "shift",
        drift.summary,
        f"{scores} {drift.evidence} {harm.evidence}",
        details={"description": drift.description or "no one trait or column tells the two apart"},
        advice="Compare how the two were collected and prepared.",
        examples=examples + harm.examples,
        accounts_for=gap,
    )
    return Found([finding])


def _by_imitation(case: Case, train: Subject, drift: Drift, gap: float) -> Harm | None:
    subject = case.subject
    count = int(min(MOST_CHANGED_ROWS, case.passes / 4, MOST_VALUES / np.prod(subject.network.space.shape)))
    some = train.take(train.spread(drift.train_rows, count))
    x = some.inputs(np.arange(len(some)))
    like = subject.inputs(subject.spread(drift.rows, count))
    before = some.evaluation.passed
    for words, changed in subject.modality.imitations(some.network.space, x, like):
        after = _passed(some, changed)
        if _falls(before, after, gap):
            evidence = f"With the training rows {words}, it falls from {before.mean():.1%} to {after.mean():.1%}."
            shown = some.spread(np.arange(len(some)), SHOWN)
            return Harm(evidence, (Examples.changed(f"Training rows, {words}", some.take(shown), changed[shown]),))
    return None


def _by_linear_model(subject: Subject, train: Subject, drift: Drift, gap: float) -> Harm | None:
    order = np.argsort(drift.train_rows)
    train_rows = drift.train_rows[order]
    if not probe.can_probe(train, train_rows):
        return None
    points, train_points = np.split(drift.points, [len(drift.rows)])
    train_points = train_points[order]
    weights = np.ones(len(train_rows))
    unseen = probe.cross_fitted(train, train_rows, train_points, weights)
    if unseen is None:
        return None
    before = _are_right(train, unseen, train.y[train_rows])
    on_data = subject.task.probe(train_points, train.y[train_rows], weights, points)
    after = _are_right(subject, on_data, subject.y[drift.rows])
    if not _falls(before, after, gap * before.mean()):
        return None
    return Harm(
        f"A linear model on the inputs suffers too: it gets {before.mean():.1%} on training rows that it has not "
        f"seen, and {after.mean():.1%} on the data."
    )


def _passed(subject: Subject, x: Tensor) -> np.ndarray:
    return _are_right(subject, subject.network.logits(x).cpu().numpy(), subject.y)


def _are_right(subject: Subject, outputs: np.ndarray, y: np.ndarray) -> np.ndarray:
    scores, right = subject.task.scores(torch.from_numpy(outputs), torch.from_numpy(y))
    return (scores.argmax(1) == right).numpy()


def _falls(before: np.ndarray, after: np.ndarray, gap: float) -> bool:
    p_value = share_test(int(before.sum()), len(before), int(after.sum()), len(after))
    return bool(before.mean() - after.mean() >= EXPLAINED * gap and p_value < 5 * P_VALUE)


EXPERIMENTS = Experiments(observe=observe)
