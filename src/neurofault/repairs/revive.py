"""Brings neurons that never fire back into use."""

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Subject, Weights, generator_for, gradient
from neurofault.localizers.edits import entries
from neurofault.localizers.sampling import split
from neurofault.repairs.request import Patch, Request, patched
from neurofault.repairs.training import train

ROWS = 256  # a neuron that fires for one row in 50 goes unseen on these less than 1% of the time
STEPS, BATCH = 60, 64  # for the biases alone
EPOCHS, RATE = 12, 0.03  # for all weights


def dead(subject: Subject, rows: np.ndarray) -> np.ndarray:
    """Marks the neurons whose output is 0 at every position, for every one of the rows."""
    network, x = subject.network, subject.tensors(subject.spread(rows, ROWS))[0]

    @torch.enable_grad()
    def silent(part: slice) -> Tensor:
        # Gating a neuron changes nothing if it is silent.
        gates = x.new_ones(len(x[part]), network.anatomy.neurons, requires_grad=True)
        out, values = network.run(x[part], read=network.all_layers, gates=gates)
        weights = torch.rand(out.shape, generator=generator_for(0)).to(out)
        return ((gradient((out * weights).sum(), [gates])[0] == 0) & (values <= 0)).all(0)

    return torch.stack(network.in_batches(len(x), silent)).all(0).cpu().numpy()


def rebiased(subject: Subject, rows: np.ndarray, silent: np.ndarray) -> Weights:
    """Fits the biases of the silent neurons, and nothing else. Each starts where it gives its layer's usual value."""
    network, anatomy, rng = subject.network, subject.network.anatomy, np.random.default_rng(subject.seed)
    x, parts = subject.tensors(subject.spread(rows, ROWS))[0], list[tuple[str, Tensor, Tensor, Tensor]]()

    def weights() -> Weights:
        changed: dict[str, Tensor] = {}
        for name, places, unit, steps in parts:
            bias = changed.get(name, network.parameters[name])
            changed[name] = bias.flatten().index_add(0, places, (unit * steps).to(bias)).view(bias.shape)
        return changed

    for place in np.unique(anatomy.depth[silent]).tolist():
        layer, own = anatomy.layers[place], silent[anatomy.depth == place]
        if layer.slots and layer.slots[-1].role in ("bias", "shift") and layer.kind != "recurrent":
            with patched(subject, weights()):
                values = network.values(x, [place])
            usual, unit = 0 if own.all() else values[:, ~own].mean(0).median(), values.std(0).median().clamp_min(1e-6)
            places = entries(network, layer, np.flatnonzero(own).tolist())[-1][0][:, 0]
            parts.append((layer.slots[-1].parameter, places, unit, (usual - values[:, own].mean(0)) / unit))
    if not parts:
        return {}
    free = [part[3].requires_grad_() for part in parts]
    optimizer = torch.optim.Adam(free, 0.4)
    schedule = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, STEPS)
    for _ in range(STEPS):
        x, y = subject.tensors(rng.choice(rows, BATCH))
        with torch.enable_grad():
            slopes = gradient(network.task.loss(network.run(x, weights=weights())[0], y).mean(), free)
        for steps, slope in zip(free, slopes, strict=True):
            steps.grad = slope
        optimizer.step()
        schedule.step()
    return weights()


def retrained(subject: Subject, rows: np.ndarray, start: Weights) -> Weights:
    """Trains all weights, for neurons that died before they had learned anything."""
    with patched(subject, start):
        return train(
            subject.network, len(rows), lambda order, *_: subject.tensors(rows[order]), EPOCHS, RATE, subject.seed
        )


def repair(request: Request) -> Patch:
    subject, rows = request.subject, np.arange(len(request.subject))
    if not (silent := dead(subject, rows)).any():
        return Patch({}, what="every neuron fires for some input")
    fit, check = split(subject, rows, subject.evaluation.label, 0.2)
    biases, what = rebiased(subject, fit, silent), f"Reviving {silent.sum():,} dead neurons"
    patches = Patch(biases, what=what), Patch(retrained(subject, fit, biases), what=f"{what} and training all weights")
    return max(patches, key=lambda patch: subject.evaluate_with(patch.weights, check if len(check) else fit).accuracy)
