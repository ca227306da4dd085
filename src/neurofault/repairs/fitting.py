"""Fitting the incoming weights of several neurons together."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Evaluation, Subject, Weights, gradient, per_row
from neurofault.localizers.edits import DAMPING, Edit, descend, metrics
from neurofault.localizers.ranking import Focus
from neurofault.localizers.refit import Sizes
from neurofault.localizers.sampling import draw
from neurofault.localizers.screen import leverage
from neurofault.localizers.tail import Tail
from neurofault.localizers.trials import Trials
from neurofault.repairs.marks import Marks

SOFT = 2.0  # the temperature at which `realign` compares outputs
Loss = Callable[[Tensor, slice], Tensor]  # of the outputs on a slice of a sample


def _weights(edits: Sequence[Edit], offsets: list[list[Tensor]]) -> Weights:
    weights: Weights = {}
    for edit, own in zip(edits, offsets, strict=True):
        weights = edit.together(own, weights)
    return weights


@dataclass(frozen=True)
class Fit:
    edits: list[Edit]  # of one neuron each
    evaluation: Evaluation  # on all of the subject's rows

    @property
    def numbers(self) -> list[int]:
        return [edit.numbers[0] for edit in self.edits]

    def weights(self, factor: float = 1.0) -> Weights:
        return _weights(self.edits, [[factor * offset for offset in edit.offsets] for edit in self.edits])


@dataclass(frozen=True)
class Distillation:
    """Inputs, and the soft targets that a refit should learn for them."""

    x: Tensor
    y: Tensor
    wanted: Tensor
    marked: Tensor

    def loss(self, out: Tensor, part: slice = slice(None)) -> Tensor:
        soft = (out.clamp_min(-1e4) / SOFT).log_softmax(1)
        return torch.nn.functional.kl_div(soft, self.wanted[part], reduction="batchmean")


class Fitter:
    def __init__(self, subject: Subject, focus: Focus) -> None:
        self.subject, self.focus, self.network = subject, focus, subject.network
        self.sizes, self.rng = Sizes.of(subject.network.anatomy.cost, 1.0), np.random.default_rng(subject.seed)

    def _edits(self, numbers: Sequence[int], x: Tensor, damping: float) -> list[Edit]:
        anatomy = self.network.anatomy
        measured = metrics(self.network, x, set(map(anatomy.place, numbers)), damping)
        return [Edit(self.network, [n], measured[anatomy.place(n)]) for n in numbers if anatomy.place(n) in measured]

    def started(self, numbers: Sequence[int], rows: np.ndarray) -> list[Edit]:
        """Each neuron at the best of its starting points."""
        sample = draw(self.subject, self.focus, rows, self.sizes.rows, self.rng)
        edits = self._edits(numbers, sample.x, DAMPING)
        for edit in edits:
            Trials(edit, sample).start()
        return edits

    def restore(self, edits: list[Edit], rows: np.ndarray, latest: Evaluation, pace: float = 1.0) -> Fit:
        """Lowers the loss. The passes that the `latest` weights come nearest to breaking are drawn most often."""
        first = self.subject.evaluation
        guide = replace(self.subject, given=replace(first, margin=np.maximum(first.margin, latest.margin)))
        sample = draw(guide, self.focus, rows, 16 * self.sizes.rows, self.rng)
        copies = [edit.subset([0]) for edit in edits]
        return self._fit(copies, sample.x, lambda out, part: sample[part].loss(self.network, out), 5, 0.1 * pace)

    def strongest(self, rows: np.ndarray, count: int, last: bool = False) -> list[int]:
        """The neurons with which `realign` gets furthest; with `last`, those of the last layer that can be refitted."""
        network, sample = self.network, draw(self.subject, self.focus, rows, 4 * self.sizes.rows, self.rng)
        measured = metrics(network, sample.x[~sample.failed], network.all_layers, DAMPING / 20)
        measured = {place: measured[place] for place in sorted(measured)[-1:]} if last else measured
        return network.anatomy.best(leverage(network, sample, measured).cpu().numpy(), count).tolist()

    def pasted(self, marks: Marks, rows: np.ndarray) -> Distillation:
        """Four parts alike in size: passes, blends of passes, and twice the passes with marks pasted on."""
        network = self.network
        x, y = self.subject.tensors(
            self.rng.permutation(rows[self.subject.evaluation.passed[rows]])[: 4 * self.sizes.rows]
        )
        # Blends stand for the clean inputs that the data lacks, on which the outputs should stay as well.
        blends = x.lerp(x.roll(1, 0), per_row(network.tensor(self.rng.random(len(x)) / 2), x))
        own, blended = network.logits(x), network.logits(blends)
        inputs = torch.cat([x, blends, marks.paste(x, self.rng), marks.paste(x, self.rng)])
        order = network.tensor(self.rng.permutation(len(inputs)))
        wanted = (torch.cat([own, blended, own, own]) / SOFT).softmax(1)
        return Distillation(inputs[order], y.repeat(4)[order], wanted[order], order >= 2 * len(x))

    def shifted(self, rows: np.ndarray, drop: float) -> Distillation:
        """The class in focus is favoured where the model says the other, as far as a fall in accuracy of `drop` allows.

        A dozen failures would be learned by heart. This target exists for every input, so it carries over.
        """
        label, other = self.focus.label, self.focus.predicted
        x, y = self.subject.tensors(self.rng.permutation(rows)[: 64 * self.sizes.rows])
        out = self.network.logits(x).clamp_min(-1e4)
        push = torch.zeros_like(out)
        push[:, label] = 1 if other is None else (out / SOFT).softmax(1)[:, other]
        sizes = torch.linspace(0, 1, 101).to(out) * (out.amax(1) - out[:, label]).quantile(0.9)
        right = torch.stack([((out + size * push).argmax(1) == y).float().mean() for size in sizes])
        moved = out + sizes[right >= right[0] - drop][-1] * push
        wanted = (moved / SOFT).softmax(1)
        # The inputs whose outputs should move the most, and as many others.
        order, half = (wanted - (out / SOFT).softmax(1))[:, label].argsort(descending=True), 8 * self.sizes.rows
        chosen = torch.cat([order[:half], order[half:].sort().values[:half]]).sort().values
        return Distillation(x[chosen], y[chosen], wanted[chosen], torch.zeros_like(chosen, dtype=torch.bool))

    def realign(self, numbers: Sequence[int], examples: Distillation, rate: float = 0.3) -> Fit:
        """Steps favour the directions that no clean input takes, so they can be long and still break little."""
        edits = self._edits(numbers, examples.x[~examples.marked], DAMPING / 20)
        return self._fit(edits, examples.x, examples.loss, 10, rate)

    def _fit(self, edits: list[Edit], x: Tensor, loss: Loss, length: int, rate: float) -> Fit:
        count = -(-len(x) // min(self.sizes.rows, self.network.batch_size))
        parts = [slice(part, None, count) for part in range(count)]
        names = list(dict.fromkeys(name for edit in edits for name in edit.names))
        tails = Tail.of_batches(self.network, [x[part] for part in parts], names)

        def slopes(offsets: list[list[Tensor]], step: int) -> list[Tensor]:
            out = tails[step % count](_weights(edits, offsets))
            return gradient(loss(out, parts[step % count]), [offset for own in offsets for offset in own])

        descend(edits, slopes, length * self.sizes.steps, rate)
        weights = _weights(edits, [edit.offsets for edit in edits])
        return Fit(edits, self.subject.evaluate_with(weights, np.arange(len(self.subject))))
