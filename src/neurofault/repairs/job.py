"""What a repair is given, and what it gives back."""

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch

from neurofault.core import Subject, Weights, shards
from neurofault.generators.judge import Reach
from neurofault.localizers.ranking import Focus, Neuron


@dataclass(frozen=True)
class Job:
    subject: Subject  # holds no held-out row
    focus: Focus
    reach: Reach
    max_drop: float  # of overall accuracy, that a repair of some failures may cost


@dataclass(frozen=True)
class Patch:
    weights: Weights
    neurons: tuple[Neuron, ...] = ()  # empty when all weights are trained


@contextmanager
def patched(subject: Subject, weights: Weights) -> Iterator[Subject]:
    """The subject, with its model's parameters pointing at other values meanwhile. None is written to."""
    parameters = subject.network.parameters
    before = {name: parameters[name].data for name in weights}
    changed = copy.copy(subject)
    changed.known, changed.runner = None if weights else subject.known, shards.here
    try:
        for name, tensor in weights.items():
            parameters[name].data = torch.empty_like(before[name]).copy_(tensor)
        yield changed
    finally:
        for name, data in before.items():
            parameters[name].data = data
