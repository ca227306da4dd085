"""Seven cheap signs of a faulty neuron, from two backward passes. Each misses some faults, so a trial refit decides.

Every sign has one number per neuron, and a higher number is more suspicious.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Network, gradient
from neurofault.core.anatomy import Layer, Slot
from neurofault.diagnosis.localizers.edits import Metric
from neurofault.diagnosis.localizers.sampling import Sample
from neurofault.diagnosis.localizers.tail import LEAK

GROUPS = 16  # of inputs, whose weight gradients are compared for `coherence`

Signs = dict[str, Tensor]
SlotKey = tuple[int, int]  # a layer's place, and the number of one of its slots


@dataclass(frozen=True)
class _BackwardPass:
    """What a backward pass over a sample gives. Weight gradients are in their layer's metric."""

    values: Tensor  # (rows, neurons)
    gate_gradients: Tensor  # (rows, neurons)
    weight_gradients: dict[SlotKey, Tensor]  # (neurons of the slot, entries), summed over the batches
    batch_squares: Tensor  # for each neuron, the sum of the squared lengths of the batches' weight gradients


def _backward(
    network: Network,
    sample: Sample,
    batch_size: int,
    metrics: dict[int, Metric],
    objective: Callable[[Tensor, Sample], Tensor],
) -> _BackwardPass:
    """Weight gradients are computed only for the layers in `metrics`. The objective gets a batch and its outputs."""
    anatomy = network.anatomy
    slots: dict[SlotKey, Slot] = {}
    for place in metrics:
        for number, slot in enumerate(anatomy.layers[place].slots):
            slots[place, number] = slot
    weights = {slot.parameter: network.parameters[slot.parameter].detach().requires_grad_() for slot in slots.values()}

    values = []
    gate_gradients = []
    weight_gradients: dict[SlotKey, Tensor] = {}
    batch_squares = torch.zeros(anatomy.neurons, device=network.device)
    for batch in sample.batches(batch_size):
        gates = torch.ones(len(batch.y), anatomy.neurons, device=network.device, requires_grad=True)
        with torch.enable_grad():
            differentiable = network.with_weights(weights)
            out, batch_values = differentiable.run(batch.x, read=network.all_layers, gates=gates, leak=LEAK)
            by_gates, *by_weights = gradient(objective(out, batch), [gates, *weights.values()])
        values.append(batch_values.detach())
        gate_gradients.append(by_gates)
        by_parameter = dict(zip(weights, by_weights, strict=True))
        for (place, number), slot in slots.items():
            by_neuron = slot.rows(by_parameter[slot.parameter]).float()
            in_metric = metrics[place].apply(number, by_neuron) / LEAK
            weight_gradients[place, number] = weight_gradients.get((place, number), 0) + in_metric
            _add_squared_lengths(batch_squares, network, (place, number), in_metric)
    return _BackwardPass(torch.cat(values), torch.cat(gate_gradients), weight_gradients, batch_squares)


def _add_squared_lengths(totals: Tensor, network: Network, key: SlotKey, gradients: Tensor) -> None:
    """Adds the squared length of each row of one slot's `gradients` to its neuron's place in `totals`."""
    place, number = key
    anatomy = network.anatomy
    first = anatomy.starts[place] + anatomy.layers[place].slots[number].first
    totals[first : first + len(gradients)] += gradients.square().sum(1)


def _squared_lengths(network: Network, weight_gradients: dict[SlotKey, Tensor]) -> Tensor:
    """For each neuron, the squared length of its gradient over all slots."""
    totals = torch.zeros(network.anatomy.neurons, device=network.device)
    for key, gradients in weight_gradients.items():
        _add_squared_lengths(totals, network, key, gradients)
    return totals


def leverage(network: Network, sample: Sample, metrics: dict[int, Metric]) -> Tensor:
    """For each neuron, a number that grows with how much a step of fixed length on its weights lowers the loss."""
    backward = _backward(network, sample, network.batch_size, metrics, lambda out, batch: batch.loss(network, out))
    return _squared_lengths(network, backward.weight_gradients)


