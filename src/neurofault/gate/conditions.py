"""The gate: conditions on a run, saved failures run again, and what changed since a baseline."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurofault.base.errors import InputError, reading
from neurofault.base.result import Json, Result
from neurofault.core import Arrays, Subject
from neurofault.results.suite import Suite
from neurofault.runs import folder

LISTED = 1000  # rows of a list in a result; its count is always whole


def condition(name: str, passed: bool, message: str) -> Json:
    return {"name": name, "passed": bool(passed), "message": message}


def accuracy_condition(passed: np.ndarray, least: float) -> Json:
    right, total = int(passed.sum()), len(passed)
    held = right / total >= least
    found = f"Accuracy is {right / total:.2%} ({right:,} of {total:,})"
    return condition("min-accuracy", held, f"{found}, {'at least' if held else 'below'} the required {100 * least:g}%.")


def broken_condition(broken: int, seeds: int, most: float) -> Json:
    if not seeds:
        return condition("max-broken", False, "There were no seeds to test, so the share of broken seeds is unknown.")
    held = broken / seeds <= most
    found = f"{broken / seeds:.1%} of seeds broke ({broken:,} of {seeds:,})"
    return condition("max-broken", held, f"{found}, {'within' if held else 'over'} the allowed {100 * most:g}%.")


def stated(conditions: list[Json]) -> list[str]:
    return [("Passed: " if one["passed"] else "Failed: ") + one["message"] for one in conditions]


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
        return [f"{len(self.failing):,} of {self._total:,} saved inputs still fail.", *stated(self._conditions)]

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
    held = accuracy_condition(outcome.passed, least)
    return Replay(
        passed=held["passed"],
        failing=np.flatnonzero(~outcome.passed),
        _total=len(subject),
        _conditions=[held],
        _classes=classes,
    )


def record(subject: Subject, suite: Suite) -> Arrays:
    """What a later run needs of this one, to take it as its baseline."""
    return {
        "label": subject.y,
        "passed": subject.outcome.passed,
        "seeds": suite._found.rows,
        "broken": suite._found.broken,
        "means": _means(subject),
    }


def _means(subject: Subject) -> np.ndarray:
    """Of the first inputs. Unlike a digest, they outlast another version of an image decoder."""
    stored = subject.shard(np.arange(min(len(subject), 16))).stored
    return stored.reshape(len(stored), -1).mean(1, dtype=np.float64)


@dataclass(frozen=True)
class Baseline:
    path: Path
    accuracy: float
    distance: float
    generator: str
    wanted: int  # the seeds that it asked for
    rows: Arrays

    @classmethod
    def read(cls, path: Path) -> Baseline:
        result, rows = folder.read(path, "rows")
        if result.get("kind") != "check" or not rows:
            raise InputError(f"{path} is not a run of `check`. Give --baseline the folder that `check --out` wrote.")
        with reading(path, "a run of `check`"):
            own, rows = result["settings"], {key: rows[key] for key in ("label", "passed", "seeds", "broken", "means")}
            return cls(path, result["accuracy"], own["distance"], own["generator"], own["seeds"], rows)

    def require_same(self, subject: Subject, distance: float, generator: str) -> None:
        """Under other data or another search, a difference would say nothing about the model."""
        shared = min(len(subject), len(self.rows["label"]))
        if not np.array_equal(self.rows["label"][:shared], subject.y[:shared]):
            raise InputError(f"The baseline {self.path} was run on other data. Give the same data, in the same order.")
        if not math.isclose(distance, self.distance, rel_tol=1e-5):
            raise InputError(f"The baseline {self.path} has the distance {self.distance:g}. Leave out --distance.")
        if generator != self.generator:
            raise InputError(f"The baseline {self.path} has the generator {self.generator}. Leave out --generator.")
        then, now = self.rows["means"][:shared], _means(subject)[:shared]
        if abs(then - now).max() > 0.01 * abs(then).max():  # no error: a new model may want another size or crop
            subject.notes.append(
                "The labels are the baseline's, but the inputs differ. Check that it is the same data."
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
            "accuracy": self.accuracy,
            "broken": len(self.rows["broken"]),
            "seeds": len(self.rows["seeds"]),
            "newly_broken": len(broken),
            "newly_fixed": len(fixed),
            "newly_broken_rows": broken[:LISTED],
            "newly_fixed_rows": fixed[:LISTED],
        }
