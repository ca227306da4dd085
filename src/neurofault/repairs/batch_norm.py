"""Recomputes the statistics that batch norm layers have stored."""

import numpy as np
import torch
from torch import Tensor

from neurofault.base.errors import InputError
from neurofault.core import Network, Subject, Weights
from neurofault.neurons.batch_norm import Moments, Site
from neurofault.repairs.request import Patch, Request

BATCH = 128  # rows whose statistics stand in for the stored ones in one pass; fewer for a model that they would not fit
ROWS = 2048  # beyond these, a mean moves by under 2% of a deviation


def stored(network: Network) -> dict[str, Tensor]:
    return {**network.parameters, **dict(network.model.module.named_buffers())}


def sites(network: Network) -> list[Site]:
    with Moments(stored(network)) as seen:
        network.run(network.decode(network.sample))
    return list(seen.found)


def recomputed(subject: Subject, rows: np.ndarray) -> dict[Site, tuple[Tensor, Tensor]]:
    """Each layer's mean and variance on the rows, with the layers before it normalising rightly."""
    network, live = subject.network, sites(subject.network)
    rows = np.random.default_rng(subject.seed).permutation(rows)[:ROWS]  # sorted rows would give batches of one class
    size, passes = max(min(BATCH, 2**25 // network.anatomy.widest), 16, network.batch_size), []
    for part in np.array_split(rows, max(len(rows) // size, 1)) if live else ():
        with Moments(stored(network), live) as seen:
            network.run(subject.tensors(part)[0])
        passes.append(seen.found)
    found = {}
    for site in live:
        means, variances = (
            torch.stack(part) for part in zip(*(one[site] for one in passes if site in one), strict=True)
        )
        found[site] = means.mean(0), variances.mean(0) + means.var(0, correction=0)
    return found


def weights_of(statistics: dict[Site, tuple[Tensor, Tensor]]) -> Weights:
    return {name: value for site, values in statistics.items() for name, value in zip(site, values, strict=True)}


def repair(request: Request) -> Patch:
    statistics = recomputed(request.subject, np.arange(len(request.subject)))
    if not statistics:
        raise InputError(
            "The model has no batch norm layer with stored statistics. An export may have folded them into its "
            "weights: repair the model that it was exported from, or choose another --method."
        )
    return Patch(weights_of(statistics), what=f"Recomputing the statistics of {len(statistics)} batch norm layers")
