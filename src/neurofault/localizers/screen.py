"""Cheap signs of a faulty neuron, from one backward pass. Each misses some faults, so a trial refit decides."""

import numpy as np
import torch
from torch import Tensor

from neurofault.core.network import Network, gradient
from neurofault.core.tail import LEAK
from neurofault.localizers.edits import Metric
from neurofault.localizers.sampling import Sample

GROUPS = 16


def signs(network: Network, sample: Sample, metrics: dict[int, Metric]) -> dict[str, Tensor]:
    """Per neuron; higher is more suspicious."""
    anatomy, layers = network.anatomy, {place: network.anatomy.layers[place] for place in metrics}
    names = list(dict.fromkeys(slot.parameter for layer in layers.values() for slot in layer.slots))
    weights = {name: network.parameters[name].detach().requires_grad_() for name in names}
    sums: dict[tuple[int, int], Tensor] = {}
    agreement, power, drift, size = torch.zeros(4, anatomy.neurons, device=network.device)
    by_gate, values = [], []
    for group in sample.batches(min(max(len(sample.y) // GROUPS, 1), network.batch_size)):
        gates = torch.ones(len(group.y), anatomy.neurons, device=network.device, requires_grad=True)
        with torch.enable_grad():
            out, value = network.run(group.x, read=network.all_layers, gates=gates, weights=weights, leak=LEAK)
            by_gates, *by_weights = gradient(network.loss(out, group.y) @ group.weight, [gates, *weights.values()])
        by_gate.append(by_gates)
        values.append(value.detach())
        slopes = dict(zip(names, by_weights, strict=True))
        for place, layer in layers.items():
            for number, slot in enumerate(layer.slots):
                rows = metrics[place].apply(number, slot.rows(slopes[slot.parameter]).float()) / LEAK
                sums[place, number] = sums.get((place, number), 0) + rows
                power[anatomy.starts[place] + slot.first :][: len(rows)] += rows.square().sum(1)
    for (place, number), rows in sums.items():
        agreement[anatomy.starts[place] + layers[place].slots[number].first :][: len(rows)] += rows.square().sum(1)

    gate, mean = torch.cat(by_gate), sample.weight @ torch.cat(values)
    for place, layer in layers.items():
        own, strength = slice(*anatomy.starts[place : place + 2]), metrics[place].strength
        parts = {slot.role: slot.rows(network.parameters[slot.parameter])[:, 0] for slot in layer.slots}
        if "scale" in parts and "shift" in parts:  # batch norm promises a mean, which changed weights do not keep
            drift[own] = (
                10
                * (mean[own] - parts["shift"]).abs()
                / parts["scale"].abs().clamp_min(0.2 * parts["scale"].abs().median())
            )
        else:
            drift[own] = _oddness(mean[own])
        size[own][: len(strength)] = _oddness(strength.clamp_min(1e-20).log())
    return {
        # The gradients of separate groups of inputs for the neuron's weights point the same way.
        "agreement": agreement / power.clamp_min(1e-30),
        # Turning the neuron down would help the failures; or turning it up or down would help all inputs.
        "harm": gate[sample.failed].sum(0),
        "pull": gate.sum(0).abs() / gate.norm(dim=0).clamp_min(1e-30),
        # It is unlike the others in its layer.
        "drift": drift,
        "size": size,
    }


def _oddness(values: Tensor) -> Tensor:
    apart = (values - values.median()).abs()
    return apart / apart.median().clamp_min(1e-12)


def candidates(network: Network, signs: dict[str, Tensor], metrics: dict[int, Metric]) -> np.ndarray:
    """All neurons that can be refitted, taking the best of each sign in turn."""
    anatomy = network.anatomy
    ranks = [np.argsort(anatomy.best(sign.cpu().numpy())) * SPACING[name] for name, sign in signs.items()]
    order = np.argsort(np.min(ranks, 0), kind="stable")
    return order[np.isin(anatomy.depth[order], list(metrics))]


SPACING = {"agreement": 1, "harm": 2, "pull": 2, "drift": 2, "size": 4}
