"""What changed since an earlier run of `check`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurofault.base.errors import InputError, counted, reading
from neurofault.base.result import Json
from neurofault.core import Arrays, Data, Files, Subject, checksums, is_text
from neurofault.gate.conditions import LISTED
from neurofault.generators.found import Found
from neurofault.runs import folder


def record(subject: Subject, found: Found) -> Arrays:
    """What a later run needs of this one, to take it as its baseline. Rows are given by their places in the data."""
    return {
        "rows": subject.index,
        "label": subject.y,
        "passed": subject.evaluation.passed,
        "seeds": subject.index[found.rows],
        "broken": subject.index[found.broken],
        "checksums": checksums(subject.data, np.arange(len(subject.data))),
        "means": _means(subject.data),
    } | ({"given": subject.evaluation.answer > 0} if subject.network.model.multi_label else {})


def _means(data: Data) -> np.ndarray:
    """Of the first inputs. They are all that a run without `checksums` kept of its data."""
    stored = np.asarray(data.x[np.arange(min(len(data), 16))])
    stored = np.zeros(len(stored)) if is_text(data) else stored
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
        if result.get("kind") != "check" or not {"label", "passed", "seeds", "broken", "means"} <= rows.keys():
            raise InputError(f"{path} is not a run of `check`. Give --baseline the folder that `check --out` wrote.")
        with reading(path, "a run of `check`"):
            own, rows = result["settings"], {"rows": np.arange(len(rows["label"]))} | rows
            return cls(path, result["accuracy"], own["distance"], own["generator"], own["seeds"], rows)

    def require_same(self, subject: Subject, distance: float, generator: str) -> None:
        """Under other data or another search, a difference would say nothing about the model."""
        _, then, now = np.intersect1d(self.rows["rows"], subject.index, return_indices=True)
        before, after = self.rows["label"][then], subject.y[now]
        relabelled = (
            int((before != after).reshape(len(now), -1).any(1).sum()) if before.shape == after.shape else len(now)
        )
        mostly = f"{relabelled:,} of {len(now):,} labels differ" if 2 * relabelled >= len(now) else None
        if difference := self._difference(subject, relabelled) or mostly:
            raise InputError(
                f"The baseline {self.path} was run on other data: {difference}. Give the same data, in the same order."
            )
        if not math.isclose(distance, self.distance, rel_tol=1e-5):
            raise InputError(f"The baseline {self.path} has the distance {self.distance:g}. Leave out --distance.")
        if generator != self.generator:
            raise InputError(
                f"The baseline {self.path} has the generator {self.generator}. Give --generator {self.generator}."
            )
        if relabelled:
            subject.notes.append(
                f"{counted(relabelled, 'label')} changed since the baseline. Those rows are not compared."
            )
        if len(now) < len(subject):
            subject.notes.append(f"Only the {len(now):,} rows that the baseline has too are compared with it.")

    def _difference(self, subject: Subject, relabelled: int) -> str | None:
        kept, data = self.rows.get("checksums"), subject.data
        shared, most = sorted((len(self.rows["label"] if kept is None else kept), len(data)))
        if 2 * shared < most and (kept is not None or len(data) == shared or len(subject) == len(data)):
            return f"one has {shared:,} rows and the other {most:,}"
        if self.rows["label"].shape[1:] != subject.y.shape[1:]:
            return "its labels are of another kind"
        if kept is not None:
            other = np.flatnonzero(kept[:shared] != checksums(data, np.arange(shared)))
            return f"{len(other):,} inputs differ, the first in row {other[0]:,}" if len(other) else None
        if relabelled:
            return "the labels differ"
        then, now = self.rows["means"][:shared], _means(data)[:shared]
        if abs(then - now).max() <= 0.01 * abs(then).max():
            return None
        if not isinstance(data.x, Files):
            return "the first inputs differ"
        # A new model may want its files at another size or crop.
        subject.notes.append("The labels are the baseline's, but the inputs differ. Check that it is the same data.")
        return None

    def paired(self, rows: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The places, in the baseline and in `rows`, of the rows that both have with one label."""
        _, then, now = np.intersect1d(self.rows["rows"], rows, return_indices=True)
        same = (self.rows["label"][then] == labels[now]).all(tuple(range(1, labels.ndim)))
        return then[same], now[same]

    def changed(self, rows: Arrays) -> dict[str, np.ndarray]:
        """A row counts if its plain answer changed, or if both runs searched it and only one broke it."""
        places = self.paired(rows["rows"], rows["label"])
        shared, searched = rows["rows"][places[1]], np.intersect1d(rows["seeds"], self.rows["seeds"])
        then, now = (
            run["passed"][own] & ~np.isin(shared, np.intersect1d(run["broken"], searched))
            for run, own in zip((self.rows, rows), places, strict=True)
        )
        return {"newly_broken": shared[then & ~now], "newly_fixed": shared[now & ~then]}

    def described(self, changed: dict[str, np.ndarray]) -> Json:
        own = {"run": str(self.path), "accuracy": self.accuracy}
        counts = {
            name: len(rows) for name, rows in ({key: self.rows[key] for key in ("broken", "seeds")} | changed).items()
        }
        return own | counts | {f"{name}_rows": rows[:LISTED] for name, rows in changed.items()}
