"""Brings neurons that never fire back into use, and trains the network to use them."""

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Subject, Weights, generator_for, gradient
from neurofault.localizers.edits import entries
from neurofault.repairs.request import Patch, Request, patched
from neurofault.repairs.training import train

ROWS = 256  # a neuron that fires for one row in 50 goes unseen on these less than 1% of the time
EPOCHS, RATE = 12, 0.03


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


def revived(subject: Subject, rows: np.ndarray) -> Weights:
    """Layer by layer, shifts each dead neuron's bias until its mean value is 0. Then all weights are trained."""
    network, anatomy, weights = subject.network, subject.network.anatomy, dict[str, Tensor]()
    x, silent = subject.tensors(subject.spread(rows, ROWS))[0], dead(subject, rows)
    for place in np.unique(anatomy.depth[silent]).tolist():
        layer, own = anatomy.layers[place], np.flatnonzero(silent[anatomy.depth == place])
        for slot, (where, _) in list(zip(layer.slots, entries(network, layer, own.tolist()), strict=True))[-1:]:
            if slot.role in ("bias", "shift"):
                with patched(subject, weights, subject.evaluation):
                    means, bias = network.values(x, [place]).mean(0)[own], network.parameters[slot.parameter]
                    weights[slot.parameter] = bias.flatten().index_add(0, where[:, 0], -means.to(bias)).view(bias.shape)
    with patched(subject, weights, subject.evaluation):
        return train(network, len(rows), lambda order, *_: subject.tensors(rows[order]), EPOCHS, RATE, subject.seed)


def repair(request: Request) -> Patch:
    subject, rows = request.subject, np.arange(len(request.subject))
    if not (count := int(dead(subject, rows).sum())):
        return Patch({}, what="every neuron fires for some input")
    return Patch(revived(subject, rows), what=f"Reviving {count:,} dead neurons and training all weights")
