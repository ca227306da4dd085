"""overfit: the model has learned its training rows by heart."""

import numpy as np

from neurofault.base.statistics import share_test
from neurofault.diagnoses.case import P_VALUE, Case, Proof

LEAST_GAP = 0.15  # of accuracy, between the training rows and the others
MEMORISED = 0.2  # the most mistakes on training rows, as a share of the mistakes on others


def test(case: Case) -> Proof | None:
    seen, unseen = case.on_train, case.subject.evaluation[np.concatenate([case.choose, case.held])]
    counts = [count for one in (seen, unseen) for count in (int(one.passed.sum()), len(one.passed))]
    by_heart = 1 - seen.accuracy <= MEMORISED * (1 - unseen.accuracy)
    if not (by_heart and seen.accuracy - unseen.accuracy >= LEAST_GAP and share_test(*counts) < P_VALUE):
        return None
    summary = "The model is overfitted: it knows its training rows far better than others"
    evidence = (
        f"Accuracy is {seen.accuracy:.1%} on {counts[1]:,} training rows, and {unseen.accuracy:.1%} on "
        f"{counts[3]:,} others."
    )
    advice = (
        "Train it again with more data, augmentation or weight decay, or stop earlier. "
        "Data of another kind than the training data gives the same gap, so rule that out first."
    )
    return Proof("overfit", summary, evidence, advice=advice)
