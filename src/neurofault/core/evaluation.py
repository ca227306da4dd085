"""A model's answers on rows of data. They are worked out once, and never changed."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields
from functools import cached_property

import numpy as np
from torch import Tensor

from neurofault.base.errors import InputError
from neurofault.core.batch import Arrays, Batch
from neurofault.core.model import Weights
from neurofault.core.network import Network
from neurofault.core.task import margin

KEPT = 16  # scores per row, so that memory does not grow with rows times classes


@dataclass(frozen=True)
class Evaluation:
    """Every array has one entry per row. `label` and `predicted` are outcomes of the task."""

    label: np.ndarray
    predicted: np.ndarray
    answer: np.ndarray  # in the form of the targets
    margin: np.ndarray  # above 0 where the model is wrong
    loss: np.ndarray
    top: np.ndarray  # (rows, KEPT at most): the outcomes with the highest scores, best first
    scores: np.ndarray  # of those

    @property
    def passed(self) -> np.ndarray:
        return self.label == self.predicted

    @property
    def accuracy(self) -> float:
        return float(self.passed.mean())

    @property
    def confidence(self) -> np.ndarray:
        """The probability that a classifier gives its own answer."""
        return np.exp(np.maximum(self.margin, 0) - self.loss).clip(0, 1)

    @cached_property
    def temperature(self) -> float:
        """The divisor of the scores, from 1/900 to 30, at which the model is as sure as it is right."""
        grid = 30 ** (np.arange(-58, 30) / 29)
        return float(grid[np.logaddexp(0, self.margin[:5000, None] / grid).sum(0).argmin()])

    def __getitem__(self, rows: np.ndarray) -> Evaluation:
        return Evaluation(*(getattr(self, item.name)[rows] for item in fields(self)))

    @classmethod
    def join(cls, parts: Sequence[Arrays]) -> Evaluation:
        return cls(*(np.concatenate([part[item.name] for part in parts]) for item in fields(cls)))


def answers(network: Network, out: Tensor, batch: Batch) -> Arrays:
    """A batch's part of an `Evaluation`, from the network's outputs on it."""
    finite = network.task.answered(out)
    if not finite.all() and "seed" not in batch.columns:  # for a saved failure, that is the way in which it fails
        row = batch.columns.get("place", batch.rows)[int(finite.byte().argmin())]
        raise InputError(
            f"The model's output is NaN or infinite for row {row}. Check its weights for NaN, and --mean and --std."
        )
    task, y = network.task, network.tensor(batch.y)
    scores, label = task.scores(out, y)
    predicted, best = scores.argmax(1).where(finite, (label + 1) % task.count), scores.topk(min(KEPT, task.count))
    found = {"label": label, "predicted": predicted, "answer": task.answer(out, predicted), "scores": best.values}
    found |= {"margin": margin(scores, label), "loss": task.loss(out, y), "top": best.indices.int()}
    # Copies, since small tensors that are kept can split the memory which the next shard's outputs would reuse.
    return {key: value.cpu().numpy().copy() for key, value in found.items()}


def evaluate(weights: Weights | None, network: Network, batch: Batch) -> Arrays:
    return answers(network, network.logits(network.decode(batch.stored), weights), batch)


def chance(label: np.ndarray, count: int) -> float:
    """The accuracy of always giving the commonest class; for data of one class, that of guessing among `count`."""
    share = float(np.bincount(label).max() / len(label))
    return share if share < 1 else 1 / count


def near_chance(label: np.ndarray, passed: np.ndarray, count: int) -> bool:
    """Accuracy is within 15% of the way from chance to 1, and so is the mean of the classes' own accuracies."""
    sizes, right = np.bincount(label), np.bincount(label, passed)
    recalls = right[sizes > 0] / sizes[sizes > 0]
    pairs = (passed.mean(), chance(label, count)), (recalls.mean(), 1 / len(recalls))
    return all(value <= least + 0.15 * (1 - least) for value, least in pairs)
