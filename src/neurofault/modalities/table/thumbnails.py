"""Rows of a table in the report. Each is told by a few of its columns."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from neurofault.core import Arrays, Columns, Subject, margin
from neurofault.core.thumbnails import Look, Thumbnails

COLUMNS = 64  # the most that are kept of a failure
USUAL_ROWS = 256  # against which a row's values are unusual or not


@dataclass(frozen=True)
class CellThumbnails(Thumbnails):
    names: Sequence[str]  # of the columns

    look = Look(
        "columns",
        element="column",
        drawn=False,
        about_rows="Each row is shown by its three most unusual values.",
        about_failures="The columns that matter most to the wrong answer come first.",
    )

    @classmethod
    def of(cls, subject: Subject) -> "CellThumbnails":
        columns = subject.data.columns
        if columns is None:
            return cls([f"[{place}]" for place in range(math.prod(subject.network.space.main.shape))])
        return cls(columns.names.tolist())

    @property
    def most(self) -> int:
        return 2000

    def description(self) -> Arrays:
        return {"column_names": np.asarray(self.names)}

    def of_rows(self, stored: np.ndarray, usual: Subject) -> Arrays:
        first = usual.batch(np.arange(min(len(usual), USUAL_ROWS))).stored
        others = usual.network.space.main_of(first).reshape(len(first), -1)
        rows = stored.reshape(len(stored), -1)
        known = np.ma.masked_invalid(others.astype(float))
        oddness = abs(rows - known.mean(0).filled(0)) / (known.std(0).filled(0) + 1e-12)
        oddness = np.nan_to_num(oddness, nan=2)
        columns = usual.data.columns
        if columns:  # a category is as unusual as it is rare, unless nearly all are
            rarity = np.sqrt((len(others) / ((others == rows[:, None]).sum(1) + 1) - 0.99).clip(0))
            few = [len(columns.categories.get(name, ())) <= len(others) / 4 for name in columns.names]
            oddness = np.where(columns.categorical, rarity.clip(max=3) * few, oddness)
        oddest = np.argsort(-oddness, kind="stable")[:, :3]
        return {"columns": oddest, "values": _cells(usual, rows, oddest)}

    def of_failures(self, subject: Subject, rows: np.ndarray, stored: np.ndarray) -> Arrays:
        space = subject.network.space
        seeds = subject.batch(rows).stored
        moved = abs(space.change(seeds, stored)).reshape(len(rows), -1)
        seeds = seeds.reshape(moved.shape)
        failures = stored.reshape(moved.shape)
        furthest = np.argsort(-moved, kind="stable")[:, : min(COLUMNS, math.prod(space.main.shape))]
        columns = np.stack([_by_help(subject, *each) for each in zip(rows, seeds, failures, furthest, strict=True)])
        return {
            "columns": columns,
            "before": _cells(subject, seeds, columns),
            "values": _cells(subject, failures, columns),
            "changed": (moved > 0).sum(1),
        }


def _by_help(subject: Subject, row: int, seed: np.ndarray, failure: np.ndarray, columns: np.ndarray) -> np.ndarray:
    """The columns, by how much the model's answer recovers when one alone is put back. Unchanged ones come last."""
    network = subject.network
    undone = np.tile(failure, (len(columns), 1))
    undone[np.arange(len(columns)), columns] = seed[columns]
    out = network.logits(network.decode(undone.reshape(-1, *network.space.shape)))
    y = network.tensor(subject.y[[row] * len(columns)])
    margins = margin(*network.task.scores(out, y)).cpu().numpy()
    unchanged = (seed == failure)[columns] | np.isnan(seed[columns])
    return columns[np.lexsort((margins, unchanged))]


def _cells(subject: Subject, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Some values of each row. Where a table has categories or missing values, all are text."""
    columns = subject.data.columns
    values = np.take_along_axis(rows, places, 1)
    if not (columns and (columns.categories or subject.network.space.gaps)):
        return values
    texts = [_text(columns, place, value) for place, value in zip(places.flat, values.flat, strict=True)]
    return np.array(texts).reshape(values.shape)


def _text(columns: Columns, place: int, value: float) -> str:
    if columns.categorical[place] or np.isnan(value):
        return (columns.cell(place, value) or "missing")[:100]
    return f"{value:.7g}"
