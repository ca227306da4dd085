"""Brings neurons that never fire back into use."""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Need, Network, Subject, Weights, generator_for, gradient, shares, split
from neurofault.core.anatomy import Layer
from neurofault.diagnosis.localizers.edits import entries
from neurofault.diagnosis.repairs.request import Patch, Request
from neurofault.diagnosis.repairs.training import train

ROWS = 256  # a neuron that fires for one row in 50 goes unseen on these less than 1% of the time
VALIDATION_SHARE = 0.2  # of the rows, which choose between the two ways to revive

FAR_BELOW = 8  # standard deviations of the living neurons' biases, and one of their values

# For fitting the biases alone.
STEPS = 60
BATCH = 64
REGION_BATCH = 4
BIAS_RATE = 0.4

# For training all weights.
EPOCHS = 12
RATE = 0.03


def dead(subject: Subject, rows: np.ndarray) -> np.ndarray:
    """Marks the neurons whose output is 0 at every position, for every one of the rows."""
    network = subject.network
    x = subject.tensors(subject.spread(rows, ROWS))[0]

    @torch.enable_grad()
    def silent(part: slice) -> Tensor:
        # Gating a neuron changes nothing if it is silent.
        gates = x.new_ones(len(x[part]), network.anatomy.neurons, requires_grad=True)
        out, values = network.run(x[part], read=network.all_layers, gates=gates)
        projection = torch.rand(out.shape, generator=generator_for(0)).to(out)
        by_gate = gradient((out * projection).sum(), [gates])[0]
        return ((by_gate == 0) & (values <= 0)).all(0)

    return torch.stack(network.in_batches(len(x), silent)).all(0).cpu().numpy()


@dataclass(frozen=True)
class _BiasChange:
    """What is added to the biases of one layer's silent neurons."""

    parameter: str
    positions: Tensor  # of those biases, in the flattened parameter
    unit: Tensor  # the median standard deviation of the layer's neurons
    offsets: Tensor  # in that unit; these are what is fitted


def _changed_biases(network: Network, changes: list[_BiasChange]) -> Weights:
    weights: dict[str, Tensor] = {}
    for change in changes:
        bias = weights.get(change.parameter, network.parameters[change.parameter])
        added = (change.unit * change.offsets).to(bias)
        weights[change.parameter] = bias.flatten().index_add(0, change.positions, added).view(bias.shape)
    return weights


def _has_plain_bias(layer: Layer) -> bool:
    if not layer.slots or layer.kind == "recurrent":
        return False
    return layer.slots[-1].role in ("bias", "shift")


def _starting_changes(network: Network, x: Tensor, silent: np.ndarray) -> list[_BiasChange]:
    """Moves each silent neuron to its layer's usual value. A layer is measured with the earlier ones moved."""
    anatomy = network.anatomy
    changes: list[_BiasChange] = []
    for place in np.unique(anatomy.depth[silent]).tolist():
        layer = anatomy.layers[place]
        if not _has_plain_bias(layer):
            continue
        is_silent = silent[anatomy.depth == place]
        values = network.with_weights(_changed_biases(network, changes)).values(x, [place])
        usual_value = 0 if is_silent.all() else values[:, ~is_silent].mean(0).median()
        unit = values.std(0).median().clamp_min(1e-6)
        offsets = (usual_value - values[:, is_silent].mean(0)) / unit
        bias_entries = entries(network, layer, np.flatnonzero(is_silent).tolist())[-1]
        changes.append(_BiasChange(layer.slots[-1].parameter, bias_entries.positions[:, 0], unit, offsets))
    return changes


