"""class-order: the labels are a permutation of the model's classes."""

from collections.abc import Iterator

import numpy as np

from neurofault.core import Cure, Subject, near_chance
from neurofault.core.errors import listing
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.experiments import Complexity, Experiments, Proposal, Proposed, Turn
from neurofault.diagnosis.matching import MOST_MATCHED, matching
from neurofault.diagnosis.outcome import NotFound, NotTested

LEAST_MATCHED = 0.8  # of the moved classes, whose rows must get their new output more often than any other
LEAST_ROWS = 5  # of a class, for its commonest answer to count


def propose(case: Case) -> Proposed:
    subject = case.subject
    y = subject.y[case.choose]
    predicted = subject.evaluation.predicted[case.choose]
    order = max(_candidate_orders(case), key=lambda order: (order[y] == predicted).sum())
    is_right = order[y] == predicted
    # A model that gives one answer gains from renaming it to the commonest label, and is then still at chance.
    if is_right.sum() <= (y == predicted).sum() or near_chance(y, is_right, len(order)):
        if len(np.unique([subject.y, subject.evaluation.predicted])) > MOST_MATCHED and not case.nothing_to_gain:
            return NotTested(f"of more than {MOST_MATCHED:,} classes, only the usual mistakes in their order are tried")
        return NotFound()

    labels = np.arange(len(order))
    moved = np.flatnonzero((order != labels) & np.isin(labels, subject.y))
    names = subject.task.written(subject)
    examples = listing([f"output {order[label]} stands for {names[label]}" for label in moved], 3)
    return Proposal(
        "class-order",
        Cure(options={"classes": [names[label] for label in np.argsort(order)]}),
        Complexity.REARRANGEMENT,
        f"The labels of {len(moved):,} classes are in another order than the model's outputs",
        "In that order",
        evidence=f"The model's {examples}.",
        advice="In your own pipeline, use the class order of the training code, such as ImageFolder's class_to_idx.",
        check=lambda cured: _doubt(cured.subject, order[moved]),
    )


def _doubt(cured: Subject, moved: np.ndarray) -> str:
    """The outputs of a model of other classes can be matched with the labels too, but not one to one."""
    predicted = cured.evaluation.predicted
    matched = []
    for label in moved:
        answers = predicted[cured.y == label]
        if len(answers) >= LEAST_ROWS:
            # For each class, the share of its rows that get this output.
            shares = np.bincount(cured.y, predicted == label) / np.bincount(cured.y).clip(LEAST_ROWS)
            matched.append(np.bincount(answers).argmax() == label and shares.argmax() == label)
    if matched and np.mean(matched) < LEAST_MATCHED:
        return "the labels and the outputs do not match one to one, as with a model of other classes"
    return ""


def _candidate_orders(case: Case) -> Iterator[np.ndarray]:
    """The usual mistakes come first, since they can be told even with one row for each class."""
    subject = case.subject
    count = subject.task.count
    labels = np.arange(count)
    # One side counts its classes from 1.
    yield np.roll(labels, 1)
    yield np.roll(labels, -1)
    # One side has sorted its classes as text, by their numbers or by their names.
    for texts in (labels.astype(str), np.array(subject.names)):
        alphabetical = np.argsort(texts, kind="stable")
        yield alphabetical
        yield np.argsort(alphabetical)
    yield matching(subject.y[case.choose], subject.evaluation.predicted[case.choose], count)


EXPERIMENTS = Experiments(cures={Turn.QUICK: propose})
