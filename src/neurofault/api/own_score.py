"""Notes on where the user's own code probably gets another score than we do, because we do the right thing unasked."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np

from neurofault.core import Evaluation, Files, Subject, answers, cut
from neurofault.core.errors import InputError
from neurofault.core.other_reading import OtherReading
from neurofault.runtime.pytorch import Torch

BATCH = 32  # rows that are run together in training mode, as a user's loader might
MOST_BATCHES = 16
LEAST_CHANGED = 0.01  # of the answers, for training mode to be worth a note


def notes(subject: Subject) -> list[str]:
    data = subject.data
    readings = [*data.other_readings, *(data.x.other_readings(subject.index) if isinstance(data.x, Files) else ())]
    found = [_of_reading(subject, reading) for reading in readings]
    return list(filter(None, [*found, *_of_training_mode(subject)]))


def _of_reading(subject: Subject, reading: OtherReading) -> str:
    is_used = np.isin(reading.places, subject.index)
    if not is_used.any() or reading.x.shape[1:] != subject.network.space.shape:
        return ""
    rows = np.searchsorted(subject.index, reading.places[is_used])
    places = np.flatnonzero(is_used)
    parts = [(rows[part], reading.x[places[part]]) for part in cut(np.arange(len(rows)), subject.network, 1)]
    ours, theirs = _scores(subject, rows, _evaluation(subject, parts))
    return reading.sentence.format(ours=ours, theirs=theirs)


def _of_training_mode(subject: Subject) -> Iterator[str]:
    """Only a module that the user hands over has a mode of their choosing. One that is loaded here is always new."""
    backend = subject.network.backend
    if not isinstance(backend, Torch) or not backend.in_training or subject.network.model.source.name:
        return
    batches = np.array_split(np.arange(len(subject)), max(len(subject) // BATCH, 1))
    batches = batches[:: len(batches) // MOST_BATCHES + 1]
    with suppress(InputError):  # in that mode, a module may return something else
        if not _mode_matters(subject, backend, batches[0]):
            return
        with backend.as_it_came():
            other = _evaluation(subject, [(rows, subject.batch(rows).stored) for rows in batches])
        rows = np.concatenate(batches)
        if subject.task.differ(subject.apart(rows).evaluation, other, subject.y[rows]).mean() >= LEAST_CHANGED:
            ours, theirs = _scores(subject, rows, other)
            yield (
                f"The module came in training mode, where dropout and batch norm behave differently. We call eval(), "
                f"which gives {ours}. In training mode, with batches of {len(batches[0])}, it is {theirs}. Call "
                f"model.eval() before "
                "you evaluate or serve it."
            )


def _mode_matters(subject: Subject, backend: Torch, rows: np.ndarray) -> bool:
    x = subject.inputs(rows[:4])
    with backend.as_it_came():
        as_it_came = subject.network.logits(x)
    return not as_it_came.allclose(subject.network.logits(x), equal_nan=True)


def _evaluation(subject: Subject, parts: list[tuple[np.ndarray, np.ndarray]]) -> Evaluation:
    """Of some batches, each given by its rows and its stored inputs."""
    network = subject.network
    observed = [answers(network, network.logits(network.decode(stored)), subject.batch(rows)) for rows, stored in parts]
    return subject.judge(observed, subject.y[np.concatenate([rows for rows, _ in parts])])


def _scores(subject: Subject, rows: np.ndarray, other: Evaluation) -> tuple[str, str]:
    where = "" if len(rows) == len(subject) else f" on {len(rows):,} of the rows"
    ours = subject.apart(rows).evaluation.accuracy
    return f"{ours:.1%} {subject.task.metric}{where}", f"{other.accuracy:.1%}"
