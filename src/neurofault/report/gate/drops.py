"""Limits on what a model may lose against its baseline, which is compared with it row by row.

A retrained model changes many answers both ways. So a limit is broken only if the rows that went wrong outnumber those
that came right by more than chance, and the drop is surely beyond the limit; or if a class has collapsed.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np

from neurofault.core import Need, Subject
from neurofault.core.collapse import Answers, collapsed
from neurofault.core.copies import first_rows
from neurofault.core.errors import InputError, capitalised, listing
from neurofault.core.groups import MANY_GROUPS
from neurofault.core.statistics import design_effect, sign_test
from neurofault.report.gate import absences
from neurofault.report.gate.baseline import Baseline
from neurofault.report.gate.conditions import Condition
from neurofault.report.gate.shared import Shared, shared_rows

# The accepted chance that a model as good as its baseline fails one condition's sign tests, over all its classes.
CHANCE = 0.025
SURE = 1.28  # standard errors by which a drop must pass its limit: 90% confidence
AT_MOST = 1.64  # standard errors from a drop to the most that it may be: 95% confidence


@dataclass(frozen=True)
class Drop:
    """The counts for some rows: all of them, those that the baseline had right, and those that changed each way."""

    name: str
    rows: int
    right: int
    broken: int
    fixed: int
    collapsed: bool = False
    design_effect: float = 1.0  # the rows that are worth one independent row

    @property
    def size(self) -> float:
        return (self.broken - self.fixed) / self.rows

    @property
    def most(self) -> float:
        """The largest drop that the rows leave possible. Three changed rows are added, since a few may show none."""
        return min(self.size + AT_MOST * self._error(added=3), 1)

    def _error(self, added: int = 0) -> float:
        """The standard error of the drop, with so many changed rows added."""
        squares = max(self.broken + self.fixed + added - self.rows * self.size**2, 0)
        return math.sqrt(squares * self.design_effect) / self.rows

    def surely_over(self, limit: float, tests: int) -> bool:
        p_value = sign_test(self.broken / self.design_effect, self.fixed / self.design_effect)
        least = self.size - SURE * self._error()
        return least > limit and p_value < CHANCE / tests

    def breaks(self, limit: float, tests: int) -> bool:
        return self.surely_over(limit, tests) or (self.collapsed and self.size > limit)

    def __str__(self) -> str:
        before = self.right / self.rows
        return (
            f"{self.name} went from {before:.1%} to {before - self.size:.1%} (of {self.rows:,} rows, {self.broken:,} "
            f"went wrong and {self.fixed:,} came right)"
        )


def _clusters(subject: Subject) -> np.ndarray:
    """A number for each row, shared by rows that any retraining moves together, such as a video's or a patient's.

    A few large groups, and inputs that simply recur, are what the model is used on. A fall in them is no chance, so
    each of their rows gets a number of its own.
    """
    groups = subject.groups
    together, _ = groups.together(subject.classes)
    if len(np.unique(together)) < MANY_GROUPS:
        together = groups.copies
    unshared = -1 - np.arange(len(subject))
    if len(np.unique(together)) < MANY_GROUPS:
        return unshared
    distinct_rows = np.unique(first_rows(groups.exact))
    distinct_inputs = np.bincount(together[distinct_rows], minlength=together.max() + 1)
    return np.where(distinct_inputs[together] > 1, together, unshared)


def _design_effect(answers: Answers, clusters: np.ndarray) -> float:
    """The design effect is taken without the class that fell most, so that its fall cannot explain itself away."""
    gains = answers.after.astype(float) - answers.before
    fell_most = np.bincount(answers.member, gains).argmin()
    others = answers.member != fell_most
    if not others.any():
        return design_effect(gains, clusters)
    return design_effect(gains[others], clusters[others])


def _drops(names: Sequence[str], answers: Answers, clusters: np.ndarray) -> list[Drop]:
    """One drop for each class or group that has rows."""
    if not len(answers.member):
        return []
    rows = answers.count()
    right = answers.count(answers.before)
    broken = answers.count(answers.broken)
    fixed = answers.count(answers.fixed)
    fallen = set(collapsed(answers).tolist())
    effect = _design_effect(answers, clusters)
    return [
        Drop(
            name=names[number],
            rows=int(rows[number]),
            right=int(right[number]),
            broken=int(broken[number]),
            fixed=int(fixed[number]),
            collapsed=number in fallen,
            design_effect=effect,
        )
        for number in np.flatnonzero(rows).tolist()
    ]


def _condition(name: str, drops: Sequence[Drop], limit: float, opening: str, absent: Sequence[str]) -> Condition:
    """`opening` starts a sentence about one of the drops. `absent` names what has too few rows left to compare."""
    if not drops:
        return Condition(name, False, "No row is shared with the baseline, so the drop is unknown.")
    allowed = f"the allowed {100 * limit:g} points"
    drops = sorted(drops, key=lambda drop: -drop.size)
    breaking = [drop for drop in drops if drop.breaks(limit, len(drops))]
    if breaking:
        worst, *others = breaking
        how = "surely over" if worst.surely_over(limit, len(drops)) else "a collapse, and over"
        message = f"{opening}{worst}. That is {100 * worst.size:.1f} points, {how} {allowed}."
        if others:
            message += f" It also fell for {listing([drop.name for drop in others])}."
        return Condition(name, False, message)
    if absent:
        message = (
            f"The drop is unknown for {listing(absent)}, since few rows or none are in both runs. "
            "Give all the rows that the baseline had, or make a new baseline on all of these."
        )
        return Condition(name, False, message)
    worst = drops[0]
    if worst.size > limit:
        message = f"{opening}{worst}, which is over {allowed}, but may be chance."
    else:
        message = f"{opening}{worst}, within {allowed}."
    if len(drops) > 1:
        message += f" No other of the {len(drops):,} fell further."
    return Condition(name, True, message + _too_few_rows(drops, limit))


def _too_few_rows(drops: Sequence[Drop], limit: float) -> str:
    """Sentences on the drops that may be over the limit for all that the rows show, or nothing if there are none."""
    unsure = [drop for drop in drops if drop.most > limit]
    if not unsure:
        return ""
    unsure.sort(key=lambda drop: -drop.most)
    which = f" for {listing([drop.name for drop in unsure])}" if len(drops) > 1 else ""
    return (
        f" There are too few rows to tell{which}: they show that the drop is at most {100 * unsure[0].most:.1f} "
        f"points, but not that it is within {100 * limit:g}. Give more rows to be sure."
    )


def require_possible(subject: Subject, most_of_class: float | None) -> None:
    if most_of_class is not None and not (subject.network.offers(Need.CLASSES) or subject.data.groups):
        raise InputError(
            f"There are no classes for --max-class-drop, since {subject.task.wording.nature}. "
            "Give --group too, or --max-drop alone."
        )


def _answers_by(member: np.ndarray, subject: Subject, shared: Shared) -> Answers:
    evaluation = subject.evaluation[shared.now]
    return Answers(member, shared.baseline.passed, evaluation.passed, evaluation.margin)


def _of_all_rows(subject: Subject, shared: Shared, clusters: np.ndarray) -> list[Drop]:
    one_group = np.zeros(len(shared.now), int)
    return _drops([capitalised(subject.task.metric)], _answers_by(one_group, subject, shared), clusters)


def _of_classes(subject: Subject, shared: Shared, clusters: np.ndarray) -> list[Drop]:
    evaluation = subject.evaluation[shared.now]
    units = subject.task.units(evaluation, subject.y[shared.now])
    answers = Answers.of_classes(shared.baseline.units_passed, units, evaluation.margin)
    names = [f"{subject.task.wording.class_noun} {name}" for name in subject.class_names]
    return _drops(names, answers, clusters[units.row[units.member]])


def _of_groups(subject: Subject, shared: Shared, clusters: np.ndarray) -> list[Drop]:
    drops = []
    for column, values in subject.data.groups.items():
        names, member = np.unique(values[subject.index[shared.now]], return_inverse=True)
        drops += _drops([f"{column} {name}" for name in names], _answers_by(member, subject, shared), clusters)
    return drops


def conditions(
    subject: Subject, baseline: Baseline, most: float | None, most_of_class: float | None
) -> Iterator[Condition]:
    """The conditions on the overall drop, on each class's and on each group's, for the limits that are given."""
    shared = shared_rows(baseline.rows, subject)
    clusters = _clusters(subject)[shared.now]
    absent = absences.classes(baseline.rows, subject, shared)
    if most is not None:
        drops = _of_all_rows(subject, shared, clusters)
        yield _condition("max-drop", drops, most, "", absent)
    if most_of_class is not None and subject.network.offers(Need.CLASSES):
        absent += absences.never_compared(baseline.rows, subject, shared)
        drops = _of_classes(subject, shared, clusters)
        yield _condition("max-class-drop", drops, most_of_class, "The recall of ", absent)
    most_of_group = most if most_of_class is None else most_of_class
    if most_of_group is not None and subject.data.groups:
        absent = absences.groups(baseline.rows, subject) + absences.large_groups(baseline.rows, subject, shared)
        drops = _of_groups(subject, shared, clusters)
        yield _condition("max-group-drop", drops, most_of_group, f"The {subject.task.metric} for ", absent)
