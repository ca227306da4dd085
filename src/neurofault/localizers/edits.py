"""Changing the incoming weights of chosen neurons, and nothing else."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import cast

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Network, Weights
from neurofault.neurons import ops
from neurofault.neurons.layers import Layer

DAMPING = 0.02  # as a share of the total variance; a refit would overfit in directions that the inputs hardly take
MOMENTUM, MEMORY = 0.6, 0.8  # a refit has only 4 to 60 steps, so both running means must be short
PATCHES = 2048  # inputs of a neuron from which its metric is estimated: as many as the widest layer has weights
WIDEST = 2048  # a layer with more inputs per neuron is only rescaled: whitening costs their cube


@dataclass(frozen=True)
class Metric:
    """How a layer's weights are measured: a step of length 1 moves a neuron about as much as its peers vary."""

    whitening: Tensor | None  # (inputs, inputs), for the layer's first slot
    units: tuple[float, ...]  # per slot
    strength: Tensor  # per neuron, the root mean square of its weighted sum

    def apply(self, slot: int, steps: Tensor) -> Tensor:
        """(neurons, entries). The map is symmetric, so it serves for gradients too."""
        if slot == 0 and self.whitening is not None:  # an attention head's row holds those of all its neurons
            steps = (steps.reshape(-1, len(self.whitening)) @ self.whitening).view(steps.shape)
        return steps * self.units[slot]


def metrics(network: Network, x: Tensor, places: Collection[int], damping: float | None = DAMPING) -> dict[int, Metric]:
    """Of the given layers, from their inputs on `x`. Without `damping`, none is whitened."""
    layers = network.anatomy.layers
    samples: dict[int, list[Tensor]] = {place: [] for place in places}
    wanted = math.ceil(PATCHES * min(network.batch_size / len(x), 1))

    def observe(place: int, call: ops.Operands) -> None:
        if place in samples and layers[place].slots:
            samples[place].append(_patches(layers[place], call, wanted))

    network.in_batches(len(x), lambda part: network.run(x[part], observe=observe)[0])
    seen = {place: torch.cat(patches).float() for place, patches in samples.items() if patches}
    return {place: _metric(network, layers[place], patches, damping) for place, patches in seen.items()}


