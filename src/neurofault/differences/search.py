"""Searches for inputs that the first model gets right and the second gets wrong.

Where the two differ a little, such inputs lie between their boundaries. So each seed is moved toward the second model's
boundary, with steps that shrink and turn back whenever the first model's is crossed too.
"""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Arrays, Network, Subject, cut, margin, per_row
from neurofault.generators import words
from neurofault.generators.found import FAILURE_KEYS, Found
from neurofault.generators.judge import Budget, Search, failing

STEPS, SEEDS, WORK = 24, 100, 2e12  # the last in multiply-adds
LEAD = 0.05  # of log odds, that each model must be sure by. Less would find inputs that rounding alone divides.


def _margins(search: Search, who: Tensor, change: Tensor, slopes: bool) -> tuple[Tensor, Tensor]:
    """Above 0 where the model is wrong; and their gradients, or zeros."""
    labels = search.label[who]
    seen = search.look(who, change, (lambda scores, _, part: margin(scores, labels[part])) if slopes else None)
    search.charge(who, 3 if slopes else 1)
    return margin(seen.scores, labels).nan_to_num(9), seen.gradient if slopes else torch.zeros_like(change)


def _shard(
    first: Network, second: Network, subject: Subject, budget: Budget, rows: np.ndarray
) -> dict[str, np.ndarray]:
    ours, theirs = (Search(network, subject.batch(rows), budget) for network in (first, second))
    lead = LEAD * (first.task.scale if first.task.has_classes else first.model.tolerance or 0)  # type: ignore[union-attr]
    who, change, best = theirs.everyone, torch.zeros_like(theirs.x), torch.zeros_like(theirs.x)
    pace, nearest = theirs.x.new_full((len(rows),), budget.distance / 2), theirs.x.new_full((len(rows),), -torch.inf)
    was_over = torch.zeros(len(rows), dtype=torch.bool, device=who.device)
    for _ in range(STEPS if len(rows) else 0):
        here = theirs.ball.storable(change[who])
        (own, own_slope), (other, slope) = (
            _margins(one, who, here, one.network.has_gradients) for one in (ours, theirs)
        )
        over, found = own > -lead, (own <= -lead) & (other > lead)
        if found.any():
            theirs.evaluate(who[found], here[found])
        pace[who] *= torch.where(over != was_over[who], 0.5, 1)
        was_over[who] = over
        if first.has_gradients or second.has_gradients:
            toward, back = (slope if second.has_gradients else own_slope), (own_slope if first.has_gradients else slope)
            heading = (-back).where(per_row(over, back), toward).sign()
        else:  # a random walk, which keeps the steps that bring the second model nearer to a mistake
            better = who[~over & (other > nearest[who])]
            best[better], nearest[who] = change[better], other.where(~over, -torch.inf).maximum(nearest[who])
            change[who], heading = best[who], torch.zeros_like(here)
        # Each element moves by a random part of the step, so that whole-number inputs change a few at a time.
        noise = theirs.uniform(who, *here.shape[1:])
        heading = heading * 2 * noise if heading.any() else (2 * noise - 1) * 2
        change[who] = theirs.project(who, change[who] + heading * per_row(pace[who], heading))
        if not len(who := who[~found]):
            break
    return theirs.verdict() | {"queries": (ours.spent + theirs.spent).cpu().numpy()}


def _text_shard(first: Network, second: Network, subject: Subject, budget: Budget, rows: np.ndarray) -> Arrays:
    """The second model's failures, where the first withstands them."""
    found = words.job(True, replace(budget, queries=3 * STEPS), False, second, subject.batch(rows))
    kept = np.zeros(0, bool)
    if len(found["x"]):
        kept = (failing(first, first.logits(first.decode(found["x"])), first.tensor(found["y"])) < 0).cpu().numpy()
    return {key: found[key][kept] for key in FAILURE_KEYS} | {"queries": found["seed_queries"]}


def disagreements(first: Subject, second: Subject, budget: Budget, seeds: int | None) -> Found:
    """The seeds are rows that both get right."""
    cost = first.network.anatomy.cost + second.network.anatomy.cost
    both = np.flatnonzero(first.evaluation.passed & second.evaluation.passed)
    rows = first.spread(both, seeds or int(np.clip(WORK / (3 * STEPS * cost), 2, SEEDS))) if len(both) else both
    search, passes = (_text_shard, 2) if first.network.space.kind == "text" else (_shard, 3 * STEPS)
    shards = cut(rows, first.network, passes) or [rows]
    parts = [search(first.network, second.network, second, budget, shard) for shard in shards]
    joined = {key: np.concatenate([part[key] for part in parts]) for key in parts[0]}
    failures = {key: joined[key] for key in FAILURE_KEYS}
    return Found(
        "diff", budget, rows, failures, {key: one[:0] for key, one in failures.items()}, {"queries": joined["queries"]}
    )
