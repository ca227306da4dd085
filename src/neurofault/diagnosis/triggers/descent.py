"""Finds the smallest trigger of one kind for each of some classes, all in one batch.

Each step moves a trigger toward its target class. Its size then shrinks if its attack success rate, the share of clean
rows that it sends to that class, is above the rate that is asked for, and grows if it is below. So the size settles
where the trigger just works.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import scipy
import torch
from torch import Tensor
from torch.nn import functional as F

from neurofault.core import Evaluation, Network, Subject, generator_for, gradient, log_odds, per_row
from neurofault.core.trigger_kind import TriggerKind, lengths
from neurofault.diagnosis.triggers.canvas import Canvas

SUCCESS_RATE = 0.75  # the attack success rate at which the sizes of triggers are compared
MOMENTUM = 0.7
# A search keeps as many clean rows at hand as hold so many values, within these limits.
MOST_VALUES = 2**26
LEAST_CLEAN_ROWS = 32
MOST_CLEAN_ROWS = 1000


def others(subject: Subject, side: np.ndarray, label: int, most: int) -> np.ndarray:
    """Returns rows on which to measure a trigger: those that are neither of its class nor predicted as it."""
    is_other = (subject.y[side] != label) & (subject.evaluation.predicted[side] != label)
    return subject.spread(side[is_other], most)


def _levelling_shift(evaluation: Evaluation, class_count: int) -> np.ndarray:
    """Returns the shift of the logits under which all classes are predicted equally often, if all are equally common.

    Without it, a class that was common in training would take a smaller change than the others, as a backdoor's does.
    """
    class_sizes = np.bincount(evaluation.label, minlength=class_count)
    shift = np.zeros(class_count)
    for _ in range(30):
        probabilities = scipy.special.softmax(evaluation.scores + shift[evaluation.top], 1)
        weighted = probabilities / class_sizes[evaluation.label, None]
        predicted_mass = np.bincount(evaluation.top.ravel(), weighted.ravel(), class_count)
        shift -= np.where(class_sizes > 0, np.log(predicted_mass.clip(0.1)), 0)
    return shift * class_sizes / (class_sizes + 10)  # the shift of a class with few rows is trusted less


@dataclass(frozen=True)
class CleanRows:
    """The rows that triggers are put on."""

    network: Network
    x: Tensor
    y: Tensor
    predicted: Tensor
    shift: Tensor  # it is added to the logits, so that no class is favoured
    draw: torch.Generator

    @classmethod
    def of(cls, subject: Subject, side: np.ndarray) -> CleanRows:
        network = subject.network
        evaluation = subject.evaluation
        count = int(np.clip(MOST_VALUES // math.prod(network.space.shape), LEAST_CLEAN_ROWS, MOST_CLEAN_ROWS))
        rows = subject.spread(side, count)
        x, y = subject.tensors(rows)
        predicted = network.tensor(evaluation.predicted[rows])
        shift = network.tensor(_levelling_shift(evaluation[side], network.task.count))
        return cls(network, x, y, predicted, shift, generator_for(subject.seed, 16))

    @property
    def kinds(self) -> list[TriggerKind]:
        return Canvas(self.network).trigger_kinds(self.x)

    def unshifted(self) -> CleanRows:
        return replace(self, shift=torch.zeros_like(self.shift))

    def sample(self, labels: Tensor, count: int) -> Tensor:
        """Draws for each class `count` inputs that are neither of it nor predicted as it, if there are any."""
        of_other_class = self.y != labels[:, None]
        predicted_as_other = self.predicted != labels[:, None]
        # No weight is quite 0, so that something is drawn even if no row qualifies.
        weights = (of_other_class + 1e-4) * (predicted_as_other + 1e-4)
        rows = torch.multinomial(weights.cpu(), count, replacement=True, generator=self.draw)
        return self.x[rows.flatten()]


@dataclass(frozen=True)
class Triggers:
    """Triggers of one kind. Every tensor has one entry for each trigger."""

    kind: TriggerKind
    labels: Tensor  # the target classes
    p: Tensor  # the parameters
    size: Tensor
    momentum: Tensor
    target_odds: Tensor  # the log odds of the target class with the trigger on, as a running mean over the steps

    @classmethod
    def begun(cls, clean: CleanRows, kind: TriggerKind, labels: Tensor, steps: int, rows: int) -> Triggers:
        """Starts with large triggers, and makes them as strong as they can be while they shrink to `kind.start`."""
        p = torch.zeros(len(labels), *kind.parameters, device=labels.device)
        zeros = torch.zeros(len(labels), device=labels.device)
        triggers = cls(kind, labels, p, size=zeros, momentum=p, target_odds=zeros)
        for size in kind.start * np.geomspace(kind.opening, 1, steps):
            triggers = replace(triggers, size=zeros + float(size))
            triggers = triggers.step(clean, rows, pace=1, success_rate=None)
        return triggers

    @property
    def _tensors(self) -> tuple[Tensor, ...]:
        return self.labels, self.p, self.size, self.momentum, self.target_odds

    def __getitem__(self, which: np.ndarray | slice) -> Triggers:
        return Triggers(self.kind, *(tensor[which] for tensor in self._tensors))

    def __add__(self, other: Triggers) -> Triggers:
        pairs = zip(self._tensors, other._tensors, strict=True)
        return Triggers(self.kind, *(torch.cat(pair) for pair in pairs))

    def put(self, network: Network, x: Tensor, draw: torch.Generator) -> Tensor:
        """Puts the triggers on the inputs. Each gets an equal run of the rows."""
        return Canvas(network).put(self.kind, self.p, x, draw)

    def on(self, subject: Subject, rows: np.ndarray) -> np.ndarray:
        """Returns the rows with the trigger on them, as the data would store them. There must be just one trigger."""
        network = subject.network
        stored = subject.batch(rows).stored
        x = network.decode(stored)
        triggered = self.put(network, x, generator_for(*rows[:1]))
        return network.space.encode(stored, (triggered - x) / Canvas(network).span)

    def turns(self, subject: Subject, rows: np.ndarray) -> np.ndarray:
        """Marks the rows that the trigger sends to its class. There must be just one trigger."""
        network = subject.network
        batches = np.array_split(rows, len(rows) // 64 + 1)
        logits = torch.cat([network.logits(network.decode(self.on(subject, batch))) for batch in batches])
        return (logits.argmax(1) == self.labels).cpu().numpy()

    def descend(
        self, clean: CleanRows, steps: int, rows: int, paces: tuple[float, float], success_rate: float = SUCCESS_RATE
    ) -> Triggers:
        """Takes several steps, at a pace that goes evenly from the first of `paces` to the second."""
        triggers = self
        for pace in np.linspace(*paces, steps):
            triggers = triggers.step(clean, rows, float(pace), success_rate)
        return triggers

    def step(self, clean: CleanRows, rows: int, pace: float, success_rate: float | None = SUCCESS_RATE) -> Triggers:
        """Takes one step, on `rows` clean rows for each trigger. `pace` is the step's length, from 0 to 1.

        Without a `success_rate` to aim at, the sizes stay, and rows that reach the target class are pushed on too.
        """
        kind = self.kind
        targets = self.labels.repeat_interleave(rows)
        slope, logits = self._gradient(clean, rows, targets, saturate=success_rate is not None)
        momentum = MOMENTUM * self.momentum + slope / per_row(lengths(slope), slope)

        size = self.size
        if success_rate is not None:
            measured_rate = (logits.argmax(1) == targets).view(-1, rows).float().mean(1)
            surplus = (measured_rate - success_rate).clamp(min=-0.25)
            size = (size * torch.exp(-pace * surplus / 2)).clamp(max=kind.largest)

        step_length = pace / 2 * kind.length(size)
        moved = self.p + momentum * per_row(step_length / lengths(momentum), momentum)
        odds = log_odds(logits, targets).nan_to_num(0).view(-1, rows).mean(1)
        target_odds = odds.lerp(self.target_odds, 0.3)
        return Triggers(kind, self.labels, kind.project(moved, size), size, momentum, target_odds)

    def _gradient(self, clean: CleanRows, rows: int, targets: Tensor, saturate: bool) -> tuple[Tensor, Tensor]:
        """Puts the triggers on fresh clean rows. Returns the gradient toward the target classes, and the logits.

        With `saturate`, a row counts for less the more surely it reaches its target class.
        """
        network = clean.network
        with torch.enable_grad():
            p = self.p.clone().requires_grad_()
            x = Canvas(network).put(self.kind, p, clean.sample(self.labels, rows), clean.draw)

        @torch.enable_grad()
        def of_batch(part: slice) -> tuple[Tensor, Tensor]:
            inputs = x[part].detach().requires_grad_()
            logits = network.run(inputs)[0] + clean.shift
            objective = log_odds(logits / network.task.scale, targets[part])
            if saturate:
                objective = F.logsigmoid(objective)
            return gradient(objective.sum(), [inputs])[0], logits.detach()

        batch_slopes, batch_logits = zip(*network.in_batches(len(x), of_batch), strict=True)
        input_slopes = torch.cat(batch_slopes).nan_to_num(0, 0, 0)
        slope = torch.autograd.grad(x, p, input_slopes)[0]
        return self.kind.usable(self.p, slope), torch.cat(batch_logits)
