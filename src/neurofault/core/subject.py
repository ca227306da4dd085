"""The model under test together with its labelled data: what every method receives."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, fields, replace
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError
from neurofault.base.options import at_least
from neurofault.base.progress import track
from neurofault.core import labels, shards
from neurofault.core.data import Data
from neurofault.core.fitting import fit
from neurofault.core.model import Model, Weights, pick_device
from neurofault.core.network import Network, margin
from neurofault.core.shards import Arrays, Runner, Shard, Work


@dataclass(frozen=True)
class Outcome:
    """The model's answers, one entry per row. A regression's classes are those of `Network.scores`."""

    label: np.ndarray
    predicted: np.ndarray
    margin: np.ndarray  # above 0 where the model is wrong
    loss: np.ndarray

    @property
    def passed(self) -> np.ndarray:
        return self.label == self.predicted

    @property
    def accuracy(self) -> float:
        return float(self.passed.mean())

    @cached_property
    def temperature(self) -> float:
        """The divisor of the scores, from 1/900 to 30, at which the model is as sure as it is right."""
        grid = 30 ** (np.arange(-58, 30) / 29)
        return float(grid[np.logaddexp(0, self.margin[:5000, None] / grid).sum(0).argmin()])

    @classmethod
    def join(cls, parts: list[Arrays]) -> Outcome:
        return cls(*(np.concatenate([part[key] for part in parts]) for key in ("label", "predicted", "margin", "loss")))


def answers(network: Network, out: Tensor, shard: Shard) -> Arrays:
    """A shard's part of an `Outcome`."""
    finite = out.amax(1).isfinite()  # NaN spreads to the maximum; -inf may mask a class
    if not finite.all():
        raise InputError(
            f"The model's output is NaN or infinite for row {shard.rows[int(finite.byte().argmin())]}. "
            "Check its weights for NaN, and --mean and --std."
        )
    y = network.tensor(shard.y)
    scores, label = network.scores(out, y)
    found = {
        "label": label,
        "predicted": scores.argmax(1),
        "margin": margin(scores, label),
        "loss": network.loss(out, y),
    }
    return {key: value.cpu().numpy() for key, value in found.items()}


def _answer(weights: Weights | None, network: Network, shard: Shard) -> Arrays:
    return answers(network, network.logits(network.decode(shard.stored), weights), shard)


class Subject:
    def __init__(self, network: Network, data: Data, seed: int = 0, runner: Runner = shards.here) -> None:
        self.network, self.data, self.seed, self.runner = network, data, seed, runner
        model = network.model
        read = (
            labels.targets(data, network.width)
            if network.regression
            else labels.classes(data, network.classes, model.classes)
        )
        self.y, self.names, self.notes = read.y, read.names, list(read.notes)
        self.index = np.arange(len(self.y))  # the rows' places in the data
        self.known: Outcome | None = None  # a pass that sees all rows anyway may leave the outcome here

    def __len__(self) -> int:
        return len(self.y)

    def shard(self, rows: np.ndarray) -> Shard:
        stored = np.asarray(self.data.x[self.index[rows]])
        self.network.space.validate(stored, self.index[rows])
        return Shard(rows, stored, self.y[rows])

    def batch(self, rows: np.ndarray) -> tuple[Tensor, Tensor]:
        return self.network.decode(np.asarray(self.data.x[self.index[rows]])), self.network.tensor(self.y[rows])

    def map(self, stage: str, work: Work, pieces: list[np.ndarray]) -> Iterator[Arrays]:
        return track(self.runner(stage, self.network, work, self.shard, pieces), stage, len(pieces))

    @property
    def outcome(self) -> Outcome:
        if self.known is None:
            pieces = shards.cut(np.arange(len(self)), self.network, 1)
            self.known = Outcome.join(list(self.map("accuracy", partial(_answer, None), pieces)))
        return self.known

    def outcome_with(self, weights: Weights, rows: np.ndarray) -> Outcome:
        pieces = shards.cut(rows, self.network, 1)
        return Outcome.join([_answer(weights, self.network, self.shard(piece)) for piece in track(pieces, "accuracy")])

    def take(self, rows: np.ndarray) -> Subject:
        """Some of the rows, numbered anew, as a subject."""
        part = copy.copy(self)
        part.index, part.y = self.index[rows], self.y[rows]
        part.known = self.known and Outcome(*(getattr(self.known, field.name)[rows] for field in fields(Outcome)))
        return part

    def beside(self, data: Data) -> Subject:
        """Other data for the same network. A table's bounds grow to hold both."""
        network, space = self.network, self.network.space
        fitted, data = fit(network.model, data, network.device)
        if (fitted.space.shape, fitted.space.white) != (space.shape, space.white):
            raise InputError(
                f"{data.origin.name} has inputs of {data.x.shape[1:]} {data.x.dtype}, and {self.data.origin.name} of "
                f"{space.shape} {self.data.x.dtype}. Store both alike."
            )
        if (
            data.origin.columns
            and self.data.origin.columns
            and not np.array_equal(data.origin.columns.names, self.data.origin.columns.names)
        ):
            raise InputError(
                f"{data.origin.name} and {self.data.origin.name} have other columns, or another order. Make both alike."
            )
        low, high = np.minimum(space.low, fitted.space.low), np.maximum(space.high, fitted.space.high)
        network.space = replace(space, low=np.asarray(low), high=np.asarray(high))
        return Subject(network, data, self.seed)

    @property
    def groups(self) -> np.ndarray:
        """Rows that came from one seed share a number."""
        return self.index if self.data.origin.seeds is None else self.data.origin.seeds[self.index]

    def class_number(self, name: int | str | None) -> int | None:
        """A class as the user names it: by name, or else by number."""
        if name is None:
            return None
        self.network.require_classes("Choosing a class")
        text = str(name)
        if text in self.names:
            return self.names.index(text)
        if text.isdecimal() and int(text) < len(self.names):
            return int(text)
        raise InputError(f"There is no class {text!r}. Give a name, or a number from 0 to {len(self.names) - 1}.")

    def seeds(self, count: int | None, only_class: int | None = None) -> np.ndarray:
        """The first rows that the model gets right."""
        at_least("seeds", count, 1)
        passed = self.outcome.passed
        return np.flatnonzero(passed if only_class is None else passed & (self.outcome.label == only_class))[:count]

    def doubts(self) -> list[str]:
        """What the user should know before trusting a result."""
        outcome = self.outcome
        chance = 1 / self.network.classes
        if self.network.regression or self.data.origin.seeds is not None or len(self) < 10:
            return self.notes
        if outcome.accuracy > chance + 0.15 * (1 - chance):
            return self.notes
        return [
            f"Accuracy is {outcome.accuracy:.1%}, near chance ({chance:.1%}). Check the scaling of the inputs "
            "(--bounds), --mean and --std, the channel order (RGB or BGR) and the label order (--classes).",
            *self.notes,
        ]


@contextmanager
def attach(
    model: Model, data: Data, *, seed: int = 0, device: str | torch.device | None = None, batch_size: int | None = None
) -> Iterator[Subject]:
    at_least("seed", seed, 0)
    at_least("batch_size", batch_size, 1)
    with torch.inference_mode(False):
        network, data = fit(model, data, pick_device(device))
        network.batch_size = batch_size or 0
        with network.running():
            yield Subject(network, data, seed)


def generator_for(*key: int | np.integer) -> torch.Generator:
    """A random stream of its own for each key, such as (seed, row). It is on the CPU, to be the same on any device."""
    return torch.Generator().manual_seed(int(np.random.SeedSequence([int(part) for part in key]).generate_state(1)[0]))
