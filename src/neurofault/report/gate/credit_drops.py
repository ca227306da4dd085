"""Limits on what a detector or a segmenter may lose against its baseline, which is compared with it unit by unit.

A limit is broken if the metric has fallen by more, and the units' credit shows that the fall is no chance.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from neurofault.core import Subject
from neurofault.core.errors import capitalised, listing
from neurofault.core.region_task import RegionTask
from neurofault.core.statistics import mean_test
from neurofault.report.gate.baseline import Baseline
from neurofault.report.gate.conditions import Condition
from neurofault.report.gate.drops import CHANCE

LEAST_COLLAPSED = 5  # units that were found, of which at most a tenth still are


@dataclass(frozen=True)
class CreditDrop:
    name: str
    before: float
    after: float
    p_value: float
    units: int
    found: int  # by the baseline
    lost: int
    gained: int

    @property
    def size(self) -> float:
        return self.before - self.after

    def breaks(self, limit: float, tests: int) -> bool:
        has_collapsed = self.found >= LEAST_COLLAPSED and self.found - self.lost + self.gained <= self.found / 10
        return self.size > limit and (self.p_value < CHANCE / tests or has_collapsed)


def conditions(
    subject: Subject, baseline: Baseline, most: float | None, most_of_class: float | None
) -> Iterator[Condition]:
    task = subject.task
    assert isinstance(task, RegionTask)
    units = subject.units
    recorded = baseline.rows

    def drop(name: str, before: float, after: float, marks: np.ndarray) -> CreditDrop:
        then, now = recorded["unit_passed"][marks], units.passed[marks]
        _, image = np.unique(units.row[marks], return_inverse=True)
        falls = np.bincount(image, (recorded["unit_credit"] - units.credit)[marks]) / np.sqrt(np.bincount(image))
        counts = (len(then), then.sum(), (then & ~now).sum(), (now & ~then).sum())
        return CreditDrop(name, before, after, mean_test(falls), *map(int, counts))

    if most is not None:
        overall = drop(capitalised(task.metric), float(recorded["score"]), subject.score, units.member)
        yield _condition("max-drop", [overall], most, task.unit_noun)
    if most_of_class is not None:
        scores = task.class_scores(subject.evaluation, subject.y)
        drops = [
            drop(
                f"For {task.classes.names[one]}, {task.metric}",
                float(recorded["class_scores"][one]),
                scores[one],
                units.label == one,
            )
            for one in np.unique(units.label)
        ]
        yield _condition("max-class-drop", drops, most_of_class, task.unit_noun)


def _condition(name: str, drops: list[CreditDrop], limit: float, noun: str) -> Condition:
    drops = sorted(drops, key=lambda drop: (drop.gained - drop.lost, -drop.size))
    breaking = [drop for drop in drops if drop.breaks(limit, len(drops))]
    over = [drop for drop in drops if drop.size > limit]
    worst = (breaking or over or drops)[0]
    allowed = f"the allowed {100 * limit:g} points"
    message = (
        f"{worst.name} went from {worst.before:.1%} to {worst.after:.1%} (of {worst.units:,} {noun}, {worst.lost:,} "
        f"were lost and {worst.gained:,} newly found)"
    )
    if breaking:
        others = [drop.name.removeprefix("For ").rpartition(", ")[0] for drop in breaking[1:]]
        also = f" It also fell for {listing(others)}." if others else ""
        return Condition(name, False, f"{message}. That is {100 * worst.size:.1f} points, over {allowed}.{also}")
    if over:
        return Condition(
            name, True, f"{message}, which is over {allowed}, but may be chance. Give more images to be sure."
        )
    return Condition(name, True, f"{message}, within {allowed}.")
