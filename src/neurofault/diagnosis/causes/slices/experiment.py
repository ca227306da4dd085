"""Tests groups of rows for being weak slices.

The groups of --group, and those that lie apart in one trait, are each tested on all rows. Rules, folders, words and
clusters compete on one half of the rows, and the winner alone is tested on the other half. Its rows are then set aside,
and the search starts again. A group counts only if it is worse than the classes in it explain.
"""

import numpy as np

from neurofault.core import Examples, Finding, Subject
from neurofault.diagnosis.case import Case
from neurofault.diagnosis.causes.slices import orientation
from neurofault.diagnosis.causes.slices.mistakes import Group, Mistakes, is_clearly_worse
from neurofault.diagnosis.causes.slices.named import given_groups
from neurofault.diagnosis.causes.slices.outliers import outlying_groups
from neurofault.diagnosis.causes.slices.search import SliceSearch
from neurofault.diagnosis.experiments import MANY_ROWS, Experiments, with_few_rows
from neurofault.diagnosis.outcome import IMPAIRED, TELLS_TOO_LITTLE, Found, NotFound, Outcome

MOST_SLICES = 3


def obstacle(subject: Subject) -> str | None:
    return with_few_rows(subject, MANY_ROWS)


def observe(case: Case) -> Outcome:
    if case.tells_too_little:
        return TELLS_TOO_LITTLE
    subject = case.subject
    search = SliceSearch.of(case)
    free = np.zeros(len(subject), bool)  # it marks the rows that no finding explains yet
    free[case.both_sides] = True
    findings: list[Finding] = []

    def take_unchosen(groups: list[Group]) -> None:
        while groups and len(findings) < MOST_SLICES and free.any():
            rows = np.flatnonzero(free)
            group = _worst_unchosen_group(subject, groups, rows)
            if group is None:
                return
            findings.append(_finding(subject, group, rows, judged=rows, follows_others=bool(findings)))
            free[group.inside] = False

    take_unchosen(given_groups(subject, search.modality.noun))
    # A search always finds a region where an impaired model is at its worst, and that would hide the real cause.
    while not case.is_impaired and len(findings) < MOST_SLICES and free[search.choose].any() and free[case.held].any():
        group = search.worst_group(free)
        held = case.held[free[case.held]]
        if group is None or not is_clearly_worse(subject, group, held):
            break
        findings.append(_finding(subject, group, np.flatnonzero(free), judged=held, follows_others=bool(findings)))
        free[group.inside] = False
    take_unchosen(outlying_groups(case.traits, search.modality))

    misoriented = orientation.finding(case, np.flatnonzero(free))
    if misoriented:
        findings.append(misoriented)
    if findings:
        return Found(findings)
    return IMPAIRED if case.is_impaired else NotFound()


def _worst_unchosen_group(subject: Subject, groups: list[Group], rows: np.ndarray) -> Group | None:
    """No mistake has had a part in choosing these groups, so all the rows test each of them."""
    mistakes = Mistakes.on(subject, rows)
    worse = [group for group in groups if is_clearly_worse(subject, group, rows, tests=len(groups))]
    return max(worse, key=lambda group: mistakes.of(group.inside[rows]), default=None)


def _finding(subject: Subject, group: Group, rows: np.ndarray, judged: np.ndarray, follows_others: bool) -> Finding:
    """The slice is the group's part of `rows`, and its score is measured on the rows `judged`."""
    slice_rows = rows[group.inside[rows]]
    other_rows = rows[~group.inside[rows]]
    inside = group.inside[judged]
    passed = subject.evaluation.passed[judged]
    if len(judged) == len(rows):
        these = "them"
        rest = "the other rows"
    else:
        these = f"{inside.sum():,} of them that played no part in finding the group"
        rest = "the other held-out rows"
    if follows_others:
        rest += " outside the groups above"

    summary = f"The model is clearly worse on {group.description}"
    evidence = (
        f"These are {len(slice_rows):,} rows, {len(slice_rows) / len(subject):.0%} of the data. On {these}, "
        f"{subject.task.metric} is {passed[inside].mean():.1%}, against {passed[~inside].mean():.1%} on {rest}."
    )
    places = subject.index[slice_rows].tolist()
    details = {"rows": places, "description": group.description}
    advice = (
        "Look at those rows. If their labels are right and such inputs matter to you, add more of them to the "
        "training data."
    )
    examples = (
        Examples("Rows of the slice", subject.take(subject.spread(slice_rows, 10))),
        Examples("Other rows", subject.take(subject.spread(other_rows, 10))),
    )
    return Finding("slice", summary, evidence, details=details, advice=advice, examples=examples, set_aside=places)


EXPERIMENTS = Experiments(obstacle, observe)