def _patches(layer: Layer, call: ops.Operands, count: int) -> Tensor:
    """Some of the vectors that one neuron's weights are multiplied with."""
    x, kernel = call.x, call.weight.shape[2:]
    if layer.kind != "convolution":
        x = x.reshape(-1, x.shape[-1])
        return x[:: max(len(x) // count, 1) | 1][:count]
    stream = torch.Generator().manual_seed(0)
    x = x.movedim(1, -1)
    for axis, length in enumerate(kernel, 1):
        x = x.unfold(axis, min(length, x.shape[axis]), 1)
    places = [torch.randint(size, (count,), generator=stream) for size in x.shape[: 1 + len(kernel)]]
    return x[tuple(places)].flatten(1)


def _metric(network: Network, layer: Layer, patches: Tensor, damping: float | None) -> Metric:
    rows = [slot.rows(network.parameters[slot.parameter]).float() for slot in layer.slots]
    power, whitening = float(patches.square().mean().clamp_min(1e-20)), None
    strength = rows[0].norm(dim=1) * power**0.5
    if layer.kind in ("dense", "convolution") and patches.shape[1] == rows[0].shape[1] <= WIDEST:
        strength = (patches @ rows[0].T).square().mean(0).sqrt()
        if damping is not None:
            moment = patches.T @ patches / len(patches) / power
            variances, axes = torch.linalg.eigh(moment + damping * len(moment) * torch.eye(len(moment)).to(moment))
            whitening = axes * variances.rsqrt() @ axes.T
    typical = float(strength.median()) or float(strength.max()) or 1.0
    scales = [
        float(part.abs().median()) or 1.0 for slot, part in zip(layer.slots, rows, strict=True) if slot.role == "scale"
    ]
    normalised = scales[0] if scales else 1.0 if "mul" in layer.steps else typical
    units = {"weight": typical / power**0.5, "bias": typical, "scale": normalised, "shift": normalised}
    return Metric(whitening, tuple(units[slot.role] for slot in layer.slots), strength)


def entries(network: Network, layer: Layer, indices: Sequence[int]) -> list[tuple[Tensor, Tensor]]:
    """Per slot: each neuron's flat positions in the parameter, and whether it has a part in that slot at all."""
    found = []
    for slot in layer.slots:
        parameter = network.parameters[slot.parameter]
        table = slot.rows(torch.arange(parameter.numel(), device=network.device).view(parameter.shape))
        rows = network.tensor(np.asarray(indices)) - slot.first
        inside = (rows >= 0) & (rows < len(table))
        found.append((table[rows.where(inside, 0)], inside[:, None]))
    return found


class Edit:
    """Changes to some neurons, or some attention heads, of one layer. `offsets` has a row for each, in every slot."""

    def __init__(self, network: Network, numbers: Sequence[int], metric: Metric) -> None:
        self.network, self.numbers, self.metric = network, list(map(int, numbers)), metric
        self.place, self.of_heads = network.anatomy.place(numbers[0]), numbers[0] >= network.anatomy.neurons
        self.layer, start = network.anatomy.layers[self.place], network.anatomy.starts[self.place]
        self.names = list(dict.fromkeys(slot.parameter for slot in self.layer.slots))
        indices = [member - start for number in numbers for member in network.anatomy.members(number)]
        self.entries = [
            (where.reshape(len(numbers), -1), inside[:: len(indices) // len(numbers)])
            for where, inside in entries(network, self.layer, indices)
        ]
        self.original = [
            network.parameters[slot.parameter].flatten()[where].float()
            for slot, (where, _) in zip(self.layer.slots, self.entries, strict=True)
        ]
        self.offsets = [torch.zeros_like(part) for part in self.original]

    def subset(self, rows: Sequence[int]) -> Edit:
        chosen = Edit(self.network, [self.numbers[row] for row in rows], self.metric)
        chosen.offsets = [offset[list(rows)] for offset in self.offsets]
        return chosen

    def apart(self, offsets: list[Tensor]) -> dict[str, Tensor]:
        """One version of each parameter per neuron, stacked, in which that neuron alone is changed."""
        count = len(self.numbers)
        flat = {name: self.network.parameters[name].float().flatten().expand(count, -1) for name in self.names}
        for slot, (where, inside), offset in zip(self.layer.slots, self.entries, offsets, strict=True):
            flat[slot.parameter] = flat[slot.parameter].scatter_add(1, where, offset * inside)
        return {name: tensor.view(count, *self.network.parameters[name].shape) for name, tensor in flat.items()}

    def together(self, offsets: list[Tensor], weights: Weights) -> dict[str, Tensor]:
        """`weights`, with all the neurons changed."""
        changed = dict(weights)
        for slot, (where, inside), offset in zip(self.layer.slots, self.entries, offsets, strict=True):
            current = changed.get(slot.parameter, self.network.parameters[slot.parameter])
            moved = (offset * inside).flatten().to(current.dtype)
            changed[slot.parameter] = current.flatten().index_add(0, where.flatten(), moved).view(current.shape)
        return changed

    def silent(self) -> list[Tensor]:
        """The offsets with which each gives 0 for every input."""
        return [-part * (slot.role != "scale") for slot, part in zip(self.layer.slots, self.original, strict=True)]

    def starts(self) -> list[list[Tensor]]:
        """Offsets to start a refit from. Gradient steps are short, so the long moves are tried outright."""
        roles, zero = [slot.role for slot in self.layer.slots], [torch.zeros_like(part) for part in self.original]
        found = [zero]
        scaled = [part * (role == "weight" or self.of_heads) for role, part in zip(roles, self.original, strict=True)]
        found += [[(factor - 1) * part for part in scaled] for factor in (0.0, -1.0, 0.3, 0.12)]
        if roles[-1] in ("bias", "shift") and len(roles) > 1 and not self.of_heads:
            found.append([*zero[:-1], -self.original[-1]])
            found.append(self.silent())
        return found


def descend(
    edits: Sequence[Edit], loss: Callable[[list[list[Tensor]], int], list[Tensor]], steps: int, rate: float
) -> None:
    """Lowers a loss by changing the edits' offsets. `loss(offsets, step)` returns their gradients, flattened.

    This is the library's SGD with momentum, in the layer's metric and at a rate that falls to 0. Each neuron's step is
    divided by the recent size of its own gradient, so that one that never fires moves as fast as any other. Adam
    divides each weight's step instead, which undoes the metric, and ranked fewer planted faults first.
    """
    moves = [[torch.zeros_like(offset) for offset in edit.offsets] for edit in edits]
    powers = [torch.zeros_like(edit.offsets[0][:, :1]) for edit in edits]
    optimizer = torch.optim.SGD([move for own in moves for move in own], rate * (1 - MOMENTUM), MOMENTUM)
    schedule = torch.optim.lr_scheduler.LambdaLR(  # both running means start at 0, which their divisors make up for
        optimizer, lambda n: (1 - n / steps) * math.sqrt(1 - MEMORY ** (n + 1)) / (1 - MOMENTUM ** (n + 1))
    )
    for step in range(steps):
        with torch.enable_grad():
            slopes = iter(loss([[offset.detach().requires_grad_() for offset in edit.offsets] for edit in edits], step))
        for edit, own, power in zip(edits, moves, powers, strict=True):
            for slot, move in enumerate(own):
                move.zero_().grad = edit.metric.apply(slot, next(slopes).nan_to_num(0, 0, 0))
            power.lerp_(
                torch.cat([cast(Tensor, move.grad) for move in own], 1).square().sum(1, keepdim=True), 1 - MEMORY
            )
        optimizer.step()
        schedule.step()
        for edit, own, power in zip(edits, moves, powers, strict=True):
            scale = power.sqrt().clamp_min(1e-18)
            edit.offsets = [edit.offsets[n] + edit.metric.apply(n, move / scale) for n, move in enumerate(own)]
