"""The default generator: one search per seed and rival class.

Each climbs the log-odds of its rival by sign steps with momentum, which shrink from the full distance. It ends when
its class is found, or when at its recent pace it would not get there.
"""

import torch
from torch import Tensor

from neurofault.core import log_odds, per_row
from neurofault.generators.judge import WITH_GRADIENT, Objective, Search
from neurofault.generators.table import Rivals

MOMENTUM = 0.6
LAST_STEP = 0.1  # as a share of the distance
WINDOW = 2  # the steps over which a search's pace is taken
HOPE = 0.3  # the share of that pace that it is expected to keep up
NEAR = 0.05  # it goes on if it would end this close, as a share of the spread of the seed's scores
SPREAD = 20.0  # scores that spread less are scaled up, or the log-odds would weigh harmless classes like the leader


def heading(search: Search, gradient: Tensor, velocity: Tensor) -> tuple[Tensor, Tensor]:
    """The direction of a step of size 1 in the search's norm, and the new velocity."""
    velocity = MOMENTUM * velocity + gradient / per_row(gradient.flatten(1).abs().mean(1).clamp_min(1e-30), gradient)
    if search.budget.norm == "linf":
        return velocity.sign(), velocity
    return velocity / per_row(search.ball.size(velocity).clamp_min(1e-30), velocity), velocity


def lead_of(scores: Tensor, rival: Tensor) -> Tensor:
    """Of each row's rival over the best other outcome."""
    return scores.gather(1, rival[:, None])[:, 0] - scores.scatter(1, rival[:, None], -torch.inf).amax(1)


def _toward(rival: Tensor, sharpness: Tensor) -> Objective:
    return lambda scores, _, part: log_odds(scores * sharpness[part, None], rival[part])


def search(search: Search, settings: Rivals) -> Tensor:
    budget, distance = search.budget.queries, search.budget.distance
    affordable = search.rounds(settings.rivals * settings.steps, WITH_GRADIENT, once=2)
    count = min(settings.rivals, search.network.task.count - 1, max(affordable // 6, 1))
    steps = min(settings.steps, 2 * affordable // (count + 1))

    final = torch.zeros_like(search.x)
    start = search.evaluate(search.everyone, final)
    best_loss = start.loss
    finite = start.scores.where(start.scores.isfinite(), start.scores.amax(1, keepdim=True))
    spread = finite.amax(1) - finite.amin(1)
    sharpness = (SPREAD / spread.clamp_min(1e-12)).clamp_min(1)
    rival = start.scores.scatter(1, search.label[:, None], -torch.inf).topk(count, 1).indices.flatten()
    who, pair = search.everyone.repeat_interleave(count), torch.arange(len(rival), device=rival.device)
    rivals, leads = rival.view(-1, count), final.new_full((len(rival),), -torch.inf)
    lag = search.lag if budget is None else 1
    change, velocity = final[who], final[who]
    history = final.new_full((len(who), WINDOW), -torch.inf)  # the best log-odds so far, at each of the last steps

    for step in range(steps + 1):
        climbing = step < steps
        seen = search.evaluate(who, change, _toward(rival, sharpness[who]) if climbing else None)
        merit = seen.loss.where(seen.failing < 0, torch.inf)
        best_loss = best_loss.scatter_reduce(0, who, merit, "amax")
        last = torch.arange(len(who), device=who.device).where(merit >= best_loss[who], -1)
        chosen = torch.full_like(search.everyone, -1).scatter_reduce(0, who, last, "amax")
        final = change[chosen].where(per_row(chosen >= 0, final), final)
        leads[pair] = best = lead_of(seen.scores, rival).maximum(history[:, -1])
        if not climbing:
            break

        pace = (best - history[:, 0]) / WINDOW
        near = NEAR * spread[who]
        going = ~search.known[0, who, rival] & (best + near + HOPE * pace * (steps - step) > 0)
        if budget is not None:  # the likeliest rivals of a seed come first
            ahead = going.cumsum(0)
            ahead = ahead - (ahead - going.long())[torch.searchsorted(who, who)]
            going &= search.spent[who] + ahead * (WITH_GRADIENT if step + 1 < steps else 1) <= budget
        history = torch.cat([history[:, 1:], best[:, None]], 1)
        left = going.nonzero()[:, 0] if (step + 1) % lag == 0 else torch.arange(len(who), device=who.device)
        if not len(left):
            break
        who, rival, pair, history = who[left], rival[left], pair[left], history[left]
        direction, velocity = heading(search, seen.gradient[left], velocity[left])
        size = distance * LAST_STEP ** (step / max(steps - 1, 1))
        change = search.project(who, change[left].add_(direction, alpha=size))
    if settings.effort > 1:
        search.extras |= {
            "rivals": rivals,
            "leads": leads.view(-1, count).where(~search.known[0].gather(1, rivals), torch.inf),
        }
    return final
