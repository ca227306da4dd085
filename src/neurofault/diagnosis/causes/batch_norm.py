"""batch-norm: the stored statistics do not fit the data."""

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Cure, Network, Subject
from neurofault.core.errors import listing
from neurofault.diagnosis.case import LEAST_PASSES, Case
from neurofault.diagnosis.experiments import Complexity, Experiments, Proposal, Proposed, Turn, with_few_rows
from neurofault.diagnosis.outcome import NO_BATCH_NORM, TOO_COSTLY, NotFound
from neurofault.diagnosis.repairs import batch_norm
from neurofault.diagnosis.repairs.batch_norm import Statistics
from neurofault.runtime.neurons.batch_norm import StatisticNames

STALE = 0.25  # standard deviations by which a channel's mean or spread is off. Healthy layers stay near 0.05.
FEW_CHANNELS = 3  # statistics go stale for a whole layer, so this few wrong channels point to faulty neurons instead
FIRST_LAYER_LEAD = 3  # how many times further off than any other layer the first is, where the inputs are to blame
MOST_ROWS = 1024  # on which the statistics are recomputed


def obstacle(subject: Subject) -> str | None:
    return with_few_rows(subject) if batch_norm.sites(subject.network) else NO_BATCH_NORM


def propose(case: Case) -> Proposed:
    network = case.subject.network
    if case.nothing_to_gain:
        return NotFound()
    if not case.affords(LEAST_PASSES):
        return TOO_COSTLY

    statistics = _recomputed(case)
    gaps = _gaps(network, statistics)
    if _only_few_channels_are_off(gaps):
        return NotFound()
    if max(float(gap.mean()) for gap in gaps.values()) < STALE / 4:
        return NotFound()

    median_gaps = {site: float(gap.median()) for site, gap in gaps.items()}
    largest = max(median_gaps.values())
    layers = [_layer_name(network, site) for site, gap in median_gaps.items() if gap >= min(STALE, largest / 2)]
    is_seen = batch_norm.were_never_updated(network, list(gaps))
    never = " The running means are still 0 and the variances 1, as before any training." if is_seen else ""
    return Proposal(
        "batch-norm",
        Cure(weights=batch_norm.weights_of(statistics)),
        Complexity.STATISTICS,
        f"The running statistics of {len(layers)} of {len(gaps)} batch norm layers do not fit the data",
        "With them recomputed",
        evidence=(
            f"They are off by up to {largest:.2g} standard deviations, in the "
            f"{'layer' if len(layers) == 1 else 'layers'} {listing(layers)}.{never}"
        ),
        details={"layers": layers},
        mends_damage=True,
        may_favour_classes=not is_seen,
        is_seen=is_seen,
        check=None if is_seen else lambda _: _doubt(np.array(list(median_gaps.values()))),
    )


def _doubt(gaps: np.ndarray) -> str:
    """Statistics go stale in any layer. Inputs of another kind show in the first, which then takes most of it away."""
    lead = FIRST_LAYER_LEAD if gaps[0] >= STALE else 1  # augmentation alone moves the first layer's a little
    if len(gaps) > 1 and gaps[1:].max() < min(STALE / 2, gaps[0] / lead):
        return "mainly the first layer's statistics are off, which points to inputs of another scale or kind"
    return ""


def _recomputed(case: Case) -> Statistics:
    rows = case.rows(case.choose, min(case.passes / 8, MOST_ROWS))
    return batch_norm.recomputed(case.subject, rows)


def _gaps(network: Network, statistics: Statistics) -> dict[StatisticNames, Tensor]:
    """Returns for each layer how far each channel's stored statistics are from these, in standard deviations."""
    stored = batch_norm.stored(network)
    gaps = {}
    for site, (mean, variance) in statistics.items():
        mean_name, variance_name = site
        stored_mean = stored[mean_name].float()
        stored_variance = stored[variance_name].float()
        floor = 1e-2 * variance.median() + 1e-8
        mean_gap = (mean - stored_mean) / (variance.maximum(stored_variance) + floor).sqrt()
        spread_gap = ((variance + floor) / (stored_variance + floor)).log() / 2
        gaps[site] = torch.hypot(mean_gap, spread_gap)
    return gaps


def _only_few_channels_are_off(gaps: dict[StatisticNames, Tensor]) -> bool:
    """Whether the first layer with a channel that is far off is sound apart from a few channels."""
    for gap in gaps.values():
        if gap.max() > 2 * STALE:
            far_off = (gap > gap.max() / 3).sum()
            return bool(len(gap) > FEW_CHANNELS and gap.median() < STALE / 2 and far_off <= FEW_CHANNELS)
    return False


def _layer_name(network: Network, site: StatisticNames) -> str:
    mean_name, _ = site
    return network.model.source.layer_names.get(mean_name, mean_name).removesuffix(".running_mean")


EXPERIMENTS = Experiments(obstacle, cures={Turn.QUICK: propose})
