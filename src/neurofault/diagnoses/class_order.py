"""class-order: the labels are a permutation of the model's classes."""

from collections.abc import Iterator

import numpy as np

from neurofault.base.errors import listing
from neurofault.base.statistics import sign_test
from neurofault.core import near_chance
from neurofault.diagnoses.case import Case, Effect, Proof
from neurofault.reading.labels import label_texts

MOST_MATCHED = 2000  # classes; matching them takes the cube of their number


def matching(label: np.ndarray, predicted: np.ndarray, count: int) -> np.ndarray:
    """For each label, the output that makes the most rows right. A cycle that gains only by chance is left alone."""
    from scipy.optimize import linear_sum_assignment

    order, seen = np.arange(count), np.unique([label, predicted])
    if len(seen) > MOST_MATCHED:
        return order
    confusion = np.zeros((len(seen),) * 2)
    np.add.at(confusion, (np.searchsorted(seen, label), np.searchsorted(seen, predicted)), 1)
    best = linear_sum_assignment(confusion + np.eye(len(seen)) / 2, maximize=True)[1]
    left = set(range(len(seen)))
    while left:
        cycle = [left.pop()]
        while best[cycle[-1]] in left:
            cycle.append(int(best[cycle[-1]]))
            left.remove(cycle[-1])
        # In a real exchange every label moves to its commonest answer, or nearly. An answer that is merely
        # never given would also gain from being exchanged with its neighbour, but only for one of the two.
        moved, stayed = confusion[cycle, best[cycle]], confusion[cycle, cycle]
        if sign_test(moved.sum(), stayed.sum()) < 0.05 and (moved > stayed).mean() > 0.6:
            order[seen[cycle]] = seen[best[cycle]]
    return order


def _orders(case: Case) -> Iterator[np.ndarray]:
    """The usual mistakes come first: they can be told even with one row for each class."""
    subject, count = case.subject, case.subject.network.task.count
    yield from (np.roll(np.arange(count), step) for step in (1, -1))
    for texts in (np.arange(count).astype(str), np.array(subject.names)):
        yield from (np.argsort(texts, kind="stable"), np.argsort(np.argsort(texts, kind="stable")))
    yield matching(subject.y[case.choose], subject.evaluation.predicted[case.choose], count)


def test(case: Case) -> Proof | None:
    subject, predicted = case.subject, case.subject.evaluation.predicted
    order = max(_orders(case), key=lambda order: (order[subject.y] == predicted)[case.choose].sum())
    effect = Effect(subject.evaluation.passed[case.held], (order[subject.y] == predicted)[case.held])
    moved = np.flatnonzero((order != np.arange(len(order))) & np.isin(np.arange(len(order)), subject.y))
    # A model that gives one answer gains from renaming it to the commonest label, and is then still at chance.
    if not effect.helps or near_chance(subject.y[case.held], effect.cured, len(order)):
        return None
    names = label_texts(subject)
    examples = listing([f"{names[label]} is output {order[label]}" for label in moved], 3)
    summary = f"The labels of {len(moved):,} classes are in another order than the model's outputs"
    evidence = f"The label {examples}. In that order, {effect}."
    return Proof("class-order", summary, evidence, effect, options={"classes": [names[n] for n in np.argsort(order)]})
