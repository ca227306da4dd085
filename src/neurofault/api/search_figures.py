"""The figures that `check` adds to its search. `work` is the multiply-adds that the search itself was allowed."""

from dataclasses import replace

import numpy as np

from neurofault.api.methods import GENERATORS
from neurofault.api.plan import SEEDS
from neurofault.core import Arrays, Subject
from neurofault.core.result import Json
from neurofault.papers.measures.contest import contest
from neurofault.papers.methods import DeepSensor
from neurofault.search import smallest
from neurofault.search.methods import Noise, Rivals
from neurofault.search.record import SearchRecord

OVERLAP_SEEDS = 20
OVERLAP_QUERIES = 600


def nearest_failures(subject: Subject, search: SearchRecord, work: float) -> Arrays | None:
    """The likeliest failure of each of the first seeds, shrunk. None where that cannot be done in good time."""
    seeds = np.intersect1d(search.failures["source"], search.rows[:SEEDS])
    if subject.modality.edits or not len(seeds):  # failures made of edits are shrunk already
        return smallest.failures_from(search, seeds)
    too_long = subject.network.cost * len(seeds) * smallest.PASSES_PER_SEED > work / 2
    if too_long or not GENERATORS.get(search.method, Noise).needs_gradients:
        return None
    return smallest.shrunk_failures(subject, search, seeds)


def curve(search: SearchRecord, nearest: Arrays | None) -> Json | None:
    """For the first seeds, the least distance found to break each."""
    if nearest is None:
        return None
    return {"seeds": len(search.rows[:SEEDS]), "distances": sorted(nearest["distance"].tolist())}


def overlap(subject: Subject, search: SearchRecord, work: float) -> Json | None:
    """For DeepSensor: the excitable neurons that a small swarm shares with `rivals` and `noise`, on a few seeds."""
    cost_per_seed = subject.network.cost * 4 * OVERLAP_QUERIES
    seeds = min(len(search.rows), OVERLAP_SEEDS, int(work / 4 / cost_per_seed))
    if search.method != "deepsensor" or not seeds:
        return None
    budget = replace(search.budget, queries=OVERLAP_QUERIES)
    return contest(subject, [DeepSensor(), Rivals()], budget, seeds, repeats=1).overlap(attack_names=())
