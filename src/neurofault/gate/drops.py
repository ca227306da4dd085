"""Limits on what a model may lose against its baseline, which is compared with it row by row.

A retrained model changes many answers both ways. So a limit is broken only if the rows that went wrong outnumber those
that came right by more than chance, and the drop is surely beyond the limit.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from neurofault.base.errors import InputError, listing
from neurofault.base.statistics import sign_test
from neurofault.core import Subject
from neurofault.gate.baseline import Baseline
from neurofault.gate.conditions import Condition

CHANCE = 0.025  # that a model as good as its baseline fails one condition's sign tests, over all its classes
SURE = 1.28  # standard errors by which a drop must pass its limit: 90% confidence


@dataclass(frozen=True)
class Drop:
    """Of some rows: how many there are, how many the baseline had right, and how many changed in each direction."""

    name: str
    rows: int
    right: int
    broken: int
    fixed: int

    @property
    def size(self) -> float:
        return (self.broken - self.fixed) / self.rows

    def breaks(self, limit: float, tests: int) -> bool:
        error = math.sqrt(max(self.broken + self.fixed - self.rows * self.size**2, 0)) / self.rows
        return self.size - SURE * error > limit and sign_test(self.broken, self.fixed) < CHANCE / tests

    def too_few(self, limit: float, tests: int) -> bool:
        """Whether a clear drop would go unseen: twice the limit and 5 points, beyond the rows that came right."""
        lost = min(math.ceil((2 * limit + 0.05) * self.rows), self.rows)
        return not Drop("", self.rows, self.right, self.fixed + lost, self.fixed).breaks(limit, tests)

    def __str__(self) -> str:
        before, after = self.right / self.rows, self.right / self.rows - self.size
        return (
            f"{self.name} went from {before:.1%} to {after:.1%} (of {self.rows:,} rows, {self.broken:,} went wrong "
            f"and {self.fixed:,} came right)"
        )


def _drops(names: Sequence[str], member: np.ndarray, before: np.ndarray, after: np.ndarray) -> list[Drop]:
    weights = (None, before, before & ~after, after & ~before)
    counts = np.stack([np.bincount(member, weight, len(names)) for weight in weights], 1).astype(int).tolist()
    return [Drop(name, *own) for name, own in zip(names, counts, strict=True) if own[0]]


def _held(name: str, drops: Sequence[Drop], limit: float, subject_of: str) -> Condition:
    """`subject_of` starts a sentence about one of the drops."""
    allowed, drops = f"the allowed {100 * limit:g} points", sorted(drops, key=lambda one: -one.size)
    if not drops:
        return Condition(name, False, "No row is shared with the baseline, so the drop is unknown.")
    if broken := [one for one in drops if one.breaks(limit, len(drops))]:
        found = f"{subject_of}{broken[0]}. That is {100 * broken[0].size:.1f} points, surely over {allowed}."
        return Condition(
            name, False, found + f" It also fell for {listing([one.name for one in broken[1:]])}." * (len(broken) > 1)
        )
    worst, unsure = drops[0], [one for one in drops if one.size > limit or one.too_few(limit, len(drops))]
    message = f"{subject_of}{worst}"
    message += f", which is over {allowed}, but may be chance." if worst.size > limit else f", within {allowed}."
    message += f" No other of the {len(drops):,} fell further." * (len(drops) > 1)
    which = f" for {listing([one.name for one in unsure])}" * (len(drops) > 1)
    return Condition(name, True, message + f" There are too few rows to tell{which}; give more." * bool(unsure))


def require_possible(subject: Subject, most_of_class: float | None) -> None:
    task, groups = subject.network.task, subject.data.origin.groups
    if most_of_class is not None and not (task.has_classes or subject.network.model.multi_label or groups):
        raise InputError("A regression has no classes for --max-class-drop. Give --group too, or --max-drop alone.")


def conditions(
    subject: Subject, baseline: Baseline, most: float | None, most_of_class: float | None
) -> Iterator[Condition]:
    then, now = baseline.paired(subject.index, subject.y)
    before, after, y = baseline.rows["passed"][then], subject.evaluation.passed[now], subject.y[now]
    if most is not None:
        yield _held("max-drop", _drops(["Accuracy"], np.zeros(len(now), int), before, after), most, "")
    if most_of_class is not None and subject.network.task.has_classes:
        drops = _drops([f"class {name}" for name in subject.names], y, before, after)
        yield _held("max-class-drop", drops, most_of_class, "The recall of ")
    elif most_of_class is not None and subject.network.model.multi_label:
        rows, labels = np.nonzero(y > 0)
        given = baseline.rows["given"][then][rows, labels], subject.evaluation.answer[now][rows, labels] > 0
        drops = _drops([f"label {name}" for name in subject.names[1:]], labels, *given)
        yield _held("max-class-drop", drops, most_of_class, "The recall of ")
    limit, drops = most if most_of_class is None else most_of_class, []
    for column, values in subject.data.origin.groups.items():
        names, member = np.unique(values[subject.index[now]], return_inverse=True)
        drops += _drops([f"{column} {name}" for name in names], member, before, after)
    if limit is not None and subject.data.origin.groups:
        yield _held("max-group-drop", drops, limit, "The accuracy for ")
