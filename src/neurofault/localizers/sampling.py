"""Splitting data for a refit, and drawing the rows that tell the most."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from neurofault.core import Network, Subject, turns
from neurofault.localizers.ranking import Focus

TEMPERATURES = 8


@dataclass(frozen=True)
class Sample:
    """`weight` sums to 1, and makes a weighted mean stand for all the rows that were drawn from."""

    x: Tensor
    y: Tensor
    weight: Tensor
    failed: Tensor
    temperatures: Tensor

    def losses(self, network: Network, out: Tensor) -> Tensor:
        """(..., temperatures): the weighted mean loss of outputs (..., rows, width), divided by each temperature."""
        return network.task.tempered_loss(out, self.y, self.temperatures) @ self.weight

    def loss(self, network: Network, out: Tensor) -> Tensor:
        """At the best temperature. Otherwise nearly any neuron could lower it, by making all answers less sure."""
        return self.losses(network, out).amin(-1)

    def __getitem__(self, part: slice) -> "Sample":
        return Sample(self.x[part], self.y[part], self.weight[part], self.failed[part], self.temperatures)

    def batches(self, size: int) -> list["Sample"]:
        return [self[start : start + size] for start in range(0, len(self.y), size)]


def weighted(subject: Subject, rows: np.ndarray, weight: np.ndarray | None = None) -> Sample:
    """The temperatures run to just past the one at which the model is as sure as it is right.

    They start at 1, or lower for a model that is too unsure, as after label smoothing or a squared-error loss.
    """
    evaluation, weight = subject.evaluation, np.full(len(rows), 1 / len(rows)) if weight is None else weight
    own = evaluation.temperature
    temperatures = np.geomspace(1 if own >= 1 else own / 2, 1.3 * own, TEMPERATURES)
    return Sample(
        *subject.tensors(rows), *map(subject.network.tensor, (weight, ~evaluation.passed[rows], temperatures))
    )


def split(subject: Subject, rows: np.ndarray, strata: np.ndarray, share: float) -> tuple[np.ndarray, np.ndarray]:
    """The rows to work on, and about `share` of each stratum held out. Failures of one seed stay on one side.

    So do copies of one input, and only the first of them is held out: the others would be no further evidence.
    """
    groups, first, member = np.unique(subject.groups[rows], return_index=True, return_inverse=True)
    order = np.random.default_rng(subject.seed).permutation(len(groups))
    order = order[np.argsort(strata[rows][first][order], kind="stable")]
    held = np.zeros(len(groups), bool)
    held[order] = np.diff(np.floor(np.arange(len(groups) + 1) * share)) > 0
    once = turns(member) == 0 if subject.data.origin.seeds is None else True
    return rows[~held[member]], rows[held[member] & once]


def draw(subject: Subject, focus: Focus, rows: np.ndarray, count: int, rng: np.random.Generator) -> Sample:
    """Up to half are failures. The others are passes, those near the boundary more often: they break first."""
    evaluation = subject.evaluation
    failures, passes = rows[focus.failures(evaluation)[rows]], rows[evaluation.passed[rows]]
    failing = rng.permutation(failures)[: max(count // 2, count - len(passes))]
    wanted = min(count - len(failing), len(passes))
    chance = 1 / (np.argsort(np.argsort(-evaluation.margin[passes])) + 1 + len(passes) / 20)
    chance /= chance.sum()
    picked = np.argsort(rng.exponential(size=len(passes)) / chance)[:wanted]
    stands_for = 1 / np.minimum(chance[picked] * wanted * len(passes) / max(len(passes) - wanted, 1e-9), 1)
    # A handful of failures in focus would vanish beside all passes, so they get at least a twentieth of the weight.
    total = len(failures) if focus.label is None else max(len(failures), len(passes) / 20)
    weight = np.concatenate(
        [np.full(len(failing), total / max(len(failing), 1)), stands_for * len(passes) / stands_for.sum()]
    )
    order = rng.permutation(len(weight))
    return weighted(subject, np.concatenate([failing, passes[picked]])[order], weight[order] / weight.sum())
