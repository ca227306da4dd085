"""How much work a diagnosis may take. It is counted in multiply-adds, so no verdict depends on the machine's load."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field

import numpy as np

from neurofault.core import Subject

QUICK = 1.2e12  # for one experiment, which then takes at most about 15 seconds on two cores
FULL = 2e13  # at most about 4 minutes
SMALL = 2e8  # multiply-adds for one input, up to which a model gets the whole of a quick budget
PASS_ROWS = (256, 1024)  # the least and the most rows that a budget of one pass stands for


def share_for(cost: float) -> float:
    """The share of a small model's budget that a model of this cost gets."""
    return min(SMALL / cost, 1)


def scaled(work: float, subject: Subject) -> float:
    """What `check` spends of a small model's budget. For a large model, that comes down to one pass over the rows."""
    cost = subject.network.cost
    one_pass = cost * int(np.clip(len(subject), *PASS_ROWS))
    return max(work * share_for(cost), one_pass)


@dataclass(frozen=True)
class Effort:
    experiment: float  # for each experiment
    triggers: float | None = None  # for the search for triggers, which cannot be cut short; None means as much
    in_full: Collection[str] = ()  # the causes that are tested on all rows, however long that takes
    fit_seconds: float = 0  # for all runs of the user's training together
    left_out: Mapping[str, str] = field(default_factory=dict)  # the causes that are never tested, each with the reason
