"""Finds the smallest trigger of one kind for each of some classes, all in one batch.

Each step moves a trigger toward its class. Its size then shrinks if more rows were turned than the level asks for, and
grows if fewer were, so that the size settles where the trigger just works.
"""

from __future__ import annotations

import math
from dataclasses import dataclass, replace

import numpy as np
import torch
from scipy.special import softmax
from torch import Tensor
from torch.nn import functional as F

from neurofault.core import Evaluation, Network, Subject, Weights, generator_for, gradient, log_odds, per_row
from neurofault.triggers.kinds import Canvas, Kind, kinds_for, lengths

LEVEL = 0.75  # of the rows, that a trigger must turn. Sizes are compared there.
HOSTS, ELEMENTS = 1000, 2**26  # the most rows, and values, that a search keeps at hand
MOMENTUM = 0.7


def _levelling(evaluation: Evaluation, count: int) -> np.ndarray:
    """The shift of the logits under which all classes are answered equally often, if all are equally common.

    Without it, a class that was common in training would take a smaller change than the others, as a backdoor's does.
    """
    sizes, shift = np.bincount(evaluation.label, minlength=count), np.zeros(count)
    for _ in range(30):
        chances = softmax(evaluation.scores + shift[evaluation.top], 1) / sizes[evaluation.label, None]
        shift -= np.log(np.bincount(evaluation.top.ravel(), chances.ravel(), count).clip(0.1)) * (sizes > 0)
    return shift * sizes / (sizes + 10)


def others(subject: Subject, side: np.ndarray, label: int, most: int) -> np.ndarray:
    """Rows on which to measure a trigger: those that are neither of its class nor taken for it."""
    return subject.spread(side[(subject.y[side] != label) & (subject.evaluation.predicted[side] != label)], most)


@dataclass(frozen=True)
class Hosts:
    """The rows that triggers are put on. `shift` is added to the logits, so that no class is favoured."""

    network: Network
    x: Tensor
    y: Tensor
    predicted: Tensor
    shift: Tensor
    draw: torch.Generator

    @classmethod
    def of(cls, subject: Subject, side: np.ndarray) -> Hosts:
        network, evaluation = subject.network, subject.evaluation
        rows = subject.spread(side, int(np.clip(ELEMENTS // math.prod(network.space.shape), 32, HOSTS)))
        (x, y), shift = subject.tensors(rows), network.tensor(_levelling(evaluation[side], network.task.count))
        return cls(network, x, y, network.tensor(evaluation.predicted[rows]), shift, generator_for(subject.seed, 16))

    @property
    def kinds(self) -> list[Kind]:
        return kinds_for(self.network.space.kind, Canvas(self.network).planes(self.x))

    def unshifted(self) -> Hosts:
        return replace(self, shift=torch.zeros_like(self.shift))

    def sample(self, labels: Tensor, count: int) -> Tensor:
        """For each class, `count` inputs that are neither of it nor taken for it, if there are any."""
        chances = ((self.y != labels[:, None]) + 1e-4) * ((self.predicted != labels[:, None]) + 1e-4)
        return self.x[torch.multinomial(chances.cpu(), count, True, generator=self.draw).flatten()]


@dataclass(frozen=True)
class Triggers:
    """One for each of `labels`. `reach` is the recent log odds of its class, with the trigger on."""

    kind: Kind
    labels: Tensor
    p: Tensor
    size: Tensor
    momentum: Tensor
    reach: Tensor

    @classmethod
    def begun(cls, hosts: Hosts, kind: Kind, labels: Tensor, steps: int, rows: int) -> Triggers:
        """Large triggers that are made as strong as they can be, while they shrink to the kind's start."""
        p, zero = (torch.zeros(len(labels), *shape, device=labels.device) for shape in (kind.parameters, ()))
        found = cls(kind, labels, p, zero, p, zero)
        for size in kind.start * np.geomspace(kind.opening, 1, steps):
            found = replace(found, size=zero + float(size)).step(hosts, rows, 1, None)
        return found

    @property
    def tensors(self) -> tuple[Tensor, ...]:
        return self.labels, self.p, self.size, self.momentum, self.reach

    def __getitem__(self, which: np.ndarray | slice) -> Triggers:
        return Triggers(self.kind, *(one[which] for one in self.tensors))

    def __add__(self, other: Triggers) -> Triggers:
        return Triggers(self.kind, *map(torch.cat, zip(self.tensors, other.tensors, strict=True)))

    def put(self, network: Network, x: Tensor, draw: torch.Generator) -> Tensor:
        return Canvas(network).put(self.kind, self.p, x, draw)

    def on(self, subject: Subject, rows: np.ndarray) -> np.ndarray:
        """The rows with the one trigger on them, as the data would store them."""
        network, stored = subject.network, subject.batch(rows).stored
        x = network.decode(stored)
        return network.space.encode(stored, (self.put(network, x, generator_for(*rows[:1])) - x) / Canvas(network).span)

    def turns(self, subject: Subject, rows: np.ndarray) -> np.ndarray:
        """Which of the rows the one trigger sends to its class."""
        network, parts = subject.network, np.array_split(rows, len(rows) // 64 + 1)
        out = torch.cat([network.logits(network.decode(self.on(subject, part))) for part in parts])
        return (out.argmax(1) == self.labels).cpu().numpy()

    def step(
        self, hosts: Hosts, rows: int, pace: float, level: float | None = LEVEL, weights: Weights | None = None
    ) -> Triggers:
        """`pace` is from 0 to 1. Without a `level` the sizes stay, and rows that are turned are pushed on too."""
        network, kind, targets = hosts.network, self.kind, self.labels.repeat_interleave(rows)
        with torch.enable_grad():
            p = self.p.clone().requires_grad_()
            x = Canvas(network).put(kind, p, hosts.sample(self.labels, rows), hosts.draw)

        @torch.enable_grad()
        def batch(part: slice) -> tuple[Tensor, Tensor]:
            inputs = x[part].detach().requires_grad_()
            out = network.run(inputs, weights=weights)[0] + hosts.shift
            odds = log_odds(out / getattr(network.task, "scale", 1), targets[part])
            return gradient((odds if level is None else F.logsigmoid(odds)).sum(), [inputs])[0], out.detach()

        slopes, out = map(torch.cat, zip(*network.in_batches(len(x), batch), strict=True))
        slope = kind.usable(self.p, torch.autograd.grad(x, p, slopes.nan_to_num(0, 0, 0))[0])
        momentum, size = MOMENTUM * self.momentum + slope / per_row(lengths(slope), slope), self.size
        if level is not None:
            surplus = (out.argmax(1) == targets).view(-1, rows).float().mean(1) - level
            size = (size * torch.exp(-pace * surplus.clamp(min=-0.25) / 2)).clamp(max=kind.largest)
        moved = self.p + momentum * per_row(pace / 2 * kind.length(size) / lengths(momentum), momentum)
        reach = log_odds(out, targets).nan_to_num(0).view(-1, rows).mean(1).lerp(self.reach, 0.3)
        return Triggers(kind, self.labels, kind.project(moved, size), size, momentum, reach)

    def descend(
        self, hosts: Hosts, steps: int, rows: int, paces: tuple[float, float], level: float = LEVEL
    ) -> Triggers:
        found = self
        for pace in np.linspace(*paces, steps):
            found = found.step(hosts, rows, float(pace), level)
        return found
