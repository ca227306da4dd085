"""`replay`: saved failures, run again."""

from dataclasses import asdict, dataclass

import numpy as np

from neurofault.base.result import Json, Result, Summary
from neurofault.core import Subject
from neurofault.gate import conditions
from neurofault.gate.conditions import LISTED, Condition


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Replay(Result):
    """`failing` has the rows of the suite that the model still gets wrong."""

    passed: bool
    failing: np.ndarray
    _condition: Condition
    _classes: list[Json]

    def _fields(self) -> Json:
        rows = sum(row["inputs"] for row in self._classes)
        counts = {"rows": rows, "failing": len(self.failing), "failing_rows": self.failing[:LISTED]}
        gate = {"passed": self.passed, "conditions": [asdict(self._condition)], "classes": self._classes}
        return counts | gate | {"verdict": self.summary().sentences}

    def summary(self) -> Summary:
        total, lines = (
            sum(row["inputs"] for row in self._classes),
            ["The suite holds no failures, so there is nothing to fail."],
        )
        if total:
            lines = [f"{len(self.failing):,} of {total:,} saved inputs still fail.", str(self._condition)]
        failing = {row["class"]: row["failing"] for row in self._classes}
        return Summary(lines, self._classes, "inputs that still fail", failing)


def empty_replay() -> Replay:
    held = Condition("min-accuracy", True, "The suite is empty.")
    return Replay(accuracy=1.0, passed=True, failing=np.zeros(0, int), _condition=held, _classes=[])


def replayed(subject: Subject, least: float) -> Replay:
    label, passed, count = subject.evaluation.label, subject.evaluation.passed, len(subject.names)
    inputs, failing = (np.bincount(labels, minlength=count).tolist() for labels in (label, label[~passed]))
    classes = [{"class": subject.names[c], "inputs": inputs[c], "failing": failing[c]} for c in np.flatnonzero(inputs)]
    held = conditions.min_accuracy(passed, least)
    return Replay(passed=held.passed, failing=np.flatnonzero(~passed), _condition=held, _classes=classes)
