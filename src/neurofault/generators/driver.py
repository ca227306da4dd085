"""Runs a generator over seeds, shard by shard, and joins what the judge lets through."""

from dataclasses import replace
from functools import partial

import numpy as np
import torch

from neurofault.base.errors import InputError
from neurofault.base.options import at_least
from neurofault.base.result import Json
from neurofault.core import Arrays, Batch, Job, Network, Subject, cut
from neurofault.generators import categories, noise, restarts, words
from neurofault.generators.categories import Distances
from neurofault.generators.found import Found, joined, merged, notes
from neurofault.generators.judge import Budget, Search
from neurofault.generators.shrink import shrink
from neurofault.generators.table import GeneratorMethod, Prepared, Rivals


def prepare(subject: Subject, method: GeneratorMethod) -> Prepared:
    """Refuses a generator that does not suit the task or the data."""
    space = subject.network.space
    if method.needs_classes:
        subject.network.task.require_classes(f"The generator {method.name}")
    if space.kind not in method.kinds:
        raise InputError(
            f"The generator {method.name} changes {' and '.join(method.kinds)} data, and this is {space.kind} data"
            + f" of shape {space.shape}" * (space.kind != "text")
            + ". Use rivals."
        )
    return method.prepare(subject)


def seeds_for(subject: Subject, generator: Prepared, count: int | None, only_class: int | None = None) -> np.ndarray:
    """The first seeds that the generator can work on."""
    at_least("seeds", count, 1)
    rows = subject.seeds(None, only_class)
    return (rows if generator.classes is None else rows[np.isin(subject.y[rows], generator.classes)])[:count]


def _job(prepared: Prepared, budget: Budget, finals: bool, apart: Distances, network: Network, seeds: Batch) -> Arrays:
    search, generator, goes_on = Search(network, seeds, budget), prepared.search, prepared.method.goes_on
    final = search.ball.storable(search.project(search.everyone, generator(search)))
    fixed = ~(search.ball.high - search.ball.low).flatten(1).any(1)
    flat = (search.steepest == 0) & ~search.known[0].any(1) & ~fixed
    if goes_on and len(who := search.everyone[flat]):
        noise.scatter(search, who, budget.queries - int(search.spent[who].max()) if budget.queries else noise.QUERIES)
    if budget.shrink:
        shrink(search)
    exchanges = categories.exchanged(search, final, apart) if apart else {}
    fixed &= not apart
    seen = search.look(search.everyone, final)
    per_seed = search.extras | {
        "queries": search.spent,
        "failing_iterations": search.failing_iterations,
        "flat": flat,
        "tied": search.tied,
        "fixed": fixed,
        "loss": seen.loss,
        "correct": (seen.scores.argmax(1) == search.label) & (seen.failing < 0),
        **{name: final.flatten(1).norm(order, 1) for name, order in (("l1", 1), ("l2", 2), ("linf", torch.inf))},
    }
    found = merged(search.verdict(), exchanges) if exchanges else search.verdict()
    found |= {f"seed_{name}": value.cpu().numpy() for name, value in per_seed.items()}
    return found | {"seed_final": network.space.encode(seeds.stored, final)} if finals else found


def find(subject: Subject, generator: Prepared, budget: Budget, rows: np.ndarray, *, finals: bool = False) -> Found:
    """`finals` keeps each seed's final input, failing or not, as `per_seed["final"]`."""
    network, method = subject.network, generator.method
    text, nobody = network.space.kind == "text", Batch(rows[:0], {"x": network.sample[:0]}, subject.y[:0])
    job: Job = partial(_job, generator, budget, finals, categories.distances(subject))
    shards = cut(rows, network, *method.load)
    if text:  # a seed asks for few rows at a time, so a shard needs many to fill a batch
        job, shards = partial(words.job, method.needs_gradients, budget, finals), cut(rows, network, 2)
    effort = method.effort if isinstance(method, Rivals) else 1
    if effort > 1 and (text or budget.queries):
        raise InputError(
            f"--effort cannot be used with {'text' if text else '--queries'}. Give more --queries instead."
        )
    parts = list(subject.map(method.name.rpartition(":")[2], job, shards))
    if not parts:
        parts = [job(network, nobody) if text else Search(network, nobody, Budget()).verdict()]
    found = joined(method, budget, rows, parts)
    return _persisted(subject, generator, found, effort) if effort > 1 and len(rows) else found


def _persisted(subject: Subject, generator: Prepared, found: Found, effort: int) -> Found:
    """With the failures of restarts. One that succeeds ends early, so a step of effort may take several rounds."""

    def counts(step: int) -> Json:
        sizes = {"broken": len(found.broken), "failures": len(found.failures["x"])}
        return {"effort": step, **sizes, "queries": found.total("queries")}

    growth, tries = [counts(1)], np.zeros(found.per_seed["leads"].shape, int)
    for step in range(2, effort + 1):
        for turn in range(3):
            if (left := growth[0]["queries"] * step - found.total("queries")) > growth[0]["queries"] / 4:
                count, steps = restarts.share_out(int(left))
                allotted = restarts.allot(found.per_seed["leads"], tries, np.isin(found.rows, found.broken), count)
                found, tries = _restarted(subject, generator, found, allotted, steps, 3 * step + turn), tries + allotted
        growth.append(counts(step))
    return replace(found, growth=tuple(growth))


def _restarted(
    subject: Subject, generator: Prepared, found: Found, allotted: np.ndarray, steps: int, number: int
) -> Found:
    own = np.flatnonzero(allotted.sum(1))
    if not len(own := own[np.argsort(found.rows[own])]):  # every rival of every seed has been found
        return found
    rows, each = found.rows[own], -(-int(allotted.sum()) // len(own))
    search = restarts.Round(rows, found.per_seed["rivals"][own], allotted[own], np.isin(rows, found.broken), steps)
    budget = replace(found.budget, seed=found.budget.seed + number * 2**20)
    job = partial(_job, replace(generator, search=search), budget, False, {})
    shards = cut(rows, subject.network, each * steps, each)
    more = joined(generator.method, budget, rows, list(subject.map(f"restarts-{number}", job, shards)))
    leads, queries = found.per_seed["leads"].copy(), found.per_seed["queries"].copy()
    leads[own], queries[own] = np.maximum(leads[own], more.per_seed["leads"]), queries[own] + more.per_seed["queries"]
    failures = merged(found.failures, more.failures)
    return replace(found, failures=failures, per_seed=found.per_seed | {"leads": leads, "queries": queries})


def generate(
    subject: Subject,
    method: GeneratorMethod,
    budget: Budget,
    seeds: int | None,
    only_class: int | None = None,
    *,
    spread: bool = False,
) -> Found:
    """Searches around the first seeds, or around seeds that are `spread` over the classes."""
    generator = prepare(subject, method)
    usable = seeds_for(subject, generator, None if spread else seeds, only_class)
    rows = subject.spread(usable, seeds or len(usable)) if spread else usable
    if len(skipped := np.setdiff1d(subject.seeds(None if spread else seeds, only_class), usable)):
        names = ", ".join(subject.names[label] for label in np.unique(subject.y[skipped])[:8])
        subject.notes.append(
            f"Classes with no failure in the data have no suspicious neurons, and their seeds were left out: {names}."
        )
    found = find(subject, generator, budget, rows)
    subject.notes.extend(notes(subject.network, method, found))
    return found
