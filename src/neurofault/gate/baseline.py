"""What changed since an earlier run of `check`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurofault.base.errors import InputError, reading
from neurofault.base.result import Json
from neurofault.core import Arrays, Subject
from neurofault.gate.conditions import LISTED
from neurofault.generators.driver import Found
from neurofault.runs import folder


def record(subject: Subject, found: Found) -> Arrays:
    """What a later run needs of this one, to take it as its baseline."""
    return {
        "label": subject.y,
        "passed": subject.evaluation.passed,
        "seeds": found.rows,
        "broken": found.broken,
        "means": _means(subject),
    }


def _means(subject: Subject) -> np.ndarray:
    """Of the first inputs. Unlike a digest, they outlast another version of an image decoder."""
    stored = subject.batch(np.arange(min(len(subject), 16))).stored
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
            raise InputError(f"The baseline {self.path} has another generator. Give --generator {self.generator}.")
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
