"""A researcher's own localizer, run as a row of the table is."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError
from neurofault.core import Subject, gradient
from neurofault.localizers.ranking import Focus, Ranking, neuron, nothing_to_rank
from neurofault.localizers.table import LocalizerMethod


class Activations:
    """What a localizer is given. `neurons` lists the hidden neurons as (layer, index), in the order of all arrays.

    `failed` and `passed` mark rows of the data. With --class or --confusion, some rows are neither.
    """

    def __init__(self, subject: Subject, focus: Focus) -> None:
        self._subject, evaluation = subject, subject.evaluation
        self.neurons = [(layer.name, n) for layer in subject.network.anatomy.layers for n in range(layer.size)]
        self.failed, self.passed = focus.failures(evaluation), focus.inputs(evaluation) & evaluation.passed

    def values(self, rows: np.ndarray) -> np.ndarray:
        """(rows, neurons): each neuron's value before its activation function. `rows` are numbers, or a mask."""
        return self._subject.network.values(self._subject.tensors(rows)[0]).cpu().numpy()

    def gradients(self, rows: np.ndarray) -> np.ndarray:
        """(rows, neurons): how fast each row's loss grows with a factor on each neuron's output."""
        network, (x, y) = self._subject.network, self._subject.tensors(rows)

        @torch.enable_grad()
        def slopes(part: slice) -> Tensor:
            gates = x.new_ones(len(x[part]), len(self.neurons), requires_grad=True)
            return gradient(network.task.loss(network.run(x[part], gates=gates)[0], y[part]).sum(), [gates])[0]

        return torch.cat(network.in_batches(len(x), slopes)).cpu().numpy()


class Localizer(Protocol):
    def __call__(self, activations: Activations, /) -> np.ndarray:
        """One score for each neuron. Higher is more suspicious."""


@dataclass(frozen=True, kw_only=True)
class OwnLocalizer(LocalizerMethod):
    function: Localizer
    called: str

    @property
    def name(self) -> str:
        return self.called

    def rank(self, subject: Subject, focus: Focus, top: int) -> Ranking:
        anatomy, activations = subject.network.anatomy, Activations(subject, focus)
        anatomy.require_neurons()
        if statement := nothing_to_rank(subject, focus, activations.passed):
            return statement
        scores = np.asarray(self.function(activations), float)
        if scores.shape != (anatomy.neurons,):
            raise InputError(f"The localizer {self.name} must return {anatomy.neurons} scores, not {scores.shape}.")
        neurons = tuple(neuron(anatomy, n, scores[n], f"scored by {self.name}") for n in anatomy.best(scores, top))
        verdict = f"By {self.name}, {neurons[0]} is the most suspicious neuron."
        return Ranking(verdict=verdict, neurons=neurons, scores=scores)
