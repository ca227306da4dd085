"""Wrong labels where a row has several. Each label of each row is judged as a choice between yes and no.

Spare labels are sought where the model says no, and missing ones where it says yes, since either is common alone.
"""

import numpy as np

from neurofault.core import Examples, Finding
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.labels import doubt, noise
from neurofault.diagnosis.causes.labels.estimates import LEAST_OF_MISTAKES, LEAST_SHARE
from neurofault.diagnosis.outcome import IMPAIRED, Found, NotFound, Outcome

NEIGHBOURS = 10
LEAST_UNITS = 50
MOST_SUPPORT = 0.2  # the share of a wrong label's neighbours that may have it too, beyond what the noise explains


def observe(case: Case) -> Outcome:
    subject = case.subject
    has = subject.y > 0
    logits = subject.evaluation.outputs.astype(float)
    given = logits > 0
    # Each label has its own scale, on each side.
    sureness = abs(logits) / np.where(given, _usual(logits, given), _usual(logits, ~given))
    contradicted = given != has
    doubts = np.where(contradicted, 1 + sureness, 1 / (1 + sureness)).max(1)
    if case.is_impaired:
        return IMPAIRED

    rows = case.both_sides[np.unique(subject.groups.copies[case.both_sides], return_index=True)[1]]
    nearest = doubt.neighbours(case.survey.embedding, subject.groups.copies, len(subject), NEIGHBOURS)
    support = np.mean([has[column] == has for column in nearest.T], 0)
    counts = {}
    for kind, side in (("spare", ~given[rows]), ("missing", given[rows])):
        count = _wrong_count(sureness[rows][side], contradicted[rows][side], support[rows][side], len(rows))
        if count:
            counts[kind] = round(count * len(case.both_sides) / len(rows))
    if not counts:
        return NotFound(doubt=doubts)

    count = min(sum(counts.values()), int(contradicted[case.both_sides].any(1).sum()))
    doubtful = case.both_sides[np.argsort(-doubts[case.both_sides], kind="stable")][:count]
    places = subject.index[doubtful].tolist()
    worst = np.where(contradicted, sureness, 0)[doubtful].argmax(1)
    names = subject.class_names
    first = ", ".join(f"{place} ({names[label]})" for place, label in zip(places[:5], worst, strict=False))
    finding = Finding(
        "labels",
        f"In the data, about {' and '.join(f'{number:,} labels are {kind}' for kind, number in counts.items())}",
        "Both the model and the most similar rows disagree with these labels, even where the model is very "
        "confident. The estimate comes from how often that happens. Wrong labels on rows that are hard for the model "
        "are not counted.",
        details={"rows": places, "split": "test", "estimate": count, "swaps": [], "labels": worst.tolist()},
        advice=f"Look at the most doubtful rows, starting with {first}, and correct the labels that are wrong.",
        examples=(Examples("The most doubtful labels", subject.take(doubtful[:10])),),
        set_aside=places,
    )
    return Found([finding], doubts)


def _usual(logits: np.ndarray, side: np.ndarray) -> np.ndarray:
    """For each label, the mean size of its logits on that side."""
    return ((abs(logits) * side).sum(0) / side.sum(0).clip(1)).clip(1e-12)


def _wrong_count(sureness: np.ndarray, contradicted: np.ndarray, support: np.ndarray, rows: int) -> float:
    """How many of these labels are wrong, or 0 unless that is clearly more than clean data has."""
    if len(sureness) < LEAST_UNITS or not contradicted.any():
        return 0
    scores = np.c_[sureness, np.zeros_like(sureness)]
    estimates = (noise.floor(sureness, contradicted), noise.scattered(scores, np.where(contradicted, 0, sureness)))
    estimate = max(estimates, key=lambda one: one.low)
    if estimate.low * len(sureness) < max(LEAST_SHARE * rows, LEAST_OF_MISTAKES * contradicted.sum()):
        return 0
    count = estimate.share * len(sureness)
    surest = np.argsort(-sureness * contradicted)[: round(count) + 1]
    # Where the rows most like them share the label, it is the model that is sure and wrong.
    return count if support[surest].mean() <= estimate.high + MOST_SUPPORT else 0
