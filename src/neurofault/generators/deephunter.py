"""DeepHunter (Xie et al., 2019): mutation guided by coverage, without gradients.

Each seed has its own queue and its own record of coverage. Tensors are (seeds, queue or mutants, ...).
"""

from collections.abc import Callable

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Subject, per_row
from neurofault.generators.judge import Search
from neurofault.generators.table import DeepHunter
from neurofault.metrics import transforms
from neurofault.metrics.coverage import MISS, Criterion, Profile, stream

Mutation = tuple[Callable[[Tensor, Tensor], Tensor], float]  # with its greatest strength, of either sign
# A lineage gets at most one of these. Noise and changed pixels can be repeated.
ONCE: dict[str, list[Mutation]] = {
    "image": [(transforms.contrast, 0.3), (transforms.brightness, 0.2), (transforms.blur, 1.5)],
    "audio": [(transforms.gain, 6)],
}
GEOMETRIC: dict[str, list[Mutation]] = {
    "image": [(transforms.shift, 0.1), (transforms.zoom, 0.2), (transforms.shear, 0.5), (transforms.rotation, 50)],
    "audio": [(transforms.delay, 0.2)],
}
FEW, SLIGHT = 0.02, 0.2  # a mutant may differ from its reference in under 2% of elements, or by at most 0.2 in all
PROFILE_ROWS = 1000  # as DeepSensor runs it (section 5.3)
QUEUE = 8
PATTERN_CELLS = 2**16


def prepare(subject: Subject, settings: DeepHunter) -> Criterion:
    profile = Profile.of(stream(subject, np.arange(min(len(subject), PROFILE_ROWS))))
    return Criterion(settings.criterion, subject.network.anatomy.sizes, profile, threshold=0.75, scale=True)


def _apply(search: Search, mutation: Mutation, who: Tensor, change: Tensor, strength: Tensor) -> Tensor:
    space, (function, most) = search.network.space, mutation
    if space.kind == "audio":
        return (function(search.x[who] + change * search.ball.span, most * strength) - search.x[who]) / search.ball.span
    seed = (search.x[who] - float(space.low)) / search.ball.span
    return transforms.as_data(function(transforms.as_images(seed + change, space), most * strength), space) - seed


def search(search: Search, settings: DeepHunter, criterion: Criterion) -> Tensor:
    network, everyone, shape = search.network, search.everyone, search.x.shape[1:]
    plain = ONCE[network.space.kind]
    once = plain + (GEOMETRIC[network.space.kind] if settings.geometric else [])
    count = min(settings.mutants, max((search.budget.queries or 10**9) - 1, 1))
    iterations, who = search.rounds(settings.iterations, count, once=1), everyone.repeat_interleave(count)
    covered = torch.zeros(len(everyone), (criterion.cells or PATTERN_CELLS) + 1, dtype=torch.bool, device=who.device)
    covered[:, MISS] = True

    def novel(whose: Tensor, values: Tensor) -> Tensor:
        hits = criterion.hits(values) if criterion.cells else criterion.hits(values) % PATTERN_CELLS
        new = (~covered[whose[:, None], hits]).any(1)
        covered[whose[:, None], hits] = True
        return new

    final = torch.zeros_like(search.x)
    start = search.evaluate(everyone, final, read=network.all_layers)
    novel(everyone, start.values)
    best = start.loss
    queue, references = (final.new_zeros(len(everyone), QUEUE, *shape) for _ in range(2))
    lineage = torch.full((len(everyone), QUEUE), -1, device=who.device)  # the mutation of ONCE that it has had
    picks, length = torch.zeros_like(lineage), torch.ones_like(everyone)

    for _ in range(iterations):
        chance = (1 - picks / 20).clamp(min=0.05) * (torch.arange(QUEUE, device=who.device) < length[:, None])
        place = (chance / -search.uniform(everyone, QUEUE).log()).argmax(1)
        picks[everyone, place] += 1
        parent, reference, had = (kept[everyone, place][who] for kept in (queue, references, lineage))
        choice, strength = search.uniform(everyone, count, 2).flatten(0, 1).unbind(1)
        noise = 2 * search.uniform(everyone, count, *shape).flatten(0, 1) - 1
        kind = (choice * (2 + len(once) * (had < 0))).long() - 2  # -2 is noise, -1 a few pixels, else a place in `once`
        sparse = noise.sign() * (noise.abs() > 1 - FEW / 4)
        dense = noise * per_row(strength, noise) * min(search.budget.distance, SLIGHT)
        mutants = parent + dense.where(per_row(kind == -2, noise), sparse * per_row(kind == -1, noise))
        for number in kind[kind >= 0].unique().tolist():
            rows = kind == number
            mutants[rows] = _apply(search, once[number], who[rows], parent[rows], 2 * strength[rows] - 1)
        had = had.maximum(kind)
        beyond = had >= len(plain)
        mutants = mutants.clamp(search.ball.room_down[who], search.ball.room_up[who]).where(
            per_row(beyond, noise), search.project(who, mutants)
        )
        reference = mutants.where(per_row(kind >= 0, noise), reference)
        apart = (mutants - reference).flatten(1).abs()
        allowed = ((apart > 0).float().mean(1) < FEW) | (apart.amax(1) <= SLIGHT)
        mutants = mutants.where(per_row(allowed, noise), parent)

        seen = search.evaluate(who, mutants, read=network.all_layers, beyond=beyond)
        loss, worst = seen.loss.where(~beyond, -1).view(-1, count).max(1)
        final, best = mutants[everyone * count + worst].where(per_row(loss > best, final), final), best.maximum(loss)
        found, first = (novel(who, seen.values) & (seen.failing < 0)).view(-1, count).max(1)
        seeds = everyone[found]
        rows, slot = seeds * count + first[found], 1 + (length[seeds] - 1) % (QUEUE - 1)
        queue[seeds, slot], references[seeds, slot], lineage[seeds, slot] = mutants[rows], reference[rows], had[rows]
        picks[seeds, slot] = 0
        length = length + found
    return final
