"""What can be seen of a bad model without any experiment. A symptom names no cause, and gives no advice."""

import numpy as np

from neurofault.core import Subject
from neurofault.core.errors import listing
from neurofault.core.imports import top_package
from neurofault.core.region_task import RegionTask
from neurofault.diagnosis import yardsticks
from neurofault.diagnosis.case import Case

CONSTANT_SHARE = 0.99  # a model counts as constant if this share of the rows gets one answer
LEAST_ROWS = 5  # of other classes, without which one answer would be right
LEAST_ROWS_OF_CLASS = 15  # for it to be a symptom that the class is never given


def symptoms(case: Case, of_drift: bool) -> list[str]:
    """`of_drift` is false where a finding tells of the difference from the training data already."""
    subject = case.subject
    if isinstance(subject.task, RegionTask):
        return subject.task.symptoms(subject.evaluation, subject.y) or _classes_never_found(subject)
    seen = [one_answer(subject) or _classes_never_given(subject)]
    if any(seen) or case.is_impaired:
        seen.append(_closing_softmax(subject))
    if of_drift and case.drift:
        seen.append(f"{case.drift.summary}. {case.drift.evidence}")
    if case.probe and yardsticks.of_probe(case.probe).is_far:
        seen.append(
            f"The hidden layers are better than the predictions: a linear probe on them gets {case.probe.after:.0%} "
            f"of unseen rows right, while the model gets {case.probe.before:.0%}."
        )
    return [sentence for sentence in seen if sentence]


def _classes_never_found(subject: Subject) -> list[str]:
    units = subject.units
    images = np.bincount(subject.task.members(subject.y)[1], minlength=len(subject.class_names))
    is_found = np.bincount(units.label, units.passed, len(images)) > 0
    missed = np.flatnonzero((images >= LEAST_ROWS_OF_CLASS) & ~is_found).tolist()
    never = [subject.class_names[label] for label in missed]
    return [f"The model never finds {listing(never)}, although many images have that."] if never else []


def one_answer(subject: Subject) -> str | None:
    """A sentence, if the model gives one answer although the labels differ."""
    evaluation = subject.evaluation
    if not subject.task.confuses_classes:
        return "The model gives the same answer for every row." if subject.task.sole_answer(subject) else None
    answer = int(np.bincount(evaluation.predicted).argmax())
    predicted_share = float((evaluation.predicted == answer).mean())
    labelled_share = float((evaluation.label == answer).mean())
    # Where the other classes are rare, a model that predicts them a tenth as often as they occur is not constant.
    is_constant = predicted_share >= CONSTANT_SHARE and 1 - predicted_share <= (1 - labelled_share) / 10
    if not is_constant or (evaluation.label != answer).sum() < LEAST_ROWS:
        return None
    return (
        f"The model gives one answer, {subject.names[answer]}, for {predicted_share:.1%} of the rows. "
        f"{labelled_share:.1%} of them have that label."
    )


def _closing_softmax(subject: Subject) -> str | None:
    """A softmax is usual in Keras and in exports. In a torch module, the loss often applies it a second time."""
    network = subject.network
    is_own_module = top_package(type(network.model.module).__module__) != "neurofault"
    if network.anatomy.closing != ("softmax",) or not is_own_module or subject.near_chance:
        return None
    return "The module ends in a softmax, which torch's cross-entropy would apply again. --fit shows whether it did."


def _classes_never_given(subject: Subject) -> str | None:
    if not subject.task.confuses_classes:
        return None
    count = len(subject.names)
    labelled = np.bincount(subject.y, minlength=count)
    predicted = np.bincount(subject.evaluation.predicted, minlength=count)
    never = [subject.names[label] for label in np.flatnonzero((labelled >= LEAST_ROWS_OF_CLASS) & (predicted == 0))]
    return f"The model never predicts {listing(never)}, although the data has such rows." if never else None
