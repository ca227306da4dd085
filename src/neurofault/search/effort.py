"""`--effort`: spends a multiple of the first search's queries on rounds of `restarts`, and records what they add."""

import math
from dataclasses import dataclass, replace

import numpy as np

from neurofault.core import Subject, cut
from neurofault.core.judging import WITH_GRADIENT
from neurofault.core.result import Json
from neurofault.search import restarts
from neurofault.search.job import SearchJob
from neurofault.search.methods import Prepared
from neurofault.search.record import SearchRecord, joined, merged

ROUNDS_PER_LEVEL = 4  # a restart that succeeds ends early, so one round may leave some of a level's queries unspent
SMOOTHED_SHARE = 0.5  # of a level's queries, at most
LEAST_ROUND = 0.25  # no round starts unless more than this share of the first search's queries is left
SEED_STRIDE = 2**20  # between the random seeds of two rounds


@dataclass(frozen=True)
class _RoundPlan:
    number: int  # names the round's shards, and sets its random seed
    restarts: np.ndarray  # (seeds, rivals): how many restarts each pair gets
    steps: int  # in each restart
    smoothed: bool = False


def with_restarts(subject: Subject, generator: Prepared, record: SearchRecord, effort: int) -> SearchRecord:
    """The record of a first search, with the failures of restarts that bring its queries to `effort` times as many."""
    first_queries = record.total("queries")
    growth = [_counts(record, 1)]
    tries = np.zeros(record.per_seed["leads"].shape, int)
    is_flat = restarts.on_plateau(record.per_seed["leads"], subject.evaluation.margin[record.rows])
    waiting = np.broadcast_to(is_flat[:, None], tries.shape)  # for a smoothed restart
    for level in range(2, effort + 1):
        waiting = waiting & ~np.isin(record.rows, record.broken)[:, None]
        affordable = int(SMOOTHED_SHARE * first_queries / (restarts.LEAST_STEPS * WITH_GRADIENT))
        smoothed = restarts.allot_smoothed(record.per_seed["leads"], waiting, affordable)
        plan = _RoundPlan(ROUNDS_PER_LEVEL * level, smoothed, restarts.LEAST_STEPS, smoothed=True)
        record = _after_round(subject, generator, record, plan)
        waiting = waiting & (smoothed == 0)
        for attempt in range(1, ROUNDS_PER_LEVEL):
            queries_left = first_queries * level - record.total("queries")
            if queries_left <= first_queries * LEAST_ROUND:
                break
            count, steps = restarts.share_out(int(queries_left))
            broken = np.isin(record.rows, record.broken)
            allotted = restarts.allot(record.per_seed["leads"], tries, broken, count)
            plan = _RoundPlan(ROUNDS_PER_LEVEL * level + attempt, allotted, steps)
            record = _after_round(subject, generator, record, plan)
            tries = tries + allotted
        growth.append(_counts(record, level))
    return replace(record, growth=tuple(growth))


def _counts(record: SearchRecord, level: int) -> Json:
    return {
        "effort": level,
        "broken": len(record.broken),
        "failures": len(record.failures["x"]),
        "queries": record.total("queries"),
    }


def _after_round(subject: Subject, generator: Prepared, record: SearchRecord, plan: _RoundPlan) -> SearchRecord:
    """Runs one round of restarts, and adds its failures, leads and queries to the record."""
    places = np.flatnonzero(plan.restarts.sum(1))  # of the seeds that get a restart, within the record
    if not len(places):
        return record
    places = places[np.argsort(record.rows[places])]
    rows = record.rows[places]

    search = restarts.Round(
        rows=rows,
        rivals=record.per_seed["rivals"][places],
        restarts=plan.restarts[places],
        broken=np.isin(rows, record.broken),
        steps=plan.steps,
        smoothed=plan.smoothed,
    )
    budget = replace(record.budget, seed=record.budget.seed + plan.number * SEED_STRIDE)
    job = SearchJob(replace(generator, search=search), budget)
    restarts_per_seed = math.ceil(int(plan.restarts.sum()) / len(places))
    shards = cut(rows, subject.network, restarts_per_seed * plan.steps, restarts_per_seed)
    parts = list(subject.map(f"restarts-{plan.number}", job, shards))
    added = joined(generator.method, budget, rows, parts)

    leads = record.per_seed["leads"].copy()
    leads[places] = np.maximum(leads[places], added.per_seed["leads"])
    queries = record.per_seed["queries"].copy()
    queries[places] += added.per_seed["queries"]
    return replace(
        record,
        failures=merged(record.failures, added.failures),
        per_seed=record.per_seed | {"leads": leads, "queries": queries},
    )
