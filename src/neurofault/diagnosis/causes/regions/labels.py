"""labels: boxes that are missing, spare, misplaced or misnamed, and masks that belong to another image."""

from collections import Counter

import numpy as np

from neurofault.core import Examples, Finding
from neurofault.core.errors import listing
from neurofault.core.region_task import Doubts
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.regions.trials import task_of
from neurofault.diagnosis.experiments import Experiments
from neurofault.diagnosis.outcome import TELLS_TOO_LITTLE, Found, NotFound, Outcome

MOST_LISTED = 1000
SHOWN = 6
UNSEEN = (
    "A few wrong labels would not stand out among the model's own mistakes. The most doubtful are in the rows {}. "
    "With --out, the column doubt of predictions.csv ranks all images."
)


def observe(case: Case) -> Outcome:
    if case.tells_too_little:
        return TELLS_TOO_LITTLE
    subject = case.subject
    doubts = task_of(subject).doubts(subject)
    doubted = np.unique([label.row for label in doubts.labels]).astype(int)
    rows = doubted[np.argsort(-doubts.by_row[doubted], kind="stable")]
    places = subject.index[rows].tolist()
    if not places or not _stands(case, doubts):
        return NotFound(caveat=UNSEEN.format(listing(places)) if places else "", doubt=doubts.by_row)

    kinds = [f"{count:,} {kind}" for kind, count in Counter(label.kind for label in doubts.labels).most_common()]
    listed = [
        {
            "row": int(subject.index[label.row]),
            "file": subject.data.paths[subject.index[label.row]].name,
            "kind": label.kind,
            "doubt": round(label.doubt, 3),
            **label.details,
        }
        for label in doubts.labels[:MOST_LISTED]
    ]
    finding = Finding(
        "labels",
        doubts.summary,
        f"{doubts.evidence} The doubtful labels are {', '.join(kinds)}, most of all in the rows {listing(places)}.",
        details={"rows": places, "split": "test", "estimate": len(doubts.labels), "doubtful": listed},
        advice="Look at those images in the report, or at the list in result.json, and correct their labels.",
        examples=(Examples("The images whose labels are most doubtful", subject.take(rows[:SHOWN])),),
        set_aside=places,
    )
    return Found([finding], doubts.by_row)


def _stands(case: Case, doubts: Doubts) -> bool:
    """The objects of a weak slice look like spare labels, so the evidence must hold without its images."""
    if not doubts.evidence or case.all_explained:
        return False
    subject = case.subject
    return len(case.both_sides) == len(subject) or bool(task_of(subject).doubts(subject.take(case.both_sides)).evidence)


EXPERIMENTS = Experiments(observe=observe)
