"""The score by group and by label."""

from collections.abc import Sequence
from dataclasses import asdict
from typing import TypedDict

import numpy as np

from neurofault.core import Subject
from neurofault.core.region_task import RegionTask
from neurofault.core.result import Json

LEAST_UNITS = 5  # of a class that is named
MOST_NAMED = 6  # groups or labels in one sentence


class GroupScore(TypedDict):
    """The rows with one value in a column of --group."""

    column: str
    value: str
    rows: int
    accuracy: float


class ClassScore(TypedDict):
    """One class of a detector or a segmenter. Its units are its objects, or the masks that have it."""

    name: str
    units: int
    found: float
    score: float


def class_scores(subject: Subject) -> tuple[ClassScore, ...]:
    """The worst comes first."""
    task = subject.task
    if not isinstance(task, RegionTask):
        return ()
    units = subject.units
    scores = task.class_scores(subject.evaluation, subject.y)
    counts = np.bincount(units.label, minlength=len(scores))
    found = np.bincount(units.label, units.passed, len(scores)) / counts.clip(1)
    return tuple(
        ClassScore(
            name=task.classes.names[one], units=int(counts[one]), found=float(found[one]), score=float(scores[one])
        )
        for one in np.lexsort((-counts, scores))
        if counts[one]
    )


def group_scores(subject: Subject) -> tuple[GroupScore, ...]:
    """The worst of each column comes first."""
    scores = []
    for column, values in subject.data.groups.items():
        names, member, rows = np.unique(values[subject.index], return_inverse=True, return_counts=True)
        shares = np.bincount(member, subject.evaluation.passed) / rows
        for group in np.argsort(shares, kind="stable"):
            value = str(names[group])
            scores.append(GroupScore(column=column, value=value, rows=int(rows[group]), accuracy=float(shares[group])))
    return tuple(scores)


def label_scores(subject: Subject) -> tuple[Json, ...]:
    """The worst comes first."""
    return tuple(asdict(score) for score in subject.task.by_label(subject))


def breakdown_lines(subject: Subject) -> list[str]:
    by_column: dict[str, list[str]] = {}
    for group in group_scores(subject):
        entry = f"{group['value']} {group['accuracy']:.1%} of {group['rows']:,}"
        by_column.setdefault(group["column"], []).append(entry)
    lines = [f"Accuracy by {column}, the worst first: {_first_few(own)}." for column, own in by_column.items()]

    labels = [
        f"{score.label} {score.accuracy:.1%} (it finds {score.recall:.0%} of {score.rows:,})"
        for score in subject.task.by_label(subject)
        if score.rows
    ]
    if labels:
        lines.append(f"Accuracy by label, with the lowest recall first: {_first_few(labels)}.")
    return lines + _by_class(subject)


def _by_class(subject: Subject) -> list[str]:
    """A class with few objects has a score of chance."""
    scores = [score for score in class_scores(subject) if score["units"] >= LEAST_UNITS]
    entries = [f"{score['name']} {score['score']:.1%} ({score['units']:,})" for score in scores]
    if len(entries) < 2 or subject.near_chance:
        return []
    assert isinstance(subject.task, RegionTask)
    return [f"The worst classes, with their numbers of {subject.task.unit_noun}: {_first_few(entries)}."]


def _first_few(entries: Sequence[str]) -> str:
    named = "; ".join(entries[:MOST_NAMED])
    others = len(entries) - MOST_NAMED
    return f"{named}; and {others:,} more" if others > 0 else named
