"""Shapley values of neurons, for DeepSensor's game (section 3.3).

The players are the hidden neurons, and one that is left out is gated to 0. A coalition is worth the loss on the
perturbed input minus the loss on the seed. Every estimator takes pairs as (pairs, 2, *shape), the seed first.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.quasirandom import SobolEngine

from neurofault.core import Network, gradient
from neurofault.core.devices import precise
from neurofault.core.errors import InputError
from neurofault.core.result import Json, Result, Summary

ESTIMATORS = ("auto", "coalitions", "path", "permutations", "exact")
SAMPLES = {"coalitions": 256, "path": 64, "permutations": 100, "exact": 0}
# With more hidden layers than this, nearly every random coalition is a broken network, and only the path converges.
MAX_LAYERS_FOR_COALITIONS = 8
MAX_NEURONS_FOR_EXACT = 16
COALITIONS_AT_ONCE = 1024
# Where the path's values miss their required sum by more than this share, it is taken again with more samples.
MAX_GAP = 0.05
REFINEMENT = 4


def worth(network: Network, pair: Tensor, y: Tensor, gates: Tensor) -> Tensor:
    """What each coalition in `gates` (coalitions, neurons) is worth for one pair."""

    def loss(x: Tensor, coalitions: Tensor) -> Tensor:
        outputs, _ = network.run(x.expand(len(coalitions), *x.shape), gates=coalitions)
        return network.task.loss(outputs, y.expand(len(coalitions), *y.shape))

    def batch(part: slice) -> Tensor:
        seed_loss = loss(pair[0], gates[part])
        perturbed_loss = loss(pair[1], gates[part])
        return precise(perturbed_loss) - precise(seed_loss)

    return torch.cat(network.in_batches(len(gates), batch))


def exact(network: Network, pair: Tensor, y: Tensor) -> Tensor:
    """Each neuron's Shapley value by equation 5, which sums over all coalitions."""
    count = network.anatomy.neurons
    if count > MAX_NEURONS_FOR_EXACT:
        raise InputError(
            f"Exact values need all 2^{count} coalitions; the limit is {MAX_NEURONS_FOR_EXACT} neurons. "
            "Use another estimator."
        )
    # The bits of a coalition's number say which neurons are its members.
    coalitions = torch.arange(2**count, device=y.device)
    members = (coalitions[:, None] >> torch.arange(count, device=y.device)) & 1
    worths = worth(network, pair, y, members.float())
    sizes = members.sum(1)

    # A coalition's worth counts for each of its members, and against each neuron that could still join it.
    omega = worths.new_tensor([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    as_member = omega[sizes - 1, None]
    as_outsider = -omega[sizes.clamp(max=count - 1), None]
    return worths @ torch.where(members == 1, as_member, as_outsider)


def marginals(network: Network, pair: Tensor, y: Tensor, samples: int, stream: torch.Generator) -> Tensor:
    """Each neuron's marginal contribution (equation 4) as the neurons join in random orders, (samples, neurons)."""
    count = network.anatomy.neurons
    contributions = []
    for _ in range(samples):
        joins_at = torch.randperm(count, generator=stream).to(y.device)
        worths = []
        for sizes in torch.arange(count + 1, device=y.device).split(COALITIONS_AT_ONCE):
            members = joins_at < sizes[:, None]
            worths.append(worth(network, pair, y, members.float()))
        contributions.append(torch.cat(worths).diff()[joins_at])
    return torch.stack(contributions)


def by_gradient(
    network: Network, pairs: Tensor, y: Tensor, estimator: str, samples: int, streams: Sequence[torch.Generator]
) -> Tensor:
    """Integrates the gates' gradient over the share t of the network that is present. Returns (pairs, neurons).

    `path` sets every gate to t (Aumann and Shapley). `coalitions` opens each gate with chance t (Owen's multilinear
    form), and then moves it 30% of the way to t, where a gradient is nearer to the difference it stands for.
    Steps crowd toward t = 1, where the loss changes fastest.
    """
    count = network.anatomy.neurons
    crowding = 2.5 if estimator == "path" else 1.5
    edges = 1 - torch.linspace(1, 0, samples + 1, device=y.device) ** crowding
    t = (edges[1:] + edges[:-1]) / 2
    widths = edges.diff()

    values = pairs.new_zeros(len(pairs), count)
    pairs_at_once = max(network.batch_size // samples, 1)
    for first in range(0, len(pairs), pairs_at_once):
        last = min(first + pairs_at_once, len(pairs))
        who = torch.arange(first, last, device=y.device).repeat_interleave(samples)
        gates = t.repeat(last - first)[:, None].expand(-1, count)
        if estimator == "coalitions":
            draws = torch.cat([_sobol_points(samples, count, stream) for stream in streams[first:last]])
            is_open = draws.to(y.device) < gates
            gates = 0.7 * is_open + 0.3 * gates
        gradients = _worth_gradients(network, pairs, y, who, gates)
        values[first:last] = widths @ gradients.view(-1, samples, count)
    return values


def _worth_gradients(network: Network, pairs: Tensor, y: Tensor, who: Tensor, gates: Tensor) -> Tensor:
    """The gradient of the worth by the gates, for each row of `gates` and the pair that `who` names for it."""

    def loss_gradient(x: Tensor, labels: Tensor, batch_gates: Tensor) -> Tensor:
        outputs, _ = network.run(x, gates=batch_gates)
        return gradient(network.task.loss(outputs, labels).sum(), [batch_gates])[0]

    def batch(part: slice) -> Tensor:
        rows = who[part]
        with torch.enable_grad():
            batch_gates = gates[part].clone().requires_grad_()
            on_seeds = loss_gradient(pairs[rows, 0], y[rows], batch_gates)
            on_perturbed = loss_gradient(pairs[rows, 1], y[rows], batch_gates)
        return on_perturbed - on_seeds

    return torch.cat(network.in_batches(len(who), batch))


def _sobol_points(samples: int, count: int, stream: torch.Generator) -> Tensor:
    """Uniform numbers (samples, count) that are spread more evenly than by chance: Sobol points, shifted at random."""
    engine = SobolEngine(min(count, SobolEngine.MAXDIM))
    points = engine.draw(samples)[:, torch.arange(count) % engine.dimension]
    shift = torch.rand(count, generator=stream)
    return (points + shift) % 1


def resolve(network: Network, estimator: str) -> str:
    """The estimator to run. For "auto", that depends on the depth of the network."""
    if estimator != "auto":
        return estimator
    return "path" if len(network.anatomy.layers) > MAX_LAYERS_FOR_COALITIONS else "coalitions"


@dataclass(frozen=True, kw_only=True, repr=False, eq=False)
class ShapleyValues(Result):
    """`values` is (pairs, neurons), with `neurons` naming its columns as (layer, index).

    `required` is what each row should sum to: the worth of all neurons less that of none.
    `errors` holds standard errors, from the estimator `permutations` alone.
    """

    values: np.ndarray
    required: np.ndarray
    neurons: tuple[tuple[str, int], ...]
    errors: np.ndarray | None = None

    @property
    def gap(self) -> np.ndarray:
        """How far each row's sum is from the required one, as a share of it."""
        return np.abs(self.values.sum(1) - self.required) / np.maximum(np.abs(self.required), 1e-12)

    def excitable(self, threshold: float = 0.5) -> list[list[tuple[str, int]]]:
        """For each pair, the neurons whose value is above the threshold, lambda (Definition 3), highest first."""
        by_pair = []
        for row in self.values:
            order = np.argsort(-row, kind="stable")
            by_pair.append([self.neurons[number] for number in order if row[number] > threshold])
        return by_pair

    def _fields(self) -> Json:
        return {name: getattr(self, name) for name in ("neurons", "values", "errors", "required", "gap")}

    def summary(self) -> Summary:
        means = self.values.mean(0)
        rows = []
        bars = {}
        for number in np.argsort(-means):
            layer, index = self.neurons[number]
            rows.append({"layer": layer, "index": index, "value": means[number]})
            bars[f"{layer}[{index}]"] = means[number]
        gap = np.median(self.gap)
        line = (
            f"Shapley values for {len(self.values)} pairs. In the median, their sum is {gap:.1%} away from what it "
            f"should be."
        )
        return Summary([line], rows, "mean Shapley value", bars)


def estimate(
    network: Network, pairs: Tensor, y: Tensor, estimator: str, samples: int | None, streams: Sequence[torch.Generator]
) -> ShapleyValues:
    """The Shapley values of each pair. Without `samples`, the path takes more for the pairs that need them."""
    anatomy = network.anatomy
    anatomy.require_neurons()
    estimator = resolve(network, estimator)
    may_refine = estimator == "path" and not samples
    samples = samples or SAMPLES[estimator]

    errors = None
    if estimator == "exact":
        values = torch.stack([exact(network, pair, label) for pair, label in zip(pairs, y, strict=True)])
    elif estimator == "permutations":
        drawn = torch.stack([marginals(network, pairs[row], y[row], samples, streams[row]) for row in range(len(y))])
        values = drawn.mean(1)
        errors = (drawn.std(1) / math.sqrt(samples)).cpu().numpy()
    else:
        values = by_gradient(network, pairs, y, estimator, samples, streams)

    required = _required_sums(network, pairs, y)
    if may_refine:
        is_off = (values.sum(1) - required).abs() > MAX_GAP * required.abs()
        if is_off.any():
            values[is_off] = by_gradient(network, pairs[is_off], y[is_off], estimator, REFINEMENT * samples, ())

    neurons = tuple((layer.name, index) for layer in anatomy.layers for index in range(layer.size))
    return ShapleyValues(values=values.cpu().numpy(), required=required.cpu().numpy(), neurons=neurons, errors=errors)


def _required_sums(network: Network, pairs: Tensor, y: Tensor) -> Tensor:
    """The worth of all neurons less that of none, for each pair."""
    none_and_all = torch.arange(2.0, device=y.device)[:, None].expand(-1, network.anatomy.neurons)
    return torch.cat([worth(network, pair, label, none_and_all).diff() for pair, label in zip(pairs, y, strict=True)])
