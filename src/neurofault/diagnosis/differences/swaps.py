"""Whether two inputs of an export have changed places."""

import numpy as np

from neurofault.core.errors import InputError
from neurofault.diagnosis.differences.answers import AnswerGaps
from neurofault.diagnosis.differences.versions import Version
from neurofault.diagnosis.variants import variant

MOST_ROWS = 200
LEFT = 0.1  # of the gap between the two, once the inputs are exchanged


def swapped_inputs(first: Version, second: Version, answers: AnswerGaps) -> list[str]:
    """A sentence, if exchanging two inputs of either version makes the two agree."""
    rows = np.sort(np.argsort(-answers.gaps, kind="stable")[:MOST_ROWS])
    if not answers.differ.any():
        return []
    for version, other in ((second, first), (first, second)):
        subject = version.subject
        for options in subject.modality.swaps(subject.network):
            try:
                exchanged = variant(subject, options).evaluate(rows)
            except InputError:
                continue
            reference = other.subject.evaluation[rows]
            if subject.task.gaps(reference, exchanged).sum() <= LEFT * answers.gaps[rows].sum():
                one, another = options["swap_inputs"]
                differ = subject.task.differ(reference, exchanged, subject.y[rows])
                return [
                    f"In {version.name}, the inputs {one} and {another} have changed places. With the two swapped "
                    f"back, the two answer {differ.sum():,} of the {len(rows):,} most different rows "
                    "differently. When you export it, list input_names in the order of forward()."
                ]
    return []
