"""Shrinks each failure to the least distance at which it was still found to fail, with the same wrong class."""

import torch

from neurofault.core import log_odds, per_row
from neurofault.generators.judge import Search
from neurofault.generators.rivals import heading

HALVINGS = 7
STEPS = (0.5, 0.3, 0.2, 0.1)  # at each distance, as shares of it


def shrink(search: Search, halvings: int = HALVINGS) -> None:
    """Bisects the distance. Like the recheck, this comes after the search and is not charged to its budget."""
    who, change, beyond = search.proposals()
    held = beyond == 0
    if not held.any():
        return
    search.kept = [(who[~held], change[~held], beyond[~held])]
    who, change = who[held], change[held]
    wrong = search.look(who, change).failing
    wanted = wrong.clamp(min=0)
    passes, fails = torch.zeros_like(search.ball.size(change)), search.ball.size(change)
    for _ in range(halvings):
        distance = (passes + fails) / 2
        trial = search.project(who, change * per_row(distance / fails.clamp_min(1e-30), change), distance)
        velocity, won = torch.zeros_like(trial), torch.zeros_like(who, dtype=torch.bool)
        for share in (*STEPS, 0.0):
            stored = search.ball.storable(trial)
            seen = search.look(who, stored, (lambda s, _, part: log_odds(s, wanted[part])) if share else None)
            hit = (seen.failing == wanted) & ~won & (search.ball.size(stored) < fails)
            change, won = stored.where(per_row(hit, change), change), won | hit
            if share:
                direction, velocity = heading(search, seen.gradient, velocity)
                trial = search.project(who, trial + share * per_row(distance, trial) * direction, distance)
        passes, fails = passes.where(won, distance), search.ball.size(change)
        passes = passes.minimum(fails)
    search.kept.append((who, change, torch.zeros_like(who)))
