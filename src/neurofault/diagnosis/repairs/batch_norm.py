"""Recomputes the statistics that batch norm layers have stored."""

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Network, Subject, Weights, shares
from neurofault.core.errors import InputError
from neurofault.core.progress import track
from neurofault.diagnosis.repairs.request import Patch, Request
from neurofault.runtime.neurons.batch_norm import Moments, StatisticNames

BATCH = 128  # rows whose statistics stand in for the stored ones in one pass; fewer for a model that they would not fit
LEAST_BATCH = 16
MOST_ELEMENTS = 2**25  # in the largest tensor of a pass
ROWS = 2048  # beyond these, a mean moves by under 2% of a standard deviation

Statistics = dict[StatisticNames, tuple[Tensor, Tensor]]  # the mean and the variance of each layer


def stored(network: Network) -> dict[str, Tensor]:
    """All tensors in which a layer may keep its statistics."""
    return {**network.parameters, **network.buffers}


def sites(network: Network) -> list[StatisticNames]:
    """The names of the stored mean and variance of each batch norm layer, in the order of their calls."""
    with Moments(stored(network)) as moments:
        network.run(network.decode(network.sample))
    return list(moments.found)


def recomputed(subject: Subject, rows: np.ndarray) -> Statistics:
    """Each layer's mean and variance on the rows, with the layers before it normalising rightly."""
    network = subject.network
    layers = sites(network)
    if not layers:
        return {}
    judge = subject
    if were_never_updated(network, layers):  # which shares the model expects shows only once it has some statistics
        judge = subject.with_weights(weights_of(_measured(subject, rows, layers)))
    return _measured(subject, shares.resampled(judge, rows), layers)


def were_never_updated(network: Network, layers: list[StatisticNames]) -> bool:
    tensors = stored(network)
    return any(not tensors[mean].any() and (tensors[variance] == 1).all() for mean, variance in layers)


def _measured(subject: Subject, rows: np.ndarray, layers: list[StatisticNames]) -> Statistics:
    network = subject.network
    rows = np.random.default_rng(subject.seed).permutation(rows)[:ROWS]  # sorted rows would give batches of one class
    fitting_rows = min(BATCH, MOST_ELEMENTS // network.anatomy.widest)
    batch_size = network.fitting(max(fitting_rows, LEAST_BATCH, network.batch_size))
    by_batch = []
    for batch in track(np.array_split(rows, max(len(rows) // batch_size, 1)), "measuring the statistics"):
        with Moments(stored(network), layers) as moments:
            network.run(subject.tensors(batch)[0])
        by_batch.append(moments.found)
    statistics = {}
    for layer in layers:
        statistics[layer] = _pooled([measured[layer] for measured in by_batch if layer in measured])
    return statistics


def _pooled(by_batch: list[tuple[Tensor, Tensor]]) -> tuple[Tensor, Tensor]:
    """The mean and variance of all batches together, by the law of total variance."""
    means = torch.stack([mean for mean, _ in by_batch])
    variances = torch.stack([variance for _, variance in by_batch])
    return means.mean(0), variances.mean(0) + means.var(0, correction=0)


def weights_of(statistics: Statistics) -> Weights:
    weights = {}
    for (mean_name, variance_name), (mean, variance) in statistics.items():
        weights[mean_name] = mean
        weights[variance_name] = variance
    return weights


def repair(request: Request) -> Patch:
    statistics = recomputed(request.subject, np.arange(len(request.subject)))
    if not statistics:
        raise InputError(
            "The model has no batch norm layer with stored statistics. An export may have folded them into its "
            "weights: repair the model that it was exported from, or choose another --method."
        )
    return Patch(weights_of(statistics), what=f"Recomputing the statistics of {len(statistics)} batch norm layers")
