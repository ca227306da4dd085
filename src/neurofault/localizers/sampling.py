"""Splitting data for a refit, and drawing the rows that tell the most."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from neurofault.core.subject import Subject
from neurofault.localizers.ranking import Focus


@dataclass(frozen=True)
class Sample:
    """`weight` sums to 1, and makes a weighted mean stand for all the rows that were drawn from."""

    x: Tensor
    y: Tensor
    weight: Tensor
    failed: Tensor

    def __getitem__(self, part: slice) -> "Sample":
        return Sample(self.x[part], self.y[part], self.weight[part], self.failed[part])

    def batches(self, size: int) -> list["Sample"]:
        return [self[start : start + size] for start in range(0, len(self.y), size)]


def split(subject: Subject, rows: np.ndarray, strata: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows to work on, and about `share` of each stratum held out. Failures of one seed stay on one side."""
    groups, first, member = np.unique(subject.groups[rows], return_index=True, return_inverse=True)
    order = np.random.default_rng(subject.seed).permutation(len(groups))
    order = order[np.argsort(strata[rows][first][order], kind="stable")]
    held = np.zeros(len(groups), bool)
    held[order] = np.diff(np.floor(np.arange(len(groups) + 1) * share)) > 0
    return rows[~held[member]], rows[held[member]]


def draw(subject: Subject, focus: Focus, rows: np.ndarray, count: int, rng: np.random.Generator) -> Sample:
    """Up to half are failures. The others are passes, those near the boundary more often: they break first."""
    outcome = subject.outcome
    failures, passes = rows[focus.failures(outcome)[rows]], rows[outcome.passed[rows]]
    failing = rng.permutation(failures)[: max(count // 2, count - len(passes))]
    wanted = min(count - len(failing), len(passes))
    chance = 1 / (np.argsort(np.argsort(-outcome.margin[passes])) + 1 + len(passes) / 20)
    chance /= chance.sum()
    picked = np.argsort(rng.exponential(size=len(passes)) / chance)[:wanted]
    stands_for = 1 / np.minimum(chance[picked] * wanted * len(passes) / max(len(passes) - wanted, 1e-9), 1)
    # A handful of failures in focus would vanish beside all passes, so they get at least a twentieth of the weight.
    total = len(failures) if focus.label is None else max(len(failures), len(passes) / 20)
    weight = np.concatenate(
        [np.full(len(failing), total / max(len(failing), 1)), stands_for * len(passes) / stands_for.sum()]
    )
    order = rng.permutation(len(weight))
    x, y = subject.batch(np.concatenate([failing, passes[picked]])[order])
    return Sample(
        x, y, subject.network.tensor(weight[order] / weight.sum()), subject.network.tensor(order < len(failing))
    )