def with_usual_biases(subject: Subject, rows: np.ndarray, silent: np.ndarray) -> Weights:
    """Gives the silent neurons whose own bias keeps them so the median bias of their layer's others. It reads no label.

    It is empty unless that holds for most of the silent neurons.
    """
    network = subject.network
    anatomy = network.anatomy
    x = subject.tensors(subject.spread(rows, ROWS))[0]
    changes: list[_BiasChange] = []
    for place in np.unique(anatomy.depth[silent]).tolist():
        layer = anatomy.layers[place]
        is_silent = network.tensor(silent[anatomy.depth == place])
        if not _has_plain_bias(layer) or is_silent.all():
            continue
        parameter = layer.slots[-1].parameter
        positions = entries(network, layer, list(range(layer.size)))[-1].positions[:, 0]
        biases = network.parameters[parameter].flatten()[positions]
        shortfalls = biases[~is_silent].median() - biases
        unit = network.with_weights(_changed_biases(network, changes)).values(x, [place]).std(0).median()
        is_far = is_silent & (shortfalls > FAR_BELOW * biases[~is_silent].std().nan_to_num(0) + unit)
        changes.append(_BiasChange(parameter, positions[is_far], torch.ones_like(unit), shortfalls[is_far]))
    is_most = 2 * sum(len(change.positions) for change in changes) > silent.sum()
    return _changed_biases(network, changes) if is_most else {}


def rebiased(subject: Subject, rows: np.ndarray, silent: np.ndarray, from_usual: bool = True) -> Weights:
    """Fits the biases of the marked neurons, and nothing else.

    With `from_usual`, each starts where it gives its layer's usual value, and else where it is.
    """
    network = subject.network
    changes = _starting_changes(network, subject.tensors(subject.spread(rows, ROWS))[0], silent)
    if not changes:
        return {}
    if not from_usual:
        changes = [replace(change, offsets=torch.zeros_like(change.offsets)) for change in changes]
    offsets = [change.offsets.requires_grad_() for change in changes]
    optimizer = torch.optim.Adam(offsets, lr=BIAS_RATE)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, start_factor=1, end_factor=0, total_iters=STEPS)
    rng = np.random.default_rng(subject.seed)
    rows = shares.resampled(subject, rows)
    for _ in range(STEPS):
        x, y = subject.tensors(rng.choice(rows, network.fitting(_batch(network))))
        with torch.enable_grad():
            out = network.with_weights(_changed_biases(network, changes)).run(x)[0]
            gradients = gradient(network.task.loss(out, y).mean(), offsets)
        for layer_offsets, layer_gradient in zip(offsets, gradients, strict=True):
            layer_offsets.grad = layer_gradient
        optimizer.step()
        schedule.step()
    return _changed_biases(network, changes)


def _batch(network: Network) -> int:
    """An image with boxes or a mask is large, and tells as much as many rows."""
    return REGION_BATCH if network.offers(Need.REGIONS) else BATCH


def retrained(subject: Subject, rows: np.ndarray, start: Weights) -> Weights:
    """Trains all weights, for neurons that died before they had learned anything."""
    rows = shares.resampled(subject, rows)
    network = subject.network.with_weights(start)
    return train(network, len(rows), lambda batch, *_: subject.tensors(rows[batch]), EPOCHS, RATE, subject.seed)


def repair(request: Request) -> Patch:
    """Fits the dead neurons' biases, and trains all weights too if that is more accurate."""
    subject = request.subject
    rows = np.arange(len(subject))
    silent = dead(subject, rows)
    if not silent.any():
        return Patch({}, what="every neuron fires for some input")
    training, validation = split(subject, rows, VALIDATION_SHARE)
    if not len(validation):
        validation = training

    def accuracy(patch: Patch) -> float:
        return subject.with_weights(patch.weights).score_on(validation)

    what = f"Reviving {silent.sum():,} dead neurons"
    biases = rebiased(subject, training, silent)
    biases_only = Patch(biases, what=what)
    all_weights = Patch(retrained(subject, training, biases), what=f"{what} and training all weights")
    usual = with_usual_biases(subject, training, silent)
    return max([*([Patch(usual, what=what)] if usual else []), biases_only, all_weights], key=accuracy)
