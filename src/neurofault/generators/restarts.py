"""`--effort`: after `rivals`, rounds of restarts with finer steps, for the searches that came closest.

Each round costs as many queries as the first search did. Unbroken seeds come before further classes of broken ones.
A restart climbs its rival's lead itself, since the log-odds peak elsewhere, which loses the narrowest failures. Its
steps follow the gradient's size and not only its sign, so that elements which hardly matter come to rest.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.core import per_row
from neurofault.generators.judge import WITH_GRADIENT, Search
from neurofault.generators.rivals import MOMENTUM, heading, lead_of

STEPS = 20, 150  # of a restart: the least and the most
FIRST_STEP, LAST_STEP = 20.0, 0.04  # as shares of the distance; the first steps go from corner to corner
MOST_RESTARTS = 8  # of one search in a round
FALLING = 1.5  # a search that ended half as far from its class gets 2 to this power as many restarts


def share_out(queries: int) -> tuple[int, int]:
    """How many restarts the queries pay for, and the steps of each. Few queries make short ones, to keep several."""
    steps = int(np.clip(queries // (MOST_RESTARTS * WITH_GRADIENT), *STEPS))
    return max(queries // (steps * WITH_GRADIENT), 1), steps


def allot(leads: np.ndarray, tries: np.ndarray, broken: np.ndarray, count: int) -> np.ndarray:
    """Restarts for each seed and rival. A lead is below 0 by how much the rival fell short, and else infinite."""
    short = np.where(np.isfinite(leads), np.maximum(-leads, 1e-3), np.inf) * np.where(broken, 30, 1)[:, None]
    nearest = np.argsort(short, None, kind="stable")[:count]
    turns = short.flat[nearest][:, None] ** FALLING * (tries.flat[nearest][:, None] + 1 + np.arange(MOST_RESTARTS))
    chosen = np.argsort(turns, None, kind="stable")[: min(count, np.isfinite(turns).sum())]
    return np.bincount(nearest[chosen // MOST_RESTARTS], minlength=leads.size).reshape(leads.shape)


@dataclass(frozen=True)
class Round:
    """A generator for the sorted `rows`. `rivals` and `restarts` are (rows, rivals)."""

    rows: np.ndarray
    rivals: np.ndarray
    restarts: np.ndarray
    broken: np.ndarray
    steps: int

    def __call__(self, search: Search) -> Tensor:
        network, distance, own = search.network, search.budget.distance, np.searchsorted(self.rows, search.seeds.rows)
        rivals, restarts = network.tensor(self.rivals[own]), network.tensor(self.restarts[own])
        search.known[0] = network.tensor(self.broken[own])[:, None]  # of a broken seed, only these rivals are new
        search.known[0].scatter_(1, rivals, search.known[0].gather(1, rivals) & (restarts == 0))
        before = search.known[0].gather(1, rivals)
        pair = torch.arange(rivals.numel(), device=network.device).repeat_interleave(restarts.flatten())
        who, rival = pair // rivals.shape[1], rivals.flatten()[pair]
        leads = search.x.new_full((rivals.numel(),), -torch.inf)
        change = search.project(who, search.ball.direction(search.uniform(who, *search.x.shape[1:])))
        change, velocity = change * per_row(search.uniform(who), change), torch.zeros_like(change)
        for step in range(self.steps):
            seen = search.evaluate(who, change, lambda scores, _, part, to=rival: lead_of(scores, to[part]))  # type: ignore[misc]
            leads = leads.scatter_reduce(0, pair, lead_of(seen.scores, rival), "amax")
            direction, velocity = heading(search, seen.gradient, velocity)
            direction = (1 - MOMENTUM) * velocity if search.budget.norm == "linf" else direction
            size = distance * FIRST_STEP * (LAST_STEP / FIRST_STEP) ** (step / (self.steps - 1))
            change = search.project(who, change.add_(direction, alpha=size))
            if (step + 1) % search.lag == 0:
                left = (~search.known[0, who, rival]).nonzero()[:, 0]
                who, rival, pair, change, velocity = (one[left] for one in (who, rival, pair, change, velocity))
                if not len(left):
                    break
        found = search.known[0].gather(1, rivals) & ~before
        search.extras["leads"] = leads.view(rivals.shape).where(~found, torch.inf)
        return torch.zeros_like(search.x)
