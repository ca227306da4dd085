"""Fitting the incoming weights of several neurons together."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.core.model import Weights
from neurofault.core.network import gradient
from neurofault.core.subject import Outcome, Subject
from neurofault.core.tail import Tail
from neurofault.localizers.edits import DAMPING, Edit, descend, metrics
from neurofault.localizers.ranking import Focus
from neurofault.localizers.refit import Work
from neurofault.localizers.sampling import Sample, draw
from neurofault.localizers.screen import leverage
from neurofault.localizers.trials import Trials

HOLD, PULL = 10.0, 3.0  # in `realign`, the weights of keeping the passes' outputs and of moving the failures'
RATE = 0.3
Loss = Callable[[Tensor, slice], Tensor]  # of the outputs on a slice of a sample


def _weights(edits: Sequence[Edit], offsets: list[list[Tensor]]) -> Weights:
    weights: Weights = {}
    for edit, own in zip(edits, offsets, strict=True):
        weights = edit.together(own, weights)
    return weights


@dataclass(frozen=True)
class Fit:
    edits: list[Edit]  # of one neuron each
    outcome: Outcome  # on all of the subject's rows

    @property
    def numbers(self) -> list[int]:
        return [edit.numbers[0] for edit in self.edits]

    def weights(self, factor: float = 1.0) -> Weights:
        return _weights(self.edits, [[factor * offset for offset in edit.offsets] for edit in self.edits])


class Fitter:
    def __init__(self, subject: Subject, focus: Focus) -> None:
        self.subject, self.focus, self.network = subject, focus, subject.network
        self.work, self.rng = Work.of(subject.network.anatomy.cost, 1.0), np.random.default_rng(subject.seed)

    def _edits(self, numbers: Sequence[int], x: Tensor, damping: float) -> list[Edit]:
        anatomy = self.network.anatomy
        measured = metrics(self.network, x, {int(anatomy.depth[number]) for number in numbers}, damping)
        located = [(int(anatomy.depth[number]), anatomy.locate(number)[1]) for number in numbers]
        return [Edit(self.network, place, [index], measured[place]) for place, index in located if place in measured]

    def started(self, numbers: Sequence[int], rows: np.ndarray) -> list[Edit]:
        """Each neuron at the best of its starting points."""
        sample = draw(self.subject, self.focus, rows, self.work.rows, self.rng)
        edits = self._edits(numbers, sample.x, DAMPING)
        for edit in edits:
            Trials(edit, sample).start()
        return edits

    def restore(self, edits: list[Edit], rows: np.ndarray, latest: Outcome, pace: float = 1.0) -> Fit:
        """Lowers the loss. The passes that the `latest` weights come nearest to breaking are drawn most often."""
        first, guide = self.subject.outcome, self.subject.take(np.arange(len(self.subject)))
        guide.known = Outcome(first.label, first.predicted, np.maximum(first.margin, latest.margin), first.loss)
        sample = draw(guide, self.focus, rows, 16 * self.work.rows, self.rng)
        copies = [edit.subset([0]) for edit in edits]
        return self._fit(copies, sample, lambda out, part: sample[part].loss(self.network, out), 5, 0.1 * pace)

    def strongest(self, rows: np.ndarray, count: int) -> list[int]:
        """The neurons with which `realign` gets furthest."""
        network, sample = self.network, draw(self.subject, self.focus, rows, 4 * self.work.rows, self.rng)
        measured = metrics(network, sample.x[~sample.failed], network.all_layers, DAMPING / 20)
        return network.anatomy.best(leverage(network, sample, measured).cpu().numpy(), count).tolist()

    def realign(self, numbers: Sequence[int], rows: np.ndarray) -> Fit:
        """Gives failures the outputs that passes of their class have, while passes keep theirs.

        Steps favour the directions that no passing input takes, so they can be long and still break little.
        """
        sample = draw(self.subject, self.focus, rows, 16 * self.work.rows, self.rng)
        edits = self._edits(numbers, sample.x[~sample.failed], DAMPING / 20)
        return self._fit(edits, sample, self._misalignment(sample), 10, RATE)

    def misalignments(self, fits: Sequence[Fit], rows: np.ndarray) -> list[float]:
        """What `realign` lowers, for each fit on the same sample of the rows."""
        sample = draw(self.subject, self.focus, rows, 4 * self.work.rows, self.rng)
        loss = self._misalignment(sample)
        return [float(loss(self.network.logits(sample.x, fit.weights()), slice(None))) for fit in fits]

    def _misalignment(self, sample: Sample) -> Loss:
        network, failed = self.network, sample.failed
        wanted = network.logits(sample.x).clamp_min(-1e4)
        weight = torch.where(failed, PULL / failed.sum(), HOLD / (~failed).sum())
        if network.regression:
            wanted = sample.y.where(failed[:, None], wanted)
        else:
            members = torch.nn.functional.one_hot(sample.y, network.classes) * ~failed[:, None]
            counts = members.sum(0)[sample.y]
            typical = (members.T.float() @ wanted)[sample.y] / counts.clamp_min(1)[:, None]
            wanted, weight = typical.where(failed[:, None], wanted), weight * (counts > 0)
        spread = wanted.var().clamp_min(1e-12)

        def loss(out: Tensor, part: slice) -> Tensor:
            apart = out.clamp_min(-1e4) - wanted[part]
            if network.regression:
                return apart.square().mean(1) @ weight[part]
            return sample[part].loss(network, out) + apart.var(1, correction=0) @ weight[part] / spread

        return loss

    def _fit(self, edits: list[Edit], sample: Sample, loss: Loss, length: int, rate: float) -> Fit:
        count = -(-len(sample.y) // min(self.work.rows, self.network.batch_size))
        parts = [slice(part, None, count) for part in range(count)]
        names = list(dict.fromkeys(name for edit in edits for name in edit.names))
        tails = Tail.of_batches(self.network, [sample.x[part] for part in parts], names)

        def slopes(offsets: list[list[Tensor]], step: int) -> list[Tensor]:
            out = tails[step % count](_weights(edits, offsets))
            return gradient(loss(out, parts[step % count]), [offset for own in offsets for offset in own])

        descend(edits, slopes, length * self.work.steps, rate)
        weights = _weights(edits, [edit.offsets for edit in edits])
        return Fit(edits, self.subject.outcome_with(weights, np.arange(len(self.subject))))
