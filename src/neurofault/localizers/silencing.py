"""A cheap trial for large transformers: each candidate is switched off, on a few failures.

Among thousands of neurons, one that does too little costs no accuracy. A fault that shows is one that does too much,
so silencing it mends the failures. That takes a few forward passes, where a trial refit takes hundreds.
"""

import numpy as np
import torch

from neurofault.core import Network, margin
from neurofault.localizers.edits import Edit, Metric
from neurofault.localizers.sampling import Sample


def _wrongness(network: Network, sample: Sample, rows: torch.Tensor, numbers: np.ndarray) -> np.ndarray:
    """With each candidate silenced: the rows' mean loss, where no row counts for more than a clear mistake.

    A failure that gets worse costs nothing. A fault makes a model unsure, so its cure deepens the natural mistakes.
    """
    who, own = np.repeat(numbers, len(rows)), rows.repeat(len(numbers))

    def batch(part: slice) -> torch.Tensor:
        gates = torch.ones(len(own[part]), network.anatomy.neurons, device=network.device)
        for gate, number in zip(gates, who[part], strict=True):
            gate[network.anatomy.members(number)] = 0
        out = network.run(sample.x[own[part]], gates=gates)[0]
        return margin(*network.task.scores(out, sample.y[own[part]]))

    margins = torch.cat(network.in_batches(len(own), batch)).nan_to_num(torch.inf).view(len(numbers), -1)
    before = margin(*network.task.scores(network.logits(sample.x[rows]), sample.y[rows]))
    margins = margins.where(~sample.failed[rows], margins.fmin(before))
    return (margins / 2).sigmoid().mean(1).cpu().numpy()


def edit(network: Network, number: int, metrics: dict[int, Metric]) -> Edit:
    """The weights that silence a candidate."""
    found = Edit(network, [number], metrics[network.anatomy.place(number)])
    found.offsets = found.silent()
    return found


def best(network: Network, sample: Sample, numbers: np.ndarray, count: int, rows: int) -> np.ndarray:
    """The `count` candidates whose silence helps most, the best first. Each is first tried on `rows` failures."""
    failures, passes = sample.failed.nonzero()[:, 0], (~sample.failed).nonzero()[:, 0]
    for own in (failures[:rows], torch.cat([failures.flip(0)[: 2 * rows], passes[:rows]])):
        numbers = numbers[np.argsort(_wrongness(network, sample, own, numbers), kind="stable")][:count]
    return numbers
