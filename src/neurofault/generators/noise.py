"""The control for every other generator: random changes of the full distance."""

import torch
from torch import Tensor

from neurofault.core import per_row
from neurofault.generators.judge import Search

QUERIES = 2000
AT_ONCE = 100


def search(search: Search) -> Tensor:
    return scatter(search, search.everyone, search.budget.queries or QUERIES)


def scatter(search: Search, who: Tensor, total: int) -> Tensor:
    """Tries `total` changes for each of these seeds, and returns the one with the greatest loss."""
    final, best = torch.zeros_like(search.x[who]), search.x.new_full((len(who),), -1)
    widest = max(final.numel(), len(who) * search.network.task.count)
    places, at_once = torch.arange(len(who), device=who.device), max(min(AT_ONCE, 2**24 // widest), 1)
    for done in range(0, total, at_once):
        count = min(at_once, total - done)
        changes = search.ball.direction(search.uniform(who, count, *final.shape[1:]).flatten(0, 1))
        loss, place = search.evaluate(who.repeat_interleave(count), changes).loss.view(-1, count).max(1)
        final, best = changes[places * count + place].where(per_row(loss > best, final), final), best.maximum(loss)
    return final
