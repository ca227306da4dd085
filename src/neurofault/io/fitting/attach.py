"""Joins a model and its data into a subject."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np
import torch

from neurofault.core import Data, Model, Network, Space, Subject, revised
from neurofault.core.errors import InputError
from neurofault.core.normalisation import Normalisation
from neurofault.core.options import at_least
from neurofault.io.fitting import sharing, texts
from neurofault.io.fitting.fit import fit
from neurofault.modalities.several import unpacked
from neurofault.runtime import parity
from neurofault.runtime.placement import device_for
from neurofault.runtime.pytorch import running

HUGE = 1e8  # no weight is so large, unless its training has diverged


@contextmanager
def attach(
    model: Model,
    data: Data,
    *,
    seed: int = 0,
    device: str | torch.device | None = None,
    batch_size: int | None = None,
    may_be_broken: bool = False,
    with_parity: bool = True,
) -> Iterator[Subject]:
    """With `may_be_broken`, a model is taken even if its weights are NaN, or it lacks some classes or tokens.

    Without `with_parity`, it is left to the caller to add `parity.notes`, which take a few passes.
    """
    at_least("seed", seed, 0)
    at_least("batch_size", batch_size, 1)
    with torch.inference_mode(False):
        reading, data = fit(model, data, device_for(model.module, device))
        if not may_be_broken:
            texts.require_embedded(reading, data)
        with running(reading, batch_size) as network:
            if may_be_broken:
                task = network.task.with_room_for(data, network.model)
                network = replace(network, task=task, broken_layers=_broken_layers(network))
            subject = _subject(network, data, seed)
            if with_parity:
                subject.notes.extend(parity.notes(subject))
            yield subject


def _broken_layers(network: Network) -> tuple[str, ...]:
    """Those with NaN or huge weights. Infinity alone may be a mask, so it counts only if the outputs show it."""
    tensors = {**network.parameters, **network.buffers}
    numbers = {name: tensor for name, tensor in tensors.items() if tensor.is_floating_point() and tensor.numel()}
    names = [name for name, tensor in numbers.items() if not tensor.abs().max() < HUGE]
    if not names or network.task.answered(network.logits(network.decode(network.sample))).all():
        return ()
    return tuple(dict.fromkeys(map(network.layer_of, names)))


def beside(subject: Subject, data: Data) -> tuple[Subject, Subject]:
    """The subject and other data, on one network. A table's bounds are widened to hold both."""
    network = subject.network
    data = _with_guesses_of(subject, data)
    if network.preprocess.transform:
        first_table, data = sharing.two_tables(network.model, subject.data, data)
        subject = replace(subject, data=first_table)
    reading, data = fit(network.model, data, network.device)
    _require_stored_alike(subject, data, reading.space)

    network = replace(network, space=network.space.widened(reading.space))
    if reading.preprocess.transform:
        # Only this transform knows the categories of both tables.
        network = replace(network, preprocess=reading.preprocess)
    second = _subject(network, data, subject.seed)
    subject.notes.extend(f"{data.source.name}: {note}" for note in second.notes if note not in subject.notes)
    return replace(subject, network=network), second


def _subject(network: Network, data: Data, seed: int) -> Subject:
    network = replace(network, task=network.task.with_options(network, data))
    labels = network.task.targets(data, network.model)
    data = revised(data, guesses=(*data.guesses, *labels.guesses))
    guesses = (*network.model.guesses, *data.guesses)
    notes = [guess.sentence for guess in guesses if guess.doubtful]
    return Subject(network, data, labels.y, labels.names, np.arange(len(data)), seed, notes)


def _with_guesses_of(subject: Subject, data: Data) -> Data:
    """The subject's kind and scale hold for other data too, if that is of the same type and states no kind."""
    if data.annotations and hasattr(data.x, "like") and isinstance(data.x, type(subject.data.x)):
        return revised(data, x=data.x.like(subject.data.x))
    if data.normalisation is None and data.x.dtype.kind == "f":
        data = revised(data, normalisation=subject.data.normalisation or Normalisation())
    if data.kind or data.x.dtype != unpacked(subject.data).x.dtype:
        return data
    space = subject.network.space.main
    kind = space.modality.name if data.x.shape[1:] == space.shape else None
    return revised(data, kind=kind, max_value=space.max_value or 0)


def _require_stored_alike(subject: Subject, data: Data, space: Space) -> None:
    """`space` is that of the other data."""
    first = subject.data
    first_space = subject.network.space
    if space.shape != first_space.shape or space.max_value != first_space.max_value:
        raise InputError(
            f"{data.source.name} has inputs of {data.x.shape[1:]} {data.x.dtype}, and {first.source.name} of "
            f"{first_space.shape} {first.x.dtype}. Store both alike."
        )
    if data.columns and first.columns and not np.array_equal(data.columns.names, first.columns.names):
        raise InputError(
            f"{data.source.name} and {first.source.name} differ in their columns or their order. Make both alike."
        )
