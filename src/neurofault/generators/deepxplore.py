"""DeepXplore (Pei et al., 2017, Algorithm 1), with the three constraints of its authors' code.

It was made for several models. With one, it lowers the seed's own logit: an adaptation. Each seed keeps its own record
of covered neurons, so that its result does not depend on the seeds before it.
"""

from contextlib import ExitStack

import torch
from torch import Tensor

from neurofault.backends.pytorch import running
from neurofault.base.errors import InputError
from neurofault.core import Network, Reading, Subject, per_row
from neurofault.generators.judge import WITH_GRADIENT, Search
from neurofault.generators.table import DeepXplore
from neurofault.metrics.coverage import scaled
from neurofault.metrics.transforms import as_data, as_images
from neurofault.reading.fitting import fit

# Shares of a side: the authors' 10 and 6 pixels of MNIST's 28.
OCCLUSION, BLACKOUT = 10 / 28, 6 / 28


def prepare(subject: Subject, settings: DeepXplore) -> list[Reading]:
    network = subject.network
    network.anatomy.require_neurons()
    if network.space.kind == "audio" and settings.constraint in ("light", "blackout"):
        raise InputError(f"The constraint {settings.constraint} has no meaning for audio. Use --constraint occlusion.")
    peers = [fit(peer, subject.data, network.device)[0] for peer in settings.peers]
    for reading in peers:
        with running(reading) as peer:
            if peer.task.count != network.task.count or peer.space.shape != network.space.shape:
                raise InputError(
                    f"{peer.model} has other classes or inputs than the model. Give --peers for the same task."
                )
    return peers


def unit_rms(slope: Tensor) -> Tensor:
    return slope / per_row(slope.flatten(1).square().mean(1).sqrt().clamp_min(1e-30), slope)


def _patch(search: Search, share: float) -> Tensor:
    """A mask of one random rectangle, or stretch of time, per seed."""
    space = search.network.space
    like = search.x if space.kind == "audio" else as_images(search.x, space)
    mask = torch.ones_like(like)
    for axis in (1,) if space.kind == "audio" else (2, 3):
        length = like.shape[axis]
        side = max(round(share * length), 1)
        start = (search.uniform(search.everyone, 1) * (length - side + 1)).floor()
        offset, shape = torch.arange(length, device=like.device) - start, [len(like), *[1] * (like.ndim - 1)]
        shape[axis] = length
        mask = mask * ((offset >= 0) & (offset < side)).view(shape)
    return mask if space.kind == "audio" else as_data(mask, space)


def _agreement(search: Search, peer: Network, change: Tensor) -> Tensor:
    """The gradient of the peer's logit for each seed's class."""
    low, span = search.network.tensor(search.network.space.low), float(peer.space.span)
    unit = (search.x - low) / search.ball.span + change
    search.charge(search.everyone, WITH_GRADIENT)
    return span * peer.slopes(
        float(peer.space.low) + span * unit, lambda out, part: out.gather(1, search.label[part, None])
    )


def search(search: Search, settings: DeepXplore, peers: list[Reading]) -> Tensor:
    network, everyone = search.network, search.everyone
    constraint = settings.constraint
    if constraint == "auto":
        constraint = "occlusion" if network.space.kind == "audio" else "blackout"
    change, window = torch.zeros_like(search.x), _patch(search, OCCLUSION)
    covered = torch.zeros(len(everyone), network.anatomy.neurons, dtype=torch.bool, device=change.device)
    with ExitStack() as stack:
        others = [stack.enter_context(running(peer)) for peer in peers]
        for _ in range(search.rounds(settings.iterations, WITH_GRADIENT * (1 + len(peers)), once=1)):
            uncovered = (search.uniform(everyone, covered.shape[1]) - covered.float()).argmax(1, keepdim=True)

            def objective(scores: Tensor, values: Tensor, part: slice, neuron: Tensor = uncovered) -> Tensor:
                own = scores.gather(1, search.label[part, None])
                return settings.neuron_weight * values.gather(1, neuron[part]) - own

            seen = search.evaluate(everyone, change, objective, read=network.all_layers)
            covered |= scaled(seen.values, network.anatomy.sizes) > settings.threshold
            slope = unit_rms(seen.gradient + sum(_agreement(search, peer, change) for peer in others))  # Equations 2, 3
            if constraint == "light":
                slope = per_row(slope.flatten(1).mean(1).sign(), slope).expand_as(slope)
            elif constraint == "occlusion":
                slope = slope * window
            else:
                patch = _patch(search, BLACKOUT)
                slope = -patch * per_row((slope * patch).flatten(1).sum(1) < 0, patch)
            change = search.project(everyone, change + settings.step * slope)
    search.evaluate(everyone, change)
    return change
