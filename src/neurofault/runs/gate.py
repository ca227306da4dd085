"""The gate: conditions on a run, saved failures run again, and what changed since a baseline."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurofault.core.errors import InputError
from neurofault.core.result import Json, Result
from neurofault.core.shards import Arrays
from neurofault.core.subject import Subject
from neurofault.runs import folder

LISTED = 1000  # rows of a list in a result; its count is always whole


def condition(name: str, passed: bool, message: str) -> Json:
    return {"name": name, "passed": bool(passed), "message": message}


def accuracy_condition(accuracy: float, least: float) -> Json:
    held = accuracy >= least
    return condition(
        "min-accuracy", held, f"Accuracy is {accuracy:.2%}, {'at least' if held else 'below'} the required {least:.2%}."
    )


def broken_condition(broken: int, seeds: int, most: float) -> Json:
    if not seeds:
        return condition("max-broken", False, "There were no seeds to test, so the share of broken seeds is unknown.")
    held = broken / seeds <= most
    return condition(
        "max-broken",
        held,
        f"{broken / seeds:.1%} of seeds broke, {'within' if held else 'over'} the allowed {most:.1%}.",
    )


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class Replay(Result):
    """`failing` has the rows of the suite that the model still gets wrong."""

    passed: bool
    failing: np.ndarray
    _total: int
    _conditions: list[Json]
    _classes: list[Json]

    def _fields(self) -> Json:
        counts = {"rows": self._total, "failing": len(self.failing), "failing_rows": self.failing[:LISTED]}
        return counts | {
            "passed": self.passed,
            "conditions": self._conditions,
            "classes": self._classes,
            "verdict": self._sentences(),
        }

    def _sentences(self) -> list[str]:
        if not self._total:
            return ["The suite holds no failures, so there is nothing to fail."]
        return [
            f"{len(self.failing):,} of {self._total:,} saved inputs still fail.",
            *(c["message"] for c in self._conditions),
        ]

    def _rows(self) -> list[Json]:
        return self._classes

    def _bars(self) -> tuple[str, dict[str, float]]:
        return "inputs that still fail", {row["class"]: row["failing"] for row in self._classes}


def empty_replay() -> Replay:
    conditions = [condition("min-accuracy", True, "The suite is empty.")]
    return Replay(accuracy=1.0, passed=True, failing=np.zeros(0, int), _total=0, _conditions=conditions, _classes=[])


def replay(subject: Subject, least: float) -> Replay:
    outcome = subject.outcome
    inputs, failing = (
        np.bincount(labels, minlength=len(subject.names)) for labels in (outcome.label, outcome.label[~outcome.passed])
    )
    classes = [
        {"class": subject.names[c], "inputs": int(inputs[c]), "failing": int(failing[c])}
        for c in np.flatnonzero(inputs)
    ]
    held = accuracy_condition(outcome.accuracy, least)
    return Replay(
        passed=held["passed"],
        failing=np.flatnonzero(~outcome.passed),
        _total=len(subject),
        _conditions=[held],
        _classes=classes,
    )


@dataclass(frozen=True)
class Baseline:
    path: Path
    result: Json
    rows: Arrays

    @classmethod
    def read(cls, path: Path) -> Baseline:
        result, rows = folder.read(path, "rows")
        if result.get("kind") != "check" or not rows:
            raise InputError(f"{path} is not a run of `check`. Give --baseline the folder that `check --out` wrote.")
        return cls(path, result, rows)

    def require_same(self, subject: Subject, distance: float) -> None:
        shared = min(len(subject), len(self.rows["label"]))
        if not np.array_equal(self.rows["label"][:shared], subject.y[:shared]):
            raise InputError(f"The baseline {self.path} was run on other data. Give the same data, in the same order.")
        if distance != self.result["generate"]["distance"]:
            raise InputError(
                f"The baseline {self.path} has the distance {self.result['generate']['distance']:g}. Leave out --distance."
            )

    def changes(self, rows: Arrays) -> Json:
        """A row counts if its plain answer changed, or if both runs searched it and only one broke it."""
        shared = min(len(rows["passed"]), len(self.rows["passed"]))
        searched = np.intersect1d(rows["seeds"], self.rows["seeds"])
        then, now = (
            run["passed"][:shared] & ~np.isin(np.arange(shared), np.intersect1d(run["broken"], searched))
            for run in (self.rows, rows)
        )
        broken, fixed = np.flatnonzero(then & ~now), np.flatnonzero(now & ~then)
        return {
            "run": str(self.path),
            "accuracy": self.result["accuracy"],
            "broken": self.result["generate"]["broken"],
            "seeds": self.result["generate"]["seeds"],
            "newly_broken": len(broken),
            "newly_fixed": len(fixed),
            "newly_broken_rows": broken[:LISTED],
            "newly_fixed_rows": fixed[:LISTED],
        }