def failure_signs(network: Network, sample: Sample, metrics: dict[int, Metric], *, gates_only: bool) -> Signs:
    """Three signs that changing a neuron would lower the loss. `gates_only` leaves out that from weight gradients."""

    def loss(out: Tensor, batch: Sample) -> Tensor:
        return batch.loss(network, out)

    signs = {}
    if gates_only:
        backward = _backward(network, sample, network.batch_size, {}, loss)
    else:
        group_size = min(max(len(sample.y) // GROUPS, 1), network.batch_size)
        backward = _backward(network, sample, group_size, metrics, loss)
        # The gradients of separate groups of inputs for the neuron's weights point the same way.
        square_of_sum = _squared_lengths(network, backward.weight_gradients)
        signs["coherence"] = square_of_sum / backward.batch_squares.clamp_min(1e-30)
    by_gate = backward.gate_gradients
    # Turning the neuron down would help the failures.
    signs["harm"] = by_gate[sample.failed].sum(0)
    # Turning it up, or down, would help all inputs.
    signs["gate_slope"] = by_gate.sum(0).abs() / by_gate.norm(dim=0).clamp_min(1e-30)
    return signs


def training_signs(network: Network, sample: Sample, metrics: dict[int, Metric], *, gates_only: bool) -> Signs:
    """Four signs that a neuron is unlike those that training leaves behind. They need no failures.

    `gates_only` leaves out the one from weight gradients.
    """
    anatomy = network.anatomy
    mean_target = network.task.ideal(sample.y).mean(0)

    def lead_of_right_output(out: Tensor, batch: Sample) -> Tensor:
        return (out * (network.task.ideal(batch.y) - mean_target)).sum()

    differentiated = {} if gates_only else metrics
    backward = _backward(network, sample, network.batch_size, differentiated, lead_of_right_output)
    misalignment, mean_shift, size = torch.zeros(3, anatomy.neurons, device=network.device)
    for place, metric in metrics.items():
        layer = anatomy.layers[place]
        neurons = slice(anatomy.starts[place], anatomy.starts[place + 1])
        mean_shift[neurons] = _mean_shift(network, layer, backward.values[:, neurons].mean(0))
        # The size of a trained neuron's weighted sum is usual for its layer.
        log_strength = metric.strength.clamp_min(1e-20).log()
        size[neurons][: len(log_strength)] = _deviations_from_median(log_strength)
        if not gates_only:
            cosines = _alignment(network, layer, metric, backward.weight_gradients[place, 0])
            misalignment[neurons][: len(cosines)] = cosines.median() - cosines

    by_gate = backward.gate_gradients
    # A trained neuron raises the right output.
    signs = {"opposition": -by_gate.sum(0) / by_gate.norm(dim=0).clamp_min(1e-30)}
    if not gates_only:
        signs["misalignment"] = misalignment
    signs["mean_shift"] = mean_shift
    signs["size"] = size
    return signs


def _mean_shift(network: Network, layer: Layer, means: Tensor) -> Tensor:
    """A trained neuron's mean value matches its batch norm's shift. Without one, it is compared with its layer."""
    first_by_role = {slot.role: slot.rows(network.parameters[slot.parameter]).float() for slot in reversed(layer.slots)}
    if "scale" not in first_by_role or "shift" not in first_by_role:
        return _deviations_from_median(means)
    scale = first_by_role["scale"][:, 0].abs()
    shift = first_by_role["shift"][:, 0]
    return 10 * (means - shift).abs() / scale.clamp_min(0.2 * scale.median())


def _alignment(network: Network, layer: Layer, metric: Metric, gradients: Tensor) -> Tensor:
    """The cosine between each neuron's weights and their gradient.

    A trained neuron's weights point the way that would raise the right output further.
    """
    slot = layer.slots[0]
    weight = slot.rows(network.parameters[slot.parameter]).float()
    if metric.whitening is not None:
        weight = torch.linalg.solve(metric.whitening, weight, left=False)
    return torch.nn.functional.cosine_similarity(weight, gradients)


def _deviations_from_median(values: Tensor) -> Tensor:
    """How far each value lies from the median, in median absolute deviations."""
    deviations = (values - values.median()).abs()
    return deviations / deviations.median().clamp_min(1e-12)


def neuron_ranks(network: Network, signs: Signs) -> dict[str, np.ndarray]:
    """Each neuron's place, from 0, in the order of each sign."""
    return {name: np.argsort(network.anatomy.best(sign.cpu().numpy())) for name, sign in signs.items()}


def head_ranks(network: Network, signs: Signs) -> dict[str, np.ndarray]:
    """Each attention head's place, from 0, in the order of each sign.

    A head's sign is the mean over the neurons of its values, of its queries or of its keys, whichever is highest.
    """
    ranks = {}
    for name, sign in signs.items():
        by_neuron = sign.nan_to_num().cpu().numpy()
        by_head = []
        for head in network.anatomy.attention:
            by_head.append(max(by_neuron[neurons].mean() for neurons in (head.values, *head.beside)))
        order = np.argsort(-np.array(by_head), kind="stable")
        ranks[name] = np.argsort(order)
    return ranks


def in_turn(ranks: dict[str, np.ndarray]) -> np.ndarray:
    """The order that takes the best of each sign in turn."""
    return np.argsort(np.min(list(ranks.values()), 0), kind="stable")


def candidates(network: Network, signs: Signs, metrics: dict[int, Metric]) -> np.ndarray:
    """All neurons that can be refitted, the likeliest first."""
    order = in_turn(neuron_ranks(network, signs))
    can_be_refitted = np.isin(network.anatomy.depth[order], list(metrics))
    return order[can_be_refitted]
