"""The control for every other generator: random changes of the full distance."""

import torch
from torch import Tensor

from neurofault.core import per_row
from neurofault.generators.judge import Search

QUERIES = 2000
AT_ONCE = 100


def search(search: Search) -> Tensor:
    everyone, total = search.everyone, search.budget.queries or QUERIES
    final, best = torch.zeros_like(search.x), torch.full_like(everyone, -1, dtype=torch.float32)
    for done in range(0, total, AT_ONCE):
        count = min(AT_ONCE, total - done)
        changes = search.ball.direction(search.uniform(everyone, count, *final.shape[1:]).flatten(0, 1))
        loss, place = search.evaluate(everyone.repeat_interleave(count), changes).loss.view(-1, count).max(1)
        final = changes[everyone * count + place].where(per_row(loss > best, final), final)
        best = best.maximum(loss)
    return final
