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

from neurofault.base.errors import InputError
from neurofault.base.result import Json, Result, Summary
from neurofault.core import Network, gradient

ESTIMATORS = ("auto", "coalitions", "path", "permutations", "exact")
SAMPLES = {"coalitions": 256, "path": 64, "permutations": 100, "exact": 0}
DEEP = 8  # with more hidden layers, nearly every random coalition is a broken network, and only the path converges
MOST_EXACT = 16


def worth(network: Network, pair: Tensor, y: Tensor, gates: Tensor) -> Tensor:
    """Of each coalition in `gates` (coalitions, neurons), for one pair."""

    def batch(part: slice) -> Tensor:
        some = gates[part]
        seed, perturbed = (
            network.task.loss(network.run(x.expand(len(some), *x.shape), gates=some)[0], y.expand(len(some), *y.shape))
            for x in pair
        )
        return perturbed.double() - seed.double()

    return torch.cat(network.in_batches(len(gates), batch))


def exact(network: Network, pair: Tensor, y: Tensor) -> Tensor:
    """Equation 5, over all coalitions."""
    count = network.anatomy.neurons
    if count > MOST_EXACT:
        raise InputError(
            f"Exact values need all 2^{count} coalitions; the limit is {MOST_EXACT} neurons. Use another estimator."
        )
    members = (torch.arange(2**count, device=y.device)[:, None] >> torch.arange(count, device=y.device)) & 1
    values, sizes = worth(network, pair, y, members.float()), members.sum(1)
    omega = values.new_tensor([1 / (count * math.comb(count - 1, size)) for size in range(count)])
    return values @ torch.where(members == 1, omega[sizes - 1, None], -omega[sizes.clamp(max=count - 1), None])


def marginals(network: Network, pair: Tensor, y: Tensor, samples: int, stream: torch.Generator) -> Tensor:
    """(samples, neurons): each neuron's marginal contribution (equation 4), as neurons join in random orders."""
    count, found = network.anatomy.neurons, []
    for _ in range(samples):
        turn = torch.randperm(count, generator=stream).to(y.device)
        sizes = torch.arange(count + 1, device=y.device).split(1024)
        found.append(
            torch.cat([worth(network, pair, y, (turn < size[:, None]).float()) for size in sizes]).diff()[turn]
        )
    return torch.stack(found)


def _even(samples: int, count: int, stream: torch.Generator) -> Tensor:
    """Uniform numbers that are spread more evenly than chance would: Sobol points, shifted at random."""
    engine = torch.quasirandom.SobolEngine(min(count, torch.quasirandom.SobolEngine.MAXDIM))
    return (engine.draw(samples)[:, torch.arange(count) % engine.dimension] + torch.rand(count, generator=stream)) % 1


def by_gradient(
    network: Network, pairs: Tensor, y: Tensor, estimator: str, samples: int, streams: Sequence[torch.Generator]
) -> Tensor:
    """(pairs, neurons). Integrates the gates' gradient over the share t of the network that is present.

    `path` sets every gate to t (Aumann and Shapley). `coalitions` opens each gate with chance t (Owen's multilinear
    form), and then moves it 30% of the way to t, where a gradient is nearer to the difference it stands for.
    Steps crowd toward t = 1, where the loss changes fastest.
    """
    count, power = network.anatomy.neurons, 2.5 if estimator == "path" else 1.5
    ends = 1 - torch.linspace(1, 0, samples + 1, device=y.device) ** power
    t, width = (ends[1:] + ends[:-1]) / 2, ends.diff()
    values = pairs.new_zeros(len(pairs), count)
    group = max(network.batch_size // samples, 1)
    for first in range(0, len(pairs), group):
        own = torch.arange(first, min(first + group, len(pairs)), device=y.device).repeat_interleave(samples)
        gates = t.repeat(len(own) // samples)[:, None].expand(-1, count)
        if estimator == "coalitions":
            draws = torch.cat([_even(samples, count, stream) for stream in streams[first : first + group]])
            gates = 0.7 * (draws.to(y.device) < gates) + 0.3 * gates

        def batch(part: slice, own: Tensor = own, gates: Tensor = gates) -> Tensor:
            with torch.enable_grad():
                some, who = gates[part].clone().requires_grad_(), own[part]
                seed, perturbed = (
                    gradient(network.task.loss(network.run(pairs[who, side], gates=some)[0], y[who]).sum(), [some])[0]
                    for side in (0, 1)
                )
            return perturbed - seed

        slopes = torch.cat(network.in_batches(len(own), batch))
        values[first : first + group] = width @ slopes.view(-1, samples, count)
    return values


def from_one_gradient(slope: Tensor, change: Tensor) -> Tensor:
    """The cheapest estimate, from the gates' gradient in the whole network alone.

    Each layer's gradients account for the whole change in loss, so they are scaled down to share it.
    """
    return slope * (change / slope.sum(1)).nan_to_num(0).clamp(0, 1)[:, None]


def resolve(network: Network, estimator: str) -> str:
    return estimator if estimator != "auto" else "path" if len(network.anatomy.layers) > DEEP else "coalitions"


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
        return [[self.neurons[n] for n in np.argsort(-row, kind="stable") if row[n] > threshold] for row in self.values]

    def _fields(self) -> Json:
        return {name: getattr(self, name) for name in ("neurons", "values", "errors", "required", "gap")}

    def summary(self) -> Summary:
        gap, mean = np.median(self.gap), self.values.mean(0)
        rows = [{"layer": self.neurons[n][0], "index": self.neurons[n][1], "value": mean[n]} for n in np.argsort(-mean)]
        line = f"Shapley values for {len(self.values)} pairs. Their sums are a median {gap:.1%} off the required."
        return Summary([line], rows, "mean Shapley value", {f"{r['layer']}[{r['index']}]": r["value"] for r in rows})


def estimate(
    network: Network, pairs: Tensor, y: Tensor, estimator: str, samples: int | None, streams: Sequence[torch.Generator]
) -> ShapleyValues:
    anatomy, estimator, errors = network.anatomy, resolve(network, estimator), None
    anatomy.require_neurons()
    refine, samples = estimator == "path" and not samples, samples or SAMPLES[estimator]
    if estimator == "exact":
        values = torch.stack([exact(network, pair, label) for pair, label in zip(pairs, y, strict=True)])
    elif estimator == "permutations":
        drawn = torch.stack([marginals(network, pairs[n], y[n], samples, streams[n]) for n in range(len(y))])
        values, errors = drawn.mean(1), (drawn.std(1) / math.sqrt(samples)).cpu().numpy()
    else:
        values = by_gradient(network, pairs, y, estimator, samples, streams)
    ends = torch.arange(2.0, device=y.device)[:, None].expand(-1, anatomy.neurons)
    required = torch.cat([worth(network, pair, label, ends).diff() for pair, label in zip(pairs, y, strict=True)])
    if refine and (off := (values.sum(1) - required).abs() > 0.05 * required.abs()).any():
        values[off] = by_gradient(network, pairs[off], y[off], estimator, 4 * samples, ())
    names = tuple((layer.name, index) for layer in anatomy.layers for index in range(layer.size))
    return ShapleyValues(values=values.cpu().numpy(), required=required.cpu().numpy(), neurons=names, errors=errors)
