"""Single rows as the report shows them: a picture, a text or some columns, with the label and the answer."""

import math
from collections import Counter

import numpy as np

from neurofault.base.result import Json
from neurofault.core import Subject, parts_of
from neurofault.exhibits.texts import BETWEEN, shortened
from neurofault.exhibits.thumbnails import Thumbnails

BUDGET = 1e11  # multiply-adds for each extra pass of the model


def thumbnails_of(subject: Subject) -> Thumbnails:
    return Thumbnails.of(subject.network.space.main, subject.network.preprocess.layout.shape, subject.data.sample_rate)


def affordable(subject: Subject, most: int) -> int:
    """How many inputs an extra pass may take."""
    network = subject.network
    return int(min(max(min(BUDGET / network.anatomy.cost, 2**26 / math.prod(network.space.shape)), 24), most))


def short_names(subject: Subject) -> list[str]:
    """Hub models name a class by its synonyms, "tench, Tinca tinca". The first will do where it tells them apart."""
    first = [name.split(", ")[0] for name in subject.names]
    count = Counter(first)
    return [(short if count[short] == 1 else whole)[:100] for short, whole in zip(first, subject.names, strict=True)]


def answer_texts(subject: Subject, answers: np.ndarray) -> list[str]:
    return subject.network.task.texts(answers, short_names(subject))


def shown(
    subject: Subject,
    thumbnails: Thumbnails,
    group: str,
    rows: np.ndarray,
    changed: np.ndarray | None = None,
    whole: Subject | None = None,
) -> Json:
    """Rows with their labels and the model's answers. `changed` replaces their inputs, and `whole` has usual rows."""
    if not len(rows):
        return {}
    batch, evaluation = subject.batch(rows), subject.evaluation[rows]
    found: Json = {
        "row": subject.index[rows],
        "truth": answer_texts(subject, batch.y),
        "answer": answer_texts(subject, evaluation.answer),
    }
    found |= {"passed": evaluation.passed, **{key: value for key, value in batch.columns.items() if key == "file"}}
    stored, whole = batch.stored if changed is None else changed[rows], whole or subject
    space = subject.network.space
    stored = space.main_of(stored)
    if thumbnails.form == "text":
        found["text"] = [shortened(BETWEEN.join(parts)) for parts in parts_of(stored)]
    elif thumbnails.form == "columns":  # a row is told by its most unusual values
        usual = space.main_of(whole.batch(np.arange(min(len(whole), 256))).stored).reshape(-1, *thumbnails.shape)
        flat, known = stored.reshape(len(rows), -1), np.ma.masked_invalid(usual.astype(float))
        oddness = np.nan_to_num(abs(flat - known.mean(0).filled(0)) / (known.std(0).filled(0) + 1e-12), nan=2)
        if columns := subject.data.origin.columns:  # a category is as unusual as it is rare, unless nearly all are
            rarity = np.sqrt(len(usual) / ((usual == flat[:, None]).sum(1) + 1) - 0.99)
            few = [len(columns.categories.get(name, ())) <= len(usual) / 4 for name in columns.names]
            oddness = np.where(columns.categorical, rarity.clip(max=3) * few, oddness)
        odd = np.argsort(-oddness, kind="stable")[:, :3]
        found |= {"columns": odd, "values": cells_of(subject, flat, odd)}
    else:
        found |= thumbnails.inputs(stored)
    return {f"{group}_{key}": value for key, value in found.items()}


def cells_of(subject: Subject, rows: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Some values of each row. Where a table has categories or missing values, all are text."""
    columns, values = subject.data.origin.columns, np.take_along_axis(rows, places, 1)
    if not (columns and (columns.categories or subject.network.space.gaps)):
        return values
    return np.array(
        [
            [
                (columns.cell(n, value) or "missing")[:100]
                if columns.categorical[n] or value != value
                else f"{value:.7g}"
                for n, value in zip(*row, strict=True)
            ]
            for row in zip(places, values, strict=True)
        ]
    )
