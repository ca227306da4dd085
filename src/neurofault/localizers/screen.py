"""Seven cheap signs of a faulty neuron, from two backward passes. Each misses some faults, so a trial refit decides.

Every sign has one number per neuron, and a higher number is more suspicious.
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Network, gradient
from neurofault.localizers.edits import Metric
from neurofault.localizers.sampling import Sample
from neurofault.localizers.tail import LEAK

GROUPS = 16  # of inputs, whose weight gradients are compared for `coherence`
# The signs take turns to supply candidates: one with the interval 2 supplies half as many as one with 1. Those that
# found the most planted faults on their own come most often. `python -m benchmarks ablation` measures the effect.
INTERVALS = {"coherence": 1, "harm": 3, "gate_slope": 2, "opposition": 1, "misalignment": 2, "mean_shift": 3, "size": 4}
Signs = dict[str, Tensor]


def _backward(
    network: Network, sample: Sample, size: int, metrics: dict[int, Metric], aim: Callable[[Tensor, Sample], Tensor]
) -> tuple[Tensor, Tensor, dict[tuple[int, int], Tensor], Tensor]:
    """Values and gate gradients (rows, neurons); and of the batches' weight gradients, each in its layer's metric,
    the sum by layer and slot, and the sum of squares by neuron."""
    anatomy = network.anatomy
    slots = {(place, n): slot for place in metrics for n, slot in enumerate(anatomy.layers[place].slots)}
    weights = {slot.parameter: network.parameters[slot.parameter].detach().requires_grad_() for slot in slots.values()}
    sums: dict[tuple[int, int], Tensor] = {}
    values, by_gate, power = [], [], torch.zeros(anatomy.neurons, device=network.device)
    for group in sample.batches(size):
        gates = torch.ones(len(group.y), anatomy.neurons, device=network.device, requires_grad=True)
        with torch.enable_grad():
            out, value = network.run(group.x, read=network.all_layers, gates=gates, weights=weights, leak=LEAK)
            by_gates, *by_weights = gradient(aim(out, group), [gates, *weights.values()])
        by_gate.append(by_gates)
        values.append(value.detach())
        slopes = dict(zip(weights, by_weights, strict=True))
        for (place, number), slot in slots.items():
            rows = metrics[place].apply(number, slot.rows(slopes[slot.parameter]).float()) / LEAK
            sums[place, number] = sums.get((place, number), 0) + rows
            power[anatomy.starts[place] + slot.first :][: len(rows)] += rows.square().sum(1)
    return torch.cat(values), torch.cat(by_gate), sums, power


def _squares(network: Network, sums: dict[tuple[int, int], Tensor]) -> Tensor:
    anatomy, total = network.anatomy, torch.zeros(network.anatomy.neurons, device=network.device)
    for (place, number), rows in sums.items():
        total[anatomy.starts[place] + anatomy.layers[place].slots[number].first :][: len(rows)] += rows.square().sum(1)
    return total


def leverage(network: Network, sample: Sample, metrics: dict[int, Metric]) -> Tensor:
    """Grows with how much a step of one length on the neuron's weights lowers the loss."""
    sums = _backward(network, sample, network.batch_size, metrics, lambda out, part: part.loss(network, out))[2]
    return _squares(network, sums)


def of_failures(network: Network, sample: Sample, metrics: dict[int, Metric], lean: bool = False) -> Signs:
    """Three signs that changing the neuron would lower the loss. `lean` leaves out the one from weight gradients."""
    size, metrics = (
        (network.batch_size, {}) if lean else (min(max(len(sample.y) // GROUPS, 1), network.batch_size), metrics)
    )
    _, gate, sums, power = _backward(network, sample, size, metrics, lambda out, part: part.loss(network, out))
    # The gradients of separate groups of inputs for the neuron's weights point the same way.
    coherence = {} if lean else {"coherence": _squares(network, sums) / power.clamp_min(1e-30)}
    return coherence | {
        # Turning the neuron down would help the failures; or turning it up or down would help all inputs.
        "harm": gate[sample.failed].sum(0),
        "gate_slope": gate.sum(0).abs() / gate.norm(dim=0).clamp_min(1e-30),
    }


def of_training(network: Network, sample: Sample, metrics: dict[int, Metric], lean: bool = False) -> Signs:
    """Four signs that the neuron is unlike those that training leaves behind. They need no failures."""
    anatomy = network.anatomy

    target = network.task.ideal
    usual = target(sample.y).mean(0)
    values, gate, sums, _ = _backward(
        network,
        sample,
        network.batch_size,
        {} if lean else metrics,
        lambda out, part: (out * (target(part.y) - usual)).sum(),
    )
    misalignment, mean_shift, size = torch.zeros(3, anatomy.neurons, device=network.device)
    for place, metric in metrics.items():
        slots, own = anatomy.layers[place].slots, slice(*anatomy.starts[place : place + 2])
        parts = {slot.role: slot.rows(network.parameters[slot.parameter]).float() for slot in reversed(slots)}
        mean = values[:, own].mean(0)
        if "scale" in parts and "shift" in parts:
            scale = parts["scale"][:, 0].abs()
            mean_shift[own] = 10 * (mean - parts["shift"][:, 0]).abs() / scale.clamp_min(0.2 * scale.median())
        else:
            mean_shift[own] = _oddness(mean)
        size[own][: len(metric.strength)] = _oddness(metric.strength.clamp_min(1e-20).log())
        if lean:
            continue
        slope = sums[place, 0]
        weight = slots[0].rows(network.parameters[slots[0].parameter]).float()
        if metric.whitening is not None:
            weight = torch.linalg.solve(metric.whitening, weight, left=False)
        cosine = torch.nn.functional.cosine_similarity(weight, slope)
        misalignment[own][: len(cosine)] = cosine.median() - cosine
    return {
        # A trained neuron raises the right output, and its weights point the way that would raise it further.
        "opposition": -gate.sum(0) / gate.norm(dim=0).clamp_min(1e-30),
        **({} if lean else {"misalignment": misalignment}),
        # Its mean value matches its batch norm's shift, and the size of its weighted sum is usual for its layer.
        "mean_shift": mean_shift,
        "size": size,
    }


def _oddness(values: Tensor) -> Tensor:
    apart = (values - values.median()).abs()
    return apart / apart.median().clamp_min(1e-12)


def ranks(network: Network, signs: Signs) -> dict[str, np.ndarray]:
    """Each neuron's place, from 0, in the order of each sign."""
    return {name: np.argsort(network.anatomy.best(sign.cpu().numpy())) for name, sign in signs.items()}


def head_ranks(network: Network, signs: Signs) -> dict[str, np.ndarray]:
    """The same for attention heads. A head's sign is its neurons' mean, over its values, its queries or its keys."""
    found = {}
    for name, sign in signs.items():
        own = sign.nan_to_num().cpu().numpy()
        means = [max(own[run].mean() for run in (head.values, *head.beside)) for head in network.anatomy.attention]
        found[name] = np.argsort(np.argsort(-np.array(means), kind="stable"))
    return found


def in_turn(places: dict[str, np.ndarray]) -> np.ndarray:
    """The order that takes the best of each sign in turn."""
    return np.argsort(np.min([own * INTERVALS[name] for name, own in places.items()], 0), kind="stable")


def candidates(network: Network, signs: Signs, metrics: dict[int, Metric]) -> np.ndarray:
    """All neurons that can be refitted, the likeliest first."""
    order = in_turn(ranks(network, signs))
    return order[np.isin(network.anatomy.depth[order], list(metrics))]
