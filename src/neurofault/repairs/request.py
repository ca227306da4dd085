"""What a repair is given, and what it gives back."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import Any

import torch

from neurofault.core import Evaluation, Subject, Weights, here
from neurofault.generators.judge import Budget
from neurofault.localizers.ranking import Focus, Neuron
from neurofault.triggers.descent import Triggers
from neurofault.triggers.words import Word


@dataclass(frozen=True)
class Request:
    subject: Subject  # holds no held-out row
    focus: Focus
    budget: Budget
    max_drop: float  # of overall accuracy, that a repair of some failures may cost
    backdoors: Sequence[Sequence[Any]] = ()  # the `Triggers`, or the `Word`, of each one that the diagnosis found


@dataclass(frozen=True)
class Patch:
    weights: Weights
    neurons: tuple[Neuron, ...] = ()  # that were refitted
    what: str = "Training all weights"  # in words; or, without weights, why there is nothing to repair
    focus: Focus | None = None  # the failures that it is meant to fix, where the repair chose them itself
    triggers: tuple[Triggers | Word, ...] = ()  # that were unlearned, one for each class
    standing: tuple[int, ...] = ()  # classes that still stand out in a fresh search for triggers


@contextmanager
def patched(subject: Subject, weights: Weights, known: Evaluation | None = None) -> Iterator[Subject]:
    """The subject, with its model's parameters and buffers pointing at other values meanwhile. None is written to.

    `known` is the evaluation under those weights, if the caller has it.
    """
    parameters = {**subject.network.parameters, **dict(subject.network.model.module.named_buffers())}
    before = {name: parameters[name].data for name in weights}
    try:
        for name, tensor in weights.items():
            parameters[name].data = torch.empty_like(before[name]).copy_(tensor)
        yield replace(subject, runner=here, given=known)
    finally:
        for name, data in before.items():
            parameters[name].data = data
