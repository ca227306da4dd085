"""The rows that the report can list, and the choice of those that it pictures."""

from collections.abc import Sequence

import numpy as np

from neurofault.base.result import Json
from neurofault.core import Subject, turns
from neurofault.exhibits.thumbnails import Thumbnails

LISTED, FILE_NAME = 100_000, 120  # rows, and the characters kept from the end of a file's name
ROOMY = {"text": 3000, "columns": 2000}  # rows that are shown, where that takes no picture


def by_interest(subject: Subject, sets: Sequence[np.ndarray]) -> np.ndarray:
    """The listed rows. Each cell of the confusion matrix and each set takes turns, and right answers come last."""
    evaluation = subject.evaluation
    order, turn = np.argsort(-evaluation.margin, kind="stable"), np.zeros(len(subject))
    turn[order] = turns(evaluation.label[order] * len(subject.names) + evaluation.predicted[order])
    turn[evaluation.passed] = 20 * (1 + turn[evaluation.passed])
    for rows in sets:
        turn[rows] = np.minimum(turn[rows], np.arange(len(rows)) / 4)
    return np.argsort(turn, kind="stable")[:LISTED]


def pictured(thumbnails: Thumbnails) -> int:
    return ROOMY.get(thumbnails.form, 600 if thumbnails.small else 60)


def table(subject: Subject, rows: np.ndarray, sets: dict[str, np.ndarray], doubt: np.ndarray | None) -> Json:
    """Columns with an entry for each of the rows. The `sets` become the bits of one."""
    evaluation, task = subject.evaluation[rows], subject.network.task
    found: Json = {"row": subject.index[rows], "label": evaluation.label, "predicted": evaluation.predicted}
    found["sets"] = sum((np.isin(rows, own) << bit for bit, own in enumerate(sets.values())), 0 * rows)
    if task.has_classes:
        found["confidence"] = evaluation.confidence.astype(np.float16)
    else:
        texts = (task.texts(one, subject.names) for one in (subject.y[rows], evaluation.answer))
        found["truth"], found["answer"] = ([text[:FILE_NAME] for text in own] for own in texts)
    if files := getattr(subject.data.x, "files", None):
        found["file"] = [str(files[row])[-FILE_NAME:].encode(errors="replace") for row in subject.index[rows]]
    if doubt is not None:
        found["doubt"] = doubt[rows].clip(0, 1e4).astype(np.float16)
    if groups := subject.data.origin.groups:
        found["groups"] = np.stack([values[subject.index[rows]].astype(str) for values in groups.values()], 1)
    own = {"set_names": list(sets), "group_names": list(groups)}
    return {f"table_{key}": value for key, value in found.items()} | {key: one for key, one in own.items() if one}
