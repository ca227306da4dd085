"""DLFuzz (Guo et al., 2018). Unlike its authors' code, it keeps to the distance and the bounds.

Each seed's coverage counts start from those of the data's first rows and then are its own.
"""

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Subject, per_row
from neurofault.generators.deepxplore import unit_rms
from neurofault.generators.judge import WITH_GRADIENT, Search
from neurofault.generators.table import DLFuzz
from neurofault.metrics.coverage import scaled, stream

RUNNERS_UP = 4
WEIGHT = 0.5  # of the runners-up, and of the neurons
STEPS_PER_PICK = 3
SMALL = 0.02  # a mutant is queued only if its L2 change is under this share of the seed's norm
COUNTED_ROWS = 100


def prepare(subject: Subject, settings: DLFuzz) -> tuple[Tensor, Tensor]:
    """Per neuron: how often it is covered, and whether its mean incoming weight is in the top tenth."""
    network, anatomy = subject.network, subject.network.anatomy
    batches = stream(subject, np.arange(min(len(subject), COUNTED_ROWS)))
    counts = torch.stack([(scaled(batch, anatomy.sizes) > settings.threshold).sum(0) for batch in batches]).sum(0)
    weight = torch.zeros(anatomy.neurons)
    for start, layer in zip(anatomy.starts, anatomy.layers, strict=False):
        for slot in (slot for slot in layer.slots if slot.role == "weight"):
            means = slot.rows(network.parameters[slot.parameter]).mean(1).cpu()
            weight[start + slot.first :][: len(means)] += means
    return counts.cpu(), weight >= weight.topk(max(len(weight) // 10, 1)).values[-1]


def search(search: Search, settings: DLFuzz, plan: tuple[Tensor, Tensor]) -> Tensor:
    network, everyone, anatomy = search.network, search.everyone, search.network.anatomy
    counts, heavy = plan[0].to(everyone.device).repeat(len(everyone), 1), plan[1].to(everyone.device)
    iterations = search.rounds(settings.iterations, WITH_GRADIENT, once=2)
    change = queued = torch.zeros_like(search.x)
    start = search.evaluate(everyone, change, read=network.all_layers)
    level = scaled(start.values, anatomy.sizes)
    covered, broken, final = level > settings.threshold, torch.zeros_like(everyone, dtype=torch.bool), change
    wrong = start.scores.scatter(1, search.label[:, None], -torch.inf)
    others = wrong.topk(min(RUNNERS_UP, network.task.count - 1)).indices
    small = SMALL * (search.x / search.ball.span.clamp_min(1e-30)).flatten(1).norm(2, 1)

    for iteration in range(iterations):
        if iteration % STEPS_PER_PICK == 0:
            often = counts / counts.amax(1, keepdim=True).clamp_min(1)
            chance = {
                "often": often,
                "rarely": 1 - often,
                "weight": heavy * (1 - often + 1e-3),
                "threshold": 1 / ((level - settings.threshold).abs() + 1e-3),
            }[settings.strategy]
            draw = (chance + 1e-12) / -search.uniform(everyone, anatomy.neurons).log()
            chosen = draw.topk(min(settings.top, anatomy.neurons)).indices
            # A seed goes on from its newest queued mutant. The authors' code drops it when the queue is empty; here
            # it goes on from where it is, so that the budget is used.
            change = queued.where(per_row(queued.flatten(1).any(1), change), change)
            queued = torch.zeros_like(change)

        def objective(scores: Tensor, values: Tensor, part: slice, neurons: Tensor = chosen) -> Tensor:
            raised = scores.gather(1, others[part]).sum(1) + values.gather(1, neurons[part]).sum(1)
            return WEIGHT * raised - scores.gather(1, search.label[part, None])[:, 0]

        seen = search.evaluate(everyone, change, objective, read=network.all_layers)
        level = scaled(seen.values, anatomy.sizes)
        active = level > settings.threshold
        keep = (active & ~covered).any(1) & (change.flatten(1).norm(2, 1) < small)
        queued, covered, counts = change.where(per_row(keep, change), queued), covered | active, counts + active
        final, broken = change.where(per_row(seen.failing >= 0, change), final), broken | (seen.failing >= 0)
        change = search.project(everyone, change + settings.step * unit_rms(seen.gradient))
    search.evaluate(everyone, change)
    return final.where(per_row(broken, change), change)
