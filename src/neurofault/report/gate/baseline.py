"""What changed since an earlier run of `check`."""

from __future__ import annotations

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from neurofault.core import Arrays, Data, Files, Need, Subject, checksums, holds_text
from neurofault.core.copies import first_rows
from neurofault.core.errors import InputError, counted, reading
from neurofault.core.result import SCHEMA, Json
from neurofault.report.gate.conditions import LISTED
from neurofault.report.gate.shared import shared_rows
from neurofault.report.runs import folder
from neurofault.report.runs.migration import rows_of_today
from neurofault.search.record import SearchRecord

MEAN_ROWS = 16  # a run without `checksums` kept only the means of so many inputs
MEAN_TOLERANCE = 0.01  # by this share of the largest, those means may differ in the same data


def record(subject: Subject, search: SearchRecord, wanted: int) -> Arrays:
    """All that a later run needs of this one, to take it as its baseline. Rows are given by their places in the data.

    Users commit this file, so no input may go into it. `wanted` is the number of seeds that the run asked for.
    """
    arrays = {
        "schema": np.array(SCHEMA),
        "task": np.array(subject.task.name),
        "distance": np.array(search.budget.distance),
        "generator": np.array(search.method),
        "wanted": np.array(wanted),
        "rows": subject.index,
        "label": subject.y,
        "passed": subject.evaluation.passed,
        "seeds": subject.index[search.rows],
        "broken": subject.index[search.broken],
        "checksums": checksums(subject.data, np.arange(len(subject.data))),
    }
    arrays |= subject.task.record(subject)
    groups = subject.data.groups
    if groups:
        arrays["group_columns"] = np.array(list(groups))
        arrays["groups"] = np.stack([first_rows(values[subject.index]) for values in groups.values()], 1)
    return arrays


