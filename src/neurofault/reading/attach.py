"""Joins a model and its data into a subject."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from neurofault.backends import parity
from neurofault.backends.pytorch import running
from neurofault.base.errors import InputError
from neurofault.base.options import at_least
from neurofault.core import Columns, Data, Model, Network, Subject, pick_device, revised
from neurofault.core.columns import recoded
from neurofault.core.origin import DataOrigin
from neurofault.reading.fitting import fit
from neurofault.reading.labels import labels_of
from neurofault.reading.several import unpacked


def _subject(network: Network, data: Data, seed: int) -> Subject:
    labels = labels_of(data, network)
    data = revised(data, guesses=(*data.origin.guesses, *labels.guesses))
    notes = [guess.sentence for guess in (*network.model.origin.guesses, *data.origin.guesses) if guess.doubtful]
    return Subject(network, data, labels.y, labels.names, np.arange(len(data)), seed, notes)


@contextmanager
def attach(
    model: Model, data: Data, *, seed: int = 0, device: str | torch.device | None = None, batch_size: int | None = None
) -> Iterator[Subject]:
    at_least("seed", seed, 0)
    at_least("batch_size", batch_size, 1)
    with torch.inference_mode(False):
        reading, data = fit(model, data, pick_device(device))
        with running(reading, batch_size) as network:
            subject = _subject(network, data, seed)
            subject.notes.extend(parity.notes(subject))
            yield subject


def _with_categories(origin: DataOrigin, other: Data) -> Columns | None:
    theirs = other.origin.columns
    return replace(origin.columns, categories=theirs.categories) if origin.columns and theirs else origin.columns


def beside(subject: Subject, data: Data) -> tuple[Subject, Subject]:
    """The subject and other data, on one network. A table's bounds are widened to hold both."""
    network, space, own = subject.network, subject.network.space, subject.data.origin
    main = space.main
    if data.x.dtype == unpacked(subject.data).x.dtype and not data.origin.kind:  # the first one's guesses hold for both
        data = revised(data, kind=main.kind if data.x.shape[1:] == main.shape else None, max_value=main.max_value or 0)
    if own.columns and data.origin.columns and own.columns.categories:  # a category has one number in both
        x, columns = recoded(np.asarray(data.x), data.origin.columns, own.columns.categories)
        data = revised(data, columns=columns)
        data.x = x
    reading, data = fit(network.model, data, network.device)
    other = reading.space
    if (other.shape, other.max_value) != (space.shape, space.max_value):
        raise InputError(
            f"{data.origin.name} has inputs of {data.x.shape[1:]} {data.x.dtype}, and {own.name} of "
            f"{space.shape} {subject.data.x.dtype}. Store both alike."
        )
    if data.origin.columns and own.columns and not np.array_equal(data.origin.columns.names, own.columns.names):
        raise InputError(f"{data.origin.name} and {own.name} differ in their columns or their order. Make both alike.")
    low, high = np.asarray(np.minimum(space.low, other.low)), np.asarray(np.maximum(space.high, other.high))
    network = replace(network, space=replace(space, low=low, high=high, gaps=space.gaps or other.gaps))
    if reading.preprocess.transform:  # which knows the categories of both
        network = replace(network, preprocess=reading.preprocess)
        subject = replace(subject, data=revised(subject.data, columns=_with_categories(own, data)))
    second = _subject(network, data, subject.seed)
    subject.notes.extend(f"{data.origin.name}: {note}" for note in second.notes if note not in subject.notes)
    return replace(subject, network=network), second
