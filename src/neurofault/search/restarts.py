"""The rounds of restarts that `--effort` adds after `rivals`, with finer steps, for the searches that came closest.

Each round costs as many queries as the first search did. Unbroken seeds come before further classes of broken ones.
A restart climbs its rival's lead itself, since the log-odds peak elsewhere, which loses the narrowest failures. Its
steps follow the gradient's size and not only its sign, so that elements which hardly matter come to rest.

Where the first search hardly moved the scores, the ReLUs that lead to a failure may all be off, so that no gradient
points there. Each rival of such a seed gets one smoothed restart: its ReLUs leak at first, and less with each step.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from neurofault.core import per_row
from neurofault.core.judging import WITH_GRADIENT
from neurofault.search.judge import Objective, Search
from neurofault.search.rivals import MOMENTUM, Climbs, heading, lead_of

LEAST_STEPS = 20  # in one restart
MOST_STEPS = 150
FIRST_STEP = 20.0  # as a share of the distance, so the first steps go from corner to corner
LAST_STEP = 0.04
MOST_RESTARTS = 8  # of one search in a round
SHORTFALL_POWER = 1.5  # a search that ended half as far from its class gets 2 to this power as many restarts
LEAST_SHORTFALL = 1e-3  # nearer misses count as this near
BROKEN_PENALTY = 30  # the rivals of a seed that is broken already count as this many times as far
BROKEN_ONE_IN = 4  # restarts, at most, goes to those rivals, while others are left
PLATEAU = 0.1  # a seed lies on one if the first search closed less than this share of the gap to its nearest rival
FIRST_LEAK = 0.1
LAST_LEAK = 3e-4
SMOOTHED_PART = 0.8  # of a smoothed restart's steps. The others run the model as it is.


def share_out(queries: int) -> tuple[int, int]:
    """How many restarts the queries pay for, and the steps of each. Few queries make short ones, to keep several."""
    steps = int(np.clip(queries // (MOST_RESTARTS * WITH_GRADIENT), LEAST_STEPS, MOST_STEPS))
    count = max(queries // (steps * WITH_GRADIENT), 1)
    return count, steps


def allot(leads: np.ndarray, tries: np.ndarray, broken: np.ndarray, count: int) -> np.ndarray:
    """Shares `count` restarts among the seeds and their rivals. `leads`, `tries` and the result are (seeds, rivals).

    A lead is below 0 by as much as the rival fell short, and is infinite for a rival that has been found.
    """
    shortfall = np.where(np.isfinite(leads), np.maximum(-leads, LEAST_SHORTFALL), np.inf)
    of_broken = np.where(broken[:, None], BROKEN_PENALTY * shortfall, np.inf)
    of_unbroken = np.where(broken[:, None], np.inf, shortfall)
    allotted = _cheapest(np.minimum(of_broken, of_unbroken), tries, count)
    most = count // BROKEN_ONE_IN
    if allotted[broken].sum() <= most or np.isinf(of_unbroken).all():
        return allotted
    return _cheapest(of_broken, tries, most) + _cheapest(of_unbroken, tries, count - most)


def on_plateau(leads: np.ndarray, margins: np.ndarray) -> np.ndarray:
    """Marks the unbroken seeds whose scores the first search hardly moved. `margins` are those before any change."""
    return leads.max(1) < (1 - PLATEAU) * margins


def allot_smoothed(leads: np.ndarray, waiting: np.ndarray, count: int) -> np.ndarray:
    """One restart for each of the `count` nearest pairs of a seed and a rival, among those that are `waiting`."""
    nearest = np.argsort(np.where(waiting, -leads, np.inf), None, kind="stable")[: min(count, waiting.sum())]
    return np.bincount(nearest, minlength=leads.size).reshape(leads.shape)


def _cheapest(shortfall: np.ndarray, tries: np.ndarray, count: int) -> np.ndarray:
    nearest = np.argsort(shortfall, None, kind="stable")[:count]

    # The n-th restart of a search has n times the price of its first, and the cheapest restarts are chosen.
    first_price = shortfall.flat[nearest][:, None] ** SHORTFALL_POWER
    restart_number = tries.flat[nearest][:, None] + 1 + np.arange(MOST_RESTARTS)
    prices = first_price * restart_number
    available = np.isfinite(prices).sum()
    cheapest = np.argsort(prices, None, kind="stable")[: min(count, available)]
    pairs = nearest[cheapest // MOST_RESTARTS]
    return np.bincount(pairs, minlength=shortfall.size).reshape(shortfall.shape)


@dataclass(frozen=True)
class Round:
    """A generator that runs one round of restarts."""

    rows: np.ndarray  # the seeds' rows in the data, sorted
    rivals: np.ndarray  # (rows, rivals): the classes
    restarts: np.ndarray  # (rows, rivals): how many restarts each gets
    broken: np.ndarray  # for each row, whether it has a failure already
    steps: int
    smoothed: bool

    def __call__(self, search: Search) -> Tensor:
        places = np.searchsorted(self.rows, search.seeds.rows)
        rivals = search.network.tensor(self.rivals[places])
        restarts = search.network.tensor(self.restarts[places])

        # For a broken seed, only the rivals that are restarted count as new failures.
        known = search.known_failures
        known[:] = search.network.tensor(self.broken[places])[:, None]
        known_before = known.gather(1, rivals) & (restarts == 0)
        known.scatter_(1, rivals, known_before)

        leads = search.x.new_full((rivals.numel(),), -torch.inf)
        climbs = _random_starts(search, rivals, restarts)
        for step in range(self.steps):
            progress = step / (self.steps - 1)
            if self.smoothed and progress < SMOOTHED_PART:  # this is another model, whose failures do not count
                leak = FIRST_LEAK * (LAST_LEAK / FIRST_LEAK) ** (progress / SMOOTHED_PART)
                response = search.look(climbs.who, climbs.change, _lead_objective(climbs.rival), leak=leak)
                search.charge(climbs.who, WITH_GRADIENT)
            else:
                response = search.evaluate(climbs.who, climbs.change, _lead_objective(climbs.rival))
                leads = leads.scatter_reduce(0, climbs.pair, lead_of(response.scores, climbs.rival), "amax")
            direction, climbs.velocity = heading(search, response.gradient, climbs.velocity)
            if search.budget.norm == "linf":
                direction = (1 - MOMENTUM) * climbs.velocity
            size = search.budget.distance * FIRST_STEP * (LAST_STEP / FIRST_STEP) ** progress
            climbs.change = search.project(climbs.who, climbs.change.add_(direction, alpha=size))
            if (step + 1) % search.lag == 0:
                going = ~known[climbs.who, climbs.rival]
                climbs.keep(going.nonzero()[:, 0])
                if not len(climbs.who):
                    break

        found = known.gather(1, rivals) & ~known_before
        search.extras["leads"] = leads.view(rivals.shape).where(~found, torch.inf)
        return torch.zeros_like(search.x)


def _random_starts(search: Search, rivals: Tensor, restarts: Tensor) -> Climbs:
    """One climb for each restart, which starts in a random direction and at a random share of the distance."""
    pair = torch.arange(rivals.numel(), device=search.network.device).repeat_interleave(restarts.flatten())
    who = pair // rivals.shape[1]
    direction = search.ball.direction(search.uniform(who, *search.x.shape[1:]))
    farthest = search.project(who, direction)
    change = farthest * per_row(search.uniform(who), farthest)
    return Climbs(who, rivals.flatten()[pair], pair, change, velocity=torch.zeros_like(farthest))


def _lead_objective(rival: Tensor) -> Objective:
    return lambda scores, _, part: lead_of(scores, rival[part])
