"""batch-norm: the stored statistics do not fit the data."""

import torch
from torch import Tensor

from neurofault.base.errors import listing
from neurofault.core import Weights
from neurofault.diagnoses.case import LEAST_GAIN, Case, Effect, Proof
from neurofault.neurons.batch_norm import Site
from neurofault.repairs import batch_norm
from neurofault.repairs.request import patched

STALE = 0.25  # deviations, by which a channel's mean or spread is off. Healthy layers stay near 0.05.
FEW = 3  # channels. Statistics go stale for a whole layer, so a few wrong ones point to faulty neurons instead.


def _gaps(stored: dict[str, Tensor], site: Site, mean: Tensor, variance: Tensor) -> Tensor:
    own_mean, own_variance = (stored[name].float() for name in site)
    floor = 1e-2 * variance.median() + 1e-8
    shift = (mean - own_mean) / (variance.maximum(own_variance) + floor).sqrt()
    return torch.hypot(shift, ((variance + floor) / (own_variance + floor)).log() / 2)


def _recomputed(case: Case) -> dict[Site, tuple[Tensor, Tensor]]:
    return batch_norm.recomputed(case.subject, case.rows(case.choose, min(case.passes / 8, 1024)))


def outdoes(case: Case, refit: Weights, effect: Effect) -> bool:
    """Whether a whole layer stays stale with a neuron refitted, and fresh statistics gain about as much."""
    with patched(case.subject, refit):
        stored = batch_norm.stored(case.subject.network)
        if all(_gaps(stored, site, *moments).median() < STALE / 2 for site, moments in _recomputed(case).items()):
            return False
    return case.effect(case.subject, batch_norm.weights_of(_recomputed(case))).gain >= effect.gain - LEAST_GAIN / 2


def test(case: Case) -> Proof | None:
    subject, network = case.subject, case.subject.network
    if 1 - subject.evaluation.accuracy < LEAST_GAIN or not batch_norm.sites(network):
        return None
    case.afford(200)
    statistics, stored = _recomputed(case), batch_norm.stored(network)
    gaps = {site: _gaps(stored, site, *moments) for site, moments in statistics.items()}
    odd = next((gap for gap in gaps.values() if gap.max() > 2 * STALE), None)
    if odd is not None and len(odd) > FEW and odd.median() < STALE / 2 and (odd > odd.max() / 3).sum() <= FEW:
        return None
    sizes = {site: float(gap.median()) for site, gap in gaps.items()}
    if max(float(gap.mean()) for gap in gaps.values()) < STALE / 4:
        return None
    weights = batch_norm.weights_of(statistics)
    if not (effect := case.effect(subject, weights)).helps:
        return None
    stale = [site for site, size in sizes.items() if size >= min(STALE, max(sizes.values()) / 2)]
    names = network.model.origin.layer_names
    layers = [names.get(mean, mean).removesuffix(".running_mean") for mean, _ in stale]
    summary = f"The stored statistics of {len(layers)} of {len(sizes)} batch norm layers do not fit the data"
    evidence = (
        f"They are off by up to {max(sizes.values()):.2g} deviations, in {listing(layers)}. Recomputed, {effect}."
    )
    return Proof("batch-norm", summary, evidence, effect, {"layers": layers}, weights=weights)