def _means(data: Data) -> np.ndarray:
    """The mean of each of the first inputs. They are all that a run without `checksums` kept of its data."""
    stored = np.asarray(data.x[np.arange(min(len(data), MEAN_ROWS))])
    if holds_text(data):
        return np.zeros(len(stored))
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
        """Reads a run's folder, or its rows.npz alone."""
        rows = folder.read_rows(path)
        if not {"label", "passed", "seeds", "broken"} <= rows.keys():
            raise InputError(f"{path} is not a run of `check`. Give --baseline the folder that `check --out` wrote.")
        with reading(path, "a run of `check`"):
            rows = rows_of_today(rows, lambda: folder.read_result(path)["settings"])
            return cls(
                path=path,
                accuracy=float(rows.get("score", rows["passed"].mean())),
                distance=float(rows["distance"]),
                generator=str(rows["generator"]),
                wanted=int(rows["wanted"]),
                rows=rows,
            )

    def require_same(self, subject: Subject, distance: float, generator: str) -> None:
        """Refuses other data or another search, under which a difference would say nothing about the model."""
        is_alike = subject.network.offers(Need.REGIONS) or self.rows["label"].shape[1:] == subject.y.shape[1:]
        if not is_alike or self.rows["task"] != subject.task.name:
            raise self._refusal("its labels are of another kind")
        shared = shared_rows(self.rows, subject)
        relabelled = int(shared.baseline.relabelled.sum())
        self._require_same_length(subject)
        if "checksums" in self.rows:
            self._require_same_checksums(subject.data)
        elif relabelled:
            raise self._refusal("the labels differ")
        else:
            self._require_same_means(subject)
        if relabelled and 2 * relabelled >= len(shared.now):
            raise self._refusal(f"{relabelled:,} of {len(shared.now):,} labels differ")
        self._require_same_search(distance, generator)
        subject.task.require_comparable(self.rows, subject, str(self.path))
        if relabelled:
            subject.notes.append(self._relabelling_note(relabelled))
        if len(shared.now) < len(subject):
            subject.notes.append(f"Only the {len(shared.now):,} rows that the baseline has too are compared with it.")

    def _refusal(self, difference: str) -> InputError:
        return InputError(
            f"The baseline {self.path} was run on other data: {difference}. Give the same data, in the same order."
        )

    @property
    def _length(self) -> int:
        """How many rows its data had. Without checksums, only the rows that it ran on are known."""
        return len(self.rows.get("checksums", self.rows["label"]))

    def _require_same_length(self, subject: Subject) -> None:
        """One run's data may be longer than the other's, up to twice as long."""
        length = len(subject.data)
        shorter = min(self._length, length)
        longer = max(self._length, length)
        if 2 * shorter >= longer:
            return
        # Where this run takes only part of its data, a baseline without checksums may have done so too.
        may_be_part = "checksums" not in self.rows and self._length < length and len(subject) != length
        if not may_be_part:
            raise self._refusal(f"one has {shorter:,} rows and the other {longer:,}")

    def _require_same_checksums(self, data: Data) -> None:
        common = min(self._length, len(data))
        differing = np.flatnonzero(self.rows["checksums"][:common] != checksums(data, np.arange(common)))
        if len(differing):
            raise self._refusal(f"{len(differing):,} inputs differ, the first in row {differing[0]:,}")

    def _require_same_means(self, subject: Subject) -> None:
        common = min(self._length, len(subject.data))
        then = self.rows["means"][:common]
        now = _means(subject.data)[:common]
        if abs(then - now).max() <= MEAN_TOLERANCE * abs(then).max():
            return
        if not isinstance(subject.data.x, Files):
            raise self._refusal("the first inputs differ")
        # A new model may want its files at another size or crop.
        subject.notes.append("The labels are the baseline's, but the inputs differ. Check that it is the same data.")

    def _require_same_search(self, distance: float, generator: str) -> None:
        if not math.isclose(distance, self.distance, rel_tol=1e-5):
            raise InputError(f"The baseline {self.path} has the distance {self.distance:g}. Leave out --distance.")
        if generator != self.generator:
            raise InputError(
                f"The baseline {self.path} has the generator {self.generator}. Give --generator {self.generator}."
            )

    def _relabelling_note(self, relabelled: int) -> str:
        if "answer" in self.rows or "given" in self.rows:
            how = "Both models are judged by the new labels."
        else:
            how = "It kept no answers, so it is taken to be right on those rows."
        return f"{counted(relabelled, 'label')} changed since the baseline. {how}"

    def changed(self, subject: Subject, rows: Arrays) -> dict[str, np.ndarray]:
        """The newly broken and the newly fixed rows, given this run's own record in `rows`.

        A row counts if its plain answer changed, or if both runs searched it and only one broke it.
        """
        shared = shared_rows(self.rows, subject)
        places = subject.index[shared.now]
        searched_by_both = np.intersect1d(rows["seeds"], self.rows["seeds"])
        broken_then = np.isin(places, np.intersect1d(self.rows["broken"], searched_by_both))
        broken_now = np.isin(places, np.intersect1d(rows["broken"], searched_by_both))
        sound_then = shared.baseline.passed & ~broken_then
        sound_now = rows["passed"][shared.now] & ~broken_now
        if "unit_passed" in rows:  # an image counts by the objects that it has lost and gained
            balance = np.bincount(rows["unit_row"], rows["unit_passed"] * 1 - self.rows["unit_passed"], len(places))
            return {"newly_broken": places[balance < 0], "newly_fixed": places[balance > 0]}
        return {"newly_broken": places[sound_then & ~sound_now], "newly_fixed": places[sound_now & ~sound_then]}

    def described(self, changed: dict[str, np.ndarray]) -> Json:
        """The baseline's part of result.json."""
        return {
            "run": str(self.path),
            "accuracy": self.accuracy,
            "broken": len(self.rows["broken"]),
            "seeds": len(self.rows["seeds"]),
            **{name: len(rows) for name, rows in changed.items()},
            **{f"{name}_rows": rows[:LISTED] for name, rows in changed.items()},
        }
