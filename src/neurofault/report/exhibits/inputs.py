"""Single rows as the report shows them: a picture, a text or some columns, with the label and the answer."""

import math
from collections import Counter

import numpy as np
from numpy.typing import ArrayLike

from neurofault.core import Need, Subject
from neurofault.core.thumbnails import Thumbnails
from neurofault.diagnosis.effort import share_for
from neurofault.report.exhibits import regions

Exhibits = dict[str, ArrayLike]  # by name, what becomes the arrays of exhibits.npz

# The limits on each extra pass of the model.
PASS_WORK = 1e11  # multiply-adds, of which a large model gets a share
PASS_ELEMENTS = 2**26  # in all its inputs
LEAST_INPUTS = 24  # so many are always allowed

NAME_LENGTH = 100  # the characters that are kept of a class's name


def thumbnails_of(subject: Subject) -> Thumbnails:
    return subject.modality.thumbnails(subject)


def affordable(subject: Subject, most: int) -> int:
    """How many inputs an extra pass may take."""
    network = subject.network
    by_time = PASS_WORK * share_for(network.anatomy.cost) / network.anatomy.cost
    by_memory = PASS_ELEMENTS / math.prod(network.space.shape)
    allowed = max(min(by_time, by_memory), LEAST_INPUTS)
    return int(min(allowed, most))


def short_names(subject: Subject) -> list[str]:
    """Hub models name a class by its synonyms, "tench, Tinca tinca". The first will do where it tells them apart."""
    firsts = [name.split(", ")[0] for name in subject.names]
    counts = Counter(firsts)
    names = [first if counts[first] == 1 else whole for first, whole in zip(firsts, subject.names, strict=True)]
    return [name[:NAME_LENGTH] for name in names]


def answer_texts(subject: Subject, answers: np.ndarray) -> list[str]:
    return subject.task.texts(answers, short_names(subject))


def prefixed(group: str, arrays: Exhibits) -> Exhibits:
    return {f"{group}_{key}": value for key, value in arrays.items()}


def shown(
    subject: Subject,
    thumbnails: Thumbnails,
    group: str,
    rows: np.ndarray,
    *,
    changed: np.ndarray | None = None,
    usual: Subject | None = None,
    share: float = 1,
) -> Exhibits:
    """The thumbnails of some rows, with their labels and the model's answers.

    `changed` replaces the subject's inputs. `usual` has ordinary rows to compare with, if the subject's are not.
    `share` is that of the usual room, for a picture with boxes or masks.
    """
    if not len(rows):
        return {}
    batch = subject.batch(rows)
    evaluation = subject.evaluation[rows]
    arrays: Exhibits = {
        "row": subject.index[rows],
        "truth": answer_texts(subject, batch.y),
        "answer": answer_texts(subject, evaluation.answer),
        "passed": evaluation.passed,
    }
    if "file" in batch.columns:
        arrays["file"] = batch.columns["file"]
    stored = batch.stored if changed is None else changed[rows]
    if subject.network.offers(Need.REGIONS):
        arrays["picture"] = regions.pictures(subject, stored, batch.y, evaluation.answer, group != "seed", share)
    else:
        arrays |= thumbnails.of_rows(subject.network.space.main_of(stored), usual or subject)
    return prefixed(group, arrays)
