"""labels: some rows are labelled wrongly, at random or by a swap of two classes."""

from dataclasses import dataclass

import numpy as np

from neurofault.core import Subject
from neurofault.diagnoses import doubt, noise
from neurofault.diagnoses.case import Case, Examples, Proof
from neurofault.diagnoses.doubt import Opinion
from neurofault.diagnoses.noise import Estimate
from neurofault.diagnoses.survey import Survey

LEAST_SHARE = 0.01  # clean public test sets have up to about so many wrong labels
OF_MISTAKES = 0.05  # and the floor must be this share of the mistakes, since no curve fits a weak model exactly
SUPPORT = 0.05  # of the neighbours of wrong labels, that may share them beyond what the noise explains
LEAST_SWAP = 0.15  # of a class, for a swap to be named


@dataclass(frozen=True)
class Judged:
    """Each row's `doubt`, and whether both the judge and the neighbours prefer another class to its label."""

    subject: Subject
    opinion: Opinion
    doubt: np.ndarray
    contradicted: np.ndarray
    support: np.ndarray  # the share of its neighbours that have its label

    @classmethod
    def of(cls, subject: Subject, opinion: Opinion, near: np.ndarray, loss: np.ndarray, weight: float) -> "Judged":
        votes = [(near == side[:, None]).sum(1) for side in (opinion.answer, subject.y)]
        contradicted = (opinion.answer != subject.y) & (votes[0] > votes[1] / 3)
        return cls(subject, opinion, doubt.doubt(loss, near, subject.y, weight), contradicted, votes[1] / near.shape[1])


def of_data(case: Case) -> Judged:
    subject = case.subject
    near = doubt.neighbours(case.survey.embedding, subject.y, subject.groups, len(subject))
    opinion = doubt.of_model(subject.evaluation)
    return Judged.of(subject, opinion, near, opinion.loss, doubt.UNSEEN)


def of_train(case: Case) -> Judged:
    """The model has learned these labels in part, so a probe that is fitted to the data judges them, if it can."""
    assert case.train is not None
    train, data = case.train.take(case.train.spread(np.arange(len(case.train)), case.passes)), case.subject
    own, others = (np.c_[one.embedding.clip(0), one.middle, one.first] for one in (Survey.of(train), case.survey))
    groups = np.concatenate([train.checksums, data.checksums])
    near = doubt.neighbours(np.concatenate([own, others]), np.concatenate([train.y, data.y]), groups, len(train))
    model, probe = (
        doubt.of_model(train.evaluation),
        doubt.of_probe(others, data.y, own, train.y, data.evaluation.accuracy),
    )
    loss = model.loss + (doubt.LEARNED * probe.loss if probe else 0)
    return Judged.of(train, probe or model, near, loss, doubt.LEARNED)


def _swaps(judged: Judged, rows: np.ndarray, least: float) -> list[tuple[int, int, Estimate]]:
    """True classes of which many rows have one other label, and that label."""
    answer, label, wrong = judged.opinion.answer[rows], judged.subject.y[rows], judged.contradicted[rows]
    pairs, counts = np.unique(np.stack([answer, label], 1)[wrong], axis=0, return_counts=True)
    shares = counts / np.bincount(answer)[pairs[:, 0]]

    def swapped(true: int, given: int) -> Estimate:
        """Among the rows with either label, the share of `given` where the judge surely prefers `true`."""
        pair, lead = np.isin(label, (true, given)), (judged.opinion.score(true) - judged.opinion.score(given))[rows]
        return noise.floor(lead[pair], label[pair] == given)

    found = []
    for place in np.argsort(-shares * (counts >= 10))[: min(4, (counts >= 10).sum())]:
        true, given = pairs[place].tolist()
        # Noise that is as strong in both directions is no swap, unless it is strong.
        if (one := swapped(true, given)).low >= least and one.low >= min(2 * swapped(given, true).share, 0.2):
            found.append((true, given, one))
    return found


def proof(judged: Judged, split: str, rows: np.ndarray) -> Proof | None:
    """The share of wrong labels is estimated on `rows`, which leave out those that another finding explains."""
    subject, wrong = judged.subject, judged.contradicted[rows]
    if not wrong.any():
        return None
    floor = noise.floor(judged.opinion.sure[rows], wrong)
    if 2 < len(subject.names) <= judged.opinion.scores.shape[1]:
        other = noise.scattered(judged.opinion.scores[rows], judged.opinion.score(subject.y)[rows])
        floor = max(floor, other, key=lambda one: one.low)
    general = bool(floor.low >= max(LEAST_SHARE, OF_MISTAKES * wrong.mean()))
    # Where the rows most like them share the label, it is the model that is sure and wrong, as an overfitted one is.
    worst = rows[np.argsort(-judged.doubt[rows])[: round(floor.share * len(rows)) + 1]]
    general &= bool(judged.support[worst].mean() <= floor.high + SUPPORT)
    swaps = _swaps(judged, rows, LEAST_SWAP + floor.share * general)
    if not general and not swaps:
        return None
    where, names = "the training data" if split == "train" else "the data", subject.names
    swapped = sum(one.share / (1 - one.share) * (subject.y[rows] == true).sum() for true, _, one in swaps)
    count = round(max(floor.share * len(rows) * general, swapped))
    claims = [
        f"{one.share:.0%} of the rows of class {names[true]} are labelled {names[given]}" for true, given, one in swaps
    ]
    claims += [f"{count:,} labels are probably wrong"] * bool(count > 2 * swapped)
    summary = f"In {where}, about {', and about '.join(claims)}"
    ranges = [
        f"for {names[true]} as {names[given]} it is {one.low:.0%} to {one.high:.0%}" for true, given, one in swaps
    ]
    ranges += [f"over {len(rows):,} rows it is {floor.low:.1%} to {floor.high:.1%}"] * general
    evidence = (
        "Some labels are contradicted by the model and by the rows most like them, however sure the model is. "
        f"That share estimates the wrong labels. With 95% confidence, {', and '.join(ranges)}. "
        "Wrong labels on rows that are hard for the model are not counted."
    )
    # Rows of a swap come first: their neighbours share the wrong label, so their doubt alone would hide them.
    of_swap = np.zeros(len(subject), bool)
    for true, given, _ in swaps:
        of_swap |= judged.contradicted & (judged.opinion.answer == true) & (subject.y == given)
    order = rows[np.lexsort((-judged.doubt[rows], ~of_swap[rows]))][: max(count, 1)]
    details = {"rows": subject.index[order].tolist(), "split": split, "estimate": count}
    details["swaps"] = [{"class": true, "label": given, "share": one.share} for true, given, one in swaps]
    first = ", ".join(map(str, subject.index[order[:5]]))
    advice = f"Look at the most doubtful rows of {where}, starting with {first}, and correct the labels that are wrong."
    examples = (Examples("The most doubtful labels", subject.take(order[:10])),)
    return Proof("labels", summary, evidence, details=details, advice=advice, examples=examples)


def in_train(case: Case) -> Proof | None:
    judged = of_train(case)
    return None if judged.subject.near_chance else proof(judged, "train", np.arange(len(judged.subject)))
