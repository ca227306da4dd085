"""Judges the labels of the data, and those of the training data."""

from neurofault.core import Finding, Need, Subject
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.labels import estimates, several, targets, unrelated
from neurofault.diagnosis.experiments import MANY_ROWS, Experiments, with_few_rows
from neurofault.diagnosis.outcome import IMPAIRED, TELLS_TOO_LITTLE, Found, NotFound, NotTested, Outcome
from neurofault.diagnosis.yardsticks import FAR

LEAST_OF_GAP = 0.25  # between the training rows and the data, that wrong labels in the data must account for


def obstacle(subject: Subject) -> str | None:
    return with_few_rows(subject, MANY_ROWS)


def observe(case: Case) -> Outcome:
    subject = case.subject
    if subject.near_chance:
        finding = unrelated.finding(case)
        return Found([finding]) if finding else TELLS_TOO_LITTLE
    if subject.network.offers(Need.THRESHOLDS):
        return several.observe(case)
    if not subject.network.offers(Need.CLASS_SCORES):
        return NotTested(subject.task.wording.obstacle)

    judged = estimates.of_data(case)
    in_train = estimates.in_train(case) if case.train else None
    # A model that is not at its best is often sure and wrong.
    in_data = None if case.is_impaired else estimates.finding_of(judged, "test", case.both_sides)
    if in_data and _is_small_beside_gap(case, in_data):
        in_data = None
    findings = [finding for finding in (in_train, in_data) if finding]
    if findings:
        return Found(findings, judged.doubt)
    return IMPAIRED if case.is_impaired else NotFound(doubt=judged.doubt)


def _is_small_beside_gap(case: Case, finding: Finding) -> bool:
    """A model that is far better on its training rows is sure and wrong on others more often than any curve expects."""
    gap = case.on_train.accuracy - case.passed.mean() if case.train else 0
    return bool(gap >= FAR and finding.details["estimate"] < LEAST_OF_GAP * gap * len(case.passed))


EXPERIMENTS = Experiments(obstacle, observe, suspects=targets.suspects)
