"""Searches for inputs that the first model gets right and the second gets wrong.

Where the two differ a little, such inputs lie between their boundaries. So each seed is moved toward the second model's
boundary, with steps that shrink and turn back whenever the first model's is crossed too.
"""

from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from neurofault.core import Arrays, Budget, Need, Network, Subject, cut, margin, per_row
from neurofault.core.judging import WITH_GRADIENT, failing
from neurofault.search.judge import Search
from neurofault.search.record import FAILURE_KEYS, SearchRecord

STEPS = 24
QUERIES = WITH_GRADIENT * STEPS  # that one seed may cost each model
EDITED_PASSES = 2  # that a seed is taken to cost when shards are cut, if the search makes edits
FEWEST_SEEDS = 2
MOST_SEEDS = 100
WORK = 2e12  # multiply-adds, which set the number of seeds unless the user does

# Each model must be sure by these log odds. Less would find inputs that rounding alone divides.
LEAD = 0.05
NAN_MARGIN = 9  # An output that is no number counts as clearly wrong.


def disagreements(first: Subject, second: Subject, budget: Budget, seeds: int | None) -> SearchRecord:
    """The seeds are rows that both get right."""
    right_in_both = np.intersect1d(first.seeds(None), second.seeds(None))
    if not len(right_in_both) or not first.network.offers(Need.LONE_ROWS):
        return SearchRecord.nothing(second, "diff", budget)
    rows = first.spread(right_in_both, seeds or _affordable_seeds(first.network, second.network))

    if first.modality.edits:
        shards = cut(rows, first.network, EDITED_PASSES)
        parts = [_search_edits(first.network, second, budget, shard) for shard in shards]
    else:
        shards = cut(rows, first.network, QUERIES)
        parts = [_Walk(first.network, second, budget, shard).run() for shard in shards]

    failures = {key: np.concatenate([part[key] for part in parts]) for key in FAILURE_KEYS}
    no_failures = {key: values[:0] for key, values in failures.items()}
    queries = np.concatenate([part["queries"] for part in parts])
    return SearchRecord("diff", budget, rows, failures, transformed=no_failures, per_seed={"queries": queries})


def _affordable_seeds(first: Network, second: Network) -> int:
    cost = first.anatomy.cost + second.anatomy.cost
    return int(np.clip(WORK / (QUERIES * cost), FEWEST_SEEDS, MOST_SEEDS))


def _search_edits(first: Network, second: Subject, budget: Budget, rows: np.ndarray) -> Arrays:
    """The second model's failures, where the first withstands them."""
    edits = second.network.space.modality.edits
    assert edits is not None
    guided = True
    finals = False
    found = edits.search(guided, replace(budget, queries=QUERIES), finals, second.network, second.batch(rows))
    withstood = np.zeros(0, bool)
    if len(found["x"]):
        logits = first.logits(first.decode(found["x"]))
        wrong_outcomes = failing(first, logits, first.tensor(found["y"]))
        withstood = (wrong_outcomes < 0).cpu().numpy()
    failures = {key: found[key][withstood] for key in FAILURE_KEYS}
    return failures | {"queries": found["seed_queries"]}


@dataclass(frozen=True)
class _Margins:
    values: Tensor  # above 0 where the model is wrong
    gradient: Tensor  # zeros for a model that has none


def _margins(search: Search, who: Tensor, change: Tensor) -> _Margins:
    labels = search.label[who]

    def objective(scores: Tensor, _values: Tensor, part: slice) -> Tensor:
        return margin(scores, labels[part])

    if search.network.has_gradients:
        response = search.look(who, change, objective)
        search.charge(who, WITH_GRADIENT)
        gradient = response.gradient
    else:
        response = search.look(who, change)
        search.charge(who, 1)
        gradient = torch.zeros_like(change)
    return _Margins(margin(response.scores, labels).nan_to_num(NAN_MARGIN), gradient)


class _Walk:
    """Walks some seeds to between the two boundaries. `who` gives the seeds that are still on their way."""

    def __init__(self, first: Network, second: Subject, budget: Budget, rows: np.ndarray) -> None:
        self.first = Search(first, second.batch(rows), budget)
        self.second = Search(second.network, self.first.seeds, budget)
        self.first.y = self.second.y  # of boxes and masks, what both are sure of
        self.lead = LEAD * first.task.scale

        # These have one row for each seed.
        x = self.second.x
        self.change = torch.zeros_like(x)
        self.step_size = x.new_full((len(rows),), budget.distance / 2)
        self.was_too_far = torch.zeros_like(self.second.everyone, dtype=torch.bool)
        # A walk without gradients keeps the change that brought the second model nearest to a mistake.
        self.best_change = torch.zeros_like(x)
        self.best_margin = x.new_full((len(rows),), -torch.inf)

    def run(self) -> Arrays:
        who = self.second.everyone
        for _ in range(STEPS):
            found = self._step(who)
            who = who[~found]
            if not len(who):
                break
        queries = self.first.spent + self.second.spent
        return self.second.verdict() | {"queries": queries.cpu().numpy()}

    def _step(self, who: Tensor) -> Tensor:
        """Judges the seeds where they are, and moves them on. Returns which of them were between the boundaries."""
        here = self.second.ball.storable(self.change[who])
        first = _margins(self.first, who, here)
        second = _margins(self.second, who, here)
        too_far = first.values > -self.lead
        found = ~too_far & (second.values > self.lead)
        if found.any():
            self.second.evaluate(who[found], here[found])

        turns_back = too_far != self.was_too_far[who]
        self.step_size[who] *= torch.where(turns_back, 0.5, 1)
        self.was_too_far[who] = too_far

        if self.first.network.has_gradients or self.second.network.has_gradients:
            direction = self._along_gradients(first, second, too_far)
        else:
            self._return_to_best(who, second.values, too_far)
            direction = torch.zeros_like(here)
        self._move(who, direction)
        return found

    def _along_gradients(self, first: _Margins, second: _Margins, too_far: Tensor) -> Tensor:
        """Toward the second model's boundary, or back from the first's. A model without gradients uses the other's."""
        toward = second.gradient if self.second.network.has_gradients else first.gradient
        back = -first.gradient if self.first.network.has_gradients else -second.gradient
        return torch.where(per_row(too_far, back), back, toward).sign()

    def _return_to_best(self, who: Tensor, margins: Tensor, too_far: Tensor) -> None:
        """Keeps the last step only where it brought the second model nearer to a mistake, and the first is right."""
        improved = who[~too_far & (margins > self.best_margin[who])]
        self.best_change[improved] = self.change[improved]
        allowed_margins = margins.where(~too_far, -torch.inf)
        self.best_margin[who] = torch.maximum(allowed_margins, self.best_margin[who])
        self.change[who] = self.best_change[who]

    def _move(self, who: Tensor, direction: Tensor) -> None:
        """Takes a step in the direction, or at random if no seed has one."""
        # Each element moves by a random part of the step, so that whole-number inputs change a few at a time.
        noise = self.second.uniform(who, *direction.shape[1:])
        heading = direction * 2 * noise if direction.any() else (2 * noise - 1) * 2
        step = heading * per_row(self.step_size[who], heading)
        self.change[who] = self.second.project(who, self.change[who] + step)
